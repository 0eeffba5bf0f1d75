//! All that an overlay has changed, but for files' data.
//!
//! Whatever is made, changed, moved or removed gets a *record*, and so does each lower directory
//! above it. A name that the overlay decides has a *slot* in its directory's record. Every other name
//! is the lower tree's. A record from the lower tree keeps its *origin* wherever it moves, so moving a
//! directory touches two slots and nothing below it.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::review::Plan;
use super::stamp::Stamp;
use crate::types::{Attributes, FileType};

pub(super) type Ino = u64;
pub(super) type Name = Vec<u8>;

/// What stays the same for the life of a set of changes, but for further patterns.
#[derive(Clone)]
#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only a journal needs it all"))]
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
    /// The store has its data.
    pub(super) has_data: bool,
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

    /// Whether nothing of it comes from the lower tree any more.
    pub(super) fn is_whole(&self) -> bool {
        self.origin.is_none() || self.has_data
    }

    pub(super) fn is_removed(&self) -> bool {
        self.attributes.nlink == 0
    }
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct Slot {
    /// What the name leads to; `None` if it was removed.
    pub(super) node: Option<(Ino, FileType)>,
    /// What the lower tree had here, which conflicts are judged against.
    pub(super) was: Option<Stamp>,
    /// The record of that, if this is the name by which it was recorded.
    pub(super) origin: Option<Ino>,
}

/// One step of a change. `None` takes the thing out of the state.
#[derive(Clone)]
pub(super) enum Op {
    Record(Ino, Option<Record>),
    Slot(Ino, Name, Option<Slot>),
    /// `Some(None)` removes an attribute of the original.
    Xattr(Ino, Name, Option<Option<Vec<u8>>>),
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only a journal has it"))]
    Settings(Settings),
    /// An apply that has begun, and whether all its new files are ready.
    Plan(Option<(Plan, bool)>),
}

#[derive(Clone)]
pub(super) struct State {
    pub(super) settings: Settings,
    pub(super) records: HashMap<Ino, Record>,
    slots: HashMap<Ino, Slots>,
    xattrs: HashMap<Ino, BTreeMap<Name, Option<Vec<u8>>>>,
    /// The last name that each record was given.
    pub(super) locations: HashMap<Ino, (Ino, Name)>,
    pub(super) plan: Option<(Plan, bool)>,
    /// How many records are new.
    pub(super) made: u64,
    /// Where the search for a free inode number starts.
    pub(super) last_ino: Ino,
}

#[derive(Clone, Default)]
struct Slots {
    by_name: BTreeMap<Name, Slot>,
    /// How many more subdirectories it has than its original.
    subdirs: i64,
}

