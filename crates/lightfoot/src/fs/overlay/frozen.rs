//! A tree that never changes, and so can lie under any number of overlays at no cost to them.

use std::fmt;

use super::options::Options;
use super::view::{Lower, Overlay, Sharing};
use crate::api::{CopyOptions, Task, ToLocation};
use crate::fs::tmpfs::Tmpfs;
use crate::mount::MountOptions;
use crate::types::Result;

/// A fixture, built once and forked for each test. Clones and forks share its data.
#[derive(Clone)]
pub struct Frozen(Lower);

impl Frozen {
    /// Takes the tree at `dir` as it is now, into memory of its own. It keeps what
    /// [`Task::copy_tree`] keeps, with owners, flags and devices.
    ///
    /// # Errors
    /// Those of [`Task::copy_tree`]. ENOTDIR if `dir` is no directory.
    pub fn new(task: &Task, dir: impl ToLocation) -> Result<Frozen> {
        let (own, dir) = (Task::new(Tmpfs::new()), task.handle(dir)?);
        task.copy_tree(
            dir.at("."),
            &own,
            "/tree",
            CopyOptions::new().owners(true).devices(true).flags(true),
        )?;
        // Or reading would change access times, which the forks would see.
        own.remount("/", MountOptions::new().read_only(true))?;
        let root = own.handle("/tree")?;
        Ok(Frozen(Lower::new(own, root, Sharing::Frozen)))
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
        options.over_frozen(&self.0)
    }
}

impl fmt::Debug for Frozen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Frozen").finish_non_exhaustive()
    }
}
