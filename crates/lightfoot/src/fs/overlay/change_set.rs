//! The calls that review an overlay's changes, apply them, and take an apply back.

use std::collections::{BTreeSet, HashSet};
use std::fmt;
#[cfg(target_os = "linux")]
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[cfg(target_os = "linux")]
use super::options::Options;
use super::path::{names, tidied};
#[cfg(target_os = "linux")]
use super::review::rescue;
use super::review::{
    Applied, Applier, Apply, Change, LastApply, Progress, Renames, Undo, Undone, last_apply,
    list_changes,
};
#[cfg(target_os = "linux")]
use super::store::{UpperAccess, UpperDir};
#[cfg(target_os = "linux")]
use super::view::Lower;
use super::view::MergedFs;
use crate::types::{AsBytes, Errno, Error, FileType, Result, fold_alike};

/// What an overlay has changed. Clones are the same set.
///
/// Paths start at the overlay's root, with no leading `/`.
#[derive(Clone)]
pub struct ChangeSet(pub(super) Arc<MergedFs>);

impl ChangeSet {
    pub(super) fn fs(&self) -> Result<&Arc<MergedFs>> {
        self.0.check_creator().map(|()| &self.0)
    }

    /// The changes, sorted by path. A directory that was renamed is one change. After an interrupted
    /// apply, they are those that it has not made.
    ///
    /// It takes time in proportion to them. Only a changed file with several names costs a scan of
    /// the lower tree. A path of over 16 KiB shows as a change to its last directory within that length.
    ///
    /// # Errors
    /// Those of reading the lower tree.
    pub fn diff(&self) -> Result<Vec<Change>> {
        list_changes(self.fs()?, Renames::WholeExcept(&HashSet::new()))
    }

    /// As [`ChangeSet::diff`], with a change for each thing in a renamed directory, as a patch needs.
    pub fn diff_each_file(&self) -> Result<Vec<Change>> {
        list_changes(self.fs()?, Renames::FileByFile)
    }

    /// Writes changes to the lower tree: all of them, or after an error none. Files are replaced by rename,
    /// and never written in place. Changes to the overlay wait meanwhile; afterwards, a handle on what it
    /// had made is ESTALE. If an apply was interrupted, it is [finished](ChangeSet::resume) first.
    ///
    /// # Errors
    /// EBUSY if a file to be applied is open for writing, or is changed meanwhile. EINVAL for a path inside
    /// a directory that was renamed or replaced, which can only be applied whole. EROFS for a fork. EOPNOTSUPP if the lower
    /// tree folds case. Those of
    /// the lower tree, with the path and its disk.
    ///
    /// If the tree cannot be put back either, the apply counts as interrupted.
    ///
    /// # Crashes
    /// Only changes that are stored in a [directory](super::Options::upper) survive a kill or a power cut.
    /// With changes in memory, those may leave the tree partly applied.
    pub fn apply(&self, options: &Apply) -> Result<Applied> {
        self.apply_with(options, |_| Ok(()))
    }

    /// As [`ChangeSet::apply`], calling `progress` often. If that returns an error, the tree is put back.
    /// It must not use the overlay. If it panics, the apply counts as interrupted.
    pub fn apply_with(
        &self,
        options: &Apply,
        mut progress: impl FnMut(Progress) -> Result<()>,
    ) -> Result<Applied> {
        if self.0.lower().is_frozen() {
            return Err(Error::with_reason(Errno::EROFS, "a fork's lower tree is frozen"));
        }
        if self.0.lower().naming().folds_case {
            return Err(Error::with_reason(
                Errno::EOPNOTSUPP,
                "changes cannot be applied to a tree that folds case",
            ));
        }
        Applier::run(self.fs()?, !options.is_dry_run(), |applier| {
            applier.apply(options, &mut progress)
        })
    }

