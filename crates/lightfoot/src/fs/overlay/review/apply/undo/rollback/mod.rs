//! Taking back a log's steps, the last one first.
//!
//! Each step looks at the tree to see whether it was taken, so a rollback can start from any state,
//! and can be repeated after a crash. It destroys only files that the apply has made and that
//! nobody has changed since. A backup that cannot have its name again is saved.

mod displaced;
mod finish;
mod occupant;

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

pub(crate) use finish::RestoredFile;

use super::locate::locate;
use crate::fs::disk::DiskFile;
use crate::fs::overlay::path::{is_within, last_name, names};
use crate::fs::overlay::review::apply::backup::BackupDirs;
use crate::fs::overlay::review::apply::displace;
use crate::fs::overlay::review::apply::log::{
    Backup, DirId, Log, MovedItem, NewFile, Step, TOP, TreeName, backup_name,
};
use crate::fs::overlay::review::apply::options::Undo;
use crate::fs::overlay::review::apply::protection::Lifted;
use crate::fs::overlay::review::apply::save::{SAVED, Saver};
use crate::fs::overlay::review::apply::tree::{Syncing, TargetTree, rename_new};
use crate::fs::overlay::review::judge::{Conflict, ConflictKind};
use crate::fs::overlay::store::{identity, stat_digest};
use crate::testing::{Stall, stall};
use crate::types::{Attributes, Errno, FileType, RenameMode, Result};
use occupant::{Occupant, OldNames};

pub(super) struct Rollback<'a> {
    log: &'a Log,
    tree: TargetTree,
    apply_dir: &'a dyn DiskFile,
    backups: Option<Rc<BackupDirs>>,
    options: &'a Undo,
    /// Every step is known to have been taken, and none to have been taken back.
    is_whole: bool,
    syncing: Syncing,
    /// The former modes of the directories that were given more permissions for the rollback.
    closed: HashMap<DirId, u32>,
    lifted: Lifted<'a>,
    /// The directories that the rollback has made again.
    remade: HashSet<DirId>,
    /// Where each backup that is a copy has been put back, by the identity of its original. The
    /// file's other names are linked to that.
    restored: HashMap<u64, TreeName>,
    /// It is built when it is first needed.
    originals: Option<OldNames<'a>>,
    pub(super) saver: Saver,
    pub(super) conflicts: Vec<Conflict>,
    /// The paths of the applied files that the user has edited in place.
    pub(super) edited: Vec<Vec<u8>>,
    /// The steps whose backups could be neither put back nor saved.
    pub(super) stranded: Vec<usize>,
    /// A directory that the apply made has to stay, because somebody has put files in it.
    pub(super) has_new_dirs_left: bool,
}

