//! All that an overlay has changed, but for files' data.
//!
//! Whatever is made, changed, moved or removed gets a *record*, and so does each lower directory
//! above it. A name that the overlay decides has a *slot* in its directory's record. Every other name
//! is the lower tree's. A record from the lower tree keeps its *origin* wherever it moves, so moving a
//! directory touches two slots and nothing below it.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::apply::format1;
use super::fingerprint::{self, Fingerprint};
use crate::types::{Attributes, FileType, Timestamp};

pub(super) type Ino = u64;
pub(super) type Name = Vec<u8>;
/// Names a file's data in the store. It is not the inode number, so that several states can share a store.
pub(super) type DataId = u64;

/// What stays the same for the life of a set of changes, but for further patterns.
#[derive(Clone)]

pub(super) struct Settings {
    /// The lower tree's path on the host, if it has one.
    pub(super) lower: Vec<u8>,
    pub(super) patterns: Vec<Vec<u8>>,
    pub(super) root: Ino,
    /// Random. It sets new inode numbers and temporary names apart from the lower tree's.
    pub(super) tag: u64,
}

#[derive(Clone)]
pub(super) struct Record {
    pub(super) generation: u64,
    /// Unless it is whole, only the fields in `own` count, and the rest are the original's.
    pub(super) attributes: Attributes,
    pub(super) own: u8,
    /// Its directory's record and its name in the lower tree; `None` if it is new. The root has
    /// itself and no name.
    pub(super) origin: Option<(Ino, Name)>,
    /// Of its path in the lower tree.
    pub(super) path_hash: u64,
    /// Its data, if the store has that.
    pub(super) data: Option<DataId>,
    /// Of its original's change time when it was recorded. While that holds, no name has come or gone.
    pub(super) ctime_digest: u64,
    /// Of a new symlink.
    pub(super) target: Vec<u8>,
}

impl Record {
    pub(super) const MODE: u8 = 1;
    pub(super) const UID: u8 = 2;
    pub(super) const GID: u8 = 4;
    pub(super) const ACCESSED: u8 = 8;
    pub(super) const MODIFIED: u8 = 16;
    pub(super) const LINKS: u8 = 32;
    /// A directory's names have changed, at its modification time.
    pub(super) const TOUCHED: u8 = 64;
    /// The overlay made this directory, and the lower tree got its original only later.
    pub(super) const JOINED: u8 = 128;

    /// For something in the lower tree, of which nothing is changed yet.
    pub(super) fn of(
        original: &Attributes,
        ino: Ino,
        generation: u64,
        origin: (Ino, Name),
        path_hash: u64,
    ) -> Record {
        Record {
            generation,
            attributes: Attributes { ino, nlink: original.nlink.max(1), ..*original },
            own: 0,
            origin: Some(origin),
            path_hash,
            data: None,
            ctime_digest: fingerprint::time_digest(original.changed),
            target: Vec::new(),
        }
    }

    pub(super) fn has_data(&self) -> bool {
        self.data.is_some()
    }

    /// Whether it was recorded as a lower file with several names, which no slot need know of.
    pub(super) fn had_several_names(&self) -> bool {
        let with_one = Attributes { nlink: 1, ..self.attributes };
        self.origin.is_some()
            && !with_one.file_type.is_dir()
            && fingerprint::generation_of(&with_one, self.path_hash) != self.generation
    }

    /// Whether nothing of it comes from the lower tree any more.
    pub(super) fn is_whole(&self) -> bool {
        self.origin.is_none() || self.has_data()
    }

