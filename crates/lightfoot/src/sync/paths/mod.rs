//! A table from paths to the objects that they led to. Readers take no lock and write nothing.
//!
//! It owns no references, so objects come and go without looking here. Instead it has the
//! [versions](super::watch) of the objects that an answer depends on, and gives it only while those stand.
//!
//! A [directory's record](record) has the versions of everything on the way to it: entries `E` and mounts
//! `M`. `T` is whatever else the caller keeps about it. A [path's end](ends) adds one step to that.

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

/// For a caller that reads more of a path's entry than the table has vouched for.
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
        // SAFETY: an object's watch is closed before it is retired. The record holds inside this read
        // section, so neither object was retired before the section began.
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
        // Its table is searched next, and where that lies in the entry depends on the name's length.
        prefetch(record.header().entry.addr().get(), [48, 88]);
        CachedPath::of(record, guard)
    }

    /// `has_name` says whether an entry's name is all of the path from a position on.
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
                // SAFETY: an end is inserted after its directory's record.
                let record = unsafe { block.directories.get(directory) };
                prefetch(std::ptr::from_ref(record.header()).addr(), [64, 128, 192]);
                prefetch(entry.addr().get(), [8, 64]);
                prefetch(hint as usize, [8, 72, 88]);
                let name_start = record.header().len.into();
                let directories = PathKey::new(scope, path.get(..name_start)?);
                (record.has_key(&directories) && mark.holds()).then_some(())?;
                // SAFETY: as for a directory.
                let entry = unsafe { Ref::new(entry) };
                has_name(entry.get(), name_start).then_some(())?;
                // Whoever has read any of a rename sees that it has voided the mark.
                fence(Acquire);
                let directory = CachedPath::of(record, guard).filter(|_| mark.holds())?;
                Some((CachedPath { entry, ..directory }, Unmoved(mark)))
            },
        );
        found.ok()
    }

    /// Whether it has outgrown a processor's own caches.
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

    /// Records a directory for as long as `versions` holds. A record that holds stays instead, unless it
    /// `is_outdated`.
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

    /// Records that `path` ends at `entry`, for as long as that and the record of `directory` hold.
    /// `is_there` gets where the latter leads, and is asked once a change would be noticed. `hint` is
    /// the address of what lookups will read next.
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
            // SAFETY: an end is inserted after its directory's record.
            let is_void =
                || !old.mark.holds() || !unsafe { directories.get(old.directory) }.holds();
            old.entry == entry.0 || is_void()
        });
        Some(())
    }

    /// The block, with room for a record of `words` and for an end. The caller has locked `writer`.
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
