//! Interrupting one thread's wait from another thread, as a signal does.
//!
//! A thread says which [`Signal`] it listens to, and looks at that only when it is about to sleep. So a call
//! that does not wait pays nothing.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::primitive::{AtomicBool, AtomicU64, thread_local};
use super::wait::wake_listeners;

thread_local! {
    #[allow(clippy::missing_const_for_thread_local, reason = "loom's macro has no `const`")]
    static LISTENING: RefCell<Option<Arc<Signal>>> = RefCell::new(None);
}

/// Stays pending until one wait takes it, and ends that wait.
pub(crate) struct Signal {
    is_pending: AtomicBool,
    /// How often its listeners have gone to sleep.
    sleeps: AtomicU64,
    /// How often it has been taken.
    takes: AtomicU64,
}

/// Makes the thread listen to the signal in it when dropped.
struct Restore(Option<Arc<Signal>>);

impl Drop for Restore {
    fn drop(&mut self) {
        swap(self.0.take());
    }
}

fn swap(new: Option<Arc<Signal>>) -> Option<Arc<Signal>> {
    LISTENING.try_with(|listening| listening.replace(new)).ok().flatten()
}

impl Signal {
    pub(crate) fn new() -> Signal {
        Signal {
            is_pending: AtomicBool::new(false),
            sleeps: AtomicU64::new(0),
            takes: AtomicU64::new(0),
        }
    }

    /// Runs `work` with the thread listening to `signal` alone.
    pub(crate) fn listen<T>(signal: &Arc<Signal>, work: impl FnOnce() -> T) -> T {
        let _restore = Restore(swap(Some(Arc::clone(signal))));
        work()
    }

    /// Runs `work` with the thread listening to no signal.
    pub(crate) fn masked<T>(work: impl FnOnce() -> T) -> T {
        let _restore = Restore(swap(None));
        work()
    }

    /// The signal that the calling thread listens to.
    pub(crate) fn current() -> Option<Arc<Signal>> {
        LISTENING.try_with(|listening| listening.borrow().clone()).ok().flatten()
    }

    pub(super) fn count_sleep(&self) -> u64 {
        self.sleeps.fetch_add(1, Relaxed)
    }

    pub(crate) fn send(&self) {
        self.is_pending.store(true, Release);
        wake_listeners(self);
    }

    pub(crate) fn is_pending(&self) -> bool {
        self.is_pending.load(Acquire)
    }

    /// Whether it was pending. Afterwards it is not.
    pub(crate) fn take(&self) -> bool {
        let was_pending = self.is_pending.load(Relaxed) && self.is_pending.swap(false, Acquire);
        if was_pending {
            self.takes.fetch_add(1, Relaxed);
        }
        was_pending
    }

    /// How often the signal that the calling thread listens to has ended a wait.
    #[inline]
    pub(crate) fn takes() -> u64 {
        let count = |listening: &RefCell<Option<Arc<Signal>>>| {
            Some(listening.borrow().as_ref()?.takes.load(Relaxed))
        };
        LISTENING.try_with(count).ok().flatten().unwrap_or(0)
    }
}
