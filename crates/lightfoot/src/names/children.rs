//! The entries in a directory: one table, or one for each [stripe](crate::node) of its lock.
//!
//! A table's sequence count covers the table, and the name and parent of each entry in it. Adding and
//! removing a name are single stores, and leave the count alone.
//!
//! In a resident directory each entry has a serial, which is its listing cookie. Serials rise within a
//! table, and no two tables give out the same serial.

use std::collections::BinaryHeap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::race::OnceBox;

use super::name::{NameKeys, stripe_of};
use super::{Entry, Name};
use crate::node::{NodeLock, STRIPES};
use crate::sync::{Anchor, Guard, Line, LockProof, Ref, SeqCount, Table, pin};

pub(crate) struct Children {
    whole: Shard,
    /// A table for each stripe. Once this is set, `whole` is empty and its sequence count is closed, so a
    /// reader that is still there has to retry.
    split: OnceBox<Split>,
}

/// One table of entries, with its sequence count.
pub(crate) struct Shard {
    pub(crate) seq: SeqCount,
    pub(super) table: Table<Entry>,
}

struct Split {
    shards: [Line<Shard>; STRIPES],
    /// New serials are above this. A listing raises it to where it starts, and so never meets a name
    /// that was made after it began.
    floor: AtomicU64,
}

impl Shard {
    #[inline]
    fn new() -> Shard {
        Shard { seq: SeqCount::new(), table: Table::new() }
    }

    /// The entry for `name`. To be validated against `seq`, unless the table is locked.
    #[inline(always)]
    pub(crate) fn find<'g>(&'g self, name: &Name, guard: &'g Guard) -> Option<Ref<'g, Entry>> {
        self.table.find(
            name.hash,
            guard,
            #[inline(always)]
            |entry| entry.is_named(name, guard),
        )
    }
}

impl Children {
    #[inline]
    pub(super) fn new() -> Children {
        Children { whole: Shard::new(), split: OnceBox::new() }
    }

    /// The table for the names of `stripe`.
    #[inline(always)]
    pub(super) fn shard(&self, stripe: usize) -> &Shard {
        self.split.get().map_or(&self.whole, |split| &split.shards[stripe % STRIPES])
    }

    /// The table of `stripe` if the directory is split, which means that other threads write it too.
    #[inline(always)]
    pub(super) fn stripe_table(&self, stripe: usize) -> Option<&Table<Entry>> {
        Some(&self.split.get()?.shards[stripe % STRIPES].table)
    }

    pub(super) fn shards(&self) -> impl Iterator<Item = &Shard> {
        let split = self.split.get().map_or(&[][..], |split| &split.shards);
        split.iter().map(|shard| &**shard).chain(split.is_empty().then_some(&self.whole))
    }

    /// Whether the directory has no entries. The answer is certain only while the whole directory is
    /// locked.
    pub(super) fn is_empty(&self, guard: &Guard) -> bool {
        self.shards().all(|shard| shard.table.is_empty(guard))
    }

    pub(super) fn iter<'g>(&'g self, guard: &'g Guard) -> impl Iterator<Item = Ref<'g, Entry>> {
        self.shards().flat_map(move |shard| shard.table.iter(guard))
    }

    /// Adds the newest entry of a resident directory, which has no other of that `name`.
    #[inline(always)]
    pub(super) fn append(
        &self,
        name: &Name,
        entry: Anchor<Entry>,
        lock: LockProof,
        keys: &NameKeys,
    ) {
        let mut table = self.shard(name.stripe()).table.edit(lock, |entry| entry.hash(keys));
        entry.set_serial(table.next_serial(|last| match self.split.get() {
            None => last + 1,
            Some(split) => {
                let next = last.max(split.floor.load(Relaxed)) + 1;
                next.next_multiple_of(STRIPES as u64) + name.stripe() as u64
            }
        }));
        table.insert(name.hash, entry);
    }

