//! The requests on locks: GETLK, and SETLK and SETLKW for both ranges and `flock`.
//!
//! The locks are lightfoot's own, so programs and users of the library see each other's. The kernel
//! leaves it to the server to end them. It sends FLUSH with the process's owner id at each close,
//! which ends POSIX locks, and RELEASE at a description's last close, which ends the others.
//!
//! A request does not say whether a range is a process's or a description's, and need not. A process
//! flushes a file before that is released, so the ranges that RELEASE finds are the description's.

use std::collections::HashMap;
use std::fs::TryLockError;
use std::ops::RangeInclusive;
use std::sync::Arc;

use lightfoot::{Errno, File, LockKind, LockOwner, Result};
use parking_lot::Mutex;

use super::Server;

/// The last byte of a range that has no end.
const OFFSET_MAX: u64 = i64::MAX as u64;

/// For each `fh` that has asked for a lock, the file that holds its locks. It is opened apart from
/// the one that is read and written, because FLUSH closes and replaces that.
///
/// It is `None` while it is being closed, so that `has_other_lock_files` still counts it.
pub(super) type LockFiles = Mutex<HashMap<u64, Option<Arc<File>>>>;

/// A lock as the kernel describes it.
pub(crate) struct Lock {
    /// `F_RDLCK`, `F_WRLCK` or `F_UNLCK`.
    pub(crate) lock_type: i32,
    pub(crate) target: Target,
}

pub(crate) enum Target {
    Flock,
    Range { owner: u64, pid: u32, bytes: RangeInclusive<u64> },
}

/// The reply to GETLK.
pub(crate) struct Conflict {
    /// `F_UNLCK` if there is no conflict.
    pub(crate) lock_type: i32,
    pub(crate) bytes: RangeInclusive<u64>,
    pub(crate) pid: u32,
}

/// `None` stands for unlocking.
fn lock_kind(lock_type: i32) -> Result<Option<LockKind>> {
    match lock_type {
        libc::F_RDLCK => Ok(Some(LockKind::Shared)),
        libc::F_WRLCK => Ok(Some(LockKind::Exclusive)),
        libc::F_UNLCK => Ok(None),
        _ => Err(Errno::EINVAL.into()),
    }
}

fn client(owner: u64, pid: u32) -> LockOwner {
    LockOwner::Client { id: owner, process_id: pid }
}

impl Lock {
    /// Takes, changes or ends the lock. Unless it `waits`, a lock in the way is EAGAIN.
    pub(crate) fn set(&self, file: &File, waits: bool) -> Result<()> {
        let kind = lock_kind(self.lock_type)?;
        let Target::Range { owner, pid, bytes } = &self.target else {
            return flock(file, kind, waits);
        };
        let (owner, bytes) = (client(*owner, *pid), bytes.clone());
        match kind {
            None => file.unlock_range(owner, bytes),
            Some(kind) if waits => file.lock_range(owner, kind, bytes),
            Some(kind) => file.try_lock_range(owner, kind, bytes),
        }
    }
}

fn flock(file: &File, kind: Option<LockKind>, waits: bool) -> Result<()> {
    let tried = match (kind, waits) {
        (None, _) => return file.unlock(),
        (Some(LockKind::Shared), true) => return file.lock_shared(),
        (Some(LockKind::Exclusive), true) => return file.lock(),
        (Some(LockKind::Shared), false) => file.try_lock_shared(),
        (Some(LockKind::Exclusive), false) => file.try_lock(),
    };
    tried.map_err(|error| match error {
        TryLockError::WouldBlock => Errno::EAGAIN.into(),
        TryLockError::Error(error) => error.into(),
    })
}

/// Ends the POSIX locks that a process has on the file.
pub(super) fn end_process_locks(file: &File, owner: u64) -> Result<()> {
    file.unlock_range(client(owner, 0), ..)
}

impl Server {
    pub(crate) fn lock_file(&self, fh: u64) -> Result<Arc<File>> {
        if let Some(Some(file)) = self.lock_files.lock().get(&fh) {
            return Ok(Arc::clone(file));
        }
        let open = self.files.get(fh)?;
        let file = open.file.read();
        // The task may have lost the right to open the file since the program opened it.
        let own = self.reopen(&file).or_else(|_| file.try_clone())?.keeping_process_locks();
        Ok(Arc::clone(self.lock_files.lock().entry(fh).or_default().get_or_insert(Arc::new(own))))
    }

    /// Whether the RELEASE of another file than `fh` could end a lock.
    pub(crate) fn has_other_lock_files(&self, fh: u64) -> bool {
        self.lock_files.lock().keys().any(|&other| other != fh)
    }

    pub(crate) fn test_lock(
        &self,
        fh: u64,
        owner: u64,
        lock_type: i32,
        bytes: RangeInclusive<u64>,
    ) -> Result<Conflict> {
        let (open, kind) = (self.files.get(fh)?, lock_kind(lock_type)?.ok_or(Errno::EINVAL)?);
        let held = open.file.read().conflicting_lock(client(owner, 0), kind, bytes.clone())?;
        let Some(held) = held else {
            return Ok(Conflict { lock_type: libc::F_UNLCK, bytes, pid: 0 });
        };
        Ok(Conflict {
            lock_type: if held.kind == LockKind::Shared { libc::F_RDLCK } else { libc::F_WRLCK },
            bytes: held.start..=held.end.map_or(OFFSET_MAX, |end| end - 1),
            pid: match held.owner {
                Some(LockOwner::Client { .. }) | None => held.process_id.unwrap_or(0),
                // A task's id would name some unrelated process, which the program might kill.
                Some(_) => std::process::id(),
            },
        })
    }

    /// If `fh` has asked for locks, closes it, and so ends them.
    pub(crate) fn release_if_locked(&self, fh: u64) {
        let Some(lock_file) = self.lock_files.lock().get_mut(&fh).map(Option::take) else { return };
        // The kernel tells no program of an error from RELEASE.
        drop((lock_file, self.release(fh)));
        self.lock_files.lock().remove(&fh);
    }

    /// Ends all programs' waits and locks, for good.
    pub(crate) fn end_locks(&self) {
        self.waiters.stop();
        let locked: Vec<_> = self.lock_files.lock().keys().copied().collect();
        locked.into_iter().for_each(|fh| self.release_if_locked(fh));
    }
}
