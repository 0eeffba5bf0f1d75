//! Backing up the files that an apply will replace or remove, before any step is taken.
//!
//! A backup is a hard link in the store where that is possible. If the store is on another mount,
//! it is a copy. If the file cannot be linked at all, its step moves it to the store instead.

use std::collections::{HashMap, HashSet};

use super::copy::{Contents, CopySource, OnProgress};
use super::log::{
    Backup, BackupCopy, Header, Log, Step, TOP, TreeName, backup_dir_name, backup_name,
};
use super::stage::CANNOT_LINK;
use super::tree::{Syncing, TargetTree, changed_meanwhile, each_below};
use crate::fs::disk::{DiskFile, Fd, Properties, ignoring};
use crate::fs::overlay::path::names;
use crate::fs::overlay::store::{Fingerprint, identity};
use crate::testing::{Stall, stall};
use crate::types::{Errno, FileType, Result};

const BACKUPS: &[u8] = b"kept";

/// The directories that hold an apply's backups, each of which is named by the index of its step.
pub(super) struct BackupDirs {
    /// For the files themselves, linked or moved. It is in the store, unless the log's header says
    /// that it is in the tree.
    pub(super) files: Fd,
    /// For copies. It is always in the store.
    pub(super) copies: Fd,
}

/// Whether an apply's directory in the store has no backups.
#[cfg(target_os = "linux")]
pub(super) fn is_empty(apply_dir: &dyn DiskFile) -> bool {
    apply_dir
        .reach(BACKUPS)
        .and_then(|backup| backup.names())
        .map_or_else(|error| error == Errno::ENOENT, |names| names.is_empty())
}

impl BackupDirs {
    /// `apply_dir` is the apply's directory in the store.
    pub(super) fn make(
        apply_dir: &dyn DiskFile,
        root: &dyn DiskFile,
        header: &Header,
    ) -> Result<BackupDirs> {
        let copies = apply_dir.reach_or_make(BACKUPS)?;
        if !header.backs_up_in_tree {
            return Ok(BackupDirs { files: apply_dir.reach(BACKUPS)?, copies });
        }
        let files = root.reach_or_make(&backup_dir_name(header.id))?;
        // Without this, `git clean` would remove the backups.
        files.create(b".gitignore")?.write_all_at(b"*\n", 0)?;
        Ok(BackupDirs { files, copies })
    }

    /// Opens the directories of an earlier apply. `None` if they were never made, or have been
    /// removed.
    pub(super) fn open(
        apply_dir: &dyn DiskFile,
        root: Option<&dyn DiskFile>,
        header: &Header,
    ) -> Result<Option<BackupDirs>> {
        let in_tree = root
            .filter(|_| header.backs_up_in_tree)
            .and_then(|root| root.reach(&backup_dir_name(header.id)).ok());
        let open = || {
            Ok(Some(BackupDirs {
                files: in_tree.map_or_else(|| apply_dir.reach(BACKUPS), Ok)?,
                copies: apply_dir.reach(BACKUPS)?,
            }))
        };
        ignoring(open(), &[Errno::ENOENT])
    }

    pub(super) fn remove(
        apply_dir: &dyn DiskFile,
        root: &dyn DiskFile,
        header: &Header,
    ) -> Result<()> {
        header
            .backs_up_in_tree
            .then(|| root.remove_all(&backup_dir_name(header.id)))
            .transpose()?;
        apply_dir.remove_all(BACKUPS)
    }

    pub(super) fn dir(&self, backup: &Backup) -> &dyn DiskFile {
        if backup.copy.is_some() { &*self.copies } else { &*self.files }
    }

    /// The contents and attributes with which to restore the backup of a step. EUCLEAN if it is a
    /// copy that no longer matches its digest.
    pub(super) fn source(
        &self,
        step: usize,
        backup: &Backup,
    ) -> Result<(CopySource<'static>, Properties)> {
        let (dir, name) = (self.dir(backup), backup_name(step));
        let file = dir.reach(&name)?;
        let like = file.status()?.attributes;
        let mut source = CopySource::at(dir, &name, &like)?;
        let Some(copy) = &backup.copy else { return Ok((source, Properties::of(&*file, &like)?)) };
        if source.digest()? != copy.contents {
            return Err(crate::Error::with_reason(
                Errno::EUCLEAN,
                "the copy that was kept of it is damaged",
            ));
        } else if !copy.file_type.is_file() && !copy.file_type.is_symlink() {
            source = CopySource {
                file_type: copy.file_type,
                rdev: copy.rdev,
                contents: Contents::Bytes(Vec::new().into()),
            };
        }
        Ok((source, copy.properties.clone()))
    }

