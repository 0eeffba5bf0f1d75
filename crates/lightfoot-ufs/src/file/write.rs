//! Writing data, a block at a time.
//!
//! Data goes to the disk before any pointer to it. FreeBSD relies on the bytes past a file's end
//! being zero. A crash can leave anything there, so they are zeroed again when the file grows.

use lightfoot::{Errno, Result};

use super::LockedInode;
use super::map::Mapped;
use crate::split::split;

impl LockedInode<'_> {
    /// Returns how many bytes were written, which is fewer than all only if space ran out or the
    /// file reached the largest size. The caller must store the inode even after an error.
    pub(crate) fn write(&mut self, data: &[u8], offset: u64) -> Result<usize> {
        let (block, limit) = (self.volume.geometry.block, self.volume.geometry.max_file_size());
        let room = limit.checked_sub(offset).filter(|&room| room > 0).ok_or(Errno::EFBIG)?;
        let len = room.min(data.len() as u64) as usize;
        for (index, within, part) in split(offset, len, block) {
            match self.put(index, within, &data[part.clone()]) {
                Err(error) if error == Errno::ENOSPC && part.start > 0 => return Ok(part.start),
                result => result?,
            }
        }
        Ok(len)
    }

    /// Writes `data` at offset `within` of block `index`, allocating the block and extending the
    /// file as needed. If that fails, the file is as it was.
    pub(crate) fn put(&mut self, index: u64, within: usize, data: &[u8]) -> Result<()> {
        let (size, block) = (self.inode.size(), self.volume.geometry.block);
        if size / block >= index || size.is_multiple_of(block) {
            return self.put_in_place(index, within, data);
        }
        // Only a file's last block may be a fragment, so first grow the old last block to full
        // size.
        self.put_in_place(size / block, block as usize, &[])?;
        self.put_in_place(index, within, data).or_else(|error| self.shrink(size).and(Err(error)))
    }

    fn put_in_place(&mut self, index: u64, within: usize, data: &[u8]) -> Result<()> {
        let (volume, geometry, size) = (self.volume, &self.volume.geometry, self.inode.size());
        let (start, end) = (index * geometry.block, within + data.len());
        let new_size = size.max(start + end as u64);
        let needed = geometry.extent(new_size, index);
        let Mapped::At(old) = volume.map(&self.inode, index)? else {
            let before =
                index.checked_sub(1).map(|before| volume.map(&self.inode, before)).transpose()?;
            let near = if let Some(Mapped::At(before)) = before {
                Some(before / geometry.fragment)
            } else {
                None
            };
            let address = self.allocate(needed, near)?;
            self.write_padded(
                address * geometry.fragment,
                0..(needed * geometry.fragment) as usize,
                within,
                data,
            )?;
            self.link_block(index, address)
                .or_else(|error| volume.free_fragments(address, needed).and(Err(error)))?;
            self.add_fragments(needed as i64);
            self.inode.set_size(new_size);
            return Ok(());
        };

        let (had, valid) =
            (geometry.extent(size, index), (size - start).min(geometry.block) as usize);
        let block_offset =
            if needed > had { self.grow_fragment(index, old, had, needed)? } else { old };
        // A directory's own chunks are written through the cache.
        if !self.inode.file_type().is_dir() {
            let end = if needed > had { (needed * geometry.fragment) as usize } else { end };
            self.write_padded(block_offset, valid.min(within)..end, within, data)?;
        }
        self.inode.set_size(new_size);
        Ok(())
    }

    /// Writes the `range` of the block at `block_offset`: `data` from `within`, and zeros around it.
    pub(super) fn write_padded(
        &self,
        block_offset: u64,
        range: std::ops::Range<usize>,
        within: usize,
        data: &[u8],
    ) -> Result<()> {
        if range.len() == data.len() {
            return if data.is_empty() {
                Ok(())
            } else {
                self.volume.disk.write(block_offset + within as u64, data)
            };
        }
        let mut padded = vec![0; range.len()];
        padded[within - range.start..][..data.len()].copy_from_slice(data);
        self.volume.disk.write(block_offset + range.start as u64, &padded)
    }

    /// Grows a short last block, at byte `old`, from `had` to `needed` fragments. It is moved if it
    /// cannot grow in place. Returns its byte offset afterwards.
    fn grow_fragment(&mut self, index: u64, old: u64, had: u64, needed: u64) -> Result<u64> {
        let (volume, fragment) = (self.volume, self.volume.geometry.fragment);
        if volume.extend(old / fragment, had..needed, self.is_privileged)? {
            self.add_fragments((needed - had) as i64);
            return Ok(old);
        }
        let address = self.allocate(needed, None)?;
        let mut contents = vec![0; (needed * fragment) as usize];
        let kept = &mut contents[..(had * fragment) as usize];
        if self.inode.file_type().is_dir() {
            volume.cache.read_into(&volume.disk, old, kept)?;
            // The copy includes unwritten changes, so the inode must not point at it before their
            // level.
            self.level = self.level.max(volume.cache.level_of(old, had * fragment));
        } else {
            volume.disk.read(old, kept)?;
        }
        volume.disk.write(address * fragment, &contents)?;
        self.inode.set_pointer(index, address);
        self.add_fragments(needed as i64);
        self.release([(old / fragment, had)]);
        Ok(address * fragment)
    }
}
