//! POSIX ACLs: reading and setting them, what `chmod` does to one, and what a new file inherits.
//! `walk::permission` judges them.

use super::attributes::{apply_unreported, may_change};
use super::create::CreateRequest;
use super::set_id;
use crate::backend::{Acls, Changes, NewNode};
use crate::names::{ActiveCall, Entry};
use crate::node::NodeLock;
use crate::sync::Shared;
use crate::types::{Acl, AclKind, Errno, Packed, Result, Rights, UncheckedAcl, WatchMask};
use crate::walk::{ContextCell, Query, resolve, retrying};
use crate::watch::report;

fn check_support(op: &ActiveCall, entry: &Entry) -> Result<(), Errno> {
    if op.sb.protocol.acls == Acls::None || entry.is_symlink() {
        return Err(Errno::EOPNOTSUPP);
    }
    Ok(())
}

/// Like `stat`, this needs no right to the file itself.
pub(crate) fn get(task: &ContextCell, query: &Query, kind: AclKind) -> Result<Option<Acl>> {
    retrying(false, |attempt| {
        let resolved = resolve(task, query, attempt)?;
        let (op, entry) = (resolved.begin_call()?, &resolved.place.entry);
        check_support(&op, entry)?;
        resolved.attributes(&op)?;
        op.acl(entry, kind)
    })
}

/// `value` is that of the extended attribute. An empty one removes the ACL.
pub(crate) fn set(task: &ContextCell, query: &Query, kind: AclKind, value: &[u8]) -> Result<()> {
    retrying(true, |attempt| {
        let resolved = resolve(task, &query.for_change(), attempt)?;
        let _writing = resolved.place.mount.peek().want_write()?;
        let acl = UncheckedAcl::decode(value)?;
        let (op, entry) = (resolved.begin_call()?, &resolved.place.entry);
        let lock = op.lock_node(entry.node())?;
        let (old, who) = (resolved.exact_attributes(&op)?, op.credentials());
        may_change(&old)?;
        check_support(&op, entry)?;
        match kind {
            AclKind::Default if !entry.is_dir() && acl.is_some() => {
                return Err(Errno::EACCES.into());
            }
            AclKind::Default if !entry.is_dir() => {}
            _ if !who.acts_as_owner(old.uid()) => return Err(Errno::EPERM.into()),
            _ => {
                replace(&op, entry, &old, (kind, acl.map(UncheckedAcl::check).transpose()?), &lock)?
            }
        }
        report::file_changed(&op, entry, WatchMask::ATTRIB);
        Ok(())
    })
}

/// A new access ACL also sets the mode.
fn replace(
    op: &ActiveCall,
    entry: &Shared<Entry>,
    old: &Packed,
    (kind, acl): (AclKind, Option<Acl>),
    lock: &NodeLock,
) -> Result<()> {
    if kind == AclKind::Default {
        return op.store_acl(entry, kind, acl.as_ref(), lock);
    }
    // As on Linux's tmpfs, even removing the ACL can cost the set-group-id bit.
    let mode = acl.as_ref().map_or(old.mode(), |access| old.mode() & !0o777 | access.mode());
    let mode = set_id::settable(mode, old.gid(), op.credentials());
    let is_coupled = op.sb.protocol.acls != Acls::Stored;
    // Such a back end sets the permission bits itself, which leaves only the set-group-id bit to clear.
    let mode = if is_coupled { mode & !0o777 | old.mode() & 0o777 } else { mode };
    let changes = Changes { mode: Some(mode), ..Changes::default() };
    let set_mode =
        || if mode == old.mode() { Ok(()) } else { apply_unreported(op, entry, changes, lock) };
    if is_coupled {
        return set_mode().and_then(|()| op.store_acl(entry, kind, acl.as_ref(), lock));
    }
    // While a file has an ACL, the mode's bits for the group are its mask, and may grant more than the
    // group has. So the mode changes only while there is an ACL.
    match acl.filter(|access| !access.is_minimal()) {
        None => set_mode().and_then(|()| op.store_acl(entry, kind, None, lock)),
        Some(access) => op.store_acl(entry, kind, Some(&access), lock).and_then(|()| set_mode()),
    }
}

/// Makes the access ACL, if there is one, agree with the mode that `chmod` is setting.
pub(super) fn follow_mode(
    op: &ActiveCall,
    entry: &Shared<Entry>,
    mode: u32,
    lock: &NodeLock,
) -> Result<()> {
    if op.sb.protocol.acls == Acls::Stored
        && let Some(acl) = op.acl(entry, AclKind::Access)?
        && acl.mode() != mode & 0o777
    {
        op.store_acl(entry, AclKind::Access, Some(&acl.with_mode(mode)), lock)?;
    }
    Ok(())
}

/// What a new file gets from its directory's default ACL.
pub(super) struct Inherited {
    access: Acl,
    default: Acl,
}

impl Inherited {
    /// `None` if `dir`, whose owner and mode are `rights`, has nothing to pass on, or its back end does that.
    #[inline(always)]
    pub(super) fn of(
        op: &ActiveCall,
        (dir, rights): (&Shared<Entry>, &Rights),
        request: &CreateRequest,
    ) -> Result<Option<Inherited>> {
        if !rights.may_have_acl(AclKind::Default)
            || request.file_type.is_symlink()
            || op.sb.protocol.acls == Acls::Native
        {
            return Ok(None);
        }
        Ok(op.acl(dir, AclKind::Default)?.map(|default| {
            // This limit takes the place of the umask.
            Inherited { access: default.with_mode(default.mode() & request.mode), default }
        }))
    }

    pub(super) fn give_to<'a>(&'a self, new: NewNode<'a>) -> NewNode<'a> {
        NewNode {
            mode: new.mode & !0o777 | self.access.mode(),
            access_acl: Some(&self.access).filter(|acl| !acl.is_minimal()),
            default_acl: Some(&self.default).filter(|_| new.file_type.is_dir()),
            ..new
        }
    }
}
