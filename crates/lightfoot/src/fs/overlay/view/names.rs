//! The calls that add, remove and move names.

use std::sync::Arc;

use super::bases::Displacement;
use super::file::OpenData;
use super::lower::LookupResult;
use super::merged::MergedFile;
use super::mutation::Mutation;
use super::node::OverlayNode;
use crate::backend::NewNode;
use crate::fs::disk::{FLAGS, flags_value};
use crate::fs::overlay::digest::{digest, time_digest};
use crate::fs::overlay::path::join;
use crate::fs::overlay::store::{Op, Record, UNRECORDED};
use crate::types::{Attributes, Errno, FileType, Result};

/// A name in a directory.
#[derive(Clone, Copy)]
pub(super) struct ChildName<'a> {
    pub(super) dir: &'a OverlayNode,
    pub(super) name: &'a [u8],
}

impl Mutation<'_> {
    /// Fails with EACCES if a file of this type would be hidden at that name.
    fn check_unhidden(&self, at: ChildName, file_type: FileType) -> Result<()> {
        let (view, hidden, is_dir) = (self.view(), &self.fs.hidden, file_type.is_dir());
        let is_hidden = !hidden.is_empty()
            && (view.hides(&view.dir(at.dir)?, at.name, is_dir)
                || hidden.covers(&join(&at.dir.merged_path(self.tx.state())?, at.name), is_dir));
        if is_hidden { Err(Errno::EACCES.into()) } else { Ok(()) }
    }

    /// Prepares to add a name: checks that it is absent and not hidden, and records its directory.
    /// It commits.
    fn claim_vacant(&mut self, at: ChildName, file_type: FileType) -> Result<()> {
        self.check_unhidden(at, file_type)?;
        match self.view().find(&self.view().dir(at.dir)?, at.name, false)?.0 {
            LookupResult::Absent => self.ensure_record(at.dir),
            LookupResult::Hidden => Err(Errno::EACCES.into()),
            LookupResult::Found(_) => Err(Errno::EEXIST.into()),
        }
    }

    /// Prepares to remove or move a name: checks that it still leads to `node`, and gives it an
    /// upper entry. It commits.
    fn claim(&mut self, at: ChildName, node: &OverlayNode) -> Result<MergedFile> {
        let dir = self.view().dir(at.dir)?;
        let found = self.view().find(&dir, at.name, true)?.0.found();
        let merged = found.filter(|found| found.is(node)).ok_or(Errno::ESTALE)?;
        self.ensure_record(at.dir)?;
        self.ensure_record(node)?;
        if self.tx.state().entry(at.dir.ino, at.name).is_none() {
            // The file has several names, and was recorded by another.
            let below = self.view().below(&dir, at.name, false)?.0.found();
            let was =
                below.map(|below| self.fs.fingerprint(&below, digest(dir.path_hash, at.name)));
            let node = Some((node.ino, merged.attributes.file_type));
            self.tx
                .change_entry(at.dir.ino, at.name, |entry| (entry.node, entry.was) = (node, was));
        }
        self.update_fingerprint(&merged);
        self.tx.commit().map(|()| merged)
    }

    /// Makes a name lead to a file, or makes it a whiteout, and sets the times as Linux does.
    fn point(&mut self, at: ChildName, merged: Option<&Attributes>) {
        let now = self.fs.now();
        merged.and_then(|_| self.keep_base(at.dir.ino, at.name, Displacement::Replaced));
        self.tx.change_entry(at.dir.ino, at.name, |entry| {
            entry.node = merged.map(|merged| (merged.ino, merged.file_type))
        });
        merged.inspect(|merged| self.tx.record(merged.ino).attributes.changed = now);
        let dir = self.tx.record(at.dir.ino);
        (dir.attributes.modified, dir.attributes.changed) = (now, now);
        dir.own = dir.own & !Record::MODIFIED | Record::TOUCHED;
    }

    /// Adds `change` to a file's link count. For a directory, the count becomes 0.
    fn count_names(&mut self, merged: &MergedFile, change: i32) {
        let (now, Attributes { nlink, file_type, .. }) = (self.fs.now(), merged.attributes);
        let mut count = if file_type.is_dir() { 0 } else { nlink.saturating_add_signed(change) };
        if count == 0 && self.may_have_more_names(merged) {
            count = 1;
        }
        let record = self.tx.record(merged.ino());
        record.attributes.nlink = count;
        (record.attributes.changed, record.own) = (now, record.own | Record::LINKS);
    }

    /// Whether the lower tree may have added or moved a name of this file since the overlay counted
    /// them. The data that was written to the file must then stay, for that name.
    fn may_have_more_names(&self, merged: &MergedFile) -> bool {
        let record = &self.tx.state()[merged.ino()];
        record.had_several_names() && {
            let original = self.view().original(merged.ino(), true).ok().and_then(|found| found.0);
            original.is_none_or(|original| {
                time_digest(original.attributes.changed) != record.ctime_digest
            })
        }
    }

    fn check_empty(&self, node: &OverlayNode, merged: &MergedFile) -> Result<()> {
        if merged.attributes.file_type.is_dir()
            && !self.view().names(&self.view().dir(node)?)?.is_empty()
        {
            return Err(Errno::ENOTEMPTY.into());
        }
        Ok(())
    }

    /// Makes a file of any type, with no name if `name` is `None`. A regular file's data file is
    /// returned too.
    pub(super) fn make(
        &mut self,
        dir: &OverlayNode,
        name: Option<&[u8]>,
        new: &NewNode,
    ) -> Result<(Arc<OverlayNode>, Option<OpenData>)> {
        let (store, at) = (&self.fs.store, name.map(|name| ChildName { dir, name }));
        at.map(|at| self.claim_vacant(at, new.file_type)).transpose()?;
        store.check_inodes(self.tx.state().new_file_count())?;
        let ino = (self.tx.state().last_ino() + 1..)
            .find(|ino| !self.tx.state().has_record(*ino))
            .ok_or(Errno::ENOSPC)?;
        let mut attributes = new.attributes(ino);
        attributes.nlink *= u32::from(at.is_some());
        let file = new.file_type.is_file().then(|| store.create()).transpose()?;
        let data = file.as_ref().map(|file| file.0);
        let (generation, target) = (self.tx.state().settings().tag, new.target.to_vec());
        let record = Record {
            generation,
            attributes,
            own: 0,
            origin: None,
            path_hash: 0,
            data,
            ctime_digest: 0,
            target,
        };
        self.tx.push(Op::Record(ino, Some(record)));
        // No call could give an applied file of another type its flags.
        let takes_flags = new.file_type.is_file() || new.file_type.is_dir();
        let flags = flags_value(new.flags).filter(|_| takes_flags).map(|flags| (FLAGS, flags));
        for (name, value) in new.xattrs().chain(flags) {
            self.tx.push(Op::Xattr(ino, name.to_vec(), Some(Some(value))));
        }
        if new.file_type.is_file() && self.tx.state().has_note(self.tx.state().root(), UNRECORDED) {
            self.tx.push(Op::Xattr(ino, UNRECORDED.to_vec(), Some(None)));
        }
        at.inspect(|&at| self.point(at, Some(&attributes)));
        self.tx.commit().inspect_err(|_| _ = data.map(|data| store.remove(data)))?;
        Ok((self.fs.nodes.get(ino, generation, None), file))
    }

    pub(super) fn link(&mut self, at: ChildName, node: &OverlayNode) -> Result<()> {
        let (merged, _) = self.view().merged(node)?;
        self.claim_vacant(at, merged.attributes.file_type)?;
        self.ensure_record(node)?;
        self.point(at, Some(&merged.attributes));
        self.count_names(&merged, 1);
        self.tx.commit()
    }

    pub(super) fn remove(&mut self, at: ChildName, node: &OverlayNode) -> Result<()> {
        self.tx.allow_overdraw();
        let merged = self.claim(at, node)?;
        self.check_empty(node, &merged)?;
        self.note_removed_dir(&merged);
        self.keep_base(at.dir.ino, at.name, Displacement::Removed);
        self.point(at, None);
        self.count_names(&merged, -1);
        self.tx.commit()
    }

    pub(super) fn rename(
        &mut self,
        from: ChildName,
        node: &OverlayNode,
        to: ChildName,
        other: Option<&OverlayNode>,
        exchange: bool,
    ) -> Result<()> {
        let merged = self.claim(from, node)?;
        let mut back = None;
        if let Some(node) = other {
            self.check_unhidden(to, merged.attributes.file_type)?;
            let other = self.claim(to, node)?;
            if exchange {
                self.check_unhidden(from, other.attributes.file_type)?;
                back = Some(other.attributes);
            } else {
                self.check_empty(node, &other)?;
                self.note_removed_dir(&other);
                self.count_names(&other, -1);
            }
        } else {
            self.claim_vacant(to, merged.attributes.file_type)?;
        }
        self.point(from, back.as_ref());
        self.point(to, Some(&merged.attributes));
        self.tx.commit()
    }

    /// Frees the record and the data of a file that has lost its last name and its last user.
    pub(super) fn release_unlinked(&mut self, node: &OverlayNode) -> Result<()> {
        let is_removed = self.tx.state().record_of(node.id()).is_some_and(Record::is_removed);
        if is_removed { self.tx.release(node.ino) } else { Ok(()) }
    }
}
