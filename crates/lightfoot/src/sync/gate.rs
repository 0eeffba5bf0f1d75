//! A gate that counts those inside, so that it can be closed and waited on.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use super::count::Count;
use super::primitive::{AtomicBool, pause};

pub(crate) struct Gate {
    /// One more than the number inside: the gate is its own count's anchor.
    inside: Count,
    closed: AtomicBool,
}

/// A stay inside a [`Gate`].
pub(crate) struct Pass<'a>(&'a Gate);

impl Gate {
    pub(crate) fn new() -> Gate {
        Gate { inside: Count::anchored(), closed: AtomicBool::new(false) }
    }

    /// `None` once the gate is closed.
    #[inline(always)]
    pub(crate) fn enter(&self) -> Option<Pass<'_>> {
        // The fold in `close` updates the same word or cell as this does, so either it counts
        // this caller, or this caller sees `closed`.
        let pass = self.inside.try_acquire().then(|| Pass(self))?;
        (!self.is_closed()).then_some(pass)
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(Acquire)
    }

    /// Repeats `wait`, which waits at most the time that it is given, until it succeeds or the gate
    /// is closed.
    pub(crate) fn wait<T>(&self, mut wait: impl FnMut(Duration) -> Option<T>) -> Option<T> {
        const POLL: Duration = Duration::from_millis(5);
        std::iter::repeat(POLL).take_while(|_| !self.is_closed()).find_map(&mut wait)
    }

    /// Lets nobody else in.
    pub(crate) fn close(&self) {
        self.closed.store(true, Release);
        self.inside.fold();
    }

    /// Waits for those inside a closed gate to leave.
    pub(crate) fn drain(&self) {
        while !self.inside.is_sole() {
            pause();
        }
    }
}

impl Drop for Pass<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.inside.release();
    }
}
