//! Finishing or undoing an apply that was begun in format 1.
//!
//! Format 1 recorded its plan twice: before it made anything, and again, as ready, once every new
//! file was on storage under a temporary name. An apply that stopped before it was ready is undone
//! by removing the temporary files. One that stopped later is finished by taking all its steps
//! again. It cannot be undone, because format 1 kept no backups.

use std::collections::{BTreeSet, HashMap};

use super::Applier;
use super::copy::CopySource;
use super::forget::ChangeSubset;
use super::options::{Applied, Undone};
use super::save::Saver;
use crate::fs::disk::{DiskFile, Fd, Properties, ignoring};
use crate::fs::overlay::digest::digest;
use crate::fs::overlay::path::{error_at, join, last_name, names, parent, to_path};
use crate::fs::overlay::review::judge::{Conflict, ConflictKind};
use crate::fs::overlay::review::paths::Paths;
use crate::fs::overlay::review::properties::{Former, changed_properties};
use crate::fs::overlay::store::{
    Fingerprint, Format1, Format1Plan, Format1Step, Op, Temporary, TreePath, identity,
};
use crate::fs::overlay::view::MergedFs;
use crate::testing::{Stall, stall};
use crate::types::{Attributes, Errno, Error, FileType, RenameMode, Result};

/// Works on the lower tree by paths, as format 1's plans do.
struct Finisher<'a> {
    fs: &'a MergedFs,
    root: Fd,
    saver: Saver,
}

