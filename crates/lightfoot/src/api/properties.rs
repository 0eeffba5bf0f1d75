//! The calls that read and set what a file is: its attributes, its target, its path.

use std::path::PathBuf;

use super::{Handle, Location, Task, ToLocation};
use crate::ops::{attributes, inspect, xattr};
use crate::types::{
    Access, AsBytes, Errno, Metadata, Permissions, Result, SetTime, Statistics, XattrMode,
    os_string,
};

impl Task {
    /// `stat`.
    #[inline]
    pub fn metadata(&self, path: impl ToLocation) -> Result<Metadata> {
        inspect::stat(self.context(), &path.to_location().query(true))
    }

    /// `lstat`: of a symlink itself, not of its target.
    #[inline]
    pub fn symlink_metadata(&self, path: impl ToLocation) -> Result<Metadata> {
        inspect::stat(self.context(), &path.to_location().query(false))
    }

    /// Whether the path leads to something. Any error but ENOENT is returned.
    pub fn exists(&self, path: impl ToLocation) -> Result<bool> {
        match self.metadata(path) {
            Err(error) if error == Errno::ENOENT => Ok(false),
            result => result.map(|_| true),
        }
    }

    /// Succeeds if the task may do all of `want`.
    pub fn access(&self, path: impl ToLocation, want: Access) -> Result<()> {
        inspect::access(self.context(), &path.to_location().query(true), want)
    }

    /// A symlink's text.
    pub fn read_link(&self, path: impl ToLocation) -> Result<PathBuf> {
        Ok(os_string(inspect::read_link(self.context(), &path.to_location().query(false))?).into())
    }

    /// `realpath`: the path from the task's root, with no symlink, `.` or `..` in it. ENOENT for
    /// a handle whose object has been removed or lies outside the root.
    pub fn canonicalize(&self, path: impl ToLocation) -> Result<PathBuf> {
        Ok(os_string(inspect::real_path(self.context(), &path.to_location().query(true))?).into())
    }

    /// Where a handle or a path is, as Linux prints it in `/proc/self/fd`: with ` (deleted)` added
    /// if it has lost its name, and from the top of its mounts if it lies outside the root.
    pub fn describe(&self, path: impl ToLocation) -> Result<PathBuf> {
        Ok(os_string(inspect::describe(self.context(), &path.to_location().query(true))?).into())
    }

    /// A handle on what the path leads to. It needs no right to the object itself.
    pub fn handle(&self, path: impl ToLocation) -> Result<Handle> {
        inspect::place(self.context(), &path.to_location().query(true)).map(Handle)
    }

    /// The space and inodes of the filesystem that holds the path.
    pub fn statfs(&self, path: impl ToLocation) -> Result<Statistics> {
        inspect::statistics(self.context(), &path.to_location().query(true))
    }

    /// `chmod`.
    pub fn set_permissions(&self, path: impl ToLocation, permissions: Permissions) -> Result<()> {
        attributes::chmod(self.context(), &path.to_location().query(true), permissions.mode())
    }

    /// Changes the owner, the group, or both.
    pub fn chown(&self, path: impl ToLocation, uid: Option<u32>, gid: Option<u32>) -> Result<()> {
        attributes::chown(self.context(), &path.to_location().query(true), uid, gid)
    }

    /// As [`Task::chown`], of a symlink itself.
    pub fn lchown(&self, path: impl ToLocation, uid: Option<u32>, gid: Option<u32>) -> Result<()> {
        self.chown(Location::follow(path.to_location(), false), uid, gid)
    }

    /// `utimensat`.
    pub fn set_times(
        &self,
        path: impl ToLocation,
        accessed: SetTime,
        modified: SetTime,
    ) -> Result<()> {
        attributes::set_times(self.context(), &path.to_location().query(true), accessed, modified)
    }

    /// Sets a file's length. What is added is a hole.
    pub fn truncate(&self, path: impl ToLocation, len: u64) -> Result<()> {
        attributes::truncate(self.context(), &path.to_location().query(true), len)
    }

    /// An extended attribute's value. ENODATA if there is none.
    pub fn get_xattr(&self, path: impl ToLocation, name: impl AsBytes) -> Result<Vec<u8>> {
        xattr::get(self.context(), &path.to_location().query(true), name.as_path_bytes())
    }

    /// The names of the extended attributes that the task may know of.
    pub fn list_xattrs(&self, path: impl ToLocation) -> Result<Vec<Vec<u8>>> {
        xattr::list(self.context(), &path.to_location().query(true))
    }

    /// Sets an extended attribute, to at most 64 KiB (E2BIG).
    pub fn set_xattr(
        &self,
        path: impl ToLocation,
        name: impl AsBytes,
        value: impl AsRef<[u8]>,
        mode: XattrMode,
    ) -> Result<()> {
        xattr::set(
            self.context(),
            &path.to_location().query(true),
            name.as_path_bytes(),
            value.as_ref(),
            mode,
        )
    }

    /// Removes an extended attribute. ENODATA if there is none.
    pub fn remove_xattr(&self, path: impl ToLocation, name: impl AsBytes) -> Result<()> {
        xattr::remove(self.context(), &path.to_location().query(true), name.as_path_bytes())
    }
}
