//! Trying a call again when cached answers turn out to be stale, as Linux does with `LOOKUP_REVAL`.

use std::cell::Cell;

use crate::types::{Errno, Result};

/// How often a call is tried while it gets ESTALE. A retry fails only if another process replaces the file
/// within microseconds, so only a file that stays stale reaches this limit.
const MAX_ATTEMPTS: u32 = 32;

/// One try at a call.
pub(crate) struct Attempt {
    /// This is a retry: the back end is asked about every name, whatever its lease.
    pub(crate) is_fresh: bool,
    /// The call is an open or a change. If the back end reaches its files by path, such a call must neither
    /// act nor fail because of a stale cached answer, even one whose lease is still valid.
    pub(super) is_exact: bool,
    /// An exact call has relied on a cached answer that the back end has not yet confirmed.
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

/// Runs `call`. Runs it again, bypassing the caches, if it failed with ESTALE after walking a path, or if
/// its first try failed while relying on an unconfirmed answer, unless an interrupt or a forced unmount ended it.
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
            Err(error)
                if attempt.has_assumed.get()
                    && !attempt.is_fresh
                    && !matches!(error.errno(), Errno::EINTR | Errno::EIO) => {}
            Err(error)
                if error == Errno::ESTALE && attempt.has_walked.get() && tries < MAX_ATTEMPTS => {}
            result => return result,
        }
    }
}
