//! Dealing with a file that a step has [displaced](crate::fs::overlay::review::apply::displace) and
//! not removed, because it was not the expected one or because the process was killed.

use super::Rollback;
use crate::fs::disk::DiskFile;
use crate::fs::overlay::review::apply::log::{Step, TreeName};
use crate::fs::overlay::review::judge::ConflictKind;
use crate::fs::overlay::store::{Fingerprint, identity, stat_digest};
use crate::types::{RenameMode, Result};

impl Rollback<'_> {
    /// Afterwards the step's temporary name has the staged file or nothing, and the step can be taken
    /// back as usual.
    pub(super) fn settle_displaced(&mut self, index: usize, step: &Step) -> Result<()> {
        let made = if let Step::Put { made, .. } = step { Some(made) } else { None };
        let backup = step.backup().map(|(_, backup)| backup);
        if self.is_whole || !self.log.header.is_ready || made.is_none() && backup.is_none() {
            return Ok(());
        }
        let at = self.log.entry(step);
        let aside = self.log.aside(index, at);
        let Some(found) = self.found(&aside)? else { return Ok(()) };
        let staged = made.filter(|_| self.log.staged(index, at) == aside);
        if staged.is_some_and(|made| made.identity == identity(&found)) {
            return Ok(());
        } else if let Some(backup) = backup
            && Fingerprint::bare(&found).fields == backup.file.fields
            && self.has_backup(index, backup)?
        {
            return self.remove_file(&aside);
        } else if let Some(made) = staged
            && self.is_as_made(&aside, &found, made)?
        {
            // The tree has been copied, so the staged file has another identity.
            return Ok(());
        }
        match (self.found(at)?, staged) {
            (None, _) => return self.tree.rename(&aside, at, RenameMode::NoReplace),
            (Some(ours), Some(made)) if self.is_as_made(at, &ours, made)? => {
                self.tree.rename(&aside, at, RenameMode::Exchange)?;
                if self.found(&aside)?.is_none_or(|now| stat_digest(&now) == stat_digest(&ours)) {
                    return Ok(());
                }
            }
            _ => {}
        }
        let dir = self.tree.dir(at.dir)?;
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
