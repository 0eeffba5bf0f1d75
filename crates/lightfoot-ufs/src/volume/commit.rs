//! Writes a batch of changes to the disk.
//!
//! A freed block or inode stays marked as used until a commit has removed every on-disk reference
//! to it. So nothing on the disk ever has two owners, and a crash can only leak space.

use std::sync::atomic::Ordering::Relaxed;

use lightfoot::Result;

use super::Volume;
use crate::batch::Batch;
use crate::cache::Level;
use crate::format::Dinode;

impl Volume {
    pub(crate) fn has_space_to_free(&self) -> bool {
        let batch = self.batch.lock();
        !batch.freed.is_empty()
            || !batch.new_nodes.is_empty()
            || !self.nodes.orphans.lock().is_empty()
    }

    pub(crate) fn write_inode(&self, inode: &Dinode, level: Level) -> Result<Level> {
        self.cache.write(
            &self.disk,
            self.geometry.inode_offset(inode.ino),
            &inode.encode(&self.geometry),
            level,
        )
    }

    /// Once this returns, every change that had returned before is on the storage.
    pub(crate) fn commit(&self) -> Result<()> {
        if !self.is_in_use() {
            return Ok(());
        }
        let _alone = self.changes.write();
        self.check_not_failed()?;
        self.write_batch().inspect_err(|error| self.fail(error))
    }

    fn write_batch(&self) -> Result<()> {
        let Batch { mut freed, new_nodes, shortened, .. } = std::mem::take(&mut *self.batch.lock());
        let last = self.cache.max_level() + 1;
        for node in new_nodes {
            node.is_new.store(false, Relaxed);
            self.write_inode(&node.inode.read(), last)?;
        }
        let mut orphans = std::mem::take(&mut *self.nodes.orphans.lock());
        orphans.sort_unstable();
        orphans.dedup();
        let mut cleared = Vec::new();
        for ino in orphans {
            let inode = self.read_inode(ino)?;
            // An inode may be queued twice: by `Nodes::abandon`, and again when its node is
            // dropped.
            if inode.mode() != 0 {
                freed.extend(self.all_extents(&inode)?);
                self.write_inode(
                    &Dinode::blank(self.geometry.order, ino, inode.generation()),
                    last,
                )?;
                cleared.push((ino, inode.file_type().is_dir()));
            }
        }

        self.space.write_groups(&self.disk)?;
        self.cache.write_out(&self.disk)?;

        shortened.into_iter().try_for_each(|ino| self.clear_tail(ino))?;
        freed.into_iter().try_for_each(|(address, count)| self.free_fragments(address, count))?;
        cleared.into_iter().try_for_each(|(ino, was_dir)| self.free_inode(ino, was_dir))
    }

    /// Writes everything, and then marks the filesystem clean.
    pub(crate) fn close(&self) -> Result<()> {
        if !self.is_in_use() {
            return Ok(());
        }
        self.nodes.abandon();
        self.commit()?;
        self.space.write_groups(&self.disk)?;
        self.space.write_summary(&self.disk, &self.geometry)?;
        self.disk.flush()?;
        let mut superblock = self.superblock.lock();
        superblock.mark_clean(self.space.totals());
        superblock.write(&self.disk)?;
        self.disk.flush()
    }
}
