//! Writing an overlay's changes to its lower tree, all or nothing, and taking them back.
//! `docs/apply.md` says what is on disk after each phase.
//!
//! 1. `plan` compares the trees, looks for conflicts and obstacles, and makes a `log` of steps. It
//!    writes nothing.
//! 2. The log is written to the store, and the journal marks the apply as unfinished.
//! 3. `stage` makes every new file and directory in the lower tree, under a temporary name.
//! 4. `backup` gives the store a link to, or a copy of, every file that will be replaced or
//!    removed. The log is then written again, marked as ready.
//! 5. `execute` takes the steps: the renames, removals and changes of attributes.
//!    `protection` clears immutable and append-only flags before 3, and sets them after 5.
//! 6. `forget` takes the changes out of the overlay and clears the mark, in one frame of the
//!    journal. This is the commit.
//!
//! Each phase is on storage before the next one relies on it. Until the commit, the overlay still
//! has every change, and every old file is either in the tree or among the backups. So one remedy
//! serves for an error, a crash and a change of mind: `undo` rolls the tree back from the log. An
//! interrupted apply is finished by rolling back and applying again.

mod backup;
mod copy;
mod displace;
mod execute;
mod forget;
mod format1;
mod history;
mod log;
mod options;
mod plan;
mod protection;
mod save;
mod stage;
mod tree;
mod undo;

pub(crate) use history::last_apply;
pub use options::{Applied, Apply, LastApply, OnConflict, Progress, Undo, Undone};

#[cfg(target_os = "linux")]
pub(crate) use save::rescue;

use crate::fs::disk::DiskFile;
use crate::fs::overlay::path::to_path;
use crate::fs::overlay::store::{History, Store, Undoable, hex_name, is_full};
use crate::fs::overlay::view::{Lower, MergedFs, MergedView};
use crate::types::{Errno, Error, Result};
use backup::BackupDirs;
use execute::{Executor, unlock};
use history::{DEFAULT_LIMIT, write_changes};
use log::{Header, MovedItem, Step, TOP};
use plan::{Plan, Planned, check_free, make_plan};
use stage::stage;
use tree::{Syncing, lacks_rename_mode};

/// The caller's callback. An error from it stops the apply.
pub(super) type ProgressCallback<'a> = &'a mut dyn FnMut(Progress) -> Result<()>;

/// In the progress, a step counts as much as copying this many bytes.
const STEP_BYTES: u64 = 32 << 10;

/// What the next attempt does without, because an earlier attempt failed and was rolled back.
#[derive(Clone, Copy, Default, PartialEq)]
struct Fallbacks {
    /// Nothing is kept after the apply has ended.
    no_undo: bool,
    /// Old files are not copied to a store on another disk. They wait in the tree instead.
    no_copies: bool,
    /// No directory is renamed, and no names are exchanged.
    no_renames: bool,
}

impl Fallbacks {
    /// Gives up the undo, or if that was given up already, the copies too.
    fn keep_less(&mut self, could_undo: bool) {
        (self.no_undo, self.no_copies) = (true, !could_undo);
    }
}

struct ProgressMeter<'a> {
    report: ProgressCallback<'a>,
    done: u64,
    total: u64,
    note: &'a [u8],
    /// The callback has returned an error, so another attempt would not help.
    is_stopped: bool,
}

impl ProgressMeter<'_> {
    /// Counts `bytes`, or one step if that is 0, and calls the callback.
    fn tick(&mut self, bytes: u64, is_finishing: bool) -> Result<()> {
        self.done = if is_finishing {
            self.total
        } else {
            self.total.min(self.done + if bytes == 0 { STEP_BYTES } else { bytes })
        };
        let ProgressMeter { done, total, note, .. } = *self;
        (self.report)(Progress { done, total, is_finishing, note })
            .inspect_err(|_| self.is_stopped = true)
    }
}

/// The right to change an overlay's lower tree and to take changes out of its store. While one
/// exists, nothing else changes the overlay.
pub(crate) struct Applier<'a> {
    fs: &'a MergedFs,
    store: &'a Store,
    lower: &'a Lower,
}

