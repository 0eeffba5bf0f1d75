//! Merging a directory that the overlay has made with one that the lower tree later gets under the
//! same name.
//!
//! Otherwise the overlay's directory would hide the files in the lower one. That happens in
//! `.git/objects` when git runs on both sides. Directories are merged when a watched lower tree
//! reports a new one, and after an undo that had to leave an applied directory in the tree.

use super::MergedFs;
use super::lower::LowerFile;
use super::merged::MergedFile;
use super::mutation::Mutation;
use crate::fs::overlay::digest::digest;
use crate::fs::overlay::store::{EntryKey, Fingerprint, Ino, Record, State};
use crate::types::{Attributes, Result};

#[cfg(target_os = "linux")]
impl MergedFs {
    pub(super) fn merge_all_new_dirs(&self) {
        self.merge_new_dirs(State::all_new_dirs);
    }

    /// Merges the new directories at the names that `places` returns, and those below them.
    pub(super) fn merge_new_dirs(&self, places: impl FnOnce(&State) -> Vec<EntryKey>) {
        let Ok(leave) = self.begin_change() else { return };
        // The transaction begins before the search, so that the search finds a directory which is
        // just being made.
        let has_merged = self.mutation().merge_dirs(places);
        // A listener to the invalidation may wait for a change that is queued behind an apply, so
        // the lock must be released first.
        drop(leave);
        if has_merged {
            self.invalidate_everything();
        }
    }
}

impl MergedFs {
    /// Merges every new directory that can be. The caller is inside [`MergedFs::exclusively`].
    pub(crate) fn merge_new_dirs_after_undo(&self) {
        self.mutation().merge_dirs(State::all_new_dirs);
    }
}

impl Mutation<'_> {
    /// Returns whether any directory was merged. One that cannot be stays apart, and an apply
    /// reports it as a conflict.
    pub(super) fn merge_dirs(&mut self, places: impl FnOnce(&State) -> Vec<EntryKey>) -> bool {
        let (mut pending, mut has_merged) = (places(self.tx.state()), false);
        while let Some((dir, name)) = pending.pop() {
            if let Ok(Some(ino)) = self.merge_dir(dir, &name) {
                pending.extend(self.tx.state().new_dirs_in(ino));
                has_merged = true;
            }
        }
        has_merged
    }

    /// Makes the lower directory at `name` the original of the new one, if both have the same mode,
    /// owner, ACLs and flags. Returns the record if so.
    fn merge_dir(&mut self, dir: Ino, name: &[u8]) -> Result<Option<Ino>> {
        let Some(&Record { attributes: made, .. }) = self.tx.state().new_dir_at(dir, name) else {
            return Ok(None);
        };
        let Some(parent) = self.view().original(dir, false)?.0 else { return Ok(None) };
        let looks = |dir: &Attributes| (dir.file_type, dir.mode, dir.uid, dir.gid);
        let lower_dir = self.fs.lower.look(&parent.handle, name, false)?.0.found();
        let own = self.view().merge(&self.tx.state()[made.ino], None)?;
        let is_alike = |lower_dir: &LowerFile| {
            looks(&lower_dir.attributes) == looks(&made)
                && self.view().is_restricted_alike(&MergedFile::of(lower_dir), &own)
        };
        let Some(lower_dir) = lower_dir.filter(is_alike) else { return Ok(None) };
        let path_hash = digest(self.tx.state()[dir].path_hash, name);
        let record = self.tx.record(made.ino);
        (record.origin, record.path_hash) = (Some((dir, name.to_vec())), path_hash);
        record.own = Record::TOUCHED | Record::MERGED;
        self.tx.change_entry(dir, name, |entry| {
            (entry.was, entry.origin) =
                (Some(Fingerprint::bare(&lower_dir.attributes)), Some(made.ino));
        });
        self.tx.commit().map(|()| Some(made.ino))
    }
}
