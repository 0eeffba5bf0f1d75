//! The mounts that a namespace holds, each in a numbered slot.

use smallvec::SmallVec;

use super::Mount;
use crate::sync::Anchor;

/// What the lists that are made while copying or detaching have room for at first.
pub(super) const USUAL_MOUNTS: usize = 16;

/// A list that needs no allocation for the few mounts that most calls and guests deal with.
pub(super) type Few<T> = SmallVec<[T; 4]>;

#[derive(Default)]
pub(super) struct MountSlab {
    mounts: Few<Option<Anchor<Mount>>>,
    vacant: Few<u32>,
}

impl MountSlab {
    pub(super) fn len(&self) -> usize {
        self.mounts.len() - self.vacant.len()
    }

    pub(super) fn get(&self, slot: u32) -> Option<&Anchor<Mount>> {
        self.mounts.get(slot as usize)?.as_ref()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Anchor<Mount>> {
        self.mounts.iter().flatten()
    }

    /// Makes room for `more` mounts, and for vacating their slots.
    pub(super) fn reserve(&mut self, more: usize) {
        self.mounts.reserve(more);
        self.vacant.reserve(more);
    }

    /// Stores the mount that `make` returns. `make` gets the number of the slot.
    pub(super) fn insert(&mut self, make: impl FnOnce(u32) -> Anchor<Mount>) -> &Anchor<Mount> {
        let slot = self.vacant.pop().unwrap_or_else(|| {
            self.mounts.push(None);
            self.mounts.len() as u32 - 1
        });
        self.mounts[slot as usize].insert(make(slot))
    }

    pub(super) fn remove(&mut self, slot: u32) -> Option<Anchor<Mount>> {
        let mount = self.mounts.get_mut(slot as usize)?.take()?;
        self.vacant.push(slot);
        Some(mount)
    }
}
