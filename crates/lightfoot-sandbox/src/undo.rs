//! Undoing an apply, and discarding a set of changes.
//!
//! The overlay puts the files back. This module adds git's part: the refs are moved back first, and
//! whether they could be decides which files of `.git` the overlay may touch.

use std::path::{Path, PathBuf};

use lightfoot::Errno;
use lightfoot::overlay::{ChangeSet, LastApply, Undo};

use crate::conflict::{Conflict, ConflictKind};
use crate::error::{Error, ErrorKind, Result, public};
use crate::git::Updates;
use crate::sandbox::{Sandbox, retry_while_locked};
use crate::state;
use crate::warning::Warning;

/// How [`Sandbox::undo`] treats what the user has done since the apply.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct UndoOptions {
    force: bool,
}

impl UndoOptions {
    /// Files that have been edited since the apply stay, and are reported as conflicts.
    pub fn new() -> UndoOptions {
        UndoOptions::default()
    }

    /// Puts edited files back too, and saves the edits in the tree. The files are then put back even
    /// if git fails to move the refs back.
    pub fn force(self, force: bool) -> UndoOptions {
        UndoOptions { force }
    }
}

/// What an undo has done.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Undone {
    /// The directory in which the apply was undone.
    pub tree: PathBuf,
    /// Whether the undo was [forced](UndoOptions::force). A discard forces one that fails otherwise.
    pub was_forced: bool,
    /// The files, refs and repositories that stay as they are. If there are none, the tree is as it
    /// was before the apply.
    pub conflicts: Vec<Conflict>,
    /// The absolute paths of new directories in the tree. They hold the versions from before the apply
    /// that could not be put back, or after a forced undo the edits that were in the way.
    pub saved: Vec<PathBuf>,
    /// What else the user should know.
    pub warnings: Vec<Warning>,
}

/// What [`Sandbox::discard`] has done besides dropping the changes.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Discarded {
    /// The undo of an apply that had been interrupted.
    pub undone: Option<Undone>,
    /// The directory with the user's files that an interrupted apply had replaced, if they could not
    /// be put back in the tree.
    pub rescued: Option<PathBuf>,
    /// What else the user should know.
    pub warnings: Vec<Warning>,
}

/// Undoes `last`, which is the last apply of `set`, with its changes to refs.
pub(crate) fn undo_apply(
    set: &ChangeSet,
    upper: &Path,
    last: &LastApply,
    force: bool,
) -> anyhow::Result<Undone> {
    let (tree, updates) = (set.host_path().unwrap_or_default(), Updates::from_note(&last.note)?);
    let (mut kept, mut git_error) = (Vec::new(), None);
    // The refs are moved inside the callback, so that after a kill the undo counts as interrupted.
    let undone = set.undo_with(|| {
        match updates.reverse(&tree, upper) {
            Ok(refs) => kept = refs,
            Err(error) => git_error = Some(error),
        }
        let options = updates.undo_options(&tree, &mut kept, Undo::new().force(force));
        if git_error.is_none() || force { Ok(options) } else { Err(Errno::EIO.into()) }
    });
    let warnings = match git_error {
        Some(error) if force => vec![Warning::step_failed(&error)],
        Some(error) => {
            // The files stay applied, so any ref that was moved back is moved forward again.
            let _ = (!last.is_interrupted).then(|| updates.apply(&tree));
            return Err(error);
        }
        None => Vec::new(),
    };
    let undone = undone?;
    kept.extend(undone.conflicts.iter().map(|conflict| conflict.path().to_owned()));
    let conflicts =
        kept.into_iter().map(|path| Conflict::new(path, ConflictKind::ChangedSinceApply));
    let saved = undone.saved.iter().map(|dir| tree.join(dir)).collect();
    Ok(Undone { conflicts: conflicts.collect(), saved, warnings, tree, was_forced: force })
}

impl Sandbox {
    /// Takes back the last apply, even an interrupted one: its files, refs and index. Its changes are
    /// then pending again. Call this again to take back earlier applies.
    ///
    /// # Errors
    /// [`ErrorKind::NothingToUndo`], and [`ErrorKind::Busy`] during a session.
    pub fn undo(&self, options: &UndoOptions) -> Result<Undone> {
        public(|| {
            let set = self.lock_if_stored()?;
            let Some((last, set)) = set.and_then(|set| Some((set.last_apply()?, set))) else {
                let message = "there is no apply that can be undone";
                return Err(Error::new(ErrorKind::NothingToUndo, message).into());
            };
            state::mark_active(self.upper())?;
            undo_apply(&set, self.upper(), &last, options.force)
        })
    }

    /// Frees the space that is held for [`Sandbox::undo`]. No earlier apply can be undone afterwards.
    ///
    /// # Errors
    /// [`ErrorKind::Busy`] during a session, or if an apply was interrupted.
    pub fn forget_applies(&self) -> Result<()> {
        public(|| Ok(self.lock_if_stored()?.map_or(Ok(()), |set| set.forget_applies())?))
    }

    /// Drops all pending changes. If an apply was interrupted, the tree is put back first.
    ///
    /// Earlier applies can still be undone, unless the set is in a
    /// [chosen directory](crate::Builder::upper): that directory is removed.
    ///
    /// # Errors
    /// [`ErrorKind::Busy`] during a session. A chosen directory that holds no set of changes is an
    /// error, and is left alone.
    pub fn discard(&self) -> Result<Discarded> {
        public(|| {
            let (upper, mut discarded) = (self.upper(), Discarded::default());
            if self.is_known_empty() {
                return Ok(discarded);
            }
            // A set that cannot be opened, as when its journal is damaged, can still be removed.
            if let Ok(set) = self.lock() {
                if let Some(last) = set.last_apply().filter(|last| last.is_interrupted) {
                    let undo = |force| undo_apply(&set, upper, &last, force);
                    match undo(false).or_else(|_| undo(true)) {
                        Ok(undone) => discarded.undone = Some(undone),
                        Err(error) => discarded.warnings.push(Warning::step_failed(&error)),
                    }
                }
                // A set with applies to undo is emptied and kept.
                if self.in_state_dir().is_some()
                    && set.last_apply().is_some()
                    && set.revert("").is_ok()
                    && self.set_idle(&set).is_ok()
                {
                    return Ok(discarded);
                }
            }
            retry_while_locked(|| state::remove(upper))?;
            discarded.rescued =
                Some(upper.with_added_extension("rescued")).filter(|dir| dir.exists());
            // The tree's directory in the state directory goes with its last set.
            let _ =
                upper.parent().filter(|_| self.in_state_dir().is_some()).map(std::fs::remove_dir);
            Ok(discarded)
        })
    }

    /// Locks the set even if it is idle. `None` if the state directory does not have it.
    fn lock_if_stored(&self) -> anyhow::Result<Option<ChangeSet>> {
        (self.upper().exists() || self.in_state_dir().is_none()).then(|| self.lock()).transpose()
    }
}
