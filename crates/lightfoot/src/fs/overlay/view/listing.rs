//! A directory's names, from both layers.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use super::merged::{MergedDir, MergedView};
use crate::fs::overlay::digest::digest;
use crate::fs::overlay::store::{Ino, Name};
use crate::sync::LongMutex;
use crate::types::{FileType, Result, Seeds, scramble};

pub(crate) struct ListedName {
    pub(crate) name: Name,
    pub(crate) ino: Ino,
    pub(crate) file_type: FileType,
}

impl ListedName {
    /// The position of this name in a listing. It depends on no other name, so a listing can
    /// resume whatever names have come and gone.
    pub(super) fn cookie(&self, seeds: Seeds) -> u64 {
        (digest(seeds.listings.map_or(0, scramble), &self.name) >> 1).max(1)
    }
}

/// An open directory keeps a listing of up to this many names itself. A longer one goes to
/// [`LongListings`].
const MAX_OWN_NAMES: usize = 256;
const MAX_LONG_LISTINGS: usize = 16;

/// A directory's names as of the start of its listing, in the order of their cookies.
#[derive(Default)]
pub(super) struct ListingCursor {
    names: Weak<Vec<ListedName>>,
    _own: Option<Arc<Vec<ListedName>>>,
}

/// The latest long listings. Their memory is charged to nobody, so only a few are kept. One that is
/// dropped while it is being read is made again.
#[derive(Default)]
pub(super) struct LongListings(LongMutex<VecDeque<Arc<Vec<ListedName>>>>);

impl ListingCursor {
    pub(super) fn names(&self) -> Option<Arc<Vec<ListedName>>> {
        self.names.upgrade()
    }
}

impl LongListings {
    pub(super) fn keep(&self, cursor: &mut ListingCursor, names: &Arc<Vec<ListedName>>) {
        self.release(cursor);
        let own = (names.len() <= MAX_OWN_NAMES).then(|| Arc::clone(names));
        if own.is_none() {
            let mut all = self.0.lock();
            all.truncate(MAX_LONG_LISTINGS - 1);
            all.push_front(Arc::clone(names));
        }
        *cursor = ListingCursor { names: Arc::downgrade(names), _own: own };
    }

    pub(super) fn release(&self, cursor: &ListingCursor) {
        if let Some(long) = cursor.names().filter(|names| names.len() > MAX_OWN_NAMES) {
            self.0.lock().retain(|names| !Arc::ptr_eq(names, &long));
        }
    }
}

impl MergedView<'_> {
    /// The names in the lower directory, hidden ones included.
    pub(crate) fn lower_names(self, dir: &MergedDir) -> Result<Vec<ListedName>> {
        let entries =
            dir.lower.as_ref().map(|lower| self.fs.lower.task.read_dir(lower)).transpose()?;
        let entries = entries.into_iter().flatten();
        let listed = |entry: crate::DirEntry| ListedName {
            name: entry.name().to_vec(),
            ino: entry.ino(),
            file_type: entry.file_type(),
        };
        entries.map(|entry| entry.map(listed)).collect()
    }

    /// The names in the merged directory, in no order.
    pub(crate) fn names(self, dir: &MergedDir) -> Result<Vec<ListedName>> {
        let entries = dir.record.into_iter().flat_map(|dir| self.state.entries(dir));
        let mut doubtful: Vec<_> =
            entries.filter(|entry| entry.1.node.is_some()).map(|entry| entry.0.clone()).collect();
        let (mut all, has_submounts) = (Vec::new(), self.fs.lower.root.has_submounts());
        for listed in self.lower_names(dir)? {
            if dir.record.is_some_and(|dir| self.state.entry(dir, &listed.name).is_some()) {
                continue;
            } else if has_submounts
                || self.state.has_record(listed.ino)
                || self.folds_case()
                    && dir
                        .record
                        .is_some_and(|dir| self.state.spelling(dir, &listed.name).is_some())
            {
                doubtful.push(listed.name);
            } else if !self.hides(dir, &listed.name, listed.file_type.is_dir()) {
                all.push(listed);
            }
        }
        for name in doubtful {
            let found = if self.folds_case() {
                let (outcome, _, stored) = self.find_folded(dir, &name, false)?;
                outcome.found().filter(|_| stored == name)
            } else {
                self.find(dir, &name, false)?.0.found()
            };
            all.extend(found.map(|found| ListedName {
                name,
                ino: found.ino(),
                file_type: found.attributes.file_type,
            }));
        }
        Ok(all)
    }
}
