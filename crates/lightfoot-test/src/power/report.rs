//! Saying what a power cut has lost.

use std::collections::HashMap;

use super::choice::Fate;
use super::log::{Change, Entry, Ino, Log};
use crate::quoted;

/// Further losses are only counted.
const MAX_LISTED: usize = 40;

/// The name that each file was last given.
struct Paths<'a>(HashMap<Ino, &'a Entry>);

impl Paths<'_> {
    fn of_entry(&self, entry: &Entry) -> String {
        let upwards = std::iter::successors(Some(entry), |(dir, _)| self.0.get(dir).copied());
        let mut names: Vec<_> = upwards.map(|(_, name)| &name[..]).chain([&b""[..]]).collect();
        names.reverse();
        quoted(&names.join(&b'/'))
    }

    fn of(&self, ino: Ino, log: &Log) -> String {
        let unnamed = || if ino == log.root { quoted(b"/") } else { "a file with no name".into() };
        self.0.get(&ino).map_or_else(unnamed, |entry| self.of_entry(entry))
    }

    fn describe(&self, change: &Change, log: &Log) -> String {
        let file = change.file().map(|ino| self.of(ino, log)).unwrap_or_default();
        match change {
            Change::Names(names) => match &names[..] {
                [(from, None), (to, _)] => {
                    format!("renaming {} to {}", self.of_entry(from), self.of_entry(to))
                }
                [(one, _), (other, _)] => {
                    format!("exchanging {} and {}", self.of_entry(one), self.of_entry(other))
                }
                [(entry, None)] => format!("removing {}", self.of_entry(entry)),
                _ => format!("adding the name {}", self.of_entry(&names[0].0)),
            },
            Change::Write { offset, data, .. } => {
                format!("writing {} bytes at {offset} in {file}", data.len())
            }
            Change::Resize(_, len) => format!("setting the length of {file} to {len}"),
            Change::Punch(_, range) => format!("punching bytes {range:?} out of {file}"),
            Change::Attributes(..) => format!("changing the attributes of {file}"),
            Change::Xattr(_, name, _) => format!("changing {} of {file}", quoted(name)),
            Change::Sync(..) => format!("syncing {file}"),
            Change::SyncAll => "syncing everything".into(),
        }
    }
}

/// The last step, and then a line for each one that was lost or torn. Steps are numbered from 1.
pub(super) fn losses(log: &Log, fates: &[Fate]) -> String {
    let (mut paths, mut last, mut lines, mut count) =
        (Paths(HashMap::new()), String::new(), String::new(), 0);
    for (number, (step, fate)) in (1..).zip(log.steps.iter().zip(fates)) {
        count += usize::from(*fate != Fate::Kept);
        if *fate != Fate::Kept && count <= MAX_LISTED {
            let change = paths.describe(&step.change, log);
            lines += &match fate {
                Fate::Torn { parts, has_length } => {
                    let kept: u64 = parts.iter().map(|part| part.end - part.start).sum();
                    let grows = matches!(step.change, Change::Write { grows: true, .. });
                    let length = if grows && !has_length { ", but not the new length" } else { "" };
                    format!("\n  torn: step {number}, {change}: {kept} were kept{length}")
                }
                _ => format!("\n  lost: step {number}, {change}"),
            };
        }
        if number == fates.len() {
            last = format!("\n  last: step {number}, {}", paths.describe(&step.change, log));
        }
        if let Change::Names(names) = &step.change {
            paths.0.extend(names.iter().filter_map(|(entry, ino)| Some(((*ino)?, entry))));
        }
    }
    match count {
        0 => last + "\n  nothing was lost",
        1..=MAX_LISTED => last + &lines,
        _ => format!("{last}{lines}\n  and {} more were lost or torn", count - MAX_LISTED),
    }
}
