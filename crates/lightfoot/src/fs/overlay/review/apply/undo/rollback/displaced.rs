//! Dealing with a file that was [displaced](crate::fs::overlay::review::apply::displace) and not
//! removed, because it was not the expected one or because the process was killed.
//!
//! A step displaces a file to its staged name. A rollback displaces one to the name that the backup
//! came from: its place among the backups, or the step's *part* name if it was copied back.

use super::Rollback;
use super::occupant::matches_made;
use crate::fs::disk::DiskFile;
use crate::fs::overlay::review::apply::log::{NewFile, Step, TreeName, backup_name};
use crate::fs::overlay::review::judge::ConflictKind;
use crate::fs::overlay::store::{Fingerprint, identity, stat_digest};
use crate::types::{Attributes, RenameMode, Result};

fn made_by(step: &Step) -> Option<&NewFile> {
    if let Step::Put { made, .. } = step { Some(made) } else { None }
}

/// Whether `name` in `dir` is the file that `step` made, unchanged.
fn is_ours(step: &Step, dir: &dyn DiskFile, name: &[u8], found: &Attributes) -> Result<bool> {
    made_by(step).map_or(Ok(false), |made| matches_made(dir, name, found, made))
}

impl Rollback<'_> {
    /// Removes, puts back or saves whatever has been displaced for a step, so that the step can be
    /// taken back as usual.
    pub(super) fn settle_displaced(&mut self, index: usize) -> Result<()> {
        let step = &self.log.steps[index];
        let displaces = made_by(step).is_some() || step.backup().is_some();
        if displaces && self.log.header.is_ready && !self.is_whole {
            self.settle_part(index)?;
            self.settle_backup(index)?;
            self.settle_staged(index)?;
        }
        Ok(())
    }

    /// Afterwards the step's part name is free.
    pub(super) fn settle_part(&mut self, index: usize) -> Result<()> {
        let step = &self.log.steps[index];
        let at = self.log.entry(step);
        let part = self.log.header.part(index, at.dir);
        let Some(found) = self.found(&part)? else { return Ok(()) };
        // Until the old file has its name again, this is a copy of the backup, or the start of one.
        let is_copy = match (step.backup(), self.found(at)?) {
            (None, _) => false,
            (Some(_), None) => true,
            (Some((_, backup)), Some(now)) => {
                stat_digest(&found) == backup.file.stat_digest
                    || !self.is_original(at, &now, backup)?
            }
        };
        let dir = self.tree.dir(at.dir)?;
        match is_copy || is_ours(step, &*dir, &part.name, &found)? {
            true => dir.remove_file(&part.name),
            false => self.save_displaced(&*dir, &part.name, at),
        }
    }

    /// Afterwards no other file passes for the step's backup.
    fn settle_backup(&mut self, index: usize) -> Result<()> {
        let (step, name) = (&self.log.steps[index], backup_name(index));
        let (Some((at, backup)), Some(backups)) = (step.backup(), self.backups.clone()) else {
            return Ok(());
        };
        let Some(found) = backups.files.status_of(&name)?.map(|found| found.attributes) else {
            return Ok(());
        };
        let is_backup = backup.copy.is_some()
            || identity(&found) == backup.file.identity
            || stat_digest(&found) == backup.file.stat_digest;
        if is_backup {
            Ok(())
        } else if is_ours(step, &*backups.files, &name, &found)? {
            backups.files.remove_file(&name)
        } else if let Some(now) = self.found(at)?
            && self.is_original(at, &now, backup)?
        {
            self.save_displaced(&*backups.files, &name, at)
        } else {
            // The step has moved this file here in the old one's stead, so it is what goes back.
            Ok(())
        }
    }

    /// Afterwards the step's staged name has the staged file or nothing.
    fn settle_staged(&mut self, index: usize) -> Result<()> {
        let step = &self.log.steps[index];
        let at = self.log.entry(step);
        let aside = self.log.aside(index, at);
        let Some(found) = self.found(&aside)? else { return Ok(()) };
        let dir = self.tree.dir(at.dir)?;
        if made_by(step).is_some_and(|made| made.identity == identity(&found)) {
            return Ok(());
        } else if let Some((_, backup)) = step.backup()
            && Fingerprint::bare(&found).fields == backup.file.fields
            && self.has_backup(index, backup)?
        {
            return dir.remove_file(&aside.name);
        } else if is_ours(step, &*dir, &aside.name, &found)? {
            // The tree has been copied, so the staged file has another identity.
            return Ok(());
        }
        match self.found(at)? {
            None => return self.tree.rename(&aside, at, RenameMode::NoReplace),
            Some(ours) if is_ours(step, &*dir, &at.name, &ours)? => {
                self.tree.rename(&aside, at, RenameMode::Exchange)?;
                if self.found(&aside)?.is_none_or(|now| stat_digest(&now) == stat_digest(&ours)) {
                    return Ok(());
                }
            }
            Some(_) => {}
        }
        self.save_displaced(&*dir, &aside.name, at)
    }

    /// Saves somebody's file that was at `at`, and is now `name` in `dir`.
    pub(super) fn save_displaced(
        &mut self,
        dir: &dyn DiskFile,
        name: &[u8],
        at: &TreeName,
    ) -> Result<()> {
        self.conflict(at, ConflictKind::Changed);
        self.saver.take(dir, name, &self.tree.path(self.log, at))
    }
}
