//! From a block of a file to its address, through up to three levels of indirect blocks.

use std::ops::Range;

use lightfoot::Result;

use super::LockedInode;
use crate::cache::Level;
use crate::format::{DIRECT, Dinode};
use crate::volume::Volume;

pub(super) enum Mapped {
    At(u64),
    /// A hole that extends at least up to, but not including, the block with this index.
    HoleUntil(u64),
}

/// Where a block pointer is stored: in one of the inode's slots, or in an indirect block.
#[derive(Clone, Copy)]
pub(crate) enum PointerLocation {
    Inode(u64),
    /// At this byte of the disk.
    Indirect(u64),
}

/// A block pointer that is not 0.
pub(crate) struct Pointer {
    pub(crate) location: PointerLocation,
    pub(crate) address: u64,
    /// The number of fragments at `address`; 0 for a direct block past the end of the file.
    pub(crate) count: u64,
    /// The indexes of the file's blocks that this pointer covers.
    pub(crate) blocks: Range<u64>,
}

/// The last pointer on the way to a block: the block's own, or the first that is 0.
struct Descent {
    location: PointerLocation,
    address: u64,
    /// How many of the file's blocks the pointer covers, and the wanted block's index among them.
    span: u64,
    within: u64,
}

impl Volume {
    /// The inode's slots for indirect blocks, each with the file's blocks below it.
    fn trees(&self) -> [(u64, Range<u64>); 3] {
        let mut end = DIRECT;
        [0, 1, 2].map(|height| {
            let start = end;
            end += self.geometry.fan_out().pow(height + 1);
            (DIRECT + u64::from(height), start..end)
        })
    }

    fn checked_offset(&self, inode: &Dinode, address: u64, count: u64) -> Result<u64> {
        match self.geometry.is_data(address, count) {
            true => Ok(address * self.geometry.fragment),
            false => Err(inode.damaged(format!("it points to {address}, outside the data area"))),
        }
    }

    fn pointer_in(&self, bytes: &[u8]) -> u64 {
        let order = self.geometry.order;
        if self.geometry.is_ufs1 { order.u32(bytes, 0).into() } else { order.u64(bytes, 0) }
    }

    /// Follows the indirect blocks towards block `index`, which must be within the largest file
    /// size.
    fn descend(&self, inode: &Dinode, index: u64) -> Result<Descent> {
        let tree = (index >= DIRECT)
            .then(|| self.trees().into_iter().find(|tree| tree.1.contains(&index)));
        let (slot, blocks) = tree.flatten().unwrap_or((index.min(DIRECT), index..index + 1));
        let mut at = Descent {
            location: PointerLocation::Inode(slot),
            address: inode.pointer(slot),
            span: blocks.end - blocks.start,
            within: index - blocks.start,
        };
        while at.address != 0 && at.span > 1 {
            let span = at.span / self.geometry.fan_out();
            let offset = self.checked_offset(inode, at.address, self.geometry.frags())?
                + at.within / span * self.geometry.pointer_bytes();
            let address = self.cache.read(&self.disk, offset, |bytes| self.pointer_in(bytes))?;
            at = Descent {
                location: PointerLocation::Indirect(offset),
                address,
                span,
                within: at.within % span,
            };
        }
        Ok(at)
    }

    /// The byte offset on the disk of block `index`. A block past the end of the file is a hole.
    pub(super) fn map(&self, inode: &Dinode, index: u64) -> Result<Mapped> {
        if index >= inode.size().div_ceil(self.geometry.block) {
            return Ok(Mapped::HoleUntil(u64::MAX));
        }
        Ok(match self.descend(inode, index)? {
            Descent { address: 0, span, within, .. } => Mapped::HoleUntil(index - within + span),
            Descent { address, .. } => Mapped::At(self.checked_offset(
                inode,
                address,
                self.geometry.extent(inode.size(), index),
            )?),
        })
    }

