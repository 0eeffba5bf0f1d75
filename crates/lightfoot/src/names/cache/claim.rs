//! A claim on a name that is about to change. Lookups of it that are under way are void, and new
//! ones wait, so none lands between the back end's change and the cache's.

use super::Cache;
use super::flight::{Boarding, Purpose};
use crate::names::edit::Edit;
use crate::names::{Entry, Name, Tree};
use crate::sync::Shared;
use crate::types::Deadline;

pub(in crate::names) struct Claim<'a> {
    cache: &'a Cache,
    tree: &'a Tree,
    dir: &'a Shared<Entry>,
    name: Name<'a>,
    boarding: Boarding<'a>,
}

/// Ends the lease of a claimed name, unless it is dispelled first.
pub(in crate::names) struct Doubt<'a>(Option<&'a Claim<'a>>);

impl Cache {
    pub(in crate::names) fn claim<'a>(
        &'a self,
        tree: &'a Tree,
        dir: &'a Shared<Entry>,
        name: Name<'a>,
    ) -> Claim<'a> {
        let stripe = self.stripe(dir.peek());
        let mut flights = stripe.lock();
        flights.void(dir.peek(), Some(name.hash));
        let boarding = stripe.board(&mut flights, dir.peek(), Purpose::Change(name.hash));
        Claim { cache: self, tree, dir, name, boarding }
    }
}

impl<'a> Claim<'a> {
    pub(in crate::names) fn doubt(&'a self) -> Doubt<'a> {
        Doubt(Some(self))
    }

    /// `granted`, unless an invalidation has come since the claim was made.
    pub(in crate::names) fn deadline(&self, edit: &Edit, granted: Deadline) -> Deadline {
        if self.boarding.flight(edit.flights()).is_void { Deadline::VOID } else { granted }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        // A listing that began during the change may have read the name as it was.
        self.boarding.stripe.lock().void(self.dir.peek(), Some(self.name.hash));
    }
}

impl Doubt<'_> {
    pub(in crate::names) fn dispel(mut self) {
        self.0 = None;
    }
}

impl Drop for Doubt<'_> {
    fn drop(&mut self) {
        if let Some(claim) = self.0 {
            claim.cache.expire_name(claim.tree, claim.dir, &claim.name);
        }
    }
}
