//! Reading inodes, and finding or making the one [`Node`] for each.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use lightfoot::Result;

use super::Volume;
use crate::error::damaged;
use crate::format::{Dinode, ROOT};
use crate::nodes::{Node, insert_node};

impl Volume {
    /// Reads an inode as it is stored, without validating it.
    pub(crate) fn read_inode(&self, ino: u32) -> Result<Dinode> {
        if ino < ROOT || u64::from(ino) >= self.geometry.inodes() {
            return Err(damaged("a directory entry", format!("there is no inode {ino}")));
        }
        self.cache.read(&self.disk, self.geometry.inode_offset(ino), |bytes| {
            Dinode::decode(&self.geometry, ino, bytes)
        })
    }

    /// The node for `ino`. Unless it is the root, the caller must have locked a directory that
    /// names it, so that the inode cannot be freed meanwhile.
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
        // A crash can leave the count too low. The inode has a name, and 0 would get it freed.
        inode.set_links(inode.links().max(1));
        Ok(insert_node(&mut shard, inode))
    }

    /// Makes the node for a newly allocated inode, which is freed again unless it gets a name.
    pub(crate) fn add_new_node(&self, inode: Dinode) -> Arc<Node> {
        let node = insert_node(&mut self.nodes.shard(inode.ino).lock(), inode);
        self.nodes.free_on_last_drop(&node);
        node
    }
}
