//! Checkpoints of a store that is kept in a directory.
//!
//! A checkpoint needs the data files as they were. So those that exist when it is made become *shared*: they never
//! change again, and a write goes to a copy. They are deleted only when checkpoints are dropped.

use std::collections::HashSet;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::record::{DataId, Op, Record, Settings};
use super::state::State;
use super::tally::{Counts, Tally};
use super::upper_dir::{Saved, UpperDir};
use super::{History, Store};
use crate::fs::overlay::patterns::Patterns;
use crate::sync::LongMutex;
use crate::types::{Errno, Error, Result, os_string};

#[derive(Default)]
pub(super) struct Checkpointing {
    /// Whether any data file is shared. If so, all are but those from `first_own` up to the store's next number.
    shares: AtomicBool,
    first_own: AtomicU64,
    displaced: AtomicU64,
    /// `None` until it is asked for.
    tally: LongMutex<Option<Tally>>,
}

impl Checkpointing {
    /// Counts steps that are about to be made to `state`. There is at most one for each record and entry.
    pub(super) fn note(&self, state: &State, ops: &[Op]) {
        let mut tally = self.tally.lock();
        tally.take_if(|tally| !ops.iter().all(|op| tally.note(state, op)));
    }
}

impl Store {
    pub(crate) fn forget_tally(&self) {
        *self.checkpointing.tally.lock() = None;
    }

    fn checkpoint_dir(&self) -> Result<&UpperDir> {
        let reason = "only changes that are kept in a directory have checkpoints";
        self.upper_dir().ok_or_else(|| Error::with_reason(Errno::EINVAL, reason))
    }

    /// Call this once the directory has been read or has got a checkpoint, while no change is under way.
    pub(super) fn share_data(&self) {
        let own = &self.checkpointing;
        own.first_own.store(self.next_id.load(Relaxed), Release);
        own.shares.store(self.upper_dir().is_some_and(UpperDir::may_share_data), Release);
    }

    #[inline]
    pub(super) fn is_checkpointed(&self, id: DataId) -> bool {
        self.checkpointing.shares.load(Acquire) && {
            let first = self.checkpointing.first_own.load(Acquire);
            id.wrapping_sub(first) >= self.next_id.load(Relaxed).wrapping_sub(first)
        }
    }

    pub(crate) fn has_checkpoints(&self) -> bool {
        self.upper_dir().is_some_and(|directory| !directory.checkpoints.lock().all.is_empty())
    }

    /// Whether a data file that the state no longer refers to has to stay. If so, its `bytes` are counted.
    pub(super) fn keeps_for_checkpoint(&self, id: DataId, bytes: u64) -> bool {
        let keeps = self.is_checkpointed(id) && self.has_checkpoints();
        self.checkpointing.displaced.fetch_add(if keeps { bytes } else { 0 }, Relaxed);
        keeps
    }

    /// The state at a checkpoint, or for 0 one with no changes. It has the present settings and list of applies.
    pub(crate) fn state_at(&self, number: u64, present: &State) -> Result<State> {
        let directory = self.checkpoint_dir()?;
        let saved = directory.checkpoints.lock().find(number).cloned();
        let mut state = match saved {
            Some(saved) => directory.state_at(&saved)?,
            None if number == 0 => {
                State::new(present.settings.clone(), present[present.root()].attributes, false)
            }
            None => {
                return Err(Error::with_reason(
                    Errno::ENOENT,
                    format!("there is no checkpoint {number}"),
                ));
            }
        };
        let mut patterns = std::mem::take(&mut state.settings.patterns);
        patterns.retain(|former| !present.settings.patterns.contains(former));
        patterns.extend_from_slice(&present.settings.patterns);
        state.settings = Settings { patterns, ..present.settings.clone() };
        state.history = History { since: state.history.since, ..present.history.clone() };
        Ok(state)
    }