    pub(super) fn is_removed(&self) -> bool {
        self.attributes.nlink == 0
    }
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct UpperEntry {
    /// What the name leads to; `None` if it was removed.
    pub(super) node: Option<(Ino, FileType)>,
    /// What the lower tree had here, which conflicts are judged against.
    pub(super) was: Option<Fingerprint>,
    /// The record of that, if this is the name by which it was recorded.
    pub(super) origin: Option<Ino>,
}

/// One step of a change. `None` takes the thing out of the state.
#[derive(Clone)]
pub(super) enum Op {
    Record(Ino, Option<Record>),
    Entry(Ino, Name, Option<UpperEntry>),
    /// `Some(None)` removes an attribute of the original.
    Xattr(Ino, Name, Option<Option<Vec<u8>>>),
    Settings(Settings),
    /// An apply that format 1 has begun, and whether all its new files are ready.
    Plan(Option<(format1::Format1Plan, bool)>),
    /// Takes out all of a directory's slots.
    Clear(Ino),
    /// Takes out the records that nothing leads to, but for new files that are open with no name.
    Prune,
    History(History),
}

/// The applies whose logs the store has.
#[derive(Clone, Default)]
pub(super) struct History {
    /// Those that can be undone, oldest first.
    pub(super) applies: Vec<Undoable>,
    /// The tree is half-way through this one; or through its undoing, if it is the last of `applies`.
    pub(super) unfinished: Option<u64>,
    /// No change that is pending was made before this.
    pub(super) since: Timestamp,
}

#[derive(Clone, Copy)]
pub(super) struct Undoable {
    pub(super) id: u64,
    pub(super) time: Timestamp,
    /// The space that is held for it.
    pub(super) bytes: u64,
}

#[derive(Clone)]
pub(super) struct State {
    pub(super) settings: Settings,
    /// Boxed, as a table has up to three times the room that it needs while it grows.
    pub(super) records: HashMap<Ino, Box<Record>>,
    entries: HashMap<Ino, DirEntries>,
    xattrs: HashMap<Ino, BTreeMap<Name, Option<Vec<u8>>>>,
    /// The last name that each record was given.
    pub(super) locations: HashMap<Ino, (Ino, Name)>,
    pub(super) plan: Option<(format1::Format1Plan, bool)>,
    pub(super) history: History,
    /// How many records are new.
    pub(super) made: u64,
    /// Where the search for a free inode number starts.
    pub(super) last_ino: Ino,
}

#[derive(Clone, Default)]
struct DirEntries {
    by_name: BTreeMap<Name, UpperEntry>,
    /// How many more subdirectories it has than its original.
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
    pub(super) fn new(settings: Settings, root: Attributes) -> State {
        let record = Record::of(&root, settings.root, 0, (settings.root, Name::new()), 0);
        let mut state = State::empty(settings);
        state.records.insert(state.settings.root, Box::new(record));
        state.history.since = History::now();
        state
    }

    pub(super) fn empty(settings: Settings) -> State {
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

    pub(super) fn record(&self, ino: Ino) -> Option<&Record> {
        self.records.get(&ino).map(|record| &**record)
    }

    /// A map that has been filled in order is half empty.
    #[cfg(target_os = "linux")]
    pub(super) fn shrink_to_fit(&mut self) {
        for entries in self.entries.values_mut() {
            entries.by_name = std::mem::take(&mut entries.by_name).into_iter().collect();
        }
    }

    /// Changes what each slot knows of the lower tree.
    pub(super) fn update_fingerprint(&mut self, new: impl Fn(Fingerprint) -> Option<Fingerprint>) {
        for entry in self.entries.values_mut().flat_map(|entries| entries.by_name.values_mut()) {
            entry.was = entry.was.and_then(&new).or(entry.was);
        }
    }

    pub(super) fn entry(&self, dir: Ino, name: &[u8]) -> Option<&UpperEntry> {
        self.entries.get(&dir)?.by_name.get(name)
    }

    pub(super) fn entries(&self, dir: Ino) -> impl Iterator<Item = (&Name, &UpperEntry)> {
        self.entries.get(&dir).into_iter().flat_map(|entries| &entries.by_name)
    }

    pub(super) fn extra_subdirs(&self, dir: Ino) -> i64 {
        self.entries.get(&dir).map_or(0, |entries| entries.subdirs)
    }

    pub(super) fn xattr(&self, ino: Ino, name: &[u8]) -> Option<&Option<Vec<u8>>> {
        self.xattrs.get(&ino)?.get(name)
    }

    pub(super) fn xattrs(&self, ino: Ino) -> impl Iterator<Item = (&Name, &Option<Vec<u8>>)> {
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
            // After the last two, the store counts afresh.
            Op::Settings(_) | Op::Plan(_) | Op::History(_) | Op::Clear(_) | Op::Prune => 0,
        }
    }

