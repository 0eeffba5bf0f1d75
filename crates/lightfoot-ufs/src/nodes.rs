//! The inodes that are in memory, with one [`Node`] for each. Every change to a node's inode is
//! also written to the cache at once, so a node can be dropped at any time.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock, Weak};

use crate::dirhash::DirhashEntry;
use crate::format::Dinode;
use crate::lock::{Mutex, RwLock};

const SHARDS: usize = 256;

pub struct Node {
    pub(crate) ino: u32,
    /// Lookups and reads take this lock shared, and write nothing to the inode.
    pub(crate) inode: RwLock<Dinode>,
    /// The inode's name may not be on the disk yet, so until the next commit it is stored with a
    /// link count of 0.
    pub(crate) is_new: AtomicBool,
    pub(crate) hash: OnceLock<Arc<DirhashEntry>>,
    /// Set once the link count may be 0, so that dropping the node can queue the inode to be freed.
    orphans: OnceLock<Orphans>,
}

/// Inodes that have neither a name nor a user, for the next commit to free.
type Orphans = Arc<Mutex<Vec<u32>>>;

impl Drop for Node {
    fn drop(&mut self) {
        if let Some(orphans) = self.orphans.get().filter(|_| self.inode.get_mut().links() == 0) {
            orphans.lock().push(self.ino);
        }
    }
}

pub(crate) struct Nodes {
    shards: Box<[Shard]>,
    pub(crate) orphans: Orphans,
}

#[derive(Default)]
#[repr(align(128))]
struct Shard(Mutex<HashMap<u32, Weak<Node>>>);

impl Nodes {
    pub(crate) fn new() -> Nodes {
        Nodes {
            shards: (0..SHARDS).map(|_| Shard::default()).collect(),
            orphans: Orphans::default(),
        }
    }

    pub(crate) fn shard(&self, ino: u32) -> &Mutex<HashMap<u32, Weak<Node>>> {
        &self.shards[ino as usize % SHARDS].0
    }

    /// Arranges for the inode to be freed when the node is dropped, if its link count is then 0.
    pub(crate) fn free_on_last_drop(&self, node: &Node) {
        node.orphans.get_or_init(|| Arc::clone(&self.orphans));
    }

    /// At unmount: forgets the nodes that are still in use, and queues those with no links to be
    /// freed.
    pub(crate) fn abandon(&self) {
        for shard in &self.shards {
            let all = std::mem::take(&mut *shard.0.lock());
            for node in
                all.values().filter_map(Weak::upgrade).filter(|node| node.orphans.get().is_some())
            {
                if node.inode.read().links() == 0 {
                    self.orphans.lock().push(node.ino);
                }
            }
        }
    }
}

pub(crate) fn insert_node(shard: &mut HashMap<u32, Weak<Node>>, inode: Dinode) -> Arc<Node> {
    if shard.len() == shard.capacity() {
        shard.retain(|_, node| node.strong_count() > 0);
        shard.reserve(shard.len());
    }
    let (ino, inode, is_new) = (inode.ino, RwLock::new(inode), AtomicBool::new(false));
    let node =
        Arc::new(Node { ino, inode, is_new, hash: OnceLock::new(), orphans: OnceLock::new() });
    shard.insert(ino, Arc::downgrade(&node));
    node
}
