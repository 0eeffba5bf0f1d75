//! A hash table of objects with lock-free readers and one writer, which keeps insertion order.
//!
//! Items are kept in an array, oldest first. An open-addressed index maps hashes to positions. Each change
//! is published by one store; a full or sparse block is copied and retired. A reader finds every object
//! that is present throughout its search.
//!
//! The caller may give each object a *serial*, a number that rises in insertion order, and later resume an
//! iteration from it. A directory uses serials as its listing cookies.

mod block;
mod edit;
mod writer;

use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed};

pub(crate) use writer::LockProof;

use block::{Block, FreeBlock, Header, Item};
use writer::Writer;

use super::deferred::Work;
use super::epoch::Guard;
use super::prefetch::prefetch_to_write;
use super::primitive::AtomicPtr;
use super::shared::{Anchor, Object, Ref};

pub(crate) struct Table<T: Object> {
    block: AtomicPtr<Header<T>>,
    writer: Writer,
    _items: PhantomData<Anchor<T>>,
}

/// An index slot is `EMPTY`; or equal to `mask`, which is a tombstone; or else it has bits of the hash
/// above `mask`, and the item's position plus one within `mask`.
const EMPTY: u32 = 0;

#[inline]
fn tag(hash: u64, mask: u32) -> u32 {
    (hash >> 32) as u32 & !mask
}

impl<'a, T: Object> Block<'a, T> {
    /// Offers `accept` each item that may have `hash`, with its index slot.
    #[inline(always)]
    fn probe<R>(
        &self,
        hash: u64,
        mut accept: impl FnMut(usize, &'a Item<T>) -> Option<R>,
    ) -> Option<R> {
        let mask = self.header.mask;
        let tag = tag(hash, mask);
        let mut slot = hash as usize;
        // The writer keeps a quarter of the slots empty, so this ends.
        loop {
            slot &= mask as usize;
            let value = self.index[slot].load(Acquire);
            if value == EMPTY {
                return None;
            }
            // Another tag, or a tombstone, gives a position past the items.
            if let Some(item) = self.items.get((value ^ tag).wrapping_sub(1) as usize)
                && let Some(found) = accept(slot, item)
            {
                return Some(found);
            }
            slot += 1;
        }
    }

    fn used_items(&self) -> &'a [Item<T>] {
        &self.items[..self.header.end.load(Acquire) as usize]
    }
}

impl<T: Object> Item<T> {
    #[inline]
    fn read<'g>(&self, _guard: &'g Guard) -> Result<Ref<'g, T>, u64> {
        // SAFETY: the table held the object at some time in this read section, even if in a block that has
        // since been replaced.
        self.get().map(|object| unsafe { Ref::new(object) })
    }
}

impl<T: Object> Table<T> {
    #[inline]
    pub(crate) fn new() -> Table<T> {
        Table { block: AtomicPtr::new(ptr::null_mut()), writer: Writer::new(), _items: PhantomData }
    }

    #[inline]
    fn block<'g>(&'g self, _guard: &'g Guard) -> Option<Block<'g, T>> {
        // SAFETY: a block that is replaced is retired, so it outlasts the read section.
        NonNull::new(self.block.load(Acquire)).map(|start| unsafe { Block::at(start) })
    }

    /// The object with `hash` that `matches`.
    #[inline(always)]
    pub(crate) fn find<'g>(
        &'g self,
        hash: u64,
        guard: &'g Guard,
        mut matches: impl FnMut(&'g T) -> bool,
    ) -> Option<Ref<'g, T>> {
        self.block(guard)?.probe(
            hash,
            #[inline(always)]
            |_, item| {
                let object = item.read(guard).ok()?;
                matches(object.get()).then_some(object)
            },
        )
    }

    /// Prefetches the header, which every change writes.
    #[inline(always)]
    pub(crate) fn expect_change(&self) {
        let header = self.block.load(Relaxed);
        prefetch_to_write(header);
        prefetch_to_write(header.wrapping_add(1).wrapping_byte_sub(1));
    }

    /// Prefetches the position that the next insertion writes.
    #[inline(always)]
    pub(crate) fn expect_insertion(&self, guard: &Guard) {
        if let Some(block) = self.block(guard) {
            prefetch_to_write(block.used_items().as_ptr_range().end);
        }
    }

    pub(crate) fn len(&self, guard: &Guard) -> usize {
        self.block(guard).map_or(0, |block| block.header.live.load(Relaxed) as usize)
    }

    /// Whether the table has a block. If not it is empty, but it may be empty even so. This needs no read
    /// section.
    #[inline]
    pub(crate) fn has_storage(&self) -> bool {
        !self.block.load(Acquire).is_null()
    }

    pub(crate) fn is_empty(&self, guard: &Guard) -> bool {
        self.len(guard) == 0
    }

    /// Every object, oldest first.
    pub(crate) fn iter<'g>(
        &'g self,
        guard: &'g Guard,
    ) -> impl Iterator<Item = Ref<'g, T>> + use<'g, T> {
        let items = self.block(guard).map_or(&[][..], |block| block.used_items());
        items.iter().filter_map(move |item| item.read(guard).ok())
    }

    /// The highest serial that [`Editor::next_serial`](edit::Editor::next_serial) has given.
    pub(crate) fn last_serial(&self, guard: &Guard) -> u64 {
        self.block(guard).map_or(0, |block| block.header.last_serial.load(Relaxed))
    }

    /// For a table whose objects keep their serials: those below `serial`, newest first.
    pub(crate) fn iter_below<'g, S: Fn(&T) -> u64>(
        &'g self,
        mut serial: u64,
        serial_of: S,
        guard: &'g Guard,
    ) -> impl Iterator<Item = (Ref<'g, T>, u64)> + use<'g, T, S> {
        let items = self.block(guard).map_or(&[][..], |block| block.used_items());
        // Removed items keep their serials. A position is reused, with a higher one, only when no item
        // follows it, so the search cannot pass over an item that stays.
        let end = items.partition_point(|item| {
            item.read(guard).map_or_else(|former| former, |object| serial_of(&object)) < serial
        });
        items[..end].iter().rev().filter_map(move |item| {
            let found = item.read(guard).ok().map(|object| (object, serial_of(&object)));
            let found = found.filter(|found| found.1 < serial)?;
            serial = found.1;
            Some(found)
        })
    }
}

impl<T: Object> Drop for Table<T> {
    #[inline]
    fn drop(&mut self) {
        if let Some(start) = NonNull::new(self.block.load(Relaxed)) {
            // SAFETY: no reader can see a table that is being dropped, and each item's anchor is
            // taken back once.
            unsafe {
                for object in Block::at(start).used_items().iter().flat_map(Item::get) {
                    drop(Anchor::from_raw(object.as_ptr()));
                }
                FreeBlock::run(start);
            }
        }
    }
}
