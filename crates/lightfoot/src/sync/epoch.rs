//! Deferred freeing by epochs, which is this library's RCU.
//!
//! A reader announces the present epoch in its thread's record, and does nothing else: it never advances
//! the epoch and never frees. A writer *retires* the objects that it has unlinked into a batch, seals the
//! batch by advancing the epoch, and frees the batches that are older than every announcement.

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::mem;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

use super::SpinLock;
use super::deferred::Deferred;
use super::primitive::{AtomicBool, AtomicU64, Padded, fence, global};
use super::threads::{self, ThreadRecord};

/// A batch is sealed at this many bytes. Larger ones would read other threads' records less often,
/// but hand the allocator colder memory.
const BATCH_BYTES: usize = if cfg!(loom) { 1 } else { 16 << 10 };
/// The low bits of an announcement count the thread's live [`Guard`]s. With none, the thread is in no
/// read section, whatever the other bits say.
const GUARDS: u64 = (1 << 12) - 1;
const ONE_EPOCH: u64 = GUARDS + 1;

global!(EPOCH: Padded<AtomicU64> = Padded(AtomicU64::new(0)));

/// The reclaimer's part of a thread's record.
pub(super) struct Reader {
    /// The epoch in which the thread's read section began, plus the number of its live guards.
    announced: Padded<AtomicU64>,
    /// Whether there is more to do when the read section ends: run postponed work, or give a borrowed
    /// record back.
    needs_cleanup: AtomicBool,
    bag: SpinLock<Bag>,
}

/// A thread's garbage.
#[derive(Default)]
struct Bag {
    open: Vec<Deferred>,
    open_bytes: usize,
    /// Batches that wait for readers, oldest first, each with the epoch in which it was sealed.
    sealed: VecDeque<(u64, Vec<Deferred>)>,
    /// An emptied batch, kept for its capacity.
    spare: Vec<Deferred>,
    /// Work that waits for the end of the thread's read section.
    postponed: Vec<Deferred>,
}

/// A read section: nothing that is reachable while it lasts is freed before it ends.
///
/// A thread may have several guards, and drop them in any order; the section ends with the last. A section
/// never waits long or runs a back end's code. So if an object's last reference is dropped inside one, the
/// object is finalized only when the section ends.
pub(crate) struct Guard {
    record: &'static ThreadRecord,
    _on_this_thread: PhantomData<*const ()>,
}

/// Enters a read section, as `rcu_read_lock` does.
#[inline(always)]
pub(crate) fn pin() -> Guard {
    let record = ThreadRecord::for_section();
    let announced = &record.reader.announced;
    let before = announced.load(Relaxed);
    if before & GUARDS == 0 {
        // Acquire: a reader that announces an epoch sees every unlinking sealed before it.
        let announcement = EPOCH.load(Acquire) + 1;
        // The barrier pairs with the one in `oldest_announcement`: either the writer sees this
        // announcement, or this reader sees what the writer unlinked.
        if cfg!(all(target_arch = "x86_64", not(loom), not(miri))) {
            // Here a locked instruction is a full barrier, and cheaper than a store and a fence.
            announced.swap(announcement, SeqCst);
            std::sync::atomic::compiler_fence(SeqCst);
        } else {
            announced.store(announcement, Release);
            fence(SeqCst);
        }
    } else if before & GUARDS == GUARDS {
        // Only leaked guards get here. One more would wrap the count, and end the section.
        std::process::abort();
    } else {
        announced.store(before + 1, Release);
    }
    Guard { record, _on_this_thread: PhantomData }
}

impl Drop for Guard {
    #[inline(always)]
    fn drop(&mut self) {
        let reader = &self.record.reader;
        reader.announced.store(reader.announced.load(Relaxed) - 1, Release);
        if reader.needs_cleanup.load(Relaxed) {
            clean_up(self.record);
        }
    }
}

#[cold]
fn clean_up(record: &ThreadRecord) {
    let reader = &record.reader;
    if reader.is_reading() {
        return;
    }
    reader.needs_cleanup.store(record.is_borrowed(), Relaxed);
    let postponed = mem::take(&mut reader.bag.lock().postponed);
    record.give_back_if_unused();
    postponed.into_iter().for_each(Deferred::run);
}

