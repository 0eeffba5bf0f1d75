//! Applying the parts of a set as one: the tree, a git directory outside it, and the home directory.
//!
//! Each part's apply is atomic by itself. So all are tried as dry runs first, and if one fails even so, those before it
//! are taken back. A kill between two leaves the later ones pending.

use std::ffi::OsString;
use std::ops::ControlFlow;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::{Applied, Applier, ApplyOptions, ApplyOutcome, OnEvent};
use crate::conflict::Conflict;
use crate::error::{Error, ErrorKind};
use crate::history::{Cause, record};
use crate::parts::{self, Area, Locked, Part};
use crate::quote::quoted_path;
use crate::sandbox::Sandbox;
use crate::undo::{UndoApplyOptions, take_back_all};
use crate::warning::Warning;
use crate::{git, state};

/// The options of an apply, as the history keeps them for a redo.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoredOptions {
    paths: Vec<OsString>,
    force: bool,
    merge: bool,
    skip_git: bool,
    home: bool,
}

fn apply_part(part: &Part, options: &ApplyOptions, on_event: OnEvent) -> Result<ApplyOutcome> {
    let mut applier =
        Applier { upper: &part.upper, set: part.set.clone(), tree: part.root.clone(), on_event };
    Ok(match applier.apply(options)? {
        ApplyOutcome::Conflicts { conflicts, mergeable } => {
            let conflicts =
                conflicts.iter().map(|one| Conflict::new(part.shown(one.path()), one.kind()));
            ApplyOutcome::Conflicts { conflicts: conflicts.collect(), mergeable }
        }
        ApplyOutcome::Applied(applied) => {
            let merged = applied.merged.iter().map(|path| part.shown(path)).collect();
            ApplyOutcome::Applied(Applied { merged, ..applied })
        }
    })
}

/// The parts that `options` ask for, each with its own options.
fn chosen<'a>(parts: &'a [Part], options: &ApplyOptions) -> Vec<(&'a Part, ApplyOptions)> {
    let is_wanted = |part: &Part| match part.area {
        _ if !options.paths.is_empty() || part.is_interrupted() => true,
        Area::Tree => true,
        Area::Git => !options.skip_git,
        Area::Home => options.home,
    };
    let selected =
        parts::select(parts, &options.paths).into_iter().filter(|(part, _)| is_wanted(part));
    selected.map(|(part, paths)| (part, ApplyOptions { paths, ..options.clone() })).collect()
}

impl Sandbox {
    pub(super) fn apply_parts(
        &self,
        parts: &[Part],
        options: &ApplyOptions,
        on_event: OnEvent,
    ) -> Result<ApplyOutcome> {
        let chosen = chosen(parts, options);
        if chosen.len() > 1 && !options.dry_run && !parts.iter().any(Part::is_interrupted) {
            let tried = self.apply_parts(parts, &options.clone().dry_run(true), &mut |_| {
                ControlFlow::Continue(())
            })?;
            if let ApplyOutcome::Conflicts { .. } = tried {
                return Ok(tried);
            }
        }
        let (mut all, mut done) = (Applied::nothing(parts[0].root.clone()), Vec::new());
        for (part, options) in chosen {
            let applied = match apply_part(part, &options, on_event) {
                Ok(ApplyOutcome::Applied(applied)) => applied,
                stopped if options.dry_run || done.is_empty() => return stopped,
                stopped if all.can_undo => {
                    return take_back_all(self.tree(), &done, &UndoApplyOptions::new())
                        .and(stopped);
                }
                Ok(_) => bail!(
                    "the changes in {:?} have conflicts, and only the others were applied",
                    part.root
                ),
                Err(error) => {
                    return Err(error.context(format!(
                        "the other changes were applied, but not those in {:?}",
                        part.root
                    )));
                }
            };
            done.extend((applied.path_count > 0).then_some(part));
            if all.path_count == 0 && applied.path_count > 0 {
                all.tree = applied.tree;
            }
            (all.path_count, all.can_undo) =
                (all.path_count + applied.path_count, all.can_undo && applied.can_undo);
            all.saved.extend(applied.saved);
            all.merged.extend(applied.merged);
            all.warnings.extend(applied.warnings);
        }
        let home = parts
            .iter()
            .find(|part| part.area == Area::Home && !options.home && options.paths.is_empty());
        all.has_left_home =
            home.is_some_and(|home| home.set.diff().is_ok_and(|changes| !changes.is_empty()));
        Ok(ApplyOutcome::Applied(all))
    }

    pub(super) fn apply_locked(
        &self,
        locked: &Locked,
        options: &ApplyOptions,
        cause: Cause,
        on_event: OnEvent,
    ) -> Result<ApplyOutcome> {
        if locked.is_in_use() {
            chosen(&locked.parts, options)
                .iter()
                .try_for_each(|(part, options)| check_git_is_idle(part, options))?;
        }
        // A full disk must not stop an apply, which may be the way to free it.
        let _ = record::catch_up(&locked.parts);
        let earlier = record::apply_times(&locked.parts);
        let mut outcome = self.apply_parts(&locked.parts, options, on_event)?;
        let ApplyOutcome::Applied(applied) = &mut outcome else { return Ok(outcome) };
        let mut times = record::apply_times(&locked.parts);
        times.retain(|area, time| earlier.get(area) != Some(time));
        if applied.path_count > 0 || !times.is_empty() {
            state::outdate_reviews(self.changes_dir());
            let ApplyOptions { force, merge, skip_git, home, .. } = *options;
            let paths = options.paths.iter().map(OsString::from).collect();
            let _ = record::record(
                &locked.parts,
                cause,
                Some((times, Some(StoredOptions { paths, force, merge, skip_git, home }))),
            );
        } else if record::has_unrecorded(&locked.parts).unwrap_or(false) {
            let _ = record::record(&locked.parts, Cause::Refresh, None);
        }
        // The changes are applied by now, so a failure here must not look like a failed apply.
        applied.warnings.extend(self.tidy(locked).err().as_ref().map(Warning::step_failed));
        Ok(outcome)
    }

    pub(crate) fn apply_again(
        &self,
        locked: &Locked,
        stored: &StoredOptions,
        cause: Cause,
    ) -> Result<ApplyOutcome> {
        let StoredOptions { force, merge, skip_git, home, .. } = *stored;
        let paths = stored.paths.iter().map(Into::into).collect();
        let options = ApplyOptions { paths, force, merge, skip_git, home, ..ApplyOptions::new() };
        self.apply_locked(locked, &options, cause, &mut |_| ControlFlow::Continue(()))
    }
}

/// A command's git is half-way through a change while it has a lock file. Once applied, that would block the real git.
fn check_git_is_idle(part: &Part, options: &ApplyOptions) -> Result<()> {
    let is_chosen = |path: &std::path::Path| {
        let has = |top: &std::path::PathBuf| part.root.join(path).starts_with(part.root.join(top));
        (options.paths.is_empty() || options.paths.iter().any(has))
            && !(options.skip_git && path.starts_with(git::DIRECTORY))
    };
    let changes = part.set.diff()?;
    let Some(lock) =
        changes.iter().find(|change| git::is_left_lock(change) && is_chosen(change.path()))
    else {
        return Ok(());
    };
    let path = part.shown(lock.path());
    let message = format!(
        "git is at work in a run, and has {}; try again, or if it was killed remove that file in the run",
        quoted_path(&path)
    );
    bail!(Error::new(ErrorKind::GitLocked, message).with_path(&path))
}
