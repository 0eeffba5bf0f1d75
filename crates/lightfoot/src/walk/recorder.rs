//! Recording the entries, mounts and leases that a walk relies on, so that the path cache can tell when the
//! walk's result is no longer valid.

use std::cell::RefCell;

use crate::backend::Tokens;
use crate::mount::PlaceRef;
use crate::names::Entry;
use crate::sync::{Ref, VersionSet};
use crate::testing::{Stall, stall};
use crate::types::Deadline;

/// Empty unless the walk can still be recorded.
pub(super) type DependencyCell = RefCell<Option<Dependencies>>;

/// What a walk has relied on so far: the versions of objects, and the earliest deadline of a lease.
pub(super) struct Dependencies {
    pub(super) versions: VersionSet,
    pub(super) deadline: Deadline,
    pub(super) has_assumed: bool,
    /// A name on the way may be stored in another spelling than the path has.
    pub(super) has_folded: bool,
}

/// Adds to a walk's [`Dependencies`]. It does nothing if the walk is not being recorded.
#[derive(Clone, Copy)]
pub(super) struct Recorder<'a>(Option<&'a DependencyCell>);

impl<'a> Recorder<'a> {
    pub(super) const NONE: Recorder<'a> = Recorder(None);

    pub(super) fn start(dependencies: &'a DependencyCell) -> Recorder<'a> {
        let (versions, deadline) = (VersionSet::new(), Deadline::NONE);
        *dependencies.borrow_mut() =
            Some(Dependencies { versions, deadline, has_assumed: false, has_folded: false });
        Recorder(Some(dependencies))
    }

    #[inline]
    pub(super) fn is_recording(self) -> bool {
        self.0.is_some()
    }

    /// Gives up recording, because the walk relies on something that could change without invalidating it.
    #[inline]
    pub(super) fn abandon(self) {
        self.amend(|_| false);
    }

    /// Updates the dependencies, and gives up recording unless `amend` returns true.
    #[inline(always)]
    fn amend(self, amend: impl FnOnce(&mut Dependencies) -> bool) {
        #[inline(never)]
        fn run(dependencies: &DependencyCell, amend: impl FnOnce(&mut Dependencies) -> bool) {
            let mut recorded = dependencies.borrow_mut();
            if !recorded.as_mut().is_some_and(amend) {
                *recorded = None;
            }
        }
        if let Some(dependencies) = self.0 {
            run(dependencies, amend);
        }
    }

    /// Makes the record depend on `entry`. Only later changes invalidate the record, so the caller must
    /// validate again anything that it read about the entry before this call.
    #[inline(always)]
    pub(super) fn note_entry(self, entry: Ref<'_, Entry>) {
        self.amend(move |recorded| {
            stall(Stall::BeforeMark);
            entry.versioned().is_some_and(|versioned| recorded.versions.include(versioned))
                && !entry.is_detached()
        });
    }

    #[inline]
    pub(super) fn note_place(self, at: PlaceRef<'_>) {
        self.amend(move |recorded| {
            at.mount.versioned().is_some_and(|versioned| recorded.versions.include(versioned))
        });
        self.note_entry(at.entry);
    }

    #[inline(always)]
    pub(super) fn note_lease(self, deadline: Deadline, tokens: Option<&Tokens>) {
        self.amend(move |recorded| {
            recorded.deadline = recorded.deadline.min(deadline);
            tokens.is_none_or(|tokens| tokens.include_in(&mut recorded.versions))
        });
    }

    #[inline(always)]
    pub(super) fn note_search(self, dir: PlaceRef<'_>) {
        self.amend(move |recorded| {
            recorded.has_folded |= dir.sb().protocol.naming.folds_case;
            true
        });
    }

    /// The way leads through a back end that reaches by path.
    #[inline(always)]
    pub(super) fn note_assumption(self) {
        self.amend(|recorded| {
            recorded.has_assumed = true;
            true
        });
    }
}
