//! Extended attributes. A change writes all of a file's attributes to new blocks and then switches
//! the inode's pointers, so a crash never leaves it half made.

use lightfoot::{Errno, Result};

use super::LockedInode;
use crate::format::Dinode;
use crate::format::xattr::{self, Xattr};
use crate::volume::Volume;

impl Volume {
    pub(crate) fn read_xattrs(&self, inode: &Dinode) -> Result<Vec<Xattr>> {
        let (geometry, mut area) = (&self.geometry, vec![0; inode.xattr_size() as usize]);
        for ((address, _), part) in
            inode.xattr_extents(geometry)?.into_iter().zip(area.chunks_mut(geometry.block as usize))
        {
            self.disk.read(address * geometry.fragment, part)?;
        }
        xattr::parse(geometry.order, &area)
            .ok_or_else(|| inode.damaged("its extended attributes are malformed"))
    }
}

impl LockedInode<'_> {
    /// ENOSPC if they take over two blocks.
    pub(crate) fn write_xattrs(&mut self, all: &[Xattr]) -> Result<()> {
        let geometry = &self.volume.geometry;
        let (area, old) = (xattr::encode(geometry.order, all), self.inode.xattr_extents(geometry)?);
        if area.len() as u64 > 2 * geometry.block {
            return Err(Errno::ENOSPC.into());
        }
        let parts = area.chunks(geometry.block as usize);
        let new = self.allocate_each(
            parts.clone().map(|part| (part.len() as u64).div_ceil(geometry.fragment)),
            None,
        )?;
        for (&(address, count), part) in new.iter().zip(parts) {
            self.write_padded(
                address * geometry.fragment,
                0..(count * geometry.fragment) as usize,
                0,
                part,
            )?;
            self.add_fragments(count as i64);
        }
        (0..2).for_each(|index| {
            self.inode.set_xattr_pointer(index, new.get(index).map_or(0, |extent| extent.0))
        });
        self.inode.set_xattr_size(area.len() as u32);
        self.release(old);
        Ok(())
    }
}
