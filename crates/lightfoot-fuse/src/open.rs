//! The state of one open file or directory, which the kernel refers to by a file handle (`fh`).

use std::iter::Peekable;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use lightfoot::{File, ReadDir, Result};
use parking_lot::{Mutex, RwLock};

pub(crate) struct OpenFile {
    pub(crate) file: RwLock<File>,
    /// The file has been modified since the last FLUSH.
    pub(crate) is_dirty: AtomicBool,
    /// The kernel opened the file for `execve`, and holds it open while the program runs.
    pub(crate) is_executing: bool,
}

impl OpenFile {
    pub(crate) fn new(file: File) -> OpenFile {
        OpenFile { file: RwLock::new(file), is_dirty: false.into(), is_executing: false }
    }

    /// Runs a call that modifies the file, and marks the file as dirty.
    pub(crate) fn modify<T>(&self, modify: impl FnOnce(&File) -> Result<T>) -> Result<T> {
        self.is_dirty.store(true, Relaxed);
        modify(&self.file.read())
    }

    pub(crate) fn close(self: Arc<OpenFile>) -> Result<()> {
        Arc::into_inner(self).map_or(Ok(()), |open| open.file.into_inner().close())
    }
}

pub(crate) struct OpenDir {
    pub(crate) dir: File,
    /// The cookie at which the last READDIR stopped, and the iterator that continues from there.
    /// The next request usually starts at that cookie.
    pub(crate) cursor: Mutex<Option<(u64, Peekable<ReadDir>)>>,
}
