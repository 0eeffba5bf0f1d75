//! What WASI adds to Linux's rules, for both previews.
//!
//! - A path stays beneath the directory that it starts from. One that leaves it fails with EPERM.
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

/// The state that a guest's descriptors share. Each open descriptor holds one `Arc` of it, and
/// [`Files`](crate::Files) holds one more. The limit is checked against the reference count, which
/// is right however a descriptor is dropped.
pub(crate) struct Guest {
    pub(crate) task: Task,
    pub(crate) max_descriptors: AtomicUsize,
}

impl Guest {
    pub(crate) fn new(task: Task) -> Guest {
        Guest { task, max_descriptors: AtomicUsize::new(1024) }
    }

    /// Counts one more descriptor, until the result is dropped. EMFILE at the limit.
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

    /// The file, for calls that WASI does not allow on a directory.
    pub(crate) fn plain_file(&self) -> Result<&File> {
        if self.is_dir() { Err(Errno::EBADF.into()) } else { Ok(&self.file) }
    }

    #[inline]
    fn at<'a>(&'a self, path: &'a [u8], follow: bool) -> Location<'a> {
        self.file.at(path).resolve(Resolve::BENEATH).follow(follow)
    }

    /// The task with which to make a change. EROFS if this descriptor is read-only.
    pub(crate) fn writable_task(&self) -> Result<&Task> {
        if self.is_read_only { Err(Errno::EROFS.into()) } else { Ok(&self.guest.task) }
    }

    pub(crate) fn open(&self, path: &[u8], follow: bool, flags: OpenFlags) -> Result<Descriptor> {
        if flags.writes() || flags.intersects(OpenFlags::CREAT | OpenFlags::TRUNC) {
            self.writable_task()?;
        }
        // Reserve first, so that an open that fails with EMFILE creates and truncates nothing.
        let guest = self.guest.reserve()?;
        let options = OpenOptions::from_flags(flags);
        let file = guest.task.open_with(self.at(path, follow), &options).map_err(exdev_to_eperm)?;
        if flags.writes() || flags.contains(OpenFlags::TRUNC) {
            drop_set_id(&guest.task, &file)?;
        }
        Ok(Descriptor { file, guest, is_read_only: self.is_read_only })
    }

    #[inline]
    pub(crate) fn metadata_at(&self, path: &[u8], follow: bool) -> Result<Metadata> {
        self.guest.task.metadata(self.at(path, follow)).map_err(exdev_to_eperm)
    }

    pub(crate) fn set_times(&self, [accessed, modified]: [SetTime; 2]) -> Result<()> {
        self.writable_task()?.set_times(&self.file, accessed, modified)
    }

    pub(crate) fn set_times_at(&self, path: &[u8], follow: bool, to: [SetTime; 2]) -> Result<()> {
        self.writable_task()?.set_times(self.at(path, follow), to[0], to[1]).map_err(exdev_to_eperm)
    }

    pub(crate) fn create_dir(&self, path: &[u8]) -> Result<()> {
        self.writable_task()?.create_dir(self.at(path, false)).map_err(exdev_to_eperm)
    }

    pub(crate) fn remove_dir(&self, path: &[u8]) -> Result<()> {
        self.writable_task()?.remove_dir(self.at(path, false)).map_err(exdev_to_eperm)
    }

    pub(crate) fn remove_file(&self, path: &[u8]) -> Result<()> {
        self.writable_task()?.remove_file(self.at(path, false)).map_err(exdev_to_eperm)
    }

    pub(crate) fn symlink(&self, target: &[u8], path: &[u8]) -> Result<()> {
        self.writable_task()?
            .symlink(check_relative(target)?, self.at(path, false))
            .map_err(exdev_to_eperm)
    }

    pub(crate) fn read_link(&self, path: &[u8]) -> Result<Vec<u8>> {
        let target = self.guest.task.read_link(self.at(path, false)).map_err(exdev_to_eperm)?;
        check_relative(target.into_os_string().into_encoded_bytes())
    }

    pub(crate) fn rename(&self, from: &[u8], dir: &Descriptor, to: &[u8]) -> Result<()> {
        dir.writable_task()?;
        let ends = [self.at(from, false), dir.at(to, false)];
        self.writable_task()?
            .rename(ends[0], ends[1])
            .map_err(|error| self.exdev_to_eperm_if_escaping(ends, error))
    }

    /// Both ends must be writable: a new name would be a way to write to a read-only file.
    pub(crate) fn link(
        &self,
        from: &[u8],
        follow: bool,
        dir: &Descriptor,
        to: &[u8],
    ) -> Result<()> {
        dir.writable_task()?;
        let ends = [self.at(from, follow), dir.at(to, false)];
        self.writable_task()?
            .hard_link(ends[0], ends[1])
            .map_err(|error| self.exdev_to_eperm_if_escaping(ends, error))
    }

    /// In a call with two paths, EXDEV may also mean that they are on different mounts. That must
    /// stay EXDEV, so that the guest falls back to copying.
    #[cold]
    fn exdev_to_eperm_if_escaping(&self, ends: [Location; 2], error: Error) -> Error {
        let leaves = |end| self.guest.task.metadata(end).is_err_and(|error| error == Errno::EXDEV);
        if error == Errno::EXDEV && ends.into_iter().any(leaves) {
            exdev_to_eperm(error)
        } else {
            error
        }
    }
}

/// Clears both set-id bits. This is deliberately stricter than Linux, which keeps them for a
/// privileged writer, and keeps set-group-id for a member of a group that cannot execute the file.
/// WASI has no modes or groups, so a guest cannot mean to write a set-id file.
fn drop_set_id(task: &Task, file: &File) -> Result<()> {
    let mode = file.metadata()?.permissions().mode();
    let plain = Permissions::from_mode(mode & !0o6000);
    match (mode & 0o6000 != 0).then(|| task.set_permissions(file, plain)) {
        // EPERM means that the task has no privilege, so its writes clear the bits by Linux's rule.
        Some(Err(error)) if error != Errno::EPERM => Err(error),
        _ => Ok(()),
    }
}

/// `Resolve::BENEATH` reports a path that leaves its directory as EXDEV, and WASI as EPERM.
fn exdev_to_eperm(error: Error) -> Error {
    if error == Errno::EXDEV { Errno::EPERM.into() } else { error }
}

fn check_relative<T: AsRef<[u8]>>(target: T) -> Result<T> {
    if target.as_ref().starts_with(b"/") { Err(Errno::EPERM.into()) } else { Ok(target) }
}

/// The access mode for the rights that a guest asked for. Asking for neither right is allowed.
pub(crate) fn access_mode(reads: bool, writes: bool) -> OpenFlags {
    match (reads, writes) {
        (_, false) => OpenFlags::RDONLY,
        (false, true) => OpenFlags::WRONLY,
        (true, true) => OpenFlags::RDWR,
    }
}
