//! A mounted filesystem's name cache, for those who know when its source has changed.

use std::fmt;

use super::{Task, ToLocation};
use crate::backend::Invalidator;
use crate::names::{Subscription, Superblock};
use crate::sync::Shared;
use crate::types::{AsBytes, Errno, Error, Result};

/// A mounted filesystem, whose cached answers can be invalidated. It does not keep the filesystem mounted.
/// For a tmpfs, which caches nothing, the methods do nothing.
///
/// Paths start at the filesystem's own root, wherever it is mounted. So strip a `Host`'s directory from the
/// paths that a file watcher reports: paths need not exist, and a wrong one gives no error. They are taken
/// name by name, with no symlink followed. Once a method has returned, no call that starts later, on any
/// thread, gets an answer that was cached before it.
#[derive(Clone)]
pub struct Filesystem(Shared<Superblock>);

impl Task {
    /// The filesystem that holds the path.
    pub fn filesystem(&self, path: impl ToLocation) -> Result<Filesystem> {
        let mount = self.handle(path)?.0.mount;
        Ok(Filesystem(mount.sb.held(mount.held()).share()))
    }
}

impl Filesystem {
    /// Forgets what `path` leads to, its attributes, and its directory's size and times. For a
    /// directory that was moved or replaced, use [`Filesystem::invalidate_tree`].
    ///
    /// # Errors
    /// EINVAL if the path has a `..` or a NUL.
    pub fn invalidate(&self, path: impl AsBytes) -> Result<()> {
        self.invalidate_names(path.as_path_bytes(), false)
    }

    /// As [`Filesystem::invalidate`], and forgets everything below `path` too.
    ///
    /// # Errors
    /// EINVAL if the path has a `..` or a NUL.
    pub fn invalidate_tree(&self, path: impl AsBytes) -> Result<()> {
        self.invalidate_names(path.as_path_bytes(), true)
    }

    /// Forgets everything.
    pub fn invalidate_all(&self) {
        Superblock::invalidate(self.0.held(), std::iter::empty(), true);
    }

    /// Makes visible every change to the source that finished before this call: for "run a program, then
    /// look". With a `Host`'s `Cache::Watch` it forgets only what has changed, and what is not watched. A
    /// filesystem that is not told of changes forgets everything.
    ///
    /// An overlay makes its lower tree catch up. With a [watch](crate::overlay::Options::watch) it applies
    /// the changes that the watch has reported; answers about unwatched files stay cached until their
    /// leases expire.
    pub fn catch_up(&self) {
        let invalidator = Superblock::mounted(self.0.held()).get().traits.invalidator.as_ref();
        // A watcher that was inherited through a fork would take the events that the parent is waiting for.
        if self.0.check_creator().is_ok() && !invalidator.is_some_and(Invalidator::catch_up) {
            self.invalidate_all();
        }
    }

    /// Notifies `subscription` of each change to this filesystem that is made through lightfoot, by any
    /// mount, and of each invalidation.
    pub fn subscribe(&self, subscription: &Subscription) {
        self.0.observers.subscribe(subscription);
    }

    /// From now on a mount stays where it is when another process or client replaces or removes its mount point. Otherwise,
    /// as on Linux, the path then leads to whatever has taken that place.
    pub fn pin_mount_points(&self) {
        self.0.pin_mount_points();
    }

    /// The memory that cached names and attributes take, as counted against the cache's budget.
    pub fn cached_bytes(&self) -> usize {
        self.0.cache_counts().map_or(0, |counts| counts.bytes)
    }

    fn invalidate_names(&self, path: &[u8], subtree: bool) -> Result<()> {
        let names = path.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b"."));
        if names.clone().any(|name| name == b".." || name.contains(&0)) {
            return Err(Error::with_reason(
                Errno::EINVAL,
                "a path to invalidate has `..` or a NUL",
            ));
        }
        Superblock::invalidate(self.0.held(), names, subtree);
        Ok(())
    }
}

impl fmt::Debug for Filesystem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Filesystem").field("dev", &self.0.dev).finish()
    }
}
