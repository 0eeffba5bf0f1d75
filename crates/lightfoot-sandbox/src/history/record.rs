//! Adding to the history of a locked set, going back in it, and dropping its oldest events.
//!
//! The other parts get their checkpoints first, and the tree's names those. So an event is either stored whole or not
//! at all, and [`catch_up`] stores what a killed process has not.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use lightfoot::overlay::Checkpoint;
use serde::{Deserialize, Serialize};

use super::branch;
use super::notes::{self, ApplyTimes, Cause, FORMAT, Note, Stacks, Stored};
use crate::apply::StoredOptions;
use crate::error::ensure_input;
use crate::listing::entries;
use crate::parts::{Area, Part};
use crate::{git, state};

/// The directory, in a part's, that has git's baseline as it was at each checkpoint.
pub const BASELINES: &str = "baselines";
/// The file that says which checkpoint the set is going back to, until all parts have.
pub const RESTORING: &str = "restoring";
const DAY: i64 = 24 * 60 * 60;
/// Events are dropped once they are older, or displace more, than the first pair. The second is what is then kept, so
/// that this is rare.
const LIMITS: [(i64, u64); 2] = [(37 * DAY, 5 << 30), (30 * DAY, 4 << 30)];

pub fn baseline_at(upper: &Path, number: u64) -> PathBuf {
    upper.join(BASELINES).join(number.to_string())
}

fn checkpoint(part: &Part, note: &[u8]) -> Result<Checkpoint> {
    let next = part.set.last_checkpoint().map_or(1, |last| last.number + 1);
    git::copy_baseline(&git::baseline_in(&part.upper), &baseline_at(&part.upper, next))?;
    Ok(part.set.checkpoint(note)?)
}

pub fn has_unrecorded(parts: &[Part]) -> Result<bool> {
    parts.iter().try_fold(false, |has, part| Ok(has | !part.set.since_checkpoint()?.is_empty()))
}

/// `parts` start with the tree's. Any that is missing is taken to be as it was.
pub fn record(
    parts: &[Part],
    cause: Cause,
    applied: Option<(ApplyTimes, Option<StoredOptions>)>,
) -> Result<Stored> {
    let last = parts[0].set.last_checkpoint().map(Stored::of).transpose()?;
    let outside = last.map(|last| last.note.outside).unwrap_or_default();
    let mut note = Note { format: FORMAT, cause, outside, applied, ..Note::default() };
    for part in &parts[1..] {
        if !part.set.since_checkpoint()?.is_empty() {
            let Checkpoint { tally, displaced_bytes, .. } = checkpoint(part, b"")?;
            note.outside_changes += tally.added + tally.changed + tally.removed;
            note.outside_bytes += displaced_bytes;
        }
        note.outside.insert(part.area, part.set.last_checkpoint().map_or(0, |last| last.number));
    }
    Ok(Stored { checkpoint: checkpoint(&parts[0], &serde_json::to_vec(&note)?)?, note })
}

/// The time of each part's last apply.
pub fn apply_times<'a>(parts: impl IntoIterator<Item = &'a Part>) -> ApplyTimes {
    let time = |part: &Part| {
        part.set.last_apply()?.time.map(|time| (part.area, (time.seconds(), time.nanoseconds())))
    };
    parts.into_iter().filter_map(time).collect()
}

/// Finishes going back, and stores whatever has happened since the last event. It does nothing while an apply is unfinished.
pub fn catch_up(parts: &[Part]) -> Result<()> {
    if parts.iter().any(Part::is_interrupted) {
        return Ok(());
    }
    finish_restoring(parts)?;
    if !has_unrecorded(parts)? {
        return Ok(());
    }
    let (all, mut times) = (Stored::all_in(&parts[0].upper)?, apply_times(parts));
    let last_apply =
        Stacks::of(&all).done.pop().filter(|last| last.checkpoint.time.seconds() > now() - 7 * DAY);
    if let Some((last, (applied, _))) =
        last_apply.and_then(|last| Some((last, last.note.applied.as_ref()?)))
    {
        // An undo of that apply was killed, if the overlays no longer have it, nor any later one.
        let gone = applied.iter().filter(|(area, time)| times.get(area) < Some(time)).count();
        match gone {
            0 => {}
            _ if gone < applied.len() => return Ok(()),
            _ => return record(parts, Cause::Undo(last.number()), None).map(drop),
        }
    }
    let since =
        all.last().map(|last| (last.checkpoint.time.seconds(), last.checkpoint.time.nanoseconds()));
    let is_known = |area: &Area, time: &_| {
        all.iter()
            .filter_map(|event| event.note.applied.as_ref())
            .any(|applied| applied.0.get(area) == Some(time))
    };
    times.retain(|area, time| since.is_some_and(|since| *time >= since) && !is_known(area, time));
    match times.is_empty() {
        true if state::is_idle(&parts[0].upper) => record(parts, Cause::Refresh, None),
        true => record(parts, Cause::Unrecorded, None),
        false => record(parts, Cause::Apply, Some((times, None))),
    }
    .map(drop)
}

