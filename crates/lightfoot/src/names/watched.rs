//! Which of a filesystem's nodes are watched. The `watch` module has the watches themselves.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};

use super::{ActiveCall, Superblock};
use crate::node::Extension;
use crate::sync::{Critical, Gate, LongMutex, LongMutexGuard, Mutex, wait_for_readers};
use crate::types::Errno;

#[derive(Default)]
pub(crate) struct Watched {
    /// While this is false, a call pays one load for watching.
    are_any: AtomicBool,
    /// How many watches cover a subtree. While there are none, an event looks no higher than its directory.
    trees: AtomicUsize,
    /// See [`TreeLock`].
    tree: LongMutex<()>,
    /// How many directories have been made or moved under that lock.
    tree_changes: AtomicUsize,
    state: Mutex<State>,
}

/// Puts the events of the watches on subtrees in order with the making and moving of directories.
pub(crate) struct TreeLock<'a> {
    /// The count to raise, if the holder makes or moves a directory.
    changes: Option<&'a AtomicUsize>,
    _guard: LongMutexGuard<'a, ()>,
    _section: Critical,
}

impl<'a> TreeLock<'a> {
    /// `None` if the wait is interrupted.
    pub(crate) fn to_report(sb: &'a Superblock, gate: &Gate) -> Option<TreeLock<'a>> {
        let _section = Critical::enter(sb.call_length);
        let _guard = sb.watched.tree.lock_interruptible(gate.interrupt()).ok()?;
        Some(TreeLock { changes: None, _guard, _section })
    }

    /// For a call that has locked its directories, and is about to make or move one. `None` if no subtree is watched.
    pub(crate) fn to_change(op: &ActiveCall<'a>) -> Result<Option<TreeLock<'a>>, Errno> {
        if !op.sb.watched.has_trees() {
            return Ok(None);
        }
        let mut lock =
            TreeLock::to_report(op.sb, op.call.gate).ok_or_else(|| op.call.interruption())?;
        lock.changes = Some(&op.sb.watched.tree_changes);
        Ok(Some(lock))
    }
}

impl Drop for TreeLock<'_> {
    fn drop(&mut self) {
        self.changes.inspect(|changes| _ = changes.fetch_add(1, SeqCst));
    }
}

#[derive(Default)]
struct State {
    /// By inode number and address.
    nodes: BTreeMap<(u64, usize), Weak<dyn Extension>>,
    /// Every [direct change](super::direct) that began before `are_any` was set has ended.
    is_in_force: bool,
}

impl Watched {
    #[inline(always)]
    pub(crate) fn are_any(&self) -> bool {
        self.are_any.load(SeqCst)
    }

    pub(crate) fn has_trees(&self) -> bool {
        self.trees.load(SeqCst) > 0
    }

    pub(crate) fn tree_changes(&self) -> usize {
        self.tree_changes.load(SeqCst)
    }

    pub(crate) fn count_trees(&self, change: isize) {
        self.trees.fetch_add(change as usize, SeqCst);
    }

    /// Enters a node that has got its first watch. Call [`Watched::take_effect`] next.
    pub(crate) fn add(&self, key: (u64, usize), watches: Weak<dyn Extension>) {
        let mut state = self.state.lock();
        state.nodes.insert(key, watches);
        self.are_any.store(true, SeqCst);
    }

    /// A direct change reports no event. It checks for watches at its start, inside a read section, so this
    /// waits for the read sections that may have missed the first watch. The caller must be in no critical
    /// section: a fork would wait for that, while it holds up a reader.
    pub(crate) fn take_effect(&self) {
        if !self.state.lock().is_in_force {
            wait_for_readers();
            let mut state = self.state.lock();
            state.is_in_force = !state.nodes.is_empty();
        }
    }

    pub(crate) fn remove(&self, key: (u64, usize)) {
        let mut state = self.state.lock();
        state.nodes.remove(&key);
        if state.nodes.is_empty() {
            state.is_in_force = false;
            self.are_any.store(false, Relaxed);
        }
    }

    /// Ends every watch, those of the newest nodes first as on Linux.
    pub(super) fn shut_down(&self) {
        if self.are_any() {
            let all: Vec<Arc<_>> =
                self.state.lock().nodes.values().filter_map(Weak::upgrade).collect();
            all.iter().rev().for_each(|watches| watches.unmounted());
        }
    }
}
