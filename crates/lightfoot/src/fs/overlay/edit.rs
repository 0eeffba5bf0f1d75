//! Changing the state: steps are gathered, and then charged, stored and shown all at once.

use std::sync::Arc;

use parking_lot::RwLockUpgradableReadGuard;

use super::MergedFs;
use super::node::OverlayNode;
use super::state::{Ino, Op, Record, State, UpperEntry};
use super::view::{MergedFile, MergedView};
use crate::types::{Errno, Result};

pub(super) struct Mutation<'a> {
    pub(super) fs: &'a MergedFs,
    pub(super) state: RwLockUpgradableReadGuard<'a, State>,
    /// At most one for each thing.
    pub(super) ops: Vec<Op>,
    /// It removes, or tidies up, which has to work with no space left.
    pub(super) may_overdraw: bool,
}

impl MergedFs {
    /// The caller holds `changing`.
    pub(super) fn edit(&self) -> Mutation<'_> {
        Mutation {
            fs: self,
            state: self.state.upgradable_read(),
            ops: Vec::new(),
            may_overdraw: false,
        }
    }

    pub(super) fn view<T>(&self, look: impl FnOnce(MergedView) -> T) -> T {
        look(MergedView { fs: self, state: &self.state.read() })
    }
}

impl Mutation<'_> {
    /// Without the steps that are not yet committed.
    pub(super) fn view(&self) -> MergedView<'_> {
        MergedView { fs: self.fs, state: &self.state }
    }

    pub(super) fn record(&mut self, ino: Ino) -> &mut Record {
        let at = self.ops.iter().position(|op| matches!(op, Op::Record(other, _) if *other == ino));
        let op = match at {
            Some(at) => &mut self.ops[at],
            None => self.ops.push_mut(Op::Record(ino, self.state.record(ino).cloned())),
        };
        let Op::Record(_, Some(record)) = op else { unreachable!("it was recorded first") };
        record
    }

    pub(super) fn change_entry(
        &mut self,
        dir: Ino,
        name: &[u8],
        change: impl FnOnce(&mut UpperEntry),
    ) {
        let at = self
            .ops
            .iter()
            .position(|op| matches!(op, Op::Entry(ino, other, _) if *ino == dir && other == name));
        let mut entry = match at.map(|at| self.ops.remove(at)) {
            Some(Op::Entry(_, _, entry)) => entry,
            _ => self.state.entry(dir, name).cloned(),
        };
        change(entry.get_or_insert_default());
        self.ops.push(Op::Entry(
            dir,
            name.to_vec(),
            entry.filter(|entry| *entry != UpperEntry::default()),
        ));
    }

    pub(super) fn commit(&mut self) -> Result<()> {
        let ops = std::mem::take(&mut self.ops);
        if !ops.is_empty() {
            self.fs.store.record(&self.state, &ops, self.may_overdraw)?;
            self.state.with_upgraded(|state| ops.into_iter().for_each(|op| state.apply(op)));
        }
        Ok(())
    }

    /// Gives a record to `node` and the directories above it, which shows nowhere. It commits.
    pub(super) fn ensure_record(&mut self, node: &OverlayNode) -> Result<()> {
        let mut above = None;
        while let at = above.as_deref().unwrap_or(node)
            && self.state.record_of(at).is_none()
        {
            let (lower_location, is_number_taken) =
                (self.view().lower_location(at)?, self.state.records.contains_key(&at.ino));
            let parent = &*lower_location.parent;
            let (original, _) = self.fs.lower.examine(&lower_location.handle)?;
            let entry = self
                .state
                .record_of(parent)
                .and_then(|_| self.state.entry(parent.ino, &lower_location.name));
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
            self.ops.extend([
                Op::Record(at.ino, Some(record)),
                Op::Entry(parent.ino, lower_location.name.clone(), Some(entry)),
            ]);
            above = Some(Arc::clone(&lower_location.parent));
        }
        self.commit()
    }

    /// For a recorded file that is about to change. While its original still shows through, what
    /// the program has seen of that is what counts.
    pub(super) fn update_fingerprint(&mut self, merged: &MergedFile) {
        let Some(original) = &merged.original else { return };
        let Some(Record { origin: Some((dir, name)), path_hash, .. }) =
            self.state.record(merged.ino()).cloned()
        else {
            return;
        };
        let ino = merged.ino();
        let Some(entry) = self.state.entry(dir, &name).filter(|entry| entry.origin == Some(ino))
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
            self.change_entry(dir, &name, |entry| entry.was = was);
        }
    }
}
