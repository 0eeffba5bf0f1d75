//! Joining a directory that the overlay has made with one that a watched lower tree gets under the same
//! name. Otherwise it would hide what is put there, as both sides' git does in `.git/objects`.

use super::MergedFs;
use super::mutation::Mutation;
use crate::fs::overlay::digest::digest;
use crate::fs::overlay::store::{EntryKey, Fingerprint, Ino, Record, State};
use crate::types::{Attributes, Result};

#[cfg(target_os = "linux")]
impl MergedFs {
    pub(super) fn merge_all_new_dirs(&self) {
        self.merge_new_dirs(State::all_new_dirs);
    }

    pub(super) fn merge_new_dirs(&self, places: impl FnOnce(&State) -> Vec<EntryKey>) {
        let Ok(leave) = self.begin_change() else { return };
        // The edit begins before the search, so that it finds a directory which is just being made.
        let has_joined = self.mutation().merge_dirs(places);
        // Whoever hears of it may wait for a change that is queued behind an apply.
        drop(leave);
        if has_joined {
            self.recall.everything();
        }
    }
}

impl MergedFs {
    pub(crate) fn merge_new_dirs_after_undo(&self) {
        self.mutation().merge_dirs(State::all_new_dirs);
    }
}

impl Mutation<'_> {
    /// Returns whether it has joined any. Those that cannot be joined stay apart, which an apply reports
    /// as a conflict.
    pub(super) fn merge_dirs(&mut self, places: impl FnOnce(&State) -> Vec<EntryKey>) -> bool {
        let (mut pending, mut has_joined) = (places(self.tx.state()), false);
        while let Some((dir, name)) = pending.pop() {
            if let Ok(Some(ino)) = self.join(dir, &name) {
                pending.extend(self.tx.state().new_dirs_in(ino));
                has_joined = true;
            }
        }
        has_joined
    }

    /// Makes the lower directory the original of the new one, if they are alike.
    fn join(&mut self, dir: Ino, name: &[u8]) -> Result<Option<Ino>> {
        let Some(&Record { attributes: made, .. }) = self.tx.state().new_dir_at(dir, name) else {
            return Ok(None);
        };
        let Some(parent) = self.view().original(dir, false)?.0 else { return Ok(None) };
        let looks = |dir: &Attributes| (dir.file_type, dir.mode, dir.uid, dir.gid);
        let lower_dir = self.fs.lower.look(&parent.handle, name, false)?.0.found();
        let Some(lower_dir) =
            lower_dir.filter(|lower_dir| looks(&lower_dir.attributes) == looks(&made))
        else {
            return Ok(None);
        };
        let path_hash = digest(self.tx.state()[dir].path_hash, name);
        let record = self.tx.record(made.ino);
        (record.origin, record.path_hash) = (Some((dir, name.to_vec())), path_hash);
        record.own = Record::TOUCHED | Record::JOINED;
        self.tx.change_entry(dir, name, |entry| {
            (entry.was, entry.origin) =
                (Some(Fingerprint::bare(&lower_dir.attributes)), Some(made.ino));
        });
        self.tx.commit().map(|()| Some(made.ino))
    }
}
