//! Adding, redirecting and removing a name. Each changes one sector, and stores the inode.

use std::ops::ControlFlow;

use lightfoot::{Errno, Result};

use super::table::Table;
use super::{Directory, Named};
use crate::cache::Level;
use crate::file::Editor;
use crate::format::entry::{self, CHUNK, Chunk, Target};
use crate::format::{SECTOR, damaged, now};

impl Editor<'_> {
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

    fn must_find(&self, name: &[u8]) -> Result<Named> {
        let missing = || damaged(format!("directory {}", self.inode.ino), "a name has vanished");
        self.directory().find(self.node, name)?.ok_or_else(missing)
    }

    /// Puts `new` in the place of the chunk `old` at `offset`, at `level` or later. Returns its level.
    fn write_chunk(
        &self,
        offset: u64,
        [old, new]: [&Chunk; 2],
        level: Level,
        index: impl FnOnce(&mut Table),
    ) -> Result<Level> {
        let (volume, order) = (self.volume, self.volume.geometry.order);
        let level =
            volume.cache.write(&volume.disk, volume.place_of(&self.inode, offset)?, new, level)?;
        if let Some(slot) = self.node.hash.get() {
            slot.update(self.inode.size(), |table| {
                table.set_room(offset, entry::room(order, old), entry::room(order, new));
                index(table);
            });
        }
        Ok(level)
    }

    /// The level by which a change at `level` can be seen, which may take the inode too.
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
            self.follow(level);
        }
        let level = self.finish(level)?;
        let mut batch = volume.batch.lock();
        batch.added = batch.added.max(level);
        Ok(offset)
    }

    /// Makes a name lead elsewhere, at `level` or later. Returns the offset of its chunk.
    pub(crate) fn redirect_name(
        &mut self,
        name: &[u8],
        target: Target,
        level: Level,
    ) -> Result<u64> {
        let (offset, within) = chunk_and_place(self.must_find(name)?);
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
        let (offset, within) = chunk_and_place(found);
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

fn chunk_and_place(found: Named) -> (u64, usize) {
    (found.offset - found.offset % SECTOR, (found.offset % SECTOR) as usize)
}