impl<'a> Finisher<'a> {
    fn new(fs: &'a MergedFs) -> Result<Finisher<'a>> {
        Ok(Finisher { fs, root: fs.lower().disk()?, saver: Saver::new(fs.lower().disk()?.into()) })
    }

    fn reach(&self, path: &[u8]) -> Result<Fd> {
        names(path).try_fold(self.root.reach(b".")?, |dir, name| {
            if name == b".." { Err(Errno::EUCLEAN.into()) } else { dir.reach(name) }
        })
    }

    /// The attributes of the file at `path`. `None` if it is absent, or something on the way is not
    /// a directory.
    fn examine(&self, path: &[u8]) -> Result<Option<Attributes>> {
        let found = self.reach(path).and_then(|file| Ok(Some(file.status()?.attributes)));
        ignoring(found, &[Errno::ENOENT, Errno::ENOTDIR, Errno::ELOOP])
    }

    fn identity_at(&self, path: &[u8]) -> Result<Option<u64>> {
        Ok(self.examine(path)?.as_ref().map(identity))
    }

    fn is_dir(&self, path: &[u8]) -> Result<bool> {
        Ok(self.examine(path)?.is_some_and(|found| found.file_type.is_dir()))
    }

    fn save(&mut self, path: &[u8], saved_as: &[u8]) -> Result<()> {
        self.saver.take(&*self.reach(parent(path))?, last_name(path), saved_as)
    }

    /// Makes the directories of `path` that are missing. A file that is in the way is saved.
    fn make_dirs(&mut self, path: &[u8]) -> Result<Fd> {
        let mut way = Vec::new();
        for name in names(path) {
            let dir = self.reach(&way)?;
            way = join(&way, name);
            if !self.is_dir(&way)? {
                self.examine(&way)?.map(|_| self.save(&way, &way)).transpose()?;
                dir.reach_or_make(name)?.chmod(0o755)?;
            }
        }
        self.reach(path)
    }

    fn set_mode(&self, dir: &[u8], mode: u32) -> Result<()> {
        // If the directory is somebody else's, a later step fails if it needs the permission.
        ignoring(
            self.is_dir(dir)?.then(|| self.reach(dir)?.chmod(mode)).transpose(),
            &[Errno::EPERM],
        )
        .map(drop)
    }

    /// Gives the plan's unlocked directories their own modes, with the bits in `more` added.
    fn set_locks(&self, plan: &Format1Plan, more: u32) -> Result<()> {
        plan.unlocked.iter().try_for_each(|(dir, mode)| self.set_mode(dir, mode | more))
    }

    /// Gives the owner full permission on the directories that the plan may have given their final
    /// modes already. Parents come first.
    fn reopen(&self, plan: &Format1Plan) -> Result<()> {
        for step in plan.steps.iter().rev() {
            if let Format1Step::Set(path, Properties { mode: Some(mode), .. }) = step
                && mode & 0o700 != 0o700
            {
                self.set_mode(path, mode | 0o700)?;
            }
        }
        self.set_locks(plan, 0o700)
    }

    /// Makes again each temporary file that is neither under its temporary name nor in its place,
    /// because somebody has removed it.
    fn stage_again(&mut self, plan: &mut Format1Plan) -> Result<()> {
        let (mut places, mut lost, targets) = (HashMap::new(), Vec::new(), plan.targets());
        for (temporary, target) in plan.temporaries.iter_mut().zip(targets) {
            if let Some(found) = self.identity_at(&temporary.path)? {
                places
                    .insert(std::mem::replace(&mut temporary.made, found), temporary.path.clone());
            } else if self.identity_at(&target)? == Some(temporary.made) {
                places.insert(temporary.made, target);
            } else {
                lost.push((temporary, target));
            }
        }
        for (temporary, target) in lost {
            stall(Stall::OverlayStep);
            // A file under the temporary name is taken to be complete, so it is made under another
            // name first.
            let (dir, part) = (
                self.make_dirs(parent(&temporary.path))?,
                [last_name(&temporary.path), b"~"].concat(),
            );
            dir.remove_all(&part)?;
            if self.make_again(temporary, &target, places.get(&temporary.made), &*dir, &part)? {
                dir.rename(&part, &*dir, last_name(&temporary.path), RenameMode::Replace)
                    .and_then(|()| dir.sync())?;
                places.insert(temporary.made, temporary.path.clone());
                temporary.made = self.identity_at(&temporary.path)?.ok_or(Errno::ENOENT)?;
            }
        }
        Ok(())
    }

    /// Makes a lost temporary file again, as `part` in `dir`. Returns false if it cannot be,
    /// because it was the last name of a file that was being moved.
    fn make_again(
        &self,
        temporary: &Temporary,
        target: &[u8],
        other_name: Option<&TreePath>,
        dir: &dyn DiskFile,
        part: &[u8],
    ) -> Result<bool> {
        let (state, link) = (self.fs.store().state(), |path: &[u8]| {
            self.reach(parent(path))?.link(last_name(path), dir, part)
        });
        let record = temporary.record.and_then(|ino| state.record(ino));
        let (source, properties) = match (other_name, &temporary.source, record) {
            (Some(path), ..) => return link(path).map(|()| true),
            (_, Some((path, known)), _) if self.identity_at(path)? != Some(*known) => {
                return Ok(false);
            }
            (_, Some((path, known)), _) if *known == temporary.made && link(path).is_ok() => {
                return Ok(true);
            }
            (_, Some((path, _)), _) => {
                let (original, view) = (
                    self.fs.lower().examine(&self.fs.lower().handle(path)?)?.0,
                    self.fs.view_of(&state),
                );
                let (like, shown) = (
                    original.attributes,
                    record.map(|record| view.merge(record, Some(original))).transpose()?,
                );
                let differences =
                    shown.map(|shown| changed_properties(view, &shown)).unwrap_or_default();
                (
                    CopySource::at(&*self.reach(parent(path))?, last_name(path), &like)?,
                    Properties::of(&*self.reach(path)?, &like)?.with(&differences),
                )
            }
            (_, None, Some(record)) => {
                let Attributes { ino, file_type, .. } = record.attributes;
                let (source, mut all) =
                    CopySource::of_record(&state, ino, &*self.fs.store().data_dir()?)?;
                if self.examine(target)?.is_some_and(|found| found.file_type == file_type) {
                    all = all.with(&Former::Other.carried_over(
                        &state,
                        ino,
                        &*self.reach(target)?,
                    )?);
                }
                (source, all)
            }
            (_, None, None) => return Ok(false),
        };
        let (copy, _) = source.copy_to(dir, part, &mut |_| Ok(()))?;
        properties.give(&*copy)?;
        source.file_type.is_file().then(|| copy.sync()).transpose().map(|_| true)
    }

    fn take(&mut self, step: &Format1Step) -> Result<()> {
        let (path, found) = (step.path(), self.examine(step.path())?);
        let is_dir = found.is_some_and(|found| found.file_type.is_dir());
        let is_expected = |expected: &Option<Format1<Fingerprint>>| {
            found.is_none_or(|found| {
                !is_dir
                    && expected.is_some_and(|fingerprint| {
                        fingerprint.0.agrees_with(&Fingerprint::bare(&found))
                    })
            })
        };
        match step {
            Format1Step::RemoveFile(_, expected) if found.is_some() && !is_dir => {
                match is_expected(expected) {
                    true => self.reach(parent(path))?.remove_file(last_name(path)),
                    false => self.save(path, path),
                }
            }
            // Files that have appeared in the directory are not ours to remove.
            Format1Step::RemoveDir(_) if is_dir => {
                ignoring(self.reach(parent(path))?.remove_dir(last_name(path)), &[Errno::ENOTEMPTY])
            }
            Format1Step::MakeDir(_) if !is_dir => {
                found.map(|_| self.save(path, path)).transpose()?;
                self.make_dirs(parent(path))?.make(last_name(path), FileType::Directory, 0, b"")
            }
            Format1Step::Put(_, temporary, expected) if self.examine(temporary)?.is_some() => {
                (!is_expected(expected)).then(|| self.save(path, path)).transpose()?;
                let (from, to) = (self.reach(parent(temporary))?, self.make_dirs(parent(path))?);
                // A rename between two names of one file leaves both.
                from.rename(last_name(temporary), &*to, last_name(path), RenameMode::Replace)
                    .and_then(|()| from.remove_all(last_name(temporary)))
            }
            Format1Step::Set(_, properties) if found.is_some() => {
                properties.give(&*self.reach(path)?)
            }
            _ => Ok(()),
        }
    }

    fn take_all(&mut self, steps: &[Format1Step]) -> Result<()> {
        for step in steps {
            stall(Stall::OverlayStep);
            self.take(step).map_err(|error| error_at("cannot apply", step.path(), error))?;
        }
        let dirs: BTreeSet<_> = steps.iter().map(|step| parent(step.path())).collect();
        dirs.into_iter().try_for_each(|dir| {
            ignoring(
                self.reach(dir).and_then(|dir| dir.sync()),
                &[Errno::ENOENT, Errno::ENOTDIR, Errno::EACCES],
            )
        })
    }
}

impl Applier<'_> {
    pub(super) fn finish_format_1(&self, mut plan: Format1Plan, is_ready: bool) -> Result<Applied> {
        if !is_ready {
            return self.undo_format_1(&plan, false, false).map(|_| Applied::Done {
                names: 0,
                saved: Vec::new(),
                can_undo: true,
            });
        }
        let mut tree = Finisher::new(self.fs)?;
        tree.reopen(&plan)?;
        tree.stage_again(&mut plan)?;
        self.store.commit_now(vec![Op::Plan(Some((plan.clone(), true)))])?;
        let (on_names, settings) = plan
            .steps
            .split_at(plan.steps.partition_point(|step| !matches!(step, Format1Step::Set(..))));
        tree.take_all(on_names)?;
        let earlier = tree.is_dir(&plan.saved)?.then(|| to_path(&plan.saved));
        let saved: BTreeSet<_> = earlier.into_iter().chain(tree.saver.paths()).collect();
        tree.set_locks(&plan, 0)?;
        tree.take_all(settings)?;

        let (changed, mut paths): (BTreeSet<_>, _) =
            (plan.steps.iter().map(Format1Step::path).collect(), Paths::new());
        let [tops, needed] = [&plan.selected, &plan.directories]
            .map(|all| Vec::from_iter(all.iter().map(|path| paths.add(path))));
        let (subset, history) = self.fs.view(|view| {
            (
                ChangeSubset::new(view.state(), &paths, &tops, &needed, [].into_iter()),
                view.state().history().clone(),
            )
        });
        self.store
            .set_reads(changed.iter().map(|path| (names(path).fold(0, digest), None)).collect());
        self.forget(&subset, &paths, history)?;
        self.clean_up();
        self.fs.forget_lower().map(|()| Applied::Done {
            names: changed.len() as u64,
            saved: saved.into_iter().collect(),
            can_undo: false,
        })
    }

