//! An inode's contents: where its blocks are, reading them, and changing them.

mod map;
mod read;
mod resize;
mod write;
mod xattrs;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, RwLockWriteGuard};

use lightfoot::Result;

use crate::cache::Level;
use crate::format::{Dinode, SECTOR};
use crate::nodes::Node;
use crate::volume::Volume;

/// An inode that is locked for writing, within a [`Volume::change`]. A thread locks one at a time.
pub(crate) struct LockedInode<'a> {
    pub(crate) volume: &'a Volume,
    pub(crate) node: &'a Arc<Node>,
    pub(crate) inode: RwLockWriteGuard<'a, Dinode>,
    /// The lowest level at which the inode, as it now is, may reach the disk.
    pub(crate) level: Level,
    /// The caller may use the space that is reserved for root.
    is_privileged: bool,
}

impl Volume {
    pub(crate) fn lock_inode<'a>(
        &'a self,
        node: &'a Arc<Node>,
        is_privileged: bool,
    ) -> LockedInode<'a> {
        LockedInode { volume: self, node, inode: node.inode.write(), level: 0, is_privileged }
    }
}

impl LockedInode<'_> {
    /// Writes the inode to the cache, and returns the level at which it will reach the disk.
    pub(crate) fn store(&mut self) -> Result<Level> {
        let mut stored = self.inode.clone();
        if self.node.is_new.load(Relaxed) {
            stored.set_links(0);
        }
        self.level = self.volume.write_inode(&stored, self.level)?;
        Ok(self.level)
    }

    /// Makes the inode reach the disk only after the changes at `level`.
    pub(crate) fn write_after(&mut self, level: Level) {
        self.level = self.level.max(level + 1);
    }

    fn allocate(&self, count: u64, near: Option<u64>) -> Result<u64> {
        self.volume.allocate(count, near, self.inode.ino, self.is_privileged)
    }

    /// Allocates an extent for each of `counts`, or none if any allocation fails.
    fn allocate_each(
        &self,
        counts: impl Iterator<Item = u64>,
        near: Option<u64>,
    ) -> Result<Vec<(u64, u64)>> {
        let mut taken = Vec::new();
        for count in counts {
            match self.allocate(count, near) {
                Ok(address) => taken.push((address, count)),
                Err(error) => {
                    taken.into_iter().try_for_each(|(address, count)| {
                        self.volume.free_fragments(address, count)
                    })?;
                    return Err(error);
                }
            }
        }
        Ok(taken)
    }

    /// Records that the inode has gained or lost fragments.
    fn add_fragments(&mut self, fragments: i64) {
        let sectors = self
            .inode
            .sectors()
            .saturating_add_signed(fragments * (self.volume.geometry.fragment / SECTOR) as i64);
        self.inode.set_sectors(sectors);
    }

    /// Frees fragments at the next commit.
    fn release(&mut self, extents: impl IntoIterator<Item = (u64, u64)>) {
        let volume = self.volume;
        let mut batch = volume.batch.lock();
        for (address, count) in extents {
            self.add_fragments(-(count as i64));
            batch.freed.push((address, count));
        }
    }
}
