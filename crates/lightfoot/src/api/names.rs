//! The calls that add, remove and move names.

use super::{Location, Task, ToLocation};
use crate::ops::create::{self, Wish};
use crate::ops::{remove, rename};
use crate::types::{AsBytes, FileType, RenameMode, Result};

impl Task {
    /// Makes a directory, with mode 777 less the umask.
    pub fn create_dir(&self, path: impl ToLocation) -> Result<()> {
        self.create_dir_with_mode(path, 0o777)
    }

    /// Makes a directory, with `mode` less the umask.
    pub fn create_dir_with_mode(&self, path: impl ToLocation, mode: u32) -> Result<()> {
        create::make(
            self.context(),
            &path.to_location().query(false),
            Wish::of(FileType::Directory, mode),
        )
    }

    /// `mknod`: makes an empty file, a FIFO, a socket or, for a privileged task, the device
    /// numbered `device`. Opening a FIFO or a socket is ENXIO; for devices see [`Task::add_device`].
    pub fn make_node(
        &self,
        path: impl ToLocation,
        file_type: FileType,
        mode: u32,
        device: u64,
    ) -> Result<()> {
        let wish = Wish { rdev: device, ..Wish::of(file_type, mode) };
        create::make_node(self.context(), &path.to_location().query(false), wish)
    }

    /// Makes a symlink at `link` whose text is `target`.
    pub fn symlink(&self, target: impl AsBytes, link: impl ToLocation) -> Result<()> {
        create::symlink(self.context(), target.as_path_bytes(), &link.to_location().query(false))
    }

    /// Gives `original` another name. A symlink is linked to, not followed.
    pub fn hard_link(&self, original: impl ToLocation, link: impl ToLocation) -> Result<()> {
        create::link(
            self.context(),
            &original.to_location().query(false),
            &link.to_location().query(false),
        )
    }

    /// Removes a name of anything but a directory.
    pub fn remove_file(&self, path: impl ToLocation) -> Result<()> {
        self.remove(path.to_location(), false)
    }

    /// Removes an empty directory.
    pub fn remove_dir(&self, path: impl ToLocation) -> Result<()> {
        self.remove(path.to_location(), true)
    }

    fn remove(&self, location: Location, as_dir: bool) -> Result<()> {
        remove::remove(self.context(), &location.query(false), as_dir)
    }

    /// Moves a name. If `to` exists it is replaced, and is at no moment absent.
    pub fn rename(&self, from: impl ToLocation, to: impl ToLocation) -> Result<()> {
        self.rename_with(from, to, RenameMode::Replace)
    }

    /// `renameat2`.
    pub fn rename_with(
        &self,
        from: impl ToLocation,
        to: impl ToLocation,
        mode: RenameMode,
    ) -> Result<()> {
        rename::rename(
            self.context(),
            &from.to_location().query(false),
            &to.to_location().query(false),
            mode,
        )
    }
}
