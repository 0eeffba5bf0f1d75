//! Earlier states of a directory of changes, and sharing that directory with another process.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::change_set::ChangeSet;
use super::options::Options;
use super::path::to_path;
use super::review::{Applier, Change, changes_between};
use super::store::{Counts, List, Saved, UpperAccess, UpperDir};
use crate::types::{Errno, Error, Result, Timestamp};

/// The changes in a [directory](Options::upper) as they were at one moment. The lower tree is no part of it.
///
/// ```
/// use lightfoot::Task;
/// use lightfoot::overlay::Options;
///
/// # let scratch = tempfile::tempdir()?;
/// # let (tree, changes) = (scratch.path().join("tree"), scratch.path().join("changes"));
/// # std::fs::create_dir(&tree)?;
/// let overlay = Options::new().upper(changes).over_host(tree)?;
/// let (changes, task) = (overlay.changes(), Task::new(overlay));
/// task.write("/file", "good")?;
/// let good = changes.checkpoint(b"it works")?;
/// task.write("/file", "bad")?;
///
/// changes.restore(good.number)?;
/// assert_eq!(task.read("/file")?, b"good");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Checkpoint {
    /// They are numbered from 1. Wherever a number is taken, 0 stands for no changes at all.
    pub number: u64,
    /// When it was made.
    pub time: Timestamp,
    /// What had changed since the one before.
    pub tally: Tally,
    /// The space that the files take which were written to or removed since the one before, and are kept only for that.
    pub displaced_bytes: u64,
    /// What the caller has stored with it.
    pub note: Vec<u8>,
}

/// How many paths have changed. A rename is a removal and an addition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// Paths that led to nothing.
    pub added: u64,
    /// Files that were written to, replaced or given other attributes.
    pub changed: u64,
    /// Paths that lead to nothing any more.
    pub removed: u64,
    /// The first few of all those.
    pub examples: Vec<PathBuf>,
}

impl Tally {
    /// Whether nothing has changed.
    pub fn is_empty(&self) -> bool {
        self.added + self.changed + self.removed == 0
    }

    fn of(Counts { added, changed, removed, paths }: Counts) -> Tally {
        Tally {
            added,
            changed,
            removed,
            examples: paths.iter().map(|path| to_path(path)).collect(),
        }
    }
}

impl Checkpoint {
    fn of(Saved { number, time, counts, displaced, note, .. }: Saved) -> Checkpoint {
        Checkpoint { number, time, tally: Tally::of(counts), displaced_bytes: displaced, note }
    }

    /// The checkpoints of a directory of changes, oldest first. It may be in use, and its changes are not read.
    ///
    /// # Errors
    /// Those of reading the list. A directory that does not exist has none.
    pub fn all_in(upper: impl AsRef<Path>) -> Result<Vec<Checkpoint>> {
        Ok(List::read(upper.as_ref())?.all.into_iter().map(Checkpoint::of).collect())
    }
}

/// All of these fail with EINVAL unless the changes are kept in a directory.
impl ChangeSet {
    /// Keeps the changes as they are now, between two calls on the overlay. It copies nothing, and survives a kill.
    ///
    /// The first write to each file afterwards copies that file's data, and removing a file frees no space until the
    /// checkpoint is [dropped](ChangeSet::drop_checkpoints).
    ///
    /// # Errors
    /// EBUSY if an apply was interrupted. Those of writing to the directory.
    pub fn checkpoint(&self, note: &[u8]) -> Result<Checkpoint> {
        let fs = self.fs()?;
        fs.between_changes(|| fs.store().checkpoint(note)).map(Checkpoint::of)
    }

    /// The newest checkpoint.
    pub fn last_checkpoint(&self) -> Option<Checkpoint> {
        self.fs()
            .ok()?
            .store()
            .upper_dir()?
            .checkpoints
            .lock()
            .all
            .last()
            .cloned()
            .map(Checkpoint::of)
    }

