//! The pieces that the state is made of, and the steps that change it.

use super::fingerprint::{Fingerprint, generation_of};
use super::format1::Format1Plan;
use super::history::History;
use crate::fs::overlay::digest::time_digest;
use crate::types::{Attributes, FileType};

pub(crate) type Ino = u64;

pub(crate) type Name = Vec<u8>;

/// The number of a data file in the store. It is not the inode number, so that several states can
/// share a store.
pub(crate) type DataId = u64;

/// A recorded directory, and a name in it.
pub(crate) type EntryKey = (Ino, Name);

/// These stay the same for the life of a set of changes, except that patterns can be added and the
/// lower tree can be moved.
#[derive(Clone)]
pub(crate) struct Settings {
    /// The lower tree's path on the host. It is empty if the tree is not the host's.
    pub(crate) lower: Vec<u8>,
    /// The `.gitignore` lines that say which paths are hidden.
    pub(crate) patterns: Vec<Vec<u8>>,
    pub(crate) root: Ino,
    /// A random number. It sets new inode numbers and generations apart from the lower tree's.
    pub(crate) tag: u64,
}

/// An inode that the overlay has made, changed, moved or removed, or a lower directory above one.
/// The lower file that a record stands for is its *original*.
#[derive(Clone)]
pub(crate) struct Record {
    pub(crate) generation: u64,
    /// Unless the record [is whole](Record::is_whole), only the fields that `own` names count. The
    /// others come from the original.
    pub(crate) attributes: Attributes,
    /// A set of the flags [`Record::MODE`] to [`Record::MERGED`]. The first six each say that the
    /// overlay has set that attribute.
    pub(crate) own: u8,
    /// Where the original is in the lower tree: the record of its directory, and its name there. It
    /// is `None` for a new file. The root has itself and an empty name.
    pub(crate) origin: Option<(Ino, Name)>,
    /// The digest of the original's path.
    pub(crate) path_hash: u64,
    /// The data file, if this is a regular file that is new or has been copied up.
    pub(crate) data: Option<DataId>,
    /// A digest of the original's change time when it was recorded. While that time is the same,
    /// the original has gained and lost no name.
    pub(crate) ctime_digest: u64,
    /// The target of a new symlink.
    pub(crate) target: Vec<u8>,
}

impl Record {
    pub(crate) const MODE: u8 = 1;
    pub(crate) const UID: u8 = 2;
    pub(crate) const GID: u8 = 4;
    pub(crate) const ACCESSED: u8 = 8;
    pub(crate) const MODIFIED: u8 = 16;
    pub(crate) const LINKS: u8 = 32;
    /// The program has added or removed a name in this directory, at the record's modification
    /// time.
    pub(crate) const TOUCHED: u8 = 64;
    /// The overlay made this directory, and it was later merged with one that the lower tree got
    /// under the same name.
    pub(crate) const MERGED: u8 = 128;

    /// A record for a lower file in which nothing is changed yet.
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

    /// Whether the original had several names when it was recorded. The other names need not have
    /// upper entries.
    pub(crate) fn had_several_names(&self) -> bool {
        let with_one = Attributes { nlink: 1, ..self.attributes };
        self.origin.is_some()
            && !with_one.file_type.is_dir()
            && generation_of(&with_one, self.path_hash) != self.generation
    }

    /// Whether the file is new or copied up, so that nothing of it comes from the lower tree.
    pub(crate) fn is_whole(&self) -> bool {
        self.origin.is_none() || self.has_data()
    }

    pub(crate) fn is_removed(&self) -> bool {
        self.attributes.nlink == 0
    }
}

/// A name that the overlay decides, whatever the lower directory has there.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct UpperEntry {
    /// The record that the name leads to. `None` is a whiteout: the name was removed.
    pub(crate) node: Option<(Ino, FileType)>,
    /// The fingerprint of the file that the lower tree had at this name, or `None` if it had
    /// nothing. Conflicts are judged against it.
    pub(crate) was: Option<Fingerprint>,
    /// The record of that lower file, if this is the name by which it was recorded.
    pub(crate) origin: Option<Ino>,
}

impl UpperEntry {
    /// The records that this entry refers to.
    pub(crate) fn records(&self) -> impl Iterator<Item = Ino> + use<> {
        [self.node.map(|node| node.0), self.origin].into_iter().flatten()
    }
}

/// One step of a change to the state. A value of `None` takes the record, entry or attribute out of
/// the state.
#[derive(Clone)]
pub(crate) enum Op {
    Record(Ino, Option<Record>),
    Entry(Ino, Name, Option<UpperEntry>),
    /// Sets an extended attribute. `Some(None)` hides an attribute of the original.
    Xattr(Ino, Name, Option<Option<Vec<u8>>>),
    Settings(Settings),
    /// Sets the plan of an apply that format 1 has begun, and whether all its new files are ready.
    Plan(Option<(Format1Plan, bool)>),
    /// Takes out all of a directory's upper entries.
    Clear(Ino),
    /// Takes out the records that nothing leads to, except for new files that are open and have no
    /// name.
    Prune,
    History(History),
}

impl Op {
    /// The number in the name of the data file or base that it refers to.
    pub(crate) fn stored(self) -> Option<u64> {
        match self {
            Op::Record(_, record) => record?.data,
            Op::Entry(_, _, entry) => entry?.was?.contents,
            _ => None,
        }
    }
}
