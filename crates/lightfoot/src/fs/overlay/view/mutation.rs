//! Changing the state: steps are gathered, and then charged, stored and shown all at once.

use std::sync::Arc;

use super::MergedFs;
use super::merged::{MergedFile, MergedView};
use super::node::OverlayNode;
use crate::fs::overlay::store::{Op, Record, Transaction, UpperEntry};
use crate::types::{Errno, Result};

pub(super) struct Mutation<'a> {
    pub(super) fs: &'a MergedFs,
    pub(super) tx: Transaction<'a>,
}

impl MergedFs {
    /// The caller holds `changing`.
    pub(super) fn mutation(&self) -> Mutation<'_> {
        Mutation { fs: self, tx: self.store.transaction() }
    }
}

impl Mutation<'_> {
    /// Without the steps that are not yet committed.
    pub(super) fn view(&self) -> MergedView<'_> {
        MergedView { fs: self.fs, state: self.tx.state() }
    }

    /// Gives a record to `node` and the directories above it, which shows nowhere. It commits.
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
            // A slot is in the way unless its record has gone along with its original.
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

    /// For a recorded file that is about to change. While its original still shows through, what
    /// the program has seen of that is what counts.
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
            // The path has been changed already, and only a look at the file can vouch for more.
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
