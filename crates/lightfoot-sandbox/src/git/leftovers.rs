//! Files that a command's git leaves behind, and that are dropped because they are not real
//! changes.
//!
//! An index that was only refreshed would hide the real index from later sessions, and go stale. A
//! lock file of a git that was killed would, once applied, block the real git.

use std::path::Path;

use lightfoot::Task;
use lightfoot::overlay::{Change, ChangeKind, ChangeSet, Tally};

use super::DIRECTORY;
use super::baseline::{Baseline, key};
use super::changes::read;
use super::repository::{GitDirFinder, MAX_LEN, Repository, is_in_git};
use crate::change::file_type;

/// Whether `path` is one of git's own lock files. Other programs keep files in a git directory too,
/// with any names, so the ending alone does not tell.
fn is_git_s_lock(path: &Path) -> bool {
    let within = path.iter().rev().take_while(|&name| name != DIRECTORY);
    let names: Vec<_> = within.map(|name| name.to_str().unwrap_or_default()).collect();
    let is_where_git_locks = match names[..] {
        [_] | [.., "refs" | "logs" | "reftable" | "objects"] => true,
        [last, .., "modules" | "worktrees"] => {
            ["index.lock", "HEAD.lock"].contains(&last) || names.contains(&"refs")
        }
        _ => false,
    };
    is_where_git_locks
        && (path.extension().is_some_and(|end| end == "lock") || path.ends_with("gc.pid"))
}

/// `Some(true)` if the change is to an index that stages the same as the real one, or as the
/// baseline's.
fn is_refreshed_index(tree: &Path, upper: &Path, change: &Change) -> Option<bool> {
    let path = Some(change.path())
        .filter(|path| path.ends_with("index") && !path.iter().any(|name| name == "refs"))?;
    let repository =
        Repository { tree, dir: GitDirFinder::default().innermost(tree, path)?.to_owned() };
    let staged = |side| repository.staged(&read(side).ok()?).ok();
    let theirs = change.after().filter(|_| change.renamed_from().is_none()).and_then(staged)?;
    let base = || Baseline::load(upper).ok()?.values.remove(&key(&repository, "index"));
    Some(
        change.before().and_then(staged).as_ref() == Some(&theirs)
            || path == repository.dir.join("index") && base() == Some(theirs),
    )
}

/// Whether the change adds a lock file of git's.
pub fn is_left_lock(change: &Change) -> bool {
    let is_new_file = change.kind() == ChangeKind::Added && file_type(change).is_file();
    is_new_file && is_in_git(change.path()) && is_git_s_lock(change.path())
}

pub fn is_leftover(tree: &Path, upper: &Path, change: &Change) -> bool {
    is_left_lock(change)
        || is_in_git(change.path()) && is_refreshed_index(tree, upper, change) == Some(true)
}

/// Whether all that has changed are indexes, and those stage the same in `overlay` as the real ones do.
pub fn is_only_refreshed(tree: &Path, overlay: &Task, tally: &Tally) -> bool {
    let is_refreshed = |path: &Path| {
        let repository =
            Repository { tree, dir: GitDirFinder::default().innermost(tree, path)?.to_owned() };
        let theirs = overlay
            .metadata(path)
            .ok()
            .filter(|file| file.len() <= MAX_LEN)
            .and(overlay.read(path).ok())?;
        Some(
            repository.staged(&theirs).ok()?
                == repository.staged(&std::fs::read(tree.join(path)).ok()?).ok()?,
        )
    };
    tally.added + tally.changed + tally.removed == tally.examples.len() as u64
        && tally.examples.iter().all(|path| path.ends_with("index"))
        && tally.examples.iter().all(|path| is_refreshed(path) == Some(true))
}

/// Drops the leftovers from `set`, and from `changes`, the list of its changes.
pub fn drop_leftovers(tree: &Path, upper: &Path, set: &ChangeSet, changes: &mut Vec<Change>) {
    // A file cannot be reverted by itself in a git directory that was replaced whole, so there it
    // stays.
    changes
        .retain(|change| !is_leftover(tree, upper, change) || set.revert(change.path()).is_err());
}
