//! The system calls for locks. None of them waits.

use std::ops::Range;
use std::os::fd::RawFd;

use crate::locks::END;
use crate::types::{Errno, HeldLock, LockKind, Result};

/// Returns false if another description's lock is in the way.
fn attempt(mut call: impl FnMut() -> libc::c_int) -> Result<bool> {
    while call() < 0 {
        let error = std::io::Error::last_os_error();
        match error.raw_os_error() {
            Some(libc::EINTR) => {}
            Some(libc::EAGAIN | libc::EACCES) => return Ok(false),
            _ => return Err(error.into()),
        }
    }
    Ok(true)
}

/// Takes a `flock`, or with no `kind` ends it. Returns false if there is a conflict.
#[expect(unsafe_code)]
pub(super) fn flock(fd: RawFd, kind: Option<LockKind>) -> Result<bool> {
    let operation = match kind {
        Some(LockKind::Shared) => libc::LOCK_SH,
        Some(LockKind::Exclusive) => libc::LOCK_EX,
        None => libc::LOCK_UN,
    };
    // SAFETY: the call takes no pointer, and neither opens nor closes a descriptor.
    attempt(|| unsafe { libc::flock(fd, operation | libc::LOCK_NB) })
}

/// Makes one of the `F_OFD_` calls. Returns its argument afterwards, or `None` if there is a conflict.
#[expect(unsafe_code)]
fn control(
    fd: RawFd,
    command: libc::c_int,
    kind: Option<LockKind>,
    range: &Range<u64>,
) -> Result<Option<libc::flock>> {
    // SAFETY: it has only integers, and some architectures add private ones.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    lock.l_type = match kind {
        Some(LockKind::Shared) => libc::F_RDLCK,
        Some(LockKind::Exclusive) => libc::F_WRLCK,
        None => libc::F_UNLCK,
    } as _;
    let len = if range.end >= END { 0 } else { range.end - range.start };
    lock.l_start = range.start.try_into().map_err(|_| Errno::EOVERFLOW)?;
    lock.l_len = len.try_into().map_err(|_| Errno::EOVERFLOW)?;
    // SAFETY: both commands take a pointer to such a struct, and use it only during the call.
    Ok(attempt(|| unsafe { libc::fcntl(fd, command, &raw mut lock) })?.then_some(lock))
}

/// Locks a range, or with no `kind` unlocks it. Returns false if there is a conflict.
pub(super) fn set_range(fd: RawFd, kind: Option<LockKind>, range: &Range<u64>) -> Result<bool> {
    Ok(control(fd, libc::F_OFD_SETLK, kind, range)?.is_some())
}

pub(super) fn conflict(fd: RawFd, kind: LockKind, range: &Range<u64>) -> Result<Option<HeldLock>> {
    let held = control(fd, libc::F_OFD_GETLK, Some(kind), range)?.ok_or(Errno::EIO)?;
    let kind = match held.l_type.into() {
        libc::F_UNLCK => return Ok(None),
        libc::F_RDLCK => LockKind::Shared,
        _ => LockKind::Exclusive,
    };
    let (start, len) = (held.l_start as u64, held.l_len as u64);
    // It is -1 for an open file's lock, and 0 for a process in another namespace.
    let process_id = u32::try_from(held.l_pid).ok().filter(|&id| id > 0);
    Ok(Some(HeldLock { process_id, ..HeldLock::new(kind, start, (len > 0).then(|| start + len)) }))
}
