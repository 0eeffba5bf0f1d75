//! Critical sections: the stretches in which a thread holds something that another may wait for.
//!
//! The child of `fork(2)` has only the thread that forked, so a lock that any other thread held would stay
//! held for ever. Each lock's guard and each [pass](super::Gate) therefore counts itself in its thread's
//! record. A thread that is about to [fork](super::fork) stops others from entering, and waits for their
//! counts to reach zero. A read section is not a critical section: a fork does not wait for one.
//!
//! Entering takes no locked instruction. The forking thread pays for the barrier instead.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, compiler_fence};

use super::primitive::{Padded, pause};
use super::threads::ThreadRecord;

/// How long a critical section may last. The value is what it adds to its thread's count.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u64)]
pub(crate) enum Length {
    /// It runs no code but the library's own, and does no I/O. A fork always waits for its end.
    Short = 1,
    /// It may block in a back end, for any time. A fork waits for it only a little.
    Long = 1 << 31,
}

/// The bits of a thread's count that sections of each length add to.
pub(super) const SHORT: u64 = Length::Long as u64 - 1;
#[cfg_attr(not(unix), expect(dead_code, reason = "only a fork needs it"))]
pub(super) const LONG: u64 = SHORT << 31;

/// 0, unless a thread is forking. Then another thread may enter a section only if its count already
/// has one of these bits, since it has to finish what it is doing before the fork can go on.
pub(super) static FORKING: Padded<AtomicU64> = Padded(AtomicU64::new(0));

/// A [`Length`] that is known at compile time, and so takes no room in a guard.
#[derive(Clone, Copy)]
pub(crate) struct FixedLength<const IS_LONG: bool>;

pub(crate) type AlwaysShort = FixedLength<false>;

impl<const IS_LONG: bool> From<FixedLength<IS_LONG>> for Length {
    #[inline(always)]
    fn from(_: FixedLength<IS_LONG>) -> Length {
        if IS_LONG { Length::Long } else { Length::Short }
    }
}

/// A guard that keeps the calling thread in a critical section until it is dropped.
///
/// It looks the thread's record up again when it is dropped. A pointer to the record would make each lock's
/// guard too large for a register, and copying those through memory costs more.
pub(crate) struct Critical<L: Copy + Into<Length> = Length> {
    length: L,
    _on_this_thread: PhantomData<*const ()>,
}

impl<L: Copy + Into<Length>> Critical<L> {
    #[inline(always)]
    pub(crate) fn enter(length: L) -> Critical<L> {
        let record = ThreadRecord::for_section();
        let before = record.uses.load(Relaxed);
        record.uses.store(before.wrapping_add(length.into() as u64), Relaxed);
        // Pairs with the barrier that the forking thread runs on all threads: either that thread sees this
        // count, or this thread sees `FORKING`.
        compiler_fence(SeqCst);
        if FORKING.load(Acquire) != 0 {
            wait_for_fork(record, before, length.into());
        }
        Critical { length, _on_this_thread: PhantomData }
    }
}

/// Takes the new section back out of the thread's count until the fork allows it. `before` is the count
/// without that section.
#[cold]
fn wait_for_fork(record: &ThreadRecord, before: u64, length: Length) {
    let must_wait = || matches!(FORKING.load(Acquire), bits @ 1.. if before & bits == 0);
    while must_wait() {
        record.uses.store(before, Relaxed);
        // The wait queue has locks of its own, so this polls.
        while must_wait() {
            pause();
        }
        record.uses.store(before.wrapping_add(length as u64), Relaxed);
        compiler_fence(SeqCst);
    }
}

impl<L: Copy + Into<Length>> Drop for Critical<L> {
    #[inline(always)]
    fn drop(&mut self) {
        // A thread keeps its record for as long as it is in a section.
        let Some(record) = ThreadRecord::own() else { return };
        let left = record.uses.load(Relaxed).wrapping_sub(self.length.into() as u64);
        record.uses.store(left, Release);
        if left == 0 {
            record.give_back_if_unused();
        }
    }
}