    /// Finishes an apply or an undo that was interrupted, if there is one, and does nothing more. Whatever
    /// has got in the way since is saved, as by [`Apply::force`].
    ///
    /// # Errors
    /// Those of [`ChangeSet::apply_with`] and [`ChangeSet::undo`].
    pub fn resume(&self, mut progress: impl FnMut(Progress) -> Result<()>) -> Result<Applied> {
        Applier::run(self.fs()?, true, |applier| applier.resume(&mut progress))
    }

    /// Takes back the last apply, even an interrupted one. The lower tree is as it was, and the changes
    /// are pending again, below any that have been made since. It can be repeated for earlier applies.
    ///
    /// # Errors
    /// ENOENT if there is none that can be undone. EBUSY if a file is open for writing. After one of the
    /// lower tree's, the undo counts as interrupted.
    pub fn undo(&self, options: &Undo) -> Result<Undone> {
        self.undo_with(|| Ok(options.clone()))
    }

    /// As [`ChangeSet::undo`]. It calls `begin` once the undo counts as interrupted, and before the tree is
    /// touched: so the caller can take back a step of its own. That gives the options, and must not use the overlay.
    pub fn undo_with(&self, begin: impl FnOnce() -> Result<Undo>) -> Result<Undone> {
        Applier::run(self.fs()?, true, |applier| applier.undo(begin))
    }

    /// The apply that [`ChangeSet::undo`] would take back.
    pub fn last_apply(&self) -> Option<LastApply> {
        // Only the parent can undo the applies of a set that was inherited through a fork.
        last_apply(self.fs().ok()?.store())
    }

    /// Frees all that is held for [`ChangeSet::undo`].
    ///
    /// # Errors
    /// EBUSY if an apply was interrupted.
    pub fn forget_applies(&self) -> Result<()> {
        Applier::run(self.fs()?, true, |applier| applier.forget_applies())
    }

    /// Drops the changes at and below a path, so that the lower tree shows there again. Others go with
    /// them as for [`Apply::path`].
    ///
    /// # Errors
    /// EBUSY if such a file is open for writing. EINVAL for a path inside a directory that was removed,
    /// renamed or replaced.
    pub fn revert(&self, path: impl AsBytes) -> Result<()> {
        let spellings = self.changed_spellings(&tidied(path.as_path_bytes()))?;
        Applier::run(self.fs()?, true, |applier| {
            spellings.iter().try_for_each(|path| applier.revert(path))
        })
    }

    /// Shows an empty directory or file at `path` that is no change, and is not stored. It is only there to be mounted
    /// on, and cannot be opened. It lasts until it is removed, or as long as the overlay.
    ///
    /// # Errors
    /// EEXIST if something is there. ENOENT or ENOTDIR unless its parent is a directory, reached through no symlink.
    /// EINVAL for any other type of file.
    pub fn add_mount_point(&self, path: impl AsBytes, file_type: FileType) -> Result<()> {
        self.fs()?.add_mount_point(&tidied(path.as_path_bytes()), file_type)
    }

    /// `path` alone, or if the tree folds case, each of its spellings that has a change at or below it.
    fn changed_spellings(&self, path: &[u8]) -> Result<BTreeSet<Vec<u8>>> {
        if !self.0.lower().naming().folds_case || path.is_empty() {
            return Ok(BTreeSet::from([path.to_vec()]));
        }
        let changes = self.diff_each_file()?;
        let paths = changes
            .iter()
            .flat_map(|change| change.renamed_from().into_iter().chain([change.path()]));
        let tops = paths.map(|changed| {
            Vec::from_iter(names(changed.as_path_bytes()).take(names(path).count())).join(&b'/')
        });
        Ok(tops.filter(|top| fold_alike(top, path)).collect())
    }

    /// Drops all changes, and from the next start on hides nothing. What the program has read still counts for
    /// [`Change::overwrites_edit`], but no longer makes a conflict.
    ///
    /// # Errors
    /// EBUSY if a file is open for writing, or an apply was interrupted.
    pub fn reset(&self) -> Result<()> {
        Applier::run(self.fs()?, true, |applier| applier.reset())
    }

