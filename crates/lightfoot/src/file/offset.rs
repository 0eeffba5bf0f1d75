//! An open file's offset, Linux's `f_pos`, and the lock that keeps two calls from using one offset twice.
//!
//! A direct write to a tmpfs moves the offset without taking that lock. It holds the lock on the file's
//! data instead, and declines if it finds the offset locked. So a thread that locks the offset then takes
//! and releases the lock on the data, to wait for any direct write that had already found the offset
//! unlocked.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::OpenFile;
use crate::backend::Caller;
use crate::mount::Place;
use crate::sync::{CopyLock, Creator, Inheritance, LongMutex, LongMutexGuard};
use crate::types::{Errno, Error, Result};

pub(crate) struct Offset {
    position: AtomicU64,
    lock: LongMutex<()>,
    /// Whether direct writes may move the offset. The first write of at least one byte sets this with the
    /// offset locked. By then the file has data, and so has the lock that direct writes rely on.
    allows_direct_writes: AtomicBool,
    creator: Creator,
}

/// The offset, locked.
pub(crate) struct OffsetGuard<'a> {
    offset: &'a Offset,
    _guard: LongMutexGuard<'a, ()>,
}

impl Offset {
    #[inline(always)]
    pub(super) fn new() -> Offset {
        Offset {
            position: AtomicU64::new(0),
            lock: LongMutex::new(()),
            allows_direct_writes: AtomicBool::new(false),
            creator: Creator::here(Inheritance::IfIdle),
        }
    }

    /// The offset's present value. This does not wait for a read or a write.
    #[inline(always)]
    pub(crate) fn get(&self) -> u64 {
        self.position.load(Relaxed)
    }

    #[inline(always)]
    pub(crate) fn allows_direct_writes(&self) -> bool {
        self.allows_direct_writes.load(Relaxed)
    }

    #[inline(always)]
    pub(crate) fn is_locked(&self) -> bool {
        self.lock.is_locked()
    }

    /// For a direct write, which holds the lock on the data and has found the offset unlocked.
    #[inline(always)]
    pub(crate) fn set_directly(&self, position: u64) {
        self.position.store(position, Relaxed);
    }

    #[cold]
    fn lock_contended(&self, place: &Place, user: &Caller) -> Result<LongMutexGuard<'_, ()>> {
        match self.creator.refusal() {
            // This process is the child of a fork, and the lock's holder may be a thread that exists only
            // in the parent.
            Some(_) => Err(Error::with_reason(
                Errno::EIO,
                "the file was inherited through a fork, and another thread has its offset; open it again",
            )),
            None => {
                let call = place.mount.call(user)?;
                Ok(self
                    .lock
                    .lock_interruptible(call.gate.interrupt())
                    .map_err(|_| call.interruption())?)
            }
        }
    }
}

impl OpenFile {
    #[inline]
    pub(crate) fn lock_offset(&self, user: &Caller) -> Result<OffsetGuard<'_>> {
        let offset = &self.offset;
        let guard =
            offset.lock.try_lock().map_or_else(|| offset.lock_contended(&self.place, user), Ok)?;
        if offset.allows_direct_writes() {
            drop(self.direct_contents().map(CopyLock::read));
        }
        Ok(OffsetGuard { offset, _guard: guard })
    }
}

impl OffsetGuard<'_> {
    #[inline]
    pub(crate) fn get(&self) -> u64 {
        self.offset.get()
    }

    #[inline]
    pub(crate) fn set(&self, position: u64) {
        self.offset.position.store(position, Relaxed);
    }

    pub(crate) fn allow_direct_writes(&self) {
        self.offset.allows_direct_writes.store(true, Relaxed);
    }
}
