//! Saving the files that an undo cannot put back, or has to take away, under their own paths.

use std::path::PathBuf;

use super::backup::BackupDirs;
#[cfg(target_os = "linux")]
use super::backup::is_empty;
#[cfg(target_os = "linux")]
use super::log::Log;
use super::log::{Backup, backup_name};
use super::tree::{SharedFd, rename_new};
use crate::fs::disk::{DiskFile, Fd};
use crate::fs::overlay::path::{last_name, names, to_path};
#[cfg(target_os = "linux")]
use crate::fs::overlay::store::UpperDir;
use crate::types::{Errno, FileType, RenameMode, Result};

pub(super) const SAVED: &str = "lightfoot-saved-";
/// A copy has this name until it is whole.
const PART: &[u8] = b".lightfoot-part";

/// The first name for a directory of saved files that `is_taken` does not pick.
pub(super) fn saved_name(mut is_taken: impl FnMut(&[u8]) -> Result<bool>) -> Result<Vec<u8>> {
    let mut number = 0;
    loop {
        number += 1;
        let name = format!("{SAVED}{number}").into_bytes();
        if !is_taken(&name)? {
            return Ok(name);
        }
    }
}

/// New directories called `lightfoot-saved-N`. There is a second only if a path is saved twice.
pub(super) struct Saver {
    parent: SharedFd,
    made: Vec<(Vec<u8>, Fd)>,
    /// The apply's own. What is saved there could be taken for its work, and removed.
    pub(super) reserved: Vec<Vec<u8>>,
}

impl Saver {
    pub(super) fn new(parent: SharedFd) -> Saver {
        Saver { parent, made: Vec::new(), reserved: Vec::new() }
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = PathBuf> {
        self.made.iter().map(|made| to_path(&made.0))
    }

    /// The directory in which the last name of `path` is free.
    fn room_for(&mut self, path: &[u8]) -> Result<Fd> {
        let down = |top: &dyn DiskFile| -> Result<_> {
            let (mut dir, mut names) = (top.reach(b".")?, names(path).peekable());
            while let Some(name) = names.next() {
                match dir.status_of(name)? {
                    None if names.peek().is_none() => return Ok(Some(dir)),
                    None => {
                        dir.make(name, FileType::Directory, 0, b"").and_then(|()| dir.sync())?
                    }
                    Some(found) if found.attributes.file_type.is_dir() => {}
                    Some(_) => break,
                }
                dir = dir.reach(name)?;
            }
            Ok(None)
        };
        for (_, top) in &self.made {
            if let Some(dir) = down(&**top)? {
                return Ok(dir);
            }
        }
        let name = saved_name(|name| {
            Ok(self.reserved.iter().any(|own| own == name)
                || self.parent.status_of(name)?.is_some())
        })?;
        let top = self.parent.reach_or_make(&name)?;
        self.parent.sync()?;
        Ok(down(&*self.made.push_mut((name, top)).1)?.ok_or(Errno::EINVAL)?)
    }

    /// Moves the last name of `path` out of `from`.
    pub(super) fn take(&mut self, from: &dyn DiskFile, name: &[u8], path: &[u8]) -> Result<()> {
        let dir = self.room_for(path)?;
        rename_new(from, name, &*dir, last_name(path)).and_then(|()| dir.sync())
    }

    pub(super) fn save_backup(
        &mut self,
        backups: &BackupDirs,
        step: usize,
        backup: &Backup,
        path: &[u8],
    ) -> Result<()> {
        if backup.copy.is_none() && self.take(backups.dir(backup), &backup_name(step), path).is_ok()
        {
            return Ok(());
        }
        let (dir, (source, properties)) = (self.room_for(path)?, backups.source(step, backup)?);
        let copy = || {
            let (copy, _) = source.copy_to(&*dir, PART, &mut |_| Ok(()))?;
            properties.give(&*copy)?;
            source.file_type.is_file().then(|| copy.sync()).transpose()?;
            dir.rename(PART, &*dir, last_name(path), RenameMode::Replace)
        };
        copy().inspect_err(|_| drop(dir.remove_file(PART)))?;
        dir.sync().and_then(|()| backups.dir(backup).remove_file(&backup_name(step)))
    }
}

/// Where files are saved if the tree cannot have them: beside a directory of changes.
#[cfg(target_os = "linux")]
pub(super) fn beside(upper: &std::path::Path) -> Result<(PathBuf, Saver)> {
    let path = upper.with_added_extension("rescued");
    std::os::unix::fs::DirBuilderExt::mode(&mut std::fs::DirBuilder::new(), 0o700)
        .recursive(true)
        .create(&path)?;
    let saver = Saver::new(crate::fs::host::Descriptor::root(&path)?.into());
    Ok((path, saver))
}

/// Saves all that the applies have kept, when the tree cannot be put back.
#[cfg(target_os = "linux")]
pub(crate) fn rescue(directory: &UpperDir) -> Result<()> {
    let (applies, mut saver) = (directory.applies_dir()?, None);
    for (name, _) in applies.names()? {
        let apply_dir = applies.reach(&name)?;
        if is_empty(&*apply_dir) {
            continue;
        }
        let saver = match &mut saver {
            Some(saver) => saver,
            none => none.insert(beside(directory.path())?.1),
        };
        let Ok(log) = Log::read(&*apply_dir) else {
            saver.take(&*applies, &name, &name)?;
            continue;
        };
        let Some(backups) = BackupDirs::open(&*apply_dir, None, &log.header)? else { continue };
        for (index, step) in log.steps.iter().enumerate() {
            if let Some((at, backup)) = step.backup()
                && backups.dir(backup).status_of(&backup_name(index))?.is_some()
            {
                saver.save_backup(&backups, index, backup, &log.path(at))?;
            }
        }
    }
    Ok(())
}
