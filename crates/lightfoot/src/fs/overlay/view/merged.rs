//! Lookups and attributes of the merged tree: the store's state laid over the lower tree.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use super::MergedFs;
use super::lower::{LookupResult, Lower, LowerFile};
use super::node::{LowerLocation, OverlayNode};
use crate::api::{File, Handle};
use crate::backend::Lease;
use crate::fs::disk::{FLAGS, flags_from};
use crate::fs::overlay::digest::{digest, mix};
use crate::fs::overlay::path::{ReversePath, join};
use crate::fs::overlay::patterns::Patterns;
use crate::fs::overlay::store::{Ino, Record, State, Store, generation_of};
use crate::types::{AclKind, Attributes, Clock, Errno, FileFlags, Result};

/// The merged tree for one fixed state.
#[derive(Clone, Copy)]
pub(crate) struct MergedView<'a> {
    pub(super) fs: &'a MergedFs,
    pub(super) state: &'a State,
}

/// A file as the overlay shows it.
#[derive(Clone)]
pub(crate) struct MergedFile {
    pub(crate) generation: u64,
    pub(crate) attributes: Attributes,
    /// Whether the state has a record of it.
    pub(crate) is_recorded: bool,
    /// The lower file that shows through. `None` if the file is new or copied up, or its original
    /// has gone.
    pub(crate) original: Option<LowerFile>,
    /// The name by which it was found is also its name in the lower tree.
    pub(crate) is_at_origin: bool,
    pub(crate) path_hash: u64,
}

/// A directory of the merged tree, ready to be searched.
#[derive(Clone)]
pub(crate) struct MergedDir {
    /// Its record, which has its upper entries.
    pub(crate) record: Option<Ino>,
    /// The lower directory that shows through.
    pub(crate) lower: Option<Handle>,
    /// For how long `lower` is sure to be the right directory.
    pub(crate) lease: Lease,
    pub(crate) path_hash: u64,
    /// The path of `lower`. It is worked out only if there are hidden paths to match.
    pub(crate) path: Option<Vec<u8>>,
}

impl MergedFile {
    /// A lower file as it is there, whatever the overlay has done to it.
    pub(crate) fn of(original: &LowerFile) -> MergedFile {
        unchanged(original.clone(), original.attributes.ino, 0, 0)
    }

    pub(crate) fn ino(&self) -> Ino {
        self.attributes.ino
    }

    pub(super) fn is(&self, node: &OverlayNode) -> bool {
        (self.ino(), self.generation) == (node.ino, node.generation)
    }
}

/// Another inode number for a lower file, whose own is taken by the record of another file.
pub(crate) fn renumbered(ino: Ino, generation: u64) -> Ino {
    mix(ino, generation) >> 2 | 1 << 61
}

/// Whether the overlay's file with this number and generation stands for `lower`.
pub(crate) fn is_number_of(ino: Ino, generation: u64, lower: &Attributes) -> bool {
    ino == lower.ino || ino == renumbered(lower.ino, generation)
}

