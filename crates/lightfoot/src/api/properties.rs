//! The calls that read and set what a file is: its attributes, its target, its path.

use std::path::PathBuf;
use std::sync::Arc;

use super::{Handle, Location, Task, ToLocation};
use crate::ops::{attributes, inspect, xattr};
use crate::types::{
    Access, AsBytes, Clock, Errno, Metadata, Permissions, Result, SetTime, Statistics, XattrMode,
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

    /// Whether the path leads to something. Any error but ENOENT is returned, as by
    /// [`std::fs::exists`]: so `file/name` is ENOTDIR.
    pub fn exists(&self, path: impl ToLocation) -> Result<bool> {
        match self.metadata(path) {
            Err(error) if error == Errno::ENOENT => Ok(false),
            result => result.map(|_| true),
        }
    }

    /// Succeeds if the task may do all of `want`.
    ///
    /// # Errors
    /// EACCES if it may not. EROFS for writing on a read-only mount.
    pub fn access(&self, path: impl ToLocation, want: Access) -> Result<()> {
        inspect::access(self.context(), &path.to_location().query(true), want)
    }

    /// A symlink's text.
    ///
    /// # Errors
    /// EINVAL if it is no symlink; for a handle, ENOENT.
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
    ///
    /// # Errors
    /// EPERM unless the task owns it or is privileged. EOPNOTSUPP for a symlink itself.
    pub fn set_permissions(&self, path: impl ToLocation, permissions: Permissions) -> Result<()> {
        path.to_location()
            .act(true, |query| attributes::chmod(self.context(), query, permissions.mode()))
    }

    /// Changes the owner, the group, or both.
    ///
    /// # Errors
    /// EPERM without privilege, except that an owner may choose among its own groups.
    pub fn chown(&self, path: impl ToLocation, uid: Option<u32>, gid: Option<u32>) -> Result<()> {
        path.to_location().act(true, |query| attributes::chown(self.context(), query, uid, gid))
    }

    /// As [`Task::chown`], of a symlink itself.
    pub fn lchown(&self, path: impl ToLocation, uid: Option<u32>, gid: Option<u32>) -> Result<()> {
        self.chown(Location::follow(path.to_location(), false), uid, gid)
    }

    /// `utimensat`.
    ///
    /// # Errors
    /// EPERM unless the task owns it or is privileged. To set both to [`SetTime::Now`] the right to
    /// write is enough, and the error is EACCES.
    pub fn set_times(
        &self,
        path: impl ToLocation,
        accessed: SetTime,
        modified: SetTime,
    ) -> Result<()> {
        path.to_location()
            .act(true, |query| attributes::set_times(self.context(), query, accessed, modified))
    }

    /// Sets a file's length. What is added is a hole.
    ///
    /// # Errors
    /// EACCES if the task may not write it. EISDIR for a directory. EINVAL for anything else but a
    /// regular file, or a length above `i64::MAX`.
    pub fn truncate(&self, path: impl ToLocation, len: u64) -> Result<()> {
        path.to_location().act(true, |query| attributes::truncate(self.context(), query, len))
    }

    /// An extended attribute's value.
    ///
    /// # Errors
    /// ENODATA if there is none. EACCES if the task may not read the file. ERANGE unless the name
    /// has 1 to 255 bytes. EOPNOTSUPP outside `user.`, `trusted.`, `security.` and the two
    /// [ACLs](Task::acl), or if the back end keeps no such attributes.
    pub fn get_xattr(&self, path: impl ToLocation, name: impl AsBytes) -> Result<Vec<u8>> {
        xattr::get(self.context(), &path.to_location().query(true), name.as_path_bytes())
    }

    /// The names of the extended attributes that the task may know of.
    pub fn list_xattrs(&self, path: impl ToLocation) -> Result<Vec<Vec<u8>>> {
        xattr::list(self.context(), &path.to_location().query(true))
    }

    /// Sets an extended attribute.
    ///
    /// # Errors
    /// Those of the [`XattrMode`], and those of the name in [`Task::get_xattr`]. E2BIG above 64
    /// KiB. EACCES if the task may not write the file. EPERM for `user.` on anything but a regular
    /// file or a directory, and for the other two without privilege.
    pub fn set_xattr(
        &self,
        path: impl ToLocation,
        name: impl AsBytes,
        value: impl AsRef<[u8]>,
        mode: XattrMode,
    ) -> Result<()> {
        path.to_location().act(true, |query| {
            xattr::set(self.context(), query, name.as_path_bytes(), value.as_ref(), mode)
        })
    }

    /// Removes an extended attribute.
    ///
    /// # Errors
    /// ENODATA if there is none, and otherwise as for [`Task::set_xattr`].
    pub fn remove_xattr(&self, path: impl ToLocation, name: impl AsBytes) -> Result<()> {
        path.to_location()
            .act(true, |query| xattr::remove(self.context(), query, name.as_path_bytes()))
    }
}

impl Handle {
    /// Whether its filesystem keeps the flags that `chattr` sets.
    pub(crate) fn has_file_flags(&self) -> bool {
        self.0.sb().protocol.has_file_flags
    }

    /// The clock that its filesystem was given, if any.
    pub(crate) fn clock(&self) -> Option<&Arc<dyn Clock>> {
        self.0.mounted_backend().traits.clock.as_ref()
    }
}

impl Task {
    /// Whether it may make files immutable or append-only.
    pub(crate) fn may_protect_files(&self) -> bool {
        let context = self.context().hold();
        context.caller.credentials.is_privileged() && !context.caller.is_confined()
    }

    pub(crate) fn get_unserved_xattr(&self, file: &Handle, name: &[u8]) -> Result<Vec<u8>> {
        xattr::get_unserved(self.context(), &file.to_location().query(true), name)
    }

    pub(crate) fn set_unserved_xattr(
        &self,
        file: &Handle,
        name: &[u8],
        value: Option<&[u8]>,
    ) -> Result<()> {
        xattr::set_unserved(self.context(), &file.to_location().query(true), name, value)
    }
}
