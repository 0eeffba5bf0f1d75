//! Deferred freeing by epochs.
//!
//! A reader announces the epoch in a slot of its own and does nothing else: it never advances the
//! epoch and never frees. A writer gathers what it has unlinked, seals the batch by advancing the
//! epoch, and frees the batches that are older than every announcement.

use std::cell::Cell;
use std::collections::VecDeque;
use std::marker::PhantomData;
use std::mem;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

use super::deferred::Deferred;
use super::primitive::{
    AtomicBool, AtomicU64, Mutex, Padded, SpinLock, fence, global, thread_local,
};

/// A batch is sealed at this many bytes. Larger ones would read other threads' slots less often,
/// but hand the allocator colder memory.
const BATCH_BYTES: usize = if cfg!(loom) { 1 } else { 16 << 10 };
/// The announcement of a thread that is in no read section. It is later than any epoch.
const IDLE: u64 = u64::MAX;

global!(EPOCH: Padded<AtomicU64> = Padded(AtomicU64::new(0)));
global! {
    /// Slots are never freed; a new thread takes over a vacant one, with the garbage in it.
    SLOTS: Mutex<Vec<&'static Slot>> = Mutex::new(Vec::new())
}

struct Slot {
    announced: Padded<AtomicU64>,
    index: usize,
    taken: AtomicBool,
    /// Whether the end of the thread's read section has more to do: postponed work, or a loan.
    has_chores: AtomicBool,
    bag: SpinLock<Bag>,
}

#[derive(Default)]
struct Bag {
    open: Vec<Deferred>,
    open_bytes: usize,
    /// Oldest first, each with the epoch that its sealing ended.
    sealed: VecDeque<(u64, Vec<Deferred>)>,
    /// An emptied batch, kept for its capacity.
    spare: Vec<Deferred>,
    postponed: Vec<Deferred>,
    /// The slot is to be vacated when the read section ends.
    is_on_loan: bool,
}

#[cfg(not(loom))]
thread_local! {
    // With no destructor, this one costs a single load, and outlives every other thread-local.
    static OWN: Cell<Option<&'static Slot>> = const { Cell::new(None) };
    static TENANCY: Tenancy = const { Tenancy };
}

#[cfg(loom)]
thread_local! {
    static OWN: Cell<Option<&'static Slot>> = Cell::new(None);
}

/// Vacates the thread's slot when the thread ends.
#[cfg(not(loom))]
struct Tenancy;

#[cfg(not(loom))]
impl Drop for Tenancy {
    fn drop(&mut self) {
        if let Some(slot) = OWN.get() {
            slot.collect();
            OWN.set(None);
            slot.taken.store(false, Release);
        }
    }
}

/// The calling thread's use of a slot: its own, or one on loan while the thread is ending.
struct Seat {
    slot: &'static Slot,
    on_loan: bool,
}

impl Seat {
    #[inline(always)]
    fn take() -> Seat {
        match OWN.with(Cell::get) {
            Some(slot) => Seat { slot, on_loan: false },
            None => Seat::find(),
        }
    }

    #[cold]
    fn find() -> Seat {
        let mut slots = SLOTS.lock();
        let vacant = slots.iter().copied().find(|slot| !slot.taken.load(Acquire));
        let slot = vacant.unwrap_or_else(|| {
            let slot = &*Box::leak(Box::new(Slot {
                announced: Padded(AtomicU64::new(IDLE)),
                index: slots.len(),
                taken: AtomicBool::new(true),
                has_chores: AtomicBool::new(false),
                bag: SpinLock::new(Bag::default()),
            }));
            slots.push(slot);
            slot
        });
        slot.taken.store(true, Relaxed);
        drop(slots);
        #[cfg(not(loom))]
        if TENANCY.try_with(|_| ()).is_err() {
            return Seat { slot, on_loan: true };
        }
        OWN.with(|own| own.set(Some(slot)));
        Seat { slot, on_loan: false }
    }

    /// Leaves the end of a loan to the slot's chores, so that a [`Guard`] has one thing to check.
    #[cold]
    fn for_read_section(mut self) -> &'static Slot {
        if mem::take(&mut self.on_loan) {
            self.slot.bag.lock().is_on_loan = true;
            self.slot.has_chores.store(true, Relaxed);
        }
        self.slot
    }
}

impl Drop for Seat {
    #[inline]
    fn drop(&mut self) {
        if self.on_loan {
            self.slot.taken.store(false, Release);
        }
    }
}

/// A small number that no other running thread has, for picking a shard.
#[inline]
pub(crate) fn thread_index() -> usize {
    Seat::take().slot.index
}

