//! `/proc`, for lightfoot's own tasks.
//!
//! It is an ordinary cached back end. Each answer's lease depends on tokens that the process layer
//! revokes when the answer changes. Anything that differs between callers is expressed as data, a
//! `Link` or a `Privacy`, that the walk evaluates. So a cached lookup runs no code in this module.

mod backend;
mod entry;
mod entry_tree;
mod figures;
mod listing;
mod lookup;
mod mounts;
mod node;
mod status;
mod system;
mod task;
mod text;

use std::fmt;
use std::sync::Arc;

pub use entry::{Area, Entry, TaskDir};
pub use figures::{Figures, RunState, SystemFigures, TaskFigures};

use entry_tree::EntryTree;
use task::PidEntry;

use crate::api::Task;
use crate::process::ProcessTable;
use crate::types::{AsBytes, Errno, Error, Result};

/// Linux's `/proc`, describing lightfoot's own tasks and never the host's. Clones are the same
/// one, so keep a clone to add entries after mounting.
///
/// ```
/// use lightfoot::{Proc, Program, Task, Tmpfs};
///
/// let task = Task::new(Tmpfs::new());
/// task.create_dir("/proc")?;
/// task.mount("/proc", Proc::new(&task))?;
///
/// let shell = task.spawn().program(Program::new("/bin/sh").args(["-i"])).start()?;
/// assert_eq!(shell.read_link("/proc/self")?.to_str(), Some("2"));
/// assert_eq!(task.read("/proc/2/cmdline")?, b"/bin/sh\0-i\0");
/// drop(shell);
/// assert!(!task.exists("/proc/2")?);
/// # Ok::<(), lightfoot::Error>(())
/// ```
#[derive(Clone)]
pub struct Proc {
    table: Arc<ProcessTable>,
    hide: HidePid,
    cache_budget: usize,
    figures: Arc<dyn Figures>,
    top: Arc<EntryTree>,
    net: Arc<EntryTree>,
    /// Shown in every task's directory, over the standard entries.
    tasks: Arc<EntryTree>,
}

/// What a task sees of the processes that it may not look into: Linux's `hidepid`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum HidePid {
    /// 0: everything but the entries that need the right to trace the process.
    #[default]
    Off,
    /// 1: their directories, which it cannot enter.
    NoAccess,
    /// 2: nothing.
    Invisible,
}

impl Proc {
    /// A `/proc` that describes `task` and every task related to it by spawning. Only those tasks
    /// should use it.
    pub fn new(task: &Task) -> Proc {
        Proc {
            table: Arc::clone(&task.thread().process.table),
            hide: HidePid::Off,
            cache_budget: 32 << 20,
            figures: Arc::new(figures::Defaults),
            top: Arc::new(system::standard_entries()),
            net: Arc::default(),
            tasks: Arc::default(),
        }
    }

    /// Sets what users see of each other's processes.
    pub fn hide_pid(self, hide: HidePid) -> Proc {
        Proc { hide, ..self }
    }

    /// Takes the figures that lightfoot cannot know, such as memory and times, from `figures`.
    pub fn figures(self, figures: impl Figures) -> Proc {
        Proc { figures: Arc::new(figures), ..self }
    }

    /// Sets the most memory that its cached names may take, those of exited tasks included. The
    /// default is 32 MiB.
    pub fn cache_budget(self, bytes: usize) -> Proc {
        Proc { cache_budget: bytes, ..self }
    }

    /// Puts `entry` at `path` in `area`, in the place of any file or link that is there.
    /// Directories are made as needed. In [`Area::Tasks`], an entry that replaces a
    /// [private](Entry::private) standard one is private too.
    ///
    /// # Errors
    /// EINVAL for a path with an invalid name, one that starts with a process id, or one in a standard
    /// directory of a task, such as `fd`; and for an entry that `area` cannot take. ENOTDIR and
    /// EISDIR if a file or a directory is in the way.
    pub fn add(&self, area: Area, path: impl AsBytes, entry: Entry) -> Result<()> {
        let path = path.as_path_bytes();
        let mut names = path.split(|&byte| byte == b'/').filter(|name| !name.is_empty());
        let (first, is_nested) = (names.next(), names.next().is_some());
        if matches!(area, Area::Top) && first.and_then(text::parse_number).is_some() {
            return Err(Error::with_reason(Errno::EINVAL, "that name is for a process"));
        }
        let (content, mut rights) = entry.into_content(area)?;
        if let (Area::Tasks, Some(standard)) = (area, first.and_then(PidEntry::named)) {
            match (standard.type_and_mode().0.is_dir(), is_nested) {
                (false, false) => rights.is_private |= standard.needs_ptrace_access(),
                (false, true) => return Err(Errno::ENOTDIR.into()),
                (true, false) => return Err(Errno::EISDIR.into()),
                (true, true) => {
                    return Err(Error::with_reason(
                        Errno::EINVAL,
                        "that directory is a standard one",
                    ));
                }
            }
        }
        self.entries_of(area)?.add(path, content, rights)
    }

    /// Removes what is at `path` in `area`, with everything below it. In [`Area::Tasks`] it removes only the
    /// embedder's entries, and a standard entry that one had replaced comes back.
    ///
    /// # Errors
    /// ENOENT if nothing is there. EINVAL for a path with an invalid name. ESRCH if the area's
    /// process has exited.
    pub fn remove(&self, area: Area, path: impl AsBytes) -> Result<()> {
        self.entries_of(area)?.remove(path.as_path_bytes())
    }

    fn entries_of(&self, area: Area) -> Result<Arc<EntryTree>, Errno> {
        match area {
            Area::Top => Ok(Arc::clone(&self.top)),
            Area::Net => Ok(Arc::clone(&self.net)),
            Area::Tasks => Ok(Arc::clone(&self.tasks)),
            Area::MapFiles(task) => task.thread().process.extension().ok_or(Errno::ESRCH),
        }
    }
}

impl fmt::Debug for Proc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Proc").field("hide_pid", &self.hide).finish_non_exhaustive()
    }
}
