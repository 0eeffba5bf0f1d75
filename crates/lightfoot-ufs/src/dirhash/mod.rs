//! Hash tables for large directories, like FreeBSD's dirhash, within a cap on their total memory.
//!
//! Each table has its own lock, which a user holds for as long as it uses the table. Eviction only
//! ever tries that lock, so it neither frees a table that is in use nor waits for one. A table
//! holds a [`Charge`] for its memory, which is returned however the table is dropped.

mod table;

use crate::lock::{Mutex, RwLock};
use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};

pub(crate) use table::{Charge, Table};

const DEFAULT_CAP: usize = 16 << 20;
/// A cap that the user has not set grows to hold so many of the largest table. With fewer, moving names between two
/// large directories would build a table for each name.
const LARGEST_TABLES: usize = 4;

pub(crate) struct Dirhash {
    cap: AtomicUsize,
    is_cap_fixed: bool,
    used: Arc<AtomicUsize>,
    /// The eviction queue, oldest first. It is locked only to build a table.
    queue: Mutex<VecDeque<Weak<DirhashEntry>>>,
}

/// Where one directory's table is kept, while it has one.
#[derive(Default)]
pub(crate) struct DirhashEntry {
    pub(crate) table: RwLock<Option<Table>>,
    /// The table has been used since eviction last passed it.
    pub(crate) is_used: AtomicBool,
    /// The entry is in the eviction queue. This changes only under the queue's lock.
    is_queued: AtomicBool,
}

impl Dirhash {
    pub(crate) fn new(cap: Option<usize>) -> Dirhash {
        let (is_cap_fixed, cap) = (cap.is_some(), cap.unwrap_or(DEFAULT_CAP).into());
        Dirhash { cap, is_cap_fixed, used: Arc::default(), queue: Mutex::default() }
    }

    /// Whether there could ever be room for a table of `bytes`.
    pub(crate) fn admits(&self, bytes: usize) -> bool {
        !self.is_cap_fixed || self.is_within_cap(bytes)
    }

    pub(crate) fn is_within_cap(&self, bytes: usize) -> bool {
        bytes <= self.cap.load(Relaxed)
    }

    pub(crate) fn used(&self) -> Arc<AtomicUsize> {
        Arc::clone(&self.used)
    }

    /// Reserves `bytes` for a table in `entry`, evicting other tables by second chance.
    pub(crate) fn charge(&self, entry: &Arc<DirhashEntry>, bytes: usize) -> Option<Charge> {
        let mut queue = self.queue.lock();
        if !self.is_cap_fixed {
            self.cap.fetch_max(bytes.saturating_mul(LARGEST_TABLES), Relaxed);
        }
        let has_room = || self.used.load(Relaxed) + bytes <= self.cap.load(Relaxed);
        for _ in (0..2 * queue.len()).take_while(|_| !has_room()) {
            let Some(other) = queue.pop_front().and_then(|other| other.upgrade()) else { continue };
            let idle =
                (!other.is_used.swap(false, Relaxed)).then(|| other.table.try_write()).flatten();
            if let Some(mut table) = idle {
                *table = None;
                other.is_queued.store(false, Relaxed);
            } else {
                queue.push_back(Arc::downgrade(&other));
            }
        }
        has_room().then(|| {
            if queue.len() == queue.capacity() {
                queue.retain(|entry| entry.strong_count() > 0);
            }
            queue.extend((!entry.is_queued.swap(true, Relaxed)).then(|| Arc::downgrade(entry)));
            self.used.fetch_add(bytes, Relaxed);
            Charge(bytes, self.used())
        })
    }
}

impl DirhashEntry {
    /// Applies a change of the directory, whose size is now `size`, to its table if it has one. An
    /// outgrown table is dropped, and the next lookup builds a larger one.
    pub(crate) fn update(&self, size: u64, change: impl FnOnce(&mut Table)) {
        let mut table = self.table.write();
        table.as_mut().map(change);
        table.take_if(|table| table.is_outgrown(size));
    }
}
