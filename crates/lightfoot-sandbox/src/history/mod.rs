//! A set's history: listing it, taking events back, and going to any checkpoint.
//!
//! Nothing here removes an event. An undo is one more, so whatever it takes back can be had again.

pub mod branch;
mod notes;
pub mod record;

use std::fmt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::bail;
use lightfoot::overlay::Tally;

use notes::Stacks;
pub use notes::{Cause, Stored};

use crate::apply::ApplyOutcome;
use crate::error::{Error, ErrorKind, Result, ensure_input, public};
use crate::parts::{Area, Locked, Part};
use crate::quote::{printable, quoted_path};
use crate::run;
use crate::sandbox::Sandbox;
use crate::state;
use crate::undo::{UndoApplyOptions, UndoneApply};

/// Something that has happened to a set. The changes as they were afterwards are the *checkpoint* with its number.
/// [`Display`](fmt::Display) gives the description and what it changed, on one line.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Event {
    /// It grows from 1. Wherever a number is taken, 0 stands for no changes at all.
    pub number: u64,
    /// When it ended.
    pub time: SystemTime,
    /// What it was.
    pub kind: EventKind,
    /// The command, the message or the like, for a person. It is safe to show on a terminal.
    pub description: String,
    /// What it changed in the pending changes to the tree. [`ReviewOptions::between`](crate::ReviewOptions::between) lists all of that.
    pub tally: Tally,
    /// How many paths it changed in the other [areas](crate::Area).
    pub outside: u64,
    /// Whether it has been undone, and not redone.
    pub is_undone: bool,
}

/// The kinds of [`Event`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// A session has changed something. It may have been killed.
    Run,
    /// [`Sandbox::checkpoint`].
    Checkpoint,
    /// [`Sandbox::apply`].
    Apply,
    /// [`Sandbox::discard`].
    Discard,
    /// [`Sandbox::restore`].
    Restore,
    /// [`Sandbox::undo`] or [`Sandbox::undo_apply`].
    Undo,
    /// [`Sandbox::redo`].
    Redo,
    /// The set began as a [branch](Sandbox::branch).
    Branch,
}

/// What [`Sandbox::undo`] has taken back.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Undone {
    /// `None` for an apply that was interrupted, or is older than the history.
    pub event: Option<Event>,
    /// Set if it was an apply, so that the real tree has changed.
    pub apply: Option<UndoneApply>,
}

/// What [`Sandbox::redo`] has repeated.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Redone {
    /// The event that had been undone.
    pub event: Event,
    /// Set if it was an apply, which conflicts may have stopped this time.
    pub apply: Option<ApplyOutcome>,
}

