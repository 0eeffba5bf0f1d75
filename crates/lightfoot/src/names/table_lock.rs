//! The changes to directories' tables, each of which readers see as one step.
//!
//! A resident directory's table is guarded by its node's lock, or by one stripe of that lock. A cached
//! directory's table is guarded by a stripe of the cache instead, because lookups must be able to add their
//! answers while a change holds the node's lock across a call into the back end.
//!
//! A method that takes an entry out returns it. Drop it only after unlocking, since that may call the back
//! end.

use super::cache::{Cache, Flights, ShardGuard};
use super::children::Shard;
use super::name::stripe_of;
use super::{Entry, Name, Superblock};
use crate::backend::Lease;
use crate::node::NodeLock;
use crate::sync::{Anchor, Held, LockProof, Ref, Shared, pin};
use crate::testing::{Stall, stall};
use crate::types::Deadline;

/// One or two directories' tables, locked.
pub(super) struct TableLock<'a> {
    sb: &'a Superblock,
    /// The first of the two directories, which may be the same.
    first: &'a Entry,
    /// For a resident back end: the caller's locks on the two.
    nodes: Option<[&'a NodeLock<'a>; 2]>,
    /// For a cached back end: the cache's stripes, locked. There is no second if the first covers both
    /// directories.
    stripes: [Option<ShardGuard<'a>>; 2],
}

/// A directory, and one name in it.
#[derive(Clone, Copy)]
pub(super) struct DirName<'a> {
    pub(super) dir: Held<'a, Entry>,
    pub(super) name: &'a Name<'a>,
}

impl<'a> DirName<'a> {
    #[inline(always)]
    fn shard(self) -> &'a Shard {
        self.dir.get().shard_for(self.name)
    }
}

impl<'a> TableLock<'a> {
    #[inline(always)]
    pub(super) fn of(sb: &'a Superblock, dir: Ref<'a, Entry>, lock: &'a NodeLock) -> TableLock<'a> {
        TableLock::of_both(sb, [dir, dir], [lock, lock])
    }

    /// `locks` are the caller's on the nodes of `dirs`.
    #[inline(always)]
    pub(super) fn of_both(
        sb: &'a Superblock,
        dirs: [Ref<'a, Entry>; 2],
        locks: [&'a NodeLock; 2],
    ) -> TableLock<'a> {
        match &sb.cache {
            Some(cache) => TableLock::cached(sb, cache, dirs),
            None => {
                TableLock { sb, first: dirs[0].get(), nodes: Some(locks), stripes: [None, None] }
            }
        }
    }

    pub(super) fn cached(
        sb: &'a Superblock,
        cache: &'a Cache,
        dirs: [Ref<'a, Entry>; 2],
    ) -> TableLock<'a> {
        TableLock { sb, first: dirs[0].get(), nodes: None, stripes: cache.lock_shards(dirs) }
    }

    /// Proof of holding the lock on the table in which `dir` keeps the names of `stripe`.
    #[inline(always)]
    fn proof(&self, dir: &Entry, stripe: usize) -> LockProof<'_> {
        let is_first = std::ptr::eq(dir, self.first);
        match (self.nodes, &self.stripes) {
            (Some([first, _]), _) if is_first && first.covers(stripe) => first.proof(stripe),
            (Some([_, second]), _) => second.proof(stripe),
            (None, [_, Some(second)]) if !is_first => second.proof(),
            (None, [first, _]) => first.as_ref().expect("the back end is cached").proof(),
        }
    }

    #[inline(always)]
    fn proof_for(&self, at: DirName) -> LockProof<'_> {
        self.proof(&at.dir, at.name.stripe())
    }

    /// The flights of a cached directory: of the first, if two are locked.
    pub(super) fn flights(&self) -> &Flights {
        self.stripes[0].as_ref().expect("the back end is cached")
    }

    pub(super) fn flights_mut(&mut self) -> &mut Flights {
        self.stripes[0].as_mut().expect("the back end is cached")
    }

    #[inline(always)]
    fn insert(&self, at: DirName, entry: Anchor<Entry>, deadline: Deadline) {
        let (keys, children) = (&self.sb.keys, at.dir.get().children());
        let Some(cache) = &self.sb.cache else {
            return children.append(at.name, entry, self.proof_for(at), keys);
        };
        cache.charge(entry.peek());
        entry.set_deadline(deadline);
        at.shard()
            .table
            .edit(self.proof_for(at), |entry| entry.hash(keys))
            .insert(at.name.hash, entry);
    }

