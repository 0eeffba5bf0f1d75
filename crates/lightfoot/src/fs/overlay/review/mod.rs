//! Review: listing an overlay's changes, applying them to the lower tree, and undoing that.
//!
//! `compare` finds the names at which the merged tree differs from the lower tree, and `judge`
//! finds the conflicts among them. `diff` turns the result into the public [`Change`]s. `apply`
//! turns it into steps on the lower tree.
//!
//! Review uses the view and the store through their methods, and neither of them knows of it. Only
//! `apply` writes anything. Conflicts are never stored: each diff and each apply judges the lower
//! tree as it is then.

mod apply;
mod between;
mod compare;
mod diff;
mod item;
mod judge;
mod paths;
mod properties;
mod remaining;

use std::sync::Arc;

#[cfg(target_os = "linux")]
pub(crate) use apply::rescue;
pub use apply::{Applied, Apply, LastApply, OnConflict, Progress, Undo, Undone};
pub(crate) use apply::{Applier, last_apply};
pub(crate) use between::changes_between;
pub(crate) use compare::Renames;
pub use diff::{Change, ChangeKind, Version};
pub use judge::{Conflict, ConflictKind};

use super::view::MergedFs;
use crate::types::{Errno, Result};
use compare::compare;
use diff::describe;
use paths::Paths;
use remaining::{is_remaining, with_steps_taken};

/// The changes, sorted by path. After an interrupted apply, they are those that it has not made.
pub(super) fn list_changes(fs: &Arc<MergedFs>, renames: Renames) -> Result<Vec<Change>> {
    let mut paths = Paths::new();
    let (_no_apply, current) = (fs.exclude_applies(), fs.store().state());
    let is_settled = current.check_settled().is_ok();
    // Compare a copy of the state, so that the overlay's users need not wait. If it has no other
    // user, save the memory.
    let copy = match is_settled {
        true => (Arc::strong_count(fs) > 1).then(|| current.clone()),
        false => Some(with_steps_taken(fs, &current)),
    };
    let current = Some(current).filter(|_| copy.is_none());
    let state = copy.as_ref().or(current.as_deref()).ok_or(Errno::EINVAL)?;
    let compared = compare(fs.view_of(state), renames, &mut paths);
    (!is_settled).then(|| fs.forget_origins());
    let mut items = compared?.items;
    paths.close();
    items.retain(|item| is_settled || is_remaining(item, &paths));
    Ok(describe(fs, state, &paths, &items))
}
