//! Which directories have hash tables, within a cap on their memory.
//!
//! A table stands in a slot with a lock of its own. Users hold that for as long as they use the
//! table, and recycling only ever tries it, so it neither frees a table under a user nor waits for
//! one. A table pays for itself until it is dropped, however that comes about.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};

use lightfoot::Result;
use parking_lot::{MappedRwLockReadGuard, Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::Directory;
use super::table::Table;
use crate::nodes::Node;

/// Smaller directories are scanned, as on FreeBSD.
const MIN_SIZE: u64 = 2560;

pub(crate) struct Dirhash {
    cap: usize,
    used: Arc<AtomicUsize>,
    /// Oldest first. Only building a table comes here.
    slots: Mutex<VecDeque<Weak<HashSlot>>>,
}

#[derive(Default)]
pub(crate) struct HashSlot {
    table: RwLock<Option<Table>>,
    is_used: AtomicBool,
    /// It is in the queue. Changed under that lock.
    is_queued: AtomicBool,
}

/// A share of the cap.
pub(super) struct Charge(usize, Arc<AtomicUsize>);

impl Drop for Charge {
    fn drop(&mut self) {
        self.1.fetch_sub(self.0, Relaxed);
    }
}

impl Dirhash {
    pub(crate) fn new(cap: usize) -> Dirhash {
        Dirhash { cap, used: Arc::default(), slots: Mutex::default() }
    }

    pub(crate) fn used(&self) -> Arc<AtomicUsize> {
        Arc::clone(&self.used)
    }

    /// Makes room for a table in `slot`, from those that were not used since they were last passed.
    fn charge(&self, slot: &Arc<HashSlot>, bytes: usize) -> Option<Charge> {
        let mut slots = self.slots.lock();
        let has_room = || self.used.load(Relaxed) + bytes <= self.cap;
        for _ in (0..2 * slots.len()).take_while(|_| !has_room()) {
            let Some(other) = slots.pop_front().and_then(|other| other.upgrade()) else { continue };
            let idle =
                (!other.is_used.swap(false, Relaxed)).then(|| other.table.try_write()).flatten();
            if let Some(mut table) = idle {
                *table = None;
                other.is_queued.store(false, Relaxed);
            } else {
                slots.push_back(Arc::downgrade(&other));
            }
        }
        has_room().then(|| {
            if slots.len() == slots.capacity() {
                slots.retain(|slot| slot.strong_count() > 0);
            }
            slots.extend((!slot.is_queued.swap(true, Relaxed)).then(|| Arc::downgrade(slot)));
            self.used.fetch_add(bytes, Relaxed);
            Charge(bytes, self.used())
        })
    }
}

impl HashSlot {
    /// Keeps the table, if there is one, in step with its directory, which now has `size`.
    pub(super) fn update(&self, size: u64, change: impl FnOnce(&mut Table)) {
        let mut table = self.table.write();
        table.as_mut().map(change);
        table.take_if(|table| table.is_outgrown(size));
    }
}

impl Directory<'_> {
    /// The directory's table, built if need be. `None` if it is small, or there is no room.
    pub(super) fn hashed<'n>(
        self,
        node: &'n Node,
    ) -> Result<Option<MappedRwLockReadGuard<'n, Table>>> {
        let (size, bytes) = (self.inode.size(), Table::bytes_for(self.inode.size()));
        if size < MIN_SIZE || node.hash.get().is_none() && bytes > self.volume.dirhash.cap {
            return Ok(None);
        }
        let slot = node.hash.get_or_init(Arc::default);
        if !slot.is_used.load(Relaxed) {
            slot.is_used.store(true, Relaxed);
        }
        if let Ok(table) = RwLockReadGuard::try_map(slot.table.read(), Option::as_ref) {
            return Ok(Some(table));
        }
        if bytes > self.volume.dirhash.cap {
            return Ok(None);
        }
        let mut table = slot.table.write();
        if table.is_none() {
            *table = self
                .volume
                .dirhash
                .charge(slot, bytes)
                .map(|charge| self.build(charge))
                .transpose()?;
        }
        Ok(RwLockReadGuard::try_map(RwLockWriteGuard::downgrade(table), Option::as_ref).ok())
    }

    fn build(self, charge: Charge) -> Result<Table> {
        let (mut table, mut room) = (Table::new(self.inode.size(), charge), 0);
        self.scan(0, |chunk, entry| {
            if entry.is_name() {
                table.insert(entry.name, chunk + entry.offset as u64);
            }
            room = if entry.offset == 0 { 0 } else { room };
            if entry.slack() > room {
                table.set_room(chunk, room, entry.slack());
                room = entry.slack();
            }
            ControlFlow::<()>::Continue(())
        })?;
        Ok(table)
    }
}