/// Runs `work` now, or if the thread is in a read section, as soon as that ends.
#[inline(always)]
pub(super) fn outside_read_section(work: impl Fn() -> Deferred) {
    match ThreadRecord::own() {
        Some(record) if record.reader.is_reading() => record.reader.postpone(work()),
        _ => work().run(),
    }
}

/// Runs `garbage`, which frees about `bytes` bytes, some time after every present read section has ended,
/// as `call_rcu` does.
#[inline(always)]
pub(super) fn retire(garbage: Deferred, bytes: usize) {
    let reader = &ThreadRecord::any().reader;
    let mut bag = reader.bag.lock();
    bag.open.push(garbage);
    bag.open_bytes += bytes;
    if bag.open_bytes >= BATCH_BYTES {
        drop(bag);
        reader.collect();
    }
}

impl Reader {
    pub(super) fn new() -> Reader {
        Reader {
            announced: Padded(AtomicU64::new(0)),
            needs_cleanup: AtomicBool::new(false),
            bag: SpinLock::new(Bag::default()),
        }
    }

    /// Whether the thread is in a read section. Only the record's own thread gets a certain answer.
    #[inline(always)]
    pub(super) fn is_reading(&self) -> bool {
        self.announced.load(Relaxed) & GUARDS != 0
    }

    pub(super) fn ask_for_cleanup(&self) {
        self.needs_cleanup.store(true, Relaxed);
    }

    #[cold]
    fn postpone(&self, work: Deferred) {
        self.bag.lock().postponed.push(work);
        self.ask_for_cleanup();
    }

    /// Ends the read section of a thread that a fork has left behind. Its garbage is freed as usual. The
    /// objects that it was about to finalize are leaked, as they may belong to the parent's back ends.
    ///
    /// # Safety
    /// The record's thread no longer exists.
    #[cfg(all(unix, not(loom)))]
    pub(super) unsafe fn abandon(&self) {
        self.announced.store(0, Release);
        self.bag.lock().postponed.clear();
    }

    /// Seals the open batch and frees those that no reader can see. Returns whether it freed any.
    #[cold]
    pub(super) fn collect(&self) -> bool {
        let mut bag = self.bag.lock();
        if !bag.open.is_empty() {
            let spare = mem::take(&mut bag.spare);
            let batch = mem::replace(&mut bag.open, spare);
            bag.open_bytes = 0;
            bag.sealed.push_back((EPOCH.fetch_add(ONE_EPOCH, AcqRel), batch));
        }
        // Batches that are sealed after this point are not covered by the scan below.
        let Some(&(newest, _)) = bag.sealed.back() else { return false };
        drop(bag);

        let limit = oldest_announcement().min(newest + ONE_EPOCH);
        let mut freed = false;
        loop {
            let due = self.bag.lock().sealed.pop_front_if(|(epoch, _)| *epoch < limit);
            let Some((_, mut batch)) = due else { return freed };
            // The bag is unlocked, because freeing one object may retire another.
            batch.drain(..).for_each(Deferred::run);
            self.bag.lock().spare = batch;
            freed = true;
        }
    }
}

/// The epoch of the oldest read section, or `u64::MAX` if there is none.
fn oldest_announcement() -> u64 {
    fence(SeqCst);
    let all = threads::all().map(|record| record.reader.announced.load(Acquire));
    all.filter(|word| word & GUARDS != 0).min().map_or(u64::MAX, |word| word & !GUARDS)
}

/// Waits until every present read section has ended, as `synchronize_rcu` does. Only a filesystem's first
/// watch calls it, and an unmount without [`Idea::DeferredFreeing`](super::Idea).
pub(crate) fn wait_for_readers() {
    let ended = EPOCH.fetch_add(ONE_EPOCH, AcqRel);
    while oldest_announcement() <= ended {
        std::thread::yield_now();
    }
}

/// Frees the garbage of all threads, except what a running call may still be reading.
pub(crate) fn reclaim() {
    // Freeing an object may retire its parts, a few levels deep.
    for _ in 0..4 {
        if !collect_all() {
            break;
        }
    }
}

/// Frees what any thread has retired and no reader can see. Returns whether there was any.
pub(super) fn collect_all() -> bool {
    threads::all().fold(false, |freed, record| record.reader.collect() | freed)
}
