//! Allocating and freeing fragments and inodes. An operation locks one cylinder group at a time.

use std::sync::atomic::Ordering::Relaxed;

use lightfoot::{Errno, Result};

use super::Volume;
use crate::error::damaged;
use crate::format::{Counts, Group, ROOT};

/// Uninitialized inodes are zeroed this many blocks at a time, because each time needs a flush.
const INODE_INIT_BLOCKS: u64 = 8;

impl Volume {
    fn change_group<T>(
        &self,
        number: u32,
        change: impl FnOnce(&mut Group) -> Result<T>,
    ) -> Result<T> {
        self.space.change_group(&self.disk, &self.geometry, number, change)
    }

    /// Tries `take` on each group whose counts pass `may_have`, starting at `first` and wrapping
    /// around. Returns the first success, or ENOSPC.
    fn search<T>(
        &self,
        first: u32,
        may_have: impl Fn(Counts) -> bool,
        mut take: impl FnMut(u32, &mut Group) -> Result<Option<T>>,
    ) -> Result<T> {
        let candidates = (first..self.geometry.groups).chain(0..first);
        for number in candidates.filter(|&number| may_have(self.space.counts(number))) {
            if let Some(found) = self.change_group(number, |group| take(number, group))? {
                return Ok(found);
            }
        }
        Err(Errno::ENOSPC.into())
    }

    /// The space reserved for privileged tasks, in fragments.
    pub(crate) fn reserve(&self) -> u64 {
        self.geometry.data_size * self.geometry.reserve / 100
    }

    fn check_room(&self, count: u64, is_privileged: bool) -> Result<(), Errno> {
        let kept = if is_privileged { 0 } else { self.reserve() };
        if self.space.free.load(Relaxed) >= kept + count { Ok(()) } else { Err(Errno::ENOSPC) }
    }

    /// Allocates `count` fragments within one block. It prefers space just after the address
    /// `near`, or without that, in the group of the inode `ino`.
    pub(crate) fn allocate(
        &self,
        count: u64,
        near: Option<u64>,
        ino: u32,
        is_privileged: bool,
    ) -> Result<u64> {
        self.check_room(count, is_privileged)?;
        let geometry = &self.geometry;
        let first =
            near.map_or(ino / geometry.group_inodes, |near| (near / geometry.group_size) as u32);
        let may_have = |counts: Counts| {
            counts.free_blocks > 0 || count < geometry.frags() && counts.free_fragments >= count
        };
        self.search(first, may_have, |number, group| {
            let near = near.filter(|_| number == first).map(|near| near % geometry.group_size);
            match group.take(count, near).map(|taken| geometry.span(number).start + taken) {
                Some(address) if !geometry.is_data(address, count) => {
                    Err(group.damaged("it offers space that is not for data"))
                }
                address => Ok(address),
            }
        })
    }

    /// Grows the extent at `address` in place by the fragments `more`, counted from `address`.
    /// Returns false unless they are free and in the same block.
    pub(crate) fn extend(
        &self,
        address: u64,
        more: std::ops::Range<u64>,
        is_privileged: bool,
    ) -> Result<bool> {
        self.check_room(more.end - more.start, is_privileged)?;
        let (size, is_possible) =
            (self.geometry.group_size, self.geometry.is_data(address, more.end));
        let wanted = address % size + more.start..address % size + more.end;
        self.change_group((address / size) as u32, |group| {
            let is_free = is_possible && wanted.clone().all(|fragment| group.is_free(fragment));
            if is_free {
                group.set_free(wanted, false);
            }
            Ok(is_free)
        })
    }

    /// Frees fragments that nothing on the disk leads to.
    pub(crate) fn free_fragments(&self, address: u64, count: u64) -> Result<()> {
        self.cache.discard(address * self.geometry.fragment, count * self.geometry.fragment);
        let (size, first) = (self.geometry.group_size, address % self.geometry.group_size);
        self.change_group((address / size) as u32, |group| {
            if (first..first + count).any(|fragment| group.is_free(fragment)) {
                return Err(group.damaged("a file has a block that is free"));
            }
            group.set_free(first..first + count, true);
            Ok(())
        })
    }

    pub(crate) fn allocate_inode(&self, parent: u32, is_dir: bool) -> Result<u32> {
        let geometry = &self.geometry;
        let first = match is_dir {
            true => {
                (self.space.next_group.fetch_add(1, Relaxed) % u64::from(geometry.groups)) as u32
            }
            false => parent / geometry.group_inodes,
        };
        self.search(
            first,
            |counts| counts.free_inodes > 0,
            |number, group| {
                let Some(index) = group.free_inode() else { return Ok(None) };
                let (base, ready) = (number * geometry.group_inodes, group.initialized_inodes());
                if base + index <= ROOT || index > ready {
                    return Err(damaged(
                        format!("cylinder group {number}"),
                        "its map of inodes is wrong",
                    ));
                }
                if index == ready {
                    let more = (INODE_INIT_BLOCKS * geometry.block / geometry.inode_bytes())
                        .min((geometry.group_inodes - ready).into());
                    let (offset, len) =
                        (geometry.inode_offset(base + ready), more * geometry.inode_bytes());
                    // The zeros must be on the disk before the group says that these inodes are
                    // initialized.
                    self.disk.write(offset, &vec![0; len as usize])?;
                    self.disk.flush()?;
                    self.cache.discard(offset, len);
                    group.set_initialized_inodes(ready + more as u32);
                }
                group.set_inode(index, true);
                group.counts.directories += u64::from(is_dir);
                Ok(Some(base + index))
            },
        )
    }

    /// Marks an inode as free. It must already be zeroed on the disk.
    pub(crate) fn free_inode(&self, ino: u32, was_dir: bool) -> Result<()> {
        self.change_group(ino / self.geometry.group_inodes, |group| {
            group.set_inode(ino % self.geometry.group_inodes, false);
            group.counts.directories = group.counts.directories.saturating_sub(was_dir.into());
            Ok(())
        })
    }
}
