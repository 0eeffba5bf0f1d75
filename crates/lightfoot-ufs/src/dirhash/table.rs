//! One directory's hash table from names to offsets, and its map of free space.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::format::SECTOR;
use crate::format::entry::SMALLEST;

/// A slot holds `EMPTY`, `REMOVED`, or an entry's offset plus 2.
const EMPTY: u32 = 0;
const REMOVED: u32 = 1;
/// The most memory that `free_space` takes for one chunk.
const CHUNK_BYTES: usize = 24;
/// The directory may grow to this many times its size before the table is built anew.
const GROWTH: u64 = 2;

pub(crate) struct Table {
    keys: RandomState,
    slots: Box<[u32]>,
    /// How many slots are not `EMPTY`.
    filled: usize,
    /// For each chunk with room for an entry: the size of the largest that fits, and the chunk's
    /// number.
    free_space: BTreeSet<(u16, u32)>,
    max_size: u64,
    _charge: Charge,
}

/// Twice the most names that a directory of `size` can have.
fn slots_for(size: u64) -> usize {
    2 * size as usize / SMALLEST
}

impl Table {
    /// The most memory that a table for a directory of `size` takes.
    pub(crate) fn bytes_for(size: u64) -> usize {
        slots_for(size) * size_of::<u32>() + (GROWTH * size / SECTOR) as usize * CHUNK_BYTES + 256
    }

    pub(crate) fn new(size: u64, charge: Charge) -> Table {
        let slots = vec![EMPTY; slots_for(size)].into();
        Table {
            keys: RandomState::new(),
            slots,
            filled: 0,
            free_space: BTreeSet::new(),
            max_size: GROWTH * size,
            _charge: charge,
        }
    }

    fn probe(&self, name: &[u8]) -> impl Iterator<Item = usize> + use<> {
        let len = self.slots.len();
        let first = ((u128::from(self.keys.hash_one(name)) * len as u128) >> 64) as usize;
        (first..len).chain(0..first)
    }

    /// The offsets at which `name` may be.
    pub(crate) fn candidates(&self, name: &[u8]) -> impl Iterator<Item = u64> {
        let values =
            self.probe(name).map(|slot| self.slots[slot]).take_while(|&value| value != EMPTY);
        values.filter(|&value| value != REMOVED).map(|value| u64::from(value) - 2)
    }

    pub(crate) fn insert(&mut self, name: &[u8], offset: u64) {
        if let Some(slot) = self.probe(name).find(|&slot| self.slots[slot] <= REMOVED) {
            self.filled += usize::from(self.slots[slot] == EMPTY);
            self.slots[slot] = offset as u32 + 2;
        }
    }

    pub(crate) fn remove(&mut self, name: &[u8], offset: u64) {
        if let Some(slot) = self.probe(name).find(|&slot| self.slots[slot] == offset as u32 + 2) {
            self.slots[slot] = REMOVED;
        }
    }

    /// Records that the largest entry that fits in the chunk at `offset` has changed.
    pub(crate) fn set_room(&mut self, offset: u64, old: usize, new: usize) {
        let chunk = (offset / SECTOR) as u32;
        self.free_space.remove(&(old as u16, chunk));
        self.free_space.extend((new >= SMALLEST).then_some((new as u16, chunk)));
    }

    /// The offset of the fullest chunk that has room for an entry of `size`.
    pub(crate) fn chunk_with_room(&self, size: usize) -> Option<u64> {
        Some(u64::from(self.free_space.range((size as u16, 0)..).next()?.1) * SECTOR)
    }

    pub(crate) fn is_outgrown(&self, size: u64) -> bool {
        self.filled * 4 > self.slots.len() * 3 || size > self.max_size
    }
}

/// A table's bytes, and the total from which they are subtracted on drop.
pub(crate) struct Charge(pub(super) usize, pub(super) Arc<AtomicUsize>);

impl Drop for Charge {
    fn drop(&mut self) {
        self.1.fetch_sub(self.0, Relaxed);
    }
}
