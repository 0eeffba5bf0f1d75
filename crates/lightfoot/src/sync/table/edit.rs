//! Changing a table, under its owner's lock.

use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::block::{Block, FreeBlock, Header, Item};
use super::{EMPTY, Exclusive, Table, tag};
use crate::sync::deferred::Deferred;
use crate::sync::epoch::retire;
use crate::sync::primitive::AtomicU32;
use crate::sync::shared::{Anchor, Object, Ref};

const MIN_CAPACITY: u32 = if cfg!(loom) { 1 } else { 6 };

/// The one writer of a table. `rehash` gives the hash of an object that is in it.
pub(crate) struct Editor<'a, T: Object, H> {
    table: &'a Table<T>,
    rehash: H,
}

impl<T: Object> Table<T> {
    /// Every writer of this table must pass the guard of one and the same lock.
    #[inline]
    pub(crate) fn edit<'a, H: Fn(&T) -> u64>(
        &'a self,
        _lock: &'a impl Exclusive,
        rehash: H,
    ) -> Editor<'a, T, H> {
        Editor { table: self, rehash }
    }
}

/// Only the writer changes a header's counts, so this needs no locked instruction.
#[inline]
fn add(count: &AtomicU32, change: i32) {
    count.store(count.load(Relaxed).wrapping_add_signed(change), Release);
}

impl<T: Object> Block<'_, T> {
    #[inline]
    fn has_room(&self) -> bool {
        self.header.end.load(Relaxed) < self.header.capacity
            && self.header.filled.load(Relaxed) < (self.header.mask / 4 + 1) * 3
    }

    #[inline]
    fn push(&self, hash: u64, object: *mut crate::sync::Counted<T>, word: u64) {
        let (header, mask) = (self.header, self.header.mask);
        let position = header.end.load(Relaxed);
        let item = &self.items[position as usize];
        item.object.store(object, Release);
        item.word.store(word, Release);
        add(&header.end, 1);
        add(&header.live, 1);

        let mut slot = hash as usize & mask as usize;
        loop {
            match self.index[slot].load(Relaxed) {
                EMPTY => break add(&header.filled, 1),
                tombstone if tombstone == mask => break,
                _ => slot = (slot + 1) & mask as usize,
            }
        }
        self.index[slot].store(tag(hash, mask) | (position + 1), Release);
    }
}

impl<T: Object, H: Fn(&T) -> u64> Editor<'_, T, H> {
    #[inline]
    fn block(&self) -> Option<Block<'_, T>> {
        // SAFETY: only this writer replaces the block, in methods that take `&mut self`.
        NonNull::new(self.table.0.load(Relaxed)).map(|start| unsafe { Block::at(start) })
    }

    #[inline]
    fn locate(&self, hash: u64, object: Ref<'_, T>) -> Option<(Block<'_, T>, usize, &Item<T>)> {
        let block = self.block()?;
        let (slot, item) = block.probe(hash, |slot, item| {
            (item.object.load(Relaxed) == object.0.as_ptr()).then_some((slot, item))
        })?;
        Some((block, slot, item))
    }

    /// Adds an object that has no equal in the table. With no `word` it gets the next serial,
    /// which is above 2 and never given again.
    #[inline]
    pub(crate) fn insert(&mut self, hash: u64, object: Anchor<T>, word: Option<u64>) {
        if !self.block().is_some_and(|block| block.has_room()) {
            self.rebuild();
        }
        let block = self.block().expect("a rebuilt table has a block");
        let word = word.unwrap_or_else(|| {
            let serial = block.header.last_serial.load(Relaxed) + 1;
            block.header.last_serial.store(serial, Relaxed);
            serial
        });
        block.push(hash, object.into_raw(), word);
    }

    /// Puts `new` in the place of `old`, so that no reader finds neither. The word stays.
    ///
    /// # Panics
    /// If `old` is not in the table.
    #[inline]
    pub(crate) fn replace(&mut self, hash: u64, old: Ref<'_, T>, new: Anchor<T>) -> Anchor<T> {
        let (_, _, item) = self.locate(hash, old).expect("what is replaced is in the table");
        item.object.store(new.into_raw(), Release);
        // SAFETY: the item held this anchor, and no longer does.
        unsafe { Anchor::from_raw(old.0.as_ptr()) }.expect("a view is not null")
    }

    pub(crate) fn set_word(&mut self, hash: u64, object: Ref<'_, T>, word: u64) {
        if let Some((_, _, item)) = self.locate(hash, object) {
            item.word.store(word, Release);
        }
    }

    pub(crate) fn set_all_words(&mut self, word: u64) {
        for item in self.block().map_or(&[][..], |block| block.used_items()) {
            item.word.store(word, Release);
        }
    }

    #[inline]
    pub(crate) fn remove(&mut self, hash: u64, object: Ref<'_, T>) -> Option<Anchor<T>> {
        let (block, slot, item) = self.locate(hash, object)?;
        let header = block.header;
        item.object.store(ptr::null_mut(), Release);
        // No search needs to pass a slot that an empty one follows.
        if block.index[(slot + 1) & header.mask as usize].load(Relaxed) == EMPTY {
            block.index[slot].store(EMPTY, Release);
            add(&header.filled, -1);
        } else {
            block.index[slot].store(header.mask, Release);
        }
        add(&header.live, -1);
        let kept = block.used_items().iter().rposition(|item| !item.object.load(Relaxed).is_null());
        header.end.store(kept.map_or(0, |last| last as u32 + 1), Release);

        if header.capacity > 4 * (header.live.load(Relaxed) + MIN_CAPACITY) {
            self.rebuild();
        }
        // SAFETY: the item held this anchor, and no longer does.
        unsafe { Anchor::from_raw(object.0.as_ptr()) }
    }

    /// Empties the table into `removed`. Serials start again.
    pub(crate) fn drain_into(&mut self, removed: &mut Vec<Anchor<T>>) {
        let Some(block) = self.block() else { return };
        for item in block.used_items() {
            // SAFETY: the block is retired below, so each anchor is taken back once.
            removed.extend(unsafe { Anchor::from_raw(item.object.load(Relaxed)) });
        }
        self.publish(ptr::null_mut());
    }

    /// Moves the objects, in order, to a block with room for half as many again.
    #[cold]
    fn rebuild(&mut self) {
        let old = self.block();
        let (live, last_serial) = old.as_ref().map_or((0, 2), |old| {
            (old.header.live.load(Relaxed), old.header.last_serial.load(Relaxed))
        });
        let start = Header::allocate(live.saturating_add(live / 2) + MIN_CAPACITY, last_serial);
        // SAFETY: it was allocated just now.
        let new = unsafe { Block::at(start) };
        for item in old.map_or(&[][..], |old| old.used_items()) {
            if let Some(object) = NonNull::new(item.object.load(Relaxed)) {
                // SAFETY: the table holds it.
                let hash = (self.rehash)(unsafe { Ref::new(object) }.get());
                new.push(hash, object.as_ptr(), item.word.load(Relaxed));
            }
        }
        self.publish(start.as_ptr());
    }

    fn publish(&mut self, new: *mut Header<T>) {
        let old = self.block().map(|old| Header::<T>::layout(old.header.mask, old.header.capacity));
        let start = self.table.0.swap(new, Release);
        if let (Some(start), Some(layout)) = (NonNull::new(start), old) {
            // SAFETY: new readers find the new block, and a block is plain memory.
            retire(unsafe { Deferred::new::<FreeBlock, _>(start) }, layout.size());
        }
    }
}
