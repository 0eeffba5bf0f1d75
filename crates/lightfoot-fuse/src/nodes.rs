//! The inodes that the kernel has looked up. Each has a `Handle` here until the kernel sends FORGET
//! for all of its lookups.
//!
//! A node id is also the `st_ino` that programs see, so on the root mount it is the file's own
//! inode number wherever possible. The inode numbers of other mounts are mapped to other ranges.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Instant, SystemTime};

use indexmap::IndexSet;
use lightfoot::{Errno, Handle, Metadata, Result};
use parking_lot::{Mutex, MutexGuard, RwLock};

pub(crate) const ROOT: u64 = 1;
/// Above the inode numbers of most filesystems, and below the ranges of other mounts.
const FIRST_SPARE: u64 = 1 << 39;
const SHARDS: usize = 64;
/// The most negative entries that the kernel may cache for one directory. Each is recorded here so
/// that it can be invalidated, and the kernel never reports dropping one, so there must be a limit.
const MAX_ABSENT: usize = 4096;

/// Maps the inode numbers of one mount to node ids.
#[derive(Clone, Copy)]
pub(crate) struct InoMap {
    /// XORed into each inode number, to keep different mounts apart. It is 0 for the root mount.
    pub(crate) offset: u64,
    /// On the root mount, the root's inode number. FUSE requires the root's id to be 1, so the file
    /// whose own number is 1, if there is one, takes the root's number instead.
    pub(crate) root_ino: Option<u64>,
}

impl InoMap {
    pub(crate) fn id(self, ino: u64) -> u64 {
        match self.root_ino {
            Some(root) if ino == root => ROOT,
            Some(root) if ino <= ROOT => {
                if root > ROOT {
                    root
                } else {
                    u64::MAX
                }
            }
            _ => ino ^ self.offset,
        }
    }
}

/// A directory's id, and a name in it.
pub(crate) type NameInDir = (u64, Box<[u8]>);

pub(crate) struct Node {
    pub(crate) handle: Handle,
    birth_time: Option<SystemTime>,
    /// FUSE's lookup count: replies that named this node, less those that the kernel has forgotten.
    lookups: u64,
    /// The names under which the kernel may have cached this inode, each with its directory's id.
    pub(crate) names: IndexSet<NameInDir>,
    /// The last name that it has lost. A call that has already looked that up may still come.
    lost_name: Option<NameInDir>,
    /// For a directory, the names for which the kernel may hold a negative entry.
    pub(crate) absent: HashSet<Box<[u8]>>,
    /// The version of the file whose data the kernel may have in its page cache.
    pub(crate) cached_version: Option<DataVersion>,
    pub(crate) known_since: Instant,
}

impl Node {
    pub(crate) fn every_name(&self) -> Vec<NameInDir> {
        self.names.iter().chain(&self.lost_name).cloned().collect()
    }
}

/// A file's length, mtime and ctime. If they are unchanged, its data is taken to be unchanged.
pub(crate) type DataVersion = (u64, [i64; 4]);

pub(crate) fn data_version(file: &Metadata) -> DataVersion {
    (file.len(), [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()])
}

pub(crate) struct Nodes {
    shards: [Mutex<HashMap<u64, Node>>; SHARDS],
    /// The ids that are [spare](Nodes::remember) or have changed places in a [rebinding](Nodes::rebind): from each file's own to the one that it has, and back.
    aliases: RwLock<[HashMap<u64, u64>; 2]>,
    next_spare: AtomicU64,
    /// Only for a kernel without `FUSE_EXPIRE_ONLY`: the id that it was last given for each name.
    pub(crate) dentries: OnceLock<Mutex<HashMap<NameInDir, u64>>>,
}

impl Nodes {
    pub(crate) fn new(root: Handle) -> Nodes {
        let nodes = Nodes {
            shards: std::array::from_fn(|_| Mutex::default()),
            aliases: RwLock::default(),
            next_spare: AtomicU64::new(FIRST_SPARE),
            dentries: OnceLock::new(),
        };
        nodes.remember_as(ROOT, root, None, None);
        nodes
    }

