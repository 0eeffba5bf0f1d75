//! A private, writable view of a tree that is itself left alone.
//!
//! [`Overlay`] is the back end. Its [`ChangeSet`] lists and applies what was changed, its
//! [`Faults`] make calls fail on request, and a [`Frozen`] tree has any number of them.

mod change_set;
mod digest;
mod frozen;
mod options;
mod path;
mod patterns;
mod review;
mod store;
mod view;

use std::sync::Arc;

pub use change_set::ChangeSet;
pub use frozen::Frozen;
pub use options::Options;
pub use review::{Applied, Apply, LastApply, OnConflict, Progress, Undo, Undone};
pub use review::{Change, ChangeKind, Conflict, ConflictKind, Version};
pub use view::{Fault, Faults, Operation, Overlay};

use crate::backend::Backend;

impl Overlay {
    /// An overlay of all of `lower`, with its changes in memory. [`Options`] has the other ways.
    ///
    /// # Panics
    /// If `lower` is a stack of [`Overlay::MAX_DEPTH`] overlays already. [`Options::over`] returns an error instead.
    pub fn over(lower: impl Backend) -> Overlay {
        Options::new().over(lower).unwrap_or_else(|error| panic!("{error}"))
    }

    /// Its changes, now and later. They outlive its mount.
    pub fn changes(&self) -> ChangeSet {
        ChangeSet(Arc::clone(self.fs()))
    }
}
