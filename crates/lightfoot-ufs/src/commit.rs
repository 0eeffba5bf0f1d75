//! Putting a batch of changes on the disk.
//!
//! What is freed stays taken until the commit after which nothing on the disk leads to it. So no
//! block or inode ever has two owners there, and a crash only leaks.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use lightfoot::Result;

use crate::cache::Level;
use crate::format::Dinode;
use crate::nodes::Node;
use crate::volume::Volume;

/// A change that comes this long after the first of its batch commits that first.
const MAX_AGE: Duration = Duration::from_secs(5);
const MAX_RECORDS: usize = 16_384;

/// What has happened since the last commit, besides the cache's changes.
#[derive(Default)]
pub(crate) struct Batch {
    began: Option<Instant>,
    /// Addresses and numbers of fragments.
    pub(crate) freed: Vec<(u64, u64)>,
    pub(crate) newborn: Vec<Arc<Node>>,
    /// Files that were cut within a block. The rest of it is data until the disk has their length.
    pub(crate) shortened: BTreeSet<u32>,
    /// The level by which every name that was added is on the disk.
    pub(crate) added: Level,
    /// The same as of the last link or rename. No name is removed before it, or a file could lose
    /// its old name before it has its new one.
    pub(crate) moved: Level,
    /// The level by which no inode counts a name that was removed. No directory goes before it, or
    /// it would take with it a name that is still counted.
    pub(crate) uncounted: Level,
    /// Each name that was removed from a directory, with its chunk and level. It does not come
    /// back in another chunk before that, or it could be there twice.
    pub(crate) removed: HashMap<(u32, Vec<u8>), (u64, Level)>,
}

impl Batch {
    pub(crate) fn is_due(&mut self) -> bool {
        self.began.get_or_insert_with(Instant::now).elapsed() > MAX_AGE
            || self.freed.len() + self.newborn.len() + self.removed.len() > MAX_RECORDS
    }
}

impl Volume {
    pub(crate) fn has_space_to_free(&self) -> bool {
        let batch = self.batch.lock();
        !batch.freed.is_empty() || !batch.newborn.is_empty() || !self.nodes.graves.lock().is_empty()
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
        self.check_sound()?;
        self.write_batch().inspect_err(|error| self.fail(error))
    }

    fn write_batch(&self) -> Result<()> {
        let Batch { mut freed, newborn, shortened, .. } = std::mem::take(&mut *self.batch.lock());
        let last = self.cache.top() + 1;
        for node in newborn {
            node.is_newborn.store(false, Relaxed);
            self.write_inode(&node.inode.read(), last)?;
        }
        let mut graves = std::mem::take(&mut *self.nodes.graves.lock());
        graves.sort_unstable();
        graves.dedup();
        let mut buried = Vec::new();
        for ino in graves {
            let inode = self.read_inode(ino)?;
            // One that was abandoned may be dropped, and come here, once more.
            if inode.mode() != 0 {
                freed.extend(self.all_extents(&inode)?);
                self.write_inode(
                    &Dinode::blank(self.geometry.order, ino, inode.generation()),
                    last,
                )?;
                buried.push((ino, inode.file_type().is_dir()));
            }
        }

        self.space.write_groups(&self.disk)?;
        self.cache.write_out(&self.disk)?;

        shortened.into_iter().try_for_each(|ino| self.clear_tail(ino))?;
        freed.into_iter().try_for_each(|(address, count)| self.give_back(address, count))?;
        buried.into_iter().try_for_each(|(ino, was_dir)| self.give_back_inode(ino, was_dir))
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
