//! Carrying out a plan, so that it can be stopped at any point and taken up again.
//!
//! The plan is recorded before anything is made, and again once every temporary file is on storage.
//! Stopped before the second record, it is undone. Stopped after, all its steps are taken again.

use std::collections::BTreeSet;

use super::compare::{Item, Purpose, compare};
use super::plan::{self, Plan, Step};
use super::select::select;
use super::{Applied, Apply, Properties};
use crate::api::CopyOptions;
use crate::fs::overlay::Layers;
use crate::fs::overlay::path::{ancestors, join, located, names, parent, to_path};
use crate::fs::overlay::stamp::{Stamp, digest};
use crate::fs::overlay::state::{Ino, Op, State};
use crate::fs::overlay::view::{Object, View};
use crate::testing::{Stall, stall};
use crate::types::{Access, Attributes, Errno, Error, FileType, Permissions, Result};

fn path_hash(path: &[u8]) -> u64 {
    names(path).fold(0, digest)
}

impl Layers {
    /// The caller has `changing` to itself.
    pub(super) fn apply(&self, options: &Apply) -> Result<Applied> {
        self.forget_lower()?;
        let (mut names, mut saved, begun) = (0, Vec::new(), self.state.read().plan.clone());
        match begun {
            Some((plan, false)) => self.undo(&plan)?,
            Some((mut plan, true)) => {
                self.reopen(&plan)?;
                self.stage_again(&mut plan)?;
                self.record_plan(Some((plan.clone(), true)))?;
                names = plan.steps.iter().map(Step::path).collect::<BTreeSet<_>>().len();
                saved.extend(self.complete(&plan, true)?);
            }
            None => {}
        }

        let state = self.state.read().clone();
        let view = View { layers: self, state: &state };
        let comparison = compare(view, Purpose::Apply)?;
        let mut draft = plan::draft(view, &comparison, select(&comparison, options)?, options)?;
        if draft.is_stopped {
            return Ok(Applied::Conflicts(draft.conflicts));
        }
        self.check_not_written(draft.items.iter().copied())?;

        // Linking to an original changes its change time, which is then no sign of anybody else.
        let sources = draft.items.iter().filter_map(|item| item.source.as_deref());
        self.set_opened(sources.map(path_hash), None);
        self.record_plan(Some((draft.plan.clone(), false)))?;
        let unlocked =
            self.set_locks(&draft.plan, 0o700).and_then(|()| self.check_allowed(&draft.plan));
        if let Err(error) =
            unlocked.and_then(|()| self.stage(view, &mut draft.plan, &draft.recipes))
        {
            // If this fails too, the next apply does it.
            let _ = self.undo(&draft.plan);
            return Err(error);
        }
        self.record_plan(Some((draft.plan.clone(), true)))?;
        saved.extend(self.complete(&draft.plan, false)?);
        Ok(Applied::Done { names: (names + draft.items.len()) as u64, saved })
    }

    /// The caller has `changing` to itself.
    pub(super) fn revert(&self, path: &[u8]) -> Result<()> {
        let state = self.state.read().clone();
        state.check_settled()?;
        let comparison = compare(View { layers: self, state: &state }, Purpose::Apply)?;
        let (selection, items) =
            (select(&comparison, &Apply::new().path(path))?, &comparison.items);
        let above: BTreeSet<_> = selection.0.iter().flat_map(|path| ancestors(path)).collect();
        if let Some(dir) =
            items.iter().find(|item| above.contains(&item.path[..]) && !item.is_dir())
        {
            let reason = Error::with_reason(Errno::EINVAL, "it was removed");
            return Err(located("cannot revert only a part of", &dir.path, reason));
        }
        self.check_not_written(items.iter().filter(|item| selection.has(&item.path)))?;
        self.forget_applied(&Plan {
            selected: selection.0.into_iter().collect(),
            ..Plan::default()
        })
    }

