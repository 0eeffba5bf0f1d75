//! Times `lstat` over a real tree: a first pass on a fresh mount, and warm rounds.

use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use anyhow::{Context, Result};

use super::listing::Listing;
use super::mount;
use crate::bench::crew::{Seat, Subject};
use crate::bench::embedded::Embedded;
use crate::bench::kernel::Kernel;
use crate::bench::lap::Lap;
use crate::bench::passes::{Passes, time};
use crate::bench::report::Measurement;
use crate::bench::system::System;
use crate::bench::workload::Workload;

const COLD_PASSES: u32 = 3;

/// One system's lookups of a listing's paths.
pub struct Lookups<'a, S: System> {
    system: S,
    listing: &'a Listing,
    /// Indexes into the listing.
    order: &'a [usize],
    /// The paths, allocated in the order of `order`, so that fetching the next one costs no cache
    /// miss.
    paths: Vec<S::Path>,
}

impl<'a, S: System> Lookups<'a, S> {
    pub fn new(system: S, listing: &'a Listing, order: &'a [usize]) -> Result<Self> {
        let path = |&index: &usize| S::path(listing.entries[index].path.as_os_str().as_bytes());
        Ok(Self { system, listing, order, paths: order.iter().map(path).collect::<Result<_>>()? })
    }

    fn look_up(&self, position: usize) -> Result<()> {
        self.system
            .lstat(&self.paths[position])
            .map(drop)
            .or_else(|error| self.excuse(position, error))
    }

    /// Returns `error` unless the tree has changed at that path, which would explain the failure.
    #[cold]
    fn excuse(&self, position: usize, error: anyhow::Error) -> Result<()> {
        let entry = &self.listing.entries[self.order[position]];
        if self.listing.has_changed(entry) {
            return Ok(());
        }
        Err(error).with_context(|| format!("lstat of {:?}", entry.path))
    }

    fn time_one_pass(&self) -> Result<Duration> {
        time(|| (0..self.paths.len()).try_for_each(|position| self.look_up(position)))
    }
}

impl<S: System> Subject for Lookups<'_, S> {
    fn name(&self) -> &'static str {
        S::NAME
    }

    fn enter_thread(&self) {
        self.system.enter_thread();
    }

    fn run(&self, _: Workload, seat: Seat, lap: &mut Lap) -> Result<()> {
        let mut position = fastrand::Rng::with_seed(seat.seed).usize(..self.paths.len());
        lap.repeat(|| {
            position = if position + 1 == self.paths.len() { 0 } else { position + 1 };
            self.look_up(position)
        })
    }
}

/// Each side's best pass in listing order, on one thread. Only lightfoot's cache starts empty: the
/// listing has warmed the kernel's for both.
pub fn cold(listing: &Listing) -> Result<[Measurement; 2]> {
    let order: Vec<_> = (0..listing.entries.len()).collect();
    let kernel = Lookups::new(Kernel, listing, &order)?;
    let lightfoot =
        || Lookups::new(Embedded::new(mount::fresh(listing)?), listing, &order)?.time_one_pass();
    Passes { workload: Workload::TreeCold, count: COLD_PASSES, operations: order.len() }
        .measure(lightfoot, || kernel.time_one_pass())
}
