//! What a filesystem must offer to be measured.
//!
//! Workloads are generic over this trait, so a timed loop makes no indirect call. Each method passes
//! the whole answer that it got through `black_box` and returns only what the workload checks.
//! Attributes go by reference, because copying them would show in a lookup this short.

use anyhow::Result;

use super::workload::Workload;

pub trait System: Sync {
    const NAME: &'static str;
    /// Workloads that need a call this system lacks.
    const UNSUPPORTED: &'static [Workload] = &[];
    /// Workloads that this system gets wrong on more than one thread.
    const ONE_THREAD_ONLY: &'static [Workload] = &[];

    /// A path in the form that the system takes with no further conversion.
    type Path: Sync;
    /// An open file. It stays on the thread that opened it.
    type File;

    fn path(bytes: &[u8]) -> Result<Self::Path>;

    /// Runs once on each worker thread, before any other call there.
    fn enter_thread(&self) {}

    /// Returns whether the path is a directory.
    fn lstat(&self, path: &Self::Path) -> Result<bool>;
    /// An lstat that expects ENOENT, and builds no error of its own for it.
    fn is_missing(&self, path: &Self::Path) -> Result<bool>;
    /// Returns whether the path is its own canonical form.
    fn realpath(&self, path: &Self::Path) -> Result<bool>;
    /// Returns the number of entries, without `.` and `..`.
    fn list(&self, path: &Self::Path) -> Result<usize>;

    /// Opens with `O_WRONLY | O_CREAT`, and closes.
    fn create(&self, path: &Self::Path) -> Result<()>;
    fn unlink(&self, path: &Self::Path) -> Result<()>;
    fn mkdir(&self, path: &Self::Path) -> Result<()>;
    fn rmdir(&self, path: &Self::Path) -> Result<()>;
    fn rename(&self, from: &Self::Path, to: &Self::Path) -> Result<()>;

    /// Makes a file that holds `contents`.
    fn write(&self, path: &Self::Path, contents: &[u8]) -> Result<()>;
    fn open_to_read(&self, path: &Self::Path) -> Result<Self::File>;
    fn open_to_append(&self, path: &Self::Path) -> Result<Self::File>;
    fn pread(file: &mut Self::File, buffer: &mut [u8], offset: u64) -> Result<usize>;
    fn append(file: &mut Self::File, data: &[u8]) -> Result<usize>;
    /// Cuts the file to no bytes.
    fn truncate(file: &mut Self::File) -> Result<()>;
}
