//! Seeing what an overlay has changed, and writing that to its lower tree.
//!
//! `compare` finds the paths at which the two differ, and `diff` words them. To apply, `select` picks
//! some, `plan` judges them and makes steps of them, `stage` makes the new files, and
//! `execute` takes the steps.

mod compare;
mod diff;
mod execute;
mod plan;
mod properties;
mod select;
mod stage;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use compare::Purpose;
pub use diff::{Change, ChangeKind, Version};
pub(super) use plan::Plan;
pub use plan::{Conflict, ConflictKind};
#[cfg(target_os = "linux")]
pub(super) use plan::{Step, Temporary};
pub(super) use properties::Properties;

use super::Layers;
use super::lower::Sharing;
use super::path::{tidied, upwards};
use super::state::State;
use super::view::View;
use crate::types::{AsBytes, Errno, Error, Result};

/// What an overlay has changed. Clones are the same set.
///
/// Paths start at the overlay's root, with no leading `/`. A change whose path would have over 4,095
/// bytes makes every method fail with ENAMETOOLONG.
#[derive(Clone)]
pub struct ChangeSet(pub(super) Arc<Layers>);

/// What [`ChangeSet::apply`] is to do.
#[derive(Clone, Debug, Default)]
pub struct Apply {
    force: bool,
    paths: Vec<Vec<u8>>,
    excepted: Vec<Vec<u8>>,
    spared: BTreeSet<Vec<u8>>,
    resolutions: BTreeMap<Vec<u8>, OnConflict>,
}

/// What becomes of a conflict, with force or without. A [hidden](ConflictKind::Hidden) one always stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnConflict {
    /// Nothing is applied.
    Stop,
    /// The lower tree stays as it is there, and the overlay's change is dropped. It stays a conflict
    /// at the new name of a rename, and between a file and a directory.
    KeepLower,
    /// The change is applied, and what it overwrites is not saved.
    Overwrite,
}

impl Apply {
    /// Everything, unless there is a conflict.
    pub fn new() -> Apply {
        Apply::default()
    }

    /// Goes ahead in spite of conflicts, but for [hidden](ConflictKind::Hidden) ones, and saves what
    /// that overwrites.
    pub fn force(self, force: bool) -> Apply {
        Apply { force, ..self }
    }

    /// Only the changes at or below this path, and any others that are given. The other end of a
    /// rename comes along, as do a file's other names and the new directories above it.
    pub fn path(mut self, path: impl AsBytes) -> Apply {
        self.paths.push(path.as_path_bytes().to_vec());
        self
    }

    /// Leaves the changes at and below this path in the overlay. It is EINVAL if one of them would
    /// have to come along with another.
    pub fn except(mut self, path: impl AsBytes) -> Apply {
        self.excepted.push(path.as_path_bytes().to_vec());
        self
    }

    /// Removes nothing at or below this path. The overlay's removals there are dropped, but for
    /// those in a directory whose name something else is to take.
    pub fn spare(mut self, path: impl AsBytes) -> Apply {
        self.spared.insert(tidied(path.as_path_bytes()));
        self
    }

    /// Settles the conflicts at and below this path, but where a longer one says otherwise.
    pub fn on_conflict(mut self, path: impl AsBytes, resolution: OnConflict) -> Apply {
        self.resolutions.insert(tidied(path.as_path_bytes()), resolution);
        self
    }

    fn resolution(&self, path: &[u8]) -> Option<OnConflict> {
        upwards(path).find_map(|path| self.resolutions.get(path).copied())
    }

    fn spares(&self, path: &[u8]) -> bool {
        upwards(path).any(|path| self.spared.contains(path))
    }
}

/// How an apply ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "conflicts mean that nothing was applied"]
#[non_exhaustive]
pub enum Applied {
    /// The changes are in the lower tree, and have left the overlay.
    #[non_exhaustive]
    Done {
        /// How many names were added, changed or removed.
        names: u64,
        /// The new directories of the lower tree that have what was overwritten in spite of a conflict.
        saved: Vec<PathBuf>,
    },
    /// Nothing was changed.
    Conflicts(Vec<Conflict>),
}

impl State {
    pub(in crate::fs::overlay) fn check_settled(&self) -> Result<()> {
        let reason = "applying these changes was interrupted; apply them again to finish";
        if self.plan.is_none() { Ok(()) } else { Err(Error::with_reason(Errno::EBUSY, reason)) }
    }
}

impl Layers {
    /// So that what is asked of the lower tree next is asked of its source.
    fn forget_lower(&self) -> Result<()> {
        self.lower.task.filesystem(&self.lower.root)?.invalidate_all();
        self.origins.lock().clear();
        Ok(())
    }
}

