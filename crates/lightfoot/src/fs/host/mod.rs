//! A back end that serves a real directory, on Linux.
//!
//! It holds one descriptor for its root and none for its nodes. Each call opens its node by its
//! path from the root, following no symlink, and checks that it is still the same file.

mod as_owner;
mod backend;
mod create;
mod deep;
mod descriptor;
mod flags;
mod leases;
mod listing;
mod locks;
mod lookup;
mod open;
mod reach;
mod recent;
mod status;
mod watch;
mod xattrs;

use std::fmt;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};

use deep::DeepDirs;
pub(crate) use descriptor::{Descriptor, disk_of};
use locks::Holders;
use recent::RecentDirs;
use status::Status;
use watch::{Consumer, Watcher};

use crate::backend::{Acls, Invalidator, Reports, Traits};
use crate::sync::{Creator, Inheritance};
use crate::types::{Errno, Error, Result};

const OVERLAYFS_MAGIC: rustix::fs::FsWord = 0x794c_7630;

/// How long the host's answers are cached, which decides how soon other processes' changes show.
/// Opens and changes always ask the host, and changes made through lightfoot show at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cache {
    /// Every call asks the host.
    Never,
    /// For at most this long.
    For(Duration),
    /// Until it is invalidated through a [`Filesystem`](crate::Filesystem).
    Always,
    /// Until inotify reports a change, which a thread handles moments later.
    /// [`Filesystem::catch_up`](crate::Filesystem::catch_up) waits for that.
    ///
    /// What cannot be watched, such as a network filesystem, is trusted for a second. The kernel
    /// reports no access times, and a write through a mapping only once the file is closed.
    Watch,
}

/// A directory of the host, on Linux only. Nothing outside it can be reached: its symlinks are
/// followed inside lightfoot's namespace, never by the host.
///
/// A call needs both the task's rights and this process's. New files get the task's ids if the
/// process may give them, and otherwise the process's. File locks also hold against other processes.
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
    /// False on overlayfs, where a file gets a new birth time when it is copied up.
    trusts_birth_times: bool,
    cache: Cache,
    traits: Traits,
    recent: RecentDirs,
    deep: DeepDirs,
    /// Whether the kernel can refuse to open anything but a regular file.
    checks_type: OnceLock<bool>,
    watcher: Option<Watcher>,
    holders: Holders,
    reads_as_owner: bool,
    is_ignored: fn(&[u8]) -> bool,
}

impl Host {
    /// Opens `dir`, with answers cached for a second.
    ///
    /// # Errors
    /// Those of opening a directory; and ENOSYS if `/proc` is not mounted. It is needed to open a
    /// file only after checking that the file is not a device.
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
        let traits =
            Traits::cached().kind("host").reaches_by_path().file_flags().shares_locks().with(
                |protocol| (protocol.reports, protocol.acls) = (Reports::SizeAtOpen, Acls::Native),
            );
        let trusts_birth_times = sys(|| rustix::fs::fstatfs(&root))?.f_type != OVERLAYFS_MAGIC;
        let cache = Cache::For(leases::SHORT);
        let (recent, checks_type, watcher) = Default::default();
        Ok(Host {
            root,
            root_status,
            trusts_birth_times,
            cache,
            traits,
            recent,
            deep: DeepDirs::default(),
            checks_type,
            watcher,
            holders: Holders::default(),
            reads_as_owner: false,
            is_ignored: |_| false,
        })
    }

    /// Sets how long answers are trusted. [`Cache::Watch`] starts a thread, which ends when the
    /// `Host` is unmounted or dropped.
    pub fn cache(mut self, cache: Cache) -> Host {
        (self.cache, self.watcher) = (cache, None);
        (self.traits.invalidator, self.traits.creator) = (None, None);
        if cache == Cache::Watch { self.watch(Consumer::Mount, None) } else { self }
    }

    /// Sets the most memory that cached answers may take; see [`Traits::cache_budget`].
    pub fn cache_budget(self, bytes: usize) -> Host {
        Host { traits: self.traits.cache_budget(bytes), ..self }
    }

    /// Takes the names that `is_ignored` picks for absent, in any directory, and never asks the host about them. It is
    /// for the mount points of a FUSE server that serves this very tree, which would otherwise wait for itself.
    pub fn ignore_names(self, is_ignored: fn(&[u8]) -> bool) -> Host {
        Host { is_ignored, ..self }
    }

    /// Whether [`Cache::Watch`] has taken effect. It has not if the directory is on a network or FUSE
    /// filesystem, or the user has no inotify instance left; answers are then trusted for a second.
    pub fn is_watching(&self) -> bool {
        self.watcher.is_some()
    }

    /// For an overlay's lower tree: the modes of this process's own files do not stop it from reading.
    pub(crate) fn reading_as_owner(self) -> Host {
        Host { reads_as_owner: true, ..self }
    }

    #[inline]
    fn retry_as_owner<T>(&self, mut call: impl FnMut() -> Result<T>) -> Result<T> {
        if self.reads_as_owner { as_owner::retry(call) } else { call() }
    }

    /// For changing the tree with system calls, past this `Host`'s cache.
    pub(crate) fn descriptor(&self) -> Result<OwnedFd> {
        Ok(self.root.try_clone()?)
    }

    /// Watches as an overlay's lower tree, and tells `overlay` of each change once its own cache
    /// has been told.
    pub(crate) fn watch_for(self, overlay: Invalidator) -> Host {
        self.watch(Consumer::Overlay, Some(overlay))
    }

    fn watch(mut self, consumer: Consumer, also: Option<Invalidator>) -> Host {
        let own = Invalidator::default();
        let listeners = [own.clone()].into_iter().chain(also).collect();
        let watcher = Watcher::start(self.root.as_fd(), consumer, listeners);
        self.traits.invalidator = watcher.as_ref().map(|watcher| {
            watcher.feed(&own);
            own
        });
        // A child has no watching thread, and would take the parent's events.
        self.traits.creator = watcher.is_some().then(|| Creator::here(Inheritance::Never));
        Host { cache: Cache::Watch, watcher, ..self }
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
