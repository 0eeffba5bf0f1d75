//! Taking a log's steps. A step that replaces, removes or moves a file first checks that it is
//! still the file that was compared, and fails with EBUSY if not.

use super::backup::BackupDirs;
use super::copy::OnProgress;
use super::displace;
use super::log::{Backup, DirId, Log, MovedItem, OldFile, Step, TreeName, backup_name};
use super::tree::{Syncing, TargetTree, changed_meanwhile, names_digest};
use crate::fs::disk::{DiskFile, Properties};
use crate::fs::overlay::store::{Fingerprint, identity, stat_digest};
use crate::testing::{Stall, stall};
use crate::types::{Errno, RenameMode, Result};

pub(super) struct Executor<'a> {
    pub(super) log: &'a Log,
    pub(super) tree: &'a mut TargetTree,
    pub(super) backups: &'a BackupDirs,
    pub(super) syncing: Syncing,
}

/// Gives the owner full permission on the directories that the log has to enter or write to but
/// whose modes forbid that. Parents come first.
pub(super) fn unlock(log: &Log, tree: &mut TargetTree) -> Result<()> {
    for (id, dir) in (0..).zip(&log.dirs).filter(|dir| dir.1.is_unlocked) {
        stall(Stall::OverlayStep);
        let opened = tree.dir(id).and_then(|held| held.chmod(dir.mode | 0o700));
        opened.map_err(|error| tree.error_at("cannot apply in", log, &dir.at, error))?;
    }
    Ok(())
}

