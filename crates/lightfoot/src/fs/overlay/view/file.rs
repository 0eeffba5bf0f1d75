//! Open files, and copying a file's data up before its first change.
//!
//! The core allows one change to a node at a time, so two copy-ups of one file never race.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use super::MergedFs;
use super::bases::Displacement;
use super::cursor::ListingCursor;
use super::lower::Sharing;
use super::node::OverlayNode;
use crate::api::File;

use crate::fs::overlay::store::{DataId, Fingerprint, Op, Record};
use crate::sync::LongMutex;
use crate::types::{Attributes, Errno, OpenFlags, Result, Timestamp};

/// The overlay's part of an open file or directory.
#[derive(Default)]
pub struct OverlayFile {
    /// The lower file, unless the file had its own data when it was opened, or was truncated by the
    /// open.
    original: Option<File>,
    /// The fingerprint of `original` when it was opened.
    fingerprint: Option<Fingerprint>,
    /// The size and modification time that `original` had when `fingerprint` was taken.
    opened_version: (u64, Timestamp),
    /// The data file. It is opened on first use if the file is copied up after this open. Once a snapshot shares
    /// it, the file may get another.
    own: OnceLock<OpenData>,
    /// The last other data file that a call has found.
    successor: LongMutex<Option<Arc<OpenData>>>,
    pub(super) is_writer: bool,
    pub(super) cursor: LongMutex<ListingCursor>,
}

/// A data file that is open, and its number.
pub(super) type OpenData = (DataId, File);

/// The file that one call reads or writes.
pub(super) enum DataFile<'a> {
    Kept(&'a File),
    Successor(Arc<OpenData>),
}

impl Deref for DataFile<'_> {
    type Target = File;

    fn deref(&self) -> &File {
        match self {
            DataFile::Kept(file) => file,
            DataFile::Successor(data) => &data.1,
        }
    }
}

impl OverlayFile {
    /// The digest that this overlay has just taken of the contents, if the file still has the size and
    /// modification time in `now`. An overlay above this one uses it, rather than read the file again.
    pub(super) fn contents_digest(&self, now: &Attributes) -> Option<u64> {
        let is_current =
            self.own.get().is_none() && self.opened_version == (now.size, now.modified);
        self.fingerprint.filter(|_| is_current)?.contents
    }
}

impl MergedFs {
    pub(super) fn open(&self, node: &OverlayNode, flags: OpenFlags) -> Result<OverlayFile> {
        let (merged, _) = self.view(|view| view.merged(node))?;
        let mut open = OverlayFile { is_writer: flags.writes(), ..OverlayFile::default() };
        // A truncating open sees nothing of the original, so it does not count as a read.
        let reads_original =
            merged.attributes.file_type.is_file() && !flags.contains(OpenFlags::TRUNC);
        if let Some(original) = merged.original.filter(|_| reads_original) {
            let file = open.original.insert(self.lower.task.open(&original.handle)?);
            if self.lower.sharing != Sharing::Frozen
                && (flags.writes() || !super::faults::is_spared())
            {
                let (fingerprint, seen) = self.note_read(node, file, merged.path_hash)?;
                (open.fingerprint, open.opened_version) =
                    (Some(fingerprint), (seen.size, seen.modified));
            }
        } else if let Some(own) = self.open_data(node)? {
            open.own = own.into();
        }
        Ok(self.counted(node, open))
    }

    pub(super) fn open_new(
        &self,
        node: &OverlayNode,
        data: Option<OpenData>,
        flags: OpenFlags,
    ) -> OverlayFile {
        let own = data.map(OnceLock::from).unwrap_or_default();
        self.counted(node, OverlayFile { own, is_writer: flags.writes(), ..OverlayFile::default() })
    }

    /// Adds `open` to the count of writers, if it is one.
    fn counted(&self, node: &OverlayNode, open: OverlayFile) -> OverlayFile {
        if open.is_writer {
            *self.writers.lock().entry(node.ino).or_default() += 1;
        }
        open
    }

    pub(super) fn close(&self, node: &OverlayNode, open: OverlayFile) -> Result<()> {
        if open.is_writer {
            let mut writers = self.writers.lock();
            let left = writers.remove(&node.ino).unwrap_or(1) - 1;
            writers.extend((left > 0).then_some((node.ino, left)));
        }
        self.long_listings.release(&open.cursor.into_inner());
        open.own.into_inner().map_or(Ok(()), |own| own.1.close())
    }

    fn data_of(&self, node: &OverlayNode) -> Option<DataId> {
        self.store.state().record_of(node.id())?.data
    }

    fn open_data(&self, node: &OverlayNode) -> Result<Option<OpenData>> {
        // The state stays locked, or a write could replace a shared data file before it is opened.
        let state = self.store.state();
        let data = state.record_of(node.id()).and_then(|record| record.data);
        data.map(|id| Ok((id, self.store.open(id)?))).transpose()
    }

