//! A directory's names, from both layers.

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