    pub(super) fn apply(&mut self, op: Op) {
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

    /// What makes this state from nothing.
    pub(super) fn to_ops(&self) -> impl Iterator<Item = Op> {
        let whole = [
            Op::Settings(self.settings.clone()),
            Op::Plan(self.plan.clone()),
            Op::History(self.history.clone()),
        ];
        whole.into_iter().chain(self.records.keys().flat_map(|&ino| self.record_ops(ino)))
    }

    /// What makes a record, with all that hangs on it.
    pub(super) fn record_ops(&self, ino: Ino) -> impl Iterator<Item = Op> {
        let entries = self
            .entries(ino)
            .map(move |(name, entry)| Op::Entry(ino, name.clone(), Some(entry.clone())));
        let xattrs = self
            .xattrs(ino)
            .map(move |(name, value)| Op::Xattr(ino, name.clone(), Some(value.clone())));
        [Op::Record(ino, self.record(ino).cloned())].into_iter().chain(entries).chain(xattrs)
    }

    /// The origin of something that was moved from or to a path that `hidden` picks. It would stay
    /// in sight, or be removed from one place and not put in the other.
    #[cfg(target_os = "linux")]
    pub(super) fn moved_across(
        &self,
        hidden: &super::patterns::Patterns,
    ) -> crate::types::Result<Option<Vec<u8>>> {
        let mut pending = vec![(self.settings.root, false)];
        while let Some((dir, is_dir_hidden)) = pending.pop() {
            let below =
                self.records[&dir].origin.as_ref().map(|_| self.origin_path(dir)).transpose()?;
            for (name, entry) in self.entries(dir) {
                let Some((ino, file_type)) = entry.node else { continue };
                let place = below.as_ref().map(|dir| super::path::join(dir, name));
                let is_hidden = is_dir_hidden
                    || place.is_some_and(|path| hidden.matches(&path, file_type.is_dir()));
                if entry.origin != Some(ino) && self.records[&ino].origin.is_some() {
                    let origin = self.origin_path(ino)?;
                    if is_hidden || hidden.covers(&origin, file_type.is_dir()) {
                        return Ok(Some(origin));
                    }
                }
                pending.extend(file_type.is_dir().then_some((ino, is_hidden)));
            }
        }
        Ok(None)
    }

    /// What takes a record out, with all that hangs on it.
    pub(super) fn removal(&self, ino: Ino) -> impl Iterator<Item = Op> {
        let entries = self.entries(ino).map(move |(name, _)| Op::Entry(ino, name.clone(), None));
        let xattrs = self.xattrs(ino).map(move |(name, _)| Op::Xattr(ino, name.clone(), None));
        entries.chain(xattrs).chain([Op::Record(ino, None)])
    }

    /// Takes out the records that nothing leads to from the root, unless `stays` picks them.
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

    /// Every slot, with its directory and name.
    pub(super) fn all_entries(&self) -> impl Iterator<Item = (Ino, &Name, &UpperEntry)> {
        self.entries
            .keys()
            .flat_map(|&dir| self.entries(dir).map(move |(name, entry)| (dir, name, entry)))
    }

    /// The slot at the name by which a record was found in the lower tree.
    pub(super) fn origin_entry(&self, ino: Ino) -> Option<(Ino, &Name, &UpperEntry)> {
        let (dir, name) = self.records.get(&ino)?.origin.as_ref()?;
        Some((*dir, name, self.entry(*dir, name).filter(|entry| entry.origin == Some(ino))?))
    }
}

impl UpperEntry {
    /// Those that it refers to.
    pub(super) fn records(&self) -> impl Iterator<Item = Ino> + use<> {
        [self.node.map(|node| node.0), self.origin].into_iter().flatten()
    }
}

/// Returns whether anything is left in the map.
fn put<T>(map: &mut BTreeMap<Name, T>, name: Name, value: Option<T>) -> bool {
    match value {
        Some(value) => map.insert(name, value),
        None => map.remove(&name),
    };
    !map.is_empty()
}
