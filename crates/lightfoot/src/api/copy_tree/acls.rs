//! Giving a copy the ACLs of its model, and no others.

use super::Copier;
use crate::api::{Handle, Task};
use crate::types::{Acl, AclKind, Errno, Error, Result};

/// A directory that is copied into.
pub(super) struct Destination {
    pub(super) dir: Handle,
    /// It has a default ACL. If it is a copy itself, it has then inherited that.
    pub(super) passes_acl_on: bool,
}

/// A file's access ACL and its default one.
pub(super) type Acls = [Option<Acl>; 2];

pub(super) fn acl_of(task: &Task, file: &Handle, kind: AclKind) -> Result<Option<Acl>> {
    task.acl(file, kind)
        .or_else(|error| if error == Errno::EOPNOTSUPP { Ok(None) } else { Err(error) })
}

/// The ACLs of a file that has the extended attributes `names`.
pub(super) fn acls_of(task: &Task, file: &Handle, names: &[Vec<u8>]) -> Result<Acls> {
    let [access, default] = AclKind::BOTH.map(|kind| {
        let is_listed = names.iter().any(|name| name == kind.xattr_name());
        if is_listed { acl_of(task, file, kind) } else { Ok(None) }
    });
    Ok([access?, default?])
}

impl Copier<'_, '_> {
    pub(super) fn destination(&self, dir: Handle) -> Result<Destination> {
        let passes_acl_on = acl_of(self.target, &dir, AclKind::Default)?.is_some();
        Ok(Destination { dir, passes_acl_on })
    }

    /// Returns the mode to give the copy, which is `mode` unless it cannot have its access ACL. If it `replaces` a
    /// file whose ACL that is, losing the ACL is an error instead.
    pub(super) fn give_acls(
        &mut self,
        copy: &Handle,
        acls: Acls,
        mut mode: u32,
        has_inherited: bool,
        replaces: bool,
    ) -> Result<u32> {
        for (kind, acl) in AclKind::BOTH.into_iter().zip(acls) {
            if acl.is_none() && !has_inherited {
                continue;
            }
            self.charge(acl.as_ref().map_or(0, |acl| acl.to_xattr().len() as u64))?;
            match (self.target.set_acl(copy, kind, acl.as_ref()), acl) {
                // EINVAL is for an id that the target's user namespace lacks.
                (Err(error), _)
                    if error == Errno::EINVAL && (replaces || kind == AclKind::Default) =>
                {
                    let reason =
                        "its ACL names a user or group that this user namespace does not map";
                    return Err(Error::with_reason(Errno::EINVAL, reason));
                }
                (Err(error), Some(acl)) if error == Errno::EOPNOTSUPP || error == Errno::EINVAL => {
                    has_inherited.then(|| self.target.set_acl(copy, kind, None)).transpose()?;
                    if kind == AclKind::Access {
                        mode = mode & !0o777 | acl.narrowest_mode();
                    }
                }
                (result, _) => result?,
            }
        }
        Ok(mode)
    }
}
