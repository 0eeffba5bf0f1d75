//! Saving files under their own paths in a directory `lightfoot-saved-N`: the backups that a
//! rollback cannot put back, and the user's files that it has to move out of the way.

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
/// A copy has this name until it is complete.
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

/// Makes directories called `lightfoot-saved-N` as they are needed. There is a second only if a
/// path is saved twice.
pub(super) struct Saver {
    parent: SharedFd,
    made: Vec<(Vec<u8>, Fd)>,
    /// Names that must not be used, because the apply's own log has them. A file that was saved
    /// there could be taken for the apply's work, and removed.
    pub(super) reserved: Vec<Vec<u8>>,
}

impl Saver {
    pub(super) fn new(parent: SharedFd) -> Saver {
        Saver { parent, made: Vec::new(), reserved: Vec::new() }
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = PathBuf> {
        self.made.iter().map(|made| to_path(&made.0))
    }

    /// Makes the directories above `path` in a directory of saved files where that path is free.
    /// Returns the innermost.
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

    /// Moves `name` out of `from`, and saves it as `path`.
    pub(super) fn take(&mut self, from: &dyn DiskFile, name: &[u8], path: &[u8]) -> Result<()> {
        let dir = self.room_for(path)?;
        rename_new(from, name, &*dir, last_name(path)).and_then(|()| dir.sync())
    }

    /// Saves the backup of a step as `path`. The backup is removed only once the saved file is on
    /// storage.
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

/// Makes the place for files that the tree cannot take: a directory beside the directory of
/// changes, with `.rescued` added to its name.
#[cfg(target_os = "linux")]
pub(super) fn beside(upper: &std::path::Path) -> Result<(PathBuf, Saver)> {
    let path = upper.with_added_extension("rescued");
    std::os::unix::fs::DirBuilderExt::mode(&mut std::fs::DirBuilder::new(), 0o700)
        .recursive(true)
        .create(&path)?;
    let saver = Saver::new(crate::fs::host::Descriptor::root(&path)?.into());
    Ok((path, saver))
}

/// Saves the backups of every apply beside the directory of changes, when the tree cannot be put
/// back.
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