    /// Removes the plan's temporary files. Once the plan is ready that takes `force`: the steps
    /// that were taken then stay and are reported as conflicts, and the files that were being moved
    /// are saved.
    pub(super) fn undo_format_1(
        &self,
        plan: &Format1Plan,
        is_ready: bool,
        force: bool,
    ) -> Result<Undone> {
        if is_ready && !force {
            let reason = "an earlier lightfoot began this apply, and kept nothing to undo it with; apply again to finish";
            return Err(Error::with_reason(Errno::EOPNOTSUPP, reason));
        }
        let mut tree = Finisher::new(self.fs)?;
        let mut taken = BTreeSet::new();
        for step in plan.steps.iter().filter(|_| is_ready) {
            match step {
                Format1Step::RemoveFile(path, _) if tree.examine(path)?.is_none() => {
                    taken.insert(path)
                }
                Format1Step::Put(path, temporary, _) if tree.examine(temporary)?.is_none() => {
                    taken.insert(path)
                }
                _ => false,
            };
        }
        let conflicts =
            taken.into_iter().map(|path| Conflict::new(path, ConflictKind::Changed)).collect();
        for (temporary, target) in plan.temporaries.iter().zip(plan.targets()) {
            stall(Stall::OverlayStep);
            match tree.examine(&temporary.path)? {
                Some(found) if is_ready && temporary.source.is_some() && found.nlink == 1 => {
                    tree.save(&temporary.path, &target)?
                }
                Some(_) => {
                    tree.reach(parent(&temporary.path))?.remove_file(last_name(&temporary.path))?
                }
                None => {}
            }
        }
        tree.set_locks(plan, 0)?;
        self.store.commit_now(vec![Op::Plan(None)])?;
        self.fs.forget_lower().map(|()| Undone { conflicts, saved: tree.saver.paths().collect() })
    }
}
