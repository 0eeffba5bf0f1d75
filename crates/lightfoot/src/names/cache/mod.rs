//! The name cache of a back end that is not resident.
//!
//! Its entries are in their directories' tables, like a resident back end's. The cache adds a record of the
//! lookups and changes in [flight], a memory budget, and a map that keeps each directory to one entry.

mod claim;
mod complete;
mod evict;
mod flight;
mod invalidate;
mod miss;

use std::collections::{HashMap, hash_map};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

pub(super) use claim::{Claim, InvalidateOnDrop};
pub(super) use flight::Flights;
use flight::Shard;

use super::Entry;
use crate::node::LinkRef;
use crate::node::order::{self, Rank, Ranked};
use crate::sync::{
    LongMutex, Mutex, MutexGuard, NumberHash, Padded, Ref, RwLock, RwLockReadGuard,
    RwLockWriteGuard, Shared,
};

const SHARDS: usize = 16;

/// The bytes charged for an entry and its slot in a table; for a node and its slot in the map of nodes; and
/// for a directory's table and its slot in the map of directories. Each includes the allocator's overhead,
/// and the room that a map or table keeps after evictions.
const ENTRY_BYTES: usize = 128;
const NODE_BYTES: usize = 352;
const DIRECTORY_BYTES: usize = 832;

pub(super) type ShardGuard<'a> = Ranked<MutexGuard<'a, Flights>>;

type Directories = HashMap<usize, Shared<Entry>, NumberHash>;

pub(super) struct Cache {
    shards: [Padded<Shard>; SHARDS],
    /// Every directory's one entry, by its node's address. One that has lost its name stays until
    /// it is evicted, as it may turn up under another.
    directories: Mutex<Directories>,
    /// For a back end that reaches by path: read while it uses a node's path, and written by a rename.
    paths: Padded<RwLock<()>>,
    all: Usage,
    absent: Usage,
    /// Counts the passes of eviction. It is held across a sweep, which releases nodes to the back end.
    sweeps: LongMutex<usize>,
    evictions: AtomicUsize,
    /// A mount point keeps its name, whatever the back end says of that.
    pub(super) pins_mount_points: AtomicBool,
}

/// A cache's figures at about one moment. Hits are not counted, as they write nothing.
#[derive(Clone, Copy)]
pub(crate) struct CacheCounts {
    pub(crate) names: usize,
    pub(crate) absent_names: usize,
    pub(crate) bytes: usize,
    pub(crate) budget: usize,
    /// The lookups that went to the back end.
    pub(crate) misses: usize,
    pub(crate) evictions: usize,
}

/// The memory that all entries take, or the absent ones alone, and its budget.
#[repr(align(128))]
struct Usage {
    bytes: AtomicUsize,
    names: AtomicUsize,
    budget: usize,
    /// The size at which the next sweep starts. It is above the budget if too many entries were held to get
    /// below that.
    limit: AtomicUsize,
}

impl Usage {
    fn new(budget: usize) -> Usage {
        Usage {
            bytes: AtomicUsize::new(0),
            names: AtomicUsize::new(0),
            budget,
            limit: AtomicUsize::new(budget),
        }
    }
}

fn cost(entry: Ref<Entry>) -> usize {
    let name = entry.name_len();
    let extra = if name > 16 { 64 + name } else { 0 };
    let node = match (!entry.is_absent()).then(|| entry.node().link()) {
        None => 0,
        Some(Some(LinkRef::Text(text))) => NODE_BYTES + 48 + text.len(),
        Some(_) => NODE_BYTES,
    };
    ENTRY_BYTES + extra + node
}

impl Cache {
    pub(super) fn new(budget: usize, root: &Shared<Entry>) -> Box<Cache> {
        let cache = Box::new(Cache {
            shards: Default::default(),
            directories: Mutex::default(),
            paths: Padded(RwLock::new(())),
            all: Usage::new(budget),
            absent: Usage::new(budget / 5),
            sweeps: LongMutex::new(0),
            pins_mount_points: AtomicBool::new(false),
            evictions: AtomicUsize::new(0),
        });
        cache.register_directory(root);
        cache
    }

    fn shard_index(dir: Ref<'_, Entry>) -> usize {
        dir.shard(SHARDS)
    }

    fn shard(&self, dir: Ref<'_, Entry>) -> &Shard {
        &self.shards[Cache::shard_index(dir)]
    }

    pub(super) fn lock_shards(&self, dirs: [Ref<'_, Entry>; 2]) -> [Option<ShardGuard<'_>>; 2] {
        let [first, second] = dirs.map(Cache::shard_index);
        let lock = |index: usize| self.shards[index].lock();
        if first <= second {
            [Some(lock(first)), (first != second).then(|| lock(second))]
        } else {
            let second = lock(second);
            [Some(lock(first)), Some(second)]
        }
    }

    pub(super) fn read_paths(&self) -> Ranked<RwLockReadGuard<'_, ()>> {
        order::lock(Rank::Paths, || self.paths.read())
    }

    pub(super) fn write_paths(&self) -> Ranked<RwLockWriteGuard<'_, ()>> {
        order::lock(Rank::Paths, || self.paths.write())
    }

    fn usages(&self, entry: &Entry) -> impl Iterator<Item = &Usage> {
        [&self.all].into_iter().chain(entry.is_absent().then_some(&self.absent))
    }

    pub(super) fn charge(&self, entry: Ref<Entry>) {
        let cost = cost(entry);
        for usage in self.usages(&entry) {
            usage.bytes.fetch_add(cost, Relaxed);
            usage.names.fetch_add(1, Relaxed);
        }
    }

    pub(super) fn refund(&self, entry: Ref<Entry>) {
        let cost = cost(entry);
        for usage in self.usages(&entry) {
            usage.bytes.fetch_sub(cost, Relaxed);
            usage.names.fetch_sub(1, Relaxed);
        }
    }

    pub(super) fn counts(&self) -> CacheCounts {
        CacheCounts {
            names: self.all.names.load(Relaxed),
            absent_names: self.absent.names.load(Relaxed),
            bytes: self.all.bytes.load(Relaxed),
            budget: self.all.budget,
            misses: self.shards.iter().map(|shard| shard.lock().lookups).sum(),
            evictions: self.evictions.load(Relaxed),
        }
    }

    fn directories(&self) -> Ranked<MutexGuard<'_, Directories>> {
        order::lock(Rank::Map, || self.directories.lock())
    }

    /// Makes `dir` its node's one entry, unless the node has one, which is returned.
    pub(super) fn register_directory(&self, dir: &Shared<Entry>) -> Option<Shared<Entry>> {
        match self.directories().entry(dir.node_address()) {
            hash_map::Entry::Occupied(other) => return Some(other.get().clone()),
            hash_map::Entry::Vacant(vacant) => vacant.insert(dir.clone()),
        };
        self.all.bytes.fetch_add(DIRECTORY_BYTES, Relaxed);
        None
    }

    pub(super) fn forget_directory(&self, dir: &Shared<Entry>) {
        let former = self.directories().remove(&dir.node_address());
        if former.is_some() {
            self.all.bytes.fetch_sub(DIRECTORY_BYTES, Relaxed);
        }
    }

    pub(super) fn take_directories(&self) -> impl Iterator<Item = Shared<Entry>> + use<> {
        std::mem::take(&mut **self.directories()).into_values()
    }
}
