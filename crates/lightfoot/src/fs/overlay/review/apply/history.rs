//! The directory that each apply has in the store, and how long it stays.
//!
//! It has the apply's `log`, and its backups in `kept`. If the apply can be undone, it also has
//! `changes`, the part of the state that left the overlay, and `data`, a list of the data files and
//! bases that those changes need.

use std::collections::HashSet;

use super::Applier;
use super::forget::AppliedChanges;
use super::log::{Header, backup_dir_name};
use super::options::LastApply;
use crate::fs::disk::{DiskFile, Fd};
use crate::fs::overlay::store::{Frames, Op, State, Store, Wire, hex_name, is_sound, write_list};
use crate::types::{Errno, Result, SetTime};

/// The most space that is held for undoing applies, unless the caller sets another limit.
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

/// Writes and syncs the files `changes` and `data`.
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
    /// Holds room for the new journal that an undo writes, which has the apply's changes in it
    /// again.
    pub(super) fn reserve_for_undo(&self, apply_dir: &dyn DiskFile) -> Result<()> {
        self.store.reserve(apply_dir.reach(CHANGES)?.status()?.attributes.size)
    }

    pub(crate) fn forget_applies(&self) -> Result<()> {
        self.store.state().check_settled()?;
        self.store.change_history(|history| history.applies.clear()).map(|()| self.clean_up())
    }

    /// Removes from the store the applies that have expired, and the files that nothing refers to.
    /// Whatever cannot be removed stays until the next time.
    pub(crate) fn clean_up(&self) {
        let mut history = self.store.state().history().clone();
        let count = history.applies.len();
        history.trim(u64::MAX);
        if history.unfinished.is_none() && history.applies.len() < count {
            let _ = self.store.commit_now(vec![Op::History(history)]);
        }
        let _ = self.sweep(None);
        self.store.recount(&self.store.state());
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn drop_checkpoints(&self, first_kept: u64) -> Result<()> {
        let directory = self.store.upper_dir().ok_or(Errno::EINVAL)?;
        self.store.give_up_reserve();
        directory.retain_checkpoints(|saved| saved.number >= first_kept)?;
        self.store.forget_tally();
        self.sweep(Some(directory.stored_by_checkpoints()?))?;
        let _ = self.store.reserve(0);
        Ok(())
    }

    /// Unless it is told which files the checkpoints need, it keeps all that they may.
    fn sweep(&self, of_checkpoints: Option<HashSet<u64>>) -> Result<()> {
        let state = self.store.state();
        if !self.store.has_files() {
            return Ok(());
        }
        // Until the journal is synced, a power cut could bring back a state that refers to those
        // files.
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
        #[cfg(target_os = "linux")]
        let spares_shared = of_checkpoints.is_none() && self.store.has_checkpoints();
        #[cfg(not(target_os = "linux"))]
        let spares_shared = false;
        wanted.extend(of_checkpoints.into_iter().flatten());
        self.store.sweep(&wanted, spares_shared)
    }

    /// Removes the directory in which an apply kept its backups in the tree, if it is still there.
    /// The root keeps its time.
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
