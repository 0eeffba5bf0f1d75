//! Giving a lower file a record, which every change to it starts with.

use std::sync::Arc;

use super::MergedFs;
use super::merged::{MergedFile, MergedView};
use super::node::OverlayNode;
use crate::fs::overlay::store::{Op, Record, Transaction, UpperEntry};
use crate::types::{Errno, Result};

/// A change to the merged tree: a transaction of the store, with access to the lower tree.
pub(super) struct Mutation<'a> {
    pub(super) fs: &'a MergedFs,
    pub(super) tx: Transaction<'a>,
}

impl MergedFs {
    /// Starts a change. The caller holds `changing`.
    pub(super) fn mutation(&self) -> Mutation<'_> {
        Mutation { fs: self, tx: self.store.transaction() }
    }
}

impl Mutation<'_> {
    /// The merged tree without the steps that are not yet committed.
    pub(super) fn view(&self) -> MergedView<'_> {
        MergedView { fs: self.fs, state: self.tx.state() }
    }

    /// Gives a record to `node` and to each directory above it that has none, and commits. The
    /// program sees no difference.
    pub(super) fn ensure_record(&mut self, node: &OverlayNode) -> Result<()> {
        let mut above = None;
        while let at = above.as_deref().unwrap_or(node)
            && self.tx.state().record_of(at.id()).is_none()
        {
            let (lower_location, is_number_taken) =
                (self.view().lower_location(at)?, self.tx.state().has_record(at.ino));
            let parent = &*lower_location.parent;
            let (original, _) = self.fs.lower.examine(&lower_location.handle)?;
            let entry = self
                .tx
                .state()
                .record_of(parent.id())
                .and_then(|_| self.tx.state().entry(parent.ino, &lower_location.name));
            // An upper entry at this name is in the way, unless its record no longer shows and the
            // lower file does.
            let is_taken = entry.is_some() && {
                let view = self.view();
                !view
                    .find(&view.dir(parent)?, &lower_location.name, false)?
                    .0
                    .found()
                    .is_some_and(|found| found.is(at))
            };
            let file_type = original.attributes.file_type;
            if is_taken || is_number_taken || file_type.is_dir() && original.attributes.nlink == 0 {
                return Err(Errno::ESTALE.into());
            }
            let origin = (parent.ino, lower_location.name.clone());
            let record = Record::of(
                &original.attributes,
                at.ino,
                at.generation,
                origin,
                lower_location.path_hash,
            );
            let was = Some(self.fs.fingerprint(&original, lower_location.path_hash));
            let entry = UpperEntry { node: Some((at.ino, file_type)), was, origin: Some(at.ino) };
            self.tx.push(Op::Record(at.ino, Some(record)));
            self.tx.push(Op::Entry(parent.ino, lower_location.name.clone(), Some(entry)));
            above = Some(Arc::clone(&lower_location.parent));
        }
        self.tx.commit()
    }

    /// Brings the fingerprint of a recorded file up to date, just before the file is changed again.
    /// While its original still shows through, the program may have seen a later version than the
    /// recorded one, and conflicts are judged against that.
    pub(super) fn update_fingerprint(&mut self, merged: &MergedFile) {
        let Some(original) = &merged.original else { return };
        let Some(Record { origin: Some((dir, name)), path_hash, .. }) =
            self.tx.state().record(merged.ino()).cloned()
        else {
            return;
        };
        let ino = merged.ino();
        let Some(entry) =
            self.tx.state().entry(dir, &name).filter(|entry| entry.origin == Some(ino))
        else {
            return;
        };
        let was = match entry.node {
            Some((there, _)) if there == ino => Some(self.fs.fingerprint(original, path_hash)),
            // The program has removed this name already, so only an open of the file shows that it
            // saw a later version.
            None => self.fs.last_read(original, path_hash).or(entry.was),
            Some(_) => return,
        };
        let is_known = entry
            .was
            .zip(was)
            .is_some_and(|(old, new)| old.agrees_with(&new) && new.contents.is_none());
        if entry.was != was && !is_known {
            self.tx.change_entry(dir, &name, |entry| entry.was = was);
        }
    }
}
