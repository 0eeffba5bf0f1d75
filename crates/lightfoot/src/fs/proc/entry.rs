//! What an embedder can add to /proc, and where.

use std::fmt;
use std::sync::Arc;

use super::entry_tree::{Content, Rights};
use crate::api::{Handle, Task};
use crate::backend::{Call, Jump, Link};
use crate::node::check_link_text;
use crate::types::{AsBytes, Errno, Error, Result};

/// A part of /proc that takes the embedder's entries.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Area<'a> {
    /// `/proc` itself, for paths such as `sys/kernel/hostname` or `cpuinfo`.
    Top,
    /// `PID/net`, of every process.
    Net,
    /// `PID/map_files`, of this task's process, until that exits.
    MapFiles(&'a Task),
    /// `PID` and `PID/task/TID`, of every process and thread, for files such as `maps` or `limits`.
    Tasks,
}

/// The directory of a process or a thread, under which a [file](Entry::task_file) is read or written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TaskDir {
    /// The [id](Task::id) of the task that it describes.
    pub task_id: u32,
    /// That task's [process id](Task::process_id).
    pub process_id: u32,
    /// It is `PID/task/TID` and not `PID`, so its figures are those of one thread.
    pub is_thread: bool,
}

pub(super) type Reader = Arc<dyn Fn(&Call, Option<TaskDir>) -> Result<Vec<u8>> + Send + Sync>;
pub(super) type Writer = Arc<dyn Fn(&Call, Option<TaskDir>, &[u8]) -> Result<()> + Send + Sync>;

/// A file or link of the embedder's. It belongs to root at the top and in `net`. Elsewhere it belongs
/// to the user of the task that it is under.
pub struct Entry {
    kind: Source,
    rights: Rights,
    /// It makes sense only under a task's directory.
    needs_task: bool,
}

fn process_id(dir: Option<TaskDir>) -> Option<u32> {
    dir.map(|dir| dir.process_id)
}

enum Source {
    File(Reader, Option<Writer>),
    Symlink(Vec<u8>),
    Jump(Handle),
}

impl Entry {
    fn new(kind: Source, mode: u32) -> Entry {
        Entry { kind, rights: Rights::public(mode), needs_task: false }
    }

    /// A file of mode 444. Each read from its start calls `read`, which is told the id of the
    /// process whose directory it is in, if any.
    pub fn file(
        read: impl Fn(&Call, Option<u32>) -> Result<Vec<u8>> + Send + Sync + 'static,
    ) -> Entry {
        Entry::new(
            Source::File(Arc::new(move |call, dir| read(call, process_id(dir))), None),
            0o444,
        )
    }

    /// A file of mode 444 that always holds `text`.
    pub fn text(text: impl Into<Vec<u8>>) -> Entry {
        let text = text.into();
        Entry::file(move |_, _| Ok(text.clone()))
    }

    /// As [`Entry::file`], with mode 644, and each write handed whole to `write`.
    pub fn writable_file(
        read: impl Fn(&Call, Option<u32>) -> Result<Vec<u8>> + Send + Sync + 'static,
        write: impl Fn(&Call, Option<u32>, &[u8]) -> Result<()> + Send + Sync + 'static,
    ) -> Entry {
        let read: Reader = Arc::new(move |call, dir| read(call, process_id(dir)));
        let write: Writer = Arc::new(move |call, dir, data| write(call, process_id(dir), data));
        Entry::new(Source::File(read, Some(write)), 0o644)
    }

    /// As [`Entry::file`], and `read` is also told which thread the file is under. It cannot go in
    /// [`Area::Top`].
    ///
    /// ```
    /// use lightfoot::proc::{Area, Entry};
    /// use lightfoot::{Proc, Task, Tmpfs};
    ///
    /// let task = Task::new(Tmpfs::new());
    /// let proc = Proc::new(&task);
    /// task.create_dir("/proc")?;
    /// task.mount("/proc", proc.clone())?;
    ///
    /// let maps = Entry::task_file(|_, dir| Ok(format!("the maps of {}\n", dir.process_id).into()));
    /// proc.add(Area::Tasks, "maps", maps.private())?;
    /// assert_eq!(task.read("/proc/thread-self/maps")?, b"the maps of 1\n");
    /// # Ok::<(), lightfoot::Error>(())
    /// ```
    pub fn task_file(
        read: impl Fn(&Call, TaskDir) -> Result<Vec<u8>> + Send + Sync + 'static,
    ) -> Entry {
        let read: Reader = Arc::new(move |call, dir| read(call, dir.ok_or(Errno::ESRCH)?));
        Entry { needs_task: true, ..Entry::new(Source::File(read, None), 0o444) }
    }

    /// As [`Entry::task_file`], with mode 644, and each write handed whole to `write`.
    pub fn writable_task_file(
        read: impl Fn(&Call, TaskDir) -> Result<Vec<u8>> + Send + Sync + 'static,
        write: impl Fn(&Call, TaskDir, &[u8]) -> Result<()> + Send + Sync + 'static,
    ) -> Entry {
        let read: Reader = Arc::new(move |call, dir| read(call, dir.ok_or(Errno::ESRCH)?));
        let write: Writer =
            Arc::new(move |call, dir, data| write(call, dir.ok_or(Errno::ESRCH)?, data));
        Entry { needs_task: true, ..Entry::new(Source::File(read, Some(write)), 0o644) }
    }

    /// An ordinary symlink.
    pub fn symlink(target: impl AsBytes) -> Entry {
        Entry::new(Source::Symlink(target.as_path_bytes().to_vec()), 0o777)
    }

    /// A magic link to `target`, which it keeps in use until the entry is removed. If `target` is
    /// in a namespace where this `/proc` is mounted, remove the entry when you are done, or the two
    /// may keep each other alive.
    pub fn jump(target: Handle) -> Entry {
        Entry::new(Source::Jump(target), 0o777)
    }

    /// Replaces the permission bits.
    pub fn mode(self, mode: u32) -> Entry {
        Entry { rights: Rights { mode: mode & 0o777, ..self.rights }, ..self }
    }

    /// Makes it EACCES for all who may not trace the task that it is under, whatever its mode. Linux does so
    /// for `maps`, `smaps`, `auxv` and `io`. Only entries in [`Area::Tasks`] and [`Area::MapFiles`] can be private.
    pub fn private(self) -> Entry {
        Entry { rights: Rights { is_private: true, ..self.rights }, ..self }
    }

    pub(super) fn into_content(self, area: Area) -> Result<(Content, Rights)> {
        if self.needs_task && matches!(area, Area::Top)
            || self.rights.is_private && matches!(area, Area::Top | Area::Net)
        {
            return Err(Error::with_reason(Errno::EINVAL, "the entry needs a task to belong to"));
        }
        let content = match self.kind {
            Source::File(read, write) => Content::File(read, write),
            Source::Symlink(text) => {
                check_link_text(&text, Errno::EINVAL)?;
                Content::Link(Link::Text(text))
            }
            Source::Jump(target) => {
                let jump = match area {
                    Area::MapFiles(task) => Jump::owned_by(&task.thread().process.confinement),
                    _ => Jump::new(None),
                };
                jump.set(Some(&target));
                Content::Link(Link::Jump(jump))
            }
        };
        Ok((content, self.rights))
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry")
            .field("mode", &format_args!("{:o}", self.rights.mode))
            .finish_non_exhaustive()
    }
}
