//! The public [`Files`]: the task, pre-opened directories and limits that an embedder gives a
//! guest.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError};

use lightfoot::{Error, Result, Task, ToLocation};

use crate::descriptor::Descriptor;
use crate::fd_table::FdTable;
use crate::guest::Guest;

/// One guest's filesystem: a task, the directories that the guest starts with, and its open files.
/// It goes in the store's data, beside Wasmtime's own WASI context.
///
/// Dropping the store closes what the guest left open. To read what it wrote, keep a clone of the
/// task.
pub struct Files {
    guest: Arc<Guest>,
    pub(crate) preopens: Vec<(Arc<Descriptor>, String)>,
    /// A module's descriptor numbers. A component's descriptors are in Wasmtime's resource table.
    pub(crate) table: FdTable,
}

impl Files {
    /// For a guest that acts with the credentials and umask of `task`, and can reach nothing yet.
    pub fn new(task: Task) -> Files {
        Files { guest: Arc::new(Guest::new(task)), preopens: Vec::new(), table: FdTable::new() }
    }

    /// Lets the guest reach the task's directory `dir`, with the mounts below it, under `name`.
    ///
    /// # Errors
    /// Those of opening `dir` for reading.
    pub fn preopen(self, dir: impl ToLocation, name: impl Into<String>) -> Result<Files> {
        self.add(dir, name.into(), false)
    }

    /// As [`Files::preopen`], but any change through it is EROFS, and so is giving one of its files
    /// a name elsewhere.
    ///
    /// # Errors
    /// Those of opening `dir` for reading.
    pub fn preopen_read_only(self, dir: impl ToLocation, name: impl Into<String>) -> Result<Files> {
        self.add(dir, name.into(), true)
    }

    /// Limits the files and directories that are open at once, the pre-opened ones included. The
    /// default is 1,024.
    pub fn max_descriptors(self, limit: usize) -> Files {
        self.guest.max_descriptors.store(limit, Relaxed);
        self
    }

    /// Lets the guest make, read and follow symlinks to absolute paths. Such a path starts at the pre-opened directory
    /// through which the symlink was reached, whatever that directory's name, and `..` stops there as in a root.
    ///
    /// Any other program that follows such a symlink in a directory of the host gets the host's own path.
    pub fn allow_absolute_symlinks(self, allows: bool) -> Files {
        self.guest.allows_absolute_symlinks.store(allows, Relaxed);
        self
    }

    /// Calls `tell` whenever one of the guest's calls fails with ENOSPC, EDQUOT or EMFILE, since the guest may not say
    /// so. It may be called on any thread.
    pub fn on_limit(self, tell: impl Fn(&Error) + Send + Sync + 'static) -> Files {
        *self.guest.on_limit.write().unwrap_or_else(PoisonError::into_inner) = Some(Box::new(tell));
        self
    }

    fn add(mut self, dir: impl ToLocation, name: String, is_read_only: bool) -> Result<Files> {
        let dir = Arc::new(Descriptor::preopen(&self.guest, dir.to_location(), is_read_only)?);
        self.table.add_preopen(Arc::clone(&dir), &name);
        self.preopens.push((dir, name));
        Ok(self)
    }
}

impl fmt::Debug for Files {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.preopens.iter().map(|(_, name)| name).collect();
        f.debug_struct("Files").field("task", &self.guest.task).field("preopens", &names).finish()
    }
}
