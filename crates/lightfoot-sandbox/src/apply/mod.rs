//! Applying a set of changes to the real tree.
//!
//! An apply has these steps, all under the set's lock:
//!
//! 1. If an earlier apply or undo was interrupted, it is finished or rolled back.
//! 2. `plan` decides what becomes of the changes in git directories, and merges text files.
//! 3. The overlay checks for conflicts and writes the files, all or none. git's lock files on the
//!    index and the like are held from here until step 4 has ended.
//! 4. While the overlay can still put the files back, git updates the refs. The list of updates is
//!    stored as the apply's note, so it can be repeated after a kill, and reversed by an undo.
//!
//! `parts` does that for each part of the set, stores the event, and marks the set idle if no change is left.

mod merge;
mod parts;
mod plan;

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use anyhow::bail;
use lightfoot::Errno;
use lightfoot::overlay::{self, ChangeSet, LastApply, Progress};

use crate::conflict::Conflict;
use crate::error::{Error, ErrorKind, Result, public};
use crate::git::Updates;
use crate::history::Cause;
use crate::sandbox::Sandbox;
use crate::state;
use crate::undo::{UndoneApply, take_back};
use crate::warning::Warning;
pub(crate) use parts::StoredOptions;
use plan::Plan;

/// Which changes [`Sandbox::apply`] applies, and what it does about conflicts.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ApplyOptions {
    paths: Vec<PathBuf>,
    force: bool,
    merge: bool,
    dry_run: bool,
    skip_undo: bool,
    skip_git: bool,
    home: bool,
}

impl ApplyOptions {
    /// All changes are applied, any conflict stops the apply, and it can be undone.
    pub fn new() -> ApplyOptions {
        ApplyOptions::default()
    }

    /// Applies only the changes at or below this path, and those that cannot be separated from
    /// them, such as the other end of a rename. It can be repeated. A relative path starts at the
    /// tree's root. The top `.git` can only be named as a whole.
    pub fn path(mut self, path: impl Into<PathBuf>) -> ApplyOptions {
        self.paths.push(path.into());
        self
    }

    /// Overrides the conflicts [that can be overridden](crate::ConflictKind), and saves the files
    /// that this overwrites in a new directory of the tree.
    pub fn force(self, force: bool) -> ApplyOptions {
        ApplyOptions { force, ..self }
    }

    /// Keeps both sides' edits where they have changed different lines of a text file.
    pub fn merge(self, merge: bool) -> ApplyOptions {
        ApplyOptions { merge, ..self }
    }

    /// Finds the conflicts and obstacles, and reports what would be done, but changes nothing.
    pub fn dry_run(self, dry_run: bool) -> ApplyOptions {
        ApplyOptions { dry_run, ..self }
    }

    /// Keeps nothing for [`Sandbox::undo_apply`]. Earlier applies then cannot be undone either.
    pub fn skip_undo(self, skip_undo: bool) -> ApplyOptions {
        ApplyOptions { skip_undo, ..self }
    }

    /// Applies the changes to the home directory too. Otherwise they stay pending, unless a path names them.
    pub fn home(self, home: bool) -> ApplyOptions {
        ApplyOptions { home, ..self }
    }

    /// Leaves the changes to the tree's top `.git` pending, or to its git directory outside.
    pub fn skip_git(self, skip_git: bool) -> ApplyOptions {
        ApplyOptions { skip_git, ..self }
    }
}

/// How an apply has ended.
#[derive(Clone, Debug)]
#[must_use = "conflicts may have stopped the apply"]
#[non_exhaustive]
pub enum ApplyOutcome {
    /// The changes were applied, or in a dry run would be.
    Applied(Applied),
    /// Nothing was applied.
    #[non_exhaustive]
    Conflicts {
        /// At least one conflict. Those about a whole repository are looked for first, and if there
        /// are any, the conflicts between files are not listed.
        conflicts: Vec<Conflict>,
        /// How many of the conflicts [`ApplyOptions::merge`] would resolve. It is 0 if that was set.
        mergeable: usize,
    },
}

/// What an apply has done, or in a dry run would do.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Applied {
    /// The directory that the changes were applied to.
    pub tree: PathBuf,
    /// How many paths were added, replaced, renamed or removed. It is 0 if there was
    /// nothing to apply.
    pub path_count: u64,
    /// The absolute paths of new directories in the tree that hold the files which were overwritten
    /// in spite of a conflict.
    pub saved: Vec<PathBuf>,
    /// The files in which both sides' edits were merged. A path starts at the tree's root unless it
    /// is absolute.
    pub merged: Vec<PathBuf>,
    /// Whether [`Sandbox::undo_apply`] can take the apply back. It cannot if the replaced files exceed
    /// the limit, do not fit on the disk, or could not be read.
    pub can_undo: bool,
    /// Whether changes to the home directory stay pending, because they were not asked for.
    pub has_left_home: bool,
    /// What else the user should know.
    pub warnings: Vec<Warning>,
}

