//! All that an overlay has changed, except for file data.
//!
//! Every inode that is made, changed, moved or removed gets a [`Record`], and so does each lower
//! directory above it. A name that the overlay decides has an [`UpperEntry`] in its directory's
//! record. Every other name is looked up in the lower tree.
//!
//! A record of a lower file keeps its *origin*, the file's place in the lower tree, wherever the
//! program moves it. So renaming a directory changes two entries, and nothing below it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Index;

use super::fingerprint::Fingerprint;
use super::format1::Format1Plan;
use super::history::History;
use super::record::{Ino, Name, Op, Record, Settings, UpperEntry};
use crate::types::Attributes;

/// It changes only by [`Op`]s, which are also the unit of the journal. Indexing it by an inode
/// number that has no record panics.
#[derive(Clone)]
pub(crate) struct State {
    pub(super) settings: Settings,
    /// They are boxed because a table has up to three times the room that it needs while it grows.
    pub(super) records: HashMap<Ino, Box<Record>>,
    entries: HashMap<Ino, DirEntries>,
    xattrs: HashMap<Ino, BTreeMap<Name, Option<Vec<u8>>>>,
    /// The last name that each record was given in the overlay.
    pub(super) locations: HashMap<Ino, (Ino, Name)>,
    /// The unfinished apply of format 1, if any, and whether all its new files are ready.
    pub(super) plan: Option<(Format1Plan, bool)>,
    pub(super) history: History,
    /// How many records are of new files. The limit on inodes applies to this.
    pub(super) made: u64,
    /// Where the search for a free inode number starts.
    pub(super) last_ino: Ino,
}

#[derive(Clone, Default)]
struct DirEntries {
    by_name: BTreeMap<Name, UpperEntry>,
    /// How many more subdirectories the directory has than its original, for its link count.
    subdirs: i64,
}

fn subdirs(entry: Option<&UpperEntry>) -> i64 {
    entry.map_or(0, |entry| {
        i64::from(entry.node.is_some_and(|node| node.1.is_dir()))
            - i64::from(entry.was.is_some_and(|was| was.is_dir))
    })
}

fn record_cost(record: Option<&Record>) -> i64 {
    record.map_or(0, |record| 512 + record.target.len() as i64)
}

fn xattr_cost(name: &[u8], value: Option<&Option<Vec<u8>>>) -> i64 {
    value.map_or(0, |value| (384 + name.len() + value.as_ref().map_or(0, Vec::len)) as i64)
}

impl State {
    /// A state with no changes, over a lower root with these attributes.
    pub(crate) fn new(settings: Settings, root: Attributes) -> State {
        let record = Record::of(&root, settings.root, 0, (settings.root, Name::new()), 0);
        let mut state = State::empty(settings);
        state.records.insert(state.settings.root, Box::new(record));
        state.history.since = History::now();
        state
    }

