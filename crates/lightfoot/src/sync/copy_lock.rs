//! A reader-writer lock for copying to and from memory. No user's code runs while it is held.
//!
//! Whoever finds it free becomes its owner with one locked instruction, and leaves with a plain store,
//! where a sleeping lock needs a second locked instruction. Readers who find another reader there count
//! themselves as sharers. Nobody is woken: those who have to wait queue up, and the first of them polls.
//! Newcomers join the queue, so a busy writer or a stream of readers starves nobody.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use super::Mutex;
use super::critical::{AlwaysShort, Critical, FixedLength};
use super::primitive::{AtomicBool, AtomicU16, AtomicU32, fence, pause};

const NOBODY: u16 = 0;
const READER: u16 = 1;
const WRITER: u16 = 2;

pub(crate) struct CopyLock<T> {
    owner: AtomicU16,
    /// The readers besides the owner. They may still be reading after the owner has left.
    sharers: AtomicU32,
    /// Held by the waiter who polls.
    queue: Mutex<()>,
    /// Whether a waiter is polling, so that newcomers must queue. It is only for fairness, so it needs no
    /// ordering.
    has_queue: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: readers share the value, and a writer on any thread has it alone.
unsafe impl<T: Send + Sync> Sync for CopyLock<T> {}

pub(crate) struct ReadGuard<'a, T> {
    lock: &'a CopyLock<T>,
    is_owner: bool,
    _section: Critical<AlwaysShort>,
}

pub(crate) struct WriteGuard<'a, T> {
    lock: &'a CopyLock<T>,
    _section: Critical<AlwaysShort>,
}

impl<T> CopyLock<T> {
    #[inline]
    pub(crate) fn new(value: T) -> CopyLock<T> {
        CopyLock {
            owner: AtomicU16::new(NOBODY),
            sharers: AtomicU32::new(0),
            queue: Mutex::new(()),
            has_queue: AtomicBool::new(false),
            value: UnsafeCell::new(value),
        }
    }

    #[inline(always)]
    pub(crate) fn read(&self) -> ReadGuard<'_, T> {
        let section = Critical::enter(FixedLength);
        let is_owner = !self.has_queue.load(Relaxed) && self.try_own(READER) || self.read_slowly();
        ReadGuard { lock: self, is_owner, _section: section }
    }

    #[inline(always)]
    pub(crate) fn write(&self) -> WriteGuard<'_, T> {
        let section = Critical::enter(FixedLength);
        if self.has_queue.load(Relaxed) || !self.try_own(WRITER) {
            self.wait(|| self.try_own(WRITER).then_some(()));
        }
        // A writer announces itself and then looks for sharers, and a sharer does the reverse. All four
        // steps are sequentially consistent, so at least one of the two sees the other.
        order_for_loom();
        if self.sharers.load(SeqCst) != 0 {
            poll(|| (self.sharers.load(SeqCst) == 0).then_some(()));
        }
        WriteGuard { lock: self, _section: section }
    }

    #[inline(always)]
    fn try_own(&self, role: u16) -> bool {
        self.owner.load(Relaxed) == NOBODY
            && self.owner.compare_exchange(NOBODY, role, SeqCst, Relaxed).is_ok()
    }

    fn try_join(&self) -> bool {
        if self.owner.load(Relaxed) != READER {
            return false;
        }
        if self.sharers.fetch_add(1, SeqCst) > u32::MAX / 2 {
            // Only leaked guards get here. If the count wrapped, a writer would get in beside them.
            std::process::abort();
        }
        order_for_loom();
        let is_in = self.owner.load(SeqCst) != WRITER;
        if !is_in {
            self.sharers.fetch_sub(1, Release);
        }
        is_in
    }

    /// Returns whether the reader has become the owner, and not a sharer.
    #[cold]
    fn read_slowly(&self) -> bool {
        self.wait(
            || if self.try_own(READER) { Some(true) } else { self.try_join().then_some(false) },
        )
    }

    #[cold]
    fn wait<R>(&self, attempt: impl Fn() -> Option<R>) -> R {
        // Most copies end sooner than a queue could be formed.
        for _ in (0..SPINS).take_while(|_| !self.has_queue.load(Relaxed)) {
            match attempt() {
                Some(result) => return result,
                None => std::hint::spin_loop(),
            }
        }
        let _first = self.queue.lock();
        self.has_queue.store(true, Relaxed);
        let result = poll(attempt);
        self.has_queue.store(false, Relaxed);
        result
    }
}

const SPINS: u32 = if cfg!(loom) { 0 } else { 64 };
const YIELDS: u32 = if cfg!(loom) { 0 } else { 8 };

/// Spins; then yields, in case the holder was preempted; then sleeps, in case its copy is long.
#[cold]
fn poll<R>(attempt: impl Fn() -> Option<R>) -> R {
    let mut tries = 0u32;
    loop {
        if let Some(result) = attempt() {
            return result;
        }
        tries = tries.saturating_add(1);
        if tries > SPINS + YIELDS {
            pause();
        } else if tries > SPINS {
            std::thread::yield_now();
        } else {
            std::hint::spin_loop();
        }
    }
}

/// loom models sequential consistency only for fences.
#[inline(always)]
fn order_for_loom() {
    if cfg!(loom) {
        fence(SeqCst);
    }
}

impl<T> Deref for ReadGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: no writer gets in while a reader is the owner or a sharer, and the reader has
        // acquired, from `owner`, what the last writer released.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> Drop for ReadGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.is_owner {
            self.lock.owner.store(NOBODY, Release);
        } else {
            self.lock.sharers.fetch_sub(1, Release);
        }
    }
}

impl<T> Deref for WriteGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: as for `deref_mut`.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for WriteGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the writer is the owner, has seen the last sharer leave, and keeps new ones out.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for WriteGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.lock.owner.store(NOBODY, Release);
    }
}
