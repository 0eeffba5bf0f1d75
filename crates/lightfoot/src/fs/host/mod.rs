//! A real directory, on Linux.
//!
//! It holds one descriptor for its root and none for its nodes. Each call reaches its node afresh
//! from the root, following no symlink, and checks that it is still the same file.

mod backend;
mod create;
mod listing;
mod reach;
mod recent;
mod status;
mod watch;

use std::fmt;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};

use recent::Recent;
use status::{Identity, Status};
use watch::Watcher;

use crate::backend::{Lease, Recall, Traits};
use crate::types::{Errno, Error, Result};

const OVERLAYFS_MAGIC: rustix::fs::FsWord = 0x794c_7630;

/// How long what the host has said is trusted. Opens and changes always ask the host, and changes
/// made through lightfoot show at once; this decides how soon other processes' changes show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cache {
    /// Every call asks the host.
    Never,
    /// For at most this long.
    For(Duration),
    /// Until it is called off through a [`Filesystem`](crate::Filesystem).
    Always,
}

/// A directory of the host, on Linux only. Nothing outside it can be reached: its symlinks are
/// followed inside lightfoot's namespace, never by the host.
///
/// A call needs both the task's rights and this process's. New files get the task's ids if the
/// process may give them, and otherwise the process's.
///
/// Mounted at the path that it has on the host, a tree's absolute symlinks into itself work, and
/// [`canonicalize`](crate::Task::canonicalize) gives the host's paths:
///
/// ```
/// use lightfoot::{Cache, Host, Task, Tmpfs};
///
/// let project = std::env::current_dir()?;
/// let task = Task::new(Tmpfs::new());
/// task.create_dir_all(&project)?;
/// task.mount(&project, Host::open(&project)?.cache(Cache::Always))?;
/// assert_eq!(task.canonicalize(project.join("src/.."))?, project);
///
/// // When a file watcher reports a change:
/// let changed = project.join("src/lib.rs");
/// task.filesystem(&project)?.invalidate(changed.strip_prefix(&project)?)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Host {
    root: OwnedFd,
    root_status: Status,
    /// Not on overlayfs, where a file is born again when it is first changed.
    trusts_birth_times: bool,
    cache: Cache,
    traits: Traits,
    recent: Recent,
    watcher: Option<Watcher>,
}

impl Host {
    /// Opens `dir`, with answers cached for a second.
    ///
    /// # Errors
    /// Those of opening a directory; and ENOSYS if `/proc` is not mounted, through which files are
    /// opened only once they are known to be no device.
    pub fn open(dir: impl AsRef<Path>) -> Result<Host> {
        let dir = dir.as_ref();
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let root = rustix::fs::open(dir, flags, Mode::empty()).map_err(|errno| {
            Error::with_reason(from_host(errno).errno(), format!("cannot open {dir:?}"))
        })?;
        let root_status = Status::of(&root)?;
        if !reach::is_reopenable(&root, &root_status) {
            return Err(Error::with_reason(
                Errno::ENOSYS,
                "a host directory needs /proc to be mounted",
            ));
        }
        let (cache, traits) =
            (Cache::For(Duration::from_secs(1)), Traits::cached().kind("host").reaches_by_path());
        let trusts_birth_times = sys(|| rustix::fs::fstatfs(&root))?.f_type != OVERLAYFS_MAGIC;
        let (recent, watcher) = Default::default();
        Ok(Host { root, root_status, trusts_birth_times, cache, traits, recent, watcher })
    }

    /// Sets how long answers are trusted.
    pub fn cache(self, cache: Cache) -> Host {
        Host { cache, ..self }
    }

    /// Sets the most memory that cached answers may take; see [`Traits::cache_budget`].
    pub fn cache_budget(self, bytes: usize) -> Host {
        Host { traits: self.traits.cache_budget(bytes), ..self }
    }

    /// Trusts answers until they change, wherever it can hear of that, and then tells `also`.
    pub(crate) fn watch(mut self, also: Recall) -> Host {
        let own = self.traits.recall.insert(Recall::default()).clone();
        let tell =
            move |path: &[u8], subtree| [&own, &also].iter().for_each(|to| to.path(path, subtree));
        let watcher = Watcher::start(tell).ok();
        self.watcher =
            watcher.filter(|watcher| watcher.add(&self.root, self.root_status.identity, None));
        self
    }

    pub(crate) fn is_watched(&self) -> bool {
        self.watcher.is_some()
    }

    fn watches(&self, dir: Identity) -> bool {
        self.watcher.as_ref().is_some_and(|watcher| watcher.covers(dir))
    }

    /// To be taken before the host is asked.
    fn lease(&self) -> Lease {
        match self.cache {
            Cache::Never => Lease::NEVER,
            Cache::For(span) => Lease::lasting(span),
            Cache::Always => Lease::FOREVER,
        }
    }
}

/// Not a `From`, which would put rustix's type in the API.
fn from_host(errno: rustix::io::Errno) -> Error {
    std::io::Error::from(errno).into()
}

/// Makes a system call, again if a signal interrupts it.
fn sys<T>(call: impl FnMut() -> rustix::io::Result<T>) -> Result<T> {
    rustix::io::retry_on_intr(call).map_err(from_host)
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Host").field("root", &self.root).field("cache", &self.cache).finish()
    }
}
