//! What a walk has relied on, noted as it goes so that the memo can tell when it no longer holds.

use crate::backend::Tokens;
use crate::mount::Spot;
use crate::names::Entry;
use crate::sync::{Object, Ref, Stamp};
use crate::testing::{Stall, stall};
use crate::types::Deadline;

/// Empty unless the walk can still be remembered.
pub(super) struct Notes(pub(super) Option<Terms>);

pub(super) struct Terms {
    pub(super) stamp: Stamp,
    pub(super) deadline: Deadline,
    pub(super) has_assumed: bool,
}

impl Notes {
    #[inline]
    pub(super) fn none() -> Notes {
        Notes(None)
    }

    pub(super) fn start() -> Notes {
        Notes(Some(Terms { stamp: Stamp::default(), deadline: Deadline::NONE, has_assumed: false }))
    }

    pub(super) fn abandon(&mut self) {
        self.0 = None;
    }

    #[inline(always)]
    fn require(&mut self, holds: impl FnOnce(&mut Terms) -> bool) {
        if self.0.as_mut().is_some_and(|terms| !holds(terms)) {
            self.0 = None;
        }
    }

    /// Anything about the entry that was read before this has to be validated after it.
    #[inline(always)]
    pub(super) fn note_entry(&mut self, entry: Ref<'_, Entry>) {
        self.require(|terms| {
            stall(Stall::BeforeMark);
            entry.watch().is_some_and(|watch| terms.stamp.include(watch)) && !entry.is_detached()
        });
    }

    #[inline]
    pub(super) fn note_spot(&mut self, spot: Spot<'_>) {
        self.require(|terms| spot.mount.watch().is_some_and(|watch| terms.stamp.include(watch)));
        self.note_entry(spot.entry);
    }

    #[inline(always)]
    pub(super) fn note_lease(&mut self, deadline: Deadline, tokens: Option<&Tokens>) {
        self.require(|terms| {
            terms.deadline = terms.deadline.min(deadline);
            tokens.is_none_or(|tokens| tokens.include_in(&mut terms.stamp))
        });
    }

    /// The way leads through a back end that reaches by path, so it does not serve an exact call.
    #[inline]
    pub(super) fn note_assumption(&mut self) {
        if let Some(terms) = &mut self.0 {
            terms.has_assumed = true;
        }
    }
}
