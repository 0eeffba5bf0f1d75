//! The record of questions that a back end has not yet answered, and of changes in progress.
//!
//! A *flight* is one such lookup, listing or change. Later misses of the same name wait on it, as they do
//! on an in-lookup dentry in Linux's `d_alloc_parallel`. It also learns whether its answer has been
//! overtaken, so that nothing stale is cached.

use super::ShardGuard;
use crate::backend::Call;
use crate::names::Entry;
use crate::node::order::{self, Rank};
use crate::sync::{Mutex, Ref, WaitQueue};
use crate::types::Result;

/// One of the cache's locks. It guards the tables and the flights of the directories that hash to it.
#[derive(Default)]
pub(super) struct Shard {
    flights: Mutex<Flights>,
    ended: WaitQueue,
}

/// The flights that are under way in one shard.
#[derive(Default)]
pub(in crate::names) struct Flights {
    list: Vec<Flight>,
    last_serial: u64,
    /// How many lookups have gone to the back end, for the cache's statistics.
    pub(super) lookups: usize,
}

/// What a flight is for. A name is identified by its keyed hash.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Lookup(u64),
    Change(u64),
    Listing,
}

#[derive(Clone, Copy)]
pub(super) struct Flight {
    dir: usize,
    pub(super) purpose: Purpose,
    pub(super) serial: u64,
    /// A change or an invalidation came after it began.
    pub(super) is_void: bool,
    /// A lookup that began later has put its answer in the table.
    pub(super) is_superseded: bool,
}

impl Flight {
    pub(super) fn is_live(&self) -> bool {
        !self.is_void && !self.is_superseded
    }
}

impl Flights {
    pub(super) fn find(&self, dir: Ref<'_, Entry>, purpose: Purpose) -> Option<&Flight> {
        self.list.iter().find(|flight| flight.dir == dir.address() && flight.purpose == purpose)
    }

    fn in_dir(&mut self, dir: Ref<'_, Entry>) -> impl Iterator<Item = &mut Flight> {
        self.list.iter_mut().filter(move |flight| flight.dir == dir.address())
    }

    /// Invalidates the flights in `dir` for the name with `hash`, or with `None` for any name. Listings of
    /// `dir` are invalidated either way.
    pub(super) fn void(&mut self, dir: Ref<'_, Entry>, hash: Option<u64>) {
        for flight in self.in_dir(dir) {
            flight.is_void |= match flight.purpose {
                Purpose::Lookup(own) | Purpose::Change(own) => hash.is_none_or(|hash| hash == own),
                Purpose::Listing => true,
            };
        }
    }

    /// Marks earlier lookups of the same name as superseded by `completed`, whose answer has been cached.
    pub(super) fn supersede(&mut self, dir: Ref<'_, Entry>, completed: &Flight) {
        for flight in self.in_dir(dir) {
            flight.is_superseded |= flight.purpose == completed.purpose
                && flight.purpose != Purpose::Listing
                && flight.serial < completed.serial;
        }
    }
}

impl Shard {
    pub(super) fn lock(&self) -> ShardGuard<'_> {
        order::lock(Rank::Shard, || self.flights.lock())
    }

    pub(super) fn begin_flight(
        &self,
        flights: &mut Flights,
        dir: Ref<'_, Entry>,
        purpose: Purpose,
    ) -> FlightGuard<'_> {
        flights.last_serial += 1;
        flights.lookups += usize::from(matches!(purpose, Purpose::Lookup(_)));
        let serial = flights.last_serial;
        let (is_void, is_superseded) = (false, false);
        flights.list.push(Flight { dir: dir.address(), purpose, serial, is_void, is_superseded });
        FlightGuard { shard: self, serial }
    }

    /// Waits for a flight that is under way to end, however it does.
    pub(super) fn wait<'a>(
        &'a self,
        mut flights: ShardGuard<'a>,
        serial: u64,
        call: &Call,
    ) -> Result<()> {
        while flights.list.iter().any(|flight| flight.serial == serial) {
            self.ended.wait(flights, call.gate.interrupt()).map_err(|_| call.interruption())?;
            flights = self.lock();
        }
        Ok(())
    }
}

/// Ends its flight when dropped, so that an error or a panic strands no waiter.
pub(super) struct FlightGuard<'a> {
    pub(super) shard: &'a Shard,
    serial: u64,
}

impl FlightGuard<'_> {
    pub(super) fn flight(&self, flights: &Flights) -> Flight {
        let own = flights.list.iter().find(|flight| flight.serial == self.serial);
        *own.expect("only its guard ends a flight")
    }
}

impl Drop for FlightGuard<'_> {
    fn drop(&mut self) {
        let mut flights = self.shard.lock();
        flights.list.retain(|flight| flight.serial != self.serial);
        self.shard.ended.wake_all();
    }
}
