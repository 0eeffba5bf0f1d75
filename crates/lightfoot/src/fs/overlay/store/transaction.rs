//! Changing the state. Steps are gathered, and then charged, written to the journal and shown all
//! at once.

use super::Store;
use super::history::History;
use super::record::{Ino, Op, Record, UpperEntry};
use super::state::State;
use crate::sync::RwLockUpgradableGuard;
#[cfg(target_os = "linux")]
use crate::testing::{Stall, stall};
use crate::types::Result;

/// The right to change the state. Only one exists at a time, and readers go on while it does. It
/// can commit several times. Steps that are not committed when it is dropped are lost.
pub(crate) struct Transaction<'a> {
    store: &'a Store,
    state: RwLockUpgradableGuard<'a, State>,
    /// The steps since the last commit. There is at most one for each record and entry.
    ops: Vec<Op>,
    may_overdraw: bool,
}

impl Store {
    pub(crate) fn transaction(&self) -> Transaction<'_> {
        Transaction {
            store: self,
            state: self.state.upgradable_read(),
            ops: Vec::new(),
            may_overdraw: false,
        }
    }

    /// Commits `ops` and syncs the journal. It works with no space left.
    pub(crate) fn commit_now(&self, ops: Vec<Op>) -> Result<()> {
        let mut tx = Transaction { ops, may_overdraw: true, ..self.transaction() };
        tx.commit().and_then(|()| self.sync(None))
    }

    /// Changes the history as [`Store::commit_now`] does.
    pub(crate) fn change_history(&self, change: impl FnOnce(&mut History)) -> Result<()> {
        let mut history = self.state().history.clone();
        change(&mut history);
        self.commit_now(vec![Op::History(history)])
    }

    /// Charges for steps that are about to be made to `state`, and appends them to the journal.
    fn charge_and_journal(&self, state: &State, ops: &[Op], may_overdraw: bool) -> Result<()> {
        let growth = ops.iter().map(|op| state.growth(op)).sum();
        if may_overdraw || growth <= 0 {
            self.settle(growth);
        } else {
            self.charge(growth as u64)?;
        }
        #[cfg(target_os = "linux")]
        if let Some(directory) = &self.directory {
            stall(Stall::OverlayStep);
            let append = || directory.append(state, ops, may_overdraw);
            self.with_room(append).inspect_err(|_| self.settle(-growth))?;
        }
        Ok(())
    }

    /// Call this before the first change, if the lower tree folds case.
    pub(crate) fn fold_case(&self) {
        self.state.write().fold_case();
    }

    /// Puts a whole new state in place, atomically, by writing a new journal. No transaction may be
    /// under way.
    pub(crate) fn replace(&self, state: State) -> Result<()> {
        #[cfg(target_os = "linux")]
        if let Some(directory) = &self.directory {
            stall(Stall::OverlayStep);
            self.with_room(|| directory.replace(&state))?;
        }
        self.set_state(state);
        Ok(())
    }

    /// Shows a state that the journal has already.
    pub(super) fn set_state(&self, mut state: State) {
        if self.state().folds_case {
            state.fold_case();
        }
        self.recount(&state);
        let mut present = self.state.write();
        *present = state;
        #[cfg(target_os = "linux")]
        self.forget_tally();
    }
}

impl Transaction<'_> {
    /// The state without the steps that are not yet committed.
    pub(crate) fn state(&self) -> &State {
        &self.state
    }

    /// Lets this transaction exceed the limit and use the journal's spare room. It is for removing
    /// and cleaning up, which have to work with no space left.
    pub(crate) fn allow_overdraw(&mut self) {
        self.may_overdraw = true;
    }

    pub(crate) fn push(&mut self, op: Op) {
        self.ops.push(op);
    }

    pub(crate) fn remove_record(&mut self, ino: Ino) {
        self.ops.extend(self.state.removal(ino));
    }

    /// The record as the next commit will write it. Panics if there is no such record.
    pub(crate) fn record(&mut self, ino: Ino) -> &mut Record {
        let at = self.ops.iter().position(|op| matches!(op, Op::Record(other, _) if *other == ino));
        let op = match at {
            Some(at) => &mut self.ops[at],
            None => self.ops.push_mut(Op::Record(ino, self.state.record(ino).cloned())),
        };
        let Op::Record(_, Some(record)) = op else { unreachable!("it was recorded first") };
        record
    }

    /// Changes an upper entry, which starts out empty if there is none. One that ends up empty is
    /// taken out.
    pub(crate) fn change_entry(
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

    /// Frees the record and the data of a file that has lost its last name and its last user. It commits.
    pub(crate) fn release(&mut self, ino: Ino) -> Result<()> {
        let (data, is_new) = (self.state[ino].data, self.state[ino].origin.is_none());
        self.allow_overdraw();
        if is_new {
            self.remove_record(ino);
        } else if data.is_some() {
            // The record stays, to say that its original was removed.
            self.record(ino).data = None;
        }
        self.commit()?;
        data.map_or(Ok(()), |data| self.store.retire(data))
    }

    /// Makes the gathered steps as one atomic change. After an error, none of them has been made.
    pub(crate) fn commit(&mut self) -> Result<()> {
        let ops = std::mem::take(&mut self.ops);
        if !ops.is_empty() {
            self.store.charge_and_journal(&self.state, &ops, self.may_overdraw)?;
            self.state.with_upgraded(|state| {
                #[cfg(target_os = "linux")]
                if self.store.directory.is_some() {
                    self.store.checkpointing.note(state, &ops);
                }
                ops.into_iter().for_each(|op| state.apply(op));
            });
        }
        Ok(())
    }
}
