//! A reference count that spreads out under contention, like Linux's `percpu_ref`. It never retries.
//!
//! It starts as one exact word. If two threads collide on the word while the object has an
//! [anchor](super::Anchor), the count *spreads*: each thread then counts in its own cell of the [`shards`]
//! grid, and nobody knows the total. That is safe, because the anchor's own reference keeps the total above
//! zero.
//!
//! Before the anchor drops its reference, it *folds* the count: it closes each cell with a swap, and adds
//! the cell's value to the word. The word is then exact again, so the last drop can be detected. A thread
//! that finds its cell closed uses the word instead.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::epoch::pin;
use super::primitive::AtomicU64;
use super::{Idea, shards};

/// No new reference can be taken.
const DEAD: u64 = 1;
/// An anchor holds one of the references, so the count may spread.
const ANCHORED: u64 = 1 << 1;
/// Part of the count is in the cells of its column.
const SPREAD: u64 = 1 << 2;
/// The count owns a column of the grid. It keeps the column until its memory is freed, because a thread
/// that saw `SPREAD` earlier may still add to a closed cell.
const HAS_COLUMN: u64 = 1 << 3;
const COLUMN_SHIFT: u32 = 4;
/// References are the top bits, so that they can wrap below zero while the count is spread.
const REFERENCES_SHIFT: u32 = 24;
const ONE: u64 = 1 << REFERENCES_SHIFT;
/// Only leaked references can reach this many. The process then aborts, as it does for an `Arc`,
/// because a count that wrapped would free an object that is still in use. The field holds four times
/// as many, which leaves room for the threads that race past the check, and for the sign.
const MAX_REFERENCES: i64 = 1 << 38;

/// A cell's lowest bit. What is added to a closed cell is ignored.
const CELL_OPEN: u64 = 1;
const CELL_ONE: u64 = 2;

/// One word. From the lowest bit up, it has four flags, the number of a column, and the references.
pub(super) struct Count(AtomicU64);

#[inline]
fn column(word: u64) -> usize {
    (word >> COLUMN_SHIFT) as usize % shards::COLUMNS
}

#[inline]
fn is_sole(word: u64) -> bool {
    word & SPREAD == 0 && word >> REFERENCES_SHIFT == 1
}

/// The references that are counted in the word. This can be negative while the count is spread.
#[inline(always)]
fn references(word: u64) -> i64 {
    word as i64 >> REFERENCES_SHIFT
}

impl Count {
    /// A count of one.
    #[inline]
    pub(super) fn new() -> Count {
        Count(AtomicU64::new(ONE))
    }

    /// A count of one, which is an anchor's.
    #[inline]
    pub(super) fn anchored() -> Count {
        Count(AtomicU64::new(ONE | ANCHORED))
    }

    /// Takes a reference, unless the count is dead.
    #[inline(always)]
    pub(super) fn try_acquire(&self) -> bool {
        let seen = self.0.load(Relaxed);
        if seen & SPREAD != 0
            && shards::own_cell(column(seen)).fetch_add(CELL_ONE, AcqRel) & CELL_OPEN != 0
        {
            return true;
        }
        let before = self.0.fetch_add(ONE, AcqRel);
        if before != seen || references(before) >= MAX_REFERENCES {
            self.acquired_unusually(before);
        }
        before & DEAD == 0
    }

    /// The count was `word`, and either another thread was changing it too, or it is about to overflow.
    #[cold]
    #[inline(never)]
    fn acquired_unusually(&self, word: u64) {
        // Failed tries add to a dead count too, which does no harm.
        if word & DEAD == 0 && references(word) >= MAX_REFERENCES {
            std::process::abort();
        }
        if word & (DEAD | ANCHORED | SPREAD) == ANCHORED && !Idea::SpreadCounts.is_off() {
            self.spread();
        }
    }

    /// Gives up a reference, and returns whether it was the last.
    #[inline]
    pub(super) fn release(&self) -> bool {
        let seen = self.0.load(Acquire);
        if seen & SPREAD != 0
            && shards::own_cell(column(seen)).fetch_sub(CELL_ONE, Release) & CELL_OPEN != 0
        {
            return false;
        }
        self.try_release(seen, 0).unwrap_or_else(|| self.release_contended())
    }

    /// [`Count::fold`] and then [`Count::release`], in one step if it can be.
    #[inline]
    pub(super) fn release_anchor(&self) -> bool {
        let seen = self.0.load(Acquire);
        let at_once = if seen & SPREAD == 0 { self.try_release(seen, ANCHORED) } else { None };
        at_once.unwrap_or_else(|| {
            self.fold();
            self.release()
        })
    }

    /// Drops a reference and clears the flags `cleared`, and returns whether the reference was the last.
    /// `None`, with nothing changed, if the word is no longer `seen`.
    #[inline(always)]
    fn try_release(&self, seen: u64, cleared: u64) -> Option<bool> {
        let next = if is_sole(seen) { seen | DEAD } else { seen.wrapping_sub(ONE) };
        self.0.compare_exchange(seen, next & !cleared, AcqRel, Relaxed).ok()?;
        Some(next & DEAD != 0)
    }