    /// A state without even a root, for a journal to be replayed into.
    pub(crate) fn empty(settings: Settings) -> State {
        let last_ino = (settings.tag >> 42 | 1 << 21) << 40;
        let (records, entries, xattrs, locations, history) = Default::default();
        State {
            settings,
            records,
            entries,
            xattrs,
            locations,
            history,
            plan: None,
            made: 0,
            last_ino,
        }
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(crate) fn root(&self) -> Ino {
        self.settings.root
    }

    pub(crate) fn history(&self) -> &History {
        &self.history
    }

    /// The unfinished apply of format 1, if any, and whether all its new files are ready.
    pub(crate) fn format1_plan(&self) -> Option<&(Format1Plan, bool)> {
        self.plan.as_ref()
    }

    pub(crate) fn new_file_count(&self) -> u64 {
        self.made
    }

    pub(crate) fn last_ino(&self) -> Ino {
        self.last_ino
    }

    /// Makes the inode numbers of new files higher than `ino` from now on.
    pub(crate) fn skip_inos_to(&mut self, ino: Ino) {
        self.last_ino = self.last_ino.max(ino);
    }

    pub(crate) fn records(&self) -> impl ExactSizeIterator<Item = (Ino, &Record)> {
        self.records.iter().map(|(&ino, record)| (ino, &**record))
    }

    pub(crate) fn has_record(&self, ino: Ino) -> bool {
        self.records.contains_key(&ino)
    }

    /// The record with this inode number, unless it has another generation and so is another
    /// file's.
    pub(crate) fn record_of(&self, (ino, generation): (Ino, u64)) -> Option<&Record> {
        self.record(ino).filter(|record| record.generation == generation)
    }

    pub(crate) fn record(&self, ino: Ino) -> Option<&Record> {
        self.records.get(&ino).map(|record| &**record)
    }

    /// Rebuilds the maps of entries, because a B-tree that was filled in order is half empty.
    #[cfg(target_os = "linux")]
    pub(super) fn shrink_to_fit(&mut self) {
        for entries in self.entries.values_mut() {
            entries.by_name = std::mem::take(&mut entries.by_name).into_iter().collect();
        }
    }

    /// Replaces the fingerprint of each entry for which `new` returns one.
    pub(crate) fn update_fingerprint(&mut self, new: impl Fn(Fingerprint) -> Option<Fingerprint>) {
        for entry in self.entries.values_mut().flat_map(|entries| entries.by_name.values_mut()) {
            entry.was = entry.was.and_then(&new).or(entry.was);
        }
    }

    pub(crate) fn entry(&self, dir: Ino, name: &[u8]) -> Option<&UpperEntry> {
        self.entries.get(&dir)?.by_name.get(name)
    }

    pub(crate) fn entries(&self, dir: Ino) -> impl Iterator<Item = (&Name, &UpperEntry)> {
        self.entries.get(&dir).into_iter().flat_map(|entries| &entries.by_name)
    }

    pub(crate) fn extra_subdirs(&self, dir: Ino) -> i64 {
        self.entries.get(&dir).map_or(0, |entries| entries.subdirs)
    }

    pub(crate) fn xattr(&self, ino: Ino, name: &[u8]) -> Option<&Option<Vec<u8>>> {
        self.xattrs.get(&ino)?.get(name)
    }

    pub(crate) fn xattrs(&self, ino: Ino) -> impl Iterator<Item = (&Name, &Option<Vec<u8>>)> {
        self.xattrs.get(&ino).into_iter().flatten()
    }

    /// How many more bytes the state takes after `op`.
    pub(super) fn growth(&self, op: &Op) -> i64 {
        match op {
            Op::Record(ino, new) => record_cost(new.as_ref()) - record_cost(self.record(*ino)),
            Op::Entry(dir, name, new) => {
                (i64::from(new.is_some()) - i64::from(self.entry(*dir, name).is_some()))
                    * (256 + 2 * name.len() as i64)
            }
            Op::Xattr(ino, name, new) => {
                xattr_cost(name, new.as_ref()) - xattr_cost(name, self.xattr(*ino, name))
            }
            // `Clear` and `Prune` free space, but the store counts afresh after them.
            Op::Settings(_) | Op::Plan(_) | Op::History(_) | Op::Clear(_) | Op::Prune => 0,
        }
    }

    pub(crate) fn apply(&mut self, op: Op) {
        match op {
            Op::Record(ino, new) => {
                if new.as_ref().is_some_and(|new| new.origin.is_none()) {
                    (self.made, self.last_ino) = (self.made + 1, self.last_ino.max(ino));
                }
                if new.is_none() {
                    self.locations.remove(&ino);
                }
                let old = match new {
                    Some(new) => self.records.insert(ino, Box::new(new)),
                    None => self.records.remove(&ino),
                };
                self.made -= u64::from(old.is_some_and(|old| old.origin.is_none()));
            }
            Op::Entry(dir, name, new) => {
                let entries = self.entries.entry(dir).or_default();
                entries.subdirs += subdirs(new.as_ref()) - subdirs(entries.by_name.get(&name));
                if let Some((ino, _)) = new.as_ref().and_then(|new| new.node) {
                    self.locations.insert(ino, (dir, name.clone()));
                }
                if !put(&mut entries.by_name, name, new) {
                    self.entries.remove(&dir);
                }
            }
            Op::Xattr(ino, name, new) => {
                if !put(self.xattrs.entry(ino).or_default(), name, new) {
                    self.xattrs.remove(&ino);
                }
            }
            Op::Settings(settings) => self.settings = settings,
            Op::Plan(plan) => self.plan = plan,
            Op::History(history) => self.history = history,
            Op::Clear(dir) => drop(self.entries.remove(&dir)),
            Op::Prune => self.prune(|record| record.origin.is_none() && record.is_removed()),
        }
    }

    /// The steps that build this state from nothing.
    pub(super) fn to_ops(&self) -> impl Iterator<Item = Op> {
        let whole = [
            Op::Settings(self.settings.clone()),
            Op::Plan(self.plan.clone()),
            Op::History(self.history.clone()),
        ];
        whole.into_iter().chain(self.records.keys().flat_map(|&ino| self.record_ops(ino)))
    }

    /// The steps that build a record with its entries and extended attributes.
    pub(crate) fn record_ops(&self, ino: Ino) -> impl Iterator<Item = Op> {
        let entries = self
            .entries(ino)
            .map(move |(name, entry)| Op::Entry(ino, name.clone(), Some(entry.clone())));
        let xattrs = self
            .xattrs(ino)
            .map(move |(name, value)| Op::Xattr(ino, name.clone(), Some(value.clone())));
        [Op::Record(ino, self.record(ino).cloned())].into_iter().chain(entries).chain(xattrs)
    }

    /// The steps that take out a record with its entries and extended attributes.
    pub(crate) fn removal(&self, ino: Ino) -> impl Iterator<Item = Op> {
        let entries = self.entries(ino).map(move |(name, _)| Op::Entry(ino, name.clone(), None));
        let xattrs = self.xattrs(ino).map(move |(name, _)| Op::Xattr(ino, name.clone(), None));
        entries.chain(xattrs).chain([Op::Record(ino, None)])
    }

    /// Takes out the records that cannot be reached from the root, unless `stays` picks them.
    pub(super) fn prune(&mut self, stays: impl Fn(&Record) -> bool) {
        let (mut reached, mut pending) = (HashSet::new(), vec![self.settings.root]);
        while let Some(ino) = pending.pop() {
            if reached.insert(ino) {
                pending.extend(
                    self.records.get(&ino).and_then(|record| Some(record.origin.as_ref()?.0)),
                );
                pending.extend(self.entries(ino).flat_map(|(_, entry)| entry.records()));
            }
        }
        self.records.retain(|ino, record| reached.contains(ino) || stays(record));
        let records = &self.records;
        self.entries.retain(|ino, _| records.contains_key(ino));
        self.xattrs.retain(|ino, _| records.contains_key(ino));
        self.locations.retain(|ino, _| records.contains_key(ino));
        self.made = records.values().filter(|record| record.origin.is_none()).count() as u64;
    }

    /// Every upper entry, with its directory and name.
    pub(crate) fn all_entries(&self) -> impl Iterator<Item = (Ino, &Name, &UpperEntry)> {
        self.entries
            .keys()
            .flat_map(|&dir| self.entries(dir).map(move |(name, entry)| (dir, name, entry)))
    }

    /// The upper entry at the name by which a record's original was found in the lower tree.
    pub(crate) fn origin_entry(&self, ino: Ino) -> Option<(Ino, &Name, &UpperEntry)> {
        let (dir, name) = self.records.get(&ino)?.origin.as_ref()?;
        Some((*dir, name, self.entry(*dir, name).filter(|entry| entry.origin == Some(ino))?))
    }
}

/// Sets or removes a value. Returns whether anything is left in the map.
fn put<T>(map: &mut BTreeMap<Name, T>, name: Name, value: Option<T>) -> bool {
    match value {
        Some(value) => map.insert(name, value),
        None => map.remove(&name),
    };
    !map.is_empty()
}

impl Index<Ino> for State {
    type Output = Record;

    fn index(&self, ino: Ino) -> &Record {
        &self.records[&ino]
    }
}