    /// Takes out an entry, whose name has `hash`.
    #[inline(always)]
    pub(super) fn take(
        &self,
        hash: u64,
        entry: Ref<Entry>,
        lock: LockProof,
        keys: &NameKeys,
    ) -> Option<Anchor<Entry>> {
        let mut table = self.shard(stripe_of(hash)).table.edit(lock, |entry| entry.hash(keys));
        table.remove_numbered(hash, entry, entry.serial())
    }

    /// As [`Children::take`], for an entry that is being removed and not renamed. It also invalidates the
    /// cached paths that depend on the entry.
    #[inline(always)]
    pub(super) fn detach(
        &self,
        hash: u64,
        entry: Ref<Entry>,
        lock: LockProof,
        keys: &NameKeys,
    ) -> Option<Anchor<Entry>> {
        entry.close();
        let taken = self.take(hash, entry, lock, keys);
        entry.set_detached(true);
        taken
    }

    /// Moves the entries to a table for each stripe. They keep their serials, so listings go on.
    pub(super) fn split(&self, lock: &NodeLock, keys: &NameKeys) {
        let rehash = |entry: &Entry| entry.hash(keys);
        let floor = AtomicU64::new(self.whole.table.last_serial(&pin()));
        let mut split =
            Box::new(Split { shards: std::array::from_fn(|_| Line(Shard::new())), floor });
        self.whole.seq.close();
        let mut entries = Vec::new();
        self.whole.table.edit(lock.proof(0), rehash).drain_into(&mut entries);
        for entry in entries {
            let hash = rehash(&entry);
            split.shards[stripe_of(hash)].0.table.edit_unshared(rehash).insert(hash, entry);
        }
        self.split.get_or_init(|| split);
    }

    /// Maps at most `count` entries with `describe`, newest first. It starts below `serial`, or with `None`
    /// at the newest entry. The result is `None` if a rename or a split interfered.
    pub(super) fn list<T>(
        &self,
        serial: Option<u64>,
        count: usize,
        guard: &Guard,
        describe: impl Fn((Ref<Entry>, u64)) -> T,
    ) -> Option<Vec<T>> {
        let Some(split) = self.split.get() else {
            let (table, ticket) = (&self.whole.table, self.whole.seq.begin());
            let mut all = Vec::with_capacity(table.len(guard).min(count));
            let below = table.iter_below(serial.unwrap_or(u64::MAX), Entry::serial, guard);
            all.extend(below.take(count).map(describe));
            return self.whole.seq.validate(ticket).then_some(all);
        };
        let tickets = split.shards.each_ref().map(|shard| shard.seq.begin());
        let serial = serial.unwrap_or_else(|| split.raise_floor(guard) + 1);
        let mut runs = split
            .shards
            .each_ref()
            .map(|shard| shard.table.iter_below(serial, Entry::serial, guard).peekable());
        let heads = runs.iter_mut().enumerate().filter_map(|(at, run)| Some((run.peek()?.1, at)));
        let (mut heads, mut all) = (BinaryHeap::from_iter(heads), Vec::new());
        while all.len() < count
            && let Some((_, at)) = heads.pop()
        {
            all.extend(runs[at].next().map(&describe));
            heads.extend(runs[at].peek().map(|next| (next.1, at)));
        }
        let mut shards = split.shards.iter().zip(tickets);
        shards.all(|(shard, ticket)| shard.seq.validate(ticket)).then_some(all)
    }
}

impl Split {
    /// Returns the highest serial so far. It writes only if names were added since the last time.
    fn raise_floor(&self, guard: &Guard) -> u64 {
        let last =
            self.shards.iter().fold(0, |last, shard| shard.table.last_serial(guard).max(last));
        if self.floor.load(Relaxed) < last {
            self.floor.fetch_max(last, Relaxed);
        }
        self.floor.load(Relaxed)
    }
}
