//! Claiming a cached name that is about to change. Lookups of it that are under way are invalidated, and
//! new ones wait, so no answer is cached between the back end's change and the cache's.

use super::Cache;
use super::flight::{FlightGuard, Purpose};
use crate::names::table_lock::TableLock;
use crate::names::{Entry, Name, Superblock};
use crate::sync::Shared;
use crate::types::Deadline;

/// A claim on one name, which lasts until it is dropped.
pub(in crate::names) struct Claim<'a> {
    cache: &'a Cache,
    sb: &'a Superblock,
    dir: &'a Shared<Entry>,
    name: Name<'a>,
    flight_guard: FlightGuard<'a>,
}

/// Ends the lease of a claimed name when dropped, unless it is disarmed first. It covers a change that
/// fails or panics.
pub(in crate::names) struct InvalidateOnDrop<'a>(Option<&'a Claim<'a>>);

impl Cache {
    pub(in crate::names) fn claim<'a>(
        &'a self,
        sb: &'a Superblock,
        dir: &'a Shared<Entry>,
        name: Name<'a>,
    ) -> Claim<'a> {
        let shard = self.shard(dir.peek());
        let mut flights = shard.lock();
        flights.void(dir.peek(), Some(name.hash));
        let flight_guard = shard.begin_flight(&mut flights, dir.peek(), Purpose::Change(name.hash));
        Claim { cache: self, sb, dir, name, flight_guard }
    }
}

impl<'a> Claim<'a> {
    pub(in crate::names) fn invalidate_on_drop(&'a self) -> InvalidateOnDrop<'a> {
        InvalidateOnDrop(Some(self))
    }

    /// The deadline to cache the name with: `granted`, or `VOID` if an invalidation has come since the
    /// claim was made.
    pub(in crate::names) fn deadline(&self, tables: &TableLock, granted: Deadline) -> Deadline {
        if self.flight_guard.flight(tables.flights()).is_void { Deadline::VOID } else { granted }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        // A listing that began during the change may have read the name as it was.
        self.flight_guard.shard.lock().void(self.dir.peek(), Some(self.name.hash));
    }
}

impl InvalidateOnDrop<'_> {
    pub(in crate::names) fn disarm(mut self) {
        self.0 = None;
    }
}

impl Drop for InvalidateOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(claim) = self.0 {
            claim.cache.expire_name(claim.sb, claim.dir, &claim.name);
        }
    }
}
