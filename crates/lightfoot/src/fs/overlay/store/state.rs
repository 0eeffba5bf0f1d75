//! All that an overlay has changed, except for file data.
//!
//! Every inode that is made, changed, moved or removed gets a [`Record`], and so does each lower
//! directory above it. A name that the overlay decides has an [`UpperEntry`] in its directory's
//! record. Every other name is looked up in the lower tree.
//!
//! A record of a lower file keeps its *origin*, the file's place in the lower tree, wherever the
//! program moves it. So renaming a directory changes two entries, and nothing below it.

use std::collections::HashSet;
use std::ops::Index;

use super::fingerprint::Fingerprint;
use super::format1::Format1Plan;
use super::history::History;
use super::maps::{ByName, ByNumber};
use super::record::{Ino, Name, Op, Record, Settings, UpperEntry};

use crate::types::{Attributes, fold};

/// It changes only by [`Op`]s, which are also the unit of the journal. Indexing it by an inode
/// number that has no record panics. A fork's is cloned in constant time.
#[derive(Clone)]
pub(crate) struct State {
    pub(super) settings: Settings,
    /// They are boxed because a table has up to three times the room that it needs while it grows.
    pub(super) records: ByNumber<Box<Record>>,
    entries: ByNumber<DirEntries>,
    xattrs: ByNumber<ByName<Option<Vec<u8>>>>,
    /// The last name that each record was given in the overlay.
    pub(super) locations: ByNumber<(Ino, Name)>,
    /// The records that stay only until their files, which have no names, are closed.
    unlinked: ByNumber<()>,
    /// The lower tree folds case.
    pub(super) folds_case: bool,
    /// The unfinished apply of format 1, if any, and whether all its new files are ready.
    pub(super) plan: Option<(Format1Plan, bool)>,
    pub(super) history: History,
    /// How many records are of new files. The limit on inodes applies to this.
    pub(super) made: u64,
    /// Where the search for a free inode number starts.
    pub(super) last_ino: Ino,
}

#[derive(Clone)]
struct DirEntries {
    by_name: ByName<UpperEntry>,
    /// If the lower tree folds case: each name that is no whiteout, by its folded form.
    spellings: Option<Box<ByName<Name>>>,
    /// How many more subdirectories the directory has than its original, for its link count.
    subdirs: i64,
}

impl DirEntries {
    fn note_spelling(&mut self, name: &Name, entry: Option<&UpperEntry>) {
        let is_persistent = matches!(self.by_name, ByName::Persistent(_));
        let spellings = self.spellings.get_or_insert_with(|| Box::new(ByName::new(is_persistent)));
        let (folded, is_there) =
            (fold(name).into_vec(), entry.is_some_and(|entry| entry.node.is_some()));
        if is_there || spellings.get(&folded) == Some(name) {
            spellings.put(folded, is_there.then(|| name.clone()));
        }
    }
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
    pub(crate) fn new(settings: Settings, root: Attributes, is_of_fork: bool) -> State {
        let record = Record::of(&root, settings.root, 0, (settings.root, Name::new()), 0);
        let mut state = State::with_maps(settings, is_of_fork);
        state.records.insert(state.settings.root, Box::new(record));
        state.history.since = History::now();
        state
    }

    /// A state without even a root, for a journal to be replayed into.
    pub(crate) fn empty(settings: Settings) -> State {
        State::with_maps(settings, false)
    }

