//! A directory's names, from both layers.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::stamp::digest;
use super::state::{Ino, Name};
use super::view::{Dir, View};
use crate::types::{FileType, Result};

pub(super) struct Listed {
    pub(super) name: Name,
    pub(super) ino: Ino,
    pub(super) file_type: FileType,
}

impl Listed {
    /// It depends on the name alone, so a listing can resume whatever has come and gone.
    pub(super) fn cookie(&self) -> u64 {
        (digest(0, &self.name) >> 1).max(1)
    }
}

/// A longer listing is not its open directory's to keep.
const MAX_OWN_NAMES: usize = 256;
const MAX_LONG_LISTINGS: usize = 16;

/// A directory's names as of the start of its listing, in the order of their cookies.
#[derive(Default)]
pub(super) struct Cursor {
    names: Weak<Vec<Listed>>,
    _own: Option<Arc<Vec<Listed>>>,
}

/// The latest long listings. Nobody is charged for them, so they are few; one that is dropped while
/// it is being read is made again.
#[derive(Default)]
pub(super) struct LongListings(Mutex<VecDeque<Arc<Vec<Listed>>>>);

impl Cursor {
    pub(super) fn names(&self) -> Option<Arc<Vec<Listed>>> {
        self.names.upgrade()
    }
}

impl LongListings {
    pub(super) fn keep(&self, cursor: &mut Cursor, names: &Arc<Vec<Listed>>) {
        self.release(cursor);
        let own = (names.len() <= MAX_OWN_NAMES).then(|| Arc::clone(names));
        if own.is_none() {
            let mut all = self.0.lock();
            all.truncate(MAX_LONG_LISTINGS - 1);
            all.push_front(Arc::clone(names));
        }
        *cursor = Cursor { names: Arc::downgrade(names), _own: own };
    }

    pub(super) fn release(&self, cursor: &Cursor) {
        if let Some(long) = cursor.names().filter(|names| names.len() > MAX_OWN_NAMES) {
            self.0.lock().retain(|names| !Arc::ptr_eq(names, &long));
        }
    }
}

impl View<'_> {
    /// The lower directory's own, hidden ones included.
    pub(super) fn lower_names(self, dir: &Dir) -> Result<Vec<Listed>> {
        let entries =
            dir.lower.as_ref().map(|lower| self.layers.lower.task.read_dir(lower)).transpose()?;
        let entries = entries.into_iter().flatten();
        let listed = |entry: crate::DirEntry| Listed {
            name: entry.name().to_vec(),
            ino: entry.ino(),
            file_type: entry.file_type(),
        };
        entries.map(|entry| entry.map(listed)).collect()
    }

    /// In no order.
    pub(super) fn names(self, dir: &Dir) -> Result<Vec<Listed>> {
        let slots = dir.record.into_iter().flat_map(|dir| self.state.slots(dir));
        let mut doubtful: Vec<_> =
            slots.filter(|slot| slot.1.node.is_some()).map(|slot| slot.0.clone()).collect();
        let (mut all, has_submounts) = (Vec::new(), self.layers.lower.root.has_submounts());
        for listed in self.lower_names(dir)? {
            if dir.record.is_some_and(|dir| self.state.slot(dir, &listed.name).is_some()) {
                continue;
            } else if has_submounts || self.state.records.contains_key(&listed.ino) {
                doubtful.push(listed.name);
            } else if !self.hides(dir, &listed.name, listed.file_type.is_dir()) {
                all.push(listed);
            }
        }
        for name in doubtful {
            let found = self.find(dir, &name, false)?.0.found();
            all.extend(found.map(|found| Listed {
                name,
                ino: found.ino(),
                file_type: found.attributes.file_type,
            }));
        }
        Ok(all)
    }
}
