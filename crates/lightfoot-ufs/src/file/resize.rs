//! Changing a file's length, and making and filling holes. The caller stores the inode.
//!
//! As FreeBSD requires, the block with a file's last byte is never a hole.

use std::ops::Range;

use lightfoot::{Errno, Result};

use super::Editor;
use super::map::{Holder, Mapped};
use crate::volume::Volume;

impl Volume {
    /// Clears what a file's last block has past its end. No change is running.
    pub(crate) fn clear_tail(&self, ino: u32) -> Result<()> {
        let (geometry, inode) = (&self.geometry, self.read_inode(ino)?);
        let (index, valid) = (inode.size() / geometry.block, inode.size() % geometry.block);
        let Mapped::At(start) = self.map(&inode, index)? else { return Ok(()) };
        let len = geometry.extent(inode.size(), index) * geometry.fragment - valid;
        if len == 0 { Ok(()) } else { self.disk.write(start + valid, &vec![0; len as usize]) }
    }
}

impl Editor<'_> {
    pub(crate) fn resize(&mut self, size: u64) -> Result<()> {
        let (old, block) = (self.inode.size(), self.volume.geometry.block);
        if size > self.volume.geometry.max_file_size() {
            return Err(Errno::EFBIG.into());
        }
        if size > 0 && size != old {
            let last = (size - 1) / block;
            self.put(last, if size > old { (size - last * block) as usize } else { 0 }, &[])?;
        }
        if size < old { self.shrink(size) } else { Ok(()) }
    }

    /// The block that is to be the last exists.
    pub(super) fn shrink(&mut self, size: u64) -> Result<()> {
        let (geometry, old) = (&self.volume.geometry, self.inode.size());
        let blocks = size.div_ceil(geometry.block);
        let cut = self.unhook(blocks..u64::MAX)?;
        if let Some(last) = blocks.checked_sub(1) {
            let (had, kept) = (geometry.extent(old, last), geometry.extent(size, last));
            if kept < had {
                self.release([(self.inode.pointer(last) + kept, had - kept)]);
            }
        }
        if !size.is_multiple_of(geometry.block) {
            self.volume.batch.lock().shortened.insert(self.inode.ino);
        }
        self.inode.set_size(size);
        self.clear(cut)
    }

    /// Frees `blocks`, and the indirect blocks that lead to no others. Returns the pointers to clear.
    fn unhook(&mut self, blocks: Range<u64>) -> Result<Vec<Holder>> {
        let (mut cut, mut freed, mut cut_until) = (Vec::new(), Vec::new(), 0);
        self.volume.each_pointer(&self.inode, blocks.clone(), |pointer| {
            if blocks.start <= pointer.blocks.start && pointer.blocks.end <= blocks.end {
                freed.extend((pointer.count > 0).then_some((pointer.address, pointer.count)));
                if pointer.blocks.start >= cut_until {
                    cut.push(pointer.holder);
                    cut_until = pointer.blocks.end;
                }
            }
            Ok(())
        })?;
        self.release(freed);
        Ok(cut)
    }

    /// The inode goes first, so that the disk never has a hole at a file's end.
    fn clear(&mut self, cut: Vec<Holder>) -> Result<()> {
        let (own, indirect): (Vec<_>, _) =
            cut.into_iter().partition(|holder| matches!(holder, Holder::Inode(_)));
        own.into_iter().try_for_each(|holder| self.point(holder, 0, 0))?;
        if indirect.is_empty() {
            return Ok(());
        }
        let level = self.store()? + 1;
        indirect.into_iter().try_for_each(|holder| self.point(holder, 0, level))
    }

    /// Makes `range` read as zeros, and frees the whole blocks in it but the file's last.
    pub(crate) fn punch(&mut self, range: Range<u64>) -> Result<()> {
        let (size, block) = (self.inode.size(), self.volume.geometry.block);
        let end = range.end.min(size);
        if range.start >= end {
            return Ok(());
        }
        let whole = range.start.div_ceil(block)..(end / block).min((size - 1) / block);
        let head = range.start..end.min(whole.start * block);
        for edge in [head.end.max(whole.end * block)..end, head] {
            if !edge.is_empty()
                && matches!(self.volume.map(&self.inode, edge.start / block)?, Mapped::At(_))
            {
                self.write(&vec![0; (edge.end - edge.start) as usize], edge.start)?;
            }
        }
        let cut = if whole.is_empty() { Vec::new() } else { self.unhook(whole)? };
        self.clear(cut)
    }

    /// Gives every byte of `range` a place, and makes the file reach its end. If space runs out,
    /// the file keeps its length.
    pub(crate) fn fill(&mut self, range: Range<u64>) -> Result<()> {
        let (size, geometry) = (self.inode.size(), self.volume.geometry);
        if range.end > geometry.max_file_size() {
            return Err(Errno::EFBIG.into());
        }
        if range.end - range.start > geometry.data_size * geometry.fragment {
            return Err(Errno::ENOSPC.into());
        }
        let filled = (range.start / geometry.block..range.end.div_ceil(geometry.block))
            .try_for_each(|index| {
                self.put(
                    index,
                    (range.end - index * geometry.block).min(geometry.block) as usize,
                    &[],
                )
            });
        if filled.is_err() && self.inode.size() > size {
            self.shrink(size)?;
        }
        filled
    }
}
