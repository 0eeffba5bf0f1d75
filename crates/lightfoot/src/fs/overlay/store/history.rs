//! The list of applies that can be undone, and the mark of one that is unfinished.

use super::state::State;
use crate::types::{Errno, Error, Result, Timestamp};

/// The applies that have a directory in the store.
#[derive(Clone, Default)]
pub(crate) struct History {
    /// The applies that can be undone, oldest first.
    pub(crate) applies: Vec<Undoable>,
    /// The apply that the lower tree is half-way through. If this is also the last of `applies`,
    /// that apply had ended, and it is its undo that is half done.
    pub(crate) unfinished: Option<u64>,
    /// No pending change was made before this time.
    pub(crate) since: Timestamp,
}

#[derive(Clone, Copy)]
pub(crate) struct Undoable {
    pub(crate) id: u64,
    pub(crate) time: Timestamp,
    /// The space that the apply's old and new files take.
    pub(crate) bytes: u64,
}

const MAX_SECONDS: i64 = 7 * 24 * 60 * 60;

const MAX_APPLIES: usize = 16;

impl History {
    /// The present by the coarse clock. Filesystems read that clock, which lags, so times that are
    /// compared with theirs must too.
    pub(crate) fn now() -> Timestamp {
        crate::types::Clock::now(&crate::types::CoarseClock)
    }

    /// Drops the oldest applies, until the rest are within the limits.
    pub(crate) fn trim(&mut self, max_bytes: u64) {
        let (mut bytes, oldest) = (0u64, History::now().seconds() - MAX_SECONDS);
        let fits = |apply: &&Undoable| {
            bytes = bytes.saturating_add(apply.bytes);
            bytes <= max_bytes && apply.time.seconds() >= oldest
        };
        let count = self.applies.iter().rev().take(MAX_APPLIES).take_while(fits).count();
        self.applies.drain(..self.applies.len() - count);
    }

    /// Whether an undo of a completed apply is unfinished, rather than the apply itself.
    pub(crate) fn is_undoing(&self) -> bool {
        self.unfinished.is_some() && self.unfinished == self.applies.last().map(|apply| apply.id)
    }

    /// The apply that an undo would take back.
    pub(crate) fn last(&self) -> Option<u64> {
        self.unfinished.or(self.applies.last().map(|apply| apply.id))
    }
}

impl State {
    /// Fails with EBUSY, and says what to do, if an apply or an undo is unfinished.
    pub(crate) fn check_settled(&self) -> Result<()> {
        let reason = match self.history.unfinished {
            None if self.plan.is_none() => return Ok(()),
            None => "applying these changes was interrupted; apply them again to finish",
            Some(_) if self.history.is_undoing() => {
                "undoing an apply was interrupted; undo again to finish"
            }
            Some(_) => {
                "applying these changes was interrupted; apply them again to finish, or undo"
            }
        };
        Err(Error::with_reason(Errno::EBUSY, reason))
    }
}
