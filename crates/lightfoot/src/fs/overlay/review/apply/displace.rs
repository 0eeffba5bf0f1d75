//! Replacing or removing a file in a tree that others may be writing to.
//!
//! No system call removes a file only if it is a given one. Between a check and a plain rename or
//! unlink, somebody could save another file at that name, and it would be destroyed unseen. So the
//! file is first *displaced* to a name of the apply's own, and is checked and removed there.
//!
//! Both functions take the [`stat_digest`] of the file that the caller expects. They return false if
//! they displaced another one, which the caller then has to put back or save.

use super::tree::lacks_rename_mode;
use crate::fs::disk::DiskFile;
use crate::fs::overlay::store::stat_digest;
use crate::testing::{Stall, stall};
use crate::types::{Errno, RenameMode, Result};

/// Renames `name` in `from` over `to_name` in `to`. The old file is displaced to `name`.
pub(super) fn replace(
    (from, name): (&dyn DiskFile, &[u8]),
    (to, to_name): (&dyn DiskFile, &[u8]),
    expected: u64,
) -> Result<bool> {
    stall(Stall::OverlayStep);
    match from.rename(name, to, to_name, RenameMode::Exchange) {
        Err(error) if lacks_rename_mode(&error) => {
            from.rename(name, to, to_name, RenameMode::Replace).map(|()| true)
        }
        exchanged => exchanged.and_then(|()| remove_if_expected(from, name, expected)),
    }
}

/// Removes `name` from `dir`, by way of the name `aside`.
pub(super) fn remove(dir: &dyn DiskFile, name: &[u8], aside: &[u8], expected: u64) -> Result<bool> {
    stall(Stall::OverlayStep);
    match dir.rename(name, dir, aside, RenameMode::Replace) {
        // The new name may need a block, and a removal has to work on a full disk.
        Err(error) if error == Errno::ENOSPC || error == Errno::EDQUOT => {
            dir.remove_file(name).map(|()| true)
        }
        renamed => renamed.and_then(|()| remove_if_expected(dir, aside, expected)),
    }
}

fn remove_if_expected(dir: &dyn DiskFile, name: &[u8], expected: u64) -> Result<bool> {
    stall(Stall::OverlayStep);
    match dir.status_of(name)? {
        Some(found) if stat_digest(&found.attributes) != expected => Ok(false),
        Some(_) => dir.remove_file(name).map(|()| true),
        None => Ok(true),
    }
}
