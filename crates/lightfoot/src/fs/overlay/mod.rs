//! A private, writable view of a tree that is itself left alone.
//!
//! [`Overlay`] is the back end. Its [`ChangeSet`] lists and applies the changes, its [`Faults`]
//! make calls fail on request, and a [`Frozen`] tree can lie under any number of overlays.

// There are three parts, and each uses only those before it:
//
// - `store` keeps the changes, their journal and their data.
// - `view` lays the store over the lower tree, and is the back end.
// - `review` compares the view with the lower tree, and applies and undoes the changes.
//
// `options`, `change_set`, `checkpoint`, `frozen` and `snapshot` are the public face, which puts the parts together.
// `digest`, `path` and `patterns` use none of them. `docs/overlay.md` defines the terms.
mod change_set;
#[cfg(target_os = "linux")]
mod checkpoint;
mod digest;
mod frozen;
mod options;
mod path;
mod patterns;
mod review;
mod snapshot;
mod store;
mod view;

use std::sync::Arc;

pub use change_set::ChangeSet;
#[cfg(target_os = "linux")]
pub use checkpoint::{Checkpoint, Tally};
pub use frozen::Frozen;
pub use options::Options;
pub use review::{Applied, Apply, LastApply, OnConflict, Progress, Undo, Undone};
pub use review::{Change, ChangeKind, Conflict, ConflictKind, Version};
pub use snapshot::Snapshot;
pub use view::{Fault, Faults, Operation, Overlay};

use crate::backend::{Backend, Refusing};

impl Overlay {
    /// An overlay of all of `lower`, with its changes in memory. [`Options`] has the other ways.
    ///
    /// If `lower` is a stack of [`Overlay::MAX_DEPTH`] overlays already, it is dropped, and every lookup and
    /// open in the new overlay fails with EINVAL. [`Options::over`] returns that error at once.
    pub fn over(lower: impl Backend) -> Overlay {
        let overlay =
            Options::new().over(lower).or_else(|error| Options::new().over(Refusing(error)));
        overlay
            .expect("only a stack that is too deep, or a directory of changes, can fail to start")
    }

    /// Its changes, now and later. They outlive its mount.
    pub fn changes(&self) -> ChangeSet {
        ChangeSet(Arc::clone(self.fs()))
    }
}

crate::api::unwind_safe!(Frozen, Snapshot, Faults, ChangeSet);
