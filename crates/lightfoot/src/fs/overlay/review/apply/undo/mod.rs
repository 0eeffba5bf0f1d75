//! Undoing the last apply, whether it has ended or not, and finishing one that was interrupted.
//!
//! The journal marks the apply as unfinished, if it does not already. `locate` finds the log's
//! directories, and `rollback` puts the tree back. If the apply had been committed, `graft` makes
//! its changes pending again. One last atomic change to the journal stores the resulting state and
//! clears the mark. Until then the undo can be repeated, so a crash at any point is safe.

mod graft;
mod locate;
mod rollback;

use std::collections::HashMap;
use std::path::PathBuf;

use super::history::{apply_dir_of, read_changes};
use super::log::{Log, OldFile};
use super::options::{Applied, Apply, OnConflict, Undo, Undone};
use super::protection::check_reversible;
#[cfg(target_os = "linux")]
use super::save::beside;
use super::tree::TargetTree;
use super::{Applier, ProgressCallback};
use crate::fs::overlay::path::error_at;
use crate::fs::overlay::review::judge::Conflict;
#[cfg(target_os = "linux")]
use crate::fs::overlay::store::hex_name;
use crate::fs::overlay::store::{Fingerprint, History, LastRead, Op, State, UpperEntry, identity};
use crate::types::{Errno, Error, Result};
use graft::{graft, renumber};
use locate::locate;
use rollback::{RestoredFile, Rollback};

/// The fingerprint that replaces `fingerprint`, if its file is among those that were put back. Such
/// a file has a new change time, and perhaps a new inode, which must not look like the user's edit.
/// `all` is sorted by the `fields` that each file had before the apply.
fn restored_fingerprint(fingerprint: Fingerprint, all: &[RestoredFile]) -> Option<Fingerprint> {
    let found = all
        .binary_search_by_key(&fingerprint.fields, |back| back.known.fields)
        .ok()
        .filter(|_| !fingerprint.is_dir)?;
    let RestoredFile { known, fields, changed, .. } = all[found];
    let was_untouched =
        fingerprint.changed.zip(known.changed).is_none_or(|(one, other)| one == other);
    let changed =
        if was_untouched { fingerprint.changed.and(changed) } else { fingerprint.changed };
    // The new change time cannot show an edit since the apply began, so the contents are compared.
    Some(Fingerprint { fields, changed, is_racy: fingerprint.contents.is_some(), ..fingerprint })
}

/// How a rollback has ended.
struct RollbackOutcome {
    undone: Undone,
    /// The options of the apply, if its log was ready and so steps may have been taken.
    options: Option<Apply>,
    /// The paths of the applied files that the user has edited in place.
    edited: Vec<Vec<u8>>,
}

