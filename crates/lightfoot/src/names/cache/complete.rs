//! Putting a back end's answer in the cache. A name has at most one entry, and so has a directory, even if
//! it turns up under another name.

use std::sync::atomic::Ordering::Relaxed;

use super::Cache;
use super::flight::FlightGuard;
use super::miss::Outcome;
use crate::backend::Lease;
use crate::names::table_lock::{DirName, TableLock};
use crate::names::{ActiveCall, Entry, Name};
use crate::node::{Answer, Refreshed};
use crate::sync::{Shared, pin};
use crate::types::{Errno, Error, Result};

/// A lookup of one name that the back end has answered, and whose answer is yet to be cached.
pub(super) struct Completion<'a> {
    pub(super) cache: &'a Cache,
    pub(super) op: &'a ActiveCall<'a>,
    pub(super) at: DirName<'a>,
    /// The back end has said that the name is stored in just this spelling.
    pub(super) is_spelled: bool,
    pub(super) flight_guard: &'a FlightGuard<'a>,
}

/// The result of trying to cache an answer.
pub(super) enum Entered {
    Here(Outcome),
    /// The answer is a directory that the cache has under another name.
    Elsewhere(Shared<Entry>, Lease),
}

impl Completion<'_> {
    /// Caches `answer`, unless a change, an invalidation or a later lookup has overtaken it. With
    /// `is_locked` the caller holds the directory's lock, and uses even an answer that was invalidated.
    pub(super) fn complete(&self, mut answer: Answer, is_locked: bool) -> Result<Outcome> {
        let dir = self.at.dir.peek();
        let tables = TableLock::cached(self.op.sb, self.cache, [dir; 2]);
        let flight = self.flight_guard.flight(tables.flights());
        if dir.is_removed() {
            return Ok(Outcome::Done(None));
        }
        if flight.is_superseded
            && let Some(newer) = dir.get().child(self.at.name, &pin())
        {
            return Ok(Outcome::of(newer, false));
        }
        if !flight.is_live() {
            if !is_locked {
                return Ok(Outcome::Again);
            }
            // With the directory locked, only an invalidation can have overtaken the answer. It serves this
            // call, and no other.
            match &mut answer {
                Answer::Absent(lease) => *lease = Lease::VOID,
                Answer::Found(found) => {
                    self.op.mounted.expire(&found.node);
                    (found.name_lease, found.attributes.kept) = (Lease::VOID, false);
                }
            }
        }
        match self.enter(tables, answer) {
            Entered::Here(outcome) => Ok(outcome),
            Entered::Elsewhere(..) if is_locked => Ok(Outcome::Again),
            Entered::Elsewhere(known, lease) => self.move_here(&known, lease),
        }
    }

    pub(super) fn enter(&self, mut tables: TableLock, answer: Answer) -> Entered {
        let (node, lease, attributes) = match answer {
            Answer::Found(found) => (Some(found.node), found.name_lease, found.attributes),
            Answer::Absent(lease) => (None, lease, Refreshed::default()),
        };
        let (dir, flight) = (self.at.dir, self.flight_guard.flight(tables.flights()));
        let is_dir = node.as_ref().is_some_and(|node| node.file_type().is_dir());
        let lease = if dir.has_shared_locks() && !is_dir { Lease::NEVER } else { lease };
        let guard = pin();
        let known = dir.get().child(self.at.name, &guard);
        if let Some(known) = known.filter(|known| known.leads_to(node.as_ref())) {
            if self.is_spelled && !known.is_spelled(self.at.name, &guard) {
                tables.respell(self.at, known);
            }
            known.renew(lease);
            if attributes.rights_changed {
                known.change();
            }
            tables.flights_mut().supersede(dir.peek(), &flight);
            let outcome = Outcome::of(known, attributes.kept);
            drop((guard, tables));
            return Entered::Here(outcome);
        }
        if let Some(known) = known.filter(|known| known.is_mounted_on())
            && self.cache.pins_mount_points.load(Relaxed)
        {
            known.renew(lease);
            tables.flights_mut().supersede(dir.peek(), &flight);
            let outcome = Outcome::of(known, false);
            drop((guard, tables));
            return Entered::Here(outcome);
        }
        drop(guard);

        let entry = Entry::new(dir, self.at.name, node, lease.tokens.clone());
        if entry.is_dir()
            && let Some(other) = self.cache.register_directory(&entry)
        {
            drop(tables);
            return Entered::Elsewhere(other, lease);
        }
        tables.flights_mut().supersede(dir.peek(), &flight);
        let outcome = Outcome::of(entry.peek(), attributes.kept);
        let stale = tables.put(self.at, entry, lease.deadline);
        drop(tables);
        stale.inspect(|stale| self.expire_displaced(stale));
        Entered::Here(outcome)
    }

    /// Ends the leases of an entry that has lost its name, and of all below it. No invalidation by path can
    /// find `stale` from now on, but a handle can still use it.
    fn expire_displaced(&self, stale: &Shared<Entry>) {
        if !stale.is_absent() {
            self.op.mounted.expire(stale.node());
            if stale.is_dir() {
                self.cache.expire_below(self.op.sb, &self.op.mounted, stale);
            }
        }
    }

    /// Follows a directory that was moved behind lightfoot's back, so that handles on it, and
    /// mounts in it, come along.
    fn move_here(&self, known: &Shared<Entry>, lease: Lease) -> Result<Outcome> {
        let (sb, dir) = (self.op.sb, self.at.dir.peek());
        let _renames = self.op.lock_renames()?;
        if dir.is_within(known) {
            return Err(Error::with_reason(Errno::ELOOP, "a directory contains itself"));
        }
        let Some(parent) = known.parent(&pin()).and_then(|parent| parent.try_share()) else {
            return Ok(Outcome::Again);
        };
        // This may really be a new directory that has reused a removed one's inode number, so nothing
        // cached below it can be trusted.
        self.cache.expire_below(sb, &self.op.mounted, known);

        // With the old parent locked, no rename or removal of the directory is under way.
        let _lock = self.op.lock_node(parent.node())?;
        let paths = self.cache.write_paths();
        let mut tables = TableLock::cached(sb, self.cache, [dir, parent.peek()]);
        let flight = self.flight_guard.flight(tables.flights());
        if !flight.is_live() || known.is_removed() || dir.is_removed() {
            return Ok(Outcome::Again);
        }
        let is_here = dir.child(self.at.name, &pin()).is_some_and(|here| here == known.peek());
        let name = known.name(&pin()).to_buffer();
        let from = DirName { dir: parent.held(), name: &Name::new(&name, &sb.keys) };
        let stale = (!is_here).then(|| tables.relink(known.held(), from, self.at, false, lease));
        tables.flights_mut().supersede(dir, &flight);
        drop((tables, paths));
        stale.flatten().inspect(|stale| self.expire_displaced(stale));
        // Expire again: an invalidation of the new path that came before the move would have missed any
        // lease that was taken below the directory meanwhile.
        self.cache.expire_below(sb, &self.op.mounted, known);
        Ok(Outcome::of(known.peek(), false))
    }
}