    /// What has changed since the last checkpoint. The first call after the directory is read compares the two.
    pub(crate) fn unsaved(&self) -> Result<Counts> {
        let (state, mut tally) = (self.state(), self.checkpointing.tally.lock());
        if tally.is_none() {
            let last =
                self.checkpoint_dir()?.checkpoints.lock().all.last().map_or(0, |last| last.number);
            // If the last one is damaged, everything counts as unsaved.
            let old = self.state_at(last, &state).or_else(|_| self.state_at(0, &state))?;
            *tally = Some(Tally::between(&old, &state));
            let present =
                HashSet::<_>::from_iter(state.records().filter_map(|record| record.1.data));
            let gone =
                old.records().filter_map(|record| record.1.data).filter(|id| !present.contains(id));
            self.checkpointing.displaced.store(
                gone.filter_map(|id| Some(self.examine(id).ok()?.blocks * 512)).sum(),
                Relaxed,
            );
        }
        Ok(tally.as_ref().map(|tally| tally.counts(&state)).unwrap_or_default())
    }

    /// No change may be under way.
    pub(crate) fn checkpoint(&self, note: &[u8]) -> Result<Saved> {
        let (counts, state, own) = (self.unsaved()?, self.state(), &self.checkpointing);
        state.check_settled()?;
        let mut saved = Saved::default();
        (saved.time, saved.last_ino, saved.note) =
            (History::now(), state.last_ino(), note.to_vec());
        (saved.counts, saved.displaced) = (counts, own.displaced.load(Relaxed));
        let saved = self.checkpoint_dir()?.add_checkpoint(saved)?;
        own.displaced.store(0, Relaxed);
        *own.tally.lock() = Some(Tally::since(&state));
        self.share_data();
        Ok(saved)
    }

    /// No change may be under way.
    pub(crate) fn restore(&self, number: u64) -> Result<()> {
        let present = self.state();
        present.check_settled()?;
        let mut state = self.state_at(number, &present)?;
        state.skip_inos_to(present.last_ino());
        drop(present);
        if let Some(moved) = state.moved_across(&Patterns::new(&state.settings.patterns))? {
            let moved = os_string(moved);
            let reason = format!(
                "checkpoint {number} has moved or linked {moved:?} to or from a path that is hidden"
            );
            return Err(Error::with_reason(Errno::EINVAL, reason));
        }
        self.replace(state)
    }

    pub(crate) fn branch(&self, number: u64, path: &std::path::Path) -> Result<()> {
        let mut state = self.state_at(number, &self.state())?;
        state.history = History { since: state.history.since, ..History::default() };
        self.checkpoint_dir()?.branch(&state, path)
    }

    /// Gives the directory's lock up during `work`, and then takes in what others have done. No change may be under way.
    pub(crate) fn lend<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        let directory = self.checkpoint_dir()?;
        self.sync(None)?;
        // To the borrower, the files that are open and have no name look like a crash's leftovers.
        let unlinked = Vec::from_iter(self.state().unlinked());
        let open = Vec::from_iter(
            unlinked.into_iter().filter_map(|ino| self.state().record(ino).cloned()),
        );
        let (outcome, mut state) =
            directory.lend(&Vec::from_iter(open.iter().filter_map(|record| record.data)), work)?;
        state.skip_inos_to(self.state().last_ino());
        *self.reads.lock() = directory.load_reads()?;
        self.files().filesystem("/")?.invalidate_all();
        self.share_data();
        let revived = |old: Record| match state.record(old.attributes.ino) {
            None => Some(Record { origin: None, ..old }),
            Some(now) => (now.is_removed() && now.generation == old.generation)
                .then(|| Record { data: old.data, ..now.clone() }),
        };
        let ops = Vec::from_iter(
            open.into_iter()
                .filter_map(revived)
                .map(|record| Op::Record(record.attributes.ino, Some(record))),
        );
        self.set_state(state);
        self.commit_now(ops).map(|()| outcome)
    }
}
