//! Joining a directory that the overlay has made with one that a watched lower tree gets under the same
//! name. Otherwise it would hide what is put there, as both sides' git does in `.git/objects`.

use super::edit::Edit;
use super::stamp::{Stamp, digest};
use super::state::{Ino, Name, Record, State};
use crate::types::{Attributes, Result};

/// A recorded directory, and a name in it.
type Place = (Ino, Name);

#[cfg(target_os = "linux")]
impl super::Layers {
    pub(super) fn join_all_twins(&self) {
        self.join_twins(State::all_made_directories);
    }

    pub(super) fn join_twins(&self, places: impl FnOnce(&State) -> Vec<Place>) {
        let Ok(leave) = self.leave_to_change() else { return };
        // The edit begins before the search, so that it finds a directory which is just being made.
        let has_joined = self.edit().join_all(places);
        // Whoever hears of it may wait for a change that is queued behind an apply.
        drop(leave);
        if has_joined {
            self.invalidator.everything();
        }
    }
}

impl State {
    /// Of a path in the lower tree, if its directory is recorded.
    #[cfg(target_os = "linux")]
    pub(super) fn place_of(&self, path: &[u8]) -> Option<Place> {
        let mut names = path.split(|&byte| byte == b'/');
        let name = names.next_back()?;
        let dir = names.try_fold(self.settings.root, |dir, name| self.slot(dir, name)?.origin)?;
        Some((dir, name.to_vec()))
    }

    /// The new directory that has a name which the lower tree lacked.
    fn made_directory(&self, dir: Ino, name: &[u8]) -> Option<&Record> {
        let (ino, _) = self.slot(dir, name).filter(|slot| slot.was.is_none())?.node?;
        self.record(ino).filter(|made| made.origin.is_none() && made.attributes.file_type.is_dir())
    }

    pub(super) fn all_made_directories(&self) -> Vec<Place> {
        let from_below = self.records.iter().filter(|record| record.1.origin.is_some());
        from_below.flat_map(|(&dir, _)| self.made_directories(dir)).collect()
    }

    fn made_directories(&self, dir: Ino) -> impl Iterator<Item = Place> {
        let names = self.slots(dir).map(|slot| slot.0);
        names
            .filter(move |name| self.made_directory(dir, name).is_some())
            .map(move |name| (dir, name.clone()))
    }
}

impl Edit<'_> {
    /// Returns whether it has joined any. Those that cannot be joined stay apart, which an apply reports
    /// as a conflict.
    pub(super) fn join_all(&mut self, places: impl FnOnce(&State) -> Vec<Place>) -> bool {
        let (mut pending, mut has_joined) = (places(&self.state), false);
        while let Some((dir, name)) = pending.pop() {
            if let Ok(Some(ino)) = self.join(dir, &name) {
                pending.extend(self.state.made_directories(ino));
                has_joined = true;
            }
        }
        has_joined
    }

    /// Makes the lower directory the original of the new one, if they are alike.
    fn join(&mut self, dir: Ino, name: &[u8]) -> Result<Option<Ino>> {
        let Some(&Record { attributes: made, .. }) = self.state.made_directory(dir, name) else {
            return Ok(None);
        };
        let Some(parent) = self.view().original(dir, false)?.0 else { return Ok(None) };
        let looks = |dir: &Attributes| (dir.file_type, dir.mode, dir.uid, dir.gid);
        let twin = self.layers.lower.look(&parent.handle, name, false)?.0.found();
        let Some(twin) = twin.filter(|twin| looks(&twin.attributes) == looks(&made)) else {
            return Ok(None);
        };
        let path_hash = digest(self.state.records[&dir].path_hash, name);
        let record = self.record(made.ino);
        (record.origin, record.path_hash) = (Some((dir, name.to_vec())), path_hash);
        record.own = Record::TOUCHED | Record::JOINED;
        self.change_slot(dir, name, |slot| {
            (slot.was, slot.origin) = (Some(Stamp::bare(&twin.attributes)), Some(made.ino));
        });
        self.commit().map(|()| Some(made.ino))
    }
}
