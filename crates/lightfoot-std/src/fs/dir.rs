//! Listing and making directories.

use std::ffi::OsString;
use std::os::unix::fs::{DirBuilderExt, DirEntryExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use lightfoot::{Errno, Handle, OpenFlags, Task};

use super::{FileType, Metadata, Side};
use crate::entered::task;

/// As [`std::fs::ReadDir`].
pub struct ReadDir(Side<std::fs::ReadDir, (lightfoot::ReadDir, Arc<Listed>)>);

/// As [`std::fs::DirEntry`].
pub struct DirEntry(Side<std::fs::DirEntry, (lightfoot::DirEntry, Arc<Listed>)>);

/// A directory that is listed in a task.
struct Listed {
    path: PathBuf,
    /// An entry's metadata is found from here, so it does not matter if the directory is renamed.
    dir: Handle,
    task: Task,
}

/// As [`std::fs::read_dir`].
pub fn read_dir<P: AsRef<Path>>(path: P) -> io::Result<ReadDir> {
    let Some(task) = task() else { return Ok(ReadDir(Side::Real(std::fs::read_dir(path)?))) };
    let dir =
        task.open_with(path.as_ref(), &lightfoot::OpenOptions::from_flags(OpenFlags::DIRECTORY))?;
    let listed =
        Listed { path: path.as_ref().to_owned(), dir: dir.handle(), task: Task::clone(&task) };
    Ok(ReadDir(Side::Task((dir.read_dir(0), Arc::new(listed)))))
}

impl Iterator for ReadDir {
    type Item = io::Result<DirEntry>;

    #[inline]
    fn next(&mut self) -> Option<io::Result<DirEntry>> {
        let entry = match &mut self.0 {
            Side::Real(real) => real.next()?.map(Side::Real),
            Side::Task((own, dir)) => {
                own.next()?.map(|entry| Side::Task((entry, Arc::clone(dir)))).map_err(Into::into)
            }
        };
        Some(entry.map(DirEntry))
    }
}

impl DirEntry {
    /// As [`std::fs::DirEntry::path`].
    #[must_use]
    pub fn path(&self) -> PathBuf {
        match &self.0 {
            Side::Real(real) => real.path(),
            Side::Task((own, listed)) => listed.path.join(own.file_name()),
        }
    }

    /// As [`std::fs::DirEntry::file_name`].
    #[inline]
    #[must_use]
    pub fn file_name(&self) -> OsString {
        match &self.0 {
            Side::Real(real) => real.file_name(),
            Side::Task((own, _)) => own.file_name(),
        }
    }

    /// As [`std::fs::DirEntry::metadata`], which follows no symlink.
    pub fn metadata(&self) -> io::Result<Metadata> {
        Ok(match &self.0 {
            Side::Real(real) => real.metadata()?.into(),
            Side::Task((own, listed)) => {
                listed.task.symlink_metadata(listed.dir.at(own.name()))?.into()
            }
        })
    }

    /// As [`std::fs::DirEntry::file_type`].
    #[inline]
    pub fn file_type(&self) -> io::Result<FileType> {
        Ok(FileType(match &self.0 {
            Side::Real(real) => Side::Real(real.file_type()?),
            Side::Task((own, _)) => Side::Task(own.file_type()),
        }))
    }
}

impl DirEntryExt for DirEntry {
    fn ino(&self) -> u64 {
        match &self.0 {
            Side::Real(real) => real.ino(),
            Side::Task((own, _)) => own.ino(),
        }
    }
}

impl fmt::Debug for ReadDir {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Side::Real(real) => real.fmt(f),
            Side::Task((_, listed)) => f.debug_tuple("ReadDir").field(&listed.path).finish(),
        }
    }
}

impl fmt::Debug for DirEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DirEntry").field(&self.path()).finish()
    }
}

/// As [`std::fs::DirBuilder`].
#[derive(Debug)]
pub struct DirBuilder {
    mode: u32,
    recursive: bool,
}

impl DirBuilder {
    /// For one directory, with mode 777 less the umask.
    #[expect(clippy::new_without_default, reason = "as in std::fs")]
    #[must_use]
    pub fn new() -> DirBuilder {
        DirBuilder { mode: 0o777, recursive: false }
    }

    /// As [`std::fs::DirBuilder::recursive`].
    pub fn recursive(&mut self, recursive: bool) -> &mut DirBuilder {
        self.recursive = recursive;
        self
    }

    /// As [`std::fs::DirBuilder::create`].
    pub fn create<P: AsRef<Path>>(&self, path: P) -> io::Result<()> {
        match task() {
            None => {
                std::fs::DirBuilder::new().mode(self.mode).recursive(self.recursive).create(path)
            }
            Some(task) if self.recursive => Ok(self.create_all(&task, path.as_ref())?),
            Some(task) => Ok(task.create_dir_with_mode(path.as_ref(), self.mode)?),
        }
    }

    fn create_all(&self, task: &Task, path: &Path) -> lightfoot::Result<()> {
        let ensure = |dir: &Path| match task.create_dir_with_mode(dir, self.mode) {
            Err(error)
                if error == Errno::EEXIST
                    && task.metadata(dir).is_ok_and(|found| found.is_dir()) =>
            {
                Ok(())
            }
            result => result,
        };
        // Up to the deepest directory that can be made, and down again.
        let mut missing = Vec::new();
        for dir in path.ancestors().take_while(|dir| !dir.as_os_str().is_empty()) {
            match ensure(dir) {
                Err(error) if error == Errno::ENOENT => missing.push(dir),
                made => {
                    made?;
                    break;
                }
            }
        }
        missing.into_iter().rev().try_for_each(ensure)
    }
}

impl DirBuilderExt for DirBuilder {
    fn mode(&mut self, mode: u32) -> &mut DirBuilder {
        self.mode = mode;
        self
    }
}
