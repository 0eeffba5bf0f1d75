//! Which of a filesystem's nodes are watched. The `watch` module has the watches themselves.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};

use crate::node::Extension;
use crate::sync::{Mutex, wait_for_readers};

#[derive(Default)]
pub(crate) struct Watched {
    /// While this is false, a call pays one load for watching.
    are_any: AtomicBool,
    /// How many watches cover a subtree. While there are none, an event looks no higher than its directory.
    trees: AtomicUsize,
    state: Mutex<State>,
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
