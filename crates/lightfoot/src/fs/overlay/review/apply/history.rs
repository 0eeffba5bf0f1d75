//! The directories that applies have in the store, and how long they stay.
//!
//! Each has the apply's `log` and the files that it `kept`. If it can be undone, it also has the `changes`
//! that left the overlay, and a list of the `data` files that those need.

use std::collections::HashSet;

use super::Applier;
use super::forget::AppliedChanges;
use super::log::{Header, backup_dir_name};
use super::options::LastApply;
use crate::fs::disk::{DiskFile, Fd};
use crate::fs::overlay::store::{Frames, Op, State, Store, Wire, hex_name, is_sound, write_list};
use crate::types::{Errno, Result, SetTime};

pub(super) const DEFAULT_LIMIT: u64 = 1 << 30;

const CHANGES: &[u8] = b"changes";
const DATA: &[u8] = b"data";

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

impl Applier<'_> {
    /// An undo writes a new journal, with the apply's changes in it.
    pub(super) fn reserve_for_undo(&self, apply_dir: &dyn DiskFile) -> Result<()> {
        self.store.reserve(apply_dir.reach(CHANGES)?.status()?.attributes.size)
    }

    pub(crate) fn forget_applies(&self) -> Result<()> {
        self.store.state().check_settled()?;
        self.store.change_history(|history| history.applies.clear()).map(|()| self.clean_up())
    }

    /// Removes from the store what has expired, and what nothing refers to. What it cannot remove stays
    /// until the next time. No change may be under way.
    pub(crate) fn clean_up(&self) {
        let mut history = self.store.state().history().clone();
        let count = history.applies.len();
        history.trim(u64::MAX);
        if history.unfinished.is_none() && history.applies.len() < count {
            let _ = self.store.commit_now(vec![Op::History(history)]);
        }
        let _ = self.sweep();
        self.store.recount(&self.store.state());
    }

    fn sweep(&self) -> Result<()> {
        let state = self.store.state();
        if !self.store.has_files() {
            return Ok(());
        }
        // Until then, a power cut could bring back what refers to them.
        self.store.sync(None)?;
        let (applies, mut wanted) = (self.store.applies_dir()?, HashSet::from_iter(state.stored()));
        for (name, _) in applies.names()? {
            let id = str::from_utf8(&name).ok().and_then(|name| u64::from_str_radix(name, 16).ok());
            if state.history().applies.iter().any(|apply| Some(apply.id) == id) {
                Frames::new(&*applies.reach(&name)?.open(DATA)?)
                    .each(|id: u64| _ = wanted.insert(id))?;
            } else if let Some(id) = id.filter(|&id| Some(id) != state.history().unfinished) {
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

pub(crate) fn last_apply(store: &Store) -> Option<LastApply> {
    let state = store.state();
    if state.format1_plan().is_some() {
        return Some(LastApply { time: None, is_interrupted: true, note: Vec::new() });
    }
    let (history, id) = (state.history(), state.history().last()?);
    let header =
        apply_dir_of(store, id).and_then(|apply_dir| Header::read(&*apply_dir)).unwrap_or_default();
    let time = history.applies.last().filter(|apply| apply.id == id).map(|apply| apply.time);
    Some(LastApply {
        time,
        is_interrupted: history.unfinished.is_some(),
        note: header.options.note,
    })
}

pub(super) fn apply_dir_of(store: &Store, id: u64) -> Result<Fd> {
    store.applies_dir()?.reach(hex_name(id).as_bytes())
}