    /// What has changed since the last checkpoint. The first call after opening, an apply or a revert takes time in
    /// proportion to all the changes; so does a checkpoint that comes first.
    pub fn since_checkpoint(&self) -> Result<Tally> {
        self.fs()?.store().unsaved().map(Tally::of)
    }

    /// The changes as they were at a checkpoint, only to be listed. They lie over the lower tree as that is now.
    ///
    /// # Errors
    /// ENOENT if there is no such checkpoint. EUCLEAN if it is damaged.
    pub fn at_checkpoint(&self, number: u64) -> Result<ChangeSet> {
        let fs = self.fs()?;
        let state = fs.store().state_at(number, &fs.store().state())?;
        let directory = UpperDir::claim(
            fs.store().upper_dir().ok_or(Errno::EINVAL)?.path(),
            UpperAccess::Read,
            false,
        )?;
        Ok(Options::new().in_directory(fs.lower().clone(), directory, state)?.changes())
    }

    /// What `later` has added, changed or removed, as [`Snapshot::diff`](super::Snapshot::diff) lists it. Each of the
    /// two should be this set or one of its checkpoints, or else the whole lower tree is compared.
    pub fn diff_to(&self, later: &ChangeSet) -> Result<Vec<Change>> {
        changes_between([self.fs()?, later.fs()?])
    }

    /// Puts a checkpoint's changes in the place of the present ones. Those are lost unless they have a checkpoint too.
    /// No apply is taken back, and what is hidden stays so.
    ///
    /// # Errors
    /// Those of [`ChangeSet::at_checkpoint`]. EBUSY if a file is open for writing, or an apply was interrupted.
    pub fn restore(&self, number: u64) -> Result<()> {
        let fs = self.fs()?;
        Applier::run(fs, true, |_| self.check_no_writer().and_then(|()| fs.store().restore(number)))
    }

    /// Makes a new directory of changes, which has those of a checkpoint. It shares the files' data by hard links.
    ///
    /// # Errors
    /// Those of [`ChangeSet::at_checkpoint`], and of [`Options::upper`]. EEXIST if `upper` has changes.
    pub fn branch(&self, number: u64, upper: impl AsRef<Path>) -> Result<()> {
        self.fs()?.store().branch(number, upper.as_ref())
    }

    /// Drops the checkpoints whose numbers are lower than `first_kept`, and frees their space. If none is left, the
    /// numbers start from 1 again.
    pub fn drop_checkpoints(&self, first_kept: u64) -> Result<()> {
        Applier::run(self.fs()?, true, |applier| applier.drop_checkpoints(first_kept))
    }

    /// Lets another [`ChangeSet::open`] have the directory during `work`, as for an apply from another process. The
    /// overlay's changes wait meanwhile, and it must not be read. Afterwards it shows what the directory has by then.
    ///
    /// # Errors
    /// EBUSY if a file is open for writing. If the directory cannot be read again, every later change is EROFS.
    pub fn lend<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        let fs: &Arc<_> = self.fs()?;
        Applier::run(fs, true, |_| {
            let outcome = self.check_no_writer().and_then(|()| fs.store().lend(work))?;
            fs.forget_lower().map(|()| outcome)
        })
    }

    /// The sorted paths of the lower files that the overlay's users have opened, other than to truncate them. A file is
    /// forgotten once a change to it has been applied or reverted.
    pub fn files_read(&self) -> Result<Vec<PathBuf>> {
        let reads = self.fs()?.store().upper_dir().ok_or(Errno::EINVAL)?.read_reads()?;
        let mut paths = Vec::from_iter(
            reads.values().filter(|read| !read.path.is_empty()).map(|read| to_path(&read.path)),
        );
        paths.sort();
        paths.dedup();
        Ok(paths)
    }

    fn check_no_writer(&self) -> Result<()> {
        let busy = || Error::with_reason(Errno::EBUSY, "a file of the overlay is open for writing");
        self.0.writers().is_empty().then_some(()).ok_or_else(busy)
    }
}
