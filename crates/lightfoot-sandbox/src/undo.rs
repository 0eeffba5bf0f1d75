//! Undoing an apply, and discarding a set of changes.
//!
//! The overlay puts the files back. This module adds git's part: the refs are moved back first, and
//! whether they could be decides which files of `.git` the overlay may touch.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use lightfoot::Errno;
use lightfoot::overlay::{ChangeSet, LastApply, Undo};

use crate::conflict::{Conflict, ConflictKind};
use crate::error::{Error, ErrorKind, Result, public};
use crate::git::{self, Updates};
use crate::history::{Cause, record};
use crate::parts::{self, Area, Locked, Part};
use crate::quote::quoted_path;
use crate::sandbox::Sandbox;
use crate::selection::Selection;
use crate::state;
use crate::warning::Warning;

/// How [`Sandbox::undo_apply`] treats what the user has done since the apply.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct UndoApplyOptions {
    force: bool,
}

impl UndoApplyOptions {
    /// Files that have been edited since the apply stay, and are reported as conflicts.
    pub fn new() -> UndoApplyOptions {
        UndoApplyOptions::default()
    }

    /// Puts edited files back too, and saves the edits in the tree. The files are then put back even
    /// if git fails to move the refs back.
    pub fn force(self, force: bool) -> UndoApplyOptions {
        UndoApplyOptions { force }
    }
}

/// What the undo of an apply has done.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct UndoneApply {
    /// The directory in which the apply was undone.
    pub tree: PathBuf,
    /// Whether the undo was [forced](UndoApplyOptions::force). A discard forces one that fails otherwise.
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

/// What [`Sandbox::discard`] drops.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct DiscardOptions {
    paths: Vec<PathBuf>,
}

impl DiscardOptions {
    /// All pending changes are dropped.
    pub fn new() -> DiscardOptions {
        DiscardOptions::default()
    }

    /// Drops only the changes at or below this path, and those that cannot be separated from them. It can be repeated.
    /// A relative path starts at the tree's root.
    pub fn path(mut self, path: impl Into<PathBuf>) -> DiscardOptions {
        self.paths.push(path.into());
        self
    }
}

/// What [`Sandbox::discard_with`] tells its callback. Each event comes before any change is dropped.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum DiscardEvent<'a> {
    /// An apply had been interrupted, and is about to be taken back. A program that holds back Ctrl-C
    /// does so from here until the next event.
    #[non_exhaustive]
    RollingBack {},
    /// That apply has been taken back. This is [`Discarded::undone`] too.
    RolledBack(&'a UndoneApply),
    /// A step, such as taking that apply back, has failed. This is in [`Discarded::warnings`] too.
    Warning(&'a Warning),
}

/// What [`Sandbox::discard`] has done besides dropping the changes.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Discarded {
    /// Whether [`Sandbox::undo`] can bring the changes back.
    pub can_undo: bool,
    /// The undo of an apply that had been interrupted.
    pub undone: Option<UndoneApply>,
    /// The directory with the user's files that an interrupted apply had replaced, if they could not
    /// be put back in the tree.
    pub rescued: Option<PathBuf>,
    /// What else the user should know.
    pub warnings: Vec<Warning>,
}

/// Undoes `last`, which is the last apply of `set`, with its changes to refs.
pub(crate) fn take_back(
    set: &ChangeSet,
    upper: &Path,
    last: &LastApply,
    force: bool,
) -> anyhow::Result<UndoneApply> {
    let (tree, updates) = (set.host_path().unwrap_or_default(), Updates::from_note(&last.note)?);
    let _locks = updates.lock_files(&tree, upper)?;
    state::outdate_reviews(upper);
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
    Ok(UndoneApply { conflicts: conflicts.collect(), saved, warnings, tree, was_forced: force })
}

/// Undoes the last apply of each of `parts`, the last one first.
pub(crate) fn take_back_all(
    tree: &Path,
    parts: &[&Part],
    options: &UndoApplyOptions,
) -> anyhow::Result<UndoneApply> {
    let (conflicts, saved, warnings) = Default::default();
    let mut all = UndoneApply {
        tree: tree.to_owned(),
        was_forced: options.force,
        conflicts,
        saved,
        warnings,
    };
    for (part, last) in parts.iter().rev().filter_map(|part| Some((part, part.set.last_apply()?))) {
        let undone = take_back(&part.set, &part.upper, &last, options.force)?;
        all.conflicts.extend(
            undone.conflicts.iter().map(|one| Conflict::new(part.shown(one.path()), one.kind())),
        );
        all.saved.extend(undone.saved);
        all.warnings.extend(undone.warnings);
        all.tree = undone.tree;
    }
    Ok(all)
}