    fn shard(&self, id: u64) -> MutexGuard<'_, HashMap<u64, Node>> {
        self.shards[id as usize % SHARDS].lock()
    }

    fn set_dentry(&self, (dir, name): (u64, &[u8]), id: u64) {
        self.dentries.get().map(|all| all.lock().insert((dir, name.into()), id));
    }

    /// If `id` is given, the name is left alone unless it leads there.
    fn drop_dentry(&self, (dir, name): (u64, &[u8]), id: Option<u64>) {
        if let Some(all) = self.dentries.get()
            && let Entry::Occupied(known) = all.lock().entry((dir, name.into()))
            && id.is_none_or(|id| id == *known.get())
        {
            known.remove();
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.shards.iter().map(|shard| shard.lock().len()).sum()
    }

    pub(crate) fn ids(&self) -> Vec<u64> {
        self.shards
            .iter()
            .flat_map(|shard| shard.lock().keys().copied().collect::<Vec<_>>())
            .collect()
    }

    pub(crate) fn with<T>(&self, id: u64, look: impl FnOnce(&mut Node) -> T) -> Option<T> {
        self.shard(id).get_mut(&id).map(look)
    }

    pub(crate) fn handle(&self, id: u64) -> Result<Handle> {
        Ok(self.with(id, |node| node.handle.clone()).ok_or(Errno::ESTALE)?)
    }

    /// Counts a lookup that is about to be answered, and returns the file's id.
    ///
    /// The kernel may still hold a removed file whose inode number this one has been given. Requests name only an id, so
    /// that number then gets a spare one for good.
    pub(crate) fn remember(
        &self,
        (ino_map, ino): (InoMap, u64),
        handle: &Handle,
        birth_time: Option<SystemTime>,
        at: Option<(u64, &[u8])>,
    ) -> u64 {
        loop {
            let (own, id) = (ino_map.id(ino), self.id(ino_map, ino));
            if self.remember_as(id, handle.clone(), birth_time, at) {
                return id;
            }
            let [to, from] = &mut *self.aliases.write();
            if *to.get(&own).unwrap_or(&own) == id {
                let spare = self.next_spare.fetch_add(1, Relaxed);
                from.remove(&id);
                from.insert(spare, own);
                to.insert(own, spare);
            }
        }
    }

    /// False if `id` stands for another file.
    fn remember_as(
        &self,
        id: u64,
        handle: Handle,
        birth_time: Option<SystemTime>,
        at: Option<(u64, &[u8])>,
    ) -> bool {
        let mut shard = self.shard(id);
        let node = shard.entry(id).or_insert_with(|| {
            let (names, absent) = Default::default();
            Node {
                handle: handle.clone(),

                birth_time,
                lookups: 0,
                names,
                lost_name: None,
                absent,
                cached_version: None,
                known_since: Instant::now(),
            }
        });
        if !node.handle.is_same_file(&handle) {
            // An overlay gives a lower file that was renamed a new node, but programs that have it
            // open must still see the same file. An equal birth time identifies that case.
            if id != ROOT && (birth_time.is_none() || birth_time != node.birth_time) {
                return false;
            }
            (node.birth_time, node.cached_version, node.known_since) =
                (birth_time, None, Instant::now());
        }
        // Keep the newest handle: its name is the most likely to exist still.
        let former = std::mem::replace(&mut node.handle, handle);
        node.lookups += 1;
        node.names.extend(at.map(|(dir, name)| (dir, name.into())));
        drop(shard);
        drop(former);
        at.inspect(|&at| self.set_dentry(at, id));
        true
    }

    /// The id of the file with this inode number.
    pub(crate) fn id(&self, ino_map: InoMap, ino: u64) -> u64 {
        let own = ino_map.id(ino);
        self.aliases.read()[0].get(&own).copied().unwrap_or(own)
    }

    /// Makes the node `id` stand for another file, whose id would be `own_id`. The file that had `id` gets the other's.
    pub(crate) fn rebind(
        &self,
        id: u64,
        own_id: u64,
        handle: Handle,
        birth_time: Option<SystemTime>,
    ) {
        let former = self.with(id, |node| {
            (node.birth_time, node.cached_version) = (birth_time, None);
            std::mem::replace(&mut node.handle, handle)
        });
        drop(former);
        let [to, from] = &mut *self.aliases.write();
        let (freed, displaced) =
            (to.get(&own_id).map_or(own_id, |id| *id), from.get(&id).map_or(id, |own| *own));
        to.extend([(displaced, freed), (own_id, id)]);
        from.extend([(freed, displaced), (id, own_id)]);
    }

    /// As [`Nodes::remember`], for a node that is known. False if it is not.
    pub(crate) fn count_lookup(&self, id: u64) -> bool {
        self.with(id, |node| node.lookups += 1).is_some()
    }

    /// Records that the name `from` was removed, or renamed to `to`.
    pub(crate) fn rename(&self, id: u64, from: (u64, &[u8]), to: Option<(u64, &[u8])>) {
        self.drop_dentry(from, Some(id));
        to.inspect(|&to| self.set_dentry(to, id));
        self.with(id, |node| {
            let from = (from.0, from.1.into());
            node.names.swap_remove(&from);
            node.lost_name = to.is_none().then_some(from);
            node.names.extend(to.map(|(dir, name)| (dir, name.into())));
        });
    }

    /// Records a negative entry. Returns false if there is no room, and the kernel must not cache
    /// it.
    pub(crate) fn remember_absent(&self, dir: u64, name: &[u8]) -> bool {
        self.drop_dentry((dir, name), None);
        let add = |dir: &mut Node| {
            dir.absent.contains(name)
                || dir.absent.len() < MAX_ABSENT && dir.absent.insert(name.into())
        };
        self.with(dir, add) == Some(true)
    }

    /// Subtracts from the lookup count. Returns whether it reached zero and the node was removed.
    pub(crate) fn forget(&self, id: u64, lookups: u64) -> bool {
        let mut shard = self.shard(id);
        let Some(node) = shard.get_mut(&id).filter(|_| id != ROOT) else { return false };
        node.lookups = node.lookups.saturating_sub(lookups);
        // Dropping a handle may free a file's data, so the node is dropped after the lock is
        // released.
        let gone = (node.lookups == 0).then(|| shard.remove(&id));
        if shard.len() < shard.capacity() / 8 {
            shard.shrink_to_fit();
        }
        drop(shard);
        let names = gone.iter().flatten().flat_map(|node| &node.names);
        names.for_each(|(dir, name)| self.drop_dentry((*dir, name), Some(id)));
        gone.is_some()
    }

    pub(crate) fn clear(&self) {
        self.shards.iter().for_each(|shard| drop(std::mem::take(&mut *shard.lock())));
    }
}