    /// The patterns that it [hides](super::Options::hide), as they were given.
    pub fn hidden(&self) -> Vec<Vec<u8>> {
        self.0.readable_state().map(|state| state.settings().patterns.clone()).unwrap_or_default()
    }

    /// Whether what the lower tree has at a path has been removed, moved or replaced, or a directory above it has.
    /// A directory that was removed and made again is no change in a diff, but it is here. A renamed one can
    /// be entered by its new name.
    pub fn is_replaced(&self, path: impl AsBytes) -> bool {
        let spellings = self.changed_spellings(&tidied(path.as_path_bytes())).unwrap_or_default();
        self.0
            .readable_state()
            .is_some_and(|state| spellings.iter().any(|path| state.is_replaced(path)))
    }
}

#[cfg(target_os = "linux")]
impl ChangeSet {
    /// The changes in a directory that an overlay [over a host tree](super::Options::over_host) has
    /// used. Nothing else can use it until this is dropped.
    ///
    /// # Errors
    /// EBUSY if it is in use. EINVAL if it is no directory of changes. EUCLEAN if it is damaged.
    pub fn open(upper: impl AsRef<Path>) -> Result<ChangeSet> {
        ChangeSet::open_for(upper.as_ref(), UpperAccess::Change)
    }

    /// As [`ChangeSet::open`], only to list the changes as they are now, even if they are in use.
    pub fn open_read_only(upper: impl AsRef<Path>) -> Result<ChangeSet> {
        ChangeSet::open_for(upper.as_ref(), UpperAccess::Read)
    }

    fn open_for(upper: &Path, usage: UpperAccess) -> Result<ChangeSet> {
        let (directory, state) = UpperDir::open(upper, usage)?;
        if state.settings().lower.is_empty() {
            return Err(Error::with_reason(
                Errno::EINVAL,
                "these changes are to no directory of the host",
            ));
        }
        let tree = crate::types::os_string(state.settings().lower.clone());
        let missing = |error: Error| {
            Error::with_reason(
                error.errno(),
                format!("the tree that these changes are to, {tree:?}, cannot be opened"),
            )
        };
        // Each name is looked at about once.
        let host = crate::Host::open(&tree).map_err(missing)?.cache_budget(2 << 20);
        Ok(Options::new().in_directory(Lower::host(host)?, directory, state)?.changes())
    }

    /// The lower tree's path, if it is [the host's](super::Options::over_host).
    pub fn host_path(&self) -> Option<PathBuf> {
        let path = self.0.readable_state()?.settings().lower.clone();
        (!path.is_empty()).then(|| crate::types::os_string(path).into())
    }

    /// Tells a directory of changes that its lower tree has been moved to `tree`. Returns false, and does
    /// nothing, unless `tree` is the very directory that it knows, by any path. With `force` it may be
    /// any, such as a copy on another disk.
    ///
    /// # Errors
    /// Those of [`ChangeSet::open`].
    pub fn follow(upper: impl AsRef<Path>, tree: impl AsRef<Path>, force: bool) -> Result<bool> {
        UpperDir::follow(upper.as_ref(), tree.as_ref(), force)
    }

    /// Removes a directory of changes. If an apply was interrupted, the tree is put back first. What the
    /// tree cannot take back is saved beside the directory, in one whose name has `.rescued` added.
    ///
    /// # Errors
    /// EINVAL if it is not one. EBUSY if it is in use.
    pub fn discard(upper: impl AsRef<Path>) -> Result<()> {
        let upper = upper.as_ref();
        let is_settled = UpperDir::lock(upper)?.is_settled()?;
        let put_back = || {
            let changes = ChangeSet::open(upper)?;
            changes.undo(&Undo::new()).or_else(|_| changes.undo(&Undo::new().force(true)))
        };
        // If the journal is damaged, any of the applies may be unfinished.
        if !is_settled.is_some_and(|is_settled| is_settled || put_back().is_ok()) {
            rescue(&UpperDir::lock(upper)?)?;
        }
        UpperDir::lock(upper)?.remove()
    }
}

impl fmt::Debug for ChangeSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChangeSet").finish_non_exhaustive()
    }
}
