//! Changing a directory's names: lock it, claim a name, call the back end, record the outcome.
//!
//! Whether a change is allowed is decided in `ops`, between the claim and the call.

use super::active_call::resident_child;
use super::cache::{Claim, InvalidateOnDrop};
use super::table_lock::{DirName, TableLock};
use super::target::CallTarget;
use super::{ActiveCall, DirLock, Entry, Name, NameBuffer};
use crate::backend::Lease;
use crate::node::{Adopted, Move, Node, NodeArg, NodeLock, NodeUse};
use crate::sync::{Anchor, Shared, pin};
use crate::types::{Deadline, Errno, Packed, RenameMode, Result, Timestamp};

/// What each name adds to a resident directory's size, as on Linux's tmpfs.
const SIZE_OF_NAME: i64 = 20;

/// Records that a resident directory has gained or lost `names`, of which `subdirs` are directories.
#[inline(always)]
pub(super) fn count_resident(
    dir: &Node,
    lock: &NodeLock,
    names: i64,
    subdirs: i32,
    now: Timestamp,
) {
    match lock.stripe {
        Some(stripe) => stripe.record(names * SIZE_OF_NAME, subdirs, now),
        None => dir.update(
            #[inline(always)]
            |attributes| {
                attributes.touch(now);
                attributes.set_size(attributes.size().saturating_add_signed(names * SIZE_OF_NAME));
                attributes.set_nlink(attributes.nlink().saturating_add_signed(subdirs));
            },
        ),
    }
}

/// One name in a locked directory, and the entry that it leads to. Nobody else can change the name
/// meanwhile.
pub(crate) struct LockedName<'a> {
    lock: &'a DirLock<'a>,
    name: &'a Name<'a>,
    pub(crate) entry: Option<Shared<Entry>>,
    /// `None` for a resident directory. Boxed, so that the struct is small in that case.
    claim: Option<Box<Claim<'a>>>,
    /// The entry's own name, if the filesystem folds case and the caller has spelled it otherwise.
    spelling: Option<Box<NameBuffer>>,
}

/// The name of `entry`, unless it is spelled as `name`. The name is locked.
#[inline(always)]
fn other_spelling(entry: &Option<Shared<Entry>>, name: &Name) -> Option<Box<NameBuffer>> {
    #[cold]
    fn compare(entry: &Entry, name: &[u8]) -> Option<Box<NameBuffer>> {
        // A lookup may be changing the spelling in a cache, so the name is read under its sequence count.
        entry.parent_and_name().map(|found| found.1).filter(|own| **own != *name).map(Box::new)
    }
    compare(entry.as_ref().filter(|_| name.folds)?, name.bytes)
}

impl<'a> DirLock<'a> {
    /// Looks `name` up in order to change it. ENOENT if the directory was removed. With `fresh`, whatever
    /// is cached is disregarded.
    #[inline(always)]
    pub(crate) fn claim(&'a self, name: &'a Name<'a>, fresh: bool) -> Result<LockedName<'a>> {
        self.claim_walked(name, fresh || self.op.sb.protocol.rechecks_last_name())
    }

    /// As [`DirLock::claim`], for a name that this call's walk has looked up already.
    #[inline(always)]
    pub(crate) fn claim_walked(
        &'a self,
        name: &'a Name<'a>,
        fresh: bool,
    ) -> Result<LockedName<'a>> {
        if self.dir.is_removed() {
            return Err(Errno::ENOENT.into());
        }
        name.check_len()?;
        let Some(cache) = &self.op.sb.cache else {
            let entry = resident_child(self.dir.shard_for(name), name).flatten();
            let spelling = other_spelling(&entry, name);
            return Ok(LockedName { lock: self, name, entry, claim: None, spelling });
        };
        let claim = cache.claim(self.op.sb, self.dir, *name);
        let fresh = fresh || self.op.sb.protocol.reaches_by_path();
        let entry = cache.lookup_locked(self, self.op, name, fresh)?.map(|child| child.entry);
        let spelling = other_spelling(&entry, name);
        Ok(LockedName { lock: self, name, entry, claim: Some(Box::new(claim)), spelling })
    }