impl<'a> Rollback<'a> {
    pub(super) fn new(
        log: &'a Log,
        mut tree: TargetTree,
        apply_dir: &'a dyn DiskFile,
        options: &'a Undo,
        is_whole: bool,
        has_ended: bool,
    ) -> Result<Rollback<'a>> {
        let (closed, mut saver) =
            (locate(log, &mut tree, !has_ended, true)?, Saver::new(tree.dir(TOP)?));
        let lifted = match Lifted::for_rollback(log, &mut tree) {
            Err(_) if options.force => Lifted::default(),
            lifted => lifted?,
        };
        let in_root = log.dirs.iter().map(|dir| &dir.at).filter(|at| at.dir == TOP);
        saver.reserved = in_root
            .filter(|at| at.name.starts_with(SAVED.as_bytes()))
            .map(|at| at.name.to_vec())
            .collect();
        let backups = BackupDirs::open(apply_dir, Some(tree.root()), &log.header)?
            .filter(|_| log.header.is_ready)
            .map(Rc::new);
        let syncing = Syncing::choose(tree.root(), log.steps.len());
        let (remade, restored, conflicts, edited, stranded) = Default::default();
        Ok(Rollback {
            log,
            tree,
            apply_dir,
            backups,
            options,
            is_whole,
            syncing,
            closed,
            lifted,
            remade,
            restored,
            originals: None,
            saver,
            conflicts,
            edited,
            stranded,
            has_new_dirs_left: false,
        })
    }

    pub(super) fn backups(&self) -> Option<&BackupDirs> {
        self.backups.as_deref()
    }

    /// Takes back every step, and syncs the directories. It stops at the first error. With force,
    /// an error becomes a conflict instead, and the step's backup is saved.
    pub(super) fn reverse_steps(&mut self) -> Result<()> {
        let (log, mut first_error) = (self.log, None);
        for (index, step) in log.steps.iter().enumerate().rev() {
            stall(Stall::OverlayStep);
            match self.reverse(index, step) {
                Ok(()) => {}
                Err(_) if self.options.force => {
                    self.conflict(log.entry(step), ConflictKind::Changed);
                    let saved =
                        step.backup().map(|(at, backup)| self.save_backup(index, at, backup));
                    self.stranded.extend(saved.and_then(Result::err).map(|_| index));
                }
                // An earlier step's name may depend on this one.
                Err(error) => {
                    first_error =
                        Some(self.tree.error_at("cannot put back", log, log.entry(step), error));
                    break;
                }
            }
        }
        first_error.map_or_else(|| self.tree.sync_written(log, self.syncing), Err)
    }

    fn conflict(&mut self, at: &TreeName, kind: ConflictKind) {
        self.conflicts.push(Conflict::new(&self.tree.path(self.log, at), kind));
    }

    fn is_spared(&self, at: &TreeName) -> bool {
        let mut all = self.options.spared.iter().chain(&self.log.header.options.spared).peekable();
        let path = all.peek().map(|_| self.tree.path(self.log, at)).unwrap_or_default();
        all.any(|spared| is_within(&path, spared))
            && !names(&path).any(|name| self.log.header.is_temporary(name))
    }

    fn found(&mut self, at: &TreeName) -> Result<Option<Attributes>> {
        Ok(self.tree.status(at)?.map(|found| found.attributes))
    }

    fn remove_file(&mut self, at: &TreeName) -> Result<()> {
        self.tree.dir(at.dir)?.remove_file(&at.name)
    }

    fn reverse(&mut self, index: usize, step: &Step) -> Result<()> {
        let (log, at) = (self.log, self.log.entry(step));
        self.settle_displaced(index)?;
        match step {
            Step::Put { made, replaces, .. } => {
                self.reverse_put(index, at, made, replaces.as_deref())
            }
            Step::PutDir(dir) => self.remove_new_dir(*dir),
            _ if !log.header.is_ready => Ok(()),
            Step::Move { from, moved_item, replaces, .. } => {
                let can_be_replaced = self.found(from)?.is_none() && !self.has_original(at)?;
                let is_back = self.is_at(*moved_item, from, false)?;
                if !is_back && self.is_at(*moved_item, at, can_be_replaced)? {
                    self.move_back(*moved_item, at, from)?;
                } else if !is_back && self.is_whole {
                    self.conflict(at, ConflictKind::Changed);
                }
                replaces.as_deref().map_or(Ok(()), |backup| self.reverse_removal(index, at, backup))
            }
            Step::Exchange(both) => {
                let ((one, first), (other, second)) = &**both;
                let (has_first, has_second) = (
                    self.is_at(*first, other, self.is_whole)?,
                    self.is_at(*second, one, self.is_whole)?,
                );
                if (has_first || has_second)
                    && self.found(one)?.is_some()
                    && self.found(other)?.is_some()
                {
                    self.tree.rename(one, other, RenameMode::Exchange)?;
                    has_first.then(|| self.tree.moved(*first, one));
                    has_second.then(|| self.tree.moved(*second, other));
                    return Ok(());
                }
                has_first.then(|| self.move_back(*first, other, one)).transpose()?;
                has_second.then(|| self.move_back(*second, one, other)).transpose().map(drop)
            }
            Step::Remove { backup, .. } => self.reverse_removal(index, at, backup),
            Step::RemoveDir(dir) => self.ensure_dir(*dir).map(drop),
            Step::Set { file, change, .. } => {
                let is_it = |found: &Attributes| {
                    identity(found) == file.identity || self.is_whole && !found.file_type.is_dir()
                };
                if self.tree.status(at)?.is_some_and(|found| is_it(&found.attributes)) {
                    let file = self.tree.reach(at)?;
                    change.0.to_restore(&change.1, &*file)?.give(&*file)?;
                }
                Ok(())
            }
        }
    }

    fn move_back(
        &mut self,
        moved_item: MovedItem,
        now: &TreeName,
        before: &TreeName,
    ) -> Result<()> {
        if !self.ensure_dir(before.dir)?
            || self.found(before)?.is_some() && !self.clear(before, ConflictKind::Appeared)?
        {
            return Ok(());
        }
        self.tree
            .rename(now, before, RenameMode::NoReplace)
            .map(|()| self.tree.moved(moved_item, before))
    }

    /// Deals with somebody else's file that is in the way. With force the file is saved, and
    /// otherwise it is a conflict. Returns whether the name is free now.
    fn clear(&mut self, at: &TreeName, kind: ConflictKind) -> Result<bool> {
        if !self.options.force {
            self.conflict(at, kind);
            return Ok(false);
        }
        let is_dir = self.found(at)?.is_some_and(|found| found.file_type.is_dir());
        self.saver.take(&*self.tree.dir(at.dir)?, &at.name, &self.tree.path(self.log, at))?;
        is_dir.then(|| self.tree.vacated(at));
        Ok(true)
    }

    /// Makes a directory again if it has gone, with those above it. Returns false if a file is in the way.
    fn ensure_dir(&mut self, dir: DirId) -> Result<bool> {
        let upwards = std::iter::successors(Some(dir), |&dir| Some(self.log.dir(dir).at.dir));
        let missing: Vec<_> = upwards.take_while(|&dir| !self.tree.has(dir)).collect();
        for dir in missing.into_iter().rev() {
            let at = &self.log.dir(dir).at;
            match self.found(at)? {
                // The apply's own directory has stayed there.
                Some(found) if found.file_type.is_dir() => {}
                Some(_) if !self.clear(at, ConflictKind::Appeared)? => return Ok(false),
                _ => {
                    self.tree.dir(at.dir)?.make(&at.name, FileType::Directory, 0, b"")?;
                    self.remade.insert(dir);
                }
            }
            self.tree.found(dir, at.clone(), 0);
        }
        Ok(true)
    }

    fn remove_new_dir(&mut self, dir: DirId) -> Result<()> {
        let Some(at) = self.tree.place(dir).cloned() else { return Ok(()) };
        let (parent, name) = (self.tree.dir(dir)?.reach(b"..")?, last_name(&at.name));
        match parent.remove_dir(name) {
            // Files that somebody has put in the directory must not stay under a temporary name.
            Err(error) if error == Errno::ENOTEMPTY && self.log.header.is_temporary(name) => {
                self.saver.take(&*parent, name, &self.log.path(&self.log.dir(dir).at))?;
                self.tree.vacated(&at);
            }
            Err(error) if error == Errno::ENOTEMPTY => self.has_new_dirs_left = true,
            removed => removed.map(|()| self.tree.removed(dir))?,
        }
        Ok(())
    }

    fn reverse_put(
        &mut self,
        index: usize,
        at: &TreeName,
        made: &NewFile,
        replaces: Option<&Backup>,
    ) -> Result<()> {
        let (staged, is_ready) = (self.log.staged(index, at), self.log.header.is_ready);
        if (staged != *at || !is_ready)
            && let Some(found) = self.found(&staged)?
        {
            // The staged file is still there, so the step was not taken. If it is a link, it may
            // have become the last name of the user's file, and is then saved.
            match made.is_link && found.nlink == 1 {
                true => self.saver.take(
                    &*self.tree.dir(at.dir)?,
                    &staged.name,
                    &self.tree.path(self.log, at),
                )?,
                false => self.remove_file(&staged)?,
            }
            let was_moved_away = replaces.filter(|backup| !backup.is_held());
            return was_moved_away.map_or(Ok(()), |backup| self.reverse_removal(index, at, backup));
        } else if !is_ready {
            return Ok(());
        }
        let occupant = match self.found(at)? {
            None => Occupant::Nothing,
            Some(found)
                if let Some(backup) = replaces
                    && identity(&found) != made.identity
                    && self.is_original(at, &found, backup)? =>
            {
                Occupant::Original
            }
            // A file of the user's may have the same contents as the one that the apply has made.
            Some(found) if identity(&found) != made.identity && self.has_original(at)? => {
                match replaces {
                    None if self.is_old(at)? => Occupant::Original,
                    _ if made.is_link && self.is_as_made(at, &found, made)? => {
                        Occupant::Ours(stat_digest(&found))
                    }
                    _ => Occupant::Another,
                }
            }
            Some(found) if self.is_as_made(at, &found, made)? => {
                Occupant::Ours(stat_digest(&found))
            }
            Some(found) => {
                self.edited.extend(
                    (identity(&found) == made.identity).then(|| self.tree.path(self.log, at)),
                );
                self.changed_occupant(at, &found)
            }
        };
        match (replaces, occupant) {
            (Some(backup), _) => self.restore(index, at, backup, occupant),
            (None, Occupant::Nothing | Occupant::Original) => Ok(()),
            (None, _) if self.is_spared(at) => Ok(()),
            (None, Occupant::Ours(expected)) => {
                let (dir, part) = (self.tree.dir(at.dir)?, self.log.header.part(index, at.dir));
                match displace::remove(&*dir, &at.name, &part.name, expected)? {
                    true => Ok(()),
                    false => self.save_displaced(&*dir, &part.name, at),
                }
            }
            // An earlier rollback may have put back what had this name before.
            (None, Occupant::Another) if self.is_old(at)? => Ok(()),
            (None, Occupant::Another) => self.clear(at, ConflictKind::Changed).map(drop),
        }
    }

    fn reverse_removal(&mut self, index: usize, at: &TreeName, backup: &Backup) -> Result<()> {
        let occupant = match self.found(at)? {
            None => Occupant::Nothing,
            Some(found) if self.is_original(at, &found, backup)? => Occupant::Original,
            Some(found) => self.changed_occupant(at, &found),
        };
        self.restore(index, at, backup, occupant)
    }

    fn has_backup(&self, index: usize, backup: &Backup) -> Result<bool> {
        self.backups.as_ref().map_or(Ok(false), |backups| {
            Ok(backups.dir(backup).status_of(&backup_name(index))?.is_some())
        })
    }

    fn save_backup(&mut self, index: usize, at: &TreeName, backup: &Backup) -> Result<()> {
        let has_backup = self.has_backup(index, backup)?;
        let path = self.tree.path(self.log, at);
        self.backups
            .as_ref()
            .filter(|_| has_backup)
            .map_or(Ok(()), |backups| self.saver.save_backup(backups, index, backup, &path))
    }

    /// Puts a step's backup back at `at`, where `occupant` is now. If that name cannot be had, the
    /// backup is saved.
    fn restore(
        &mut self,
        index: usize,
        at: &TreeName,
        backup: &Backup,
        occupant: Occupant,
    ) -> Result<()> {
        if occupant == Occupant::Original {
            self.restored.extend(backup.copy.as_ref().map(|_| (backup.file.identity, at.clone())));
            return Ok(());
        } else if occupant == Occupant::Another && self.is_spared(at) {
            return Ok(());
        } else if !self.has_backup(index, backup)? {
            // The backup has been saved already, or somebody has removed it.
            (backup.is_held() || matches!(occupant, Occupant::Ours(_)))
                .then(|| self.conflict(at, ConflictKind::Changed));
            return Ok(());
        } else if !self.ensure_dir(at.dir)?
            || occupant == Occupant::Another && !self.clear(at, ConflictKind::Changed)?
        {
            return self.save_backup(index, at, backup);
        }
        let (dir, backups) = (self.tree.dir(at.dir)?, self.backups.clone().ok_or(Errno::ENOENT)?);
        // Returns false if somebody's file has been displaced to `name`.
        let put = |from: &dyn DiskFile, name: &[u8]| match occupant {
            Occupant::Ours(expected) => {
                displace::replace((from, name), (&*dir, &at.name), expected)
            }
            _ => rename_new(from, name, &*dir, &at.name).map(|()| true),
        };
        let (from, name) = (backups.dir(backup), backup_name(index));
        match if backup.copy.is_none() { put(from, &name) } else { Err(Errno::EXDEV.into()) } {
            // A copy cannot be renamed into place, and nor can a link if the tree has moved to
            // another disk.
            Err(error) if error == Errno::EXDEV => {}
            Ok(false) => return self.save_displaced(from, &name, at),
            moved => return moved.map(drop),
        }
        let part = self.log.header.part(index, at.dir);
        let is_linked = self
            .restored
            .get(&backup.file.identity)
            .is_some_and(|first| self.tree.link(first, &part).is_ok());
        // After a power cut, an empty file must not have taken the place of a whole one.
        let syncing =
            if matches!(occupant, Occupant::Ours(_)) { Syncing::EachFile } else { self.syncing };
        let copy = || {
            let (source, properties) = backups.source(index, backup)?;
            let (copy, _) = source.copy_to(&*dir, &part.name, &mut |_| Ok(()))?;
            properties.give(&*copy)?;
            source.file_type.is_file().then(|| syncing.each(&*copy)).transpose().map(drop)
        };
        stall(Stall::OverlayStep);
        let was_ours = if is_linked { Ok(()) } else { copy() }
            .and_then(|()| put(&*dir, &part.name))
            .inspect_err(|_| drop(self.settle_part(index)))?;
        self.restored.insert(backup.file.identity, at.clone());
        if was_ours { Ok(()) } else { self.save_displaced(&*dir, &part.name, at) }
    }
}
