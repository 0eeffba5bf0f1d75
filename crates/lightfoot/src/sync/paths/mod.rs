//! The path cache's table, from paths to the objects that they led to. Readers take no lock and write
//! nothing.
//!
//! The table owns no references, and whoever changes or frees an object never looks here. Instead each
//! answer records the [versions](super::versioned) of the objects that it depends on, and is given only
//! while those are unchanged.
//!
//! A [directory's record](record) has the versions of everything on the way to the directory: entries `E`
//! and mounts `M`. Its *terms*, `T`, are whatever else the caller keeps about it. A [leaf](leaves) is the
//! record of a whole path, and adds the last name to a directory's record.

mod block;
mod directories;
mod key;
mod leaves;
mod record;

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

pub(crate) use key::{PathKey, Scope};

use block::Block;
use leaves::Leaf;
use record::{Header, Record, USUAL_COUNTERS};

use super::SpinLock;
use super::epoch::Guard;
use super::hash::Keys;
use super::prefetch::prefetch;
use super::primitive::fence;
use super::shared::{Object, Ref, Shared};
use super::swap::Swap;
use super::versioned::{VersionSet, VersionTag};
use super::versions::Counter;

#[repr(C)]
pub(crate) struct PathTable<E: Object, M: Object, T: Sync + 'static> {
    keys: Keys,
    block: Swap<Block<E, M, T>>,
    /// Keeps the lock out of the cache line that readers need.
    _gap: [u64; 7],
    /// Readers must not wait, so whoever finds this locked leaves its insertion for another time.
    writer: SpinLock<()>,
}

/// Where a path leads, and the terms of its directory.
#[derive(Clone, Copy)]
pub(crate) struct CachedPath<'g, E, M, T> {
    pub(crate) entry: Ref<'g, E>,
    pub(crate) mount: Ref<'g, M>,
    pub(crate) terms: T,
}

/// The version that a path's entry had when it was found. With it, a caller that goes on to read more of
/// the entry can check afterwards that the entry has not been moved.
pub(crate) struct Unmoved(VersionTag);

impl Unmoved {
    /// Whether the entry had the same name through all that was read of it until now.
    #[inline(always)]
    pub(crate) fn holds(self) -> bool {
        fence(Acquire);
        self.0.holds()
    }
}

impl<'g, E: Object, M: Object, T: Copy> CachedPath<'g, E, M, T> {
    #[inline(always)]
    fn of(record: Record<E, M, T>, _guard: &'g Guard) -> Option<Self> {
        let &Header { entry, mount, terms, .. } = record.header();
        // SAFETY: an object's `Versioned` is closed before the object is retired, which invalidates the
        // record. The record is still valid inside this read section, so neither object was retired before
        // the section began.
        record.holds().then(|| unsafe {
            CachedPath { entry: Ref::new(entry), mount: Ref::new(mount), terms }
        })
    }
}

