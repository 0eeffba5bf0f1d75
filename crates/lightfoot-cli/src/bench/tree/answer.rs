//! What `lstat` and `readlink`, or `stat`, say of a path, in a form that both sides can give.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fmt, fs, io};

use lightfoot::{Metadata, Task};

/// Errors are Linux's errno numbers.
#[derive(Clone, PartialEq, Eq)]
pub struct Answer(Result<Attributes, i32>);

#[derive(Clone, PartialEq, Eq)]
struct Attributes {
    /// The whole `st_mode`, including the file type.
    mode: u32,
    owner: (u32, u32),
    size: u64,
    nlink: u64,
    mtime: (i64, i64),
    /// A symlink's target. It is not a `PathBuf`, whose comparison overlooks a trailing slash.
    target: Option<Result<OsString, i32>>,
}

/// The kernel's answer, with enough extra to reveal a change that was made and then reverted.
#[derive(PartialEq, Eq)]
pub struct Sighting {
    pub answer: Answer,
    inode_and_ctime: Option<(u64, i64, i64)>,
}

impl Sighting {
    pub fn now(path: &Path) -> Self {
        match fs::symlink_metadata(path) {
            Ok(metadata) => Self::from_metadata(path, &metadata),
            Err(error) => Self { answer: Answer(Err(errno(error))), inode_and_ctime: None },
        }
    }

    pub fn from_metadata(path: &Path, metadata: &fs::Metadata) -> Self {
        let inode_and_ctime = Some((metadata.ino(), metadata.ctime(), metadata.ctime_nsec()));
        Self { answer: Answer(Ok(Attributes::of_kernel(path, metadata))), inode_and_ctime }
    }
}

impl Answer {
    pub fn of_lightfoot(task: &Task, path: &Path) -> Self {
        Self::from_lightfoot(task, path, task.symlink_metadata(path))
    }

    pub fn of_lightfoot_following(task: &Task, path: &Path) -> Self {
        Self::from_lightfoot(task, path, task.metadata(path))
    }

    pub fn of_kernel_following(path: &Path) -> Self {
        Self(fs::metadata(path).map(|found| Attributes::of_kernel(path, &found)).map_err(errno))
    }

    fn from_lightfoot(task: &Task, path: &Path, found: lightfoot::Result<Metadata>) -> Self {
        let errno = |error: lightfoot::Error| error.errno().raw();
        Self(found.map_err(errno).map(|metadata| Attributes {
            mode: metadata.mode(),
            owner: (metadata.uid(), metadata.gid()),
            size: metadata.len(),
            nlink: metadata.nlink(),
            mtime: (metadata.mtime(), metadata.mtime_nsec()),
            target:
                metadata.is_symlink().then(|| task.read_link(path).map(Into::into).map_err(errno)),
        }))
    }
}

impl Attributes {
    fn of_kernel(path: &Path, metadata: &fs::Metadata) -> Self {
        Self {
            mode: metadata.mode(),
            owner: (metadata.uid(), metadata.gid()),
            size: metadata.len(),
            nlink: metadata.nlink(),
            mtime: (metadata.mtime(), metadata.mtime_nsec()),
            target: metadata
                .is_symlink()
                .then(|| fs::read_link(path).map(Into::into).map_err(errno)),
        }
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Attributes { mode, owner: (uid, gid), size, nlink, mtime, target } = match &self.0 {
            Ok(attributes) => attributes,
            Err(errno) => return io::Error::from_raw_os_error(*errno).fmt(formatter),
        };
        write!(formatter, "mode={mode:o} owner={uid}:{gid} size={size} nlink={nlink} ")?;
        write!(formatter, "mtime={}.{:09}", mtime.0, mtime.1)?;
        match target {
            Some(Ok(target)) => write!(formatter, " -> {target:?}"),
            Some(Err(errno)) => write!(formatter, " -> {}", io::Error::from_raw_os_error(*errno)),
            None => Ok(()),
        }
    }
}

fn errno(error: io::Error) -> i32 {
    error.raw_os_error().unwrap_or(lightfoot::Errno::EIO.raw())
}