    /// The file's own data, if it has any by now.
    pub(super) fn own_data<'a>(
        &self,
        node: &OverlayNode,
        open: &'a OverlayFile,
    ) -> Result<Option<DataFile<'a>>> {
        if open.own.get().is_none()
            && let Some(own) = self.open_data(node)?
        {
            let _ = open.own.set(own);
        }
        if let Some(&(first, _)) = open.own.get().filter(|own| self.store.is_shared(own.0)) {
            let mut successor = open.successor.lock();
            let known = successor.as_ref().map_or(first, |data| data.0);
            if self.data_of(node).is_some_and(|present| present != known) {
                *successor = self.open_data(node)?.map(Arc::new).or(successor.take());
            }
            if let Some(data) = &*successor {
                return Ok(Some(DataFile::Successor(Arc::clone(data))));
            }
        }
        Ok(open.own.get().map(|own| DataFile::Kept(&own.1)))
    }

    /// The file to read from: the data file if there is one by now, and otherwise the original.
    pub(super) fn to_read<'a>(
        &self,
        node: &OverlayNode,
        open: &'a OverlayFile,
    ) -> Result<DataFile<'a>> {
        Ok(self
            .own_data(node, open)?
            .or(open.original.as_ref().map(DataFile::Kept))
            .ok_or(Errno::ESTALE)?)
    }

    /// The data file, after a copy if that is due. No more than `kept` bytes are copied. The caller holds `changing`.
    pub(super) fn to_write<'a>(
        &self,
        node: &OverlayNode,
        open: &'a OverlayFile,
        kept: u64,
    ) -> Result<DataFile<'a>> {
        match open.own.get() {
            Some((id, own)) if !self.store.is_shared(*id) => return Ok(DataFile::Kept(own)),
            None if self.data_of(node).is_none() => self.copy_up(node, open, kept)?,
            _ => self.unshare(node, kept)?,
        }
        self.to_read(node, open)
    }

    /// If a snapshot shares the file's data, gives the file a copy of its first `kept` bytes.
    pub(super) fn unshare(&self, node: &OverlayNode, kept: u64) -> Result<()> {
        let shared = self.data_of(node).filter(|&id| self.store.is_shared(id));
        shared.map_or(Ok(()), |id| self.store.unshare(node.ino, id, kept))
    }

    fn copy_up(&self, node: &OverlayNode, open: &OverlayFile, kept: u64) -> Result<()> {
        let (merged, xattrs) = self.view(|view| {
            let (merged, _) = view.merged(node)?;
            view.xattrs_to_copy_up(&merged).map(|xattrs| (merged, xattrs))
        })?;
        // The fingerprint is recorded before the copy, so that an edit during the copy is a
        // conflict.
        let mut mutation = self.mutation();
        mutation.ensure_record(node)?;
        mutation.update_fingerprint(&merged);
        mutation.tx.commit()?;
        // The copy is made from the file that was opened. If the path leads to another by now,
        // conflicts must still be judged against the opened one.
        if let Some(file) = open.original.as_ref().filter(|_| open.fingerprint.is_some())
            && let Some((dir, name)) = mutation.tx.state()[node.ino].origin.clone()
            && let Some(entry) = mutation.tx.state().entry(dir, &name)
            && entry.origin == Some(node.ino)
            && entry.was.map(|was| was.fields)
                != Some(Fingerprint::bare(&file.metadata()?.attributes()).fields)
        {
            mutation.tx.change_entry(dir, &name, |entry| entry.was = open.fingerprint);
            mutation.tx.commit()?;
        }
        if let Some((dir, name)) = mutation.tx.state()[node.ino].origin.clone() {
            mutation.keep_base(dir, &name, Displacement::Replaced);
            mutation.tx.commit()?;
        }
        drop(mutation);

        let reopened = match (&open.original, &merged.original) {
            (None, Some(original)) if kept > 0 => Some(self.lower.task.open(&original.handle)?),
            _ => None,
        };
        let (data, copy) = self.store.create()?;
        let copy_and_record = || {
            let source = open.original.as_ref().or(reopened.as_ref()).filter(|_| kept > 0);
            self.store.fill(&copy, source, kept, &merged.attributes)?;
            let mut mutation = self.mutation();
            let record = mutation.tx.record(node.ino);
            // Names may have come or gone meanwhile.
            let nlink = if record.own & Record::LINKS == 0 {
                merged.attributes.nlink.max(1)
            } else {
                record.attributes.nlink
            };
            (record.attributes, record.data) =
                (Attributes { nlink, ..merged.attributes }, Some(data));
            if self.prefers_own_times() {
                record.attributes.changed = copy.metadata()?.attributes().changed;
            }
            for (name, value) in xattrs {
                mutation.tx.push(Op::Xattr(node.ino, name, Some(value)));
            }
            mutation.tx.commit()
        };
        copy_and_record().inspect_err(|_| drop(self.store.remove(data)))
    }
}
