//! Listing a directory.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, Weak};
use std::{fmt, vec};

use super::convenience::joined;
use super::{File, Task, ToLocation};
use crate::backend::Caller;
use crate::mount::Trace;
use crate::names::{Listed, NameBuffer};
use crate::ops;
use crate::types::{Errno, FileType, Metadata, OpenFlags, Result, os_string};

/// A directory's entries, without `.` and `..`. Each entry that is there throughout is returned
/// exactly once, whatever others come and go meanwhile. The order is the back end's, and an error
/// ends the listing.
pub struct ReadDir {
    dir: Arc<File>,
    origin: Arc<Origin>,
    batch: vec::IntoIter<Listed>,
    next: Option<u64>,
}

/// One name in a directory.
pub struct DirEntry {
    listed: Listed,
    origin: Arc<Origin>,
}

/// The directory that entries come from. They do not keep it open, so a list of them keeps no mount busy.
struct Origin {
    path: NameBuffer,
    dir: Weak<File>,
    /// Set when the directory is closed, if entries are left.
    closed: OnceLock<(Trace, Caller)>,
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
        let listing = self.read_dir(0);
        ops::list::from_position(&self.open, self.user(), |listed| {
            accept(&DirEntry { listed, origin: Arc::clone(&listing.origin) })
        })
    }
}

impl ReadDir {
    fn new(dir: File, path: &[u8], cookie: u64) -> ReadDir {
        let dir = Arc::new(dir);
        let origin = Arc::new(Origin {
            path: NameBuffer::from_slice(path),
            dir: Arc::downgrade(&dir),
            closed: OnceLock::new(),
        });
        ReadDir { dir, origin, batch: Vec::new().into_iter(), next: Some(cookie) }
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

impl Drop for ReadDir {
    fn drop(&mut self) {
        if Arc::strong_count(&self.origin) > 1
            && let Some(trace) = Trace::of(&self.dir.open.place)
        {
            let _ = self.origin.closed.set((trace, self.dir.user().clone()));
        }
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
        Some(Ok(DirEntry { listed, origin: Arc::clone(&self.origin) }))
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
        os_string(joined(&self.origin.path, std::iter::once(self.name()))).into()
    }

    /// `lstat` of the name, as it is now. Once its [`ReadDir`] has been dropped, the directory is looked for where it
    /// was then.
    ///
    /// # Errors
    /// Those of [`Task::symlink_metadata`]. EINVAL for `.` and `..`. Once the `ReadDir` has been dropped, ESTALE if
    /// the directory has been unmounted, or its path is too long.
    pub fn metadata(&self) -> Result<Metadata> {
        match (self.origin.dir.upgrade(), self.origin.closed.get()) {
            _ if matches!(self.name(), b"." | b"..") => Err(Errno::EINVAL.into()),
            (Some(dir), _) => ops::list::stat_name(&dir.open.place, dir.user(), self.name()),
            (None, Some((trace, user))) => {
                ops::list::stat_name(&trace.follow(user)?, user, self.name())
            }
            (None, None) => Err(Errno::ESTALE.into()),
        }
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
