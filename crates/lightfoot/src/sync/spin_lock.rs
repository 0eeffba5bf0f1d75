//! A lock for a few instructions' work, which never runs a back end's or a user's code.
//!
//! Nobody is woken, so unlocking is a plain store where a parking lock needs a second locked
//! instruction. A waiter spins; then yields, in case the holder was preempted; then sleeps, in case
//! the holder has a lower priority.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use parking_lot::lock_api::{self, GuardNoSend, RawMutex};

use super::primitive::pause;

pub(crate) type SpinLock<T> = lock_api::Mutex<Flag, T>;

pub(crate) struct Flag(AtomicBool);

// SAFETY: only the one who changes the flag from false holds the lock, and that swap acquires what
// the last holder released.
unsafe impl RawMutex for Flag {
    const INIT: Flag = Flag(AtomicBool::new(false));

    type GuardMarker = GuardNoSend;

    #[inline(always)]
    fn lock(&self) {
        if !self.try_lock() {
            self.wait();
        }
    }

    #[inline(always)]
    fn try_lock(&self) -> bool {
        !self.0.swap(true, Acquire)
    }

    #[inline(always)]
    unsafe fn unlock(&self) {
        self.0.store(false, Release);
    }
}

impl Flag {
    #[cold]
    fn wait(&self) {
        let mut tries = 0u32;
        while self.0.load(Relaxed) || !self.try_lock() {
            match tries {
                0..64 => std::hint::spin_loop(),
                64..72 => std::thread::yield_now(),
                _ => pause(),
            }
            tries = tries.saturating_add(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holders_take_turns_even_when_they_are_preempted() {
        let total = SpinLock::new(0);
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    for round in 0..5000 {
                        let mut total = total.lock();
                        let seen = *total;
                        if round % 64 == 0 {
                            std::thread::yield_now();
                        }
                        *total = std::hint::black_box(seen) + 1;
                    }
                });
            }
        });
        assert_eq!(total.into_inner(), 40_000);
    }
}
