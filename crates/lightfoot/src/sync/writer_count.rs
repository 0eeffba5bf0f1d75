//! The count of a mount's writers, like Linux's `mnt_writers`. It can be shut, which makes the mount
//! read-only, but only while there are none. Nobody waits. The caller must hold a lock around `shut` and
//! `open`.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use super::count::Count;
use super::primitive::AtomicU16;

const OPEN: u16 = 0;
/// A thread is checking that there are no writers. A writer that enters now makes that check fail.
const SHUTTING: u16 = 1;
const SHUT: u16 = 2;

pub(crate) struct WriterCount {
    /// One more than the number of writers. The extra reference is the anchor that lets it spread.
    inside: Count,
    state: AtomicU16,
}

/// One writer in a [`WriterCount`], as from Linux's `mnt_want_write` to `mnt_drop_write`.
pub(crate) struct WriteAccess<'a>(&'a WriterCount);

impl WriterCount {
    pub(crate) fn new(is_shut: bool) -> WriterCount {
        let state = AtomicU16::new(if is_shut { SHUT } else { OPEN });
        WriterCount { inside: Count::anchored(), state }
    }

    #[inline]
    pub(crate) fn is_shut(&self) -> bool {
        self.state.load(Acquire) == SHUT
    }

    /// `None` while the count is shut.
    #[inline(always)]
    pub(crate) fn enter(&self) -> Option<WriteAccess<'_>> {
        // The fold in `shut` updates the same word or cell as this does, so either it counts this
        // caller, or this caller sees that the count is no longer open.
        let access = (!self.is_shut() && self.inside.try_acquire()).then(|| WriteAccess(self))?;
        let is_in = self.state.load(Acquire) == OPEN
            || self.state.compare_exchange(SHUTTING, OPEN, AcqRel, Acquire) != Err(SHUT);
        is_in.then_some(access)
    }

    /// Ends a [`WriteAccess`] that was [extended](WriteAccess::extend).
    #[inline]
    pub(crate) fn leave(&self) {
        self.inside.release();
    }

    /// Returns false, and leaves the count open, if somebody is inside.
    pub(crate) fn shut(&self) -> bool {
        if self.is_shut() {
            return true;
        }
        self.state.store(SHUTTING, Release);
        self.inside.fold();
        let verdict = if self.inside.is_sole() { SHUT } else { OPEN };
        let stands = self.state.compare_exchange(SHUTTING, verdict, AcqRel, Acquire).is_ok();
        self.inside.anchor();
        stands && verdict == SHUT
    }

    pub(crate) fn open(&self) {
        self.state.store(OPEN, Release);
    }
}

impl WriteAccess<'_> {
    /// Keeps the writer counted until [`WriterCount::leave`] is called.
    #[inline]
    pub(crate) fn extend(self) {
        std::mem::forget(self);
    }
}

impl Drop for WriteAccess<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.leave();
    }
}
