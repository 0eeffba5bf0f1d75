//! What the kernel remembers: a handle for each of its inodes, until it forgets that.
//!
//! An inode's id is also the number that programs see, so it is the file's own where it can be. Those
//! of other mounts are moved apart.

use std::collections::{HashMap, HashSet};
use std::time::{Instant, SystemTime};

use lightfoot::{Errno, Handle, Metadata, Result};
use parking_lot::{Mutex, MutexGuard};

pub(crate) const ROOT: u64 = 1;
const SHARDS: usize = 64;
/// The kernel never says when it forgets that a name is absent, so it is told of this many a directory.
const MAX_ABSENT: usize = 4096;

/// A mount, and the inode number in it that has the root's id, or gives way to that.
#[derive(Clone, Copy)]
pub(crate) struct Numbering {
    pub(crate) offset: u64,
    pub(crate) root_ino: Option<u64>,
}

impl Numbering {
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

pub(crate) struct Node {
    pub(crate) handle: Handle,
    /// Rises when the number is given to another file while the kernel still has the last.
    generation: u64,
    born: Option<SystemTime>,
    lookups: u64,
    /// The last names that the kernel was told of, each with its directory's id.
    pub(crate) names: Vec<(u64, Box<[u8]>)>,
    /// In a directory, those that the kernel may take for absent.
    pub(crate) absent: HashSet<Box<[u8]>>,
    /// The length and times of the data that the kernel may have cached.
    pub(crate) cached: Option<Version>,
    pub(crate) since: Instant,
}

pub(crate) type Version = (u64, [i64; 4]);

pub(crate) fn version(file: &Metadata) -> Version {
    (file.len(), [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()])
}

pub(crate) struct Nodes([Mutex<HashMap<u64, Node>>; SHARDS]);

impl Nodes {
    pub(crate) fn new(root: Handle) -> Nodes {
        let nodes = Nodes(std::array::from_fn(|_| Mutex::default()));
        nodes.remember(ROOT, root, None, None);
        nodes
    }

    fn shard(&self, id: u64) -> MutexGuard<'_, HashMap<u64, Node>> {
        self.0[id as usize % SHARDS].lock()
    }

    pub(crate) fn len(&self) -> usize {
        self.0.iter().map(|shard| shard.lock().len()).sum()
    }

    pub(crate) fn ids(&self) -> Vec<u64> {
        self.0.iter().flat_map(|shard| shard.lock().keys().copied().collect::<Vec<_>>()).collect()
    }

    pub(crate) fn with<T>(&self, id: u64, look: impl FnOnce(&mut Node) -> T) -> Option<T> {
        self.shard(id).get_mut(&id).map(look)
    }

    pub(crate) fn handle(&self, id: u64) -> Result<Handle> {
        Ok(self.with(id, |node| node.handle.clone()).ok_or(Errno::ESTALE)?)
    }

    /// Counts a lookup that is about to be answered, and returns the generation.
    pub(crate) fn remember(
        &self,
        id: u64,
        handle: Handle,
        born: Option<SystemTime>,
        at: Option<(u64, &[u8])>,
    ) -> u64 {
        let mut shard = self.shard(id);
        let node = shard.entry(id).or_insert_with(|| {
            let (names, absent) = Default::default();
            Node {
                handle: handle.clone(),
                generation: 0,
                born,
                lookups: 0,
                names,
                absent,
                cached: None,
                since: Instant::now(),
            }
        });
        if !node.handle.is_same_file(&handle) {
            // To an overlay, a lower file that was renamed is another. It is not to those who have it open.
            node.generation += u64::from(born.is_none() || born != node.born);
            (node.born, node.cached, node.since) = (born, None, Instant::now());
        }
        // The last name to be found is the likeliest to be there still.
        let (former, generation) = (std::mem::replace(&mut node.handle, handle), node.generation);
        node.lookups += 1;
        if let Some((dir, name)) =
            at.filter(|&at| !node.names.iter().any(|(dir, name)| (*dir, &**name) == at))
        {
            node.names.push((dir, name.into()));
        }
        drop(shard);
        drop(former);
        generation
    }

    /// Records that a name has gone, or moved to `to`.
    pub(crate) fn rename(&self, id: u64, from: (u64, &[u8]), to: Option<(u64, &[u8])>) {
        self.with(id, |node| {
            node.names.retain(|(dir, name)| (*dir, &**name) != from);
            node.names.extend(to.map(|(dir, name)| (dir, name.into())));
        });
    }

    /// Returns whether the kernel may cache that the name is absent.
    pub(crate) fn remember_absent(&self, dir: u64, name: &[u8]) -> bool {
        let add = |dir: &mut Node| {
            dir.absent.contains(name)
                || dir.absent.len() < MAX_ABSENT && dir.absent.insert(name.into())
        };
        self.with(dir, add) == Some(true)
    }

    /// Returns whether that was the last lookup.
    pub(crate) fn forget(&self, id: u64, lookups: u64) -> bool {
        let mut shard = self.shard(id);
        let Some(node) = shard.get_mut(&id).filter(|_| id != ROOT) else { return false };
        node.lookups = node.lookups.saturating_sub(lookups);
        // Dropping a handle may free a file's data, so that waits for the lock's end.
        let gone = (node.lookups == 0).then(|| shard.remove(&id));
        if shard.len() < shard.capacity() / 8 {
            shard.shrink_to_fit();
        }
        drop(shard);
        gone.is_some()
    }

    pub(crate) fn clear(&self) {
        self.0.iter().for_each(|shard| drop(std::mem::take(&mut *shard.lock())));
    }
}
