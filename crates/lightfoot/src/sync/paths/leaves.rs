//! An open-addressed table from the hashes of whole paths to the entries that they end at.
//!
//! It keeps no bytes of a path: the directory's record has all but the last name, and the entry has
//! that. So a lookup reads one slot, and can then fetch everything else at once.

use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::directories::Position;
use crate::sync::primitive::{AtomicPtr, AtomicU32, AtomicU64};
use crate::sync::shared::Counted;
use crate::sync::versioned::VersionTag;

#[repr(C)]
pub(super) struct Leaves<E> {
    filled: AtomicU32,
    /// Keeps `filled` out of the cache line that readers need.
    _gap: [u64; 7],
    /// Its length is a power of two, and a quarter of it stays empty.
    slots: Box<[Bucket<E>]>,
}

/// One slot of the table. It holds a [`Leaf`] as atomics, so that readers can race with the writer.
#[repr(C, align(32))]
pub(super) struct Bucket<E> {
    /// The path's hash, and its directory's position. This is 0 while the slot is empty.
    head: AtomicU64,
    /// The entry's version. It is `VOID` while the other fields are being written, so it also serves as
    /// their sequence count.
    mark: AtomicU64,
    entry: AtomicPtr<Counted<E>>,
    hint: AtomicU64,
}

/// The record of one whole path: a copy of a [`Bucket`]'s contents.
pub(super) struct Leaf<E> {
    pub(super) hash: u32,
    pub(super) directory: Position,
    /// The version of `entry`. Unless it still holds, the entry may have been freed.
    pub(super) mark: VersionTag,
    pub(super) entry: NonNull<Counted<E>>,
    /// The address of something else that a lookup will need. It is only prefetched, never dereferenced.
    pub(super) hint: u64,
}

impl<E> Bucket<E> {
    /// `None` if it is empty or being written.
    #[inline(always)]
    pub(super) fn read(&self) -> Option<Leaf<E>> {
        let mark = self.mark.load(Acquire);
        let (head, entry) = (self.head.load(Acquire), self.entry.load(Acquire));
        let (hash, directory, hint) =
            (head as u32, Position((head >> 32) as u32), self.hint.load(Relaxed));
        let end =
            Leaf { hash, directory, mark: VersionTag(mark), entry: NonNull::new(entry)?, hint };
        (self.mark.load(Relaxed) == mark).then_some(end)
    }

    fn write(&self, end: Leaf<E>) {
        // A reader that sees the new `entry` or `head` also sees that `mark` has changed, and discards its
        // copy.
        self.mark.store(VersionTag::VOID.0, Relaxed);
        self.hint.store(end.hint, Relaxed);
        self.entry.store(end.entry.as_ptr(), Release);
        self.head.store(u64::from(end.directory.0) << 32 | u64::from(end.hash), Release);
        self.mark.store(end.mark.0, Release);
    }
}

impl<E> Leaves<E> {
    /// `slots` is a power of two.
    pub(super) fn new(slots: usize) -> Leaves<E> {
        assert!(slots.is_power_of_two());
        let empty = |_| Bucket {
            head: AtomicU64::new(0),
            mark: AtomicU64::new(VersionTag::VOID.0),
            entry: AtomicPtr::new(ptr::null_mut()),
            hint: AtomicU64::new(0),
        };
        let mut all = Vec::with_capacity(slots);
        ask_for_huge_pages(all.spare_capacity_mut());
        all.extend((0..slots).map(empty));
        Leaves { filled: AtomicU32::new(0), _gap: [0; _], slots: all.into() }
    }

    /// The bytes that a table of `slots` slots takes.
    pub(super) fn bytes(slots: usize) -> usize {
        slots * size_of::<Bucket<E>>()
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn has_room(&self) -> bool {
        (self.filled.load(Relaxed) as usize + 1) * 4 <= self.slots.len() * 3
    }

    /// Offers `accept` each slot that has `hash`. If it takes none, returns the empty one after them.
    #[inline(always)]
    pub(super) fn search<'a, R>(
        &'a self,
        hash: u32,
        mut accept: impl FnMut(&'a Bucket<E>) -> Option<R>,
    ) -> Result<R, &'a Bucket<E>> {
        let mut at = hash as usize;
        loop {
            at &= self.slots.len() - 1;
            // SAFETY: there are slots, and their number is a power of two.
            let slot = unsafe { self.slots.get_unchecked(at) };
            let head = slot.head.load(Acquire);
            if head == 0 {
                return Err(slot);
            }
            if head as u32 == hash
                && let Some(found) = accept(slot)
            {
                return Ok(found);
            }
            at += 1;
        }
    }

    /// Stores the leaf `end` over one that has the same hash and for which `is_replaced` is true, or else
    /// in an empty slot. Only one thread at a time may do this.
    pub(super) fn insert(&self, end: Leaf<E>, is_replaced: impl Fn(Leaf<E>) -> bool) {
        assert!(self.has_room());
        let replaced =
            self.search(end.hash, |slot| slot.read().is_some_and(&is_replaced).then_some(slot));
        self.filled.store(self.filled.load(Relaxed) + u32::from(replaced.is_err()), Relaxed);
        replaced.unwrap_or_else(|empty| empty).write(end);
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Leaf<E>> {
        self.slots.iter().filter_map(Bucket::read)
    }
}

/// Each lookup reads a slot at random, and in a large table would otherwise miss the TLB too.
fn ask_for_huge_pages<T>(_memory: &mut [T]) {
    #[cfg(all(target_os = "linux", not(loom), not(miri)))]
    {
        const HUGE_PAGE: usize = 2 << 20;
        let start = _memory.as_mut_ptr().cast::<u8>();
        let lead = start.align_offset(HUGE_PAGE);
        let len = size_of_val(_memory).saturating_sub(lead) / HUGE_PAGE * HUGE_PAGE;
        if len > 0 {
            // SAFETY: the range lies within the memory, and the advice changes none of its contents.
            unsafe { libc::madvise(start.add(lead).cast(), len, libc::MADV_HUGEPAGE) };
        }
    }
}
