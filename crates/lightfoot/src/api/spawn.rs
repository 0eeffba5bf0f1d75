//! Making a task from another.

use std::sync::Arc;

use super::{Handle, Program, Task, ToLocation};
use crate::backend::Credentials;
use crate::ops::task::enterable;
use crate::process::{DescriptorTable, NewProcess, Process};
use crate::sync::Shared;
use crate::types::{Errno, Result};
use crate::walk::{Context, ContextCell, Settings};

/// Sets up a new task. What is not set is as in the task that spawns it. But one that is
/// confined, by [`root`](Self::root) or [`own_namespace`](Self::own_namespace), inherits no
/// descriptors, executable, command line or environment.
#[derive(Debug)]
#[must_use = "the task is made by `start`"]
pub struct TaskBuilder<'a> {
    parent: &'a Task,
    credentials: Option<Credentials>,
    umask: Option<u32>,
    root: Option<Result<Handle>>,
    current_dir: Option<Vec<u8>>,
    has_own_namespace: bool,
    inherits_descriptors: Option<bool>,
    program: Option<Program>,
    id: Option<u32>,
}

impl Task {
    /// Begins a new task, which as after `fork` is a process of its own and a child of this one.
    pub fn spawn(&self) -> TaskBuilder<'_> {
        TaskBuilder {
            parent: self,
            credentials: None,
            umask: None,
            root: None,
            current_dir: None,
            has_own_namespace: false,
            inherits_descriptors: None,
            program: None,
            id: None,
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
    /// uncover what one hides. It can add mounts, and remove those again. Nor can it make device
    /// nodes, or through /proc reach the files or environment of a process that it has not spawned.
    ///
    /// For a copy that can be taken apart, have the task call [`Task::unshare_mounts`] instead.
    pub fn own_namespace(self) -> Self {
        TaskBuilder { has_own_namespace: true, ..self }
    }

    /// Whether the task gets a copy of the descriptors. By default it does, unless it is confined:
    /// each is a way out.
    pub fn inherit_descriptors(self, inherit: bool) -> Self {
        TaskBuilder { inherits_descriptors: Some(inherit), ..self }
    }

    /// Starts the task as if it had called [`Task::exec`].
    pub fn program(self, program: Program) -> Self {
        TaskBuilder { program: Some(program), ..self }
    }

    /// The task's id, instead of the next free one.
    pub fn id(self, id: u32) -> Self {
        TaskBuilder { id: Some(id), ..self }
    }

    /// Makes the task.
    ///
    /// # Errors
    /// Those of looking up the root, and of changing to the working directory. EAGAIN if no id is
    /// free, and EEXIST if the one asked for is not.
    pub fn start(self) -> Result<Task> {
        let mut settings = Context::settings(self.parent.context().hold().held());
        let is_confined = self.root.is_some() || self.has_own_namespace;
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
        let mut inherited_dir = None;
        if self.has_own_namespace {
            // Find the working directory again by its path, as the directory itself may be hidden under a
            // mount.
            inherited_dir = (settings.cwd.place_ref() != settings.root.place_ref())
                .then(|| self.parent.current_dir().ok())
                .flatten();
            let (namespace, root) = settings.namespace.copy_for_guest(&settings.root)?;
            (settings.cwd, settings.root, settings.namespace) =
                (root.clone(), root, Arc::new(namespace));
        }
        let parent = &self.parent.0.process;
        let confinement = match self.has_own_namespace {
            true => parent.confinement.narrowed(),
            false => parent.confinement.clone(),
        };
        settings.caller.confinement = confinement.innermost();
        // If the new task cannot enter that directory, it stays at its root.
        inherited_dir.inspect(|path| drop(change_dir(&mut settings, path)));
        self.current_dir.map(|path| change_dir(&mut settings, path)).transpose()?;
        let descriptors = match self.inherits_descriptors.unwrap_or(!is_confined) {
            true => parent.descriptors.fork(),
            false => DescriptorTable::with_limit(parent.descriptors.limit()),
        };
        let (name, (image, executable)) = match self.program {
            None if is_confined => (self.parent.0.name(), (None, None)),
            None => (self.parent.0.name(), parent.program()),
            Some(Program { name, image, executable }) => {
                descriptors.close_for_exec();
                (name, (Some(Shared::new(image)), executable.map(|handle| handle.0)))
            }
        };
        let new = NewProcess { settings, confinement, descriptors, name, image, executable };
        Process::start(&parent.table, Some(parent), self.id, new).map(Task)
    }
}

/// Changes the working directory before the task exists, so that /proc never shows it anywhere else.
fn change_dir(settings: &mut Settings, dir: impl ToLocation) -> Result<()> {
    settings.cwd = enterable(&ContextCell::new(settings.clone()), &dir.to_location().query(true))?;
    Ok(())
}
