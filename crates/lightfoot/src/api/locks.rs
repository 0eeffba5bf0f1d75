//! Locking a file, or a range of it.

use std::fs::TryLockError;
use std::ops::RangeBounds;

use super::File;
use crate::ops::locks::{self, OnConflict, bytes};
use crate::process::Process;
use crate::types::{Errno, HeldLock, LockKind, LockOwner, Result};

/// Locks are advisory: they stop other locks, and no read or write. As on Linux there are two families that
/// ignore each other. `lock` and its relatives are `flock`, as in [`std::fs::File`]. The methods with `range`
/// in their names are `fcntl`'s.
///
/// ```
/// use lightfoot::{Errno, LockKind, LockOwner, OpenOptions, Task, Tmpfs};
///
/// let task = Task::new(Tmpfs::new());
/// let open = || task.open_with("/db", OpenOptions::new().read(true).write(true).create(true));
/// let (first, second) = (open()?, open()?);
///
/// first.lock_range(LockOwner::OpenFile, LockKind::Exclusive, 0..512)?;
/// let refused = second.try_lock_range(LockOwner::OpenFile, LockKind::Shared, 500..);
/// assert_eq!(refused.unwrap_err(), Errno::EAGAIN);
/// drop(first);
/// second.try_lock_range(LockOwner::OpenFile, LockKind::Shared, 500..)?;
/// # Ok::<(), lightfoot::Error>(())
/// ```
///
/// A wait ends with EINTR if it is [interrupted](crate::Interrupt), and with EIO at a forced unmount. Any
/// lock is ENOLCK past the namespace's [limit](crate::Limits::locks).
impl File {
    /// Waits for an exclusive `flock`. It belongs to this file and its clones, and ends with the last of them.
    /// If a shared lock cannot be converted at once, it is given up first.
    pub fn lock(&self) -> Result<()> {
        locks::flock(&self.open, self.user(), Some(LockKind::Exclusive), OnConflict::Wait)
    }

    /// Waits for a shared `flock`.
    pub fn lock_shared(&self) -> Result<()> {
        locks::flock(&self.open, self.user(), Some(LockKind::Shared), OnConflict::Wait)
    }

    /// As [`File::lock`], but does not wait. The error is `std`'s, and `?` converts it.
    #[inline]
    pub fn try_lock(&self) -> Result<(), TryLockError> {
        self.try_flock(LockKind::Exclusive)
    }

    /// As [`File::lock_shared`], but does not wait.
    #[inline]
    pub fn try_lock_shared(&self) -> Result<(), TryLockError> {
        self.try_flock(LockKind::Shared)
    }

    #[inline]
    fn try_flock(&self, kind: LockKind) -> Result<(), TryLockError> {
        locks::flock(&self.open, self.user(), Some(kind), OnConflict::Fail).map_err(|error| {
            if error == Errno::EAGAIN {
                TryLockError::WouldBlock
            } else {
                TryLockError::Error(error.into())
            }
        })
    }

    /// Ends the file's `flock`, if it has one.
    pub fn unlock(&self) -> Result<()> {
        locks::flock(&self.open, self.user(), None, OnConflict::Fail)
    }

    /// `F_SETLKW`: waits to lock some bytes, in place of whatever `owner` has there. A range with no end
    /// covers the file however that grows.
    ///
    /// # Errors
    /// EDEADLK if the holder is itself waiting, directly or through others, for `owner`; never for
    /// [`LockOwner::OpenFile`]. EBADF unless the file is open for reading, for a shared lock, or for writing,
    /// for an exclusive one; and for a POSIX lock through a [descriptor](super::Descriptors::get) that has been
    /// closed. EINVAL for an empty range, and EOVERFLOW for one that ends past 2⁶³.
    #[inline]
    pub fn lock_range(
        &self,
        owner: LockOwner,
        kind: LockKind,
        range: impl RangeBounds<u64>,
    ) -> Result<()> {
        self.take_range(owner, kind, bytes(range), OnConflict::Wait)
    }

    /// `F_SETLK`: as [`File::lock_range`], but EAGAIN where that would wait.
    #[inline]
    pub fn try_lock_range(
        &self,
        owner: LockOwner,
        kind: LockKind,
        range: impl RangeBounds<u64>,
    ) -> Result<()> {
        self.take_range(owner, kind, bytes(range), OnConflict::Fail)
    }

    fn take_range(
        &self,
        owner: LockOwner,
        kind: LockKind,
        range: (u64, u64),
        on_conflict: OnConflict,
    ) -> Result<()> {
        locks::lock_range(&self.open, self.user(), (owner, Some(kind)), range, on_conflict)?;
        // If another thread has closed the descriptor meanwhile, no close is left to end the lock.
        let process = self.user().process_serial;
        if let (LockOwner::Process, Some(number)) = (owner, self.open.lender())
            && !Process::has_descriptor(process, number, &self.open)
        {
            self.open.descriptor_closed(process);
            return Err(Errno::EBADF.into());
        }
        Ok(())
    }

    /// `F_UNLCK`: ends whatever locks `owner` has on some bytes.
    #[inline]
    pub fn unlock_range(&self, owner: LockOwner, range: impl RangeBounds<u64>) -> Result<()> {
        locks::lock_range(&self.open, self.user(), (owner, None), bytes(range), OnConflict::Fail)
    }

    /// `F_GETLK`: a lock that would keep [`File::try_lock_range`] from succeeding, if there is one.
    pub fn conflicting_lock(
        &self,
        owner: LockOwner,
        kind: LockKind,
        range: impl RangeBounds<u64>,
    ) -> Result<Option<HeldLock>> {
        locks::conflicting_lock(&self.open, self.user(), (owner, kind), bytes(range))
    }
}
