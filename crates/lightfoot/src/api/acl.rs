//! The calls on a file's ACLs and flags.

use super::{Task, ToLocation};
use crate::ops;
use crate::types::{Acl, AclKind, FileFlags, Result};

impl Task {
    /// One of a file's ACLs. A file whose mode says everything has no access ACL. The same is also an
    /// [extended attribute](AclKind::xattr_name), as on Linux.
    ///
    /// # Errors
    /// EOPNOTSUPP for a symlink, or if the filesystem has no ACLs.
    pub fn acl(&self, path: impl ToLocation, kind: AclKind) -> Result<Option<Acl>> {
        ops::acl::get(self.context(), &path.to_location().query(true), kind)
    }

    /// Replaces one of a file's ACLs, or with `None` removes it. An access ACL sets the mode too.
    ///
    /// ```
    /// use lightfoot::{AclKind, Errno, Task, Tmpfs};
    ///
    /// let task = Task::new(Tmpfs::new());
    /// task.write("/plan", "for two")?;
    /// task.set_acl("/plan", AclKind::Access, Some(&"u::rw,u:1000:r,g::-,o::-".parse()?))?;
    ///
    /// assert!(task.spawn().user(1000, 1000).start()?.read("/plan").is_ok());
    /// assert_eq!(task.spawn().user(1001, 1001).start()?.read("/plan").unwrap_err(), Errno::EACCES);
    /// # Ok::<(), lightfoot::Error>(())
    /// ```
    ///
    /// # Errors
    /// Those of [`Task::acl`]. EPERM unless the task owns the file or is privileged. EACCES for a default
    /// ACL on anything but a directory.
    pub fn set_acl(&self, path: impl ToLocation, kind: AclKind, acl: Option<&Acl>) -> Result<()> {
        let value = acl.map(Acl::to_xattr).unwrap_or_default();
        path.to_location().act(true, |query| ops::acl::set(self.context(), query, kind, &value))
    }

    /// `chattr`: replaces the [flags](crate::Metadata::flags) of a regular file or a directory.
    ///
    /// # Errors
    /// ENOTTY for any other type of file, or if the filesystem has no flags. EPERM unless the task owns the
    /// file or is privileged. Changing `IMMUTABLE` or `APPEND` needs privilege, and a guest's is not enough.
    pub fn set_file_flags(&self, path: impl ToLocation, flags: FileFlags) -> Result<()> {
        path.to_location()
            .act(true, |query| ops::attributes::set_flags(self.context(), query, flags))
    }
}
