//! Giving a file its member's attributes.

use std::io::Read;

use lightfoot::{
    AclKind, Errno, Error, FileFlags, Handle, Permissions, Result, SetTime, XattrMode,
};

use super::Unpacker;
use crate::member::{Kind, Member};

fn unless_unsupported<T: Default>(result: Result<T>) -> Result<T> {
    result.or_else(|error| if error == Errno::EOPNOTSUPP { Ok(T::default()) } else { Err(error) })
}

impl<R: Read> Unpacker<'_, R> {
    /// The order is such that no attribute undoes or forbids a later one. `may_have_more` says that the file may have
    /// inherited an ACL, or have been there before.
    pub(super) fn set_attributes(
        &mut self,
        file: &Handle,
        member: &Member,
        may_have_more: bool,
    ) -> Result<()> {
        let (task, is_symlink) = (self.task, matches!(member.kind, Kind::Symlink(_)));
        let is_acl = |name: &[u8]| AclKind::from_xattr_name(name).is_some();
        if self.keeps_owners {
            task.chown(file, Some(member.uid), Some(member.gid))?;
        }
        if may_have_more && !is_symlink {
            for name in unless_unsupported(task.list_xattrs(file))? {
                let is_replaced = is_acl(&name) || self.options.layer && name.starts_with(b"user.");
                if is_replaced && !member.xattrs.contains_key(&name) {
                    task.remove_xattr(file, name)?;
                }
            }
        }
        let (acls, others): (Vec<_>, Vec<_>) =
            member.xattrs.iter().partition(|xattr| is_acl(xattr.0));
        for (name, value) in
            others.into_iter().filter(|xattr| self.keeps_owners || xattr.0.starts_with(b"user."))
        {
            unless_unsupported(task.set_xattr(file, name, value, XattrMode::Set))?;
        }
        if !is_symlink {
            let mut mode = if self.keeps_owners { member.mode } else { member.mode & !0o6000 };
            for (name, value) in acls {
                match task.set_xattr(file, name, value, XattrMode::Set) {
                    // The three entries of a mode need no support.
                    Err(error) if error == Errno::EOPNOTSUPP && value.len() <= MINIMAL_ACL => {}
                    Err(error) if error == Errno::EOPNOTSUPP => {
                        return Err(Error::with_reason(
                            error.errno(),
                            "it has an ACL, and the filesystem keeps none",
                        ));
                    }
                    set => set?,
                }
                // bsdtar's mode has the group's rights, where Linux's has the mask.
                if name == AclKind::Access.xattr_name() && value.len() > MINIMAL_ACL {
                    mode = mode & !0o777 | task.metadata(file)?.mode() & 0o777;
                }
            }
            task.set_permissions(file, Permissions::from_mode(mode))?;
        }
        task.set_times(
            file,
            SetTime::To(member.accessed.unwrap_or(member.modified)),
            SetTime::To(member.modified),
        )?;
        if self.keeps_owners && member.flags != FileFlags::empty() {
            self.flagged.push((file.clone(), member.flags, member.path.clone()));
        }
        Ok(())
    }
}

/// The length of an ACL that says no more than a mode: a version, and three entries.
const MINIMAL_ACL: usize = 4 + 3 * 8;
