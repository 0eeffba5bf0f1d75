//! Who may read, write or search: the mode bits, and what a back end adds to them.

use crate::backend::Credentials;
use crate::names::{ActiveCall, Entry};
use crate::sync::Shared;
use crate::types::{Access, Errno, Packed, Privacy, Result};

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

/// EACCES unless the attributes allow all of `want`.
#[inline(always)]
pub(crate) fn permits<const N: usize>(
    attributes: &Packed<N>,
    credentials: &Credentials,
    want: Access,
) -> Result<(), Errno> {
    check_privacy(attributes, credentials)?;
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
    if want.bits() & !allowed == 0 { Ok(()) } else { Err(Errno::EACCES) }
}

/// As [`permits`], and asks a back end that is the authority on access.
#[inline(always)]
pub(crate) fn check_access<const N: usize>(
    op: &ActiveCall,
    entry: &Shared<Entry>,
    attributes: &Packed<N>,
    want: Access,
) -> Result<()> {
    let asked = op.sb.protocol.checks_access().then_some(|| op.backend_access(entry));
    decide_access(attributes, op.credentials(), want, asked)
}

/// The rule behind [`check_access`], for both modes of the walk. `backend_access` is `None` unless the back
/// end has a say.
#[inline(always)]
pub(super) fn decide_access<const N: usize, E: From<Errno>>(
    attributes: &Packed<N>,
    credentials: &Credentials,
    want: Access,
    backend_access: Option<impl FnOnce() -> Result<Access, E>>,
) -> Result<(), E> {
    permits(attributes, credentials, want)?;
    match backend_access.map(|ask| ask()).transpose()? {
        Some(granted) if !granted.contains(want) => Err(Errno::EACCES.into()),
        _ => Ok(()),
    }
}
