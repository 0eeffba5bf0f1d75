//! Listing a directory.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, vec};

use super::{File, Task, ToLocation};
use crate::names::Listed;
use crate::ops;
use crate::types::{FileType, OpenFlags, Result, os_string};

/// A directory's entries, without `.` and `..`. Each entry that is there throughout is returned
/// exactly once, whatever others come and go meanwhile. The order is the back end's, and an error
/// ends the listing.
pub struct ReadDir {
    dir: File,
    path: Arc<[u8]>,
    batch: vec::IntoIter<Listed>,
    next: Option<u64>,
}

/// One name in a directory.
pub struct DirEntry {
    listed: Listed,
    dir_path: Arc<[u8]>,
}

impl Task {
    /// Lists a directory.
    ///
    /// # Errors
    /// ENOTDIR if it is no directory. EACCES if the task may not read it.
    pub fn read_dir(&self, path: impl ToLocation) -> Result<ReadDir> {
        let location = path.to_location();
        let dir = self.open_flags(location, OpenFlags::DIRECTORY, 0)?;
        Ok(ReadDir::new(dir, location.path(), 0))
    }
}

impl File {
    /// Lists this directory from after the entry that had `cookie`, or from the start for 0.
    pub fn read_dir(&self, cookie: u64) -> ReadDir {
        ReadDir::new(self.temporary(), b"", cookie)
    }

    /// `getdents`: lists this directory from the file's own offset, starting with `.` and `..`. It offers entries
    /// to `accept` until that returns false or there are no more, and returns how many were accepted. The offset
    /// moves past those, so the next call starts with the one that was refused.
    ///
    /// Here an entry's [cookie](DirEntry::cookie) is the offset that follows it. [`File::seek_to`] can go back
    /// to one, or to 0. `accept` must not use this file's offset, which is locked.
    ///
    /// # Errors
    /// ENOTDIR if it is no directory. ENOENT if it has been removed.
    pub fn read_entries(&self, mut accept: impl FnMut(&DirEntry) -> bool) -> Result<usize> {
        let dir_path: Arc<[u8]> = Arc::default();
        ops::list::from_position(&self.open, self.user(), |listed| {
            accept(&DirEntry { listed, dir_path: Arc::clone(&dir_path) })
        })
    }
}

impl ReadDir {
    fn new(dir: File, path: &[u8], cookie: u64) -> ReadDir {
        ReadDir { dir, path: path.into(), batch: Vec::new().into_iter(), next: Some(cookie) }
    }

    /// Gets the next batch that has an entry, if there is one.
    #[inline(never)]
    fn fetch(&mut self) -> Result<()> {
        while self.batch.len() == 0
            && let Some(cookie) = self.next.take()
        {
            let batch = ops::list::from_cookie(&self.dir.open, self.dir.user(), cookie)?;
            (self.batch, self.next) = (batch.entries.into_iter(), batch.next);
        }
        Ok(())
    }
}

impl Iterator for ReadDir {
    type Item = Result<DirEntry>;

    #[inline]
    fn next(&mut self) -> Option<Result<DirEntry>> {
        if self.batch.len() == 0
            && let Err(error) = self.fetch()
        {
            return Some(Err(error));
        }
        let listed = self.batch.next()?;
        Some(Ok(DirEntry { listed, dir_path: Arc::clone(&self.path) }))
    }
}

impl DirEntry {
    /// The name, as bytes.
    pub fn name(&self) -> &[u8] {
        &self.listed.name
    }

    /// The name.
    pub fn file_name(&self) -> OsString {
        os_string(self.name().to_vec())
    }

    /// The path that was listed, with the name added; the name alone if a handle was listed.
    pub fn path(&self) -> PathBuf {
        let slash: &[u8] =
            if self.dir_path.last().is_none_or(|&last| last == b'/') { b"" } else { b"/" };
        os_string([&self.dir_path, slash, self.name()].concat()).into()
    }

    /// The inode number; at a mount point, of the directory that is covered.
    pub fn ino(&self) -> u64 {
        self.listed.ino
    }

    /// The kind of file. A symlink is not followed.
    pub fn file_type(&self) -> FileType {
        self.listed.file_type
    }

    /// What [`File::read_dir`] resumes from, even once this entry is gone. It fits in 63 bits.
    pub fn cookie(&self) -> u64 {
        self.listed.cookie
    }
}

impl fmt::Debug for ReadDir {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ReadDir").field(&self.dir).finish()
    }
}

impl fmt::Debug for DirEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DirEntry").field(&self.path()).finish()
    }
}