    /// Calls `visit` with each pointer that covers any of the blocks `wanted`, parents before
    /// children.
    pub(crate) fn each_pointer(
        &self,
        inode: &Dinode,
        wanted: Range<u64>,
        mut visit: impl FnMut(&Pointer) -> Result<()>,
    ) -> Result<()> {
        let geometry = &self.geometry;
        if !inode.has_blocks(geometry) {
            return Ok(());
        }
        let tops = (0..DIRECT).map(|slot| (slot, slot..slot + 1)).chain(self.trees()).rev();
        let mut pending: Vec<_> = tops
            .map(|(slot, blocks)| (PointerLocation::Inode(slot), inode.pointer(slot), blocks))
            .collect();
        // In a damaged image, indirect blocks may point at each other. Stop at the size of the
        // disk.
        let mut allowance = geometry.size;
        while let Some((location, address, blocks)) = pending.pop() {
            if address == 0 || blocks.end <= wanted.start || blocks.start >= wanted.end {
                continue;
            }
            let (count, span) =
                (geometry.extent(inode.size(), blocks.start), blocks.end - blocks.start);
            allowance = allowance
                .checked_sub(count)
                .ok_or_else(|| inode.damaged("it has more blocks than the disk"))?;
            let offset = self.checked_offset(inode, address, count)?;
            let first = blocks.start;
            visit(&Pointer { location, address, count, blocks })?;
            if span > 1 {
                let (mut block, span) =
                    (vec![0; geometry.block as usize], span / geometry.fan_out());
                self.cache.read_into(&self.disk, offset, &mut block)?;
                pending.extend((0..geometry.fan_out()).rev().filter_map(|slot| {
                    let (at, start) = (slot * geometry.pointer_bytes(), first + slot * span);
                    let address = self.pointer_in(&block[at as usize..]);
                    (address != 0).then_some((
                        PointerLocation::Indirect(offset + at),
                        address,
                        start..start + span,
                    ))
                }));
            }
        }
        Ok(())
    }

    /// Every fragment that an inode has.
    pub(crate) fn all_extents(&self, inode: &Dinode) -> Result<Vec<(u64, u64)>> {
        let mut extents = inode.xattr_extents(&self.geometry)?;
        self.each_pointer(inode, 0..u64::MAX, |pointer| {
            extents.extend((pointer.count > 0).then_some((pointer.address, pointer.count)));
            Ok(())
        })?;
        Ok(extents)
    }

    /// Sets a pointer. Returns its level if it is in an indirect block.
    pub(crate) fn write_pointer(
        &self,
        inode: &mut Dinode,
        location: PointerLocation,
        address: u64,
        level: Level,
    ) -> Result<Option<Level>> {
        match location {
            PointerLocation::Inode(slot) => {
                inode.set_pointer(slot, address);
                Ok(None)
            }
            PointerLocation::Indirect(offset) => {
                let mut bytes = [0; 8];
                self.geometry.order.put_u64(&mut bytes, 0, address);
                self.cache.write(&self.disk, offset, &bytes, level).map(Some)
            }
        }
    }
}

impl LockedInode<'_> {
    pub(super) fn write_pointer(
        &mut self,
        location: PointerLocation,
        address: u64,
        level: Level,
    ) -> Result<()> {
        if let Some(level) = self.volume.write_pointer(&mut self.inode, location, address, level)? {
            self.write_after(level);
        }
        Ok(())
    }

    /// Points block `index` at `address`, whose data is already written, and allocates any missing
    /// indirect blocks. If there is no room for those, nothing changes.
    pub(super) fn link_block(&mut self, index: u64, address: u64) -> Result<()> {
        let (volume, geometry) = (self.volume, &self.volume.geometry);
        let Descent { location, span, mut within, .. } = volume.descend(&self.inode, index)?;
        let missing = (0..span.ilog(geometry.fan_out())).map(|_| geometry.frags());
        let mut below = address;
        for (indirect, count) in self.allocate_each(missing, Some(address))? {
            let mut block = vec![0; geometry.block as usize];
            geometry.order.put_u64(&mut block, (within % geometry.fan_out() * 8) as usize, below);
            volume.disk.write(indirect * geometry.fragment, &block)?;
            self.add_fragments(count as i64);
            (below, within) = (indirect, within / geometry.fan_out());
        }
        self.write_pointer(location, below, 0)
    }
}
