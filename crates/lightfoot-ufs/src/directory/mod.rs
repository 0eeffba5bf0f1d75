//! Searching, listing and changing one directory.

mod edit;
mod hashed;

use std::ops::ControlFlow;

use lightfoot::{Error, Result};

use crate::error::damaged;
use crate::format::entry::{self, CHUNK, Chunk, Entry};
use crate::format::{Dinode, SECTOR};
use crate::nodes::Node;
use crate::volume::Volume;

/// A directory whose inode the caller has locked, shared or exclusively.
#[derive(Clone, Copy)]
pub(crate) struct Directory<'a> {
    pub(crate) volume: &'a Volume,
    pub(crate) inode: &'a Dinode,
}

/// An entry's offset in its directory, and its inode number.
#[derive(Clone, Copy)]
pub(crate) struct FoundEntry {
    pub(crate) offset: u64,
    pub(crate) ino: u32,
}

impl Directory<'_> {
    fn malformed(self, offset: u64) -> Error {
        damaged(
            format!("directory {}", self.inode.ino),
            format!("the entries at byte {offset} are malformed"),
        )
    }

    /// Calls `look` with the chunks from the one at `offset` to the end of a page of the cache.
    fn with_chunks<T>(self, offset: u64, look: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let Volume { cache, disk, .. } = self.volume;
        let rest = (self.inode.size() - offset) as usize;
        cache.read(disk, self.volume.disk_offset(self.inode, offset)?, |bytes| {
            look(&bytes[..rest.min(bytes.len())])
        })
    }

    pub(crate) fn chunk(self, offset: u64) -> Result<Chunk> {
        self.with_chunks(offset, |bytes| *bytes.first_chunk().expect("a page holds whole chunks"))
    }

    /// Calls `visit` with each entry, used or not, and its chunk's offset, starting at the chunk
    /// that contains `from`. `visit` runs under a lock of the cache, so it must not read the
    /// volume.
    #[inline]
    pub(crate) fn scan<T>(
        self,
        from: u64,
        mut visit: impl FnMut(u64, Entry) -> ControlFlow<T>,
    ) -> Result<Option<T>> {
        let (order, mut offset) = (self.volume.geometry.order, from - from % SECTOR);
        while offset < self.inode.size() {
            let flow = self.with_chunks(offset, |bytes| {
                for chunk in bytes.chunks_exact(CHUNK) {
                    for entry in entry::entries(order, chunk) {
                        let Some(entry) = entry else { return ControlFlow::Break(None) };
                        visit(offset, entry).map_break(Some)?;
                    }
                    offset += SECTOR;
                }
                ControlFlow::Continue(())
            })?;
            if let ControlFlow::Break(found) = flow {
                return found.map(Some).ok_or_else(|| self.malformed(offset));
            }
        }
        Ok(None)
    }

    pub(crate) fn find(self, node: &Node, name: &[u8]) -> Result<Option<FoundEntry>> {
        if let Some(table) = self.hashed(node)? {
            let order = self.volume.geometry.order;
            for offset in table.candidates(name) {
                let within = (offset % SECTOR) as usize;
                let ino = self.with_chunks(offset - within as u64, |bytes| {
                    entry::entry_at(order, &bytes[..CHUNK], within)
                        .filter(|entry| entry.name == name)
                        .map(|entry| entry.ino)
                })?;
                if let Some(ino) = ino {
                    return Ok(Some(FoundEntry { offset, ino }));
                }
            }
            return Ok(None);
        }
        self.scan(0, |chunk, entry| match entry.name == name && entry.is_name() {
            true => ControlFlow::Break(FoundEntry {
                offset: chunk + entry.offset as u64,
                ino: entry.ino,
            }),
            false => ControlFlow::Continue(()),
        })
    }

    pub(crate) fn is_empty(self) -> Result<bool> {
        let first = self.scan(0, |_, entry| match entry.is_name() && !entry.is_dots() {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        });
        Ok(first?.is_none())
    }
}
