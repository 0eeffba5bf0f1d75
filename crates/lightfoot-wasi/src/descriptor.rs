//! What WASI adds to Linux's rules, for both previews.
//!
//! - A path stays beneath the directory that it starts from. Leaving is EPERM.
//! - No symlink is made or read whose text is an absolute path.
//! - Whatever is opened through a read-only directory is read-only.
//! - A file that is opened to be changed loses its set-id bits, even if the task has privilege.
//! - A guest has a limited number of descriptors.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use lightfoot::{
    Errno, Error, File, Location, Metadata, OpenFlags, OpenOptions, Permissions, Resolve, Result,
    SetTime, Task,
};

/// Each open descriptor holds one reference, and [`Files`](crate::Files) one more. So the count
/// of references is what the limit is checked against, however a descriptor comes to be dropped.
pub(crate) struct Guest {
    pub(crate) task: Task,
    pub(crate) max_descriptors: AtomicUsize,
}

impl Guest {
    pub(crate) fn new(task: Task) -> Guest {
        Guest { task, max_descriptors: AtomicUsize::new(1024) }
    }

    /// A reference that counts as a descriptor.
    pub(crate) fn reserve(self: &Arc<Guest>) -> Result<Arc<Guest>> {
        if Arc::strong_count(self) > self.max_descriptors.load(Relaxed) {
            return Err(Errno::EMFILE.into());
        }
        Ok(Arc::clone(self))
    }
}

/// An open file or directory.
pub(crate) struct Descriptor {
    pub(crate) file: File,
    pub(crate) guest: Arc<Guest>,
    pub(crate) is_read_only: bool,
}

impl Descriptor {
    pub(crate) fn preopen(
        guest: &Arc<Guest>,
        dir: Location,
        is_read_only: bool,
    ) -> Result<Descriptor> {
        let guest = guest.reserve()?;
        let file = guest.task.open_with(dir, &OpenOptions::from_flags(OpenFlags::DIRECTORY))?;
        Ok(Descriptor { file, guest, is_read_only })
    }

    pub(crate) fn is_dir(&self) -> bool {
        self.file.file_type().is_dir()
    }

    /// For the calls that WASI has only for what is not a directory.
    pub(crate) fn plain_file(&self) -> Result<&File> {
        if self.is_dir() { Err(Errno::EBADF.into()) } else { Ok(&self.file) }
    }

    #[inline]
    fn at<'a>(&'a self, path: &'a [u8], follow: bool) -> Location<'a> {
        self.file.at(path).resolve(Resolve::BENEATH).follow(follow)
    }

    /// The task, for making a change.
    pub(crate) fn writer(&self) -> Result<&Task> {
        if self.is_read_only { Err(Errno::EROFS.into()) } else { Ok(&self.guest.task) }
    }

    pub(crate) fn open(&self, path: &[u8], follow: bool, flags: OpenFlags) -> Result<Descriptor> {
        if flags.writes() || flags.intersects(OpenFlags::CREAT | OpenFlags::TRUNC) {
            self.writer()?;
        }
        // First, so that an open that is refused creates and empties nothing.
        let guest = self.guest.reserve()?;
        let options = OpenOptions::from_flags(flags);
        let file = guest.task.open_with(self.at(path, follow), &options).map_err(escape)?;
        if flags.writes() || flags.contains(OpenFlags::TRUNC) {
            drop_set_id(&guest.task, &file)?;
        }
        Ok(Descriptor { file, guest, is_read_only: self.is_read_only })
    }

    #[inline]
    pub(crate) fn metadata_at(&self, path: &[u8], follow: bool) -> Result<Metadata> {
        self.guest.task.metadata(self.at(path, follow)).map_err(escape)
    }

    pub(crate) fn set_times(&self, [accessed, modified]: [SetTime; 2]) -> Result<()> {
        self.writer()?.set_times(&self.file, accessed, modified)
    }

    pub(crate) fn set_times_at(&self, path: &[u8], follow: bool, to: [SetTime; 2]) -> Result<()> {
        self.writer()?.set_times(self.at(path, follow), to[0], to[1]).map_err(escape)
    }

    pub(crate) fn create_dir(&self, path: &[u8]) -> Result<()> {
        self.writer()?.create_dir(self.at(path, false)).map_err(escape)
    }

    pub(crate) fn remove_dir(&self, path: &[u8]) -> Result<()> {
        self.writer()?.remove_dir(self.at(path, false)).map_err(escape)
    }

    pub(crate) fn remove_file(&self, path: &[u8]) -> Result<()> {
        self.writer()?.remove_file(self.at(path, false)).map_err(escape)
    }

    pub(crate) fn symlink(&self, target: &[u8], path: &[u8]) -> Result<()> {
        self.writer()?.symlink(relative(target)?, self.at(path, false)).map_err(escape)
    }

    pub(crate) fn read_link(&self, path: &[u8]) -> Result<Vec<u8>> {
        let target = self.guest.task.read_link(self.at(path, false)).map_err(escape)?;
        relative(target.into_os_string().into_encoded_bytes())
    }

    pub(crate) fn rename(&self, from: &[u8], dir: &Descriptor, to: &[u8]) -> Result<()> {
        dir.writer()?;
        let ends = [self.at(from, false), dir.at(to, false)];
        self.writer()?.rename(ends[0], ends[1]).map_err(|error| self.escape_at(ends, error))
    }

    /// Both ends must be writable: a new name would be a way to write to a read-only file.
    pub(crate) fn link(
        &self,
        from: &[u8],
        follow: bool,
        dir: &Descriptor,
        to: &[u8],
    ) -> Result<()> {
        dir.writer()?;
        let ends = [self.at(from, follow), dir.at(to, false)];
        self.writer()?.hard_link(ends[0], ends[1]).map_err(|error| self.escape_at(ends, error))
    }

    /// With two paths EXDEV may also mean two mounts, which a guest must be told so that it copies.
    #[cold]
    fn escape_at(&self, ends: [Location; 2], error: Error) -> Error {
        let leaves = |end| self.guest.task.metadata(end).is_err_and(|error| error == Errno::EXDEV);
        if error == Errno::EXDEV && ends.into_iter().any(leaves) { escape(error) } else { error }
    }
}

/// WASI has no modes, so the guest cannot mean to write a set-id program.
fn drop_set_id(task: &Task, file: &File) -> Result<()> {
    let mode = file.metadata()?.permissions().mode();
    let plain = Permissions::from_mode(mode & !0o6000);
    match (mode & 0o6000 != 0).then(|| task.set_permissions(file, plain)) {
        // Then the task has no privilege, and its writes drop them.
        Some(Err(error)) if error != Errno::EPERM => Err(error),
        _ => Ok(()),
    }
}

/// Linux reports leaving the starting directory as EXDEV.
fn escape(error: Error) -> Error {
    if error == Errno::EXDEV { Errno::EPERM.into() } else { error }
}

fn relative<T: AsRef<[u8]>>(target: T) -> Result<T> {
    if target.as_ref().starts_with(b"/") { Err(Errno::EPERM.into()) } else { Ok(target) }
}

/// The access mode for a guest that asked for these. Asking for neither is allowed.
pub(crate) fn access_mode(reads: bool, writes: bool) -> OpenFlags {
    match (reads, writes) {
        (_, false) => OpenFlags::RDONLY,
        (false, true) => OpenFlags::WRONLY,
        (true, true) => OpenFlags::RDWR,
    }
}
