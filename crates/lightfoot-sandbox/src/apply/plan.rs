//! Turning the caller's options into the overlay's: the selected paths, git's rules, and merges.
//!
//! Planning changes nothing on disk.

use std::path::{Path, PathBuf};

use anyhow::Result;
use lightfoot::overlay::{self, Apply, Change, ChangeSet};

use super::ApplyOptions;
use super::merge::Texts;
use crate::change;
use crate::conflict::{Conflict, ConflictKind};
use crate::error::ensure_input;
use crate::git::{self, Grouped, Rules};
use crate::selection::Selection;

/// An apply that is ready to be given to the overlay.
pub struct Plan {
    pub options: Apply,
    pub rules: Rules,
    /// The files whose conflicts have been merged.
    pub merged: Vec<PathBuf>,
    /// How many conflicts would have been resolved, had merging been asked for.
    pub mergeable: usize,
    /// The files in which the command's version replaces an edit that it may not have seen.
    pub overwritten: Vec<PathBuf>,
}

/// Whether planning has to look at a change. The overlay applies all others without help, and
/// dropping them early saves memory.
fn needs_planning(change: &Change) -> bool {
    change.conflict().is_some()
        || change::is_renamed_dir(change)
        || change.overwrites_edit()
        || change::paths(change).any(git::is_in_git)
}

impl Plan {
    pub fn new(tree: &Path, upper: &Path, set: &ChangeSet, asked: &ApplyOptions) -> Result<Plan> {
        let (mut changes, git) = (set.diff()?, Path::new(git::DIRECTORY));
        let selection = Selection::new(&asked.paths, tree, &changes)?;
        for path in selection.paths() {
            ensure_input!(
                path == git || !path.starts_with(git),
                "{path:?} is a part of .git, which is applied whole or not at all"
            );
        }
        let is_selected =
            |path: &Path| selection.contains(path) && !(asked.skip_git && path.starts_with(git));
        changes.retain(|change| needs_planning(change) && change::paths(change).any(is_selected));
        changes.shrink_to_fit();

        let rules = Rules::new(tree, upper, set, &changes, is_selected)?;
        rules.updates.check_unlocked(tree)?;
        let mut options = Apply::new().force(asked.force).dry_run(asked.dry_run);
        options = selection.paths().iter().fold(options, Apply::path);
        options = rules.add_to(if is_selected(git) { options } else { options.except(git) })?;
        if asked.skip_undo {
            options = options.undo_limit(0);
        }

        let (mut merged, mut mergeable) = (Vec::new(), 0);
        for change in &changes {
            if rules.resolves_conflict(change.path()) || rules.is_unforceable(change.path()) {
                continue;
            }
            let Some(contents) = Texts::of(change).and_then(|texts| texts.merge()) else {
                continue;
            };
            if !asked.merge {
                mergeable += 1;
            } else {
                options = options.resolve(change, contents);
                merged.push(change.path().to_owned());
            }
        }

        // Ignored files and git's own are rewritten by tools all the time, so they get no warning.
        changes.retain(Change::overwrites_edit);
        let overwritten = Grouped::new(tree, changes).plain;
        let overwritten = overwritten.iter().map(|change| change.path().to_owned()).collect();
        Ok(Plan { options, rules, merged, mergeable, overwritten })
    }

    /// The conflicts that the overlay cannot see, because they are about a repository as a whole.
    /// If there are any, the apply must not start.
    pub fn repository_conflicts(&self, force: bool) -> Vec<Conflict> {
        let (dirs, kind) = match &self.rules {
            Rules { blocked, .. } if !blocked.is_empty() => {
                (blocked, ConflictKind::RefMayHaveMoved)
            }
            Rules { removed, .. } if !force => (removed, ConflictKind::RepositoryRemoved),
            _ => return Vec::new(),
        };
        dirs.iter().map(|dir| Conflict::new(dir, kind)).collect()
    }

    /// Converts a conflict that has stopped the overlay's apply.
    pub fn file_conflict(&self, tree: &Path, conflict: &overlay::Conflict) -> Conflict {
        let (path, kind) = (conflict.path(), conflict.kind());
        if kind != overlay::ConflictKind::Hidden && self.rules.is_unforceable(path) {
            return Conflict::new(path, ConflictKind::RefMoved);
        }
        Conflict::of_file(tree, path, kind)
    }
}
