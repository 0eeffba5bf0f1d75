//! Records.

use super::fingerprint::{Fingerprint, generation_of};
use super::format1::Format1Plan;
use super::history::History;
use crate::fs::overlay::digest::time_digest;
use crate::types::{Attributes, FileType};

pub(crate) type Ino = u64;

pub(crate) type Name = Vec<u8>;

/// Names a file's data in the store. It is not the inode number, so that several states can share a store.
pub(crate) type DataId = u64;

/// A recorded directory, and a name in it.
pub(crate) type EntryKey = (Ino, Name);

/// What stays the same for the life of a set of changes, but for further patterns.
#[derive(Clone)]
pub(crate) struct Settings {
    /// The lower tree's path on the host, if it has one.
    pub(crate) lower: Vec<u8>,
    pub(crate) patterns: Vec<Vec<u8>>,
    pub(crate) root: Ino,
    /// Random. It sets new inode numbers and temporary names apart from the lower tree's.
    pub(crate) tag: u64,
}

#[derive(Clone)]
pub(crate) struct Record {
    pub(crate) generation: u64,
    /// Unless it is whole, only the fields in `own` count, and the rest are the original's.
    pub(crate) attributes: Attributes,
    pub(crate) own: u8,
    /// Its directory's record and its name in the lower tree; `None` if it is new. The root has
    /// itself and no name.
    pub(crate) origin: Option<(Ino, Name)>,
    /// Of its path in the lower tree.
    pub(crate) path_hash: u64,
    /// Its data, if the store has that.
    pub(crate) data: Option<DataId>,
    /// Of its original's change time when it was recorded. While that holds, no name has come or gone.
    pub(crate) ctime_digest: u64,
    /// Of a new symlink.
    pub(crate) target: Vec<u8>,
}

impl Record {
    pub(crate) const MODE: u8 = 1;
    pub(crate) const UID: u8 = 2;
    pub(crate) const GID: u8 = 4;
    pub(crate) const ACCESSED: u8 = 8;
    pub(crate) const MODIFIED: u8 = 16;
    pub(crate) const LINKS: u8 = 32;
    /// A directory's names have changed, at its modification time.
    pub(crate) const TOUCHED: u8 = 64;
    /// The overlay made this directory, and the lower tree got its original only later.
    pub(crate) const JOINED: u8 = 128;

    /// For something in the lower tree, of which nothing is changed yet.
    pub(crate) fn of(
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
            ctime_digest: time_digest(original.changed),
            target: Vec::new(),
        }
    }

    pub(crate) fn has_data(&self) -> bool {
        self.data.is_some()
    }

    /// Whether it was recorded as a lower file with several names, which no slot need know of.
    pub(crate) fn had_several_names(&self) -> bool {
        let with_one = Attributes { nlink: 1, ..self.attributes };
        self.origin.is_some()
            && !with_one.file_type.is_dir()
            && generation_of(&with_one, self.path_hash) != self.generation
    }

    /// Whether nothing of it comes from the lower tree any more.
    pub(crate) fn is_whole(&self) -> bool {
        self.origin.is_none() || self.has_data()
    }

    pub(crate) fn is_removed(&self) -> bool {
        self.attributes.nlink == 0
    }
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct UpperEntry {
    /// What the name leads to; `None` if it was removed.
    pub(crate) node: Option<(Ino, FileType)>,
    /// What the lower tree had here, which conflicts are judged against.
    pub(crate) was: Option<Fingerprint>,
    /// The record of that, if this is the name by which it was recorded.
    pub(crate) origin: Option<Ino>,
}

impl UpperEntry {
    /// Those that it refers to.
    pub(crate) fn records(&self) -> impl Iterator<Item = Ino> + use<> {
        [self.node.map(|node| node.0), self.origin].into_iter().flatten()
    }
}

/// One step of a change. `None` takes the thing out of the state.
#[derive(Clone)]
pub(crate) enum Op {
    Record(Ino, Option<Record>),
    Entry(Ino, Name, Option<UpperEntry>),
    /// `Some(None)` removes an attribute of the original.
    Xattr(Ino, Name, Option<Option<Vec<u8>>>),
    Settings(Settings),
    /// An apply that format 1 has begun, and whether all its new files are ready.
    Plan(Option<(Format1Plan, bool)>),
    /// Takes out all of a directory's slots.
    Clear(Ino),
    /// Takes out the records that nothing leads to, but for new files that are open with no name.
    Prune,
    History(History),
}
