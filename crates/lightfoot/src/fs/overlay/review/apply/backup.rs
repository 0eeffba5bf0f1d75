//! Keeping what an apply replaces or removes, before any step is taken.
//!
//! Where the store can have the file itself, it gets a link to it. Otherwise it gets a copy.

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

/// The directories that an apply keeps files in.
pub(super) struct BackupDirs {
    /// For links.
    pub(super) files: Fd,
    pub(super) copies: Fd,
}

/// Whether an apply's directory in the store has no file of the tree's.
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
        // Or `git clean` would remove them.
        files.create(b".gitignore")?.write_all_at(b"*\n", 0)?;
        Ok(BackupDirs { files, copies })
    }

    /// `None` if nothing is kept.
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

    /// What the file of a step is made from again, and the attributes that it then gets.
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

    /// With `is_lasting`, the files stay after the apply. One that still has a name in the tree then must
    /// not show one more, so it is copied.
    pub(super) fn back_up_all(
        &self,
        log: &mut Log,
        tree: &mut TargetTree,
        is_lasting: bool,
        syncing: Syncing,
        tick: OnProgress,
    ) -> Result<()> {
        let staying = if is_lasting { with_other_names(log, tree)? } else { HashMap::new() };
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
                // It is moved when its turn comes.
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

    /// `copied` has the step and the digest of each file with several names.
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

/// The identities of the files that lose a name and have another in the tree, each with such a path.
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
