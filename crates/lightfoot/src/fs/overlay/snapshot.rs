//! A fork as it was at one moment.

use std::fmt;
use std::sync::Arc;

use super::change_set::ChangeSet;
use super::options::Options;
use super::review::{Change, changes_between};
use super::view::{MergedFs, Overlay};
use crate::types::Result;

/// A fork of a [`Frozen`](super::Frozen) tree as it was at one moment, with its inode numbers, times and attributes.
///
/// ```
/// use lightfoot::overlay::Frozen;
/// use lightfoot::{Task, Tmpfs};
///
/// let fork = Frozen::new(&Task::new(Tmpfs::new()), "/")?.fork();
/// let (changes, task) = (fork.changes(), Task::new(fork));
/// task.write("/file", "old")?;
/// let before = changes.snapshot()?;
/// task.write("/file", "new")?;
///
/// assert_eq!(Task::new(before.fork()).read("/file")?, b"old");
/// assert_eq!(before.diff(&changes.snapshot()?)?[0].path().to_str(), Some("file"));
/// # Ok::<(), lightfoot::Error>(())
/// ```
#[derive(Clone)]
pub struct Snapshot(Arc<MergedFs>);

impl ChangeSet {
    /// The fork as it is now, between two calls on it. It takes the same time however much has changed.
    ///
    /// The fork goes on, and so do its open files. Its first write to each file afterwards copies that file's data.
    ///
    /// # Errors
    /// EINVAL unless the overlay is a fork that has its changes in memory.
    pub fn snapshot(&self) -> Result<Snapshot> {
        self.0.check_creator()?;
        Ok(Snapshot(Arc::clone(Options::new().over_copy(&self.0)?.fs())))
    }
}

impl Snapshot {
    /// A new fork that goes on from here, with the old one's limits, hidden paths, seeds and clock, and with no
    /// [faults](super::Faults). Its [changes](Overlay::changes) and its quota include what the old one had changed.
    pub fn fork(&self) -> Overlay {
        self.fork_with(Options::new()).expect("a snapshot is of a fork in memory")
    }

    /// As [`Snapshot::fork`], with other limits, another clock or another order of listings.
    ///
    /// # Errors
    /// EINVAL for any other option.
    pub fn fork_with(&self, options: Options) -> Result<Overlay> {
        options.over_copy(&self.0)
    }

    /// What `later` has added, changed or removed, sorted by path. A rename is a removal and an addition. Times, inode
    /// numbers and link counts are not compared.
    ///
    /// If both come from one fixture, it skips the directories that neither has changed, unless either has changed a
    /// file of the fixture that has several names.
    ///
    /// # Errors
    /// ENAMETOOLONG if a path that it has to look at has over 16 KiB.
    pub fn diff(&self, later: &Snapshot) -> Result<Vec<Change>> {
        changes_between([&self.0, &later.0])
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").finish_non_exhaustive()
    }
}
