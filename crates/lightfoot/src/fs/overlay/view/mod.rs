//! The view: the merged filesystem that a program sees, which is the store laid over the lower
//! tree.
//!
//! `backend` takes each call from the core. `merged`, `listing` and `attributes` answer questions.
//! `mutation`, `names` and `file` make changes, each as a transaction of the store. `lower` reads
//! the lower tree.
//!
//! The view uses the store and knows nothing of review, which reaches it through the methods of
//! [`MergedFs`], [`MergedView`] and [`Lower`]. Its invariants:
//!
//! - It never changes the lower tree.
//! - A file keeps its inode number when it is recorded or copied up.
//! - An answer that depends on the lower tree is leased for no longer than the lower tree's answer
//!   is.
//! - Every change holds `changing` shared, and takes it before the store's state. An apply or an
//!   undo holds it exclusively, so no change overlaps one.

mod attributes;
mod backend;
mod bases;
mod cursor;
mod faults;
mod file;
mod likeness;
mod listing;
mod lower;
mod merge_dirs;
mod merged;
mod mount_points;
mod mutation;
mod names;
mod node;
mod reads;
mod spelling;
mod stack;
#[cfg(target_os = "linux")]
mod watch;

use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Release;
use std::sync::{Arc, OnceLock};

pub use backend::Overlay;
pub use faults::{Fault, Faults, Operation};
pub(crate) use likeness::Likeness;
pub(crate) use lower::{LookupResult, Lower, LowerFile, Sharing};
pub(crate) use merged::{MergedDir, MergedFile, MergedView, is_number_of, renumbered};

use super::patterns::Patterns;
use super::store::{Ino, Limits, State, Store};
use crate::api::Handle;
use crate::backend::{Invalidator, Lease};
use crate::sync::{Creator, Critical, Length, LongMutex, RwLock, RwLockReadGuard};
use crate::types::{Clock, CoarseClock, Errno, Error, Result, Seeds, Timestamp, fork_of};
use cursor::LongListings;
use faults::FaultRules;

use mount_points::MountPoints;
use node::NodeTable;
use stack::OwnedLower;

/// One overlay's merged filesystem. The back end and every `ChangeSet` share it.
pub(crate) struct MergedFs {
    creator: Creator,
    hidden: Patterns,
    store: Store,
    nodes: NodeTable,
    /// Every change holds this shared, and an apply or an undo holds it exclusively.
    changing: RwLock<()>,
    /// It grows by one at the start and at the end of each apply or undo, so it is odd during one.
    /// Anything in the lower tree may have moved between two epochs.
    epoch: AtomicU64,
    /// A cache of the lower directory that each recorded directory stands for, by inode number.
    origins: LongMutex<HashMap<u64, (Handle, Lease)>>,
    /// How many times each inode is open for writing.
    writers: LongMutex<HashMap<u64, usize>>,
    long_listings: LongListings,
    faults: FaultRules,
    mount_points: MountPoints,
    /// It invalidates what the core has cached of this filesystem.
    invalidator: Invalidator,
    clock: Option<Arc<dyn Clock>>,
    seeds: Seeds,
    /// See [`Overlay::set_mapped_ids`].
    mapped_ids: OnceLock<(u32, u32)>,
    /// It is the last field, so that the handles in the others are dropped first.
    lower: OwnedLower,
}

impl MergedFs {
    fn new(
        lower: Lower,
        hidden: Patterns,
        store: Store,
        clock: Option<Arc<dyn Clock>>,
        seeds: Seeds,
    ) -> Arc<MergedFs> {
        if lower.naming().folds_case {
            store.fold_case();
        }
        let creator = store.creator().unwrap_or_else(|| lower.root.creator().for_layer_above());
        let fs = Arc::new(MergedFs {
            creator,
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
            mount_points: Default::default(),
            invalidator: Default::default(),
            clock,
            seeds,
            mapped_ids: OnceLock::new(),
        });
        let weak = Arc::downgrade(&fs);
        fs.invalidator.on_catch_up(move || _ = weak.upgrade().inspect(|fs| fs.catch_up()));
        fs
    }

