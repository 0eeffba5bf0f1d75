//! Sequence counts: readers write nothing, and learn afterwards whether a writer interfered.

use std::hint::cold_path;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::primitive::{AtomicU32, AtomicU64, Brief, fence};
use super::table::Exclusive;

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

    #[inline]
    pub(crate) fn write<'a>(&'a self, _lock: &'a impl Exclusive) -> SeqWrite<'a> {
        let count = self.0.load(Relaxed);
        debug_assert_eq!(count % 2, 0, "two writers");
        self.0.store(count.wrapping_add(1), Relaxed);
        fence(Release);
        SeqWrite(self)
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
pub(crate) struct SeqCell<const N: usize> {
    count: SeqCount,
    writer: Brief<()>,
    words: [AtomicU64; N],
}

/// Proof, within this file, that a cell's `writer` is locked.
struct Writing;

impl Exclusive for Writing {}

impl<const N: usize> SeqCell<N> {
    #[inline]
    pub(crate) fn new(words: [u64; N]) -> SeqCell<N> {
        SeqCell { count: SeqCount::new(), writer: Brief::new(()), words: words.map(AtomicU64::new) }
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
        let old: [u64; N] = self.copy();
        let mut new = old;
        let result = change(&mut new);
        if old.iter().zip(&new).fold(0, |differing, (old, new)| differing | (old ^ new)) != 0 {
            let _write = self.count.write(&Writing);
            for index in 0..N {
                // The test folds away for a word that `change` never touches, and the store with it.
                if new[index] != old[index] {
                    self.words[index].store(new[index], Relaxed);
                }
            }
        }
        result
    }

    #[inline(always)]
    fn copy<const M: usize>(&self) -> [u64; M] {
        std::array::from_fn(|index| self.words[index].load(Relaxed))
    }
}
