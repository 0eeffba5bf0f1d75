//! The requests on extended attributes, which also carry POSIX ACLs.
//!
//! The kernel reads and enforces an ACL itself. Lightfoot keeps it in step with the mode, and gives
//! a directory's default ACL to new files.

use lightfoot::{Errno, Handle, Permissions, Result, XattrMode};

use super::Server;
use crate::caller::Caller;

const ACCESS_ACL: &[u8] = b"system.posix_acl_access";
const DEFAULT_ACL: &[u8] = b"system.posix_acl_default";

impl Server {
    pub(crate) fn get_xattr(&self, id: u64, name: &[u8]) -> Result<Vec<u8>> {
        let value = self.on_node(id, |handle| self.task.get_xattr(handle, name));
        match (name, value) {
            (ACCESS_ACL | DEFAULT_ACL, Ok(acl)) => Ok(self.mapped_ids.hide(acl)),
            // The kernel asks for the ACL to check an access, and would fail the access with this
            // error.
            (ACCESS_ACL | DEFAULT_ACL, Err(error))
                if matches!(error.errno(), Errno::EOPNOTSUPP | Errno::ENOSYS) =>
            {
                Err(Errno::ENODATA.into())
            }
            (_, value) => value,
        }
    }

    pub(crate) fn set_xattr(
        &self,
        id: u64,
        name: &[u8],
        value: &[u8],
        mode: XattrMode,
        caller: Caller,
    ) -> Result<()> {
        let handle = self.nodes.handle(id)?;
        if !matches!(name, ACCESS_ACL | DEFAULT_ACL) {
            return self.on_node(id, |file| self.task.set_xattr(file, name, value, mode));
        }
        let old = self.task.get_xattr(&handle, name).unwrap_or_default();
        self.on_node(id, |file| {
            self.task.set_xattr(file, name, self.mapped_ids.restore(&old, value), mode)
        })?;
        if name == ACCESS_ACL {
            self.drop_foreign_set_gid(&handle, caller)?;
            // A kernel that ignores ACLs does not expect the mode to have changed.
            self.invalidator.invalidate_attributes(id);
        }
        Ok(())
    }

    /// Setting an ACL clears the set-group-id bit, unless the caller is privileged or in the file's
    /// group. A privileged serving task's own call leaves it. The request does not say whether the
    /// caller is privileged, so only root is taken to be.
    fn drop_foreign_set_gid(&self, file: &Handle, caller: Caller) -> Result<()> {
        let metadata = self.task.metadata(file)?;
        let mode = metadata.permissions().mode();
        if mode & 0o2000 == 0 || caller.uid == Some(0) || caller.is_in_group(metadata.gid()) {
            return Ok(());
        }
        self.task.set_permissions(file, Permissions::from_mode(mode & !0o2000))
    }

    /// The names, each followed by a zero byte.
    pub(crate) fn list_xattrs(&self, id: u64, caller: Caller) -> Result<Vec<u8>> {
        let names = self.on_node(id, |handle| self.task.list_xattrs(handle))?.into_iter();
        let shown = names.filter(|name| caller.uid == Some(0) || !name.starts_with(b"trusted."));
        Ok(shown.flat_map(|name| name.into_iter().chain([0])).collect())
    }
}
