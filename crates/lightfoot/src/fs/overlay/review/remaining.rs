//! The changes that an interrupted apply has not made yet, for a diff to show.

use super::item::DiffItem;
use super::paths::Paths;
use crate::fs::overlay::digest::digest;
use crate::fs::overlay::store::{Fingerprint, Op, Record, State, UpperEntry, is_sound};
use crate::fs::overlay::view::{MergedFs, is_number_of};

/// A copy of `before` that fits the half-applied lower tree. Each directory that the apply has
/// made, and each file that it has moved, gets its new place as its origin.
pub(super) fn with_steps_taken(fs: &MergedFs, before: &State) -> State {
    let (mut state, mut pending) =
        (before.clone(), vec![(before.root(), Some(fs.lower().root().clone()))]);
    while let Some((dir, lower)) = pending.pop() {
        for (name, entry) in before.entries(dir) {
            let Some((ino, file_type)) = entry.node else { continue };
            let (record, found) = (
                &before[ino],
                lower
                    .as_ref()
                    .and_then(|lower| fs.lower().look(lower, name, false).ok()?.0.found()),
            );
            let is_taken = found.as_ref().map(|found| &found.attributes).is_some_and(|found| {
                match record.origin {
                    _ if found.file_type != file_type
                        || entry.origin == Some(ino)
                        || record.has_data() =>
                    {
                        false
                    }
                    Some(_) => is_number_of(ino, record.generation, found),
                    None => file_type.is_dir() && entry.was.is_none_or(|was| !was.is_dir),
                }
            });
            if let Some(found) = found.as_ref().filter(|_| is_taken) {
                let left = state.origin_entry(ino).map(|(dir, name, entry)| {
                    let entry = UpperEntry { was: None, origin: None, ..entry.clone() };
                    Op::Entry(dir, name.clone(), entry.node.map(|_| entry))
                });
                let (origin, path_hash) =
                    (Some((dir, name.clone())), digest(state[dir].path_hash, name));
                let path_hash = if record.origin.is_some() { record.path_hash } else { path_hash };
                let entry = UpperEntry {
                    node: entry.node,
                    was: Some(Fingerprint::bare(&found.attributes)),
                    origin: Some(ino),
                };
                let taken = [
                    Op::Record(ino, Some(Record { origin, path_hash, ..Record::clone(record) })),
                    Op::Entry(dir, name.clone(), Some(entry)),
                ];
                left.into_iter().chain(taken).for_each(|op| state.apply(op));
            }
            if file_type.is_dir() {
                let original = || fs.view_of(before).original(ino, false).ok()?.0;
                pending
                    .push((ino, if is_taken { found } else { original() }.map(|dir| dir.handle)));
            }
        }
    }
    fs.forget_origins();
    if is_sound(&state) { state } else { before.clone() }
}

/// Whether `item` is still to be applied. It is not if the lower tree has the change already, or if
/// it is only one of the apply's temporary files.
pub(super) fn is_remaining(item: &DiffItem, paths: &Paths) -> bool {
    let is_temporary =
        || paths.upwards(item.path).any(|path| paths.name(path).starts_with(b".lightfoot-"));
    !item.is_done && (item.new.is_some() || !is_temporary())
}
