//! Maps a module's positions in a directory to lightfoot's cookies.
//!
//! A guest's `telldir` has only 32 bits, so the cookies that a module sees are counts of entries.
//! Lightfoot's cookie for each recent position is remembered, so that a listing skips nothing when
//! names are added or removed between two calls.

use std::collections::VecDeque;

const MAX_COOKIES: usize = 4096;

/// Lightfoot's cookies for the latest positions in a listing. An earlier position is found by
/// counting entries from the start.
#[derive(Default)]
pub(crate) struct CookieMap {
    /// The position that `cookies[0]` belongs to.
    first: u64,
    cookies: VecDeque<u64>,
}

impl CookieMap {
    /// Returns lightfoot's cookie for `position`, or for the nearest known position before it.
    /// Later positions are forgotten.
    pub(crate) fn rewind_to(&mut self, position: u64) -> u64 {
        if position < self.first || self.cookies.is_empty() {
            *self = CookieMap { first: 0, cookies: [0].into() };
        }
        self.cookies.truncate((position - self.first).min(MAX_COOKIES as u64) as usize + 1);
        self.cookies[self.cookies.len() - 1]
    }

    /// Records the next entry's cookie, and returns the position after that entry.
    pub(crate) fn advance(&mut self, cookie: u64) -> u64 {
        if self.cookies.len() == MAX_COOKIES {
            self.cookies.pop_front();
            self.first += 1;
        }
        self.cookies.push_back(cookie);
        self.first + self.cookies.len() as u64 - 1
    }
}
