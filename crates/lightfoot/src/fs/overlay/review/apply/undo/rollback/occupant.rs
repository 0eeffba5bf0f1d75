//! Telling whose file is at a name: the apply's, the one from before the apply, or somebody else's.

use std::collections::{HashMap, HashSet};

use super::Rollback;
use crate::fs::disk::{DiskFile, ignoring};
use crate::fs::overlay::review::apply::copy::CopySource;
use crate::fs::overlay::review::apply::log::{Backup, MovedItem, NewFile, OldFile, Step, TreeName};
use crate::fs::overlay::store::{Fingerprint, identity, stat_digest};
use crate::types::{Attributes, Errno, Result};

/// What is at a name that a step has filled or emptied.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Occupant {
    Nothing,
    /// The file that the apply put there, unchanged, with its `stat_digest`.
    Ours(u64),
    /// The file from before the apply.
    Original,
    /// A file that somebody else has put there or edited.
    Another,
}

/// The files and directories that the log knows from before the apply.
pub(super) struct OldNames<'a> {
    identities: HashSet<u64>,
    /// The file that each name had, or `None` for a directory.
    by_name: HashMap<&'a TreeName, Option<OldFile>>,
}

impl<'a> Rollback<'a> {
    /// Whether the item that a step moves is at `at`. With `can_be_replaced`, any file there
    /// counts, since an editor may have saved the moved file by rename.
    pub(super) fn is_at(
        &mut self,
        moved_item: MovedItem,
        at: &TreeName,
        can_be_replaced: bool,
    ) -> Result<bool> {
        Ok(match moved_item {
            MovedItem::Dir(dir) => self.tree.place(dir) == Some(at),
            MovedItem::File(file) => self.found(at)?.is_some_and(|found| {
                identity(&found) == file.identity || can_be_replaced && !found.file_type.is_dir()
            }),
        })
    }

    /// Whether `found` is the file that the apply staged, unchanged, so that removing it loses
    /// nothing.
    pub(super) fn is_as_made(
        &mut self,
        at: &TreeName,
        found: &Attributes,
        made: &NewFile,
    ) -> Result<bool> {
        matches_made(&*self.tree.dir(at.dir)?, &at.name, found, made)
    }

    /// Whether any file from before the apply is at this name.
    pub(super) fn has_original(&mut self, at: &TreeName) -> Result<bool> {
        // Without a time of birth, a new file may have the identity of one that has been removed.
        let found = self.found(at)?.filter(|found| found.created.is_some());
        Ok(found.is_some_and(|found| self.originals().identities.contains(&identity(&found)))
            || self.is_old(at)?)
    }

    /// Whether the name still has, or has again, what it had before the apply.
    pub(super) fn is_old(&mut self, at: &TreeName) -> Result<bool> {
        let Some(found) = self.found(at)?.filter(|_| !self.is_whole) else { return Ok(false) };
        let is_it = |known: OldFile| {
            known.identity == identity(&found) || known.stat_digest == stat_digest(&found)
        };
        Ok(self
            .originals()
            .by_name
            .get(at)
            .is_some_and(|known| known.map_or(found.file_type.is_dir(), is_it)))
    }

    /// Whether `found` is the file that was backed up, or a copy of it that an earlier rollback has
    /// put back.
    pub(super) fn is_original(
        &mut self,
        at: &TreeName,
        found: &Attributes,
        backup: &Backup,
    ) -> Result<bool> {
        // If the backup is a copy, the file's inode number may have gone to another file.
        let is_same = identity(found) == backup.file.identity;
        match &backup.copy {
            Some(_) if is_same && found.created.is_some() => Ok(true),
            Some(copy)
                if (is_same || !self.is_whole) && stat_digest(found) == backup.file.stat_digest =>
            {
                Ok(CopySource::at(&*self.tree.dir(at.dir)?, &at.name, found)?.digest()?
                    == copy.contents)
            }
            copy => Ok(is_same && copy.is_none()),
        }
    }

    /// Classifies a file that is not as the apply left it. It is somebody else's, unless the caller
    /// has asked for that path to be overwritten.
    pub(super) fn changed_occupant(&self, at: &TreeName, found: &Attributes) -> Occupant {
        let overwritten = &self.options.overwritten;
        let is_ours = !overwritten.is_empty()
            && !found.file_type.is_dir()
            && overwritten.contains(&self.tree.path(self.log, at));
        if is_ours { Occupant::Ours(stat_digest(found)) } else { Occupant::Another }
    }

    fn originals(&mut self) -> &OldNames<'a> {
        let log = self.log;
        self.originals.get_or_insert_with(|| {
            let files = || log.steps.iter().flat_map(Step::originals);
            let dirs = log.dirs.iter().filter(|dir| !dir.is_new).map(|dir| (&dir.at, None));
            let mut by_name = HashMap::new();
            for (at, known) in files().map(|(at, known)| (at, Some(known))).chain(dirs) {
                by_name.entry(at).or_insert(known);
            }
            OldNames { identities: files().map(|file| file.1.identity).collect(), by_name }
        })
    }
}

/// As [`Rollback::is_as_made`], for a file in any directory.
pub(super) fn matches_made(
    dir: &dyn DiskFile,
    name: &[u8],
    found: &Attributes,
    made: &NewFile,
) -> Result<bool> {
    if found.file_type.is_dir() {
        Ok(false)
    } else if made.is_link {
        // A link must not be removed if it is the file's last name, unless the old name has a
        // backup.
        let is_linked = (identity(found) == made.identity || stat_digest(found) == made.digest)
            && found.nlink > 1;
        Ok(if made.is_move { stat_digest(found) == made.digest } else { is_linked })
    } else {
        let contents =
            ignoring(CopySource::at(dir, name, found)?.digest().map(Some), &[Errno::EBUSY])?;
        let now = NewFile::copy(&*dir.reach(name)?, contents.unwrap_or_default())?;
        // It may have been written while it was read.
        let is_at_rest = dir
            .status_of(name)?
            .is_some_and(|now| Fingerprint::timed(&now.attributes) == Fingerprint::timed(found));
        Ok(is_at_rest
            && now.digest == made.digest
            && (now.identity != made.identity || now.extras == made.extras))
    }
}
