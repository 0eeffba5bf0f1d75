//! A directory's names, from both layers.

use super::merged::{MergedDir, MergedView};

use crate::fs::overlay::store::{Ino, Name};

use crate::types::{FileType, Result};

pub(crate) struct ListedName {
    pub(crate) name: Name,
    pub(crate) ino: Ino,
    pub(crate) file_type: FileType,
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
            all.extend(self.listed(dir, name)?);
        }
        Ok(all)
    }

    /// What a listing shows of `name`, which has to be the stored spelling.
    pub(super) fn listed(self, dir: &MergedDir, name: Name) -> Result<Option<ListedName>> {
        let found = if self.folds_case() {
            let (outcome, _, stored) = self.find_folded(dir, &name, false)?;
            outcome.found().filter(|_| stored == name)
        } else {
            self.find(dir, &name, false)?.0.found()
        };
        Ok(found.map(|found| ListedName {
            name,
            ino: found.ino(),
            file_type: found.attributes.file_type,
        }))
    }
}
