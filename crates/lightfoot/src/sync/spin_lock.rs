//! A lock for a few instructions' work. No back end's or user's code runs while it is held.
//!
//! Nobody is woken, so unlocking is a plain store where a sleeping lock needs a second locked instruction.
//! A waiter spins; then yields, in case the holder was preempted; then sleeps, in case the holder has a
//! lower priority.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::critical::{AlwaysShort, FixedLength};
use super::lock::{Lock, RawLock};
use super::primitive::pause;

pub(crate) type SpinLock<T> = Lock<Spinning, T>;

pub(crate) struct Spinning(AtomicBool);

// SAFETY: only the thread that changes the flag from false holds the lock, and that swap acquires what
// the last holder released.
unsafe impl RawLock for Spinning {
    const UNLOCKED: Spinning = Spinning(AtomicBool::new(false));
    const LENGTH: Self::Length = FixedLength;
    type Length = AlwaysShort;

    #[inline(always)]
    fn try_lock(&self) -> bool {
        !self.0.swap(true, Acquire)
    }

    #[cold]
    fn lock_contended(&self) {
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

    #[inline(always)]
    unsafe fn unlock(&self) {
        self.0.store(false, Release);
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
        assert_eq!(*total.lock(), 40_000);
    }
}
