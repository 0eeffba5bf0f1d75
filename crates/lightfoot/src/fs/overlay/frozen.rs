//! A tree that never changes, and so can lie under any number of overlays at no cost to them.

use std::fmt;
use std::sync::Arc;

use super::options::Options;
use super::view::{Lower, Overlay, Sharing};
use crate::api::{CopyOptions, Handle, Task, ToLocation};
use crate::fs::tmpfs::Tmpfs;
use crate::mount::MountOptions;
use crate::types::{Clock, Result, fork_of};

/// A fixture, built once and forked for each test. Clones and forks share its data.
#[derive(Clone)]
pub struct Frozen {
    tree: Lower,
    clock: Option<Arc<dyn Clock>>,
}

impl Frozen {
    /// Takes the tree at `dir` as it is now, into memory of its own. It keeps what
    /// [`Task::copy_tree`] keeps, with owners, flags and devices. Forks have the [clock](Clock), the seeds
    /// and the rules for names of the filesystem of `dir`.
    ///
    /// # Errors
    /// Those of [`Task::copy_tree`]. ENOTDIR if `dir` is no directory. EEXIST if its filesystem folds case, and a mount
    /// below it has two names that differ only in case.
    pub fn new(task: &Task, dir: impl ToLocation) -> Result<Frozen> {
        Frozen::copy(task, &task.handle(dir)?, false)
    }

    /// As [`Frozen::new`], but with an empty directory in the place of each mount below `dir`, such as a `/proc`.
    pub fn one_filesystem(task: &Task, dir: impl ToLocation) -> Result<Frozen> {
        Frozen::copy(task, &task.handle(dir)?, true)
    }

    fn copy(task: &Task, dir: &Handle, one_filesystem: bool) -> Result<Frozen> {
        let clock = dir.clock().map(fork_of);
        let own = Tmpfs::new().like(dir.naming(), dir.seeds());
        let own = Task::new(match clock.clone() {
            Some(clock) => own.clock(move || clock.now()),
            None => own,
        });
        let mut all = CopyOptions::new().owners(true).devices(true).flags(true);
        all.is_exclusive = true;
        task.copy_tree(dir.at("."), &own, "/tree", all.one_filesystem(one_filesystem))?;
        // Or reading would change access times, which the forks would see.
        own.remount("/", MountOptions::new().read_only(true))?;
        let root = own.handle("/tree")?;
        Ok(Frozen { tree: Lower::new(own, root, Sharing::Frozen), clock })
    }

    /// A writable view of its own. It takes the same time and memory whatever the tree's size.
    pub fn fork(&self) -> Overlay {
        self.fork_with(Options::new()).expect("only a directory of changes can fail to open")
    }

    /// As [`Frozen::fork`], with limits, a clock or hidden paths.
    ///
    /// # Errors
    /// Only those of [`Options::upper`].
    pub fn fork_with(&self, options: Options) -> Result<Overlay> {
        options.over_frozen(&self.tree, self.clock.as_ref().map(fork_of))
    }
}

impl fmt::Debug for Frozen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Frozen").finish_non_exhaustive()
    }
}
