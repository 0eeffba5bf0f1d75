//! A record for each thread that uses the library, where other threads can see what it is doing.
//!
//! Records are never freed. When a thread ends, the next new thread takes its record over. A thread whose
//! thread-locals are already being destroyed cannot be told when it ends, so it *borrows* a record instead,
//! and gives it back as soon as it is in neither a read section nor a critical section.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

use super::epoch::Reader;
use super::primitive::{AtomicBool, AtomicPtr, Padded, global, thread_local};

/// In [`ThreadRecord::uses`]: the record stays with its thread until the thread ends.
const OWNED: u64 = 1 << 63;

global! {
    /// The newest record. Each record points to the one before it.
    NEWEST: AtomicPtr<ThreadRecord> = AtomicPtr::new(ptr::null_mut())
}

/// One thread's state: its critical sections, its read section and its garbage.
pub(super) struct ThreadRecord {
    /// `OWNED`, and the counts of the [critical sections](super::critical) that the thread is in. Only the
    /// thread itself writes it. Only a fork reads it from another thread, so the loom models leave it out.
    pub(super) uses: Padded<std::sync::atomic::AtomicU64>,
    pub(super) reader: Reader,
    pub(super) index: usize,
    is_taken: AtomicBool,
    older: Option<&'static ThreadRecord>,
}

#[cfg(not(loom))]
thread_local! {
    // With no destructor, this one costs a single load, and outlives every other thread-local.
    static OWN: Cell<Option<&'static ThreadRecord>> = const { Cell::new(None) };
    static AT_EXIT: AtExit = const { AtExit };
}

#[cfg(loom)]
thread_local! {
    static OWN: Cell<Option<&'static ThreadRecord>> = Cell::new(None);
}

/// Gives the thread's record back when the thread ends.
#[cfg(not(loom))]
struct AtExit;

#[cfg(not(loom))]
impl Drop for AtExit {
    fn drop(&mut self) {
        if let Some(record) = ThreadRecord::own() {
            record.reader.collect();
            // Another thread-local may still hold a guard, so from now on the record is borrowed.
            record.uses.store(record.uses.load(Relaxed) & !OWNED, Relaxed);
            record.reader.ask_for_cleanup();
            record.give_back_if_unused();
        }
    }
}

impl ThreadRecord {
    /// The calling thread's record, if it has one just now.
    #[inline(always)]
    pub(super) fn own() -> Option<&'static ThreadRecord> {
        OWN.with(Cell::get)
    }

    /// The calling thread's record. The caller enters a section next, whose end gives a borrowed
    /// record back.
    #[inline(always)]
    pub(super) fn for_section() -> &'static ThreadRecord {
        ThreadRecord::own().unwrap_or_else(ThreadRecord::take)
    }

    /// The calling thread's record, or if the thread is ending, one that it has already given back. So use
    /// it only for what any thread may do: leaving garbage, or reading its index.
    #[inline(always)]
    pub(super) fn any() -> &'static ThreadRecord {
        ThreadRecord::own().unwrap_or_else(ThreadRecord::take_briefly)
    }

    #[cold]
    fn take_briefly() -> &'static ThreadRecord {
        let record = ThreadRecord::take();
        record.give_back_if_unused();
        record
    }

    #[cold]
    fn take() -> &'static ThreadRecord {
        let is_won = |record: &&ThreadRecord| {
            !record.is_taken.load(Relaxed) && !record.is_taken.swap(true, Acquire)
        };
        let record = all().find(is_won).unwrap_or_else(ThreadRecord::add);
        // Either a thread that is about to fork sees this record taken, or this thread sees the fork.
        std::sync::atomic::fence(SeqCst);
        #[cfg(not(loom))]
        let is_ending = AT_EXIT.try_with(|_| ()).is_err();
        #[cfg(loom)]
        let is_ending = false;
        if is_ending {
            record.reader.ask_for_cleanup();
        } else {
            record.uses.store(OWNED, Relaxed);
        }
        OWN.with(|own| own.set(Some(record)));
        record
    }

    fn add() -> &'static ThreadRecord {
        loop {
            let older = all().next();
            let new = Box::into_raw(Box::new(ThreadRecord {
                uses: Padded::default(),
                reader: Reader::new(),
                index: older.map_or(0, |older| older.index + 1),
                is_taken: AtomicBool::new(true),
                older,
            }));
            let older = older.map_or(ptr::null(), ptr::from_ref).cast_mut();
            match NEWEST.compare_exchange(older, new, AcqRel, Relaxed) {
                // SAFETY: it came from a box, and is never freed.
                Ok(_) => return unsafe { &*new },
                // SAFETY: it came from a box, and no other thread has seen it.
                Err(_) => drop(unsafe { Box::from_raw(new) }),
            }
        }
    }

    /// Gives the calling thread's record back if it is borrowed, and the thread is in no section.
    #[cold]
    pub(super) fn give_back_if_unused(&self) {
        if self.uses.load(Relaxed) != 0 || self.reader.is_reading() {
            return;
        }
        // Work that ran at the end of a section may have given it back already.
        if ThreadRecord::own().is_some_and(|own| ptr::eq(own, self)) {
            OWN.with(|own| own.set(None));
            self.is_taken.store(false, Release);
        }
    }

    pub(super) fn is_borrowed(&self) -> bool {
        self.uses.load(Relaxed) & OWNED == 0
    }

    #[cfg_attr(not(unix), expect(dead_code, reason = "only a fork needs it"))]
    pub(super) fn is_taken(&self) -> bool {
        self.is_taken.load(Relaxed)
    }

    /// Frees the record for another thread.
    ///
    /// # Safety
    /// Its thread no longer exists.
    #[cfg(all(unix, not(loom)))]
    pub(super) unsafe fn vacate(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.reader.abandon() };
        self.uses.store(0, Relaxed);
        self.is_taken.store(false, Release);
    }
}

/// Every record, taken or not, newest first.
pub(super) fn all() -> impl Iterator<Item = &'static ThreadRecord> {
    // SAFETY: a record is published whole, and never freed.
    std::iter::successors(unsafe { NEWEST.load(Acquire).as_ref() }, |record| record.older)
}

/// A small number for picking a shard. Running threads have different ones.
#[inline]
pub(crate) fn thread_index() -> usize {
    ThreadRecord::any().index
}