    /// Backs up the old file of every step, and notes in the log how.
    ///
    /// `is_lasting` says that the backups stay after the apply, for an undo. A file that keeps
    /// another name in the tree is then copied, since a link would raise the link count that the
    /// user sees.
    pub(super) fn back_up_all(
        &self,
        log: &mut Log,
        tree: &mut TargetTree,
        is_lasting: bool,
        syncing: Syncing,
        tick: OnProgress,
    ) -> Result<()> {
        // Nor could a link be removed from the store, once the file is immutable.
        let staying = if is_lasting || !log.imposed.is_empty() {
            with_other_names(log, tree)?
        } else {
            HashMap::new()
        };
        let mut copied = HashMap::new();
        for step in 0..log.steps.len() {
            let Some((at, backup)) = log.steps[step].backup_mut() else { continue };
            stall(Stall::OverlayStep);
            let (at, other_name) = (at.clone(), staying.get(&backup.file.identity));
            let mut link = || tree.dir(at.dir)?.link(&at.name, &*self.files, &backup_name(step));
            let result = match if other_name.is_some() { Err(Errno::EXDEV.into()) } else { link() }
            {
                Err(error) if error == Errno::EXDEV => {
                    let copy = self.copy(tree, &at, (step, backup), &mut copied, syncing, tick);
                    copy.map(|copy| {
                        let other_name = other_name.cloned().or(copy.other_name);
                        backup.copy = Some(Box::new(BackupCopy { other_name, ..copy }));
                    })
                }
                // The step will move the file itself.
                Err(error) if CANNOT_LINK.contains(&error.errno()) => Ok(()),
                linked => linked.map(|()| backup.is_linked = true),
            };
            let what = || format!("cannot keep, {}, the file", self.copies.disk());
            result
                .and_then(|()| tick(0))
                .map_err(|error| tree.error_at(&what(), log, &at, error))?;
        }
        Ok(())
    }

    /// Copies one file to the store. `copied` has the step and the digest of each file with several
    /// names that has been copied already, so that its other backups are links to that copy.
    fn copy(
        &self,
        tree: &mut TargetTree,
        at: &TreeName,
        (step, backup): (usize, &Backup),
        copied: &mut HashMap<u64, (usize, u64)>,
        syncing: Syncing,
        tick: OnProgress,
    ) -> Result<BackupCopy> {
        let (dir, name) = (tree.dir(at.dir)?, backup_name(step));
        let file = dir.reach(&at.name)?;
        let like = Some(file.status()?.attributes)
            .filter(|like| Fingerprint::bare(like).fields == backup.file.fields);
        let like = like.ok_or_else(changed_meanwhile)?;
        let properties = Properties::of(&*file, &like)?;
        let earlier = copied
            .get(&backup.file.identity)
            .filter(|first| self.copies.link(&backup_name(first.0), &*self.copies, &name).is_ok());
        let contents = match earlier {
            Some(first) => first.1,
            None => {
                let mut source = CopySource::at(&*dir, &at.name, &like)?;
                if !like.file_type.is_symlink() {
                    source.file_type = FileType::File;
                }
                let (copy, contents) = source.copy_to(&*self.copies, &name, tick)?;
                (source.file_type.is_file() && syncing == Syncing::EachFile)
                    .then(|| copy.sync())
                    .transpose()?;
                copied.extend((like.nlink > 1).then_some((backup.file.identity, (step, contents))));
                contents
            }
        };
        Ok(BackupCopy {
            file_type: like.file_type,
            rdev: like.rdev,
            properties,
            contents,
            other_name: (like.nlink > 1).then(Vec::new),
        })
    }
}

/// The files that lose a name in the apply but keep another in the tree: the identity of each, with
/// the path of a name that stays.
fn with_other_names(log: &Log, tree: &mut TargetTree) -> Result<HashMap<u64, Vec<u8>>> {
    let mut lost = HashMap::<_, (HashSet<_>, u32)>::new();
    for (at, backup) in log.steps.iter().filter_map(Step::backup) {
        if let Some(found) = tree.status(at)?.filter(|found| found.attributes.nlink > 1) {
            lost.entry(backup.file.identity)
                .or_insert((HashSet::new(), found.attributes.nlink))
                .0
                .insert(log.path(at));
        }
    }
    lost.retain(|_, (paths, count)| paths.len() < *count as usize);
    let mut others = HashMap::new();
    if !lost.is_empty() {
        each_below(tree.dir(TOP)?, |_, path, file| {
            if lost.get(&identity(file)).is_some_and(|lost| !lost.0.contains(path)) {
                let other = others.entry(identity(file)).or_default();
                (!names(path).any(|name| log.header.is_temporary(name)))
                    .then(|| *other = path.to_vec());
            }
        });
    }
    Ok(others)
}
