//! Reading data. It bypasses the block cache and relies on the storage's own caching.

use lightfoot::{Errno, Result};

use super::map::Mapped;
use crate::format::Dinode;
use crate::split::split;
use crate::volume::Volume;

impl Volume {
    pub(crate) fn read_data(
        &self,
        inode: &Dinode,
        buffer: &mut [u8],
        offset: u64,
    ) -> Result<usize> {
        let len = inode.size().saturating_sub(offset).min(buffer.len() as u64) as usize;
        // Blocks that follow each other on the disk are read at once.
        let (mut start, mut run) = (0, 0..0);
        for (index, within, part) in split(offset, len, self.geometry.block) {
            match self.map(inode, index)? {
                Mapped::HoleUntil(_) => buffer[part].fill(0),
                Mapped::At(at) if part.start == run.end && at == start + run.len() as u64 => {
                    run.end = part.end
                }
                Mapped::At(at) => {
                    self.read_run(start, &mut buffer[run])?;
                    (start, run) = (at + within as u64, part);
                }
            }
        }
        self.read_run(start, &mut buffer[run]).map(|()| len)
    }

    fn read_run(&self, start: u64, buffer: &mut [u8]) -> Result<()> {
        if buffer.is_empty() { Ok(()) } else { self.disk.read(start, buffer) }
    }

    pub(crate) fn read_link(&self, inode: &Dinode) -> Result<Vec<u8>> {
        let mut target = vec![0; inode.size() as usize];
        if inode.is_inline_link(&self.geometry) {
            target.copy_from_slice(inode.inline_link());
        } else {
            self.read_data(inode, &mut target, 0)?;
        }
        if target.is_empty() || target.contains(&0) {
            return Err(inode.damaged("its link is empty or has a NUL"));
        }
        Ok(target)
    }

    /// The offset on the disk of the byte at `offset` in a directory.
    pub(crate) fn disk_offset(&self, inode: &Dinode, offset: u64) -> Result<u64> {
        match self.map(inode, offset / self.geometry.block)? {
            Mapped::At(start) => Ok(start + offset % self.geometry.block),
            Mapped::HoleUntil(_) => Err(inode.damaged("it is a directory with a hole")),
        }
    }

    /// The offset of the first hole if `wants_hole`, or else of the first data, at or after
    /// `offset`.
    pub(crate) fn seek(&self, inode: &Dinode, offset: u64, wants_hole: bool) -> Result<u64> {
        let (size, block) = (inode.size(), self.geometry.block);
        let mut at = offset;
        // An undamaged file has fewer pointers than would fit on the disk, which bounds the loop.
        for _ in 0..self.geometry.size * self.geometry.fragment / 4 {
            if at >= size {
                return if wants_hole && offset < size {
                    Ok(size)
                } else {
                    Err(Errno::ENXIO.into())
                };
            }
            at = match (self.map(inode, at / block)?, wants_hole) {
                (Mapped::At(_), true) => (at / block + 1) * block,
                (Mapped::HoleUntil(index), false) => index * block,
                _ => return Ok(at),
            };
        }
        Err(inode.damaged("it has more blocks than the disk"))
    }
}
