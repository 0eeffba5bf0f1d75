//! The cylinder groups in memory, each under its own lock. A group's maps are loaded when it is
//! first changed, and dropped by a commit that finds it unchanged. Its counts are always kept.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use lightfoot::Result;

use crate::format::{Counts, Geometry, Group};
use crate::lock::Mutex;
use crate::storage::Disk;

pub(crate) struct Space {
    groups: Box<[Mutex<GroupState>]>,
    /// The free space of all groups, in fragments.
    pub(crate) free: AtomicU64,
    /// New directories go to the groups in turn. A file goes to its directory's group.
    pub(crate) next_group: AtomicU64,
}

struct GroupState {
    /// The group's counts, which come from the summary area until the group is loaded.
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
        let groups = all
            .map(|counts| Mutex::new(GroupState { counts, group: None, is_dirty: false }))
            .collect();
        Ok(Space { groups, free, next_group: AtomicU64::new(0) })
    }

    pub(crate) fn counts(&self, group: u32) -> Counts {
        self.groups[group as usize].lock().counts
    }

    pub(crate) fn totals(&self) -> Counts {
        self.groups.iter().map(|state| state.lock().counts).sum()
    }

    /// Runs `change` on a group, which is loaded if need be, and marks the group dirty.
    pub(crate) fn change_group<T>(
        &self,
        disk: &Disk,
        geometry: &Geometry,
        number: u32,
        change: impl FnOnce(&mut Group) -> Result<T>,
    ) -> Result<T> {
        let state = &mut *self.groups[number as usize].lock();
        let group = match &mut state.group {
            Some(group) => group,
            empty => {
                let group = Group::read(disk, geometry, number)?;
                group.check_hash()?;
                empty.insert(Box::new(group))
            }
        };
        let result = change(group);
        self.record(geometry, state);
        result
    }

    /// Replaces a group with a repaired one, which the next commit writes.
    pub(crate) fn replace(&self, geometry: &Geometry, number: u32, group: Group) {
        let mut state = self.groups[number as usize].lock();
        state.group = Some(Box::new(group));
        self.record(geometry, &mut state);
    }

    fn record(&self, geometry: &Geometry, state: &mut GroupState) {
        let counts = state.group.as_ref().map_or(state.counts, |group| group.counts);
        self.free.fetch_add(
            counts.free_space(geometry).wrapping_sub(state.counts.free_space(geometry)),
            Relaxed,
        );
        (state.counts, state.is_dirty) = (counts, true);
    }

    /// Writes the groups that have changed, and unloads the others.
    pub(crate) fn write_groups(&self, disk: &Disk) -> Result<()> {
        for state in &self.groups {
            match &mut *state.lock() {
                GroupState { group: Some(group), is_dirty: is_dirty @ true, .. } => {
                    group.write(disk)?;
                    *is_dirty = false;
                }
                state => state.group = None,
            }
        }
        Ok(())
    }

    pub(crate) fn write_summary(&self, disk: &Disk, geometry: &Geometry) -> Result<()> {
        let mut summary = vec![0; geometry.summary_bytes];
        for (state, bytes) in self.groups.iter().zip(summary.chunks_mut(Counts::BYTES)) {
            state.lock().counts.write(geometry.order, bytes);
        }
        disk.write(geometry.summary_at * geometry.fragment, &summary)
    }
}
