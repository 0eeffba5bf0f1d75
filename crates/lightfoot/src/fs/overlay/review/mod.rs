//! Seeing what an overlay has changed.
//!
//! `compare` finds the names at which it differs from its lower tree, `judge` says where the lower tree
//! has changed as well, and `diff` words the result.

mod compare;
mod diff;
mod item;
mod judge;
mod paths;

pub(super) use compare::{Comparison, Renames, compare};
pub(super) use diff::describe;
pub use diff::{Change, ChangeKind, Version};
pub(super) use item::{DiffItem, MergedSide};
pub use judge::{Conflict, ConflictKind};
pub(super) use paths::{PathId, Paths, ROOT};
