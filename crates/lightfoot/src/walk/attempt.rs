//! Trying a call again when what was cached turns out to be stale.

use std::cell::Cell;

use crate::types::{Errno, Result};

/// How often a call is tried while it gets ESTALE. Each try loses only if another process replaces
/// the file within microseconds, so the bound is met only by what stays stale.
const MAX_ATTEMPTS: u32 = 32;

/// One try at a call.
pub(crate) struct Attempt {
    /// Every lease is disregarded.
    pub(crate) is_fresh: bool,
    /// The call is an open or a change. Where the back end reaches by path, it must not act or
    /// fail on a stale answer, even under a lease.
    pub(super) is_exact: bool,
    /// An exact call has relied on an answer that the back end has not yet vouched for.
    pub(super) has_assumed: Cell<bool>,
    /// A path was walked, so trying again may reach something else.
    pub(super) has_walked: Cell<bool>,
}

impl Attempt {
    #[inline]
    pub(super) fn first(is_exact: bool) -> Attempt {
        let (has_assumed, has_walked) = (Cell::new(false), Cell::new(false));
        Attempt { is_fresh: false, is_exact, has_assumed, has_walked }
    }

    /// Records that the call relies on a cached answer of a back end that reaches by path.
    #[inline]
    pub(super) fn assume(&self) {
        self.has_assumed.set(self.is_exact);
    }

    /// Records that the call now relies on nothing that may be stale.
    pub(crate) fn confirm(&self) {
        self.has_assumed.set(false);
    }
}

/// Runs `call`, and again with the cache disregarded if that may mend its failure.
#[inline(always)]
pub(crate) fn retrying<T>(
    is_exact: bool,
    mut call: impl FnMut(&Attempt) -> Result<T>,
) -> Result<T> {
    let mut tries = 0;
    loop {
        let attempt = Attempt { is_fresh: tries > 0, ..Attempt::first(is_exact) };
        tries += 1;
        match call(&attempt) {
            Err(_) if attempt.has_assumed.get() && !attempt.is_fresh => {}
            Err(error)
                if error == Errno::ESTALE && attempt.has_walked.get() && tries < MAX_ATTEMPTS => {}
            result => return result,
        }
    }
}