fn subdirs(slot: Option<&Slot>) -> i64 {
    slot.map_or(0, |slot| {
        i64::from(slot.node.is_some_and(|node| node.1.is_dir()))
            - i64::from(slot.was.is_some_and(|was| was.is_dir))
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
        let origin = Some((settings.root, Name::new()));
        let attributes = Attributes { nlink: root.nlink.max(1), ..root };
        let record = Record {
            generation: 0,
            attributes,
            own: 0,
            origin,
            path_hash: 0,
            has_data: false,
            target: Vec::new(),
        };
        let mut state = State::empty(settings);
        state.records.insert(state.settings.root, record);
        state
    }

    pub(super) fn empty(settings: Settings) -> State {
        let last_ino = (settings.tag >> 42 | 1 << 21) << 40;
        let (records, slots, xattrs, locations) = Default::default();
        State { settings, records, slots, xattrs, locations, plan: None, made: 0, last_ino }
    }

    pub(super) fn slot(&self, dir: Ino, name: &[u8]) -> Option<&Slot> {
        self.slots.get(&dir)?.by_name.get(name)
    }

    pub(super) fn slots(&self, dir: Ino) -> impl Iterator<Item = (&Name, &Slot)> {
        self.slots.get(&dir).into_iter().flat_map(|slots| &slots.by_name)
    }

    pub(super) fn extra_subdirs(&self, dir: Ino) -> i64 {
        self.slots.get(&dir).map_or(0, |slots| slots.subdirs)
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
            Op::Record(ino, new) => record_cost(new.as_ref()) - record_cost(self.records.get(ino)),
            Op::Slot(dir, name, new) => {
                (i64::from(new.is_some()) - i64::from(self.slot(*dir, name).is_some()))
                    * (256 + 2 * name.len() as i64)
            }
            Op::Xattr(ino, name, new) => {
                xattr_cost(name, new.as_ref()) - xattr_cost(name, self.xattr(*ino, name))
            }
            Op::Settings(_) | Op::Plan(_) => 0,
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
                    Some(new) => self.records.insert(ino, new),
                    None => self.records.remove(&ino),
                };
                self.made -= u64::from(old.is_some_and(|old| old.origin.is_none()));
            }
            Op::Slot(dir, name, new) => {
                let slots = self.slots.entry(dir).or_default();
                slots.subdirs += subdirs(new.as_ref()) - subdirs(slots.by_name.get(&name));
                if let Some((ino, _)) = new.as_ref().and_then(|new| new.node) {
                    self.locations.insert(ino, (dir, name.clone()));
                }
                if !put(&mut slots.by_name, name, new) {
                    self.slots.remove(&dir);
                }
            }
            Op::Xattr(ino, name, new) => {
                if !put(self.xattrs.entry(ino).or_default(), name, new) {
                    self.xattrs.remove(&ino);
                }
            }
            Op::Settings(settings) => self.settings = settings,
            Op::Plan(plan) => self.plan = plan,
        }
    }

    /// What makes this state from nothing.
    #[cfg(target_os = "linux")]
    pub(super) fn to_ops(&self) -> impl Iterator<Item = Op> {
        let records = self.records.iter().flat_map(|(&ino, record)| {
            let slots = self
                .slots(ino)
                .map(move |(name, slot)| Op::Slot(ino, name.clone(), Some(slot.clone())));
            let xattrs = self
                .xattrs(ino)
                .map(move |(name, value)| Op::Xattr(ino, name.clone(), Some(value.clone())));
            [Op::Record(ino, Some(record.clone()))].into_iter().chain(slots).chain(xattrs)
        });
        [Op::Settings(self.settings.clone()), Op::Plan(self.plan.clone())]
            .into_iter()
            .chain(records)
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
            for (name, slot) in self.slots(dir) {
                let Some((ino, file_type)) = slot.node else { continue };
                let place = below.as_ref().map(|dir| super::path::join(dir, name));
                let is_hidden = is_dir_hidden
                    || place.is_some_and(|path| hidden.matches(&path, file_type.is_dir()));
                if slot.origin != Some(ino) && self.records[&ino].origin.is_some() {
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
        let slots = self.slots(ino).map(move |(name, _)| Op::Slot(ino, name.clone(), None));
        let xattrs = self.xattrs(ino).map(move |(name, _)| Op::Xattr(ino, name.clone(), None));
        slots.chain(xattrs).chain([Op::Record(ino, None)])
    }

    /// The records that nothing leads to from the root.
    pub(super) fn unreachable(&self) -> Vec<Ino> {
        let (mut reached, mut pending) = (HashSet::new(), vec![self.settings.root]);
        while let Some(ino) = pending.pop() {
            if reached.insert(ino) {
                pending.extend(
                    self.records.get(&ino).and_then(|record| Some(record.origin.as_ref()?.0)),
                );
                let slots = self
                    .slots(ino)
                    .flat_map(|(_, slot)| [slot.node.map(|node| node.0), slot.origin]);
                pending.extend(slots.flatten());
            }
        }
        self.records.keys().copied().filter(|ino| !reached.contains(ino)).collect()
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