    /// Puts `new` in the place of `old`, and returns the anchor of `old`. The caller is writing under the
    /// table's `seq`.
    fn replace(
        &self,
        at: DirName,
        old: Ref<Entry>,
        new: Anchor<Entry>,
        deadline: Deadline,
    ) -> Anchor<Entry> {
        match &self.sb.cache {
            Some(cache) => {
                cache.refund(old);
                cache.charge(new.peek());
                new.set_deadline(deadline);
            }
            None => new.set_serial(old.serial()),
        }
        let mut table =
            at.shard().table.edit(self.proof_for(at), |entry| entry.hash(&self.sb.keys));
        table.replace(at.name.hash, old, new)
    }

    #[inline(always)]
    pub(super) fn take(&self, dir: &Entry, hash: u64, entry: Ref<Entry>) -> Option<Anchor<Entry>> {
        self.refund(dir.children().take(
            hash,
            entry,
            self.proof(dir, stripe_of(hash)),
            &self.sb.keys,
        ))
    }

    #[inline(always)]
    fn refund(&self, taken: Option<Anchor<Entry>>) -> Option<Anchor<Entry>> {
        if let (Some(cache), Some(taken)) = (&self.sb.cache, &taken) {
            cache.refund(taken.peek());
        }
        taken
    }

    /// Adds a new entry, and returns any stale one that had its name.
    #[inline(always)]
    pub(super) fn put(
        &self,
        at: DirName,
        new: Anchor<Entry>,
        deadline: Deadline,
    ) -> Option<Anchor<Entry>> {
        // A resident directory has no stale entries, and the caller has found the name absent.
        if !self.sb.is_resident() {
            let guard = pin();
            if let Some(old) = at.dir.get().child(at.name, &guard) {
                let _change = old.change();
                let _write = at.shard().seq.write();
                old.set_detached(true);
                return Some(self.replace(at, old, new, deadline));
            }
        }
        self.insert(at, new, deadline);
        None
    }

    #[inline(always)]
    pub(super) fn detach(&self, at: DirName, entry: Ref<Entry>) -> Option<Anchor<Entry>> {
        self.refund(at.dir.children().detach(
            at.name.hash,
            entry,
            self.proof_for(at),
            &self.sb.keys,
        ))
    }

    /// Gives `entry` the name `to`. Whatever had that name is taken out and returned, or with
    /// `exchange` gets the name `from`. Readers see no state in between.
    pub(super) fn relink(
        &self,
        entry: Held<Entry>,
        from: DirName,
        to: DirName,
        exchange: bool,
        lease: Lease,
    ) -> Option<Anchor<Entry>> {
        let guard = pin();
        // If only the spelling changes, the new name leads to the entry itself.
        let other = to.dir.get().child(to.name, &guard).filter(|&other| other != entry.peek());
        let _changes = (entry.change(), other.map(|other| other.get().change()));
        let crosses = from.dir.peek() != to.dir.peek();
        let (from_seq, to_seq) = (&from.shard().seq, &to.shard().seq);
        let is_one_table = std::ptr::eq(from_seq, to_seq);
        let _writes = (from_seq.write(), (!is_one_table).then(|| to_seq.write()));

        let anchor = self.take(&from.dir, from.name.hash, entry.peek()).unwrap_or_else(|| {
            entry.set_detached(false);
            entry.share().into()
        });
        stall(Stall::MidRename);
        let rehome = |entry: Held<Entry>, end: DirName, tokens| {
            entry.set_name(end.name, tokens);
            if crosses {
                stall(Stall::BeforeReparenting);
                // The caller holds the old parent, so this is not its last reference.
                entry.parent.replace(entry, end.dir.share());
            }
            entry.set_stripe(end.name);
        };
        rehome(entry, to, lease.tokens);
        let Some(other) = other else {
            self.insert(to, anchor, lease.deadline);
            return None;
        };
        let displaced = self.replace(to, other, anchor, lease.deadline);
        if exchange {
            rehome(displaced.held(), from, None);
            self.insert(from, displaced, lease.deadline);
            return None;
        }
        other.set_detached(true);
        Some(displaced)
    }

    /// Gives a cached entry another spelling of its name, and ends its lease.
    pub(super) fn respell(&self, at: DirName, entry: Ref<Entry>) {
        let cache = self.sb.cache.as_ref().expect("the back end is cached");
        let (_change, _write) = (entry.change(), at.shard().seq.write());
        entry.set_deadline(Deadline::VOID);
        cache.refund(entry);
        entry.set_name(at.name, None);
        cache.charge(entry);
    }

    /// Takes every entry out of `dir`.
    pub(super) fn drain(&self, dir: &Shared<Entry>, taken: &mut Vec<Anchor<Entry>>) {
        let start = taken.len();
        for (stripe, shard) in dir.children().shards().enumerate() {
            shard
                .table
                .edit(self.proof(dir, stripe), |entry| entry.hash(&self.sb.keys))
                .drain_into(taken);
        }
        for entry in &taken[start..] {
            let _change = entry.change();
            entry.set_detached(true);
            if let Some(cache) = &self.sb.cache {
                cache.refund(entry.peek());
            }
        }
    }
}
