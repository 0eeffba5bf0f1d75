//! A directory's record: a fixed header, followed by what varies in length.

use std::marker::PhantomData;
use std::ptr::NonNull;
use std::slice;

use super::{PathKey, Scope};
use crate::sync::hash::{Chunk, Keys, chunk, leading_chunks};
use crate::sync::shared::Counted;
use crate::sync::versions::Counter;

/// The counters that a header has room for. With a fixed number, checking a path of usual depth has
/// no branch to mispredict.
pub(super) const USUAL_COUNTERS: usize = 12;

/// Where the directory part of a path leads. The key's leading chunks follow, and then further counters.
#[repr(C, align(8))]
pub(super) struct Header<E, M, T> {
    pub(super) entry: NonNull<Counted<E>>,
    pub(super) mount: NonNull<Counted<M>>,
    pub(super) terms: T,
    /// The length of the key, in bytes.
    pub(super) len: u16,
    pub(super) further_counters: u16,
    /// The version counters of the objects on the way, including `entry` and `mount`.
    pub(super) counters: [Counter; USUAL_COUNTERS],
    /// The sum of all the record's counters when it was made.
    pub(super) sum: u64,
    pub(super) scope: [u64; 3],
    pub(super) last: Chunk,
}

/// A pointer to a whole record, which is neither freed nor written during `'a`.
pub(super) struct Record<'a, E, M, T>(NonNull<Header<E, M, T>>, PhantomData<&'a T>);

impl<E, M, T> Clone for Record<'_, E, M, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<E, M, T> Copy for Record<'_, E, M, T> {}

impl<E, M, T> Header<E, M, T> {
    /// The words that its whole record takes.
    pub(super) fn words(&self) -> usize {
        let counters = usize::from(self.further_counters).div_ceil(2);
        size_of::<Self>() / 8 + leading_chunks(self.len.into()) * 2 + counters
    }

    /// # Safety
    /// `start` points to [`Header::words`] words that nobody else is using.
    pub(super) unsafe fn write(
        self,
        start: NonNull<u64>,
        chunks: &[[u8; 16]],
        further: &[Counter],
    ) {
        let lengths = (leading_chunks(self.len.into()), self.further_counters.into());
        assert_eq!((chunks.len(), further.len()), lengths);
        // SAFETY: the caller's promise. Each part ends aligned for the next.
        unsafe {
            start.cast().write(self);
            let rest = start.cast::<Self>().add(1).cast::<[u8; 16]>().as_ptr();
            rest.copy_from_nonoverlapping(chunks.as_ptr(), chunks.len());
            let rest = rest.add(chunks.len()).cast::<Counter>();
            rest.copy_from_nonoverlapping(further.as_ptr(), further.len());
        }
    }
}

impl<'a, E: 'a, M: 'a, T> Record<'a, E, M, T> {
    /// # Safety
    /// A whole record is at `start`, and stays as it is during `'a`.
    #[inline(always)]
    pub(super) unsafe fn at(start: NonNull<u64>) -> Self {
        Record(start.cast(), PhantomData)
    }

    #[inline(always)]
    pub(super) fn header(self) -> &'a Header<E, M, T> {
        // SAFETY: the type's invariant.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    fn rest(self) -> *const [u8; 16] {
        self.0.as_ptr().wrapping_add(1).cast()
    }

    #[inline(always)]
    pub(super) fn key(self, keys: &Keys) -> PathKey<'a> {
        let &Header { scope, len, last, .. } = self.header();
        // SAFETY: it was written with the leading chunks of a key of this length.
        let leading = unsafe { slice::from_raw_parts(self.rest(), leading_chunks(len.into())) };
        PathKey { scope: Scope::new(scope, keys), len: len.into(), leading, last }
    }

    #[inline(always)]
    pub(super) fn further_counters(self) -> &'a [Counter] {
        let start = self.rest().wrapping_add(leading_chunks(self.header().len.into())).cast();
        // SAFETY: it was written with this many after its chunks.
        unsafe { slice::from_raw_parts(start, self.header().further_counters.into()) }
    }

    #[inline(always)]
    pub(super) fn has_key(self, key: &PathKey) -> bool {
        let own = self.header();
        // SAFETY: it is used only if the keys have one length, and so as many chunks.
        let own_chunk = |index| chunk(unsafe { &*self.rest().add(index) });
        usize::from(own.len) == key.len
            && own.scope.iter().zip(key.scope.words).all(|(&own, other)| own == other)
            && own.last[0] == key.last[0]
            && own.last[1] == key.last[1]
            && key.leading.iter().enumerate().all(|(index, bytes)| chunk(bytes) == own_chunk(index))
    }

    /// Whether nothing on the way has changed. Once false, it stays so.
    #[inline(always)]
    pub(super) fn holds(self) -> bool {
        let header = self.header();
        let mut sum = header.counters.iter().fold(0, |sum, counter| sum + counter.version());
        if header.further_counters != 0 {
            sum = self.further_counters().iter().fold(sum, |sum, counter| sum + counter.version());
        }
        sum == header.sum
    }
}