    fn with_maps(settings: Settings, are_persistent: bool) -> State {
        State {
            last_ino: (settings.tag >> 42 | 1 << 21) << 40,
            settings,
            records: ByNumber::new(are_persistent),
            entries: ByNumber::new(are_persistent),
            xattrs: ByNumber::new(are_persistent),
            locations: ByNumber::new(are_persistent),
            unlinked: ByNumber::new(are_persistent),
            folds_case: false,
            history: History::default(),
            plan: None,
            made: 0,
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

    pub(crate) fn records(&self) -> impl Iterator<Item = (Ino, &Record)> {
        self.records.iter().map(|(ino, record)| (ino, &**record))
    }

    pub(crate) fn record_count(&self) -> usize {
        self.records.len()
    }

    pub(crate) fn has_record(&self, ino: Ino) -> bool {
        self.record(ino).is_some()
    }

    /// The record with this inode number, unless it has another generation and so is another
    /// file's.
    pub(crate) fn record_of(&self, (ino, generation): (Ino, u64)) -> Option<&Record> {
        self.record(ino).filter(|record| record.generation == generation)
    }

    pub(crate) fn record(&self, ino: Ino) -> Option<&Record> {
        self.records.get(ino).map(|record| &**record)
    }

    pub(super) fn unlinked(&self) -> impl Iterator<Item = Ino> {
        self.unlinked.keys()
    }

    #[cfg(target_os = "linux")]
    pub(super) fn shrink_to_fit(&mut self) {
        self.entries.change_each(|entries| entries.by_name.shrink_to_fit());
    }

    /// Replaces the fingerprint of each entry for which `new` returns one.
    pub(crate) fn update_fingerprint(&mut self, new: impl Fn(Fingerprint) -> Option<Fingerprint>) {
        let updated = self.all_entries().filter_map(|(dir, name, entry)| {
            Some((dir, name.clone(), UpperEntry { was: Some(new(entry.was?)?), ..entry.clone() }))
        });
        for (dir, name, entry) in Vec::from_iter(updated) {
            self.put_entry(dir, name, Some(entry));
        }
    }

    /// From now on [`State::spelling`] works.
    pub(crate) fn fold_case(&mut self) {
        if !std::mem::replace(&mut self.folds_case, true) {
            for (dir, name, entry) in self.clone().all_entries() {
                self.put_entry(dir, name.clone(), Some(entry.clone()));
            }
        }
    }

    /// The name of the upper entry that is a spelling of `name`, and no whiteout.
    pub(crate) fn spelling(&self, dir: Ino, name: &[u8]) -> Option<&Name> {
        self.entries.get(dir)?.spellings.as_ref()?.get(&fold(name))
    }

    pub(crate) fn entry(&self, dir: Ino, name: &[u8]) -> Option<&UpperEntry> {
        self.entries.get(dir)?.by_name.get(name)
    }

    pub(crate) fn entries(&self, dir: Ino) -> impl Iterator<Item = (&Name, &UpperEntry)> {
        self.entries.get(dir).into_iter().flat_map(|entries| entries.by_name.iter())
    }

    pub(crate) fn extra_subdirs(&self, dir: Ino) -> i64 {
        self.entries.get(dir).map_or(0, |entries| entries.subdirs)
    }

    pub(crate) fn xattr(&self, ino: Ino, name: &[u8]) -> Option<&Option<Vec<u8>>> {
        self.xattrs.get(ino)?.get(name)
    }

    pub(crate) fn xattrs(&self, ino: Ino) -> impl Iterator<Item = (&Name, &Option<Vec<u8>>)> {
        self.xattrs.get(ino).into_iter().flat_map(ByName::iter)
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

    fn put_record(&mut self, ino: Ino, new: Option<Record>) {
        let is_new = |record: &Record| record.origin.is_none();
        self.made -= u64::from(self.record(ino).is_some_and(is_new));
        if new.as_ref().is_some_and(is_new) {
            (self.made, self.last_ino) = (self.made + 1, self.last_ino.max(ino));
        }
        if new.as_ref().is_some_and(|new| new.is_removed() && new.is_whole()) {
            self.unlinked.insert(ino, ());
        } else if self.unlinked.get(ino).is_some() {
            self.unlinked.remove(ino);
        }
        match new {
            Some(new) => self.records.insert(ino, Box::new(new)),
            None => _ = (self.locations.remove(ino), self.records.remove(ino)),
        }
    }

    fn put_entry(&mut self, dir: Ino, name: Name, new: Option<UpperEntry>) {
        let by_name = ByName::new(self.entries.is_persistent());
        let entries =
            self.entries.get_or_insert(dir, || DirEntries { by_name, spellings: None, subdirs: 0 });
        entries.subdirs += subdirs(new.as_ref()) - subdirs(entries.by_name.get(&name));
        if self.folds_case {
            entries.note_spelling(&name, new.as_ref());
        }
        entries.by_name.put(name, new);
        if entries.by_name.is_empty() {
            self.entries.remove(dir);
        }
    }

    pub(crate) fn apply(&mut self, op: Op) {
        match op {
            Op::Record(ino, new) => self.put_record(ino, new),
            Op::Entry(dir, name, new) => {
                if let Some((ino, _)) = new.as_ref().and_then(|new| new.node) {
                    self.locations.insert(ino, (dir, name.clone()));
                }
                self.put_entry(dir, name, new);
            }
            Op::Xattr(ino, name, new) => {
                let none = ByName::new(self.xattrs.is_persistent());
                let xattrs = self.xattrs.get_or_insert(ino, || none);
                xattrs.put(name, new);
                if xattrs.is_empty() {
                    self.xattrs.remove(ino);
                }
            }
            Op::Settings(settings) => self.settings = settings,
            Op::Plan(plan) => self.plan = plan,
            Op::History(history) => self.history = history,
            Op::Clear(dir) => self.entries.remove(dir),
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
        whole.into_iter().chain(self.records.keys().flat_map(|ino| self.record_ops(ino)))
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
                    self.records.get(ino).and_then(|record| Some(record.origin.as_ref()?.0)),
                );
                pending.extend(self.entries(ino).flat_map(|(_, entry)| entry.records()));
            }
        }
        self.records.retain(|ino, record| reached.contains(&ino) || stays(record));
        let has_record = |ino| self.records.get(ino).is_some();
        self.entries.retain(|ino, _| has_record(ino));
        self.xattrs.retain(|ino, _| has_record(ino));
        self.locations.retain(|ino, _| has_record(ino));
        self.unlinked.retain(|ino, _| has_record(ino));
        self.made = self.records().filter(|record| record.1.origin.is_none()).count() as u64;
    }

    /// Every upper entry, with its directory and name.
    pub(crate) fn all_entries(&self) -> impl Iterator<Item = (Ino, &Name, &UpperEntry)> {
        self.entries
            .keys()
            .flat_map(|dir| self.entries(dir).map(move |(name, entry)| (dir, name, entry)))
    }

    /// The upper entry at the name by which a record's original was found in the lower tree.
    pub(crate) fn origin_entry(&self, ino: Ino) -> Option<(Ino, &Name, &UpperEntry)> {
        let (dir, name) = self.records.get(ino)?.origin.as_ref()?;
        Some((*dir, name, self.entry(*dir, name).filter(|entry| entry.origin == Some(ino))?))
    }
}

impl Index<Ino> for State {
    type Output = Record;

    fn index(&self, ino: Ino) -> &Record {
        self.record(ino).expect("it was recorded first")
    }
}