pub(crate) fn forget_applies(parts: &[Part]) -> Result<()> {
    let forgotten = parts.iter().try_for_each(|part| part.set.forget_applies());
    forgotten.map_err(|error| Error::if_ebusy(ErrorKind::UnfinishedApply, error))
}

/// Drops the changes at `paths`, all or none, or with no paths all changes.
fn revert(parts: &[Part], paths: &[PathBuf]) -> anyhow::Result<()> {
    let mut chosen = Vec::new();
    for (part, paths) in parts::select(parts, paths) {
        let changes = if paths.is_empty() { Vec::new() } else { part.set.diff()? };
        chosen.push((part, Selection::new(&paths, &part.root, &changes)?));
    }
    let mut each = chosen
        .iter()
        .flat_map(|(part, selection)| selection.paths().iter().map(move |path| (part, path)));
    each.try_for_each(|(part, path)| part.set.revert(path)).map_err(|error| {
        for (part, last) in
            parts.iter().filter_map(|part| Some((part, part.set.last_checkpoint()?)))
        {
            let _ = part.set.restore(last.number);
        }
        let kind = if error == Errno::EINVAL { ErrorKind::InvalidInput } else { ErrorKind::Other };
        Error::from_chain(error.into()).with_kind(kind).into()
    })
}

impl Sandbox {
    /// Takes back the last apply, even an interrupted one: its files, refs and index. Its changes are
    /// then pending again, below any later ones. Call this again to take back earlier applies.
    ///
    /// # Errors
    /// [`ErrorKind::NoApplyToUndo`], [`ErrorKind::TreeMissing`], [`ErrorKind::GitLocked`] even if
    /// forced, and [`ErrorKind::Busy`].
    pub fn undo_apply(&self, options: &UndoApplyOptions) -> Result<UndoneApply> {
        public(|| {
            let Some(locked) = self.lock_if_stored()? else {
                let message = "there is no apply that can be undone";
                return Err(Error::new(ErrorKind::NoApplyToUndo, message).into());
            };
            let _ = record::catch_up(&locked.parts);
            self.undo_last_apply(&locked, options)
        })
    }

    /// Frees the space that is held for [`Sandbox::undo_apply`]. No earlier apply can be undone afterwards.
    ///
    /// # Errors
    /// [`ErrorKind::Busy`] and [`ErrorKind::UnfinishedApply`].
    pub fn forget_applies(&self) -> Result<()> {
        self.lock_if_stored()?.map_or(Ok(()), |locked| forget_applies(&locked.parts))
    }

    /// Drops pending changes. If an apply was interrupted, the tree is put back first.
    ///
    /// It can be [undone](Sandbox::undo), so it frees no space until the history is [forgotten](Sandbox::forget_history).
    /// But if all changes in a [chosen directory](crate::Builder::changes_dir) are dropped, and no session uses it, that
    /// directory is removed.
    ///
    /// # Errors
    /// [`ErrorKind::Busy`]. [`ErrorKind::UnknownPath`] and [`ErrorKind::InvalidInput`] for the selected paths.
    /// [`ErrorKind::TreeMissing`] if another directory has taken the tree's path since the sandbox was opened. A chosen
    /// directory that holds no set of changes is an error, and is left alone. [`ErrorKind::GitLocked`] if that
    /// prevents putting the tree back.
    pub fn discard(&self, options: &DiscardOptions) -> Result<Discarded> {
        self.discard_with(options, |_| ControlFlow::Continue(()))
    }

