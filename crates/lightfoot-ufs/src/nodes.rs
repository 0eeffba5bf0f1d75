//! The inodes that are in use, one object for each. Every change to one goes to the cache at once.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock, Weak};

use lightfoot::Result;
use parking_lot::{Mutex, RwLock};

use crate::directory::HashSlot;
use crate::format::{Dinode, ROOT, damaged};
use crate::volume::Volume;

const SHARDS: usize = 256;

pub struct Node {
    pub(crate) ino: u32,
    /// Shared by lookups and reads, which keep all of their own state on their stacks.
    pub(crate) inode: RwLock<Dinode>,
    /// Its name may not be on the disk yet, so until the next commit it is stored as having none.
    pub(crate) is_newborn: AtomicBool,
    pub(crate) hash: OnceLock<Arc<HashSlot>>,
    /// Set once it may have no name.
    graves: OnceLock<Graves>,
}

/// Inodes that have neither a name nor a user, for the next commit to free.
type Graves = Arc<Mutex<Vec<u32>>>;

impl Drop for Node {
    fn drop(&mut self) {
        if let Some(graves) = self.graves.get().filter(|_| self.inode.get_mut().links() == 0) {
            graves.lock().push(self.ino);
        }
    }
}

pub(crate) struct Nodes {
    shards: Box<[Shard]>,
    pub(crate) graves: Graves,
}

#[derive(Default)]
#[repr(align(128))]
struct Shard(Mutex<HashMap<u32, Weak<Node>>>);

impl Nodes {
    pub(crate) fn new() -> Nodes {
        Nodes { shards: (0..SHARDS).map(|_| Shard::default()).collect(), graves: Graves::default() }
    }

    fn shard(&self, ino: u32) -> &Mutex<HashMap<u32, Weak<Node>>> {
        &self.shards[ino as usize % SHARDS].0
    }

    /// Has the node freed when its last user goes, if it then has no name.
    pub(crate) fn doom(&self, node: &Node) {
        node.graves.get_or_init(|| Arc::clone(&self.graves));
    }

    /// Gives up on the nodes that are still in use, and buries those that have no name.
    pub(crate) fn abandon(&self) {
        for shard in &self.shards {
            let all = std::mem::take(&mut *shard.0.lock());
            for node in
                all.values().filter_map(Weak::upgrade).filter(|node| node.graves.get().is_some())
            {
                if node.inode.read().links() == 0 {
                    self.graves.lock().push(node.ino);
                }
            }
        }
    }
}

fn enter(shard: &mut HashMap<u32, Weak<Node>>, inode: Dinode) -> Arc<Node> {
    if shard.len() == shard.capacity() {
        shard.retain(|_, node| node.strong_count() > 0);
        shard.reserve(shard.len());
    }
    let (ino, inode, is_newborn) = (inode.ino, RwLock::new(inode), AtomicBool::new(false));
    let node =
        Arc::new(Node { ino, inode, is_newborn, hash: OnceLock::new(), graves: OnceLock::new() });
    shard.insert(ino, Arc::downgrade(&node));
    node
}

impl Volume {
    /// As it is stored, unchecked.
    pub(crate) fn read_inode(&self, ino: u32) -> Result<Dinode> {
        if ino < ROOT || u64::from(ino) >= self.geometry.inodes() {
            return Err(damaged("a directory entry", format!("there is no inode {ino}")));
        }
        self.cache.read(&self.disk, self.geometry.inode_offset(ino), |bytes| {
            Dinode::decode(&self.geometry, ino, bytes)
        })
    }

    /// The caller has locked a directory that has a name for it, or it is the root.
    pub(crate) fn node(&self, ino: u32) -> Result<Arc<Node>> {
        let known = |shard: &HashMap<u32, Weak<Node>>| shard.get(&ino)?.upgrade();
        if let Some(node) = known(&self.nodes.shard(ino).lock()) {
            return Ok(node);
        }
        // The first read fills the cache with no lock held; only the second is sure to be current.
        self.read_inode(ino)?;
        let mut shard = self.nodes.shard(ino).lock();
        if let Some(node) = known(&shard) {
            return Ok(node);
        }
        let mut inode = self.read_inode(ino)?;
        inode.check(&self.geometry)?;
        // A crash can leave a count too low, and 0 would mean that it is gone.
        inode.set_links(inode.links().max(1));
        Ok(enter(&mut shard, inode))
    }

    /// Takes in a new inode, which is freed again unless it gets a name.
    pub(crate) fn adopt(&self, inode: Dinode) -> Arc<Node> {
        let node = enter(&mut self.nodes.shard(inode.ino).lock(), inode);
        self.nodes.doom(&node);
        node
    }
}
