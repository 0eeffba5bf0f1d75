//! View.

mod attributes;
mod backend;
mod bases;
mod faults;
mod file;
mod likeness;
mod listing;
mod lower;
mod merge_dirs;
mod merged;
mod mutation;
mod names;
mod node;
mod reads;
mod stack;
#[cfg(target_os = "linux")]
mod watch;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Release;

use parking_lot::{Mutex, RwLock, RwLockReadGuard};

pub use backend::Overlay;
pub use faults::{Fault, Faults, Operation};
pub(crate) use likeness::Likeness;
pub(crate) use lower::{LookupResult, Lower, LowerFile, Sharing};
pub(crate) use merged::{MergedDir, MergedFile, MergedView, is_number_of, renumbered};

use super::patterns::Patterns;
use super::store::{Ino, State, Store};
use crate::api::Handle;
use crate::backend::{Lease, Recall};
use crate::types::{Clock, CoarseClock, Result, Timestamp};
use faults::FaultRules;
use listing::LongListings;
use node::NodeTable;
use stack::OwnedLower;

pub(crate) struct MergedFs {
    hidden: Patterns,
    store: Store,
    nodes: NodeTable,
    /// Shared by all changes, and an apply's alone. Taken before `state`.
    changing: RwLock<()>,
    /// It grows at the start and the end of each apply and undo, which may move anything in the lower tree.
    epoch: AtomicU64,
    /// The lower directories that recorded ones stand for.
    origins: Mutex<HashMap<u64, (Handle, Lease)>>,
    /// How often each inode is open for writing.
    writers: Mutex<HashMap<u64, usize>>,
    long_listings: LongListings,
    faults: FaultRules,
    recall: Recall,
    clock: Option<Arc<dyn Clock>>,
    /// It is the last field, so that the handles in the others are dropped first.
    lower: OwnedLower,
}

impl MergedFs {
    fn new(
        lower: Lower,
        hidden: Patterns,
        store: Store,
        clock: Option<Arc<dyn Clock>>,
    ) -> Arc<MergedFs> {
        let fs = Arc::new(MergedFs {
            lower: lower.into(),
            hidden,
            store,
            changing: RwLock::default(),
            epoch: Default::default(),
            nodes: Default::default(),
            origins: Default::default(),
            writers: Default::default(),
            long_listings: Default::default(),
            faults: Default::default(),
            recall: Default::default(),
            clock,
        });
        let weak = Arc::downgrade(&fs);
        fs.recall.on_catch_up(move || _ = weak.upgrade().inspect(|fs| fs.catch_up()));
        fs
    }

    pub(super) fn store(&self) -> &Store {
        &self.store
    }

    pub(super) fn lower(&self) -> &Lower {
        &self.lower
    }

    pub(super) fn clock(&self) -> Option<&dyn Clock> {
        self.clock.as_deref()
    }

    pub(super) fn writers(&self) -> HashSet<Ino> {
        self.writers.lock().keys().copied().collect()
    }

    pub(super) fn view<T>(&self, look: impl FnOnce(MergedView) -> T) -> T {
        look(MergedView { fs: self, state: &self.store.state() })
    }

    pub(super) fn view_of<'a>(&'a self, state: &'a State) -> MergedView<'a> {
        MergedView { fs: self, state }
    }

    pub(super) fn exclusively<T>(&self, work: impl FnOnce() -> T) -> T {
        let exclusive = self.changing.write();
        self.epoch.fetch_add(1, Release);
        let outcome = work();
        self.forget_origins();
        self.epoch.fetch_add(1, Release);
        drop(exclusive);
        self.recall.everything();
        outcome
    }

    pub(super) fn exclude_applies(&self) -> RwLockReadGuard<'_, ()> {
        self.changing.read()
    }

    pub(super) fn forget_origins(&self) {
        self.origins.lock().clear();
    }

    /// So that what is asked of the lower tree next is asked of its source.
    pub(super) fn forget_lower(&self) -> Result<()> {
        self.lower.task.filesystem(&self.lower.root)?.invalidate_all();
        self.forget_origins();
        Ok(())
    }

    fn catch_up(&self) {
        let Lower { task, root, sharing, .. } = self.lower();
        if *sharing != Sharing::Frozen
            && let Ok(lower) = task.filesystem(root)
        {
            lower.catch_up();
        }
        // In the other cases the lower tree's invalidations reach the overlay by themselves.
        if matches!(sharing, Sharing::Private | Sharing::Frozen) {
            self.forget_origins();
            self.recall.everything();
        }
    }

    fn begin_change(&self) -> Result<RwLockReadGuard<'_, ()>> {
        let leave = self.changing.read();
        self.store.state().check_settled().map(|()| leave)
    }

    fn now(&self) -> Timestamp {
        self.clock.as_ref().map_or_else(|| CoarseClock.now(), |clock| clock.now())
    }
}
