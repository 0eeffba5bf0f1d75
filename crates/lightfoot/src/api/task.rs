//! A task, and the calls on its own state.

use std::fmt;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Location, ToLocation};
use crate::backend::{Backend, Caller, Confinement, Credentials, Devices};
use crate::mount::{MountOptions, Namespace};
use crate::ops;
use crate::process::{DescriptorTable, NewProcess, Process, ProcessTable, Thread, ThreadName};
use crate::types::{Result, os_string};
use crate::walk::{ContextCell, Settings};

/// One user's view of a namespace: credentials, a umask, a root and a working directory.
///
/// Methods are named after those of [`std::fs`], and fail as Linux does. Any number of threads
/// can share a task; a clone is the same task, and [`Task::spawn`] makes another. It exits when its
/// last clone is dropped.
///
/// # Errors
/// Any call that takes a path can fail with these. A method lists only what it adds.
///
/// | errno | when |
/// |---|---|
/// | ENOENT | a name is absent, or the path is empty |
/// | ENOTDIR | a name that a `/` follows is no directory |
/// | EACCES | the task may not search a directory on the way |
/// | ELOOP | over 40 symlinks were followed |
/// | ENAMETOOLONG | a name has over 255 bytes, or the path over 4,095 |
/// | EINVAL | the path has a NUL |
/// | EXDEV, ELOOP | the walk would break a [`Resolve`](crate::Resolve) flag |
/// | EIO | the mount was [unmounted by force](crate::Unmount::Forced) |
///
/// Any change can fail with EROFS or ENOSPC. Adding or removing a name is EACCES without the right
/// to write its directory, and ENOENT if a bare [`Handle`](crate::Handle) is given for the name. A
/// back end may add any error of its own.
pub struct Task(pub(super) Arc<Thread>);

impl Clone for Task {
    fn clone(&self) -> Task {
        self.0.add_holder();
        Task(Arc::clone(&self.0))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.remove_holder();
    }
}

impl Task {
    /// A new namespace with `root` mounted at `/`, and a task in it: user 0, privileged, umask 022.
    pub fn new(root: impl Backend) -> Task {
        Task::with_options(root, MountOptions::new())
    }

    /// As [`Task::new`], with options for the root's mount.
    pub fn with_options(root: impl Backend, options: MountOptions) -> Task {
        let (namespace, root) = Namespace::new(root, options);
        let new = NewProcess {
            settings: Settings {
                caller: Caller {
                    credentials: Credentials::new(0, 0),
                    task: 0,
                    process: 0,
                    process_serial: NonZeroU64::MAX,
                    confinement: 0,
                },
                umask: 0o022,
                cwd: root.clone(),
                root,
                namespace: Arc::new(namespace),
                devices: Devices::default(),
            },
            confinement: Confinement::default(),
            descriptors: DescriptorTable::new(),
            name: ThreadName::new(b"lightfoot"),
            image: None,
            executable: None,
        };
        Task(Process::start(&ProcessTable::new(), None, None, new).expect("a new table has room"))
    }

    #[inline]
    pub(super) fn context(&self) -> &ContextCell {
        &self.0.context
    }

    pub(crate) fn thread(&self) -> &Thread {
        &self.0
    }

    /// Changes the settings of every thread of the process.
    pub(super) fn update<R>(&self, change: impl FnOnce(&mut Settings) -> R) -> R {
        self.0.process.update(change).expect("a process lives as long as its tasks")
    }

    /// Who the task is.
    pub fn credentials(&self) -> Credentials {
        self.context().hold().credentials().clone()
    }

    /// Changes who the task, and each other thread of its process, is. This is the embedder's call,
    /// and always succeeds.
    pub fn set_credentials(&self, credentials: Credentials) {
        self.update(|settings| settings.caller.credentials = credentials);
    }

    /// The permission bits that new files do not get.
    pub fn umask(&self) -> u32 {
        self.context().hold().umask
    }

    /// Sets the umask, and returns the old one.
    pub fn set_umask(&self, umask: u32) -> u32 {
        self.update(|settings| std::mem::replace(&mut settings.umask, umask & 0o777))
    }

    /// The working directory's path. ENOENT if it was removed, or lies outside the root.
    pub fn current_dir(&self) -> Result<PathBuf> {
        let path =
            ops::inspect::real_path(self.context(), &Location::from_parts(None, None).query(true))?;
        Ok(os_string(path).into())
    }

    /// Changes the working directory.
    ///
    /// # Errors
    /// ENOTDIR if it is no directory. EACCES if the task may not search it.
    pub fn set_current_dir(&self, dir: impl ToLocation) -> Result<()> {
        let place =
            dir.to_location().act(true, |query| ops::task::enterable(self.context(), query))?;
        self.update(|settings| settings.cwd = place);
        Ok(())
    }

    /// `chroot`: changes the root, and leaves the working directory where it is. EPERM unless the
    /// task is privileged. To confine a guest, use [`TaskBuilder::root`](super::TaskBuilder::root).
    pub fn set_root(&self, dir: impl ToLocation) -> Result<()> {
        let place =
            dir.to_location().act(true, |query| ops::task::new_root(self.context(), query))?;
        self.update(|settings| settings.root = place);
        Ok(())
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task")
            .field("id", &self.id())
            .field("credentials", &self.credentials())
            .finish()
    }
}
