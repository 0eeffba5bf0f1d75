//! A task, and the calls on its own state.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use super::family::Family;
use super::{Location, ToLocation};
use crate::backend::{Backend, Caller, Credentials};
use crate::mount::{MountOptions, Namespace};
use crate::ops;
use crate::types::{Result, os_string};
use crate::walk::{ContextCell, Settings};

/// One user's view of a namespace: credentials, a umask, a root and a working directory.
///
/// Methods follow [`std::fs`] in name and signature, and fail as Linux does. Any number of threads
/// can share a task; a clone is the same task, and [`Task::spawn`] makes another.
#[derive(Clone)]
pub struct Task(pub(super) Arc<TaskState>);

pub(super) struct TaskState {
    pub(super) context: ContextCell,
    pub(super) family: Arc<Family>,
}

impl Drop for TaskState {
    fn drop(&mut self) {
        self.family.remove(self.context.hold().caller.task);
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
        let settings = Settings {
            caller: Caller { credentials: Credentials::new(0, 0), task: 0 },
            umask: 0o022,
            cwd: root.clone(),
            root,
            namespace: Arc::new(namespace),
        };
        Task::start(&Arc::default(), settings)
    }

    pub(super) fn start(family: &Arc<Family>, mut settings: Settings) -> Task {
        Task(family.add(|id| {
            settings.caller.task = id;
            TaskState { context: ContextCell::new(settings), family: Arc::clone(family) }
        }))
    }

    #[inline]
    pub(super) fn context(&self) -> &ContextCell {
        &self.0.context
    }

    /// 1 for a task from [`Task::new`], and counting up for those spawned from it.
    pub fn id(&self) -> u32 {
        self.context().hold().caller.task
    }

    /// Who the task is.
    pub fn credentials(&self) -> Credentials {
        self.context().hold().credentials().clone()
    }

    /// Changes who the task is. This is the embedder's call, and always succeeds.
    pub fn set_credentials(&self, credentials: Credentials) {
        self.context().update(|settings| settings.caller.credentials = credentials);
    }

    /// The permission bits that new files do not get.
    pub fn umask(&self) -> u32 {
        self.context().hold().umask
    }

    /// Sets the umask, and returns the old one.
    pub fn set_umask(&self, umask: u32) -> u32 {
        self.context().update(|settings| std::mem::replace(&mut settings.umask, umask & 0o777))
    }

    /// The working directory's path. ENOENT if it was removed, or lies outside the root.
    pub fn current_dir(&self) -> Result<PathBuf> {
        let path =
            ops::inspect::real_path(self.context(), &Location::from_parts(None, None).query(true))?;
        Ok(os_string(path).into())
    }

    /// Changes the working directory.
    pub fn set_current_dir(&self, dir: impl ToLocation) -> Result<()> {
        ops::task::chdir(self.context(), &dir.to_location().query(true))
    }

    /// `chroot`: changes the root, and leaves the working directory where it is. EPERM unless the
    /// task is privileged. To confine a guest, use [`TaskBuilder::root`](super::TaskBuilder::root).
    pub fn set_root(&self, dir: impl ToLocation) -> Result<()> {
        ops::task::chroot(self.context(), &dir.to_location().query(true))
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