    /// Another fork with this one's changes, as they are between two calls. It has this one's limits, clock and seeds
    /// unless it is given others.
    pub(super) fn copy(
        &self,
        limits: Limits,
        clock: Option<Arc<dyn Clock>>,
        seeds: Seeds,
    ) -> Result<Overlay> {
        let _no_change = self.changing.write();
        let clock = clock.or_else(|| self.clock.as_ref().map(fork_of));
        let reason = "only a fork that has its changes in memory has snapshots";
        let store = self
            .store
            .copy(limits, clock.clone())
            .ok_or_else(|| Error::with_reason(Errno::EINVAL, reason))?;
        Ok(Overlay::new(
            self.lower.clone(),
            self.hidden.clone(),
            store,
            clock,
            seeds.or(self.seeds),
        ))
    }

    pub(super) fn store(&self) -> &Store {
        &self.store
    }

    /// EIO if this process has inherited the overlay through a fork, and must not use it.
    pub(super) fn check_creator(&self) -> Result<()> {
        self.creator.refusal().map_or(Ok(()), |reason| Err(Error::with_reason(Errno::EIO, reason)))
    }

    /// The state, for a caller that cannot fail. `None` if a fork has left it locked for ever.
    pub(super) fn readable_state(&self) -> Option<RwLockReadGuard<'_, State>> {
        if self.creator.refusal().is_some() {
            self.store.try_state()
        } else {
            Some(self.store.state())
        }
    }

    pub(super) fn lower(&self) -> &Lower {
        &self.lower
    }

    /// The caller's own clock, if one was given.
    pub(super) fn clock(&self) -> Option<&dyn Clock> {
        self.clock.as_deref()
    }

    /// The inodes that are open for writing now.
    pub(super) fn writers(&self) -> HashSet<Ino> {
        self.writers.lock().keys().copied().collect()
    }

    /// Calls `look` with the present state, which cannot change meanwhile.
    pub(super) fn view<T>(&self, look: impl FnOnce(MergedView) -> T) -> T {
        look(MergedView { fs: self, state: &self.store.state() })
    }

    /// Lays another state than the store's over the lower tree. Afterwards, call
    /// [`MergedFs::forget_origins`] if the two states give any directory different origins.
    pub(super) fn view_of<'a>(&'a self, state: &'a State) -> MergedView<'a> {
        MergedView { fs: self, state }
    }

    /// Runs `work`, which may change the lower tree and the store, while every change to the
    /// overlay waits. Afterwards the core's cache of the overlay is invalidated.
    pub(super) fn exclusively<T>(&self, work: impl FnOnce() -> T) -> T {
        // The child of a fork must not inherit the changed store together with the old cache.
        let _section = Critical::enter(Length::Long);
        let exclusive = self.changing.write();
        self.epoch.fetch_add(1, Release);
        let outcome = work();
        self.forget_origins();
        self.epoch.fetch_add(1, Release);
        drop(exclusive);
        self.invalidate_everything();
        outcome
    }

    /// Runs `work` while every change to the overlay waits. It must itself change nothing that the overlay shows.
    #[cfg(target_os = "linux")]
    pub(super) fn between_changes<T>(&self, work: impl FnOnce() -> T) -> T {
        let _no_change = self.changing.write();
        work()
    }

    /// No apply or undo runs while the guard is held. Changes to the overlay go on.
    pub(super) fn exclude_applies(&self) -> RwLockReadGuard<'_, ()> {
        self.changing.read()
    }

    /// Ends all that is cached of the overlay, by the core and by its listings.
    fn invalidate_everything(&self) {
        self.long_listings.expire();
        self.invalidator.everything();
    }

    /// Empties the cache of the lower directories that recorded directories stand for.
    pub(super) fn forget_origins(&self) {
        self.origins.lock().clear();
    }

    /// Invalidates all that is cached of the lower tree, so that the next question goes to its
    /// source.
    pub(super) fn forget_lower(&self) -> Result<()> {
        self.lower.task.filesystem(&self.lower.root)?.invalidate_all();
        self.forget_origins();
        Ok(())
    }

    /// Takes in the changes that others have made to the lower tree's source.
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
            self.invalidate_everything();
        }
    }

    /// Waits for an apply that is running, and holds off the next. EBUSY if one was interrupted.
    fn begin_change(&self) -> Result<RwLockReadGuard<'_, ()>> {
        let leave = self.changing.read();
        self.store.state().check_settled().map(|()| leave)
    }

    /// Whether the times of its changes count even if the lower tree has later ones, as it may if the clocks differ.
    fn prefers_own_times(&self) -> bool {
        self.lower.is_frozen() || self.seeds.numbers.is_some()
    }

    fn now(&self) -> Timestamp {
        self.clock.as_ref().map_or_else(|| CoarseClock.now(), |clock| clock.now())
    }
}
