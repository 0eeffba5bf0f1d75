//! What WASI adds to Linux's rules, for all previews.
//!
//! - A path stays beneath the directory that it starts from. One that leaves it fails with EPERM.
//! - No symlink is made or read whose text is an absolute path, unless the embedder allows it.
//! - Whatever is opened through a read-only directory is read-only.
//! - A file that is opened to be changed loses its set-id bits, even if the task has privilege.
//! - A guest has a limited number of descriptors.

use std::sync::{Arc, PoisonError};

use lightfoot::{
    Errno, File, Location, Metadata, OpenFlags, OpenOptions, Permissions, Result, SetTime, Task,
};

use crate::guest::Guest;
use crate::resolve::Last;

/// An open file or directory.
pub(crate) struct Descriptor {
    pub(crate) file: File,
    pub(crate) guest: Arc<Guest>,
    /// The index in [`Guest::roots`] of the directory through which it was opened.
    pub(crate) root: u32,
    pub(crate) is_read_only: bool,
    /// It is pre-opened, or was opened with `mutate-directory`.
    pub(crate) is_for_changes: bool,
}

impl Descriptor {
    pub(crate) fn preopen(
        guest: &Arc<Guest>,
        dir: Location,
        is_read_only: bool,
    ) -> Result<Descriptor> {
        let guest = guest.reserve()?;
        let file = guest.task.open_with(dir, &OpenOptions::from_flags(OpenFlags::DIRECTORY))?;
        let mut roots = guest.roots.write().unwrap_or_else(PoisonError::into_inner);
        let root = roots.len() as u32;
        roots.push(file.handle());
        drop(roots);
        Ok(Descriptor { file, guest, root, is_read_only, is_for_changes: true })
    }

    pub(crate) fn is_dir(&self) -> bool {
        self.file.file_type().is_dir()
    }

    /// The file, for calls that WASI does not allow on a directory.
    pub(crate) fn plain_file(&self) -> Result<&File> {
        if self.is_dir() { Err(Errno::EBADF.into()) } else { Ok(&self.file) }
    }

    /// Whether it is a pipe or a device, which may not be ready for a read or a write.
    #[inline]
    pub(crate) fn is_pollable(&self) -> bool {
        !self.file.file_type().is_file() && !self.is_dir()
    }

    pub(crate) fn is_same_object(&self, other: &Descriptor) -> bool {
        self.file.handle().is_same_file(&other.file.handle())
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
        let file =
            self.at(path, Last::following(follow), |at| guest.task.open_with(at, &options))?;
        if flags.writes() || flags.contains(OpenFlags::TRUNC) {
            drop_set_id(&guest.task, &file)?;
        }
        Ok(Descriptor {
            file,
            guest,
            root: self.root,
            is_read_only: self.is_read_only,
            is_for_changes: false,
        })
    }

    #[inline]
    pub(crate) fn metadata_at(&self, path: &[u8], follow: bool) -> Result<Metadata> {
        self.at(path, Last::following(follow), |at| self.guest.task.metadata(at))
    }

    pub(crate) fn set_times(&self, [accessed, modified]: [SetTime; 2]) -> Result<()> {
        self.writable_task()?.set_times(&self.file, accessed, modified)
    }

    pub(crate) fn set_times_at(&self, path: &[u8], follow: bool, to: [SetTime; 2]) -> Result<()> {
        let task = self.writable_task()?;
        self.at(path, Last::following(follow), |at| task.set_times(at, to[0], to[1]))
    }

    pub(crate) fn create_dir(&self, path: &[u8]) -> Result<()> {
        let task = self.writable_task()?;
        self.at(path, Last::Name, |at| task.create_dir(at))
    }

    pub(crate) fn remove_dir(&self, path: &[u8]) -> Result<()> {
        let task = self.writable_task()?;
        self.at(path, Last::Name, |at| task.remove_dir(at)).map_err(|error| {
            // Linux does not follow a symlink here even before a slash. WASI's test suite wants to hear that it leads out.
            let leads_out = error == Errno::ENOTDIR
                && path.ends_with(b"/")
                && self.leads_out(path, Last::Follow);
            if leads_out { Errno::EPERM.into() } else { error }
        })
    }

    pub(crate) fn remove_file(&self, path: &[u8]) -> Result<()> {
        let task = self.writable_task()?;
        self.at(path, Last::Name, |at| task.remove_file(at))
    }

    pub(crate) fn symlink(&self, target: &[u8], path: &[u8]) -> Result<()> {
        let task = self.writable_task()?;
        self.check_target(target)?;
        self.at(path, Last::Name, |at| task.symlink(target, at))
    }

    pub(crate) fn read_link(&self, path: &[u8]) -> Result<Vec<u8>> {
        let target = self.at(path, Last::NoFollow, |at| self.guest.task.read_link(at))?;
        let target = target.into_os_string().into_encoded_bytes();
        self.check_target(&target).map(|()| target)
    }

    fn check_target(&self, target: &[u8]) -> Result<()> {
        let is_refused = target.starts_with(b"/") && !self.allows_absolute_symlinks();
        if is_refused { Err(Errno::EPERM.into()) } else { Ok(()) }
    }

    pub(crate) fn rename(&self, from: &[u8], dir: &Descriptor, to: &[u8]) -> Result<()> {
        let task = dir.writable_task().and(self.writable_task())?;
        self.at_both((from, Last::Name), (dir, to), |from, to| task.rename(from, to))
    }

    /// Both ends must be writable: a new name would be a way to write to a read-only file.
    pub(crate) fn link(
        &self,
        from: &[u8],
        follow: bool,
        dir: &Descriptor,
        to: &[u8],
    ) -> Result<()> {
        let task = dir.writable_task().and(self.writable_task())?;
        self.at_both((from, Last::following(follow)), (dir, to), |from, to| {
            task.hard_link(from, to)
        })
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

/// The access mode for the rights that a guest asked for. Asking for neither right is allowed.
pub(crate) fn access_mode(reads: bool, writes: bool) -> OpenFlags {
    match (reads, writes) {
        (_, false) => OpenFlags::RDONLY,
        (false, true) => OpenFlags::WRONLY,
        (true, true) => OpenFlags::RDWR,
    }
}
