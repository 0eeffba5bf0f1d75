//! The directories that applies have in the store, and how long they stay.
//!
//! Each has the apply's `log` and the files that it `kept`. If it can be undone, it also has the `changes`
//! that left the overlay, and a list of the `data` files that those need.

use std::collections::HashSet;

use super::LastApply;
use super::forget::AppliedChanges;
use super::log::{Header, backup_dir_name};
use crate::fs::disk::{DiskFile, Fd};
use crate::fs::overlay::MergedFs;
use crate::fs::overlay::state::{History, Op, State, Undoable};
use crate::fs::overlay::store::journal::{Frames, is_sound, write_list};
use crate::fs::overlay::store::{self, wire::Wire};
use crate::types::{Errno, Error, Result, SetTime, Timestamp};

pub(super) const DEFAULT_LIMIT: u64 = 1 << 30;
const MAX_SECONDS: i64 = 7 * 24 * 60 * 60;
const MAX_APPLIES: usize = 16;

const CHANGES: &[u8] = b"changes";
const DATA: &[u8] = b"data";

impl History {
    /// Filesystems read a clock that lags, so this does too.
    pub(in crate::fs::overlay) fn now() -> Timestamp {
        crate::types::Clock::now(&crate::types::CoarseClock)
    }

    /// Drops the oldest applies, until the rest are within the limits.
    pub(super) fn trim(&mut self, max_bytes: u64) {
        let (mut bytes, oldest) = (0u64, History::now().seconds() - MAX_SECONDS);
        let fits = |apply: &&Undoable| {
            bytes = bytes.saturating_add(apply.bytes);
            bytes <= max_bytes && apply.time.seconds() >= oldest
        };
        let count = self.applies.iter().rev().take(MAX_APPLIES).take_while(fits).count();
        self.applies.drain(..self.applies.len() - count);
    }

    /// Whether the last apply had ended, and it is its undoing that is unfinished.
    pub(super) fn is_undoing(&self) -> bool {
        self.unfinished.is_some() && self.unfinished == self.applies.last().map(|apply| apply.id)
    }

    pub(in crate::fs::overlay) fn last(&self) -> Option<u64> {
        self.unfinished.or(self.applies.last().map(|apply| apply.id))
    }
}

impl State {
    pub(in crate::fs::overlay) fn check_settled(&self) -> Result<()> {
        let reason = match self.history.unfinished {
            None if self.plan.is_none() => return Ok(()),
            None => "applying these changes was interrupted; apply them again to finish",
            Some(_) if self.history.is_undoing() => {
                "undoing an apply was interrupted; undo again to finish"
            }
            Some(_) => {
                "applying these changes was interrupted; apply them again to finish, or undo"
            }
        };
        Err(Error::with_reason(Errno::EBUSY, reason))
    }
}

fn write<T: Wire>(
    apply_dir: &dyn DiskFile,
    name: &[u8],
    items: impl Iterator<Item = T>,
) -> Result<()> {
    let file = apply_dir.create(name)?;
    write_list::<T>(&*file, 0, items)?;
    file.sync()
}

pub(super) fn write_changes(apply_dir: &dyn DiskFile, part: &AppliedChanges) -> Result<()> {
    write(apply_dir, CHANGES, part.ops())?;
    write(apply_dir, DATA, part.stored())
}

pub(super) fn read_changes(apply_dir: &dyn DiskFile) -> Result<State> {
    let mut state = None::<State>;
    Frames::new(&*apply_dir.open(CHANGES)?).each(|op| match (op, &mut state) {
        (Op::Settings(settings), None) => state = Some(State::empty(settings)),
        (op, Some(state)) => state.apply(op),
        (_, None) => {}
    })?;
    Ok(state.filter(is_sound).ok_or(Errno::EUCLEAN)?)
}

impl MergedFs {
    pub(super) fn apply_dir(&self, id: u64) -> Result<Fd> {
        self.store.applies_dir()?.reach(store::hex_name(id).as_bytes())
    }

    /// An undo writes a new journal, with the apply's changes in it.
    pub(super) fn reserve_for_undo(&self, apply_dir: &dyn DiskFile) -> Result<()> {
        self.store.reserve(apply_dir.reach(CHANGES)?.status()?.attributes.size)
    }

    pub(super) fn change_history(&self, change: impl FnOnce(&mut History)) -> Result<()> {
        let mut history = self.state.read().history.clone();
        change(&mut history);
        self.commit_now(vec![Op::History(history)])
    }

    pub(in crate::fs::overlay) fn forget_applies(&self) -> Result<()> {
        self.state.read().check_settled()?;
        self.change_history(|history| history.applies.clear()).map(|()| self.clean_up())
    }

    pub(in crate::fs::overlay) fn last_apply(&self) -> Option<LastApply> {
        let state = self.state.read();
        if state.plan.is_some() {
            return Some(LastApply { time: None, is_interrupted: true, note: Vec::new() });
        }
        let (history, id) = (&state.history, state.history.last()?);
        let header =
            self.apply_dir(id).and_then(|apply_dir| Header::read(&*apply_dir)).unwrap_or_default();
        let time = history.applies.last().filter(|apply| apply.id == id).map(|apply| apply.time);
        Some(LastApply {
            time,
            is_interrupted: history.unfinished.is_some(),
            note: header.options.note,
        })
    }

    /// Removes from the store what has expired, and what nothing refers to. What it cannot remove stays
    /// until the next time. No change may be under way.
    pub(in crate::fs::overlay) fn clean_up(&self) {
        let mut history = self.state.read().history.clone();
        let count = history.applies.len();
        history.trim(u64::MAX);
        if history.unfinished.is_none() && history.applies.len() < count {
            let _ = self.commit_now(vec![Op::History(history)]);
        }
        let _ = self.sweep();
        self.store.recount(&self.state.read());
    }

    fn sweep(&self) -> Result<()> {
        let state = self.state.read();
        if !self.store.has_files() {
            return Ok(());
        }
        // Until then, a power cut could bring back what refers to them.
        self.store.sync(None)?;
        let (applies, mut wanted) = (self.store.applies_dir()?, HashSet::from_iter(state.stored()));
        for (name, _) in applies.names()? {
            let id = str::from_utf8(&name).ok().and_then(|name| u64::from_str_radix(name, 16).ok());
            if state.history.applies.iter().any(|apply| Some(apply.id) == id) {
                Frames::new(&*applies.reach(&name)?.open(DATA)?)
                    .each(|id: u64| _ = wanted.insert(id))?;
            } else if let Some(id) = id.filter(|&id| Some(id) != state.history.unfinished) {
                self.remove_backups_in_tree(id)?;
                applies.remove_all(&name)?;
            }
        }
        self.store.sweep(&wanted)
    }

    fn remove_backups_in_tree(&self, id: u64) -> Result<()> {
        let (root, name) = (self.lower.disk()?, backup_dir_name(id));
        if root.status_of(&name)?.is_some() {
            let modified = root.status()?.attributes.modified;
            root.remove_all(&name)?;
            let _ = root.set_times(SetTime::Keep, SetTime::To(modified));
        }
        Ok(())
    }
}
