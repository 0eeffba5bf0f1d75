//! The library's locks. They differ only in how a thread waits, and in how long one may be held.
//!
//! | lock | a waiter | may be held across a back end, or I/O |
//! |---|---|---|
//! | [`SpinLock`](super::SpinLock) | spins | no |
//! | [`Mutex`] | sleeps | no |
//! | [`LongMutex`] | sleeps, and can be interrupted | yes |
//!
//! They are not `std`'s or `parking_lot`'s, because each guard has to be a [critical
//! section](super::critical) that a fork waits for, and a node has one byte for its lock. A panic does
//! not poison them.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};

use super::critical::{Critical, FixedLength, Length};
use super::raw_mutex::RawMutex;
use super::table::LockProof;
use super::wait::{Interrupt, Interrupted};

pub(crate) type Mutex<T> = Lock<Sleeping<false>, T>;
pub(crate) type MutexGuard<'a, T> = LockGuard<'a, Sleeping<false>, T>;
pub(crate) type LongMutex<T> = Lock<Sleeping<true>, T>;
pub(crate) type LongMutexGuard<'a, T> = LockGuard<'a, Sleeping<true>, T>;

/// # Safety
/// Only one thread at a time holds the lock, and it sees all that the previous holder wrote. The type is
/// not zero-sized, because a [`LockProof`] identifies a lock by its address.
pub(crate) unsafe trait RawLock: Sync {
    const UNLOCKED: Self;
    const LENGTH: Self::Length;
    type Length: Copy + Into<Length>;

    fn try_lock(&self) -> bool;

    /// Waits for the lock, after `try_lock` has failed.
    fn lock_contended(&self);

    /// # Safety
    /// The caller holds the lock.
    unsafe fn unlock(&self);
}

/// The raw lock of a [`Mutex`], or with `IS_LONG` of a [`LongMutex`].
pub(crate) struct Sleeping<const IS_LONG: bool>(RawMutex);

// SAFETY: `RawMutex` takes one byte and admits one holder at a time, which a loom model checks.
unsafe impl<const IS_LONG: bool> RawLock for Sleeping<IS_LONG> {
    const UNLOCKED: Self = Sleeping(RawMutex::new());
    const LENGTH: Self::Length = FixedLength;
    type Length = FixedLength<IS_LONG>;

    #[inline(always)]
    fn try_lock(&self) -> bool {
        self.0.try_lock()
    }

    fn lock_contended(&self) {
        self.0.lock_contended(None).expect("nothing can interrupt it");
    }

    #[inline(always)]
    unsafe fn unlock(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.0.unlock() }
    }
}

/// A `T` that is guarded by the raw lock `R`.
pub(crate) struct Lock<R, T> {
    raw: R,
    value: UnsafeCell<T>,
}

// SAFETY: only the holder reaches the value, on whichever thread that is.
unsafe impl<R: RawLock, T: Send> Sync for Lock<R, T> {}

/// A held lock. It is not `Send`, because its critical section is counted in its thread's record.
pub(crate) struct LockGuard<'a, R: RawLock, T> {
    lock: &'a Lock<R, T>,
    _section: Critical<R::Length>,
}

impl<R: RawLock, T> Lock<R, T> {
    #[inline(always)]
    pub(crate) const fn new(value: T) -> Self {
        Lock { raw: R::UNLOCKED, value: UnsafeCell::new(value) }
    }

    #[inline(always)]
    pub(crate) fn lock(&self) -> LockGuard<'_, R, T> {
        let section = Critical::enter(R::LENGTH);
        if !self.raw.try_lock() {
            self.raw.lock_contended();
        }
        LockGuard { lock: self, _section: section }
    }

    pub(crate) fn into_inner(self) -> T {
        self.value.into_inner()
    }

    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }

    #[inline(always)]
    pub(crate) fn try_lock(&self) -> Option<LockGuard<'_, R, T>> {
        let section = Critical::enter(R::LENGTH);
        self.raw.try_lock().then(|| LockGuard { lock: self, _section: section })
    }
}

impl<T> LongMutex<T> {
    /// Waits for the lock, unless `interrupt` is raised first.
    #[inline(always)]
    pub(crate) fn lock_interruptible(
        &self,
        interrupt: &Interrupt,
    ) -> Result<LongMutexGuard<'_, T>, Interrupted> {
        let section = Critical::enter(FixedLength);
        if !self.raw.try_lock() {
            self.raw.0.lock_contended(Some(interrupt))?;
        }
        Ok(LockGuard { lock: self, _section: section })
    }

    #[inline(always)]
    pub(crate) fn is_locked(&self) -> bool {
        self.raw.0.is_locked()
    }
}

impl<R: RawLock, T: Default> Default for Lock<R, T> {
    fn default() -> Self {
        Lock::new(T::default())
    }
}

impl<R: RawLock, T> LockGuard<'_, R, T> {
    #[inline(always)]
    pub(crate) fn proof(&self) -> LockProof<'_> {
        // SAFETY: this thread holds the lock while the guard is borrowed.
        unsafe { LockProof::new(&self.lock.raw) }
    }
}

impl<R: RawLock, T> Deref for LockGuard<'_, R, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the lock is held.
        unsafe { &*self.lock.value.get() }
    }
}

impl<R: RawLock, T> DerefMut for LockGuard<'_, R, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the lock is held, and this is its one guard.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<R: RawLock, T> Drop for LockGuard<'_, R, T> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: a guard is made only once the lock is held.
        unsafe { self.lock.raw.unlock() };
    }
}
