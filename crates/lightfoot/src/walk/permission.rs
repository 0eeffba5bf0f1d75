//! Who may read, write or search: the mode bits, the ACL, and what a back end adds to them.

use crate::backend::Credentials;
use crate::names::{ActiveCall, Entry};
use crate::sync::Shared;
use crate::types::{Access, Acl, AclKind, Errno, FileFlags, Packed, Privacy, Result};

/// How often an ACL is looked for while it comes and goes.
const MAX_TRIES: u32 = 16;

/// Refuses a node that is private to somebody else.
#[inline(always)]
pub(crate) fn check_privacy<const N: usize>(
    attributes: &Packed<N>,
    credentials: &Credentials,
) -> Result<(), Errno> {
    let refusal = match attributes.privacy() {
        Privacy::Public => return Ok(()),
        Privacy::OwnerOnly => Errno::EACCES,
        Privacy::Forbidden => Errno::EPERM,
        Privacy::Hidden => Errno::ENOENT,
    };
    let is_open = credentials.may_trace(
        attributes.uid(),
        attributes.gid(),
        attributes.has_privileged_owner(),
    );
    if is_open { Ok(()) } else { Err(refusal) }
}

/// Whether the access ACL, if there is one, decides in place of the mode bits. As on Linux it does not if
/// its mask is empty.
#[inline(always)]
pub(crate) fn consults_acl<const N: usize>(attributes: &Packed<N>, who: &Credentials) -> bool {
    attributes.may_have_acl(AclKind::Access)
        && !who.acts_as_owner(attributes.uid())
        && attributes.mode() & 0o070 != 0
}

/// The verdict of a file's access ACL, for [`permits`]. `group` is the file's.
pub(crate) fn acl_allows(acl: &Acl, group: u32, who: &Credentials, want: Access) -> bool {
    acl.allows(want, who.uid(), |gid| who.is_in_group(gid), group)
}

/// EACCES unless the attributes allow all of `want`. `by_acl` is the verdict of the ACL, if one
/// [decides](consults_acl).
#[inline(always)]
pub(crate) fn permits<const N: usize>(
    attributes: &Packed<N>,
    credentials: &Credentials,
    want: Access,
    by_acl: Option<bool>,
) -> Result<(), Errno> {
    check_privacy(attributes, credentials)?;
    if attributes.flags().contains(FileFlags::IMMUTABLE) && want.contains(Access::WRITE) {
        return Err(Errno::EPERM);
    }
    let mode = attributes.mode();
    let allowed = if credentials.is_privileged() {
        // Privilege does not make a program of a file that nobody may execute.
        if mode & 0o111 != 0 || attributes.file_type().is_dir() { 0o7 } else { 0o6 }
    } else if attributes.uid() == credentials.uid() {
        mode >> 6
    } else if credentials.is_in_group(attributes.gid()) {
        mode >> 3
    } else {
        mode
    };
    if by_acl.unwrap_or(want.bits() & !allowed == 0) { Ok(()) } else { Err(Errno::EACCES) }
}

/// The verdict of the ACL of `entry`, whose owner and mode are `attributes`, if one decides.
#[inline(always)]
pub(crate) fn ask_acl<const N: usize>(
    op: &ActiveCall,
    entry: &Shared<Entry>,
    attributes: &Packed<N>,
    want: Access,
) -> Result<Option<bool>> {
    if consults_acl(attributes, op.credentials()) {
        ask_acl_now(op, entry, attributes.gid(), want)
    } else {
        Ok(None)
    }
}

#[inline(never)]
fn ask_acl_now(
    op: &ActiveCall,
    entry: &Shared<Entry>,
    group: u32,
    want: Access,
) -> Result<Option<bool>> {
    let (who, mut tries) = (op.credentials(), 0);
    loop {
        if let Some(acl) = op.acl(entry, AclKind::Access)? {
            return Ok(Some(acl_allows(&acl, group, who, want)));
        }
        // If the ACL has just been removed, the mode that the caller read may have been its mask. So the
        // present mode has to agree, unless there is an ACL again by now.
        let now = entry.node().rights();
        tries += 1;
        if !consults_acl(&now, who) || !op.sb.is_resident() || tries == MAX_TRIES {
            return Ok(permits(&now, who, want, None).is_err().then_some(false));
        }
    }
}

/// As [`permits`], with the ACL, and asks a back end that is the authority on access.
#[inline(always)]
pub(crate) fn check_access<const N: usize>(
    op: &ActiveCall,
    entry: &Shared<Entry>,
    attributes: &Packed<N>,
    want: Access,
) -> Result<()> {
    let by_acl = ask_acl(op, entry, attributes, want)?;
    let asked = op.sb.protocol.checks_access().then_some(|| op.backend_access(entry));
    decide_access(attributes, op.credentials(), want, by_acl, asked)
}

/// The rule behind [`check_access`], for both modes of the walk. `backend_access` is `None` unless the back
/// end has a say.
#[inline(always)]
pub(super) fn decide_access<const N: usize, E: From<Errno>>(
    attributes: &Packed<N>,
    credentials: &Credentials,
    want: Access,
    by_acl: Option<bool>,
    backend_access: Option<impl FnOnce() -> Result<Access, E>>,
) -> Result<(), E> {
    permits(attributes, credentials, want, by_acl)?;
    match backend_access.map(|ask| ask()).transpose()? {
        Some(granted) if !granted.contains(want) => Err(Errno::EACCES.into()),
        _ => Ok(()),
    }
}
