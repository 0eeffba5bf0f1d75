//! Making a task from another.

use std::sync::Arc;

use super::{Handle, Task, ToLocation};
use crate::backend::Credentials;
use crate::types::{Errno, Result};
use crate::walk::Context;

/// Sets up a new task. What is not set is as in the task that spawns it.
#[derive(Debug)]
#[must_use = "the task is made by `start`"]
pub struct TaskBuilder<'a> {
    parent: &'a Task,
    credentials: Option<Credentials>,
    umask: Option<u32>,
    root: Option<Result<Handle>>,
    current_dir: Option<Vec<u8>>,
    has_own_namespace: bool,
}

impl Task {
    /// Begins a new task.
    pub fn spawn(&self) -> TaskBuilder<'_> {
        TaskBuilder {
            parent: self,
            credentials: None,
            umask: None,
            root: None,
            current_dir: None,
            has_own_namespace: false,
        }
    }
}

impl TaskBuilder<'_> {
    /// The user and group, with no other groups, privileged exactly if `uid` is 0.
    pub fn user(self, uid: u32, gid: u32) -> Self {
        self.credentials(Credentials::new(uid, gid))
    }

    /// Who the task is.
    pub fn credentials(self, credentials: Credentials) -> Self {
        TaskBuilder { credentials: Some(credentials), ..self }
    }

    /// The umask.
    pub fn umask(self, umask: u32) -> Self {
        TaskBuilder { umask: Some(umask & 0o777), ..self }
    }

    /// Confines the task to a directory, as the spawning task sees it. The working directory
    /// moves there too.
    pub fn root(self, dir: impl ToLocation) -> Self {
        TaskBuilder { root: Some(self.parent.handle(dir)), ..self }
    }

    /// The working directory, as the new task sees it.
    pub fn current_dir(self, path: impl crate::AsBytes) -> Self {
        TaskBuilder { current_dir: Some(path.as_path_bytes().to_vec()), ..self }
    }

    /// Gives the task a namespace of its own: a copy of the mounts from its root down, locked as
    /// they are. Even with privilege it cannot make a read-only one writable, lift `noexec`, or
    /// uncover what one hides. It can add mounts, and remove those again.
    ///
    /// For a copy that can be taken apart, have the task call [`Task::unshare_mounts`] instead.
    pub fn own_namespace(self) -> Self {
        TaskBuilder { has_own_namespace: true, ..self }
    }

    /// Makes the task.
    ///
    /// # Errors
    /// Those of looking up the root, and of changing to the working directory.
    pub fn start(self) -> Result<Task> {
        let mut settings = Context::settings(self.parent.context().hold().held());
        if let Some(Handle(root)) = self.root.transpose()? {
            if !root.entry.is_dir() {
                return Err(Errno::ENOTDIR.into());
            }
            (settings.root, settings.cwd) = (root.clone(), root);
        }
        if let Some(credentials) = self.credentials {
            settings.caller.credentials = credentials;
        }
        settings.umask = self.umask.unwrap_or(settings.umask);
        if self.has_own_namespace {
            let copy = settings.namespace.copy_for_guest(&mut settings.root, &mut settings.cwd)?;
            settings.namespace = Arc::new(copy);
        }
        let task = Task::start(&self.parent.0.family, settings);
        if let Some(path) = self.current_dir {
            task.set_current_dir(path)?;
        }
        Ok(task)
    }
}