    fn check_not_written<'a>(&self, mut items: impl Iterator<Item = &'a Item>) -> Result<()> {
        let writers = self.writers.lock().clone();
        let is_written = |item: &&Item| {
            let old = item.old.as_ref().map(|old| old.attributes.ino);
            item.new.iter().map(Object::ino).chain(old).any(|ino| writers.contains_key(&ino))
        };
        let reason = || Error::with_reason(Errno::EBUSY, "it is open for writing");
        items
            .find(is_written)
            .map_or(Ok(()), |item| Err(located("cannot apply", &item.path, reason())))
    }

    fn record_plan(&self, plan: Option<(Plan, bool)>) -> Result<()> {
        let mut edit = self.edit();
        edit.ops.push(Op::Plan(plan));
        edit.commit().and_then(|()| self.store.sync(None))
    }

    /// `None` also if something on the way is no directory, or is one no longer.
    pub(super) fn examine(&self, path: &[u8]) -> Result<Option<Attributes>> {
        match self.lower.task.metadata(self.lower.at(path)) {
            Err(error)
                if [Errno::ENOENT, Errno::ENOTDIR, Errno::ELOOP].contains(&error.errno()) =>
            {
                Ok(None)
            }
            found => Ok(Some(found?.attributes())),
        }
    }

    fn is_dir(&self, path: &[u8]) -> Result<bool> {
        Ok(self.examine(path)?.is_some_and(|found| found.file_type.is_dir()))
    }

    fn set_mode(&self, dir: &[u8], mode: u32) -> Result<()> {
        stall(Stall::OverlayStep);
        let chmod =
            || self.lower.task.set_permissions(self.lower.at(dir), Permissions::from_mode(mode));
        match self.is_dir(dir)?.then(chmod) {
            // It is somebody else's, and what we may do in it will show.
            Some(Err(error)) if error != Errno::EPERM => Err(located("cannot apply", dir, error)),
            _ => Ok(()),
        }
    }

    /// Gives the plan's closed directories their modes, with `more`.
    fn set_locks(&self, plan: &Plan, more: u32) -> Result<()> {
        plan.unlocked.iter().try_for_each(|(dir, mode)| self.set_mode(dir, mode | more))
    }

    /// Lets us into the directories that an interrupted plan may have closed already, parents first.
    fn reopen(&self, plan: &Plan) -> Result<()> {
        for step in plan.steps.iter().rev() {
            if let Step::Set(path, Properties { mode: Some(mode), .. }) = step
                && mode & 0o700 != 0o700
            {
                self.set_mode(path, mode | 0o700)?;
            }
        }
        self.set_locks(plan, 0o700)
    }

    /// Finds out what would stop the plan half-way, while it can still be undone.
    fn check_allowed(&self, plan: &Plan) -> Result<()> {
        let on_names = plan.steps.iter().filter(|step| !matches!(step, Step::Set(..)));
        for dir in on_names.map(|step| parent(step.path())).collect::<BTreeSet<_>>() {
            if self.is_dir(dir)? {
                let access = self.lower.task.access(self.lower.at(dir), Access::WRITE);
                access.map_err(|error| located("cannot apply in", dir, error))?;
            }
        }
        Ok(())
    }

    /// It passes over what we are shut out of.
    pub(super) fn sync(&self, path: &[u8]) -> Result<()> {
        let has_contents =
            |found: &Attributes| matches!(found.file_type, FileType::File | FileType::Directory);
        let open = |_| self.lower.task.open(self.lower.at(path));
        match self.examine(path).and_then(|found| found.filter(has_contents).map(open).transpose())
        {
            Err(error) if error == Errno::EACCES => Ok(()),
            file => file?.map_or(Ok(()), |file| file.sync_all()),
        }
    }

    pub(super) fn remove_if_there(&self, path: &[u8]) -> Result<()> {
        self.examine(path)?.map_or(Ok(()), |_| self.lower.task.remove_file(self.lower.at(path)))
    }

    fn undo(&self, plan: &Plan) -> Result<()> {
        for temporary in &plan.temporaries {
            stall(Stall::OverlayStep);
            self.remove_if_there(&temporary.path)?;
        }
        self.set_locks(plan, 0)?;
        self.record_plan(None)
    }

    /// Returns where files were saved, if any were.
    fn complete(&self, plan: &Plan, is_resumed: bool) -> Result<Option<std::path::PathBuf>> {
        let take = |steps: &[Step]| {
            steps.iter().try_for_each(|step| {
                stall(Stall::OverlayStep);
                self.take(plan, step, is_resumed)
                    .map_err(|error| located("cannot apply", step.path(), error))
            })
        };
        // Time has passed since the plan's checks, and each step makes its own.
        self.forget_lower()?;
        let (on_names, settings) =
            plan.steps.split_at(plan.steps.partition_point(|step| !matches!(step, Step::Set(..))));
        take(on_names)?;
        // Before their modes can shut us out.
        let dirs: BTreeSet<_> = on_names.iter().map(|step| parent(step.path())).collect();
        dirs.into_iter().try_for_each(|dir| self.sync(dir))?;
        let saved = self.is_dir(&plan.saved)?.then(|| to_path(&plan.saved));
        self.set_locks(plan, 0)?;
        take(settings)?;
        let unlocked = plan.unlocked.iter().map(|dir| &dir.0[..]);
        settings.iter().map(Step::path).chain(unlocked).try_for_each(|path| self.sync(path))?;
        self.forget_applied(plan).map(|()| saved)
    }

    fn take(&self, plan: &Plan, step: &Step, is_resumed: bool) -> Result<()> {
        let (task, path) = (&self.lower.task, step.path());
        let (at, found) = (self.lower.at(path), self.examine(path)?);
        let (file, is_dir) = (
            found.filter(|found| !found.file_type.is_dir()),
            found.is_some_and(|found| found.file_type.is_dir()),
        );
        let make_way = |expected: Option<Stamp>| match file {
            Some(file) if Some(Stamp::bare(&file)) != expected => self.save(plan, path),
            _ => Ok(()),
        };
        match step {
            Step::RemoveFile(_, expected) if file.is_some() => {
                make_way(*expected).and_then(|()| task.remove_file(at))
            }
            Step::RemoveDir(_) if is_dir => match task.remove_dir(at) {
                // What has appeared in it just now is not ours to remove.
                Err(error) if error == Errno::ENOTEMPTY => Ok(()),
                removed => removed,
            },
            Step::MakeDir(_) if !is_dir => {
                make_way(None).and_then(|()| self.remove_if_there(path))?;
                task.create_dir_with_mode(at, 0o700)
            }
            Step::Put(_, temporary, expected) if self.examine(temporary)?.is_some() => {
                make_way(*expected)?;
                task.rename(self.lower.at(temporary), at)?;
                // A rename between two names of one file leaves both.
                self.remove_if_there(temporary)
            }
            Step::Put(..) if !is_resumed => {
                Err(Error::with_reason(Errno::ENOENT, "its temporary file has been removed"))
            }
            Step::Set(_, properties) if found.is_some() => properties.give(task, at),
            _ => Ok(()),
        }
    }

    fn save(&self, plan: &Plan, path: &[u8]) -> Result<()> {
        let (lower, mut copy) = (&self.lower, join(&plan.saved, path));
        // An apply that was interrupted may have saved another file from there.
        for number in 2.. {
            let is_blocked = |dir| {
                self.examine(dir)
                    .is_ok_and(|found| found.is_some_and(|found| !found.file_type.is_dir()))
            };
            if self.examine(&copy)?.is_none()
                && !ancestors(&copy).filter(|dir| dir.len() > plan.saved.len()).any(is_blocked)
            {
                break;
            }
            copy = join(&join(&plan.saved, format!("lightfoot-saved-{number}").as_bytes()), path);
        }
        // It may come from a directory that others cannot read.
        if !self.is_dir(&plan.saved)? {
            lower.task.create_dir_with_mode(lower.at(&plan.saved), 0o700)?;
        }
        lower.task.create_dir_all(lower.at(parent(&copy)))?;
        let part = format!("/.lightfoot-{:016x}", self.state.read().settings.tag);
        let part = [&plan.saved[..], part.as_bytes()].concat();
        self.remove_if_there(&part)?;
        lower.task.copy_tree(
            lower.at(path),
            &lower.task,
            lower.at(&part),
            CopyOptions::new().devices(true),
        )?;
        self.sync(&part)?;
        lower.task.rename(lower.at(&part), lower.at(&copy))?;
        ancestors(&copy).chain([&b""[..]]).try_for_each(|path| self.sync(path))
    }

    /// Takes out of the state what is now the lower tree's.
    fn forget_applied(&self, plan: &Plan) -> Result<()> {
        self.set_opened(plan.steps.iter().map(Step::path).map(path_hash), None);
        let mut edit = self.edit();
        let (mut after, root) = (State::clone(&edit.state), edit.state.settings.root);
        let mut ops = Vec::new();
        // A directory that was removed is still found as its slot's origin.
        let dir_at = |path: &[u8]| {
            names(path).try_fold(root, |dir, name| {
                let slot = edit.state.slot(dir, name)?;
                slot.node.filter(|node| node.1.is_dir()).map(|node| node.0).or(slot.origin)
            })
        };
        for path in &plan.directories {
            let (Some(dir), Some(ino), Some(name)) =
                (dir_at(parent(path)), dir_at(path), names(path).last())
            else {
                continue;
            };
            let (mut record, mut slot) = (
                edit.state.records[&ino].clone(),
                edit.state.slot(dir, name).cloned().unwrap_or_default(),
            );
            (record.origin, record.own, record.path_hash) =
                (Some((dir, name.to_vec())), 0, path_hash(path));
            (slot.origin, slot.was) = (Some(ino), Some(Stamp::bare(&record.attributes)));
            ops.extend([Op::Record(ino, Some(record)), Op::Slot(dir, name.to_vec(), Some(slot))]);
        }
        for path in &plan.selected {
            if let Some(name) = names(path).last() {
                ops.extend(dir_at(parent(path)).map(|dir| Op::Slot(dir, name.to_vec(), None)));
            } else {
                let mut record = edit.state.records[&root].clone();
                record.own = 0;
                ops.extend(
                    edit.state
                        .removal(root)
                        .filter(|op| !matches!(op, Op::Record(..)))
                        .chain([Op::Record(root, Some(record))]),
                );
            }
        }
        ops.iter().for_each(|op| after.apply(op.clone()));
        // A new file that has no name is somebody's open one.
        let is_open =
            |ino: &Ino| after.records[ino].origin.is_none() && after.records[ino].is_removed();
        let gone: Vec<_> = after.unreachable().into_iter().filter(|ino| !is_open(ino)).collect();
        edit.ops = ops
            .into_iter()
            .chain(gone.iter().flat_map(|&ino| after.removal(ino)))
            .chain([Op::Plan(None)])
            .collect();
        edit.may_overdraw = true;
        edit.commit()?;
        drop(edit);
        self.store.sync(None)?;

        gone.into_iter()
            .filter(|ino| after.records[ino].has_data)
            .try_for_each(|ino| self.store.remove(ino))
    }
}

impl Step {
    pub(super) fn path(&self) -> &[u8] {
        let (Step::RemoveFile(path, _)
        | Step::RemoveDir(path)
        | Step::MakeDir(path)
        | Step::Put(path, ..)
        | Step::Set(path, _)) = self;
        path
    }
}
