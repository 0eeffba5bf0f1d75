//! Making calls fail on request, for tests of error handling.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use super::MergedFs;
use super::names::ChildName;
use super::node::OverlayNode;
use crate::fs::overlay::path::join;
use crate::fs::overlay::patterns::Patterns;
use crate::sync::Mutex;
use crate::types::{AsBytes, Errno, Result};

/// A kind of call that a [`Fault`] can pick.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// Finding a name, cached or not, in any call that has a path. One that goes on to add, remove
    /// or move the name may look for it twice.
    Lookup,
    /// Opening a file or directory, or creating a file by opening it.
    Open,
    /// Reading data.
    Read,
    /// Writing data.
    Write,
    /// Truncating, also by opening, and `fallocate`.
    Resize,
    /// `fsync`, `syncfs`, and a write to a file opened with `SYNC`.
    Sync,
    /// Closing. The file is closed even so, and only [`File::close`](crate::File::close) tells.
    Close,
    /// Starting to list a directory.
    List,
    /// Adding a name of any kind.
    Create,
    /// Removing a name.
    Remove,
    /// Renaming, from or to the path.
    Rename,
    /// Changing the mode, owner, times, ACLs, flags or extended attributes.
    SetAttributes,
}

/// A rule that picks calls, and says what becomes of them.
///
/// ```
/// use lightfoot::Errno;
/// use lightfoot::overlay::{Fault, Operation};
///
/// // The third write to any log, and no other.
/// Fault::error(Operation::Write, Errno::ENOSPC).path("*.log").after(2).times(1);
/// ```
#[derive(Clone, Debug)]
pub struct Fault {
    operation: Operation,
    /// The most bytes that a call may read or write, or the error that it fails with.
    effect: Result<usize, Errno>,
    paths: Option<Patterns>,
    /// How many more calls go through before the rule strikes.
    spared: u64,
    /// How many more times it strikes.
    left: u64,
}

impl Fault {
    /// Every such call fails with `errno`, and does nothing.
    pub fn error(operation: Operation, errno: Errno) -> Fault {
        Fault { operation, effect: Err(errno), paths: None, spared: 0, left: u64::MAX }
    }

    /// Every write takes at most `bytes`.
    pub fn short_write(bytes: usize) -> Fault {
        Fault { effect: Ok(bytes), ..Fault::error(Operation::Write, Errno::EIO) }
    }

    /// Every read gives at most `bytes`.
    pub fn short_read(bytes: usize) -> Fault {
        Fault { operation: Operation::Read, ..Fault::short_write(bytes) }
    }

    /// Only at or below the paths that these `.gitignore` lines match, from the overlay's root. An
    /// open file goes by its present name.
    pub fn path(self, patterns: impl AsBytes) -> Fault {
        Fault { paths: Some(Patterns::new(&[patterns.as_path_bytes().to_vec()])), ..self }
    }

    /// Only once this many such calls have gone through.
    pub fn after(self, calls: u64) -> Fault {
        Fault { spared: calls, ..self }
    }

    /// Only this many times.
    pub fn times(self, calls: u64) -> Fault {
        Fault { left: calls, ..self }
    }
}

/// An overlay's rules for failing calls. With none set, they cost a cached lookup nothing.
#[derive(Clone)]
pub struct Faults(pub(super) Arc<MergedFs>);

impl Faults {
    /// Adds a rule, for every call that starts after this. Each rule counts the calls that it
    /// picks; if several strike, the oldest decides.
    pub fn add(&self, fault: Fault) {
        let is_for_lookups = fault.operation == Operation::Lookup;
        let mut list = self.0.faults.list.lock();
        list.0.push(fault);
        self.0.faults.are_any.store(true, SeqCst);
        drop(list);
        if is_for_lookups {
            self.0.invalidator.everything();
        }
    }

    /// Removes every rule, and returns how many calls they have struck.
    pub fn clear(&self) -> u64 {
        let mut list = self.0.faults.list.lock();
        self.0.faults.are_any.store(false, SeqCst);
        std::mem::take(&mut *list).1
    }
}

impl fmt::Debug for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(&self.0.faults.list.lock().0).finish()
    }
}

#[derive(Default)]
pub(super) struct FaultRules {
    are_any: AtomicBool,
    /// The rules, and the number of calls that they have struck.
    list: Mutex<(Vec<Fault>, u64)>,
}

impl FaultRules {
    /// Whether a rule can still strike a lookup. No name is cached meanwhile, so that every lookup
    /// reaches the overlay.
    pub(super) fn concern_lookups(&self) -> bool {
        let is_for_lookups = |fault: &Fault| fault.operation == Operation::Lookup && fault.left > 0;
        self.are_any.load(SeqCst) && self.list.lock().0.iter().any(is_for_lookups)
    }

    fn strike(&self, operation: Operation, paths: &[Vec<u8>]) -> Result<usize, Errno> {
        let (mut list, mut effect) = (self.list.lock(), None);
        for fault in
            list.0.iter_mut().filter(|fault| fault.operation == operation && fault.left > 0)
        {
            // A lookup does not know yet whether it will find a directory.
            let picks = |patterns: &Patterns| paths.iter().any(|path| patterns.covers(path, true));
            if fault.paths.as_ref().is_none_or(picks) {
                match fault.spared.checked_sub(1) {
                    Some(spared) => fault.spared = spared,
                    None => (fault.left, effect) = (fault.left - 1, effect.or(Some(fault.effect))),
                }
            }
        }
        list.1 += u64::from(effect.is_some());
        effect.unwrap_or(Ok(usize::MAX))
    }
}

impl MergedFs {
    fn inject_at(
        &self,
        operation: Operation,
        places: &[(&OverlayNode, Option<&[u8]>)],
    ) -> Result<usize> {
        if !self.faults.are_any.load(SeqCst) {
            return Ok(usize::MAX);
        }
        let path = |&(node, name): &(&OverlayNode, Option<&[u8]>)| {
            let path = node.merged_path(&self.store.state()).ok()?;
            Some(name.map(|name| join(&path, name)).unwrap_or(path))
        };
        Ok(self.faults.strike(operation, &places.iter().filter_map(path).collect::<Vec<_>>())?)
    }

    /// Applies the rules to a call on `node`, or on `name` in it. Returns the most bytes that the
    /// call may read or write.
    pub(super) fn inject(
        &self,
        operation: Operation,
        node: &OverlayNode,
        name: Option<&[u8]>,
    ) -> Result<usize> {
        self.inject_at(operation, &[(node, name)])
    }

    pub(super) fn inject_rename(&self, ends: [ChildName; 2]) -> Result<()> {
        self.inject_at(Operation::Rename, &ends.map(|at| (at.dir, Some(at.name)))).map(drop)
    }

    /// Returns whether the answer must not be cached.
    pub(super) fn inject_lookup(&self, dir: &OverlayNode, name: &[u8]) -> Result<bool> {
        self.inject(Operation::Lookup, dir, Some(name)).map(|_| self.faults.concern_lookups())
    }
}
