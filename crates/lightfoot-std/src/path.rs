//! The methods of `Path` that touch the disk.

use std::io;
use std::path::{Path, PathBuf};

use crate::fs;

/// The methods of [`Path`] that touch the disk, each with `fs_` in front. No trait can override the originals,
/// which always go to the real filesystem.
pub trait PathExt: AsRef<Path> {
    /// As [`Path::metadata`].
    fn fs_metadata(&self) -> io::Result<fs::Metadata> {
        fs::metadata(self)
    }

    /// As [`Path::symlink_metadata`].
    fn fs_symlink_metadata(&self) -> io::Result<fs::Metadata> {
        fs::symlink_metadata(self)
    }

    /// As [`Path::canonicalize`].
    fn fs_canonicalize(&self) -> io::Result<PathBuf> {
        fs::canonicalize(self)
    }

    /// As [`Path::read_link`].
    fn fs_read_link(&self) -> io::Result<PathBuf> {
        fs::read_link(self)
    }

    /// As [`Path::read_dir`].
    fn fs_read_dir(&self) -> io::Result<fs::ReadDir> {
        fs::read_dir(self)
    }

    /// As [`Path::exists`].
    fn fs_exists(&self) -> bool {
        fs::metadata(self).is_ok()
    }

    /// As [`Path::try_exists`].
    fn fs_try_exists(&self) -> io::Result<bool> {
        fs::exists(self)
    }

    /// As [`Path::is_file`].
    fn fs_is_file(&self) -> bool {
        fs::metadata(self).is_ok_and(|found| found.is_file())
    }

    /// As [`Path::is_dir`].
    fn fs_is_dir(&self) -> bool {
        fs::metadata(self).is_ok_and(|found| found.is_dir())
    }

    /// As [`Path::is_symlink`].
    fn fs_is_symlink(&self) -> bool {
        fs::symlink_metadata(self).is_ok_and(|found| found.is_symlink())
    }
}

impl PathExt for Path {}
