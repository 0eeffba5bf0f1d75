//! Whether a thread's lookups do better by whole path or by directory.
//!
//! A missing name has no record of its own. And while a thread goes through the names of one directory,
//! as `find` does, that directory's table is in the processor's caches, where each name's own record
//! would not be. So a thread whose last lookups were mostly like that goes straight to the directory.
//! This is only a guess, and no answer depends on it.

use std::cell::Cell;

use crate::names::Entry;
use crate::sync::Ref;

const MAX_SCORE: u8 = 7;

thread_local! {
    /// Rises with each lookup of those kinds, and falls with each other.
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