impl<'a> MergedView<'a> {
    pub(crate) fn state(self) -> &'a State {
        self.state
    }

    pub(crate) fn store(self) -> &'a Store {
        &self.fs.store
    }

    pub(crate) fn lower(self) -> &'a Lower {
        &self.fs.lower
    }

    pub(crate) fn hidden(self) -> &'a Patterns {
        &self.fs.hidden
    }

    pub(crate) fn clock(self) -> Option<&'a dyn Clock> {
        self.fs.clock()
    }

    pub(crate) fn writers(self) -> HashSet<Ino> {
        self.fs.writers()
    }

    pub(crate) fn record(self, merged: &MergedFile) -> Option<&'a Record> {
        self.state.record(merged.ino()).filter(|_| merged.is_recorded)
    }

    /// The file that the lower tree now has at a record's origin, if it may show through the
    /// record. With `fresh`, the lower tree's cache is bypassed.
    pub(crate) fn original(self, ino: Ino, fresh: bool) -> Result<(Option<LowerFile>, Lease)> {
        match self.original_from_known(ino, fresh) {
            // A directory on the way has been replaced within its lease.
            Err(error) if error == Errno::ESTALE => {
                self.fs.forget_origins();
                self.original_from_known(ino, true)
            }
            result => result,
        }
    }

    /// Walks down to the origin from the nearest directory that is in the cache of origins.
    fn original_from_known(self, ino: Ino, fresh: bool) -> Result<(Option<LowerFile>, Lease)> {
        let (MergedFs { lower, origins, .. }, root) = (self.fs, self.state.root());
        if ino == root {
            return lower.examine(&lower.root).map(|(root, lease)| (Some(root), lease));
        }
        let (mut way, mut at) = (Vec::new(), ino);
        let (mut dir, mut lease) = loop {
            let record = &self.state[at];
            let Some((parent, name)) = &record.origin else { return Ok((None, Lease::FOREVER)) };
            way.push((at, name, record));
            at = *parent;
            if at == root {
                break (lower.root.clone(), Lease::FOREVER);
            } else if let Some(known) = origins.lock().get(&at).filter(|known| known.1.is_valid()) {
                break known.clone();
            }
        };
        let mut last = None;
        for (ino, name, record) in way.into_iter().rev() {
            let (outcome, own_lease) = lower.look_folded(&dir, name, fresh)?;
            lease = lease.and(&own_lease);
            last = outcome.found().filter(|found| may_show(record, &found.attributes));
            let Some(found) = &last else { break };
            dir = found.handle.clone();
            if record.attributes.file_type.is_dir() {
                let former = origins.lock().insert(ino, (dir.clone(), lease.clone()));
                drop(former);
            }
        }
        Ok((last, lease))
    }

    /// Combines a record with its original. An attribute comes from the record if the overlay has
    /// set it, and otherwise from the original. The size and times of a file with data come from
    /// its data file.
    pub(crate) fn merge(self, record: &Record, original: Option<LowerFile>) -> Result<MergedFile> {
        let (own, ino) = (&record.attributes, record.attributes.ino);
        let mut shown = original.as_ref().map_or(*own, |original| original.attributes);
        let has = |field| record.own & field != 0;
        let pick = |field, own, shown| if has(field) { own } else { shown };
        // The later time counts, since the original may have changed after the record.
        let is_later = |own, shown| own > shown || self.fs.prefers_own_times();
        shown.ino = ino;
        if is_later(own.changed, shown.changed) {
            shown.changed = own.changed;
        }
        shown.mode = pick(Record::MODE, own.mode, shown.mode);
        (shown.uid, shown.gid) =
            (pick(Record::UID, own.uid, shown.uid), pick(Record::GID, own.gid, shown.gid));
        shown.nlink = pick(Record::LINKS, own.nlink, shown.nlink);
        if has(Record::ACCESSED) {
            shown.accessed = own.accessed;
        }
        if has(Record::MODIFIED) || has(Record::TOUCHED) && is_later(own.modified, shown.modified) {
            shown.modified = own.modified;
        }
        if original.is_none() {
            (shown.flags, shown.may_have_acl) = (FileFlags::empty(), false);
        }
        for (name, value) in self.state.xattrs(ino) {
            if name == FLAGS {
                shown.flags = match original {
                    Some(_) => self.state.flags_over_original(ino, shown.flags),
                    None => flags_from(value),
                };
            }
            shown.may_have_acl |= value.is_some() && AclKind::from_xattr_name(name).is_some();
        }
        // Some filesystems count no subdirectories, and say 1.
        if shown.file_type.is_dir() && shown.nlink >= 2 {
            let count = i64::from(shown.nlink) + self.state.extra_subdirs(ino);
            shown.nlink = count.clamp(2, u32::MAX.into()) as u32;
        }
        if let Some(data) = record.data {
            let data = self.fs.store.examine(data)?;
            (shown.size, shown.blocks, shown.changed) =
                (data.size, data.blocks, shown.changed.max(data.changed));
            (shown.accessed, shown.modified) = (data.accessed, data.modified);
            shown.block_size = data.block_size;
        }
        let Record { generation, path_hash, .. } = *record;
        Ok(MergedFile {
            generation,
            attributes: shown,
            is_recorded: true,
            original,
            is_at_origin: false,
            path_hash,
        })
    }

    /// Whether anything below `dir` is new, copied up or moved there, and so has to stay even if
    /// the lower directory has gone.
    fn has_own_contents(self, dir: Ino) -> bool {
        let mut pending = vec![dir];
        while let Some(dir) = pending.pop() {
            for (_, entry) in self.state.entries(dir) {
                match entry.node {
                    Some((ino, _)) if entry.origin != Some(ino) || self.state[ino].has_data() => {
                        return true;
                    }
                    node => pending.extend(node.map(|node| node.0)),
                }
            }
        }
        false
    }

    /// The file that a record shows. `None` if it only stood for a lower file, and that has gone.
    pub(crate) fn recorded(self, ino: Ino, fresh: bool) -> Result<(Option<MergedFile>, Lease)> {
        let record = &self.state[ino];
        let (original, lease) =
            if record.is_whole() { (None, Lease::FOREVER) } else { self.original(ino, fresh)? };
        let exists = record.is_whole()
            || original.is_some()
            || record.own & Record::MERGED != 0
            || self.has_own_contents(ino);
        Ok((exists.then(|| self.merge(record, original)).transpose()?, lease))
    }

    /// The inode number that the overlay gives a lower file. It is the file's own, unless a record
    /// of another file has that. A record that has lost its last name also counts as another
    /// file's, since the lower tree must have made this name later.
    pub(crate) fn number(self, mut ino: Ino, generation: u64) -> Ino {
        let is_another_s = |record: &Record| record.generation != generation || record.is_removed();
        while self.state.record(ino).is_some_and(is_another_s) {
            ino = renumbered(ino, generation);
        }
        ino
    }

    /// The file that `node` is now. ESTALE if it has gone.
    pub(super) fn merged(self, node: &OverlayNode) -> Result<(MergedFile, Lease)> {
        let record = self.state.record_of(node.id());
        if record.is_some()
            && let (Some(merged), lease) = self.recorded(node.ino, false)?
        {
            return Ok((merged, lease));
        }
        let lower_location = node.lower_location()?;
        let (original, lease) = self.fs.lower.examine(&lower_location.handle)?;
        let merged = match record {
            Some(record) => self.merge(record, Some(original))?,
            None => unchanged(original, node.ino, node.generation, lower_location.path_hash),
        };
        Ok((merged, lease))
    }

    pub(super) fn dir(self, node: &OverlayNode) -> Result<MergedDir> {
        let mut dir = match self.state.record_of(node.id()) {
            Some(record) => {
                let (lower, lease) = match node.ino == self.state.root() {
                    true => (Some(self.fs.lower.root.clone()), Lease::FOREVER),
                    false => self
                        .original(node.ino, false)
                        .map(|(found, lease)| (found.map(|found| found.handle), lease))?,
                };
                MergedDir {
                    record: Some(node.ino),
                    lower,
                    lease,
                    path_hash: record.path_hash,
                    path: None,
                }
            }
            None => {
                let lower_location = node.lower_location()?;
                let lower = Some(lower_location.handle.clone());
                MergedDir {
                    record: None,
                    lower,
                    lease: Lease::FOREVER,
                    path_hash: lower_location.path_hash,
                    path: None,
                }
            }
        };
        if dir.lower.is_some() && !self.fs.hidden.is_empty() {
            dir.path = Some(node.lower_path(self.state)?);
        }
        Ok(dir)
    }

    /// The directory `file`, which was found by that name in that directory, or with `None` is the root.
    pub(crate) fn enter(
        self,
        at: Option<(&MergedDir, &[u8])>,
        file: &MergedFile,
    ) -> Result<MergedDir> {
        let lower = file.original.as_ref().map(|original| original.handle.clone());
        let path = match at {
            _ if lower.is_none() || self.fs.hidden.is_empty() => None,
            Some((parent, name)) if !file.is_recorded => {
                parent.path.as_ref().map(|path| join(path, name))
            }
            _ => Some(self.state.origin_path(file.ino(), ReversePath::default())?),
        };
        let record = file.is_recorded.then_some(file.ino());
        Ok(MergedDir { record, lower, lease: Lease::FOREVER, path_hash: file.path_hash, path })
    }

    /// Opens the data of a regular file for reading, in whichever layer has it.
    pub(crate) fn open_data(self, file: &MergedFile) -> Result<File> {
        match (self.record(file).and_then(|record| record.data), &file.original) {
            (Some(data), _) => self.store().open(data),
            (None, Some(original)) if file.attributes.file_type.is_file() => {
                self.lower().open(&original.handle)
            }
            _ => Err(Errno::EINVAL.into()),
        }
    }

    /// Where a node without a record is in the lower tree. ESTALE if an apply has moved or replaced
    /// it since it was looked up.
    pub(super) fn lower_location(self, node: &OverlayNode) -> Result<Arc<LowerLocation>> {
        let lower_location = node.lower_location()?;
        if lower_location.epoch != self.fs.epoch.load(Acquire) {
            let found = self
                .find(&self.dir(&lower_location.parent)?, &lower_location.name, false)?
                .0
                .found();
            found.filter(|found| found.is(node)).ok_or(Errno::ESTALE)?;
        }
        Ok(lower_location)
    }

    /// Whether `name` in `dir` is hidden. Patterns are matched against the path in the lower tree,
    /// so no rename uncovers a hidden file.
    pub(super) fn hides(self, dir: &MergedDir, name: &[u8], is_dir: bool) -> bool {
        let hidden = &self.fs.hidden;
        !hidden.is_empty()
            && dir.path.as_ref().is_some_and(|path| hidden.matches(&join(path, name), is_dir))
    }

    /// Looks `name` up in the lower directory alone.
    pub(crate) fn below(
        self,
        dir: &MergedDir,
        name: &[u8],
        fresh: bool,
    ) -> Result<(LookupResult<LowerFile>, Lease)> {
        let Some(lower) = &dir.lower else { return Ok((LookupResult::Absent, dir.lease.clone())) };
        let (outcome, lease) = self.fs.lower.look(lower, name, fresh)?;
        let is_hidden = matches!(&outcome, LookupResult::Found(found) if self.hides(dir, name, found.attributes.file_type.is_dir()));
        Ok((if is_hidden { LookupResult::Hidden } else { outcome }, lease.and(&dir.lease)))
    }

    /// Looks `name` up in the merged directory: first among its upper entries, and then in the
    /// lower directory.
    pub(crate) fn find(
        self,
        dir: &MergedDir,
        name: &[u8],
        fresh: bool,
    ) -> Result<(LookupResult<MergedFile>, Lease)> {
        let (mut vanished, mut only) = (Lease::FOREVER, None);
        if let Some(entry) = dir.record.and_then(|dir| self.state.entry(dir, name)) {
            let Some((ino, file_type)) = entry.node else {
                return Ok((LookupResult::Absent, Lease::FOREVER));
            };
            if self.hides(dir, name, file_type.is_dir()) {
                return Ok((LookupResult::Hidden, Lease::FOREVER));
            }
            let is_at_origin = entry.origin == Some(ino);
            match self.recorded(ino, fresh)? {
                (Some(merged), lease) => {
                    return Ok((LookupResult::Found(MergedFile { is_at_origin, ..merged }), lease));
                }
                // The original has gone. At the record's origin, any new lower file shows.
                // Elsewhere, only another name of the same file does.
                (None, lease) => (vanished, only) = (lease, (!is_at_origin).then_some(ino)),
            }
        }
        let (outcome, lease) = self.below(dir, name, fresh)?;
        let outcome = match outcome {
            LookupResult::Found(original)
                if only.is_some_and(|ino| ino != original.attributes.ino) =>
            {
                LookupResult::Absent
            }
            LookupResult::Found(original) => {
                let path_hash = digest(dir.path_hash, name);
                let generation = generation_of(&original.attributes, path_hash);
                let ino = self.number(original.attributes.ino, generation);
                LookupResult::Found(match self.state.record(ino) {
                    // The file was recorded by another of its names.
                    Some(record) => MergedFile {
                        is_at_origin: true,
                        ..self.merge(record, (!record.has_data()).then_some(original))?
                    },
                    None => unchanged(original, ino, generation, path_hash),
                })
            }
            LookupResult::Absent => LookupResult::Absent,
            LookupResult::Hidden => LookupResult::Hidden,
        };
        Ok((outcome, lease.and(&vanished)))
    }

    pub(crate) fn link_target(self, link: &MergedFile) -> Result<Vec<u8>> {
        match &link.original {
            Some(original) => self.fs.lower.link_target(&original.handle),
            None => Ok(self.record(link).ok_or(Errno::ESTALE)?.target.clone()),
        }
    }
}

fn unchanged(original: LowerFile, ino: Ino, generation: u64, path_hash: u64) -> MergedFile {
    let attributes = Attributes { ino, ..original.attributes };
    MergedFile {
        generation,
        attributes,
        is_recorded: false,
        original: Some(original),
        is_at_origin: true,
        path_hash,
    }
}

/// Whether the lower file `found`, which is at the record's origin, may show through the record.
/// Any file of the same type may, so a record follows a file that is saved by rename. The exception
/// is a record of a file with several names: the other names still lead to the record, and must not
/// show another file.
fn may_show(record: &Record, found: &Attributes) -> bool {
    let own = record.attributes;
    found.file_type == own.file_type
        && (is_number_of(own.ino, record.generation, found) || !record.had_several_names())
}
