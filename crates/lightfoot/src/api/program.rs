//! A task's ids, and the program that it appears to run.

use std::ffi::OsString;

use super::{Handle, Task};
use crate::process::{Image, Process, ThreadName};
use crate::types::{AsBytes, Result, os_string};

/// What [`Proc`](crate::Proc) shows of a program. lightfoot runs nothing itself.
#[derive(Clone, Debug)]
pub struct Program {
    pub(super) name: ThreadName,
    pub(super) image: Image,
    pub(super) executable: Option<Handle>,
}

/// As in a C string, a NUL ends the text.
fn push_string(strings: &mut Vec<u8>, parts: &[&[u8]]) {
    strings.extend(parts.iter().copied().flatten().take_while(|&&byte| byte != 0).chain([&0]));
}

impl Program {
    /// `path` is the first argument. Its last component, cut to 15 bytes, becomes the task's name.
    pub fn new(path: impl AsBytes) -> Program {
        let path = path.as_path_bytes();
        let name = ThreadName::new(path.rsplit(|&byte| byte == b'/').next().unwrap_or(path));
        Program { name, image: Image::default(), executable: None }.args([path])
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsBytes>) -> Program {
        for arg in args {
            push_string(&mut self.image.command_line, &[arg.as_path_bytes()]);
        }
        self
    }

    /// Adds a variable to the environment, which starts empty.
    pub fn env(mut self, key: impl AsBytes, value: impl AsBytes) -> Program {
        push_string(
            &mut self.image.environment,
            &[key.as_path_bytes(), b"=", value.as_path_bytes()],
        );
        self
    }

    /// Where `/proc/PID/exe` leads. As on Linux, that keeps its mount busy.
    pub fn executable(self, file: Handle) -> Program {
        Program { executable: Some(file), ..self }
    }
}

impl Task {
    /// The thread id: 1 for a task from [`Task::new`]. Those spawned from it count up, and take the
    /// ids of tasks that have exited only on reaching the [limit](Task::set_id_limit).
    pub fn id(&self) -> u32 {
        self.0.id
    }

    /// The process id, which is the id of the process's first thread.
    pub fn process_id(&self) -> u32 {
        self.0.process.id
    }

    /// The id of the process that spawned this one; 1 once that has exited, and 0 for process 1.
    pub fn parent_id(&self) -> u32 {
        self.0.process.parent_id()
    }

    /// `kernel.pid_max`: keeps the ids of new tasks below `limit`, for all that are related to this
    /// one. It starts at 4,194,304, and is never higher.
    pub fn set_id_limit(&self, limit: u32) {
        self.0.process.table.set_limit(limit);
    }

    /// The thread's name, as in `/proc/PID/comm`.
    pub fn name(&self) -> OsString {
        os_string(self.0.name().as_bytes().to_vec())
    }

    /// Names the thread. As on Linux the name is cut at 15 bytes.
    pub fn set_name(&self, name: impl AsBytes) {
        self.0.set_name(ThreadName::new(name.as_path_bytes()));
    }

    /// Another thread of this process. It has its own id and name, and shares all else: the
    /// credentials, umask, root, working directory, namespace and descriptors.
    ///
    /// # Errors
    /// EAGAIN if no id is free.
    pub fn spawn_thread(&self) -> Result<Task> {
        Process::start_thread(&self.0).map(Task)
    }

    /// The filesystem's part in `execve`: closes the descriptors that are marked for it, and shows
    /// `program` from now on. Other threads are the embedder's to end.
    pub fn exec(&self, program: Program) {
        self.0.process.exec(program.name, program.image, program.executable.map(|handle| handle.0));
        self.0.set_name(program.name);
    }
}