impl Applier<'_> {
    /// Undoes the last apply. `begin` is called for the options once the undo is marked as
    /// unfinished.
    pub(crate) fn undo(&self, begin: impl FnOnce() -> Result<Undo>) -> Result<Undone> {
        let (history, earlier) = self
            .fs
            .view(|view| (view.state().history().clone(), view.state().format1_plan().cloned()));
        if let Some((plan, is_ready)) = earlier {
            return self.undo_format_1(&plan, is_ready, begin()?.force);
        } else if history.last().is_none() {
            return Err(Error::with_reason(Errno::ENOENT, "there is no apply that can be undone"));
        } else if history.unfinished.is_none() && !self.fs.writers().is_empty() {
            return Err(Error::with_reason(
                Errno::EBUSY,
                "a file of the overlay is open for writing",
            ));
        }
        Ok(self.roll_back(begin)?.undone)
    }

    /// Rolls back an apply that has just failed with `cause`. Returns an error, which includes
    /// `cause`, if the tree could not be put back as it was.
    pub(super) fn take_back(&self, cause: &Error) -> Result<()> {
        if self.store.state().history().unfinished.is_none() {
            self.clean_up();
            return Ok(());
        }
        let with_cause = |more: String| {
            Error::with_reason(
                cause.errno(),
                format!(
                    "{}; {more}",
                    cause.reason().map_or_else(|| cause.to_string(), str::to_owned)
                ),
            )
        };
        match self.roll_back(|| Ok(Undo::new())) {
            Ok(ended) if ended.undone.saved.is_empty() => Ok(()),
            Ok(ended) => Err(with_cause(format!(
                "what could not be put back is saved in {:?}",
                ended.undone.saved
            ))),
            Err(error) => Err(with_cause(format!("and then, {error}; apply again, or undo"))),
        }
    }

    /// Finishes an interrupted undo or apply. The tree is put back. If it was an apply whose steps
    /// had begun, that is then made again with its own options, and with force.
    pub(crate) fn resume(&self, report: ProgressCallback) -> Result<Applied> {
        self.fs.forget_lower()?;
        let (history, earlier) = self
            .fs
            .view(|view| (view.state().history().clone(), view.state().format1_plan().cloned()));
        if let Some((plan, is_ready)) = earlier {
            return self.finish_format_1(plan, is_ready);
        } else if history.unfinished.is_none() {
            return Ok(Applied::Done { names: 0, saved: Vec::new(), can_undo: true });
        }
        let RollbackOutcome { undone: Undone { saved: mut earlier, .. }, options, edited } =
            self.roll_back(|| Ok(Undo::new()))?;
        let Some(options) = options.filter(|_| !history.is_undoing()) else {
            return Ok(Applied::Done { names: 0, saved: earlier, can_undo: true });
        };
        // The files that were edited in place have the program's change already, and the user's on
        // top of it.
        let options = edited.iter().fold(options.force(true), |options, path| {
            options.on_conflict(path, OnConflict::KeepLower)
        });
        let mut applied = self.apply_settled(&options, report)?;
        if let Applied::Done { saved, .. } = &mut applied {
            earlier.append(saved);
            *saved = earlier;
        }
        Ok(applied)
    }

    /// Puts the tree and the state back as they were before the last apply.
    fn roll_back(&self, begin: impl FnOnce() -> Result<Undo>) -> Result<RollbackOutcome> {
        let mut history = self.store.state().history().clone();
        let (id, is_whole) = (history.last().ok_or(Errno::ENOENT)?, history.unfinished.is_none());
        let has_ended = is_whole || history.is_undoing();
        let read = || -> Result<_> {
            let apply_dir = apply_dir_of(self.store, id)?;
            Ok((
                Log::read(&*apply_dir)?,
                has_ended.then(|| read_changes(&*apply_dir)).transpose()?,
                apply_dir,
            ))
        };
        let (log, changes, apply_dir) = match read() {
            Ok(found) => found,
            Err(error) => {
                let unreadable =
                    Error::with_reason(error.errno(), "the log of the last apply cannot be read");
                return if !is_whole && begin()?.force {
                    self.give_up(id)
                } else {
                    Err(unreadable)
                };
            }
        };
        if is_whole {
            self.fs.forget_lower()?;
            let mut tree = TargetTree::new(self.lower.disk()?);
            locate(&log, &mut tree, false, false)?;
            check_reversible(&log, &mut tree)?;
            // Without the reserve, a full disk could stop the undo after the tree has been put
            // back.
            self.reserve_for_undo(&*apply_dir).map_err(|error| self.store.cannot_write(error))?;
            self.store.change_history(|history| history.unfinished = Some(id))?;
        }
        let options = &begin().inspect_err(|_| {
            _ = is_whole.then(|| self.store.change_history(|history| history.unfinished = None))
        })?;
        self.fs.forget_lower()?;

        let mut rollback = Rollback::new(
            &log,
            TargetTree::new(self.lower.disk()?),
            &*apply_dir,
            options,
            is_whole,
            has_ended,
        )?;
        let mut saved = Vec::new();
        let back = rollback.reverse_steps().and_then(|()| {
            saved = self.rescue_stranded(&log, &rollback)?;
            rollback.finish()
        });
        self.fs.forget_lower()?;
        let mut back = back?;
        back.sort_unstable_by_key(|back| back.known.fields);

        history.unfinished = None;
        has_ended.then(|| history.applies.pop());
        self.settle(history, changes, &back)?;
        if rollback.has_new_dirs_left && has_ended {
            self.fs.merge_new_dirs_after_undo();
        }
        self.clean_up();
        saved.extend(rollback.saver.paths());
        Conflict::sort(&mut rollback.conflicts);
        rollback.conflicts.dedup_by(|one, other| one.path() == other.path());
        let undone = Undone { conflicts: std::mem::take(&mut rollback.conflicts), saved };
        Ok(RollbackOutcome {
            undone,
            options: log.header.is_ready.then(|| log.header.options.clone()),
            edited: std::mem::take(&mut rollback.edited),
        })
    }

    /// Makes the state fit the tree that has been put back, and stores it with `history`. `changes`
    /// are those of a committed apply, which become pending again.
    fn settle(
        &self,
        mut history: History,
        changes: Option<State>,
        back: &[RestoredFile],
    ) -> Result<()> {
        // A file that came back as a copy has a new inode number. A record with several names is
        // found by that number, so it has to follow. Other pending records keep theirs, since they
        // may be open.
        let copies: HashMap<_, _> = self.fs.view(|view| {
            let state = changes.as_ref().unwrap_or(view.state());
            let is_recorded = |known: &OldFile| {
                state.record(known.ino).is_some_and(|record| {
                    identity(&record.attributes) == known.identity
                        && (changes.is_some() || record.had_several_names())
                })
            };
            let copies = back.iter().filter_map(|back| Some((back.known, back.copy.as_deref()?)));
            copies
                .filter(|(known, _)| is_recorded(known))
                .map(|(known, now)| (known.ino, now))
                .collect()
        });
        if changes.is_none() && copies.is_empty() {
            let ops = self.fs.view(|view| {
                let entries = view.state().all_entries().filter_map(|(dir, name, entry)| {
                    let was = Some(restored_fingerprint(entry.was?, back)?);
                    Some(Op::Entry(dir, name.clone(), Some(UpperEntry { was, ..entry.clone() })))
                });
                entries.chain([Op::History(history)]).collect()
            });
            self.store.commit_now(ops)?;
        } else {
            let is_grafted = changes.is_some();
            let mut state = changes.unwrap_or_else(|| self.store.state().clone());
            renumber(&mut state, &copies);
            history.since = history.since.min(state.history().since);
            if is_grafted {
                let is_restored = |was| restored_fingerprint(was, back).is_some();
                state = graft(self.fs, state, &self.store.state(), is_restored)?;
                self.fs.forget_origins();
            }
            state.update_fingerprint(|fingerprint| restored_fingerprint(fingerprint, back));
            state.apply(Op::History(history));
            self.store.replace(state)?;
        }
        self.store.set_reads(self.store.filter_map_reads(|key, read| {
            let fingerprint = restored_fingerprint(read.fingerprint, back)?;
            Some((key, Some(LastRead { fingerprint, ..read.clone() })))
        }));
        self.store.sync(None)
    }

    /// Saves beside the directory of changes the backups that could be neither put back nor saved
    /// in the tree. Returns the directories that have them.
    fn rescue_stranded(&self, log: &Log, rollback: &Rollback) -> Result<Vec<PathBuf>> {
        let Some(backups) = rollback.backups().filter(|_| !rollback.stranded.is_empty()) else {
            return Ok(Vec::new());
        };
        let mut stranded =
            rollback.stranded.iter().filter_map(|&step| Some((step, log.steps[step].backup()?)));
        #[cfg(target_os = "linux")]
        if let Some(directory) = self.store.upper_dir() {
            let (path, mut saver) = beside(directory.path())?;
            stranded.try_for_each(|(step, (at, backup))| {
                saver.save_backup(backups, step, backup, &log.path(at))
            })?;
            return Ok(saver.paths().map(|saved| path.join(saved)).collect());
        }
        let path = stranded.next().map(|(_, (at, _))| log.path(at)).unwrap_or_default();
        Err(error_at(
            "cannot put back or save",
            &path,
            Error::with_reason(Errno::EIO, format!("it is kept {}", backups.copies.disk())),
        ))
    }

    /// Abandons an apply whose log is damaged. The tree stays as it is. The apply's directory is
    /// moved beside the directory of changes, with its backups, whose paths are no longer known.
    fn give_up(&self, id: u64) -> Result<RollbackOutcome> {
        #[cfg_attr(not(target_os = "linux"), expect(unused_mut))]
        let mut undone = Undone::default();
        #[cfg(target_os = "linux")]
        if let Some(directory) =
            self.store.upper_dir().filter(|_| apply_dir_of(self.store, id).is_ok())
        {
            let ((path, mut saver), name) = (beside(directory.path())?, hex_name(id));
            saver.take(&*directory.applies_dir()?, name.as_bytes(), name.as_bytes())?;
            undone.saved.extend(saver.paths().map(|saved| path.join(saved)));
        }
        self.store.change_history(|history| {
            history.applies.retain(|apply| apply.id != id);
            history.unfinished = None;
        })?;
        Ok(RollbackOutcome { undone, options: None, edited: Vec::new() })
    }
}