impl Executor<'_> {
    /// Takes every step, and gives the directories their attributes. Afterwards all of that is on
    /// storage.
    pub(super) fn run(&mut self, tick: OnProgress) -> Result<()> {
        let log = self.log;
        for (index, step) in log.steps.iter().enumerate() {
            self.take(index, step).map_err(|error| self.tree.step_failed(log, step, error))?;
            tick(0)?;
        }
        // Children come first, because a directory's final mode may shut us out of it.
        let (order, syncing) = (self.tree.children_first(), self.syncing);
        self.tree.finish_dirs(log, order, syncing, "cannot apply", |id, dir| {
            finish_dir(log, id, dir, syncing)
        })?;
        self.syncing.each(&*self.backups.files)
    }

    /// Fails unless the file at `at` is unchanged since the plan.
    fn check(&mut self, at: &TreeName, file: &OldFile) -> Result<()> {
        let found = self.tree.status(at)?.map(|found| Fingerprint::bare(&found.attributes).fields);
        if found == Some(file.fields) { Ok(()) } else { Err(changed_meanwhile()) }
    }

    /// Fails unless the file or directory at `at` is the one that was planned to move. It may have
    /// been edited.
    fn check_moved_item(&mut self, at: &TreeName, moved_item: MovedItem) -> Result<()> {
        let expected = match moved_item {
            MovedItem::File(file) => file.identity,
            MovedItem::Dir(dir) => self.log.dir(dir).identity,
        };
        let found = self.tree.status(at)?.map(|found| identity(&found.attributes));
        if found == Some(expected) { Ok(()) } else { Err(changed_meanwhile()) }
    }

    /// Takes away the file that a step replaces or removes, and moves it to the backups unless it has
    /// a backup already.
    fn remove(&mut self, index: usize, at: &TreeName, backup: &Backup) -> Result<()> {
        self.check(at, &backup.file)?;
        let (dir, expected) = (self.tree.dir(at.dir)?, backup.file.stat_digest);
        let was_expected = if backup.is_held() {
            displace::remove(&*dir, &at.name, &self.log.aside(index, at).name, expected)
        } else {
            let (backups, name) = (&*self.backups.files, backup_name(index));
            dir.rename(&at.name, backups, &name, RenameMode::Replace)?;
            stall(Stall::OverlayStep);
            let moved = backups.status_of(&name)?;
            Ok(moved.is_some_and(|moved| stat_digest(&moved.attributes) == expected))
        };
        blame_others(was_expected)
    }

    /// Puts a step's staged file in the place of a file that has a backup. The name is never absent.
    fn replace(&mut self, index: usize, at: &TreeName, backup: &Backup) -> Result<()> {
        self.check(at, &backup.file)?;
        let (dir, staged) = (self.tree.dir(at.dir)?, self.log.staged(index, at));
        let (from, to) = ((&*dir, &*staged.name), (&*dir, &*at.name));
        blame_others(displace::replace(from, to, backup.file.stat_digest))
    }

    /// Renames `from` to `to`, after removing the file that `replaces` describes if there is one.
    fn put(
        &mut self,
        index: usize,
        from: &TreeName,
        to: &TreeName,
        replaces: Option<&Backup>,
    ) -> Result<()> {
        replaces.map(|backup| self.remove(index, to, backup)).transpose()?;
        blame_others(self.tree.rename(from, to, RenameMode::NoReplace).map(|()| true))
    }

    fn take(&mut self, index: usize, step: &Step) -> Result<()> {
        let (log, at) = (self.log, self.log.entry(step));
        if matches!(step, Step::Put { .. } | Step::PutDir(_)) && log.dir(at.dir).is_new {
            // The file was staged inside its new directory, and has arrived with it, unless
            // somebody has cleaned it away.
            return self.tree.status(at)?.map(drop).ok_or_else(changed_meanwhile);
        }
        stall(Stall::OverlayStep);
        match step {
            Step::Put { made, replaces: Some(backup), .. } if backup.is_held() => {
                if backup.file.identity == made.identity {
                    // The staged name is a link to the very file that is there.
                    self.check(at, &backup.file)?;
                    self.tree.dir(at.dir)?.remove_file(&log.staged(index, at).name)?
                } else {
                    self.replace(index, at, backup)?
                }
            }
            Step::Put { replaces, .. } => {
                self.put(index, &log.staged(index, at), at, replaces.as_deref())?
            }
            Step::PutDir(dir) => {
                self.put(index, &log.staged(index, at), at, None)?;
                self.tree.moved(MovedItem::Dir(*dir), at);
            }
            Step::Move { from, moved_item, replaces, .. } => {
                self.check_moved_item(from, *moved_item)?;
                self.put(index, from, at, replaces.as_deref())?;
            }
            Step::Exchange(both) => {
                step.moves().try_for_each(|(moved_item, from, _)| {
                    self.check_moved_item(from, moved_item)
                })?;
                self.tree.rename(&both.0.0, &both.1.0, RenameMode::Exchange)?;
            }
            Step::Remove { backup, .. } => self.remove(index, at, backup)?,
            Step::RemoveDir(dir) => {
                self.tree.dir(at.dir)?.remove_dir(&at.name)?;
                self.tree.removed(*dir);
            }
            Step::Set { change, .. } => {
                let file = self.tree.reach(at)?;
                change.1.give(&*file)?;
                file.status()?
                    .attributes
                    .file_type
                    .is_file()
                    .then(|| self.syncing.each(&*file))
                    .transpose()?;
            }
        }
        step.moves().for_each(|(moved_item, _, to)| self.tree.moved(moved_item, to));
        Ok(())
    }
}

/// Fails with EBUSY if a step met an unexpected file, or a name that has come or gone.
fn blame_others(went_as_planned: Result<bool>) -> Result<()> {
    match went_as_planned {
        Ok(true) => Ok(()),
        Err(error) if error != Errno::EEXIST && error != Errno::ENOENT => Err(error),
        _ => Err(changed_meanwhile()),
    }
}

/// Gives a directory its final attributes, and syncs it if files are synced one by one.
fn finish_dir(log: &Log, id: DirId, held: &dyn DiskFile, syncing: Syncing) -> Result<()> {
    let dir = log.dir(id);
    if !dir.after.is_empty() {
        stall(Stall::OverlayStep);
        // If somebody else has changed a name meanwhile, the directory must not get its old time
        // back.
        let has_changed = dir.keeps_time
            && !log.header.backs_up_in_tree
            && names_digest(held).is_ok_and(|names| names != dir.names);
        dir.is_written.then(|| syncing.each(held)).transpose()?;
        Properties { modified: dir.after.modified.filter(|_| !has_changed), ..dir.after.clone() }
            .give(held)?;
    }
    if dir.is_written || !dir.after.is_empty() { syncing.each(held) } else { Ok(()) }
}
