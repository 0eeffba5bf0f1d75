//! What walks have learnt in a namespace, for all of its tasks. The walk fills and reads it.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::{Mount, PlaceRef};
use crate::backend::Credentials;
use crate::names::Entry;
use crate::sync::{Guard, Last, Mutex, Object, PathTable, Scope};
use crate::types::{Deadline, Resolve};

/// Many a namespace ends after a few calls, so nothing is recorded of its first misses.
const IGNORED_MISSES: u8 = 4;
/// The latest this many views keep their numbers for tasks to come.
const MAX_VIEWERS: usize = 256;

#[repr(C)]
pub(crate) struct PathCache {
    pub(crate) table: PathTable<Entry, Mount, PathTerms>,
    misses: AtomicU8,
    viewers: Mutex<Viewers>,
}

/// What else a walk to a directory found on its way.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub(crate) struct PathTerms {
    /// When the first of the leases on the way ends.
    pub(crate) deadline: Deadline,
    /// How many symlinks were followed.
    pub(crate) links: u8,
    /// The way leads through a back end that reaches by path, so it does not serve an exact call.
    pub(crate) has_assumed: bool,
    /// The path is the directory's real one, with a slash added.
    pub(crate) is_canonical: bool,
}

#[derive(Default)]
struct Viewers {
    /// Credentials and a root's addresses, with their number.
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

    /// A number that stands for these rights and this root. Tasks with one number share their records.
    ///
    /// A later root at the same addresses may get the number too. That is safe: a record that relies
    /// on having met the root depends on its entry and mount, and so is void by then.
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

    /// Of the paths that a task with `viewer` walks from `start`.
    #[inline]
    pub(crate) fn scope(&self, viewer: u64, start: PlaceRef<'_>, resolve: Resolve) -> Scope {
        // A record depends on where it starts, so nothing else gets those addresses while it holds.
        let [entry, mount] = start.addresses();
        self.table.scope([viewer << 8 | u64::from(resolve.bits()), entry as u64, mount as u64])
    }

    /// Whether what a walk is about to find out may be recorded.
    pub(crate) fn wants_more(&self, guard: &Guard) -> bool {
        let misses = self.misses.load(Relaxed);
        if misses < IGNORED_MISSES {
            self.misses.store(misses + 1, Relaxed);
            return false;
        }
        self.table.has_room(guard)
    }
}