/// A read section: nothing that is reachable while it lasts is freed before it ends.
///
/// Sections nest, and end innermost first. They never wait long or run a back end's code: if an
/// object's last reference is dropped inside one, the object ends when the section does.
pub(crate) struct Guard {
    slot: &'static Slot,
    /// What the slot announced before, so that an inner section changes nothing.
    outer: u64,
    _on_this_thread: PhantomData<*const ()>,
}

/// Enters a read section.
#[inline(always)]
pub(crate) fn pin() -> Guard {
    let slot = match OWN.with(Cell::get) {
        Some(slot) => slot,
        None => Seat::find().for_read_section(),
    };
    let announced = &slot.announced;
    let outer = announced.load(Relaxed);
    if outer == IDLE {
        // Acquire: a reader that announces an epoch sees every unlinking sealed before it.
        let epoch = EPOCH.load(Acquire);
        // The barrier pairs with the one in `oldest_announcement`: either the writer sees this
        // announcement, or this reader sees what the writer unlinked.
        if cfg!(all(target_arch = "x86_64", not(loom), not(miri))) {
            // Here a locked instruction is a full barrier, and cheaper than a store and a fence.
            announced.swap(epoch, SeqCst);
            std::sync::atomic::compiler_fence(SeqCst);
        } else {
            announced.store(epoch, Release);
            fence(SeqCst);
        }
    }
    Guard { slot, outer, _on_this_thread: PhantomData }
}

impl Drop for Guard {
    #[inline(always)]
    fn drop(&mut self) {
        let announced = &self.slot.announced;
        debug_assert_ne!(announced.load(Relaxed), IDLE, "read sections ended out of order");
        announced.store(self.outer, Release);
        if self.slot.has_chores.load(Relaxed) && self.outer == IDLE {
            self.slot.do_chores();
        }
    }
}

/// Runs `work` now, or if the thread is in a read section, as soon as that ends.
#[inline(always)]
pub(super) fn outside_read_section(work: impl Fn() -> Deferred) {
    let seat = Seat::take();
    if seat.slot.announced.load(Relaxed) == IDLE {
        work().run();
    } else {
        seat.slot.postpone(work());
    }
}

/// Runs `garbage`, which frees about `bytes` bytes, once every present read section has ended.
#[inline(always)]
pub(super) fn retire(garbage: Deferred, bytes: usize) {
    let seat = Seat::take();
    let mut bag = seat.slot.bag.lock();
    bag.open.push(garbage);
    bag.open_bytes += bytes;
    if bag.open_bytes >= BATCH_BYTES {
        drop(bag);
        seat.slot.collect();
    }
}

impl Slot {
    #[cold]
    fn postpone(&self, work: Deferred) {
        self.bag.lock().postponed.push(work);
        self.has_chores.store(true, Relaxed);
    }

    #[cold]
    fn do_chores(&self) {
        self.has_chores.store(false, Relaxed);
        let mut bag = self.bag.lock();
        let (postponed, is_on_loan) =
            (mem::take(&mut bag.postponed), mem::take(&mut bag.is_on_loan));
        drop(bag);
        if is_on_loan {
            self.taken.store(false, Release);
        }
        postponed.into_iter().for_each(Deferred::run);
    }

    /// Seals the open batch and frees those that no reader can see. Returns whether it freed any.
    #[cold]
    fn collect(&self) -> bool {
        let mut bag = self.bag.lock();
        if !bag.open.is_empty() {
            let spare = mem::take(&mut bag.spare);
            let batch = mem::replace(&mut bag.open, spare);
            bag.open_bytes = 0;
            bag.sealed.push_back((EPOCH.fetch_add(1, AcqRel), batch));
        }
        // Batches that are sealed after this point are not covered by the scan below.
        let Some(&(newest, _)) = bag.sealed.back() else { return false };
        drop(bag);

        let limit = oldest_announcement().min(newest + 1);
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

fn oldest_announcement() -> u64 {
    fence(SeqCst);
    SLOTS.lock().iter().map(|slot| slot.announced.load(Acquire)).min().unwrap_or(IDLE)
}

/// Waits until every present read section has ended, which only an unmount without
/// [`Idea::DeferredFreeing`](super::Idea) does.
pub(crate) fn wait_for_readers() {
    let ended = EPOCH.fetch_add(1, AcqRel);
    while oldest_announcement() <= ended {
        std::thread::yield_now();
    }
}

/// Frees all deferred memory, every thread's, but what a running call may still be reading.
pub(crate) fn reclaim() {
    // What is freed may retire parts of its own, a few levels deep.
    for _ in 0..4 {
        if !collect_all() {
            break;
        }
    }
}

/// Frees what any thread has retired and no reader can see. Returns whether there was any.
pub(super) fn collect_all() -> bool {
    let slots = SLOTS.lock().clone();
    slots.into_iter().fold(false, |freed, slot| slot.collect() | freed)
}
