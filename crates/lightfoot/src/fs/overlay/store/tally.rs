//! Counting what has changed since the last checkpoint, as it changes. So making a checkpoint never has to compare two
//! states, and a change that has been taken back, such as a lock file's, counts as none.

use std::collections::HashMap;

use super::record::{DataId, EntryKey, Ino, Op, Record, UpperEntry};
use super::restrictions::is_note;
use super::state::State;
use super::wire::{Wire, structs};
use crate::fs::overlay::path::{ReversePath, join};
use crate::types::Timestamp;

/// How many paths a [`Counts`] has at most.
const EXAMPLES: usize = 4;

#[derive(Clone, Debug, Default)]
pub(crate) struct Counts {
    pub(crate) added: u64,
    pub(crate) changed: u64,
    pub(crate) removed: u64,
    /// The first few paths that were changed.
    pub(crate) paths: Vec<Vec<u8>>,
}

structs! { Counts { added, changed, removed, paths } }

/// What a name leads to.
#[derive(Clone, Copy, PartialEq)]
enum Shown {
    Nothing,
    Lower,
    Record(Ino),
}

fn shown(entry: Option<&UpperEntry>, has_lower: bool) -> Shown {
    match entry.map(|entry| (entry.node, entry.origin)) {
        None if has_lower => Shown::Lower,
        None | Some((None, _)) => Shown::Nothing,
        Some((Some((ino, _)), origin)) if origin == Some(ino) => Shown::Lower,
        Some((Some((ino, _)), _)) => Shown::Record(ino),
    }
}

/// The parts of a record that a diff would show. The times of directories are not among them.
#[derive(Clone, Default, PartialEq)]
struct Signature {
    data: Option<DataId>,
    rights: [Option<u32>; 3],
    modified: Option<Timestamp>,
    target: Vec<u8>,
}

fn signature(record: Option<&Record>) -> Signature {
    let Some(record @ Record { attributes: own, .. }) = record else { return Signature::default() };
    let has = |field| record.own & field != 0 || record.is_whole();
    let rights = [(Record::MODE, own.mode), (Record::UID, own.uid), (Record::GID, own.gid)];
    Signature {
        data: record.data,
        rights: rights.map(|(field, value)| has(field).then_some(value)),
        modified: (has(Record::MODIFIED) && !own.file_type.is_dir()).then_some(own.modified),
        target: record.target.clone(),
    }
}

/// Each value starts with the number of the step that made it, so that the first changes can be named.
#[derive(Default)]
pub(super) struct Tally {
    /// What each name led to, and what it leads to now. Those always differ.
    names: HashMap<EntryKey, (u64, Shown, Shown)>,
    /// How each record was. `None` if its extended attributes have changed.
    records: HashMap<Ino, (u64, Option<Signature>)>,
    /// Records of new files with higher numbers than this count by their names alone.
    last_ino: Ino,
    steps: u64,
    /// The examples as the earlier state has them, for paths whose records have gone since.
    former_paths: Vec<Vec<u8>>,
}

impl Tally {
    /// With nothing changed since `state`.
    pub(super) fn since(state: &State) -> Tally {
        Tally { last_ino: state.last_ino(), ..Tally::default() }
    }

    pub(super) fn between(old: &State, new: &State) -> Tally {
        let mut tally = Tally::since(old);
        let gone = old.all_entries().filter(|(dir, name, _)| new.entry(*dir, name).is_none());
        let gone = gone.map(|(dir, name, _)| Op::Entry(dir, name.clone(), None));
        let reverted = old.records().filter(|(ino, _)| !new.has_record(*ino));
        let reverted = reverted.map(|(ino, _)| Op::Record(ino, None));
        let cleared = old.records().flat_map(|(ino, _)| {
            let names = old.xattrs(ino).filter(move |(name, _)| new.xattr(ino, name).is_none());
            names.map(move |(name, _)| Op::Xattr(ino, name.clone(), None))
        });
        new.to_ops()
            .chain(gone)
            .chain(cleared)
            .chain(reverted)
            .for_each(|op| _ = tally.note(old, &op));
        Tally { former_paths: tally.counts_with_paths_in(new, old).paths, ..tally }
    }

    /// Counts a step that is about to be made to `state`. Returns false if the tally is of no use after it.
    pub(super) fn note(&mut self, state: &State, op: &Op) -> bool {
        self.steps += 1;
        let is_new =
            |ino| ino > self.last_ino && state.record(ino).is_none_or(|old| old.origin.is_none());
        match op {
            Op::Entry(dir, name, new) => {
                let (old, new) = (state.entry(*dir, name), new.as_ref());
                let has_lower = old.into_iter().chain(new).any(|entry| entry.was.is_some());
                let (key, now) = ((*dir, name.clone()), shown(new, has_lower));
                let (step, first, _) =
                    self.names.remove(&key).unwrap_or((self.steps, shown(old, has_lower), now));
                self.names.extend((first != now).then_some((key, (step, first, now))));
            }
            Op::Record(ino, new) => {
                let old = state.record(*ino);
                let is_made = (old.is_none() || is_new(*ino))
                    && new.as_ref().is_none_or(|new| new.origin.is_none());
                if new.is_none() && old.is_none_or(|old| old.origin.is_none()) {
                    // A new file that has gone counts by its name.
                    self.records.remove(ino);
                } else if !is_made && signature(old) != signature(new.as_ref()) {
                    self.records.entry(*ino).or_insert((self.steps, Some(signature(old))));
                }
            }
            Op::Xattr(ino, name, new) => {
                if !is_new(*ino) && !is_note(name) && state.xattr(*ino, name) != new.as_ref() {
                    self.records.insert(*ino, (self.steps, None));
                }
            }
            Op::Clear(_) | Op::Prune => return false,
            Op::Settings(_) | Op::Plan(_) | Op::History(_) => {}
        }
        true
    }

    pub(super) fn counts(&self, state: &State) -> Counts {
        self.counts_with_paths_in(state, state)
    }

    fn counts_with_paths_in(&self, state: &State, named: &State) -> Counts {
        let (mut counts, mut first) = (Counts::default(), Vec::<(u64, Ino, Option<&[u8]>)>::new());
        let mut offer = |example| {
            if first.len() < EXAMPLES || first.last().is_some_and(|last| example < *last) {
                first.insert(first.partition_point(|other| *other < example), example);
                first.truncate(EXAMPLES);
            }
        };
        for ((dir, name), &(step, before, now)) in &self.names {
            *match (before, now) {
                (Shown::Nothing, _) => &mut counts.added,
                (_, Shown::Nothing) => &mut counts.removed,
                _ => &mut counts.changed,
            } += 1;
            offer((step, *dir, Some(name)));
        }
        for (&ino, (step, before)) in &self.records {
            let now = state.record(ino);
            if now.is_none_or(|record| !record.is_removed())
                && before.as_ref() != Some(&signature(now))
            {
                counts.changed += 1;
                offer((*step, ino, None));
            }
        }
        let path = |&(_, ino, name): &(u64, Ino, Option<&[u8]>)| {
            let path =
                named.record(ino).and(named.merged_path(ino, ReversePath::default()).ok())?;
            Some(name.map_or(path.clone(), |name| join(&path, name)))
        };
        let paths = Vec::from_iter(first.iter().filter_map(path));
        let is_whole = paths.len() >= self.former_paths.len().min(first.len());
        Counts { paths: if is_whole { paths } else { self.former_paths.clone() }, ..counts }
    }
}