/// What [`Sandbox::apply_with`] tells its callback.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum ApplyEvent<'a> {
    /// The changes are about to be compared with the tree. Nothing is written before the next
    /// [`Writing`](ApplyEvent::Writing), so until then the process can end without harm.
    #[non_exhaustive]
    Planning {},
    /// The tree may be changed from now on, by this apply or to deal with an interrupted one. A
    /// program that holds back Ctrl-C starts doing so here. A dry run does not have this event.
    #[non_exhaustive]
    Writing {},
    /// An earlier apply had been interrupted, and has now been finished.
    Resumed(&'a Applied),
    /// An earlier apply or undo had been interrupted, and that apply has now been taken back. Its
    /// changes are pending again.
    RolledBack(&'a UndoneApply),
    /// Something was found before any file was written. If the apply goes ahead, the warning is in
    /// [`Applied::warnings`] too.
    Warning(&'a Warning),
    /// Files are being written. This comes often.
    #[non_exhaustive]
    Progress {
        /// How much of `total` is done.
        done: u64,
        /// The amount of work, in no particular unit.
        total: u64,
    },
}

impl Sandbox {
    /// Writes the changes to the real tree: all of them, or after a conflict or an error none.
    /// Refs and stashes are merged with the user's, and not overwritten as files.
    ///
    /// During a session, the commands wait until it has ended, and their open files then lead to the applied ones.
    ///
    /// If an earlier apply or undo was interrupted, it is dealt with first. Only
    /// [`Sandbox::apply_with`] reports that.
    ///
    /// # Errors
    /// [`ErrorKind::Busy`]. [`ErrorKind::UnknownPath`] and
    /// [`ErrorKind::InvalidInput`] for the selected paths. [`ErrorKind::UnfinishedApply`] in a dry
    /// run. [`ErrorKind::TreeMissing`]. [`ErrorKind::GitLocked`]. Obstacles in the tree, such as a
    /// full disk, a file that is changed during the apply, and failures of git are [`ErrorKind::Other`].
    pub fn apply(&self, options: &ApplyOptions) -> Result<ApplyOutcome> {
        self.apply_with(options, |_| ControlFlow::Continue(()))
    }

    /// As [`Sandbox::apply`], and tells `on_event` what is happening. The callback must not use
    /// this set of changes.
    ///
    /// # Errors
    /// Those of [`Sandbox::apply`]. If the callback returns `Break`, the error is
    /// [`ErrorKind::Cancelled`], and the apply that is under way is taken back. An earlier apply that
    /// has been reported as [`Resumed`](ApplyEvent::Resumed) is complete by then, and stays.
    pub fn apply_with(
        &self,
        options: &ApplyOptions,
        mut on_event: impl FnMut(ApplyEvent<'_>) -> ControlFlow<()>,
    ) -> Result<ApplyOutcome> {
        self.check_owner()?;
        public(|| {
            if self.is_known_empty() {
                return Ok(ApplyOutcome::Applied(Applied::nothing(self.tree().to_owned())));
            }
            if options.dry_run {
                return self.apply_parts(
                    &self.parts(Sandbox::open_read_only)?,
                    options,
                    &mut on_event,
                );
            }
            self.apply_locked(&self.lock_parts()?, options, Cause::Apply, &mut on_event)
        })
    }
}

impl Applied {
    fn nothing(tree: PathBuf) -> Applied {
        let (saved, merged, warnings) = Default::default();
        Applied {
            tree,
            path_count: 0,
            saved,
            merged,
            can_undo: true,
            has_left_home: false,
            warnings,
        }
    }
}

/// The overlay's progress callback.
type OnProgress<'a> = &'a mut dyn FnMut(Progress) -> lightfoot::Result<()>;

type OnEvent<'a> = &'a mut dyn FnMut(ApplyEvent) -> ControlFlow<()>;

/// The apply of one part of a set.
struct Applier<'a> {
    upper: &'a Path,
    set: ChangeSet,
    tree: PathBuf,
    on_event: OnEvent<'a>,
}

impl Applier<'_> {
    fn apply(&mut self, options: &ApplyOptions) -> anyhow::Result<ApplyOutcome> {
        if let Some(last) = self.interrupted() {
            if options.dry_run {
                let message = "an interrupted apply has to be finished or undone first";
                bail!(Error::new(ErrorKind::UnfinishedApply, message));
            }
            self.tell(ApplyEvent::Writing {})?;
            self.recover(&last)?;
        }
        self.tell(ApplyEvent::Planning {})?;
        let plan = Plan::new(&self.tree, self.upper, &self.set, options)?;
        for warning in &plan.rules.warnings {
            self.tell(ApplyEvent::Warning(warning))?;
        }
        let conflicts = plan.repository_conflicts(options.force);
        if !conflicts.is_empty() {
            return Ok(ApplyOutcome::Conflicts { conflicts, mergeable: 0 });
        }

        let mut locks = None;
        if !options.dry_run {
            self.tell(ApplyEvent::Writing {})?;
            locks = Some(plan.rules.updates.lock_files(&self.tree, self.upper)?);
            // The plan was made without the locks, and may say to overwrite the index.
            if plan.rules.updates.has_index_changed(&self.tree) {
                bail!("git's index was changed during the apply; nothing was applied");
            }
        }
        let mut applied =
            match self.write(|set, progress| set.apply_with(&plan.options, progress))? {
                overlay::Applied::Conflicts(found) => {
                    let conflicts =
                        found.iter().map(|one| plan.file_conflict(&self.tree, one)).collect();
                    return Ok(ApplyOutcome::Conflicts { conflicts, mergeable: plan.mergeable });
                }
                done => self.report(done, &plan.rules.updates)?,
            };
        drop(locks);
        applied.warnings.extend(plan.rules.warnings);
        if applied.path_count > 0 {
            applied.merged = plan.merged;
            applied
                .warnings
                .extend(plan.overwritten.into_iter().map(|path| Warning::EditOverwritten { path }));
        }
        Ok(ApplyOutcome::Applied(applied))
    }

    fn interrupted(&self) -> Option<LastApply> {
        self.set.last_apply().filter(|last| last.is_interrupted)
    }

    fn tell(&mut self, event: ApplyEvent) -> Result<()> {
        (self.on_event)(event).continue_value().ok_or_else(Error::cancelled)
    }

    /// Finishes or rolls back an interrupted apply. This comes before planning, because conflicts
    /// can only be judged against a tree that is not half applied.
    fn recover(&mut self, last: &LastApply) -> anyhow::Result<()> {
        let (updates, upper) = (Updates::from_note(&last.note)?, self.upper);
        let locks = updates.lock_files(&self.tree, upper)?;
        // An apply that has a time was complete, so it is its undo that was interrupted. And if the
        // user has staged something since, finishing the apply would overwrite that index.
        if last.time.is_some() || updates.has_index_changed(&self.tree) {
            drop(locks);
            let undone = take_back(&self.set, upper, last, false)?;
            return Ok(self.tell(ApplyEvent::RolledBack(&undone))?);
        }
        updates.reverse(&self.tree, upper)?;
        let resumed = self.write(|set, progress| set.resume(progress));
        // The callback may end the process at the next event.
        drop(locks);
        match resumed {
            Ok(done @ overlay::Applied::Done { .. }) => {
                let applied = self.report(done, &updates)?;
                Ok(self.tell(ApplyEvent::Resumed(&applied))?)
            }
            Err(error) if error.kind() == ErrorKind::Cancelled || self.interrupted().is_some() => {
                Err(error.into())
            }
            // The tree is back as it was, and the new apply will meet the same obstacle and report it.
            _ => Ok(()),
        }
    }

    /// Runs one of the overlay's applies, with the refs as its last step. After an error or a
    /// cancellation the overlay puts the files back, and this puts the refs back.
    fn write(
        &mut self,
        apply: impl FnOnce(&ChangeSet, OnProgress) -> lightfoot::Result<overlay::Applied>,
    ) -> Result<overlay::Applied> {
        // The overlay's callback can only return an errno, so the real error is kept in `failure`.
        let (mut updates, mut failure) = (None, None);
        let mut has_begun = false;
        let applied = apply(&self.set, &mut |progress| {
            if !std::mem::replace(&mut has_begun, true) {
                state::outdate_reviews(self.upper);
            }
            let event = ApplyEvent::Progress { done: progress.done, total: progress.total };
            if (self.on_event)(event).is_break() {
                failure = Some(Error::cancelled());
                return Err(Errno::EINTR.into());
            }
            let update_refs =
                || updates.insert(Updates::from_note(progress.note)?).apply(&self.tree);
            failure = progress.is_finishing.then(|| public(update_refs)).and_then(Result::err);
            failure.as_ref().map_or(Ok(()), |_| Err(Errno::EIO.into()))
        });
        applied.map_err(|error| {
            let error = failure.unwrap_or_else(|| Error::from_chain(error.into()));
            // While it plans, the overlay has this errno for paths that cannot be applied by themselves.
            let is_refused = !has_begun && error.errno() == Some(Errno::EINVAL);
            let error = if is_refused { error.with_kind(ErrorKind::InvalidInput) } else { error };
            match updates.map(|updates| updates.reverse(&self.tree, self.upper)) {
                Some(Err(second)) => error.followed_by(format_args!("; and then, {second:#}")),
                _ if self.interrupted().is_none() => error.followed_by("; nothing was applied"),
                _ => error,
            }
        })
    }

    fn report(&self, done: overlay::Applied, updates: &Updates) -> anyhow::Result<Applied> {
        let overlay::Applied::Done { names, saved, can_undo, .. } = done else {
            bail!("applying ended with {done:?}")
        };
        let saved = saved.iter().map(|dir| self.tree.join(dir)).collect();
        let warnings = updates.divergences().filter(|_| names > 0).collect();
        Ok(Applied {
            path_count: names,
            saved,
            can_undo,
            warnings,
            ..Applied::nothing(self.tree.clone())
        })
    }
}
