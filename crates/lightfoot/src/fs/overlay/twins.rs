//! Joining a directory that the overlay has made with one that a watched lower tree gets under the same
//! name. Otherwise it would hide what is put there, as both sides' git does in `.git/objects`.

use super::edit::Mutation;
use super::fingerprint::{Fingerprint, digest};
use super::state::{Ino, Name, Record, State};
use crate::types::{Attributes, Result};

/// A recorded directory, and a name in it.
type EntryKey = (Ino, Name);

#[cfg(target_os = "linux")]
impl super::MergedFs {
    pub(super) fn merge_all_new_dirs(&self) {
        self.merge_new_dirs(State::all_new_dirs);
    }

    pub(super) fn merge_new_dirs(&self, places: impl FnOnce(&State) -> Vec<EntryKey>) {
        let Ok(leave) = self.begin_change() else { return };
        // The edit begins before the search, so that it finds a directory which is just being made.
        let has_joined = self.edit().merge_dirs(places);
        // Whoever hears of it may wait for a change that is queued behind an apply.
        drop(leave);
        if has_joined {
            self.recall.everything();
        }
    }
}

impl State {
    /// Of a path in the lower tree, if its directory is recorded.
    #[cfg(target_os = "linux")]
    pub(super) fn entry_key_of(&self, path: &[u8]) -> Option<EntryKey> {
        let mut names = path.split(|&byte| byte == b'/');
        let name = names.next_back()?;
        let dir = names.try_fold(self.settings.root, |dir, name| self.entry(dir, name)?.origin)?;
        Some((dir, name.to_vec()))
    }

    /// The new directory that has a name which the lower tree lacked.
    fn new_dir_at(&self, dir: Ino, name: &[u8]) -> Option<&Record> {
        let (ino, _) = self.entry(dir, name).filter(|entry| entry.was.is_none())?.node?;
        self.record(ino).filter(|made| made.origin.is_none() && made.attributes.file_type.is_dir())
    }

    pub(super) fn all_new_dirs(&self) -> Vec<EntryKey> {
        let from_below = self.records.iter().filter(|record| record.1.origin.is_some());
        from_below.flat_map(|(&dir, _)| self.new_dirs_in(dir)).collect()
    }

    fn new_dirs_in(&self, dir: Ino) -> impl Iterator<Item = EntryKey> {
        let names = self.entries(dir).map(|entry| entry.0);
        names
            .filter(move |name| self.new_dir_at(dir, name).is_some())
            .map(move |name| (dir, name.clone()))
    }
}

impl Mutation<'_> {
    /// Returns whether it has joined any. Those that cannot be joined stay apart, which an apply reports
    /// as a conflict.
    pub(super) fn merge_dirs(&mut self, places: impl FnOnce(&State) -> Vec<EntryKey>) -> bool {
        let (mut pending, mut has_joined) = (places(&self.state), false);
        while let Some((dir, name)) = pending.pop() {
            if let Ok(Some(ino)) = self.join(dir, &name) {
                pending.extend(self.state.new_dirs_in(ino));
                has_joined = true;
            }
        }
        has_joined
    }

    /// Makes the lower directory the original of the new one, if they are alike.
    fn join(&mut self, dir: Ino, name: &[u8]) -> Result<Option<Ino>> {
        let Some(&Record { attributes: made, .. }) = self.state.new_dir_at(dir, name) else {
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
        let path_hash = digest(self.state.records[&dir].path_hash, name);
        let record = self.record(made.ino);
        (record.origin, record.path_hash) = (Some((dir, name.to_vec())), path_hash);
        record.own = Record::TOUCHED | Record::JOINED;
        self.change_entry(dir, name, |entry| {
            (entry.was, entry.origin) =
                (Some(Fingerprint::bare(&lower_dir.attributes)), Some(made.ino));
        });
        self.commit().map(|()| Some(made.ino))
    }
}
