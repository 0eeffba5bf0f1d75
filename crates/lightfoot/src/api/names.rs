//! The calls that add, remove and move names.

use super::{Location, Task, ToLocation};
use crate::ops::create::{self, CreateRequest};
use crate::ops::{remove, rename};
use crate::types::{AsBytes, FileType, RenameMode, Result};

impl Task {
    /// Makes a directory, with mode 777 less the umask.
    ///
    /// # Errors
    /// EEXIST if the name exists.
    pub fn create_dir(&self, path: impl ToLocation) -> Result<()> {
        self.create_dir_with_mode(path, 0o777)
    }

    /// Makes a directory, with `mode` less the umask.
    ///
    /// # Errors
    /// EEXIST if the name exists.
    pub fn create_dir_with_mode(&self, path: impl ToLocation, mode: u32) -> Result<()> {
        path.to_location().act(false, |query| {
            create::make(self.context(), query, CreateRequest::of(FileType::Directory, mode))
        })
    }

    /// `mknod`: makes an empty file, a FIFO, a socket or, for a privileged task, the device
    /// numbered `device`. Opening a socket is ENXIO. For FIFOs see
    /// [`MountOptions::fifos`](crate::MountOptions::fifos), and for devices [`Task::add_device`].
    ///
    /// # Errors
    /// EEXIST if the name exists. EINVAL for a symlink. EPERM for a directory, and for a device
    /// unless the task may make one.
    pub fn make_node(
        &self,
        path: impl ToLocation,
        file_type: FileType,
        mode: u32,
        device: u64,
    ) -> Result<()> {
        let request = CreateRequest { rdev: device, ..CreateRequest::of(file_type, mode) };
        path.to_location().act(false, |query| create::make_node(self.context(), query, request))
    }

    /// Makes a symlink at `link` whose text is `target`.
    ///
    /// # Errors
    /// EEXIST if `link` exists. ENOENT if `target` is empty, ENAMETOOLONG if it has over 4,095
    /// bytes, and EINVAL if it has a NUL.
    pub fn symlink(&self, target: impl AsBytes, link: impl ToLocation) -> Result<()> {
        link.to_location()
            .act(false, |query| create::symlink(self.context(), target.as_path_bytes(), query))
    }

    /// Gives `original` another name. A symlink is linked to, not followed.
    ///
    /// # Errors
    /// EEXIST if `link` exists. EXDEV if it is in another mount. EMLINK at the back end's limit.
    /// EPERM for a directory, and for what is another user's unless it is a regular file with no
    /// set-id bit that the task may read and write.
    pub fn hard_link(&self, original: impl ToLocation, link: impl ToLocation) -> Result<()> {
        original.to_location().act_on_both(link.to_location(), false, |original, link| {
            create::link(self.context(), original, link)
        })
    }

    /// Removes a name of anything but a directory.
    ///
    /// # Errors
    /// EISDIR for a directory. EBUSY for a mount point. EPERM for another user's name in a sticky
    /// directory.
    pub fn remove_file(&self, path: impl ToLocation) -> Result<()> {
        self.remove(path.to_location(), false)
    }

    /// Removes an empty directory.
    ///
    /// # Errors
    /// ENOTEMPTY if it has names. ENOTDIR if it is no directory. EBUSY for a mount point or the
    /// root. EINVAL for `.`. EPERM for another user's name in a sticky directory.
    pub fn remove_dir(&self, path: impl ToLocation) -> Result<()> {
        self.remove(path.to_location(), true)
    }

    fn remove(&self, location: Location, as_dir: bool) -> Result<()> {
        location.act(false, |query| remove::remove(self.context(), query, as_dir))
    }

    /// Moves a name. If `to` exists it is replaced, and is at no moment absent.
    ///
    /// # Errors
    /// EXDEV between mounts. EISDIR or ENOTDIR if only one of the two is a directory. ENOTEMPTY if
    /// `to` has names. EINVAL if it lies in `from`. EBUSY for a mount point, `.` or `..`. EPERM for
    /// another user's name in a sticky directory.
    pub fn rename(&self, from: impl ToLocation, to: impl ToLocation) -> Result<()> {
        self.rename_with(from, to, RenameMode::Replace)
    }

    /// `renameat2`.
    ///
    /// # Errors
    /// Those of [`Task::rename`] and of the [`RenameMode`]; EINVAL if the back end lacks that mode.
    pub fn rename_with(
        &self,
        from: impl ToLocation,
        to: impl ToLocation,
        mode: RenameMode,
    ) -> Result<()> {
        from.to_location().act_on_both(to.to_location(), false, |from, to| {
            rename::rename(self.context(), from, to, mode)
        })
    }
}
