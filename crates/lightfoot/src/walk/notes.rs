//! What a walk has relied on, noted as it goes so that the memo can tell when it no longer holds.

use crate::backend::Tokens;
use crate::mount::Spot;
use crate::names::Entry;
use crate::sync::{Object, Ref, Stamp};
use crate::testing::{Stall, stall};
use crate::types::Deadline;

/// Empty unless the walk can still be remembered.
pub(super) struct Notes(pub(super) Option<Terms>);

#[derive(Clone, Copy)]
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

    /// The terms go by value. If a call got their address, a walk that takes no notes could not
    /// keep its state in registers.
    #[inline(always)]
    fn amend(&mut self, amend: impl FnOnce(Terms) -> Option<Terms>) {
        if let Some(terms) = self.0 {
            self.0 = amend(terms);
        }
    }

    /// Anything about the entry that was read before this has to be validated after it.
    #[inline(always)]
    pub(super) fn note_entry(&mut self, entry: Ref<'_, Entry>) {
        self.amend(|mut terms| {
            stall(Stall::BeforeMark);
            (terms.stamp.include(entry.watch()?) && !entry.is_detached()).then_some(terms)
        });
    }

    #[inline]
    pub(super) fn note_spot(&mut self, spot: Spot<'_>) {
        self.amend(|mut terms| terms.stamp.include(spot.mount.watch()?).then_some(terms));
        self.note_entry(spot.entry);
    }

    #[inline(always)]
    pub(super) fn note_lease(&mut self, deadline: Deadline, tokens: Option<&Tokens>) {
        self.amend(|mut terms| {
            terms.deadline = terms.deadline.min(deadline);
            tokens.is_none_or(|tokens| tokens.include_in(&mut terms.stamp)).then_some(terms)
        });
    }

    /// The way leads through a back end that reaches by path, so it does not serve an exact call.
    #[inline(always)]
    pub(super) fn note_assumption(&mut self) {
        if let Some(terms) = &mut self.0 {
            terms.has_assumed = true;
        }
    }
}
