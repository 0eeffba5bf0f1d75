//! Guesses whether a thread's lookups are faster by the whole path's record or by the directory's.
//!
//! A missing name has no record of its own. And while a thread goes through the names of one directory, as
//! `find` does, that directory's table is in the processor's caches, whereas each name's own record would
//! not be. So a thread whose last lookups were mostly of those two kinds goes straight to the directory.
//! The guess affects only speed, never an answer.

use std::cell::Cell;

use crate::names::Entry;
use crate::sync::Ref;

const MAX_SCORE: u8 = 7;

thread_local! {
    /// Rises with each lookup of a missing name or of a sibling of the last one, and falls with any other.
    static SCORE: Cell<u8> = const { Cell::new(0) };
    /// The addresses of the entry that was last found, and of its directory.
    static LAST: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

#[inline(always)]
pub(super) fn prefers_whole_paths() -> bool {
    SCORE.get() <= MAX_SCORE / 2
}

#[inline(always)]
pub(super) fn note_found(entry: Ref<Entry>) {
    let (entry, dir) = (entry.address(), entry.parent_address());
    let (last_entry, last_dir) = LAST.replace((entry, dir));
    adjust((last_dir == dir) & (last_entry != entry));
}

#[inline(always)]
pub(super) fn note_missing() {
    adjust(true);
}

#[inline(always)]
fn adjust(rises: bool) {
    SCORE.replace((SCORE.get() + 2 * u8::from(rises)).saturating_sub(1).min(MAX_SCORE));
}
