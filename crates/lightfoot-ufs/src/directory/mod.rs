//! Searching, listing and changing one directory.

mod edit;
mod hash;
mod table;

use std::ops::ControlFlow;

pub(crate) use hash::{Dirhash, HashSlot};
use lightfoot::{Error, Result};

use crate::format::entry::{self, CHUNK, Chunk, Entry};
use crate::format::{Dinode, SECTOR, damaged};
use crate::nodes::Node;
use crate::volume::Volume;

/// A directory whose inode is locked, in either way.
#[derive(Clone, Copy)]
pub(crate) struct Directory<'a> {
    pub(crate) volume: &'a Volume,
    pub(crate) inode: &'a Dinode,
}

/// A name that was found.
#[derive(Clone, Copy)]
pub(crate) struct Named {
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

    /// Shows `look` the chunks from the one at `offset` up to the end of a page of the cache.
    fn with_chunks<T>(self, offset: u64, look: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let Volume { cache, disk, .. } = self.volume;
        let rest = (self.inode.size() - offset) as usize;
        cache.read(disk, self.volume.place_of(self.inode, offset)?, |bytes| {
            look(&bytes[..rest.min(bytes.len())])
        })
    }

    pub(crate) fn chunk(self, offset: u64) -> Result<Chunk> {
        self.with_chunks(offset, |bytes| *bytes.first_chunk().expect("a page holds whole chunks"))
    }

    /// Shows `visit` each entry, used or not, and its chunk's offset, from the chunk that has
    /// `from`. It runs under a lock of the cache, so it calls nothing that reads.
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

    pub(crate) fn find(self, node: &Node, name: &[u8]) -> Result<Option<Named>> {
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
                    return Ok(Some(Named { offset, ino }));
                }
            }
            return Ok(None);
        }
        self.scan(0, |chunk, entry| match entry.name == name && entry.is_name() {
            true => {
                ControlFlow::Break(Named { offset: chunk + entry.offset as u64, ino: entry.ino })
            }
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
