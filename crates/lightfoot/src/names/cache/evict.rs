//! Keeping the cache within its budget.
//!
//! There is no list in order of use, as hits would have to write to it. Whoever goes over the
//! budget sweeps the whole cache, taking an eighth of it from the entries that have been idle since
//! the last sweep. Only an entry that nothing holds is evicted: no handle, no child, no mount.

use std::sync::atomic::Ordering::Relaxed;

use super::{Cache, DIRECTORY_BYTES, Usage};
use crate::names::table_lock::TableLock;
use crate::names::{Entry, Superblock};
use crate::sync::{Anchor, Ref, Shared, pin};

/// The first pass takes idle entries, and marks the rest idle. The second takes those that were not used
/// since. The last takes even recently used ones.
const PASSES: usize = 3;

impl Usage {
    fn is_over(&self) -> bool {
        self.bytes.load(Relaxed) > self.limit.load(Relaxed)
    }

    fn is_above_target(&self) -> bool {
        self.bytes.load(Relaxed) > self.budget - self.budget / 8
    }
}

/// One pass of eviction over the cache.
struct Sweep<'a> {
    cache: &'a Cache,
    sb: &'a Superblock,
    usage: &'a Usage,
    only_absent: bool,
    spares_used: bool,
}

impl Cache {
    /// Evicts entries if the cache is over its budget. The caller holds none of the cache's shards.
    #[inline]
    pub(in crate::names) fn trim(&self, sb: &Superblock) {
        if self.all.is_over() || self.absent.is_over() {
            self.sweep(sb);
        }
    }

    #[cold]
    fn sweep(&self, sb: &Superblock) {
        // Others who go over the budget wait here, so that they cannot add entries faster than the sweep
        // evicts them.
        let mut sweeps = self.sweeps.lock();
        for (usage, only_absent) in [(&self.absent, true), (&self.all, false)] {
            if !usage.is_over() {
                continue;
            }
            for pass in (1..=PASSES).take_while(|_| usage.is_above_target()) {
                let mut dirs: Vec<_> = self.directories().values().cloned().collect();
                // Each pass starts somewhere else, or the first directories would suffer all the evictions.
                *sweeps += 1;
                let start = sweeps.wrapping_mul(0x9e37_79b1) % dirs.len().max(1);
                dirs.rotate_left(start);
                let sweep =
                    Sweep { cache: self, sb, usage, only_absent, spares_used: pass < PASSES };
                dirs.into_iter().for_each(|dir| sweep.sweep_directory(dir));
            }
            // If most entries are held and cannot be evicted, sweeping again before the cache has grown
            // would take quadratic time.
            let left = usage.bytes.load(Relaxed);
            usage.limit.store(usage.budget.max(left + left / 8), Relaxed);
        }
    }
}

impl Sweep<'_> {
    fn wants(&self, entry: &Entry) -> bool {
        (entry.test_and_set_idle() || !self.spares_used) && self.usage.is_above_target()
    }

    fn sweep_directory(&self, dir: Shared<Entry>) {
        let mut evicted = Vec::new();
        let guard = pin();
        for entry in dir.children().iter(&guard) {
            if !entry.is_dir() && (entry.is_absent() || !self.only_absent) && self.wants(&entry) {
                let tables = TableLock::cached(self.sb, self.cache, [dir.peek(); 2]);
                evicted.extend(self.evict(&tables, dir.peek(), entry));
            }
        }
        drop(guard);
        drop(evicted);

        // A parent that is left empty is tried at once, or a deep chain would take a pass a level.
        let mut next = (!self.only_absent).then_some(dir);
        while let Some(dir) =
            next.take().filter(|dir| self.wants(dir) && dir.children().is_empty(&pin()))
        {
            next = self.evict_directory(dir);
        }
    }

    fn evict(
        &self,
        tables: &TableLock,
        dir: Ref<Entry>,
        entry: Ref<Entry>,
    ) -> Option<Anchor<Entry>> {
        if !entry.parent.is(dir) || entry.is_detached() || !entry.try_kill() {
            return None;
        }
        // A later change to the name will not find this entry, so the cached paths that depend on it are
        // invalidated now.
        entry.close();
        self.cache.evictions.fetch_add(1, Relaxed);
        tables.take(&dir, entry.hash(&self.sb.keys), entry)
    }

    /// Returns the parent, if the directory is gone.
    fn evict_directory(&self, dir: Shared<Entry>) -> Option<Shared<Entry>> {
        let parent = dir.parent(&pin())?.try_share()?;
        let tables = TableLock::cached(self.sb, self.cache, [parent.peek(); 2]);
        let mut directories = self.cache.directories();
        let key = dir.node_address();
        if !dir.parent.is(parent.peek())
            || directories.get(&key).is_none_or(|mapped| mapped.peek() != dir.peek())
        {
            drop((directories, tables));
            return None;
        }
        // `try_kill` succeeds only if an anchor is the sole reference, so drop this function's and the
        // map's. A detached directory has no anchor in its parent's table, so it gets a temporary one.
        let stand_in = dir.is_detached().then(|| Anchor::from(dir.clone()));
        let guard = pin();
        let entry = dir.peek_in(&guard);
        drop((dir, directories.remove(&key)));
        let evicted = match stand_in {
            Some(anchor) if entry.try_kill() => Some(anchor),
            Some(anchor) => {
                directories.insert(key, anchor.clone());
                None
            }
            None => self.evict(&tables, parent.peek(), entry).or_else(|| {
                directories.extend(entry.try_share().map(|dir| (key, dir)));
                None
            }),
        };
        drop((guard, directories, tables));
        drop(evicted?);
        self.cache.all.bytes.fetch_sub(DIRECTORY_BYTES, Relaxed);
        Some(parent)
    }
}
