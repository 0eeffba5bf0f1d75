//! History.

use super::state::State;
use crate::types::{Errno, Error, Result, Timestamp};

/// The applies whose logs the store has.
#[derive(Clone, Default)]
pub(crate) struct History {
    /// Those that can be undone, oldest first.
    pub(crate) applies: Vec<Undoable>,
    /// The tree is half-way through this one; or through its undoing, if it is the last of `applies`.
    pub(crate) unfinished: Option<u64>,
    /// No change that is pending was made before this.
    pub(crate) since: Timestamp,
}

#[derive(Clone, Copy)]
pub(crate) struct Undoable {
    pub(crate) id: u64,
    pub(crate) time: Timestamp,
    /// The space that is held for it.
    pub(crate) bytes: u64,
}

const MAX_SECONDS: i64 = 7 * 24 * 60 * 60;

const MAX_APPLIES: usize = 16;

impl History {
    /// Filesystems read a clock that lags, so this does too.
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

    /// Whether the last apply had ended, and it is its undoing that is unfinished.
    pub(crate) fn is_undoing(&self) -> bool {
        self.unfinished.is_some() && self.unfinished == self.applies.last().map(|apply| apply.id)
    }

    pub(crate) fn last(&self) -> Option<u64> {
        self.unfinished.or(self.applies.last().map(|apply| apply.id))
    }
}

impl State {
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
