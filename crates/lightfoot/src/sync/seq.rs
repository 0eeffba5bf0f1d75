//! Sequence counts: readers write nothing, and learn afterwards whether a writer interfered.

use std::hint::cold_path;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::SpinLock;
use super::primitive::{AtomicU32, AtomicU64, Line, fence};

/// Guards atomics that are stored elsewhere. It is odd while they are being written.
pub(crate) struct SeqCount(AtomicU32);

/// The count at the start of a read.
#[derive(Clone, Copy)]
pub(crate) struct Ticket(u32);

impl Ticket {
    /// The count, for summing up several reads.
    #[inline]
    pub(crate) fn value(self) -> u32 {
        self.0
    }
}

/// A write in progress.
pub(crate) struct SeqWrite<'a>(&'a SeqCount);

impl SeqCount {
    #[inline]
    pub(crate) fn new() -> SeqCount {
        SeqCount(AtomicU32::new(0))
    }

    #[inline]
    pub(crate) fn begin(&self) -> Ticket {
        // An odd count becomes one that can never match.
        Ticket(self.0.load(Acquire) & !1)
    }

    /// Whether everything that was read since `ticket` belongs to one state.
    #[inline]
    pub(crate) fn validate(&self, ticket: Ticket) -> bool {
        // Pairs with the fence in `write`: whoever read any of a write sees its odd count.
        fence(Acquire);
        self.0.load(Relaxed) == ticket.0
    }

    /// Writers take turns on a lock of their own. Two at once would only let readers see a torn value.
    #[inline]
    pub(crate) fn write(&self) -> SeqWrite<'_> {
        let count = self.0.load(Relaxed);
        debug_assert_eq!(count % 2, 0, "two writers");
        self.0.store(count.wrapping_add(1), Relaxed);
        fence(Release);
        SeqWrite(self)
    }

    /// Begins a write that never ends, so that no read validates again.
    pub(crate) fn close(&self) {
        std::mem::forget(self.write());
    }
}

impl Drop for SeqWrite<'_> {
    #[inline]
    fn drop(&mut self) {
        let count = &self.0.0;
        count.store(count.load(Relaxed).wrapping_add(1), Release);
    }
}

/// `N` words that change together.
#[repr(C)]
pub(crate) struct SeqCell<const N: usize, A = ()> {
    count: SeqCount,
    writer: SpinLock<()>,
    /// The owner's own data, in three bytes that would otherwise be padding.
    pub(crate) aside: A,
    words: [AtomicU64; N],
}

impl<const N: usize> SeqCell<N> {
    #[inline]
    pub(crate) fn new(words: [u64; N]) -> SeqCell<N> {
        SeqCell::with(words, ())
    }
}

impl<const N: usize, A> SeqCell<N, A> {
    #[inline(always)]
    pub(crate) fn with(words: [u64; N], aside: A) -> SeqCell<N, A> {
        let words = words.map(AtomicU64::new);
        SeqCell { count: SeqCount::new(), writer: SpinLock::new(()), aside, words }
    }

    /// One word, with no promise about the others.
    #[inline]
    pub(crate) fn word(&self, index: usize) -> u64 {
        self.words[index].load(Acquire)
    }

    /// The first `M` words, or `None` if a writer interfered.
    #[inline(always)]
    pub(crate) fn try_read<const M: usize>(&self) -> Option<[u64; M]> {
        let ticket = self.count.begin();
        let words = self.copy();
        self.count.validate(ticket).then_some(words)
    }

    /// The first `M` words. Waits for the writer if one interferes.
    #[inline(always)]
    pub(crate) fn read<const M: usize>(&self) -> [u64; M] {
        // At most twice. With a single read in the code, the words can stay in registers.
        let mut lock = None;
        loop {
            if let Some(words) = self.try_read() {
                return words;
            }
            cold_path();
            debug_assert!(lock.is_none(), "nobody writes without the lock");
            lock = Some(self.writer.lock());
        }
    }

    /// Readers are disturbed only if `change` changes something.
    #[inline(always)]
    pub(crate) fn update<R>(&self, change: impl FnOnce(&mut [u64; N]) -> R) -> R {
        let _writer = self.writer.lock();
        let old: [u64; N] = std::array::from_fn(|index| self.settled(index));
        let mut new = old;
        let result = change(&mut new);
        if old.iter().zip(&new).fold(0, |differing, (old, new)| differing | (old ^ new)) != 0 {
            let _write = self.count.write();
            for index in 0..N {
                // The test folds away for a word that `change` never touches, and the store with it.
                if new[index] != old[index] {
                    self.words[index].store(new[index], Relaxed);
                }
            }
        }
        result
    }

    /// Reads a word with a plain load; the caller holds `writer`. Unlike an atomic load, this is compiled
    /// away if the word is not used.
    #[inline(always)]
    fn settled(&self, index: usize) -> u64 {
        // SAFETY: words are stored only under `writer`, so nothing but other loads can race with this.
        #[cfg(not(loom))]
        return unsafe { self.words[index].as_ptr().read() };
        // SAFETY: the same, which loom checks.
        #[cfg(loom)]
        return unsafe { self.words[index].unsync_load() };
    }

    #[inline(always)]
    fn copy<const M: usize>(&self) -> [u64; M] {
        std::array::from_fn(|index| self.words[index].load(Relaxed))
    }
}

/// Cells that are written apart and read together, as parts of one value.
pub(crate) struct SeqRow<const N: usize, const CELLS: usize, A>([Line<SeqCell<N, A>>; CELLS]);

impl<const N: usize, const CELLS: usize, A: Default> SeqRow<N, CELLS, A> {
    /// All zeros.
    pub(crate) fn new() -> Self {
        SeqRow(std::array::from_fn(|_| Line(SeqCell::with([0; N], A::default()))))
    }

    #[inline]
    pub(crate) fn cell(&self, index: usize) -> &SeqCell<N, A> {
        &self.0[index]
    }

    /// Adds each cell's words to `start()`, all as they were at one moment. `None` if a writer interfered.
    pub(crate) fn try_sum<T>(
        &self,
        start: impl FnOnce() -> Option<T>,
        add: impl Fn(&mut T, [u64; N]),
    ) -> Option<T> {
        let tickets = self.0.each_ref().map(|cell| cell.count.begin());
        let mut sum = start()?;
        self.0.iter().for_each(|cell| add(&mut sum, cell.copy()));
        self.0.iter().zip(tickets).all(|(cell, ticket)| cell.count.validate(ticket)).then_some(sum)
    }

    /// As [`SeqRow::try_sum`], with writers kept waiting.
    pub(crate) fn sum<T>(&self, start: impl FnOnce() -> T, add: impl Fn(&mut T, [u64; N])) -> T {
        let _writers = self.0.each_ref().map(|cell| cell.writer.lock());
        let mut sum = start();
        self.0.iter().for_each(|cell| add(&mut sum, cell.copy()));
        sum
    }

    /// Zeroes the cells, and has `keep` move their words to where sums start from. No sum sees the
    /// words in both places, or in neither.
    pub(crate) fn fold(&self, keep: impl FnOnce([[u64; N]; CELLS])) {
        let _writers = self.0.each_ref().map(|cell| cell.writer.lock());
        let _writes = self.0.each_ref().map(|cell| cell.count.write());
        keep(self.0.each_ref().map(|cell| cell.copy()));
        self.0.iter().flat_map(|cell| &cell.words).for_each(|word| word.store(0, Relaxed));
    }
}
