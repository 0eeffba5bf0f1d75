//! Telling whose file a name has: the apply's, the one from before it, or somebody else's.

use std::collections::{HashMap, HashSet};

use super::Rollback;
use crate::fs::disk::ignoring;
use crate::fs::overlay::review::apply::copy::CopySource;
use crate::fs::overlay::review::apply::log::{Backup, MovedItem, NewFile, OldFile, Step, TreeName};
use crate::fs::overlay::store::{Fingerprint, identity, stat_digest};
use crate::types::{Attributes, Errno, Result};

/// What is at a name that a step has filled or emptied.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Occupant {
    Nothing,
    /// What the apply has put there, unchanged.
    Ours,
    Original,
    Another,
}

pub(super) struct OldNames<'a> {
    identities: HashSet<u64>,
    /// What each name had: a file, or else a directory.
    by_name: HashMap<&'a TreeName, Option<OldFile>>,
}

impl<'a> Rollback<'a> {
    /// A file that an editor has replaced is still the one that was moved, if `can_be_replaced`.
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

    pub(super) fn is_as_made(
        &mut self,
        at: &TreeName,
        found: &Attributes,
        made: &NewFile,
    ) -> Result<bool> {
        if found.file_type.is_dir() {
            Ok(false)
        } else if made.is_link {
            // Unless its old name is kept, it must not lose its last one.
            let is_linked = (identity(found) == made.identity || stat_digest(found) == made.digest)
                && found.nlink > 1;
            Ok(if made.is_move { stat_digest(found) == made.digest } else { is_linked })
        } else {
            let dir = self.tree.dir(at.dir)?;
            let contents = ignoring(
                CopySource::at(&*dir, &at.name, found)?.digest().map(Some),
                &[Errno::EBUSY],
            )?;
            let now = NewFile::copy(&*dir.reach(&at.name)?, contents.unwrap_or_default())?;
            // It may have been written while it was read.
            let is_at_rest = self
                .found(at)?
                .is_some_and(|now| Fingerprint::timed(&now) == Fingerprint::timed(found));
            Ok(is_at_rest
                && now.digest == made.digest
                && (now.identity != made.identity || now.extras == made.extras))
        }
    }

    /// Whether the name has any file from before the apply.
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

    /// Or a copy of it, which an earlier rollback has put back.
    pub(super) fn is_original(
        &mut self,
        at: &TreeName,
        found: &Attributes,
        backup: &Backup,
    ) -> Result<bool> {
        // If only a copy is kept, its inode number may have gone to another file.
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

    /// For a file that is not as the apply has left it.
    pub(super) fn changed_occupant(&self, at: &TreeName, found: &Attributes) -> Occupant {
        let overwritten = &self.options.overwritten;
        let is_ours = !overwritten.is_empty()
            && !found.file_type.is_dir()
            && overwritten.contains(&self.tree.path(self.log, at));
        if is_ours { Occupant::Ours } else { Occupant::Another }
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
