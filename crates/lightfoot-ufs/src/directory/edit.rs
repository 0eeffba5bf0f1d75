//! Adds, redirects or removes one name in a directory. Each of these changes one sector, updates
//! the directory's hash table if it has one, and stores the inode.

use std::ops::ControlFlow;

use lightfoot::{Errno, Result};

use super::{Directory, FoundEntry};
use crate::cache::Level;
use crate::dirhash::Table;
use crate::error::damaged;
use crate::file::LockedInode;
use crate::format::entry::{self, CHUNK, Chunk, Target};
use crate::format::{SECTOR, now};

impl LockedInode<'_> {
    fn directory(&self) -> Directory<'_> {
        Directory { volume: self.volume, inode: &self.inode }
    }

    fn chunk_with_room(&self, size: usize) -> Result<Option<u64>> {
        if let Some(table) = self.directory().hashed(self.node)? {
            return Ok(table.chunk_with_room(size));
        }
        self.directory().scan(0, |chunk, entry| {
            if entry.slack() >= size {
                ControlFlow::Break(chunk)
            } else {
                ControlFlow::Continue(())
            }
        })
    }

    fn must_find(&self, name: &[u8]) -> Result<FoundEntry> {
        let missing = || damaged(format!("directory {}", self.inode.ino), "a name has vanished");
        self.directory().find(self.node, name)?.ok_or_else(missing)
    }

    /// Replaces the chunk `old` at `offset` with `new`, at `level` or higher, and returns the level
    /// used. `index` updates the hash table.
    fn write_chunk(
        &self,
        offset: u64,
        [old, new]: [&Chunk; 2],
        level: Level,
        index: impl FnOnce(&mut Table),
    ) -> Result<Level> {
        let (volume, order) = (self.volume, self.volume.geometry.order);
        let level = volume.cache.write(
            &volume.disk,
            volume.disk_offset(&self.inode, offset)?,
            new,
            level,
        )?;
        if let Some(slot) = self.node.hash.get() {
            slot.update(self.inode.size(), |table| {
                table.set_room(offset, entry::room(order, old), entry::room(order, new));
                index(table);
            });
        }
        Ok(level)
    }

    /// Updates and stores the directory's inode. Returns the level by which both it and a chunk
    /// that was written at `level` are on the disk.
    fn finish(&mut self, level: Level) -> Result<Level> {
        self.inode.touch(now());
        Ok(self.store()?.max(level))
    }

    /// Adds a name that is absent, at `level` or later. Returns the offset of its chunk.
    pub(crate) fn add_name(&mut self, name: &[u8], target: Target, level: Level) -> Result<u64> {
        let (volume, order, size) = (self.volume, self.volume.geometry.order, self.inode.size());
        let offset = self.chunk_with_room(entry::size_for(name))?.unwrap_or(size);
        let old = if offset < size {
            self.directory().chunk(offset)?
        } else if size + SECTOR > i32::MAX as u64 {
            return Err(Errno::ENOSPC.into());
        } else {
            let block = volume.geometry.block;
            self.put(size / block, (size % block) as usize + CHUNK, &[])?;
            entry::empty(order)
        };
        let mut new = old;
        let within = entry::insert(order, &mut new, name, target)
            .ok_or_else(|| self.directory().malformed(offset))?;
        let removed = volume.batch.lock().removed.get(&(self.inode.ino, name.to_vec())).copied();
        let level = removed
            .map_or(level, |(chunk, removal)| level.max(removal + Level::from(chunk != offset)));
        let level = self.write_chunk(offset, [&old, &new], level, |table| {
            table.insert(name, offset + within as u64)
        })?;
        if offset == size {
            self.write_after(level);
        }
        let level = self.finish(level)?;
        let mut batch = volume.batch.lock();
        batch.added = batch.added.max(level);
        Ok(offset)
    }

    /// Points an existing name at another inode, at `level` or later. Returns the offset of its
    /// chunk.
    pub(crate) fn redirect_name(
        &mut self,
        name: &[u8],
        target: Target,
        level: Level,
    ) -> Result<u64> {
        let (offset, within) = chunk_and_offset(self.must_find(name)?);
        let old = self.directory().chunk(offset)?;
        let mut new = old;
        entry::retarget(self.volume.geometry.order, &mut new, within, target);
        let level = self.write_chunk(offset, [&old, &new], level, |_| ())?;
        let level = if name == b".." { self.store().map(|_| 0)? } else { self.finish(level)? };
        let mut batch = self.volume.batch.lock();
        batch.added = batch.added.max(level);
        Ok(offset)
    }

    /// Removes a name, at the level that `level_for` gives for the offset of its chunk, or later.
    pub(crate) fn remove_name(
        &mut self,
        name: &[u8],
        level_for: impl FnOnce(u64) -> Level,
    ) -> Result<()> {
        let found = self.must_find(name)?;
        let (offset, within) = chunk_and_offset(found);
        let old = self.directory().chunk(offset)?;
        let mut new = old;
        entry::remove(self.volume.geometry.order, &mut new, within);
        let level = self.write_chunk(offset, [&old, &new], level_for(offset), |table| {
            table.remove(name, found.offset)
        })?;
        let level = self.finish(level)?;
        self.volume.batch.lock().removed.insert((self.inode.ino, name.to_vec()), (offset, level));
        Ok(())
    }
}

fn chunk_and_offset(found: FoundEntry) -> (u64, usize) {
    (found.offset - found.offset % SECTOR, (found.offset % SECTOR) as usize)
}