    /// As [`Sandbox::discard`], and tells `on_event` about taking back an interrupted apply. The
    /// caller then has that report even if dropping the changes fails. The callback must not use this
    /// set of changes.
    ///
    /// # Errors
    /// Those of [`Sandbox::discard`]. If the callback returns `Break`, the changes are kept and the
    /// error is [`ErrorKind::Cancelled`].
    pub fn discard_with(
        &self,
        options: &DiscardOptions,
        mut on_event: impl FnMut(DiscardEvent<'_>) -> ControlFlow<()>,
    ) -> Result<Discarded> {
        self.check_owner()?;
        if self.is_known_empty() {
            return Ok(Discarded::default());
        }
        let (is_all, mut discarded) = (options.paths.is_empty(), Discarded::default());
        if is_all && let Some(part) = self.damaged_outside_part() {
            state::remove(&part).map_err(Error::of_locking)?;
            let message =
                format!("the changes in {part:?} were damaged, and only those were dropped");
            let warning = Warning::StepFailed { message };
            let _ = on_event(DiscardEvent::Warning(&warning));
            return Ok(Discarded { warnings: vec![warning], ..discarded });
        }
        match self.lock_parts() {
            Ok(locked) => {
                for part in locked.parts.iter().filter(|part| part.is_interrupted()) {
                    discarded = Sandbox::roll_back_interrupted(part, &mut on_event)?;
                }
                let is_kept = !is_all || locked.is_in_use();
                match (is_kept || self.in_state_dir().is_some())
                    .then(|| public(|| self.drop_changes(&locked, &options.paths)))
                {
                    Some(Ok(can_undo)) => return Ok(Discarded { can_undo, ..discarded }),
                    // Only an apply that cannot be taken back, or a full disk, is a reason to remove the history too.
                    Some(Err(error))
                        if is_kept
                            || error.errno() != Some(Errno::ENOSPC)
                                && !locked.parts.iter().any(Part::is_interrupted) =>
                    {
                        return Err(error);
                    }
                    _ => {}
                }
            }
            // The lock's holder may be an apply, whose files for an undo must not be removed.
            Err(error) if error.kind() == ErrorKind::Busy || !is_all => return Err(error),
            // A set that cannot be opened, as when its journal is damaged, can still be removed.
            Err(_) => {}
        }
        Ok(Discarded { rescued: self.remove_set()?, ..discarded })
    }

    /// The directory of a part that cannot be read, other than the tree's.
    fn damaged_outside_part(&self) -> Option<PathBuf> {
        let is_damaged = |area: &Area| {
            self.outside_part(*area, Sandbox::open_read_only)
                .is_err_and(|error| error.errno() == Some(Errno::EUCLEAN))
        };
        Area::OUTSIDE.into_iter().find(is_damaged).map(|area| area.dir_in(self.changes_dir()))
    }

    /// Returns whether that can be undone. All changes can be dropped even on a disk that has no room for the history.
    fn drop_changes(&self, locked: &Locked, paths: &[PathBuf]) -> anyhow::Result<bool> {
        let is_saved = match record::catch_up(&locked.parts) {
            Err(error) if !paths.is_empty() => return Err(error),
            saved => saved.is_ok(),
        };
        state::outdate_reviews(self.changes_dir());
        revert(&locked.parts, paths)?;
        let cause = Cause::Discard(paths.iter().map(|path| quoted_path(path)).collect());
        let can_undo = is_saved
            && record::has_unrecorded(&locked.parts)?
            && record::record(&locked.parts, cause, None).is_ok();
        self.tidy(locked).map(|()| can_undo)
    }

    /// Takes back the last apply of `part` if it was interrupted, by force if need be.
    fn roll_back_interrupted(
        Part { set, upper, .. }: &Part,
        on_event: &mut dyn FnMut(DiscardEvent) -> ControlFlow<()>,
    ) -> Result<Discarded> {
        let mut tell =
            |event: DiscardEvent| on_event(event).continue_value().ok_or_else(Error::cancelled);
        let Some(last) = set.last_apply().filter(|last| last.is_interrupted) else {
            return Ok(Discarded::default());
        };
        tell(DiscardEvent::RollingBack {})?;
        let undo = |force| take_back(set, upper, &last, force);
        match undo(false).or_else(|_| undo(true)) {
            Ok(undone) => {
                tell(DiscardEvent::RolledBack(&undone))?;
                Ok(Discarded { undone: Some(undone), ..Discarded::default() })
            }
            // Removing the set would put the files back regardless of git's lock.
            Err(error) if error.downcast_ref().map(Error::kind) == Some(ErrorKind::GitLocked) => {
                Err(Error::from_chain(error))
            }
            Err(error) => {
                let warning = Warning::step_failed(&error);
                tell(DiscardEvent::Warning(&warning))?;
                Ok(Discarded { warnings: vec![warning], ..Discarded::default() })
            }
        }
    }

    /// Removes the set, which must not be locked. Returns the directory of rescued files, if any.
    fn remove_set(&self) -> Result<Option<PathBuf>> {
        let upper = self.changes_dir();
        git::remove_abandoned_locks(self.tree(), upper);
        let removed = state::remove(upper).map_err(Error::of_locking);
        let rescued = Some(upper.with_added_extension("rescued")).filter(|dir| dir.exists());
        removed.map_err(|error| match &rescued {
            Some(dir) => error.followed_by(format_args!(
                "; files that could not be put back in the tree are in {dir:?}"
            )),
            None => error,
        })?;
        // The tree's directory in the state directory goes with its last set.
        let _ = upper.parent().filter(|_| self.in_state_dir().is_some()).map(std::fs::remove_dir);
        Ok(rescued)
    }

    /// Locks the set even if it is idle. `None` if the state directory does not have it.
    pub(crate) fn lock_if_stored(&self) -> Result<Option<Locked>> {
        self.check_owner()?;
        (self.changes_dir().exists() || self.in_state_dir().is_none())
            .then(|| self.lock_parts())
            .transpose()
    }
}