impl Event {
    pub(crate) fn of(stored: &Stored) -> Event {
        let (kind, description) = match &stored.note.cause {
            Cause::Run(command) => (EventKind::Run, format!("run {command}")),
            Cause::Unrecorded | Cause::Refresh => {
                (EventKind::Run, "changes outside a run, or by one that was killed".into())
            }
            Cause::Checkpoint(message) => (EventKind::Checkpoint, format!("checkpoint {message}")),
            Cause::Forgotten => {
                (EventKind::Checkpoint, "the changes from before the history was dropped".into())
            }
            Cause::Apply => (EventKind::Apply, "apply".into()),
            Cause::Discard(paths) => (EventKind::Discard, format!("discard {}", paths.join(" "))),
            Cause::Restore(number) => (EventKind::Restore, format!("restore {number}")),
            Cause::Undo(number) => (EventKind::Undo, format!("undo of {number}")),
            Cause::UndoApply => (EventKind::Undo, "undo of an apply".into()),
            Cause::Redo(number) => (EventKind::Redo, format!("redo of {number}")),
            Cause::Branch { from, at } if from == state::UNNAMED => {
                (EventKind::Branch, format!("branch from {at}"))
            }
            Cause::Branch { from, at } => {
                (EventKind::Branch, format!("branch from {at} of {from}"))
            }
        };
        Event {
            number: stored.number(),
            time: UNIX_EPOCH
                + Duration::new(
                    stored.checkpoint.time.seconds().clamp(0, u32::MAX.into()) as u64,
                    stored.checkpoint.time.nanoseconds(),
                ),
            kind,
            description: printable(description.trim_end()),
            tally: stored.checkpoint.tally.clone(),
            outside: stored.note.outside_changes,
            is_undone: false,
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Tally { added, changed, removed, examples, .. } = &self.tally;
        let total = added + changed + removed;
        let counts = match self.kind {
            EventKind::Apply | EventKind::Discard => {
                vec![(total, if total == 1 { "path" } else { "paths" })]
            }
            _ => vec![(*added, "added"), (*changed, "changed"), (*removed, "removed")],
        };
        let counts = counts
            .into_iter()
            .filter(|count| count.0 > 0)
            .map(|(count, what)| format!("{count} {what}"));
        let mut paths =
            Vec::from_iter(examples.iter().map(|path| {
                quoted_path(Path::new(".").join(path).strip_prefix(".").unwrap_or(path))
            }));
        paths.extend((total > paths.len() as u64).then(|| "…".into()));
        let inside = (total > 0)
            .then(|| format!("{}: {}", Vec::from_iter(counts).join(", "), paths.join(", ")));
        let outside = (self.outside > 0).then(|| format!("{} outside the directory", self.outside));
        match Vec::from_iter(inside.into_iter().chain(outside)).join("; ") {
            details if details.is_empty() => f.write_str(&self.description),
            details => write!(f, "{} ({details})", self.description),
        }
    }
}

fn nothing_to(verb: &str) -> Error {
    Error::new(ErrorKind::NothingToUndo, format_args!("there is nothing to {verb}"))
}

impl Sandbox {
    /// The set's events, oldest first. It takes no lock. The last 30 days' are kept, as far as the files that they
    /// have overwritten or removed fit in 4 GiB. A set that has had no changes for 7 days is removed.
    ///
    /// # Errors
    /// If the history cannot be read.
    pub fn log(&self) -> Result<Vec<Event>> {
        self.check_owner()?;
        public(|| {
            let all = Stored::all_in(self.changes_dir())?;
            let mut undone = std::collections::HashSet::new();
            for event in &all {
                match event.note.cause {
                    Cause::Undo(number) => undone.insert(number),
                    Cause::Redo(number) => undone.remove(&number),
                    _ => false,
                };
            }
            let listed = all.iter().filter(|event| event.note.cause != Cause::Refresh);
            Ok(listed
                .map(|event| Event {
                    is_undone: undone.contains(&event.number()),
                    ..Event::of(event)
                })
                .collect())
        })
    }

    /// Makes a checkpoint now, and returns its number. During a session, that takes the same time however many the changes are.
    ///
    /// # Errors
    /// [`ErrorKind::InvalidInput`] if the set has never been used. [`ErrorKind::Busy`]. Those of the disk.
    pub fn checkpoint(&self, message: &str) -> Result<u64> {
        public(|| {
            if let Some(number) = run::checkpoint(self.changes_dir(), message)? {
                return Ok(number);
            }
            let locked = self.lock_if_stored()?;
            ensure_input!(locked.is_some(), "no command has been run on these changes yet");
            let parts = locked.as_ref().map_or(&[][..], |locked| &locked.parts);
            record::catch_up(parts)?;
            Ok(record::record(parts, Cause::Checkpoint(message.into()), None)?.number())
        })
    }

    /// Takes back the last event that has changed anything: a session, the changes up to a checkpoint, a discard, a
    /// restore or an apply. It can be repeated. `options` are for an apply.
    ///
    /// # Errors
    /// [`ErrorKind::NothingToUndo`], and those of [`Sandbox::undo_apply`].
    pub fn undo(&self, options: &UndoApplyOptions) -> Result<Undone> {
        public(|| {
            let locked = self.lock_if_stored()?.ok_or_else(|| nothing_to("undo"))?;
            let parts = &locked.parts;
            // On a full disk an apply can still be taken back.
            let caught_up = record::catch_up(parts);
            let all = Stored::all_in(self.changes_dir())?;
            let last =
                Stacks::of(&all).done.pop().filter(|_| !parts.iter().any(Part::is_interrupted));
            let undone = match last {
                Some(last) if last.note.applied.is_none() => {
                    caught_up?;
                    let before = last.number() - 1;
                    if before > 0 && notes::find(&all, before).is_none() {
                        bail!(nothing_to("undo: the older history has been dropped"));
                    }
                    record::restore(parts, before, Cause::Undo(last.number()))?;
                    Undone { event: Some(Event::of(last)), apply: None }
                }
                None if parts.iter().all(|part| part.set.last_apply().is_none()) => {
                    bail!(nothing_to("undo"))
                }
                _ => Undone {
                    event: last.map(Event::of),
                    apply: Some(self.undo_last_apply(&locked, options)?),
                },
            };
            self.tidy(&locked).map(|()| undone)
        })
    }