impl ChangeSet {
    /// The changes, sorted by path. A directory that was renamed is one change.
    ///
    /// It takes time in proportion to them. Only a changed file with several names costs a scan of
    /// the lower tree.
    ///
    /// # Errors
    /// EBUSY if an apply is yet to be finished, and those of reading the lower tree.
    pub fn diff(&self) -> Result<Vec<Change>> {
        self.changes(Purpose::Summary)
    }

    /// As [`ChangeSet::diff`], with a change for each thing in a renamed directory, as a patch needs.
    pub fn diff_each_file(&self) -> Result<Vec<Change>> {
        self.changes(Purpose::EachFile)
    }

    fn changes(&self, purpose: Purpose) -> Result<Vec<Change>> {
        // From a copy, so that the overlay's users need not wait.
        let (_no_apply, state) = (self.0.changing.read(), self.0.state.read().clone());
        state.check_settled()?;
        let view = View { layers: &self.0, state: &state };
        Ok(diff::describe(&self.0, view, &compare::compare(view, purpose)?.items))
    }

    /// Writes changes to the lower tree. Files are replaced by rename, and never written in place.
    /// Changes to the overlay wait meanwhile; afterwards, a handle on what it had made is ESTALE.
    ///
    /// # Errors
    /// EBUSY if a file to be applied is open for writing. EINVAL for a path inside a directory that
    /// was renamed or replaced, which can only be applied whole. EROFS for a fork.
    ///
    /// After an error of the lower tree's, each file is whole and nothing is lost. If a name had
    /// already been changed, the overlay is EBUSY until applying again has finished the work.
    pub fn apply(&self, options: &Apply) -> Result<Applied> {
        if self.0.lower.sharing == Sharing::Frozen {
            return Err(Error::with_reason(Errno::EROFS, "a fork's lower tree is frozen"));
        }
        self.alone(|layers| layers.apply(options))
    }

    /// Drops the changes at and below a path, so that the lower tree shows there again. Others go with
    /// them as for [`Apply::path`].
    ///
    /// # Errors
    /// EBUSY if such a file is open for writing. EINVAL for a path inside a directory that was removed,
    /// renamed or replaced.
    pub fn revert(&self, path: impl AsBytes) -> Result<()> {
        self.alone(|layers| layers.revert(path.as_path_bytes()))
    }

    fn alone<T>(&self, work: impl FnOnce(&Layers) -> Result<T>) -> Result<T> {
        #[cfg(target_os = "linux")]
        if self.0.store.directory.as_ref().is_some_and(|directory| !directory.is_locked()) {
            return Err(Error::with_reason(Errno::EROFS, "they were opened only to be listed"));
        }
        let alone = self.0.changing.write();
        let outcome = work(&self.0);
        self.0.origins.lock().clear();
        drop(alone);
        self.0.recall.everything();
        outcome
    }
}

#[cfg(target_os = "linux")]
impl ChangeSet {
    /// The changes in a directory that an overlay [over a host tree](super::Options::over_host) has
    /// used. Nothing else can use it until this is dropped.
    ///
    /// # Errors
    /// EBUSY if it is in use. EINVAL if it is no directory of changes. EUCLEAN if it is damaged.
    pub fn open(upper: impl AsRef<std::path::Path>) -> Result<ChangeSet> {
        ChangeSet::open_for(upper.as_ref(), super::store::Use::Change)
    }

    /// As [`ChangeSet::open`], only to list the changes as they are now, even if they are in use.
    pub fn open_read_only(upper: impl AsRef<std::path::Path>) -> Result<ChangeSet> {
        ChangeSet::open_for(upper.as_ref(), super::store::Use::Read)
    }

    fn open_for(upper: &std::path::Path, usage: super::store::Use) -> Result<ChangeSet> {
        let (directory, state) = super::store::Directory::open(upper, usage)?;
        if state.settings.lower.is_empty() {
            return Err(Error::with_reason(
                Errno::EINVAL,
                "these changes are to no directory of the host",
            ));
        }
        let host = crate::Host::open(crate::types::os_string(state.settings.lower.clone()))?;
        Ok(super::Options::new()
            .in_directory(super::lower::Lower::private(host), directory, state)?
            .changes())
    }

    /// The lower tree's path, if it is [the host's](super::Options::over_host).
    pub fn host_path(&self) -> Option<PathBuf> {
        let path = self.0.state.read().settings.lower.clone();
        (!path.is_empty()).then(|| crate::types::os_string(path).into())
    }

    /// Removes a directory of changes.
    ///
    /// # Errors
    /// EINVAL if it is not one. EBUSY if it is in use, or an apply is yet to be finished.
    pub fn discard(upper: impl AsRef<std::path::Path>) -> Result<()> {
        super::store::Directory::discard(upper.as_ref())
    }
}

impl fmt::Debug for ChangeSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChangeSet").finish_non_exhaustive()
    }
}
