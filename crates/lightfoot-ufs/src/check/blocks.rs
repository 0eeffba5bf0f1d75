//! Checks each inode's blocks, sector count and link count, and frees the inodes that have no name.

use lightfoot::Result;

use super::Checker;
use crate::format::{Dinode, SECTOR};

impl Checker<'_> {
    pub(super) fn is_claimed(&self, address: u64) -> bool {
        self.claimed[address as usize / 64] >> (address % 64) & 1 != 0
    }

    /// Marks fragments as used by `inode`, and returns their size in sectors.
    fn claim(&mut self, inode: &Dinode, address: u64, count: u64) -> Result<u64> {
        for fragment in address..address + count {
            if self.is_claimed(fragment) {
                return Err(inode.damaged(format!("its fragment {fragment} is in use twice")));
            }
            self.claimed[fragment as usize / 64] |= 1 << (fragment % 64);
        }
        Ok(count * self.volume.geometry.fragment / SECTOR)
    }

    /// Returns whether it has changed the inode.
    fn check_blocks(&mut self, inode: &mut Dinode) -> Result<bool> {
        let (volume, geometry, ino) = (self.volume, &self.volume.geometry, inode.ino);
        let blocks =
            if inode.has_blocks(geometry) { inode.size().div_ceil(geometry.block) } else { 0 };
        let (mut sectors, mut end, mut past_the_end) = (0, 0, Vec::new());
        for (address, count) in inode.xattr_extents(geometry)? {
            sectors += self.claim(inode, address, count)?;
        }
        volume.read_xattrs(inode)?;
        // Clearing a pointer that is past the end also drops the pointers below it.
        let mut cleared_until = 0;
        volume.each_pointer(inode, 0..u64::MAX, |pointer| {
            if pointer.blocks.start < blocks {
                sectors += self.claim(inode, pointer.address, pointer.count)?;
                end = if pointer.blocks.end - pointer.blocks.start == 1 {
                    pointer.blocks.end
                } else {
                    end
                };
            } else if pointer.blocks.start >= cleared_until {
                past_the_end.push(pointer.location);
                cleared_until = pointer.blocks.end;
            }
            Ok(())
        })?;
        if end != blocks {
            return Err(inode.damaged("its last byte lies in a hole"));
        }
        if inode.file_type().is_symlink() {
            volume.read_link(inode)?;
        }

        let cuts = !past_the_end.is_empty()
            && self.report_flaw(format_args!("inode {ino} has blocks past its end"));
        for location in past_the_end.into_iter().filter(|_| cuts) {
            volume.write_pointer(inode, location, 0, 0)?;
        }
        let recounts = sectors != inode.sectors()
            && self.report_flaw(format_args!(
                "inode {ino} counts {} sectors, and has {sectors}",
                inode.sectors()
            ));
        inode.set_sectors(sectors);
        Ok(cuts || recounts)
    }

    pub(super) fn check_inodes(&mut self) -> Result<()> {
        let all: Vec<_> = self
            .inodes
            .iter()
            .map(|(&ino, info)| (ino, info.is_reachable, info.found_links))
            .collect();
        for (ino, is_reachable, links) in all {
            let mut inode = self.volume.read_inode(ino)?;
            if !is_reachable {
                self.inodes.remove(&ino);
                if self.report_flaw(format_args!(
                    "inode {ino} was removed or never named, but is not free"
                )) {
                    // Level 2 comes after the directory repairs, or a crash could leave a name for
                    // a free inode.
                    self.volume.write_inode(
                        &Dinode::blank(self.volume.geometry.order, ino, inode.generation()),
                        2,
                    )?;
                }
                continue;
            }
            let settled = self.check_blocks(&mut inode);
            let is_changed = self.record_damage(settled)? == Some(true);
            let relinks = links != inode.links().into()
                && self.report_flaw(format_args!(
                    "inode {ino} counts {} names, and has {links}",
                    inode.links()
                ));
            if is_changed || relinks {
                inode.set_links(links.try_into().unwrap_or(u16::MAX));
                self.volume.write_inode(&inode, 0)?;
            }
        }
        Ok(())
    }
}
