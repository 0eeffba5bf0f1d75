//! From a block of a file to its address, through up to three levels of indirect blocks.

use std::ops::Range;

use lightfoot::Result;

use super::Editor;
use crate::cache::Level;
use crate::format::{DIRECT, Dinode};
use crate::volume::Volume;

pub(super) enum Mapped {
    At(u64),
    /// A hole, which goes on at least to the block before this one.
    HoleUntil(u64),
}

/// Where a pointer is kept.
#[derive(Clone, Copy)]
pub(crate) enum Holder {
    Inode(u64),
    /// At this byte of the disk.
    Indirect(u64),
}

/// A pointer that is not 0.
pub(crate) struct Pointer {
    pub(crate) holder: Holder,
    pub(crate) address: u64,
    /// The fragments there; 0 for a direct block that lies past the end.
    pub(crate) count: u64,
    /// The file's blocks that it is, or leads to.
    pub(crate) blocks: Range<u64>,
}

/// The way down to a block, as far as it exists.
struct Descent {
    holder: Holder,
    address: u64,
    /// How many of the file's blocks the holder covers, and which of them is wanted.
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

    fn vet(&self, inode: &Dinode, address: u64, count: u64) -> Result<u64> {
        match self.geometry.is_data(address, count) {
            true => Ok(address * self.geometry.fragment),
            false => Err(inode.damaged(format!("it points to {address}, outside the data area"))),
        }
    }

    fn pointer_in(&self, bytes: &[u8]) -> u64 {
        let order = self.geometry.order;
        if self.geometry.is_ufs1 { order.u32(bytes, 0).into() } else { order.u64(bytes, 0) }
    }

    /// `index` is below the largest file's end.
    fn descend(&self, inode: &Dinode, index: u64) -> Result<Descent> {
        let tree = (index >= DIRECT)
            .then(|| self.trees().into_iter().find(|tree| tree.1.contains(&index)));
        let (slot, blocks) = tree.flatten().unwrap_or((index.min(DIRECT), index..index + 1));
        let mut at = Descent {
            holder: Holder::Inode(slot),
            address: inode.pointer(slot),
            span: blocks.end - blocks.start,
            within: index - blocks.start,
        };
        while at.address != 0 && at.span > 1 {
            let span = at.span / self.geometry.fan_out();
            let offset = self.vet(inode, at.address, self.geometry.frags())?
                + at.within / span * self.geometry.pointer_bytes();
            let address = self.cache.read(&self.disk, offset, |bytes| self.pointer_in(bytes))?;
            at = Descent {
                holder: Holder::Indirect(offset),
                address,
                span,
                within: at.within % span,
            };
        }
        Ok(at)
    }

    /// Where block `index` starts, in bytes. A block past the end is a hole.
    pub(super) fn map(&self, inode: &Dinode, index: u64) -> Result<Mapped> {
        if index >= inode.size().div_ceil(self.geometry.block) {
            return Ok(Mapped::HoleUntil(u64::MAX));
        }
        Ok(match self.descend(inode, index)? {
            Descent { address: 0, span, within, .. } => Mapped::HoleUntil(index - within + span),
            Descent { address, .. } => {
                Mapped::At(self.vet(inode, address, self.geometry.extent(inode.size(), index))?)
            }
        })
    }

    /// Shows `visit` each pointer that concerns the blocks `wanted`, each before those below it.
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
        let mut pending: Vec<_> =
            tops.map(|(slot, blocks)| (Holder::Inode(slot), inode.pointer(slot), blocks)).collect();
        // Indirect blocks that lead to each other would otherwise be followed almost for ever.
        let mut allowance = geometry.size;
        while let Some((holder, address, blocks)) = pending.pop() {
            if address == 0 || blocks.end <= wanted.start || blocks.start >= wanted.end {
                continue;
            }
            let (count, span) =
                (geometry.extent(inode.size(), blocks.start), blocks.end - blocks.start);
            allowance = allowance
                .checked_sub(count)
                .ok_or_else(|| inode.damaged("it has more blocks than the disk"))?;
            let offset = self.vet(inode, address, count)?;
            let first = blocks.start;
            visit(&Pointer { holder, address, count, blocks })?;
            if span > 1 {
                let (mut block, span) =
                    (vec![0; geometry.block as usize], span / geometry.fan_out());
                self.cache.read_into(&self.disk, offset, &mut block)?;
                pending.extend((0..geometry.fan_out()).rev().filter_map(|slot| {
                    let (at, start) = (slot * geometry.pointer_bytes(), first + slot * span);
                    let address = self.pointer_in(&block[at as usize..]);
                    (address != 0).then_some((
                        Holder::Indirect(offset + at),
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
    pub(crate) fn point(
        &self,
        inode: &mut Dinode,
        holder: Holder,
        address: u64,
        level: Level,
    ) -> Result<Option<Level>> {
        match holder {
            Holder::Inode(slot) => {
                inode.set_pointer(slot, address);
                Ok(None)
            }
            Holder::Indirect(offset) => {
                let mut bytes = [0; 8];
                self.geometry.order.put_u64(&mut bytes, 0, address);
                self.cache.write(&self.disk, offset, &bytes, level).map(Some)
            }
        }
    }
}

impl Editor<'_> {
    pub(super) fn point(&mut self, holder: Holder, address: u64, level: Level) -> Result<()> {
        if let Some(level) = self.volume.point(&mut self.inode, holder, address, level)? {
            self.follow(level);
        }
        Ok(())
    }

    /// Makes block `index` the one at `address`, which is written already. If there is no room for
    /// the indirect blocks on the way, nothing changes.
    pub(super) fn link_block(&mut self, index: u64, address: u64) -> Result<()> {
        let (volume, geometry) = (self.volume, &self.volume.geometry);
        let Descent { holder, span, mut within, .. } = volume.descend(&self.inode, index)?;
        let missing = (0..span.ilog(geometry.fan_out())).map(|_| geometry.frags());
        let mut below = address;
        for (indirect, count) in self.allocate_each(missing, Some(address))? {
            let mut block = vec![0; geometry.block as usize];
            geometry.order.put_u64(&mut block, (within % geometry.fan_out() * 8) as usize, below);
            volume.disk.write(indirect * geometry.fragment, &block)?;
            self.account(count as i64);
            (below, within) = (indirect, within / geometry.fan_out());
        }
        self.point(holder, below, 0)
    }
}
