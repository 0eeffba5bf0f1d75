//! Taking and giving back fragments and inodes. Each cylinder group has its own lock.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use lightfoot::{Errno, Result};
use parking_lot::Mutex;

use crate::format::{Counts, Geometry, Group, ROOT, damaged};
use crate::storage::Disk;
use crate::volume::Volume;

/// Inodes that were never written are cleared this many blocks at a time, as that takes a flush.
const READIED_BLOCKS: u64 = 8;

pub(crate) struct Space {
    groups: Box<[Mutex<Slot>]>,
    /// In fragments.
    free: AtomicU64,
    /// New directories go to the groups in turn, and their files go with them.
    next_group: AtomicU64,
}

struct Slot {
    /// As in the summary area, until the group is loaded.
    counts: Counts,
    group: Option<Box<Group>>,
    is_dirty: bool,
}

impl Space {
    pub(crate) fn read(disk: &Disk, geometry: &Geometry) -> Result<Space> {
        let summary = disk.read_vec(
            geometry.summary_at * geometry.fragment,
            geometry.groups as usize * Counts::BYTES,
        )?;
        let all = summary.chunks(Counts::BYTES).map(|bytes| Counts::read(geometry.order, bytes));
        let free = all.clone().sum::<Counts>().free_space(geometry).into();
        let groups =
            all.map(|counts| Mutex::new(Slot { counts, group: None, is_dirty: false })).collect();
        Ok(Space { groups, free, next_group: AtomicU64::new(0) })
    }

    pub(crate) fn counts(&self, group: u32) -> Counts {
        self.groups[group as usize].lock().counts
    }

    pub(crate) fn totals(&self) -> Counts {
        self.groups.iter().map(|slot| slot.lock().counts).sum()
    }

    /// Takes `group` as the truth, to be written at the next commit.
    pub(crate) fn replace(&self, geometry: &Geometry, number: u32, group: Group) {
        let mut slot = self.groups[number as usize].lock();
        slot.group = Some(Box::new(group));
        self.record(geometry, &mut slot);
    }

    fn record(&self, geometry: &Geometry, slot: &mut Slot) {
        let counts = slot.group.as_ref().map_or(slot.counts, |group| group.counts);
        self.free.fetch_add(
            counts.free_space(geometry).wrapping_sub(slot.counts.free_space(geometry)),
            Relaxed,
        );
        (slot.counts, slot.is_dirty) = (counts, true);
    }

    /// Writes the groups that have changed, and lets go of those that have not.
    pub(crate) fn write_groups(&self, disk: &Disk) -> Result<()> {
        for slot in &self.groups {
            match &mut *slot.lock() {
                Slot { group: Some(group), is_dirty: is_dirty @ true, .. } => {
                    group.write(disk)?;
                    *is_dirty = false;
                }
                slot => slot.group = None,
            }
        }
        Ok(())
    }

    pub(crate) fn write_summary(&self, disk: &Disk, geometry: &Geometry) -> Result<()> {
        let mut summary = vec![0; geometry.summary_bytes];
        for (slot, bytes) in self.groups.iter().zip(summary.chunks_mut(Counts::BYTES)) {
            slot.lock().counts.write(geometry.order, bytes);
        }
        disk.write(geometry.summary_at * geometry.fragment, &summary)
    }
}

impl Volume {
    fn change_group<T>(
        &self,
        number: u32,
        change: impl FnOnce(&mut Group) -> Result<T>,
    ) -> Result<T> {
        let slot = &mut *self.space.groups[number as usize].lock();
        let group = match &mut slot.group {
            Some(group) => group,
            empty => {
                let group = Group::read(&self.disk, &self.geometry, number)?;
                group.check_hash()?;
                empty.insert(Box::new(group))
            }
        };
        let result = change(group);
        self.space.record(&self.geometry, slot);
        result
    }

    /// The first that `take` gets from a group which `may_have` it, from the group `first` round.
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

    /// In fragments.
    pub(crate) fn reserve(&self) -> u64 {
        self.geometry.data_size * self.geometry.reserve / 100
    }

    fn check_room(&self, count: u64, is_privileged: bool) -> Result<(), Errno> {
        let kept = if is_privileged { 0 } else { self.reserve() };
        if self.space.free.load(Relaxed) >= kept + count { Ok(()) } else { Err(Errno::ENOSPC) }
    }

    /// Takes `count` fragments of one block: just after the address `near`, or else in the group of
    /// the inode `ino`, if there is room there.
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

    /// Takes the fragments `more`, which follow some in use, if they are free and in that block.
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
    pub(crate) fn give_back(&self, address: u64, count: u64) -> Result<()> {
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
                let (base, ready) = (number * geometry.group_inodes, group.ready_inodes());
                if base + index <= ROOT || index > ready {
                    return Err(damaged(
                        format!("cylinder group {number}"),
                        "its map of inodes is wrong",
                    ));
                }
                if index == ready {
                    let more = (READIED_BLOCKS * geometry.block / geometry.inode_bytes())
                        .min((geometry.group_inodes - ready).into());
                    let (offset, len) =
                        (geometry.inode_offset(base + ready), more * geometry.inode_bytes());
                    // Before the group can say that they are fit to be read.
                    self.disk.write(offset, &vec![0; len as usize])?;
                    self.disk.flush()?;
                    self.cache.discard(offset, len);
                    group.set_ready_inodes(ready + more as u32);
                }
                group.set_inode(index, true);
                group.counts.directories += u64::from(is_dir);
                Ok(Some(base + index))
            },
        )
    }

    /// Frees an inode that is clear on the disk.
    pub(crate) fn give_back_inode(&self, ino: u32, was_dir: bool) -> Result<()> {
        self.change_group(ino / self.geometry.group_inodes, |group| {
            group.set_inode(ino % self.geometry.group_inodes, false);
            group.counts.directories = group.counts.directories.saturating_sub(was_dir.into());
            Ok(())
        })
    }
}