impl Applier<'_> {
    /// Calls `work` with that right. If `writes` is set, it fails with EROFS for changes that were
    /// opened only to be listed.
    pub(crate) fn run<T>(
        fs: &MergedFs,
        writes: bool,
        work: impl FnOnce(&Applier) -> Result<T>,
    ) -> Result<T> {
        if writes && !fs.store().is_writable() {
            return Err(Error::with_reason(Errno::EROFS, "they were opened only to be listed"));
        }
        fs.exclusively(|| work(&Applier { fs, store: fs.store(), lower: fs.lower() }))
    }

    /// Finishes an interrupted apply if there is one, and then applies what `options` ask for.
    pub(crate) fn apply(&self, options: &Apply, report: ProgressCallback) -> Result<Applied> {
        if self.store.state().check_settled().is_ok() {
            return self.apply_settled(options, report);
        } else if options.dry_run {
            let reason = "an interrupted apply has to be finished or undone first";
            return Err(Error::with_reason(Errno::EBUSY, reason));
        }
        let Applied::Done { names, mut saved, can_undo } = self.resume(report)? else {
            return self.apply_settled(options, report);
        };
        Ok(match self.apply_settled(options, report)? {
            Applied::Done { names: more, saved: more_saved, can_undo: can_undo_more } => {
                saved.extend(more_saved);
                Applied::Done { names: names + more, saved, can_undo: can_undo && can_undo_more }
            }
            stopped => stopped,
        })
    }

    /// Applies to a tree in which no apply is unfinished. An attempt that fails is rolled back, and
    /// is repeated if there is a fallback to try.
    fn apply_settled(&self, options: &Apply, report: ProgressCallback) -> Result<Applied> {
        let mut fallbacks = Fallbacks::default();
        loop {
            self.fs.forget_lower()?;
            let mut plan =
                match self.fs.view(|view| make_plan(view, options, fallbacks.no_renames))? {
                    Planned::Ready(plan) => plan,
                    Planned::Stopped(conflicts) => return Ok(Applied::Conflicts(conflicts)),
                };
            let limit = options.undo_limit.unwrap_or(DEFAULT_LIMIT.min(self.store.max_bytes()));
            let shares_disk = self.store.shares_disk(plan.tree.root());
            let has_room = || {
                self.store
                    .data_dir()
                    .and_then(|store| check_free(&*store, plan.old_bytes, 0))
                    .is_ok()
            };
            let can_undo = plan.names == 0
                || !fallbacks.no_undo
                    && limit > 0
                    && plan.old_bytes + plan.new_bytes <= limit
                    && (shares_disk || has_room());
            let done = Applied::Done {
                names: plan.names,
                saved: plan.saved.iter().map(|name| to_path(name)).collect(),
                can_undo,
            };
            if options.dry_run {
                return Ok(done);
            }
            let mut history = self.store.state().history().clone();
            if plan.names > 0 {
                let (id, count) = (self.store.new_id(), plan.log.steps.len() as u64);
                let can_copy = || {
                    !fallbacks.no_copies && plan.old_bytes <= self.store.max_bytes() && has_room()
                };
                let backs_up_in_tree =
                    !can_undo && !shares_disk && !can_copy() && plan.can_back_up_in_tree();
                plan.log.header =
                    Header { id, is_ready: false, backs_up_in_tree, options: options.clone() };
                let total = plan.new_bytes + 2 * count * STEP_BYTES;
                let mut meter = ProgressMeter {
                    report: &mut *report,
                    done: 0,
                    total,
                    note: &options.note,
                    is_stopped: false,
                };
                let before = fallbacks;
                if let Err(error) = self.carry_out(&mut plan, can_undo, &mut meter, &mut fallbacks)
                {
                    drop(plan);
                    self.take_back(&error)?;
                    if meter.is_stopped || fallbacks == before {
                        return Err(error);
                    }
                    continue;
                }
                history.applies.push(Undoable {
                    id,
                    time: History::now(),
                    bytes: plan.old_bytes + plan.new_bytes,
                });
                // An earlier apply cannot be undone past this one.
                if can_undo { history.trim(limit) } else { history.applies.clear() }
            }
            plan.log = Default::default();
            plan.paths.reopen();
            if let Err(error) = self.forget(&plan.subset, &plan.paths, history) {
                return self.take_back(&error).and(Err(error));
            }
            plan.times.wait_until_past();
            drop(plan);
            self.clean_up();
            return self.fs.forget_lower().map(|()| done);
        }
    }

    /// Runs phases 2 to 5, which is everything between the plan and the commit. After an error,
    /// `fallbacks` says what another attempt could do without.
    fn carry_out(
        &self,
        plan: &mut Plan,
        can_undo: bool,
        meter: &mut ProgressMeter,
        fallbacks: &mut Fallbacks,
    ) -> Result<()> {
        let id = plan.log.header.id;
        let mut in_store = |error: Error| {
            if is_full(&error) {
                fallbacks.keep_less(can_undo);
                self.store.give_up_reserve();
            }
            self.store.cannot_write(error)
        };
        let apply_dir = self.store.applies_dir().and_then(|applies| {
            applies
                .reach_or_make(hex_name(id).as_bytes())
                .and_then(|apply_dir| applies.sync().map(|()| apply_dir))
        });
        let apply_dir = apply_dir
            .and_then(|apply_dir| plan.log.write(&*apply_dir).map(|()| apply_dir))
            .map_err(&mut in_store)?;
        if can_undo {
            let written = write_changes(&*apply_dir, &plan.subset.part(&self.store.state()));
            written.and_then(|()| self.reserve_for_undo(&*apply_dir)).map_err(&mut in_store)?;
        }
        self.store.change_history(|history| history.unfinished = Some(id))?;

        let syncing = Syncing::choose(plan.tree.root(), plan.log.steps.len());
        let tick = &mut |bytes| meter.tick(bytes, false);
        protection::lift(&plan.log, &mut plan.tree)?;
        unlock(&plan.log, &mut plan.tree)?;
        self.fs.view(|view: MergedView| stage(view, plan, syncing, tick))?;
        plan.items = Vec::new();
        let Plan { log, tree, .. } = plan;
        let backups =
            BackupDirs::make(&*apply_dir, tree.root(), &log.header).map_err(&mut in_store)?;
        let store_syncing = Syncing::choose(&*apply_dir, log.steps.len());
        if let Err(error) = backups.back_up_all(log, tree, can_undo, store_syncing, tick) {
            (error != Errno::EBUSY).then(|| fallbacks.keep_less(can_undo));
            return Err(error);
        }
        tree.sync_written(log, syncing)?;
        log.header.is_ready = true;
        let has_copies =
            log.steps.iter().filter_map(Step::backup).any(|backup| backup.1.copy.is_some());
        let synced = if has_copies { store_syncing.dir(&*backups.copies) } else { Ok(()) };
        synced
            .and_then(|()| backups.files.sync())
            .and_then(|()| log.write(&*apply_dir))
            .map_err(&mut in_store)?;

        let has_moves = log.steps.iter().any(|step| step.moves().next().is_some());
        Executor { log, tree, backups: &backups, syncing }.run(tick).inspect_err(|error| {
            let cannot_rename = error.errno() == Errno::EXDEV || lacks_rename_mode(error);
            fallbacks.no_renames |= has_moves && cannot_rename;
        })?;
        protection::impose(log, tree)?;
        meter.tick(0, true)
    }
}

impl Plan<'_> {
    /// Whether there are files to back up, and the tree's root can hold them. The root has to stay
    /// writable until the apply ends.
    fn can_back_up_in_tree(&self) -> bool {
        let root: &dyn DiskFile = self.tree.root();
        self.log.steps.iter().any(|step| step.backup().is_some())
            && root.check_writable().is_ok()
            && !self.log.imposed.iter().any(|one| matches!(one.item, MovedItem::Dir(TOP)))
            && self.log.dir(TOP).after.mode.is_none_or(|mode| mode & 0o700 == 0o700)
    }
}
