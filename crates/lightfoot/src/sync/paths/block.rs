//! The storage of a [`PathTable`](super::PathTable). A block has a fixed size; when it fills up, its valid
//! records are copied to a new one.

use std::collections::HashMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::directories::Directories;
use super::leaves::{Leaf, Leaves};
use super::record::Header;
use crate::sync::epoch::collect_all;
use crate::sync::hash::Keys;
use crate::sync::primitive::AtomicBool;
use crate::sync::shared::Object;

const MIN_WORDS: usize = if cfg!(loom) { 32 } else { 256 };
const MIN_SLOTS: usize = if cfg!(loom) { 2 } else { 16 };
const MAX_BYTES: usize = 64 << 20;
/// A block may grow to this however much the others take.
const ASSURED_BYTES: usize = 64 << 10;
/// Beyond that, blocks grow only while all the blocks of the process together take less than this.
const PROCESS_BYTES: usize = 256 << 20;

static BYTES_IN_USE: AtomicUsize = AtomicUsize::new(0);

/// The fields that readers need lie in the middle, and those that insertions write lie at the two ends, so
/// that they share no cache line.
#[repr(C)]
pub(super) struct Block<E, M, T> {
    /// Each leaf has the position of a record in `directories`.
    pub(super) leaves: Leaves<E>,
    /// The block has no room, and a larger one is not allowed.
    pub(super) is_full: AtomicBool,
    pub(super) directories: Directories<E, M, T>,
    pub(super) bytes: usize,
}

impl<E: 'static, M: 'static, T: Sync + 'static> Object for Block<E, M, T> {
    fn owned_bytes(&self) -> usize {
        self.bytes
    }
}

impl<E, M, T> Drop for Block<E, M, T> {
    fn drop(&mut self) {
        BYTES_IN_USE.fetch_sub(self.bytes, Relaxed);
    }
}

impl<E, M, T: Copy> Block<E, M, T> {
    /// A block for `words` of records and for `leaves` leaves, with room for a third as many again, so that
    /// copying takes amortised constant time for each insertion. `None` if it would exceed the limits and
    /// also be larger than the block that it replaces, which takes `present` bytes.
    pub(super) fn with_room(words: usize, leaves: usize, present: usize) -> Option<Self> {
        let (words, slots) = ((words + 1) * 4 / 3, leaves * 16 / 9 + 1);
        // Either part filling up has the other copied too, so neither may be much the smaller.
        let (words, slots) = (words.max(slots / 8).max(MIN_WORDS), slots.max(words / 64));
        let (words, slots) = (words.next_power_of_two(), slots.max(MIN_SLOTS).next_power_of_two());
        let bytes = Directories::<E, M, T>::bytes(words) + Leaves::<E>::bytes(slots);
        if bytes > ASSURED_BYTES {
            // Replaced blocks count against the limit until they are freed, and a thread that only reads
            // may not collect its own garbage for a long time.
            collect_all();
        }
        let is_allowed = bytes <= ASSURED_BYTES.max(present)
            || bytes <= MAX_BYTES && BYTES_IN_USE.load(Relaxed) + bytes <= PROCESS_BYTES;
        is_allowed.then(|| {
            BYTES_IN_USE.fetch_add(bytes, Relaxed);
            let (leaves, directories) = (Leaves::new(slots), Directories::new(words));
            Block { leaves, is_full: AtomicBool::new(false), directories, bytes }
        })
    }

    /// A new block with the records and leaves that are still valid, and with room for a record of `words`
    /// and for another leaf.
    pub(super) fn renewed(&self, words: usize, keys: &Keys) -> Option<Self> {
        let directories = self.directories.live(keys);
        let mut moved: HashMap<_, _> = directories.iter().map(|&(_, from)| (from, from)).collect();
        let is_live = |end: &Leaf<E>| end.mark.holds() && moved.contains_key(&end.directory);
        let leaves = self.leaves.iter().filter(is_live).count();
        let live_words: usize = directories.iter().map(|(record, _)| record.header().words()).sum();
        let new = Block::with_room(live_words + words, leaves + 1, self.bytes)?;
        for (record, from) in directories {
            let (header, further) = (Header { ..*record.header() }, record.further_counters());
            // SAFETY: nobody else has the new block.
            moved.insert(from, unsafe {
                new.directories.append(&record.key(keys), keys, header, further)
            });
        }
        for end in self.leaves.iter().filter(|end| end.mark.holds()) {
            if let Some(&directory) = moved.get(&end.directory) {
                new.leaves.insert(Leaf { directory, ..end }, |_| false);
            }
        }
        Some(new)
    }
}
