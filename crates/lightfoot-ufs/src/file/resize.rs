//! Changing a file's length, and making and filling holes. The caller stores the inode.
//!
//! As FreeBSD requires, the block with a file's last byte is never a hole.

use std::ops::Range;

use lightfoot::{Errno, Result};

use super::LockedInode;
use super::map::{Mapped, PointerLocation};
use crate::volume::Volume;

impl Volume {
    /// Zeroes the part of a file's last block that is past its end. No change may be running.
    pub(crate) fn clear_tail(&self, ino: u32) -> Result<()> {
        let (geometry, inode) = (&self.geometry, self.read_inode(ino)?);
        let (index, valid) = (inode.size() / geometry.block, inode.size() % geometry.block);
        let Mapped::At(start) = self.map(&inode, index)? else { return Ok(()) };
        let len = geometry.extent(inode.size(), index) * geometry.fragment - valid;
        if len == 0 { Ok(()) } else { self.disk.write(start + valid, &vec![0; len as usize]) }
    }
}

impl LockedInode<'_> {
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

    /// Truncates to `size`. The block that becomes the last must already be allocated.
    pub(super) fn shrink(&mut self, size: u64) -> Result<()> {
        let (geometry, old) = (&self.volume.geometry, self.inode.size());
        let blocks = size.div_ceil(geometry.block);
        let cut = self.free_blocks_in(blocks..u64::MAX)?;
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
    fn free_blocks_in(&mut self, blocks: Range<u64>) -> Result<Vec<PointerLocation>> {
        let (mut cut, mut freed, mut cut_until) = (Vec::new(), Vec::new(), 0);
        self.volume.each_pointer(&self.inode, blocks.clone(), |pointer| {
            if blocks.start <= pointer.blocks.start && pointer.blocks.end <= blocks.end {
                freed.extend((pointer.count > 0).then_some((pointer.address, pointer.count)));
                if pointer.blocks.start >= cut_until {
                    cut.push(pointer.location);
                    cut_until = pointer.blocks.end;
                }
            }
            Ok(())
        })?;
        self.release(freed);
        Ok(cut)
    }

    /// Zeroes the pointers. Those in indirect blocks reach the disk after the inode and its new
    /// size, so that the disk never shows a hole at the end of a file.
    fn clear(&mut self, cut: Vec<PointerLocation>) -> Result<()> {
        let (own, indirect): (Vec<_>, _) =
            cut.into_iter().partition(|location| matches!(location, PointerLocation::Inode(_)));
        own.into_iter().try_for_each(|location| self.write_pointer(location, 0, 0))?;
        if indirect.is_empty() {
            return Ok(());
        }
        let level = self.store()? + 1;
        indirect.into_iter().try_for_each(|location| self.write_pointer(location, 0, level))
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
        let cut = if whole.is_empty() { Vec::new() } else { self.free_blocks_in(whole)? };
        self.clear(cut)
    }

    /// Allocates blocks for all of `range`, and extends the file to its end. If space runs out, the
    /// file keeps its old length.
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
