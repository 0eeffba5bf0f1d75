//! Directories' records one after another, and an index of their positions.
//!
//! A record is written once, and published by the store of its index slot. Nothing is removed: an invalid
//! record stays until the live ones are copied elsewhere.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::PathKey;
use super::record::{Header, Record};
use crate::sync::hash::Keys;
use crate::sync::primitive::AtomicU32;
use crate::sync::versions::Counter;

/// An index slot is 0, or some bits of hash above a record's position in words.
const POSITION_BITS: u32 = 23;
/// Word 0 is unused, so that no record's index slot is 0.
const FIRST_POSITION: u32 = 1;

#[repr(C)]
pub(super) struct Directories<E, M, T> {
    /// Its length is a power of two, and it cannot fill up: it has a slot for every 8 words, and each
    /// record is longer than that.
    index: Box<[AtomicU32]>,
    words: Box<[UnsafeCell<MaybeUninit<u64>>]>,
    /// Keeps `end` out of the cache line that readers need.
    _gap: [u64; 7],
    /// Where the next record goes.
    end: AtomicU32,
    _records: PhantomData<fn(E, M) -> T>,
}

// SAFETY: one writer at a time appends to `words`, and readers read only what has been published.
unsafe impl<E, M, T: Sync> Sync for Directories<E, M, T> {}

/// Where a record starts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Position(pub(super) u32);

type Placed<'a, E, M, T> = (Record<'a, E, M, T>, Position);

impl<E, M, T: Copy> Directories<E, M, T> {
    /// `words` is a power of two.
    pub(super) fn new(words: usize) -> Self {
        const { assert!(size_of::<Header<E, M, T>>() > 8 * 8) };
        assert!(words.is_power_of_two() && (16..=1 << POSITION_BITS).contains(&words));
        Directories {
            index: (0..words / 8).map(|_| AtomicU32::new(0)).collect(),
            // SAFETY: a `MaybeUninit` needs no value.
            words: unsafe { Box::new_uninit_slice(words).assume_init() },
            _gap: [0; _],
            end: AtomicU32::new(FIRST_POSITION),
            _records: PhantomData,
        }
    }

    /// The bytes that `words` words and their index take.
    pub(super) fn bytes(words: usize) -> usize {
        words * 8 + words / 2
    }

    pub(super) fn has_room_for(&self, words: usize) -> bool {
        self.end.load(Relaxed) as usize + words <= self.words.len()
    }

    /// # Safety
    /// `position` is the start of a record in `self`, and writing that record happened before this call.
    #[inline(always)]
    pub(super) unsafe fn get(&self, position: Position) -> Record<'_, E, M, T> {
        // SAFETY: the caller's promise.
        unsafe { Record::at(NonNull::from(&*self.words).cast().add(position.0 as usize)) }
    }

    /// The latest record that has `key`, or else the slot that one would get.
    #[inline(always)]
    fn search(&self, key: &PathKey, hash: u64) -> (Option<Placed<'_, E, M, T>>, usize) {
        let mut slot = hash as usize;
        loop {
            slot &= self.index.len() - 1;
            // SAFETY: the index is not empty, and its length is a power of two.
            let value = unsafe { self.index.get_unchecked(slot) }.load(Acquire);
            if value == 0 {
                return (None, slot);
            }
            let position = Position(value ^ tag(hash));
            if position.0 >> POSITION_BITS == 0 {
                // SAFETY: the slot was stored after the record was written.
                let record = unsafe { self.get(position) };
                if record.has_key(key) {
                    return (Some((record, position)), slot);
                }
            }
            slot += 1;
        }
    }

    #[inline(always)]
    pub(super) fn find(&self, key: &PathKey, keys: &Keys) -> Option<Placed<'_, E, M, T>> {
        self.search(key, key.hash(keys)).0
    }

    /// Adds a record, which from now on is the one that `key` finds.
    ///
    /// # Safety
    /// Nobody else is appending.
    pub(super) unsafe fn append(
        &self,
        key: &PathKey,
        keys: &Keys,
        header: Header<E, M, T>,
        further: &[Counter],
    ) -> Position {
        let (hash, words, position) = (key.hash(keys), header.words(), self.end.load(Relaxed));
        assert!(self.has_room_for(words));
        // SAFETY: the record fits, as asserted, and no reader looks at its words before the stores below.
        unsafe {
            let start = NonNull::from(&*self.words).cast().add(position as usize);
            header.write(start, key.leading, further);
        }
        self.end.store(position + words as u32, Release);
        self.index[self.search(key, hash).1].store(tag(hash) | position, Release);
        Position(position)
    }

    /// The records that are still valid and have not been replaced, oldest first.
    pub(super) fn live(&self, keys: &Keys) -> Vec<(Record<'_, E, M, T>, Position)> {
        let (mut live, mut position) = (Vec::new(), Position(FIRST_POSITION));
        while position.0 < self.end.load(Acquire) {
            // SAFETY: records follow one another up to `end`.
            let record = unsafe { self.get(position) };
            let is_latest =
                || self.find(&record.key(keys), keys).is_some_and(|own| own.1 == position);
            if record.holds() && is_latest() {
                live.push((record, position));
            }
            position.0 += record.header().words() as u32;
        }
        live
    }
}

#[inline(always)]
fn tag(hash: u64) -> u32 {
    (hash >> 32) as u32 >> POSITION_BITS << POSITION_BITS
}
