//! What is left to do of an apply that was interrupted, for a diff to show.

use crate::fs::overlay::MergedFs;
use crate::fs::overlay::fingerprint::{Fingerprint, digest};
use crate::fs::overlay::review::{DiffItem, Paths};
use crate::fs::overlay::state::{Op, Record, State, UpperEntry};
use crate::fs::overlay::store::journal::is_sound;
use crate::fs::overlay::view::{MergedView, is_number_of};

impl MergedFs {
    /// Gives each directory that has been made, and each thing that has been moved, its new place for its origin.
    pub(in crate::fs::overlay) fn with_steps_taken(&self, before: &State) -> State {
        let (mut state, mut pending) =
            (before.clone(), vec![(before.settings.root, Some(self.lower.root.clone()))]);
        while let Some((dir, lower)) = pending.pop() {
            for (name, entry) in before.entries(dir) {
                let Some((ino, file_type)) = entry.node else { continue };
                let (record, found) = (
                    &before.records[&ino],
                    lower
                        .as_ref()
                        .and_then(|lower| self.lower.look(lower, name, false).ok()?.0.found()),
                );
                let is_taken =
                    found.as_ref().map(|found| &found.attributes).is_some_and(|found| match record
                        .origin
                    {
                        _ if found.file_type != file_type
                            || entry.origin == Some(ino)
                            || record.has_data() =>
                        {
                            false
                        }
                        Some(_) => is_number_of(ino, record.generation, found),
                        None => file_type.is_dir() && entry.was.is_none_or(|was| !was.is_dir),
                    });
                if let Some(found) = found.as_ref().filter(|_| is_taken) {
                    let left = state.origin_entry(ino).map(|(dir, name, entry)| {
                        let entry = UpperEntry { was: None, origin: None, ..entry.clone() };
                        Op::Entry(dir, name.clone(), entry.node.map(|_| entry))
                    });
                    let (origin, path_hash) =
                        (Some((dir, name.clone())), digest(state.records[&dir].path_hash, name));
                    let path_hash =
                        if record.origin.is_some() { record.path_hash } else { path_hash };
                    let entry = UpperEntry {
                        node: entry.node,
                        was: Some(Fingerprint::bare(&found.attributes)),
                        origin: Some(ino),
                    };
                    let taken = [
                        Op::Record(
                            ino,
                            Some(Record { origin, path_hash, ..Record::clone(record) }),
                        ),
                        Op::Entry(dir, name.clone(), Some(entry)),
                    ];
                    left.into_iter().chain(taken).for_each(|op| state.apply(op));
                }
                if file_type.is_dir() {
                    let original =
                        || MergedView { fs: self, state: before }.original(ino, false).ok()?.0;
                    pending.push((
                        ino,
                        if is_taken { found } else { original() }.map(|dir| dir.handle),
                    ));
                }
            }
        }
        self.origins.lock().clear();
        if is_sound(&state) { state } else { before.clone() }
    }
}

impl DiffItem {
    /// In a comparison that was made during an apply.
    pub(in crate::fs::overlay) fn is_remaining(&self, paths: &Paths) -> bool {
        let is_temporary =
            || paths.upwards(self.path).any(|path| paths.name(path).starts_with(b".lightfoot-"));
        !self.is_done && (self.new.is_some() || !is_temporary())
    }
}