impl<E: Object, M: Object, T: Copy + Sync + 'static> PathTable<E, M, T> {
    pub(crate) fn new() -> Self {
        let (keys, writer) = (Keys::of_process(), SpinLock::new(()));
        PathTable { keys, block: Swap::new(None), _gap: [0; _], writer }
    }

    #[inline]
    pub(crate) fn scope(&self, words: [u64; 3]) -> Scope {
        Scope::new(words, &self.keys)
    }

    #[inline(always)]
    pub(crate) fn directory<'g>(
        &self,
        key: &PathKey,
        guard: &'g Guard,
    ) -> Option<CachedPath<'g, E, M, T>> {
        let (record, _) = self.block.load(guard)?.get().directories.find(key, &self.keys)?;
        // The directory's table is searched next. Its offset in the entry depends on the length of the
        // entry's name, so two lines are fetched.
        prefetch(record.header().entry.addr().get(), [48, 88]);
        CachedPath::of(record, guard)
    }

    /// Looks up a whole path. `has_name` says whether an entry's name equals the rest of `path` from the
    /// given offset.
    #[inline(always)]
    pub(crate) fn path<'g>(
        &self,
        scope: Scope,
        path: &[u8],
        has_name: impl Fn(&'g E, usize) -> bool,
        guard: &'g Guard,
    ) -> Option<(CachedPath<'g, E, M, T>, Unmoved)> {
        let block = self.block.load(guard)?.get();
        let hash = PathKey::new(scope, path).hash(&self.keys) as u32;
        let found = block.leaves.search(
            hash,
            #[inline(always)]
            |slot| {
                let Leaf { directory, mark, entry, hint, .. } = slot.read()?;
                // SAFETY: a leaf is inserted only after its directory's record was written to the same
                // block.
                let record = unsafe { block.directories.get(directory) };
                prefetch(std::ptr::from_ref(record.header()).addr(), [64, 128, 192]);
                prefetch(entry.addr().get(), [8, 64]);
                prefetch(hint as usize, [8, 72, 88]);
                let name_start = record.header().len.into();
                let directories = PathKey::new(scope, path.get(..name_start)?);
                (record.has_key(&directories) && mark.holds()).then_some(())?;
                // SAFETY: `mark` held inside this read section, so the entry was not retired before the
                // section began, as in `CachedPath::of`.
                let entry = unsafe { Ref::new(entry) };
                has_name(entry.get(), name_start).then_some(())?;
                // A rename advances the entry's version first. So if `has_name` read any of a new name, the
                // check of `mark` below fails.
                fence(Acquire);
                let directory = CachedPath::of(record, guard).filter(|_| mark.holds())?;
                Some((CachedPath { entry, ..directory }, Unmoved(mark)))
            },
        );
        found.ok()
    }

    /// Whether the table has outgrown a processor's own caches.
    #[inline(always)]
    pub(crate) fn is_large(&self, guard: &Guard) -> bool {
        self.block.load(guard).is_some_and(|block| block.leaves.len() > 1 << 15)
    }

    /// Whether an insertion may succeed. Ask at each miss.
    ///
    /// A full table keeps what it has, and starts afresh only after many misses. Always making room
    /// would leave nothing in it for long enough to be used, once the paths outnumber it.
    #[inline]
    pub(crate) fn has_room(&self, guard: &Guard) -> bool {
        std::thread_local!(static MISSES: Cell<usize> = const { Cell::new(0) });
        let full = self.block.load(guard).filter(|block| block.is_full.load(Relaxed));
        let Some(full) = full else { return true };
        MISSES.set(MISSES.get() + 1);
        if MISSES.get() > full.bytes / 8 {
            MISSES.set(0);
            self.clear();
        }
        false
    }

    pub(crate) fn clear(&self) {
        self.block.replace(None);
    }

    /// Records a directory, for as long as `versions` are unchanged. If `key` has a valid record already,
    /// that one stays, unless `is_outdated` says so of its terms.
    pub(crate) fn add_directory(
        &self,
        key: &PathKey,
        versions: &mut VersionSet,
        found: CachedPath<E, M, T>,
        is_outdated: impl FnOnce(T) -> bool,
        guard: &Guard,
    ) -> Option<()> {
        let CachedPath { entry, mount, terms } = found;
        (versions.include(entry.versioned()?) && versions.include(mount.versioned()?))
            .then_some(())?;
        let (usual, further) =
            versions.counters().split_at(versions.counters().len().min(USUAL_COUNTERS));
        let header = Header {
            entry: entry.0,
            mount: mount.0,
            terms,
            len: key.len.try_into().ok()?,
            further_counters: further.len() as u16,
            counters: std::array::from_fn(|at| usual.get(at).copied().unwrap_or(Counter::NONE)),
            sum: versions.sum,
            scope: key.scope.words,
            last: key.last,
        };
        let _writer = self.writer.try_lock()?;
        if self.directory(key, guard).is_none_or(|known| is_outdated(known.terms)) {
            let block = self.with_room(header.words(), guard)?;
            // SAFETY: this is the one writer.
            unsafe { block.directories.append(key, &self.keys, header, further) };
        }
        Some(())
    }

    /// Records that `path` leads to `entry`, for as long as `entry` is unchanged and the record of
    /// `directory` is valid.
    ///
    /// `is_there` is given the cached directory, and must confirm that `entry` is in it. It is called after
    /// the entry's version is read, so no change can go unnoticed. `hint` is an address for lookups to
    /// prefetch.
    pub(crate) fn add_path(
        &self,
        [directory, path]: [&PathKey; 2],
        (entry, hint): (Ref<E>, usize),
        is_there: impl FnOnce(CachedPath<E, M, T>) -> bool,
        guard: &Guard,
    ) -> Option<()> {
        let mark = VersionTag::of(entry.versioned()?)?;
        let _writer = self.writer.try_lock()?;
        let Block { directories, leaves, .. } = self.with_room(0, guard)?;
        let (record, directory) = directories.find(directory, &self.keys)?;
        is_there(CachedPath::of(record, guard)?).then_some(())?;
        let hash = path.hash(&self.keys) as u32;
        leaves.insert(Leaf { hash, directory, mark, entry: entry.0, hint: hint as u64 }, |old| {
            // SAFETY: a leaf is inserted only after its directory's record was written to the same block.
            let is_void =
                || !old.mark.holds() || !unsafe { directories.get(old.directory) }.holds();
            old.entry == entry.0 || is_void()
        });
        Some(())
    }

    /// The block, with room for a record of `words` and for a leaf. The caller has locked `writer`.
    fn with_room<'g>(&self, words: usize, guard: &'g Guard) -> Option<&'g Block<E, M, T>> {
        let new = match self.block.load(guard).map(Ref::get) {
            Some(old) if old.directories.has_room_for(words) && old.leaves.has_room() => {
                return Some(old);
            }
            Some(old) if old.is_full.load(Relaxed) => return None,
            Some(old) => old.renewed(words, &self.keys).or_else(|| {
                old.is_full.store(true, Relaxed);
                None
            }),
            None => Block::with_room(words, 1, 0),
        };
        let new = Shared::new(new?);
        let block = new.peek_in(guard).get();
        self.block.replace(Some(new));
        Some(block)
    }
}