    #[cold]
    fn release_contended(&self) -> bool {
        // Between the two steps below the count is zero but not dead, so a reader may take a reference,
        // drop it, and retire the object. The read section keeps this word from being freed meanwhile.
        let _guard = pin();
        let before = self.0.fetch_sub(ONE, AcqRel);
        if before & DEAD != 0 {
            return true;
        }
        let zero = before.wrapping_sub(ONE);
        is_sole(before) && self.0.compare_exchange(zero, zero | DEAD, AcqRel, Relaxed).is_ok()
    }

    /// Allows spreading. The caller keeps a reference until it has called [`Count::fold`].
    pub(super) fn anchor(&self) {
        self.0.fetch_or(ANCHORED, Relaxed);
    }

    /// Makes the count exact and keeps it so. Returns whether it was anchored.
    #[inline]
    pub(super) fn fold(&self) -> bool {
        let before = self.0.fetch_and(!ANCHORED, AcqRel);
        if before & SPREAD != 0 {
            self.add_up_cells();
        }
        before & ANCHORED != 0
    }

    /// Marks the count dead if the anchor holds its only reference, and returns whether it did. Dropping
    /// the anchor then still counts as the last release.
    pub(super) fn try_kill(&self) -> bool {
        if !self.fold() {
            return false;
        }
        let seen = self.0.load(Relaxed);
        let is_aborted =
            is_sole(seen) && self.0.compare_exchange(seen, seen | DEAD, AcqRel, Relaxed).is_ok();
        if !is_aborted {
            self.anchor();
        }
        is_aborted
    }

    #[inline]
    pub(super) fn is_dead(&self) -> bool {
        self.0.load(Acquire) & DEAD != 0
    }

    /// Whether a folded count has one reference.
    pub(super) fn is_sole(&self) -> bool {
        is_sole(self.0.load(Acquire))
    }

    /// Spreads an anchored count, unless the pool is busy or has no free column. The caller holds a
    /// reference.
    #[cold]
    pub(super) fn spread(&self) {
        let Some(mut pool) = shards::pool().try_lock() else { return };
        let word = self.0.load(Relaxed);
        if word & (ANCHORED | SPREAD) != ANCHORED {
            return;
        }
        let own = if word & HAS_COLUMN == 0 {
            let Some(taken) = pool.take() else { return };
            self.0.fetch_or(HAS_COLUMN | (taken as u64) << COLUMN_SHIFT, Relaxed);
            taken
        } else {
            column(word)
        };
        // `SPREAD` is set before the cells are opened. So a concurrent fold either sees the bit and waits
        // for the pool's lock, or has already cleared `ANCHORED`, which is seen here.
        if self.0.fetch_or(SPREAD, AcqRel) & ANCHORED == 0 {
            self.0.fetch_and(!SPREAD, AcqRel);
            return;
        }
        for cell in shards::cells(own) {
            cell.swap(CELL_OPEN, AcqRel);
        }
    }

    #[cold]
    fn add_up_cells(&self) {
        let _pool = shards::pool().lock();
        let word = self.0.load(Relaxed);
        if word & SPREAD != 0 {
            // Each cell may have wrapped, as when one thread takes the references that another drops. Their
            // sum has 63 bits, which even leaks cannot overflow.
            let closed = shards::cells(column(word)).map(|cell| cell.swap(0, AcqRel) & !CELL_OPEN);
            let in_cells = closed.fold(0, u64::wrapping_add) as i64 / CELL_ONE as i64;
            if in_cells + references(word) >= MAX_REFERENCES {
                std::process::abort();
            }
            self.0.fetch_add(((in_cells as u64) << REFERENCES_SHIFT).wrapping_sub(SPREAD), AcqRel);
        }
    }
}

impl Drop for Count {
    #[inline]
    fn drop(&mut self) {
        let word = self.0.load(Relaxed);
        if word & HAS_COLUMN != 0 {
            // The column's next owner expects its cells to be closed.
            self.add_up_cells();
            shards::pool().lock().give_back(column(word));
        }
    }
}

#[cfg(all(test, unix, not(loom)))]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    use super::*;

    /// Whether `leak` aborts. It runs in a new process, which runs only the calling test.
    fn aborts(leak: impl FnOnce()) -> bool {
        if std::env::var_os("LIGHTFOOT_LEAK").is_some() {
            leak();
            std::process::exit(0);
        }
        let mut again = Command::new(std::env::current_exe().unwrap());
        again.args(["--exact", std::thread::current().name().unwrap()]).env("LIGHTFOOT_LEAK", "");
        again.output().unwrap().status.signal() == Some(libc::SIGABRT)
    }

    /// As if all but `left` of the references that are allowed had been leaked.
    fn nearly_full(left: i64) -> Count {
        Count(AtomicU64::new(((MAX_REFERENCES - left) as u64) << REFERENCES_SHIFT | ANCHORED))
    }

    fn leak(count: &Count, references: i64) {
        (0..references).for_each(|_| assert!(count.try_acquire()));
    }

    #[test]
    fn leaked_references_abort_before_the_count_wraps() {
        leak(&nearly_full(10), 10);
        assert!(aborts(|| leak(&nearly_full(10), 11)));
    }

    #[test]
    fn so_do_those_that_were_leaked_while_it_was_spread() {
        let spread_and_leak = |references| {
            let count = nearly_full(10);
            while count.0.load(Relaxed) & SPREAD == 0 {
                count.spread();
            }
            leak(&count, references);
            count.fold();
        };
        spread_and_leak(9);
        assert!(aborts(|| spread_and_leak(11)));
    }
}