    /// Takes back the last apply of each part that took part in the set's last one.
    pub(crate) fn undo_last_apply(
        &self,
        locked: &Locked,
        options: &UndoApplyOptions,
    ) -> anyhow::Result<UndoneApply> {
        let (all, times) =
            (Stored::all_in(self.changes_dir())?, record::apply_times(&locked.parts));
        let mut parts = Vec::from_iter(locked.parts.iter().filter(|part| part.is_interrupted()));
        let is_kept = |area: &Area, time: &(i64, u32)| times.get(area) == Some(time);
        let is_last = |event: &&Stored| {
            event
                .note
                .applied
                .iter()
                .flat_map(|applied| &applied.0)
                .any(|(area, time)| is_kept(area, time))
        };
        let top = Stacks::of(&all).done.pop().filter(|top| top.note.applied.is_some());
        let (event, was_interrupted) =
            (top.or_else(|| all.iter().rfind(is_last)), !parts.is_empty());
        if !was_interrupted {
            let took_part = |part: &&Part| match event.and_then(|event| event.note.applied.as_ref())
            {
                Some((applied, _)) => {
                    applied.get(&part.area).is_some_and(|time| is_kept(&part.area, time))
                }
                None => times.contains_key(&part.area),
            };
            parts.extend(locked.parts.iter().filter(took_part).take(if event.is_some() {
                usize::MAX
            } else {
                1
            }));
        }
        if parts.is_empty() {
            let message = if top.is_some() {
                "the last apply cannot be undone"
            } else {
                "there is no apply that can be undone"
            };
            bail!(Error::new(ErrorKind::NoApplyToUndo, message));
        }
        state::mark_active(self.changes_dir())?;
        state::outdate_reviews(self.changes_dir());
        let undone = crate::undo::take_back_all(self.tree(), &parts, options)?;
        // The tree is back by now, and whoever locks the set next stores what this cannot.
        let _ = match top {
            _ if was_interrupted => record::catch_up(&locked.parts),
            Some(top) => record::record(&locked.parts, Cause::Undo(top.number()), None).map(drop),
            None => record::record(&locked.parts, Cause::UndoApply, None).map(drop),
        };
        Ok(undone)
    }

    /// Repeats the event that was last undone, unless something has changed since.
    ///
    /// # Errors
    /// [`ErrorKind::NothingToUndo`], and those of [`Sandbox::apply`].
    pub fn redo(&self) -> Result<Redone> {
        public(|| {
            let locked = self.lock_if_stored()?.ok_or_else(|| nothing_to("redo"))?;
            self.check_settled(&locked)?;
            let all = Stored::all_in(self.changes_dir())?;
            let [event, undo] = Stacks::of(&all).undone.pop().ok_or_else(|| nothing_to("redo"))?;
            let (cause, mut apply) = (Cause::Redo(event.number()), None);
            match &event.note.applied {
                Some((_, Some(options))) => {
                    apply = Some(self.apply_again(&locked, options, cause)?)
                }
                Some(_) => {
                    bail!(nothing_to("redo: that apply's options are not known, so apply again"))
                }
                None => drop(record::restore(&locked.parts, undo.number() - 1, cause)?),
            }
            self.tidy(&locked).map(|()| Redone { event: Event::of(event), apply })
        })
    }