    /// Whether the directory is known to have names. Only a resident one's are all known.
    pub(crate) fn has_names(&self) -> bool {
        self.op.sb.is_resident() && !self.dir.children().is_empty(&pin())
    }

    /// Records that the directory, which has lost its name, is gone.
    fn close(&self) {
        let mut stale = Vec::new();
        let tables = TableLock::of(self.op.sb, self.dir.peek(), &self.lock);
        self.dir.set_removed();
        tables.drain(self.dir, &mut stale);
        drop(tables);
        if let Some(cache) = &self.op.sb.cache {
            cache.forget_directory(self.dir);
        }
    }
}

/// A node that is about to lose a name, locked.
pub(crate) enum Victim<'a> {
    Directory(DirLock<'a>),
    Other(#[expect(dead_code, reason = "held, not read")] NodeLock<'a>),
}

impl ActiveCall<'_> {
    /// An entry that no directory lists, for a file that was made without a name.
    pub(crate) fn unnamed(&self, dir: &Shared<Entry>, node: NodeUse) -> Shared<Entry> {
        let name = format!("#{}", node.attributes().ino());
        let entry =
            Entry::new(dir.held(), &Name::new(name.as_bytes(), &self.sb.keys), Some(node), None);
        entry.set_detached(true);
        entry.clone()
    }
}