#[derive(Serialize, Deserialize)]
struct Restoring {
    format: u32,
    to: u64,
    cause: Cause,
    /// The last event before it.
    after: u64,
}

fn last_number(parts: &[Part]) -> u64 {
    parts[0].set.last_checkpoint().map_or(0, |last| last.number)
}

/// Gives every part the changes that it had at the event `to`, and stores that as an event. The caller has caught up.
pub fn restore(parts: &[Part], to: u64, cause: Cause) -> Result<Stored> {
    let (path, restoring) = (
        parts[0].upper.join(RESTORING),
        Restoring { format: FORMAT, to, cause, after: last_number(parts) },
    );
    fs::write(&path, serde_json::to_vec(&restoring)?)
        .with_context(|| format!("cannot write {path:?}"))?;
    finish_restoring(parts)?.context("the changes have not been restored")
}

fn finish_restoring(parts: &[Part]) -> Result<Option<Stored>> {
    let path = parts[0].upper.join(RESTORING);
    let Ok(text) = fs::read(&path) else { return Ok(None) };
    let stored = serde_json::from_slice(&text).unwrap_or_default();
    notes::check_format(&stored)?;
    let due = serde_json::from_value(stored)
        .ok()
        .filter(|due: &Restoring| due.after == last_number(parts));
    let restored = due.map(|Restoring { to, cause, after, .. }| {
        let restored = set_states(parts, to).and_then(|()| record(parts, cause, None));
        restored.inspect_err(|_| drop(set_states(parts, after)))
    });
    fs::remove_file(path)?;
    restored.transpose()
}

fn set_states(parts: &[Part], number: u64) -> Result<()> {
    let all = Stored::all_in(&parts[0].upper)?;
    let event = notes::find(&all, number);
    ensure_input!(event.is_some() || number == 0, "there is no checkpoint {number}");
    state::mark_active(&parts[0].upper)?;
    state::outdate_reviews(&parts[0].upper);
    for part in parts {
        let number = event.map_or(Ok(0), |event| event.number_in(part.area, &part.upper))?;
        part.set.restore(number)?;
        // Without its own baseline, a ref that the user has moved since would look like the command's to move.
        git::copy_baseline(&baseline_at(&part.upper, number), &git::baseline_in(&part.upper))?;
    }
    Ok(())
}

fn now() -> i64 {
    lightfoot::Timestamp::from(std::time::SystemTime::now()).seconds()
}

/// Drops the oldest events if the history is over its limits. The last can always be undone.
pub fn trim(parts: &[Part]) -> Result<()> {
    let all = Stored::all_in(&parts[0].upper)?;
    let [is_due, first] = LIMITS.map(|(age, max_bytes)| {
        let mut bytes = 0;
        let fits = all.iter().rev().take_while(|event| {
            bytes += event.bytes();
            bytes <= max_bytes && event.checkpoint.time.seconds() > now() - age
        });
        all.len().saturating_sub(fits.count().max(1) + 1)
    });
    if is_due > 0 { forget(parts, Some(&all[first])) } else { Ok(()) }
}

/// Drops the events before `first_kept`, or all.
pub fn forget(parts: &[Part], first_kept: Option<&Stored>) -> Result<()> {
    branch::complete_all(parts[0].upper.parent().unwrap_or(&parts[0].upper));
    for part in parts {
        let first =
            first_kept.map_or(Ok(u64::MAX), |event| event.number_in(part.area, &part.upper))?;
        part.set.drop_checkpoints(first)?;
        let is_dropped = |path: &PathBuf| {
            path.file_name().and_then(|name| name.to_str()?.parse::<u64>().ok()) < Some(first)
        };
        entries(&part.upper.join(BASELINES))
            .filter(is_dropped)
            .for_each(|path| _ = fs::remove_file(path));
    }
    Ok(())
}
