//! A private, writable view of a tree that is itself left alone.
//!
//! [`Overlay`] is the back end. Its [`ChangeSet`] lists and applies what was changed, its
//! [`Faults`] make calls fail on request, and a [`Frozen`] tree has any number of them.

// `state` is what has changed, and `store` keeps that and the data. `view` lays it over `lower`.
// `edit`, `names` and `data` change it, `review` compares it with the lower tree, and `apply` writes it there.
mod apply;
mod backend;
mod bases;
mod change_set;
mod data;
mod edit;
mod faults;
mod fingerprint;
#[cfg(target_os = "linux")]
mod follow;
mod frozen;
mod listing;
mod lower;
mod names;
mod node;
mod opened;
mod options;
mod path;
mod patterns;
mod properties;
mod review;
mod state;
mod store;
mod twins;
mod view;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::{Mutex, RwLock};

pub use apply::{Applied, Apply, LastApply, OnConflict, Progress, Undo, Undone};
pub use change_set::ChangeSet;
pub use faults::{Fault, Faults, Operation};
pub use frozen::Frozen;
pub use options::Options;
pub use review::{Change, ChangeKind, Conflict, ConflictKind, Version};

use crate::api::Handle;
use crate::backend::{Backend, Lease, Recall};
use crate::types::{Clock, CoarseClock, Timestamp};

/// A filesystem that behaves as a private copy of a lower tree would.
///
/// Where it has not written, changes to the lower tree show through, within that tree's leases.
pub struct Overlay(Arc<MergedFs>);

struct MergedFs {
    lower: lower::Lower,
    hidden: patterns::Patterns,
    /// An edit holds it upgradable, so edits take turns and lookups wait only for their last step.
    state: RwLock<state::State>,
    store: store::Store,
    nodes: node::NodeTable,
    /// Shared by all changes, and an apply's alone. Taken before `state`.
    changing: RwLock<()>,
    /// It grows at the start and the end of each apply and undo, which may move anything in the lower tree.
    epoch: AtomicU64,
    /// The lower directories that recorded ones stand for.
    origins: Mutex<HashMap<u64, (Handle, Lease)>>,
    /// How each lower file was when it was last opened.
    opened: Mutex<HashMap<u64, opened::LastRead>>,
    /// How often each inode is open for writing.
    writers: Mutex<HashMap<u64, usize>>,
    long_listings: listing::LongListings,
    faults: faults::FaultRules,
    recall: Recall,
    clock: Option<Arc<dyn Clock>>,
}

impl MergedFs {
    fn now(&self) -> Timestamp {
        self.clock.as_ref().map_or_else(|| CoarseClock.now(), |clock| clock.now())
    }
}

impl Overlay {
    /// An overlay of all of `lower`, with its changes in memory. [`Options`] has the other ways.
    pub fn over(lower: impl Backend) -> Overlay {
        Options::new().over(lower).expect("only a directory of changes can fail to open")
    }

    /// Its changes, now and later. They outlive its mount.
    pub fn changes(&self) -> ChangeSet {
        ChangeSet(Arc::clone(&self.0))
    }

    /// Whether it [watches](Options::watch) its lower tree.
    pub fn is_watching(&self) -> bool {
        self.0.lower.sharing == lower::Sharing::Watched
    }

    /// Its rules for failing calls.
    pub fn faults(&self) -> Faults {
        Faults(Arc::clone(&self.0))
    }
}

impl fmt::Debug for Overlay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Overlay").finish_non_exhaustive()
    }
}
