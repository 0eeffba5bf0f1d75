//! A sleeping lock in one byte. Its waiters are in the [wait queue](super::wait).
//!
//! A thread that finds it free takes it, even ahead of one that has just been woken, since that is
//! much faster than waiting for the woken thread to run. But a waiter that has lost in this way for
//! half a millisecond is handed the lock directly, so nobody starves.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use super::primitive::AtomicU8;
use super::wait::{Interrupt, Interrupted, Wait, Wakeup, wake_one};

const LOCKED: u8 = 1;
/// Threads may be asleep on the lock, so unlocking has to look in the wait queue.
const CONTENDED: u8 = 2;

const STARVING_AFTER: Duration = Duration::from_micros(if cfg!(loom) { 0 } else { 500 });
/// How often a waiter looks again before it sleeps: at first after spinning, and then after yielding.
const SPINS: u32 = 3;
const YIELDS: u32 = 7;

pub(crate) struct RawMutex(AtomicU8);

impl RawMutex {
    #[cfg(not(loom))]
    pub(crate) const fn new() -> RawMutex {
        RawMutex(AtomicU8::new(0))
    }

    #[cfg(loom)]
    pub(crate) fn new() -> RawMutex {
        RawMutex(AtomicU8::new(0))
    }

    #[inline(always)]
    pub(crate) fn is_locked(&self) -> bool {
        self.0.load(Relaxed) & LOCKED != 0
    }

    #[inline(always)]
    pub(crate) fn try_lock(&self) -> bool {
        self.0.fetch_or(LOCKED, Acquire) & LOCKED == 0
    }

    /// Waits for the lock, after [`RawMutex::try_lock`] has failed.
    #[cold]
    pub(crate) fn lock_contended(&self, interrupt: Option<&Interrupt>) -> Result<(), Interrupted> {
        let mut first_slept = None::<Instant>;
        // A woken thread tries the lock before it can give up. So either it takes the lock or another
        // thread has it, and one of them goes on to wake the next waiter.
        while !self.spin() {
            let is_starving = first_slept.is_some_and(|since| since.elapsed() >= STARVING_AFTER);
            first_slept.get_or_insert_with(Instant::now);
            let announce = || {
                let contended = |state| (state & LOCKED != 0).then_some(state | CONTENDED);
                self.0.fetch_update(Relaxed, Relaxed, contended).is_ok()
            };
            match (Wait { object: self, interrupt, is_starving }).sleep((), announce) {
                Wakeup::Retry => {}
                Wakeup::HandedOver => break,
                Wakeup::Interrupted => return Err(Interrupted),
            }
        }
        Ok(())
    }

    /// Returns whether it has taken the lock. It gives up early if others are asleep already.
    fn spin(&self) -> bool {
        // Under loom, spinning would only multiply the schedules to explore.
        let rounds = if cfg!(loom) { 0 } else { SPINS + YIELDS };
        for round in 0..rounds {
            match self.0.load(Relaxed) {
                state if state & LOCKED == 0 && self.try_lock() => return true,
                state if state & CONTENDED != 0 => break,
                _ if round < SPINS => (0..2 << round).for_each(|_| std::hint::spin_loop()),
                _ => std::thread::yield_now(),
            }
        }
        self.try_lock()
    }

    /// # Safety
    /// The caller holds the lock.
    #[inline(always)]
    pub(crate) unsafe fn unlock(&self) {
        if self.0.compare_exchange(LOCKED, 0, Release, Relaxed).is_err() {
            self.unlock_contended();
        }
    }

    #[cold]
    fn unlock_contended(&self) {
        wake_one(self, |waiting| {
            let contended = if waiting.are_more { CONTENDED } else { 0 };
            if waiting.first_is_starving {
                // The lock stays locked. The wake-up itself orders the new holder after this one.
                self.0.swap(LOCKED | contended, Relaxed);
                Wakeup::HandedOver
            } else {
                self.0.swap(contended, Release);
                Wakeup::Retry
            }
        });
    }
}