    /// Makes the pending changes what they were at a checkpoint. That is an event, and can be undone.
    ///
    /// The real tree stays as it is. This returns how many applies have been made since the checkpoint and not undone:
    /// their files still show, and conflict with older versions among the restored changes.
    ///
    /// # Errors
    /// [`ErrorKind::InvalidInput`] if there is no such checkpoint. [`ErrorKind::UnfinishedApply`]. [`ErrorKind::Busy`].
    pub fn restore(&self, checkpoint: u64) -> Result<usize> {
        public(|| {
            let locked = self.lock_if_stored()?;
            ensure_input!(locked.is_some(), "there is no checkpoint {checkpoint}");
            let Some(locked) = locked else { return Ok(0) };
            self.check_settled(&locked)?;
            record::restore(&locked.parts, checkpoint, Cause::Restore(checkpoint))?;
            let all = Stored::all_in(self.changes_dir())?;
            let since =
                Stacks::of(&all).done.into_iter().filter(|event| event.number() > checkpoint);
            self.tidy(&locked).map(|()| since.filter(|event| event.note.applied.is_some()).count())
        })
    }

    fn check_settled(&self, locked: &Locked) -> anyhow::Result<()> {
        if locked.parts.iter().any(Part::is_interrupted) {
            bail!(Error::new(
                ErrorKind::UnfinishedApply,
                "an interrupted apply has to be finished or undone first"
            ));
        }
        record::catch_up(&locked.parts)
    }

    /// Makes the tree's set `name`, which starts with the changes at a checkpoint of this one, or with `None` its present
    /// ones. The two share the files' data until either writes. It takes the same time however many the changes are; the
    /// branch's first use makes a hard link for each file.
    ///
    /// # Errors
    /// [`ErrorKind::InvalidInput`] if there is no such checkpoint, or the name is invalid or has changes.
    pub fn branch(&self, checkpoint: Option<u64>, name: &str) -> Result<Sandbox> {
        self.check_owner()?;
        // A server that goes on, or was killed, may have changes that no checkpoint has.
        if checkpoint.is_none() && self.changes_dir().join(run::SOCKET).exists() {
            self.checkpoint(&format!("for the branch {name}"))?;
        }
        public(|| {
            let (branch, all) =
                (self.sibling(name)?, lightfoot::overlay::Checkpoint::all_in(self.changes_dir())?);
            let at = checkpoint.or(all.last().map(|last| last.number));
            let at = at.filter(|&at| all.iter().any(|other| other.number == at || at == 0));
            let what = checkpoint.map_or("yet".into(), |number| number.to_string());
            let Some(at) = at else {
                bail!(Error::new(
                    ErrorKind::InvalidInput,
                    format_args!("there is no checkpoint {what}")
                ))
            };
            let upper = branch.changes_dir();
            ensure_input!(
                !branch.exists() && upper != self.changes_dir(),
                "there is a set of changes named {name} already"
            );
            let has_history = !lightfoot::overlay::Checkpoint::all_in(upper)?.is_empty();
            ensure_input!(
                !has_history,
                "the set {name} has no changes, but still has its history; forget that, or choose another name"
            );
            upper.exists().then(|| state::remove(upper).map_err(Error::of_locking)).transpose()?;
            match self.in_state_dir() {
                Some((_, own)) => branch::begin(own.as_ref(), at, upper)?,
                // Nothing would complete the branch before this directory is removed.
                None => branch::begin(self.changes_dir(), at, upper)
                    .and_then(|()| branch::complete(upper))?,
            }
            Ok(branch)
        })
    }

    /// Drops the whole history, and all that is held for undoing applies, and so frees their space.
    ///
    /// # Errors
    /// Those of [`Sandbox::forget_applies`].
    pub fn forget_history(&self) -> Result<()> {
        let Some(locked) = self.lock_if_stored()? else { return Ok(()) };
        crate::undo::forget_applies(&locked.parts)?;
        public(|| {
            record::forget(&locked.parts, None)?;
            // Otherwise the pending changes would count as one event, which the next undo takes back.
            let _ = record::has_unrecorded(&locked.parts)?
                .then(|| record::record(&locked.parts, Cause::Forgotten, None));
            Ok(())
        })
    }
}

/// Each part's checkpoint at the event `number`.
pub(crate) fn numbers_at(parts: &[Part], number: u64) -> anyhow::Result<Vec<u64>> {
    let all = Stored::all_in(&parts[0].upper)?;
    let event = notes::find(&all, number);
    ensure_input!(event.is_some() || number == 0, "there is no checkpoint {number}");
    parts
        .iter()
        .map(|part| event.map_or(Ok(0), |event| event.number_in(part.area, &part.upper)))
        .collect()
}