impl<'a> LockedName<'a> {
    pub(crate) fn dir(&self) -> &'a Shared<Entry> {
        self.lock.dir
    }

    /// In the spelling that the directory has, if it has the name.
    #[inline(always)]
    pub(crate) fn name(&self) -> &[u8] {
        self.spelling.as_ref().map_or(self.name.bytes, |spelling| spelling)
    }

    /// Takes the two ends of a rename. If that changes only the spelling of a name, the target comes back as absent.
    #[cold]
    pub(crate) fn allow_respelling([mut from, mut to]: [Self; 2]) -> [Self; 2] {
        let entry = |name: &LockedName| name.entry.as_ref().map(|entry| entry.peek().address());
        if entry(&from) == entry(&to) {
            // The entry may only have the spelling that it was first looked up by, so the back end has to decide.
            if to.spelling.is_none()
                && to.claim.is_some()
                && !to.lock.op.sb.protocol.tells_spellings
            {
                from.spelling = None;
            }
            if from.name() != to.name.bytes {
                (to.entry, to.spelling) = (None, None);
            }
        }
        [from, to]
    }

    fn dir_name(&self) -> DirName<'_> {
        DirName { dir: self.lock.dir.held(), name: self.name }
    }

    /// Locks a directory that is about to move out of this one.
    pub(crate) fn then_lock(&self, dir: &'a Shared<Entry>) -> Result<DirLock<'a>, Errno> {
        self.lock.then_lock(dir)
    }

    /// Locks what the name leads to, before it loses that name.
    #[inline(always)]
    pub(crate) fn lock_victim(&'a self, entry: &'a Shared<Entry>) -> Result<Victim<'a>, Errno> {
        match entry.is_dir() {
            true => self.lock.then_lock(entry).map(Victim::Directory),
            false => self.lock.op.lock_node(entry.node()).map(Victim::Other),
        }
    }

    /// Runs the back end's part of a change. If it fails, the name's lease ends, since the cache was
    /// probably stale.
    #[inline(always)]
    fn call<T>(&self, dir: &CallTarget, call: impl FnOnce() -> Result<T>) -> Result<T> {
        self.lock.op.note_name(self.dir(), self.name());
        let invalidate_on_drop = self.claim.as_deref().map(Claim::invalidate_on_drop);
        let result = dir.attempt(call())?;
        invalidate_on_drop.into_iter().for_each(InvalidateOnDrop::disarm);
        Ok(result)
    }

    /// Records that the directory has gained or lost `names`, of which `subdirs` are directories.
    #[inline(always)]
    fn count(&self, dir: &CallTarget, names: i64, subdirs: i32, now: Timestamp) {
        if self.claim.is_some() {
            return dir.changed(|attributes| attributes.touch(now));
        }
        self.lock.op.note_change(self.dir().node());
        count_resident(self.dir().node(), &self.lock.lock, names, subdirs, now);
    }

    /// Gives the absent name the node that `make` gets from the back end.
    #[inline(always)]
    pub(crate) fn add<T>(
        &self,
        now: Timestamp,
        make: impl FnOnce(NodeArg) -> Result<(Adopted, T)>,
    ) -> Result<(Shared<Entry>, T)> {
        let op = self.lock.op;
        let dir = op.target(self.dir());
        let (made, more) = self.call(&dir, || make(dir.arg()))?;
        let lease = if self.claim.is_some() { made.name_lease } else { Lease::FOREVER };
        let entry = Entry::new(self.dir().held(), self.name, Some(made.node), lease.tokens);
        let shared = entry.clone();
        self.count(&dir, 1, entry.is_dir().into(), now);
        self.enter(entry, lease.deadline);
        Ok((shared, more))
    }

    #[inline(always)]
    fn enter(&self, entry: Anchor<Entry>, deadline: Deadline) {
        let op = self.lock.op;
        let tables = TableLock::of(op.sb, self.dir().peek(), &self.lock.lock);
        let Some((cache, claim)) = op.sb.cache.as_ref().zip(self.claim.as_ref()) else {
            tables.put(self.dir_name(), entry, deadline);
            return;
        };
        let is_unleased = self.dir().has_shared_locks() && !entry.is_dir();
        let deadline = if is_unleased { Deadline::PAST } else { deadline };
        if entry.is_dir()
            && let Some(_moved_already) = cache.register_directory(&entry)
        {
            // Another process has already renamed the new directory, and a lookup has cached it under that
            // name.
            drop(tables);
            drop(claim.invalidate_on_drop());
            return;
        }
        let stale = tables.put(self.dir_name(), entry, claim.deadline(&tables, deadline));
        drop(tables);
        drop(stale);
        cache.trim(op.sb);
    }

    /// Gives the absent name the node of `source`, which the caller has locked.
    pub(crate) fn link(&self, source: &Shared<Entry>, _lock: &NodeLock) -> Result<()> {
        let op = self.lock.op;
        let (dir, node, now) = (op.target(self.dir()), op.target(source), op.now());
        let nlink = source.node().attributes().nlink();
        self.call(&dir, || op.driver.link(&op.call, dir.arg(), self.name(), node.arg()))?;
        node.changed(|attributes| {
            attributes.set_nlink(nlink.saturating_add(1));
            attributes.set_changed(now);
        });
        self.count(&dir, 1, 0, now);
        let node = NodeUse::new(Entry::held_node(source.held()).share());
        self.enter(Entry::new(self.dir().held(), self.name, Some(node), None), Deadline::VOID);
        Ok(())
    }

    /// Removes the name, which leads to `entry`.
    #[inline(always)]
    pub(crate) fn remove(&self, entry: &Shared<Entry>, victim: &Victim) -> Result<()> {
        let op = self.lock.op;
        let (dir, node, now) = (op.target(self.dir()), op.target(entry), op.now());
        let before = entry.node().attributes();
        self.call(&dir, || op.driver.remove(&op.call, dir.arg(), self.name(), node.arg()))?;
        let tables = TableLock::of(op.sb, self.dir().peek(), &self.lock.lock);
        let taken = tables.detach(self.dir_name(), entry.peek());
        drop(tables);
        drop(taken);
        self.count(&dir, -1, -i32::from(entry.is_dir()), now);
        victim.lose_name(op, entry, &node, &before, now);
        Ok(())
    }

    /// Moves the name, which leads to `entry`, to `to`. What that replaces is locked as `victim`.
    pub(crate) fn rename(
        &self,
        entry: &Shared<Entry>,
        to: &LockedName,
        victim: Option<&Victim>,
        mode: RenameMode,
    ) -> Result<()> {
        let (op, exchange) = (self.lock.op, mode == RenameMode::Exchange);
        let (sb, now) = (op.sb, op.now());
        let paths = sb
            .cache
            .as_ref()
            .filter(|_| sb.protocol.reaches_by_path())
            .map(|cache| cache.write_paths());
        let target = |entry| {
            let mut target = op.target(entry);
            target.paths_are_locked = true;
            target
        };
        let (from_dir, to_dir, node) = (target(self.dir()), target(to.dir()), target(entry));
        let other =
            to.entry.as_ref().map(|other| (other, target(other), other.node().attributes()));
        let request = Move {
            from: (from_dir.arg(), self.name()),
            to: (to_dir.arg(), to.name()),
            node: node.arg(),
            replaced: other.as_ref().map(|(_, target, _)| target.arg()),
            mode,
        };
        self.call(&from_dir, || to.call(&to_dir, || op.driver.rename(&op.call, &request)))?;

        let tables = TableLock::of_both(
            sb,
            [self.dir().peek(), to.dir().peek()],
            [&self.lock.lock, &to.lock.lock],
        );
        let (mut old, mut new) = (self.dir_name(), to.dir_name());
        let stored;
        if self.spelling.is_some() || to.spelling.is_some() {
            // As on Linux, a name that is replaced or exchanged keeps its spelling.
            stored = [op.name(self.name()), op.name(to.name())];
            [old.name, new.name] = stored.each_ref();
        }
        let displaced = tables.relink(entry.held(), old, new, exchange, Lease::VOID);
        drop((tables, paths));
        drop(displaced);

        let subdirs = i32::from(entry.is_dir());
        let (others, other_subdirs) =
            other.as_ref().map_or((0, 0), |(other, ..)| (1, other.is_dir().into()));
        let (returned, returned_subdirs) = if exchange { (others, other_subdirs) } else { (0, 0) };
        let left = (returned - 1, returned_subdirs - subdirs);
        let arrived = (1 - others, subdirs - other_subdirs);
        if self.dir().peek() == to.dir().peek() {
            self.count(&from_dir, left.0 + arrived.0, left.1 + arrived.1, now);
        } else {
            self.count(&from_dir, left.0, left.1, now);
            to.count(&to_dir, arrived.0, arrived.1, now);
        }
        node.changed(|attributes| attributes.set_changed(now));
        match (&other, victim) {
            (Some((other, target, before)), Some(victim)) => {
                victim.lose_name(op, other, target, before, now)
            }
            (Some((_, target, _)), None) => {
                target.changed(|attributes| attributes.set_changed(now))
            }
            (None, _) => {}
        }
        Ok(())
    }
}

impl Victim<'_> {
    /// Whether it is a directory that is known to have names.
    pub(crate) fn has_names(&self) -> bool {
        matches!(self, Victim::Directory(lock) if lock.has_names())
    }

    #[inline(always)]
    fn lose_name(
        &self,
        op: &ActiveCall,
        entry: &Shared<Entry>,
        node: &CallTarget,
        before: &Packed,
        now: Timestamp,
    ) {
        let nlink = match self {
            Victim::Directory(lock) => {
                lock.close();
                0
            }
            Victim::Other(_) => before.nlink().saturating_sub(1),
        };
        node.changed(
            #[inline(always)]
            |attributes| {
                attributes.set_nlink(nlink);
                attributes.set_changed(now);
            },
        );
        if nlink == 0 && !op.sb.is_resident() {
            op.mounted.forget(&Entry::held_node(entry.held()).share());
        }
    }
}
