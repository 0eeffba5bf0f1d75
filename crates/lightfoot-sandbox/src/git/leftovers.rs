//! Files that a command's git leaves behind, and that are dropped because they are not real
//! changes.
//!
//! An index that was only refreshed would hide the real index from later sessions, and go stale. A
//! lock file of a git that was killed would, once applied, block the real git.

use std::path::Path;

use lightfoot::overlay::{Change, ChangeKind, ChangeSet, Tally};

use super::DIRECTORY;
use super::baseline::{Baseline, key};
use super::changes::read;
use super::repository::{GitDirFinder, Repository, is_in_git};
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

/// Whether all that has changed since the last checkpoint are indexes, and those stage the same as they did then. With
/// `may_follow`, they may also stage the same as the real ones.
pub fn is_only_refreshed(tree: &Path, set: &ChangeSet, tally: &Tally, may_follow: bool) -> bool {
    let is_refreshed = |change: &Change| {
        let repository = Repository {
            tree,
            dir: GitDirFinder::default().innermost(tree, change.path())?.to_owned(),
        };
        let [before, after] = [change.before(), change.after()]
            .map(|side| repository.staged(&read(side?).ok()?).ok());
        let real = || repository.staged(&std::fs::read(tree.join(change.path())).ok()?).ok();
        Some(after.is_some() && (before == after || may_follow && real() == after))
    };
    let changes =
        || set.at_checkpoint(set.last_checkpoint().map_or(0, |last| last.number))?.diff_to(set);
    tally.is_empty()
        || tally.added + tally.changed + tally.removed == tally.examples.len() as u64
            && tally.examples.iter().all(|path| path.ends_with("index"))
            && changes().is_ok_and(|changes| {
                changes.iter().all(|change| is_refreshed(change) == Some(true))
            })
}

/// Drops the leftovers from `set`, and from `changes`, the list of its changes.
pub fn drop_leftovers(tree: &Path, upper: &Path, set: &ChangeSet, changes: &mut Vec<Change>) {
    // A file cannot be reverted by itself in a git directory that was replaced whole, so there it
    // stays.
    changes
        .retain(|change| !is_leftover(tree, upper, change) || set.revert(change.path()).is_err());
}
