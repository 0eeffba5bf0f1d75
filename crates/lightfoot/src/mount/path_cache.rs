//! A namespace's path cache: where earlier walks have led, shared by all of its tasks. This module owns the
//! table and makes its keys. `walk::cached` fills it and reads it.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::{Mount, PlaceRef};
use crate::backend::Credentials;
use crate::names::Entry;
use crate::sync::{Guard, Last, Mutex, Object, PathTable, Scope};
use crate::types::{Deadline, Resolve};

/// Many namespaces are dropped after a few calls, so this many first misses are not recorded.
const IGNORED_MISSES: u8 = 4;
/// How many of the latest [viewers](PathCache::viewer) are remembered, so that new tasks can share their
/// records.
const MAX_VIEWERS: usize = 256;

/// Maps a path to the place that it led to. Linux has no counterpart: its dcache maps single names.
#[repr(C)]
pub(crate) struct PathCache {
    pub(crate) table: PathTable<Entry, Mount, PathTerms>,
    misses: AtomicU8,
    viewers: Mutex<Viewers>,
}

/// What a directory's record keeps about the walk that made it, besides the place.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub(crate) struct PathTerms {
    /// When the earliest of the leases on the way expires.
    pub(crate) deadline: Deadline,
    /// How many symlinks were followed.
    pub(crate) links: u8,
    /// The walk used cached names of a back end that reaches by path. An exact call (an open or a change)
    /// must not use this record.
    pub(crate) has_assumed: bool,
    /// The path is the directory's real one, with a slash added.
    pub(crate) is_canonical: bool,
}

/// The viewer numbers that were given out lately.
#[derive(Default)]
struct Viewers {
    /// Credentials, the addresses of a root's entry and mount, and the number for that pair. Oldest first.
    latest: SmallVec<[(Credentials, [usize; 2], u64); 1]>,
    count: u64,
}

impl Object for PathCache {
    fn last_user_gone(&self, _: &mut Last) {
        self.table.clear();
    }
}

impl PathCache {
    pub(super) fn new() -> PathCache {
        PathCache { table: PathTable::new(), misses: AtomicU8::new(0), viewers: Mutex::default() }
    }

    /// The *viewer*: a number that identifies these credentials with this root. It is part of each key, so
    /// tasks share records only if a walk would treat them alike.
    ///
    /// A later root that is allocated at the same addresses may get the same number. That is safe: a record
    /// whose walk met the root depends on the root's entry and mount, and so has been invalidated by then.
    pub(crate) fn viewer(&self, credentials: &Credentials, root: PlaceRef<'_>) -> u64 {
        let (viewers, root) = (&mut *self.viewers.lock(), root.addresses());
        let mut latest = viewers.latest.iter().rev();
        if let Some(known) = latest.find(|known| known.1 == root && known.0 == *credentials) {
            return known.2;
        }
        if viewers.latest.len() == MAX_VIEWERS {
            viewers.latest.remove(0);
        }
        viewers.count += 1;
        viewers.latest.push((credentials.clone(), root, viewers.count));
        viewers.count
    }

    /// The part of the key that is common to all paths that `viewer` walks from `start` with `resolve`.
    #[inline]
    pub(crate) fn scope(&self, viewer: u64, start: PlaceRef<'_>, resolve: Resolve) -> Scope {
        // Addresses are safe in a key. A record depends on the versions of its starting entry and mount, so
        // it is invalid before their memory can be reused.
        let [entry, mount] = start.addresses();
        self.table.scope([viewer << 8 | u64::from(resolve.bits()), entry as u64, mount as u64])
    }

    /// Counts a miss, and returns whether the walk that follows should be recorded.
    pub(crate) fn wants_more(&self, guard: &Guard) -> bool {
        let misses = self.misses.load(Relaxed);
        if misses < IGNORED_MISSES {
            self.misses.store(misses + 1, Relaxed);
            return false;
        }
        self.table.has_room(guard)
    }
}
