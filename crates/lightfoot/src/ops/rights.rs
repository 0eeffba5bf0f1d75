//! Who may add a name to a directory, take one away, or link to a file.

use super::set_id::{GROUP_EXECUTE, SET_GID, SET_UID};
use crate::backend::Credentials;
use crate::names::{ActiveCall, Entry};
use crate::sync::{Ref, Shared, pin};
use crate::types::{Access, Errno, Error, Packed, Result, Rights, is_windows_name};
use crate::walk::check_access;

pub(super) const STICKY: u32 = 0o1000;

/// What adding or removing a name needs of its directory.
pub(super) const CHANGE_NAMES: Access =
    Access::from_bits_truncate(Access::WRITE.bits() | Access::EXECUTE.bits());

/// EACCES unless the caller may add a name to `dir`. Returns the directory's owner and mode.
#[inline(always)]
pub(super) fn may_add(op: &ActiveCall, dir: &Shared<Entry>) -> Result<Rights> {
    let rights = op.rights(dir)?;
    check_access(op, dir, &rights, CHANGE_NAMES)?;
    Ok(rights)
}

/// EINVAL if the filesystem has Windows's rules and they forbid the new name, as on Linux's ntfs3.
#[inline(always)]
pub(super) fn may_name(op: &ActiveCall, name: &[u8]) -> Result<()> {
    if op.sb.protocol.naming.is_windows && !is_windows_name(name) {
        return Err(Error::with_reason(Errno::EINVAL, "Windows does not allow that name"));
    }
    Ok(())
}

/// `as_dir` says whether the call expects `victim` to be a directory.
#[inline(always)]
pub(super) fn may_remove(
    op: &ActiveCall,
    dir: &Shared<Entry>,
    victim: &Shared<Entry>,
    as_dir: bool,
) -> Result<()> {
    check_victim(
        &may_add(op, dir)?,
        op.credentials(),
        (victim.peek(), || op.rights(victim)),
        as_dir,
    )
}

/// The rest of [`may_remove`], once `who` is known to have the right to change `dir`. `rights` may have to
/// ask a back end, so it is called only if the directory is sticky, or the victim was last seen with a flag.
#[inline(always)]
pub(super) fn check_victim(
    dir: &Rights,
    who: &Credentials,
    (victim, rights): (Ref<Entry>, impl Fn() -> Result<Rights>),
    as_dir: bool,
) -> Result<()> {
    let is_another_s = || Result::<_>::Ok(who.uid() != rights()?.uid());
    if dir.is_fixed()
        || dir.mode() & STICKY != 0 && !who.acts_as_owner(dir.uid()) && is_another_s()?
        || victim.node().summary().is_fixed() && rights()?.is_fixed()
    {
        return Err(Errno::EPERM.into());
    }
    match (as_dir, victim.is_dir()) {
        (true, false) => Err(Errno::ENOTDIR.into()),
        (false, true) => Err(Errno::EISDIR.into()),
        _ => Ok(()),
    }
}

/// As with `fs.protected_hardlinks=1`: others may link only to a plain file that they can read
/// and write, so that they cannot keep a set-id program or a secret alive.
pub(super) fn may_link(op: &ActiveCall, source: &Shared<Entry>, attributes: &Packed) -> Result<()> {
    let mode = attributes.mode();
    let is_allowed = op.credentials().acts_as_owner(attributes.uid())
        || attributes.file_type().is_file()
            && mode & SET_UID == 0
            && mode & (SET_GID | GROUP_EXECUTE) != SET_GID | GROUP_EXECUTE
            && check_access(op, source, attributes, Access::READ | Access::WRITE).is_ok();
    if is_allowed { Ok(()) } else { Err(Errno::EPERM.into()) }
}

/// Linux's `may_create_in_sticky`. In a world-writable sticky directory, `O_CREAT` refuses an existing node
/// that belongs to neither the caller nor the directory's owner, even to a privileged caller. Regular files
/// and FIFOs are exempt, as with Linux's `protected_regular` and `protected_fifos` set to 0.
pub(super) fn may_open_planted(op: &ActiveCall, entry: &Entry, owner: u32) -> Result<()> {
    let Some(dir) = entry.parent(&pin()).and_then(|dir| dir.try_share()) else { return Ok(()) };
    let dir = op.rights(&dir)?;
    let is_shared = dir.mode() & (STICKY | 0o002) == STICKY | 0o002;
    if is_shared && ![dir.uid(), op.credentials().uid()].contains(&owner) {
        return Err(Errno::EACCES.into());
    }
    Ok(())
}
