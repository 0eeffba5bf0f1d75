//! The history as it is stored: a note in JSON on each checkpoint of the tree's part.
//!
//! Every event gets a checkpoint, so the state before an event is the checkpoint before it. What can be undone and
//! redone is not stored, but worked out from the notes.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};
use lightfoot::overlay::Checkpoint;
use serde::{Deserialize, Serialize};

use crate::apply::StoredOptions;
use crate::parts::Area;

pub const FORMAT: u32 = 1;

/// Fails for anything in the history that a later release has written in another format.
pub fn check_format(stored: &serde_json::Value) -> Result<()> {
    let is_known = stored["format"].as_u64().is_none_or(|format| format <= FORMAT.into());
    ensure!(is_known, "the history of these changes needs a later lightfoot");
    Ok(())
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Run(String),
    Checkpoint(String),
    /// A run that was killed, processes that outlived theirs, or a program that keeps no history.
    #[default]
    Unrecorded,
    /// git has only refreshed its index. It is not listed, and an undo passes over it.
    Refresh,
    Apply,
    Discard(Vec<String>),
    Restore(u64),
    Undo(u64),
    Redo(u64),
    /// An apply was taken back from under later changes. The states before it no longer fit the tree.
    UndoApply,
    /// The history before this was dropped on request.
    Forgotten,
    Branch {
        from: String,
        at: u64,
    },
}

/// When each part's apply was made, which is how the overlay's own list of applies knows it.
pub type ApplyTimes = BTreeMap<Area, (i64, u32)>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Note {
    pub format: u32,
    pub cause: Cause,
    /// The checkpoints of the other parts. A part that is missing had no changes.
    pub outside: BTreeMap<Area, u64>,
    /// How many paths the event has changed there, and the space that it has displaced.
    pub outside_changes: u64,
    pub outside_bytes: u64,
    /// Set if the event has written to the real tree. The options are missing if it was killed before this was stored.
    pub applied: Option<(ApplyTimes, Option<StoredOptions>)>,
}

#[derive(Clone)]
pub struct Stored {
    pub checkpoint: Checkpoint,
    pub note: Note,
}

impl Stored {
    /// A checkpoint that another program has made through the overlay has any note.
    pub fn of(checkpoint: Checkpoint) -> Result<Stored> {
        let note =
            serde_json::from_slice::<serde_json::Value>(&checkpoint.note).unwrap_or_default();
        check_format(&note)?;
        Ok(Stored { note: serde_json::from_value(note).unwrap_or_default(), checkpoint })
    }

    pub fn all_in(upper: &Path) -> Result<Vec<Stored>> {
        Checkpoint::all_in(upper)?.into_iter().map(Stored::of).collect()
    }

    pub fn number(&self) -> u64 {
        self.checkpoint.number
    }

    /// The checkpoint that the part in `upper` had then. It is 0 if that part has since been removed, and made anew.
    pub fn number_in(&self, area: Area, upper: &Path) -> Result<u64> {
        let Some(&number) = self.note.outside.get(&area) else {
            return Ok(if area == Area::Tree { self.number() } else { 0 });
        };
        let is_it = |own: &Checkpoint| own.number == number && own.time <= self.checkpoint.time;
        Ok(if Checkpoint::all_in(upper)?.iter().any(is_it) { number } else { 0 })
    }

    pub fn bytes(&self) -> u64 {
        self.checkpoint.displaced_bytes + self.note.outside_bytes
    }

    fn has_changed_anything(&self) -> bool {
        !self.checkpoint.tally.is_empty()
            || self.note.outside_changes > 0
            || self.note.applied.is_some()
    }
}

pub fn find(all: &[Stored], number: u64) -> Option<&Stored> {
    Some(&all[all.binary_search_by_key(&number, Stored::number).ok()?])
}

/// The events that can be undone, and those that can be redone. The next of each is the last.
#[derive(Default)]
pub struct Stacks<'a> {
    pub done: Vec<&'a Stored>,
    /// Each event with its undo.
    pub undone: Vec<[&'a Stored; 2]>,
}

impl Stacks<'_> {
    pub fn of(all: &[Stored]) -> Stacks<'_> {
        let mut stacks = Stacks::default();
        for event in all {
            match event.note.cause {
                Cause::Undo(_) => stacks.undone.extend(stacks.done.pop().map(|done| [done, event])),
                Cause::Redo(_) => {
                    stacks.undone.pop();
                    stacks.done.push(event);
                }
                Cause::UndoApply | Cause::Forgotten | Cause::Branch { .. } => {
                    stacks = Stacks::default()
                }
                Cause::Refresh => {}
                _ if !event.has_changed_anything() => {}
                _ => {
                    stacks.undone.clear();
                    stacks.done.push(event);
                }
            }
        }
        stacks
    }
}
