//! Changing a table, under its owner's lock.

use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::block::{Block, FreeBlock, Header, Item};
use super::writer::{LockProof, Turn, Writer};
use super::{EMPTY, Table, tag};
use crate::sync::deferred::Deferred;
use crate::sync::epoch::retire;
use crate::sync::primitive::AtomicU32;
use crate::sync::shared::{Anchor, Object, Ref};

const MIN_CAPACITY: u32 = if cfg!(loom) { 1 } else { 3 };

/// The one writer of a table. `rehash` gives the hash of an object that is in it.
pub(crate) struct Editor<'a, T: Object, H> {
    table: &'a Table<T>,
    rehash: H,
    _turn: Option<Turn<'a>>,
}

impl<T: Object> Table<T> {
    /// Starts changing the table. The lock that the first call passes becomes the table's lock.
    ///
    /// # Panics
    /// If `lock` is any other, or the table already has an editor.
    #[inline(always)]
    pub(crate) fn edit<'a, H: Fn(&T) -> u64>(
        &'a self,
        lock: LockProof<'a>,
        rehash: H,
    ) -> Editor<'a, T, H> {
        Editor { table: self, rehash, _turn: Some(self.writer.begin(lock)) }
    }

    /// Lets another lock become the table's. A table that is moved together with its lock needs this, since
    /// the lock's address changes.
    pub(crate) fn forget_lock(&mut self) {
        self.writer = Writer::new();
    }

    /// For a table that is not shared yet, and so needs no lock.
    pub(crate) fn edit_unshared<H: Fn(&T) -> u64>(&mut self, rehash: H) -> Editor<'_, T, H> {
        Editor { table: self, rehash, _turn: None }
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
    fn push(&self, hash: u64, object: *mut crate::sync::Counted<T>) {
        let (header, mask) = (self.header, self.header.mask);
        let position = header.end.load(Relaxed);
        self.items[position as usize].set(object);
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
        NonNull::new(self.table.block.load(Relaxed)).map(|start| unsafe { Block::at(start) })
    }

    #[inline]
    fn locate(&self, hash: u64, object: Ref<'_, T>) -> Option<(Block<'_, T>, usize, &Item<T>)> {
        let block = self.block()?;
        let (slot, item) =
            block.probe(hash, |slot, item| (item.get() == Ok(object.0)).then_some((slot, item)))?;
        Some((block, slot, item))
    }

    #[inline(always)]
    fn with_room(&mut self) -> Block<'_, T> {
        if !self.block().is_some_and(|block| block.has_room()) {
            self.rebuild();
        }
        self.block().expect("a rebuilt table has a block")
    }

    /// The serial for an object that is about to be inserted. `next` is given the last serial, which is 2
    /// in a new table, and returns a higher one.
    #[inline]
    pub(crate) fn next_serial(&mut self, next: impl FnOnce(u64) -> u64) -> u64 {
        let last = &self.with_room().header.last_serial;
        let serial = next(last.load(Relaxed));
        last.store(serial, Relaxed);
        serial
    }

    /// Adds an object that has no equal in the table.
    #[inline]
    pub(crate) fn insert(&mut self, hash: u64, object: Anchor<T>) {
        self.with_room().push(hash, object.into_raw());
    }

    /// Puts `new` in the place of `old`, so that no reader finds neither.
    ///
    /// # Panics
    /// If `old` is not in the table.
    #[inline]
    pub(crate) fn replace(&mut self, hash: u64, old: Ref<'_, T>, new: Anchor<T>) -> Anchor<T> {
        let (_, _, item) = self.locate(hash, old).expect("what is replaced is in the table");
        item.set(new.into_raw());
        // SAFETY: the item held this anchor, and no longer does.
        unsafe { Anchor::from_raw(old.0.as_ptr()) }.expect("a view is not null")
    }

    #[inline]
    pub(crate) fn remove(&mut self, hash: u64, object: Ref<'_, T>) -> Option<Anchor<T>> {
        self.remove_numbered(hash, object, 0)
    }

    /// Removes an object. Its position keeps its `serial`, so that [`Table::iter_below`] can still search
    /// by serial.
    #[inline]
    pub(crate) fn remove_numbered(
        &mut self,
        hash: u64,
        object: Ref<'_, T>,
        serial: u64,
    ) -> Option<Anchor<T>> {
        let (block, slot, item) = self.locate(hash, object)?;
        let header = block.header;
        item.clear(serial);
        // If the next slot is empty, no search has to get past this one, so it needs no tombstone.
        if block.index[(slot + 1) & header.mask as usize].load(Relaxed) == EMPTY {
            block.index[slot].store(EMPTY, Release);
            add(&header.filled, -1);
        } else {
            block.index[slot].store(header.mask, Release);
        }
        add(&header.live, -1);
        let kept = block.used_items().iter().rposition(|item| item.get().is_ok());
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
        for object in block.used_items().iter().flat_map(Item::get) {
            // SAFETY: the block is retired below, so each anchor is taken back once.
            removed.extend(unsafe { Anchor::from_raw(object.as_ptr()) });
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
        for object in old.map_or(&[][..], |old| old.used_items()).iter().flat_map(Item::get) {
            // SAFETY: the table holds it.
            new.push((self.rehash)(unsafe { Ref::new(object) }.get()), object.as_ptr());
        }
        self.publish(start.as_ptr());
    }

    fn publish(&mut self, new: *mut Header<T>) {
        let old = self.block().map(|old| Header::<T>::layout(old.header.mask, old.header.capacity));
        let start = self.table.block.swap(new, Release);
        if let (Some(start), Some(layout)) = (NonNull::new(start), old) {
            // SAFETY: new readers find the new block, and a block is plain memory.
            retire(unsafe { Deferred::new::<FreeBlock, _>(start) }, layout.size());
        }
    }
}
