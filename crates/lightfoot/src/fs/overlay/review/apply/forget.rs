//! Taking changes out of the overlay, once they are applied or when they are reverted.

use std::collections::{HashMap, HashSet};

use super::Applier;
use super::plan::{check_not_written, numbered, select};
use crate::fs::disk::{FLAGS, PROTECTING, flags_from};
use crate::fs::overlay::digest::digest;
use crate::fs::overlay::path::{error_at, tidied};
use crate::fs::overlay::review::compare::{Renames, compare};
use crate::fs::overlay::review::item::DiffItem;
use crate::fs::overlay::review::paths::{PathId, Paths, ROOT};
use crate::fs::overlay::store::{
    EntryKey, FORMER_FLAGS, Fingerprint, History, Ino, Op, Record, Settings, State, UpperEntry,
};
use crate::types::{Attributes, Errno, Error, Result};

/// The changes that leave the overlay.
#[derive(Default)]
pub(super) struct ChangeSubset {
    is_all: bool,
    /// The upper entries that leave, each with all that is below it.
    entries: Vec<EntryKey>,
    /// The new directories above those entries, each with its name, its record and the digest of
    /// its path. The apply makes them too, so their records stay and now stand for lower
    /// directories. Parents come first.
    adopted: Vec<(EntryKey, Ino, u64)>,
    /// The entries that lead from the root to those which leave, each with the record of the
    /// directory that it leads to.
    way: Vec<(EntryKey, Ino)>,
    /// For every path, whether the program's last read of the file there is to be forgotten.
    is_outdated: Vec<bool>,
}

impl ChangeSubset {
    /// `tops` are the selected paths, `needed` the new directories above them, and `items` the
    /// selected differences.
    pub(super) fn new<'a>(
        state: &State,
        paths: &Paths,
        tops: &[PathId],
        needed: &[PathId],
        items: impl Iterator<Item = &'a DiffItem>,
    ) -> ChangeSubset {
        // A directory that was removed is still found as the origin of its whiteout.
        let dirs = paths.derive(Some(state.root()), |dir, path| {
            let entry = state.entry(dir?, paths.name(path))?;
            let is_dir = |ino: &Ino| state[*ino].attributes.file_type.is_dir();
            entry.node.map(|node| node.0).filter(is_dir).or(entry.origin.filter(is_dir))
        });
        let place = |path: PathId| {
            let (dir, name) = (dirs[paths.parent(path) as usize]?, paths.name(path));
            state.entry(dir, name).map(|_| (dir, name.to_vec()))
        };
        let dir = |path: PathId| place(path).zip(dirs[path as usize]);
        let hashes = paths.derive(0, |hash, path| digest(hash, paths.name(path)));
        let above =
            paths.above(tops.iter().copied().filter(|&top| top != ROOT && place(top).is_some()));
        // The apply links to these files, which changes their change times. That must not look like
        // an edit later.
        let changed = items.filter(|item| !item.is_dir() || !item.is_in_place());
        ChangeSubset {
            is_all: tops.contains(&ROOT),
            entries: tops
                .iter()
                .filter(|&&top| top != ROOT)
                .filter_map(|&top| place(top))
                .collect(),
            adopted: needed
                .iter()
                .filter_map(|&path| {
                    dir(path).map(|(place, ino)| (place, ino, hashes[path as usize]))
                })
                .collect(),
            way: (1..paths.count() as PathId)
                .filter(|&path| above[path as usize])
                .filter_map(dir)
                .collect(),
            is_outdated: paths.within(
                changed
                    .flat_map(|item| [item.path, item.old_path].into_iter().chain(item.source())),
            ),
        }
    }

    /// The operations that take these changes out of `state`.
    fn ops(&self, state: &State) -> Vec<Op> {
        let (root, mut ops) = (state.root(), Vec::new());
        for ((dir, name), ino, path_hash) in &self.adopted {
            let record = Record {
                origin: Some((*dir, name.clone())),
                own: 0,
                path_hash: *path_hash,
                ..Record::clone(&state[*ino])
            };
            ops.extend(state.xattrs(*ino).map(|(name, _)| Op::Xattr(*ino, name.clone(), None)));
            // The program has set these flags, and its other changes in the directory still have to get past them.
            let flags =
                state.xattr(*ino, FLAGS).filter(|flags| flags_from(flags).intersects(PROTECTING));
            ops.extend(
                flags.map(|flags| Op::Xattr(*ino, FORMER_FLAGS.to_vec(), Some(flags.clone()))),
            );
            ops.extend([
                Op::Entry(*dir, name.clone(), Some(in_place(&record))),
                Op::Record(*ino, Some(record)),
            ]);
        }
        ops.extend(self.entries.iter().map(|(dir, name)| Op::Entry(*dir, name.clone(), None)));
        if self.is_all {
            ops.extend(state.xattrs(root).map(|(name, _)| Op::Xattr(root, name.clone(), None)));
            ops.extend([
                Op::Clear(root),
                Op::Record(root, Some(Record { own: 0, ..Record::clone(&state[root]) })),
            ]);
        }
        ops.push(Op::Prune);
        ops
    }

    /// These changes as a state of their own, which is stored for an undo.
    pub(super) fn part<'a>(&'a self, state: &'a State) -> AppliedChanges<'a> {
        let entry = |(dir, name): &EntryKey| {
            state.entry(*dir, name).into_iter().flat_map(UpperEntry::records)
        };
        let mut pending: Vec<_> = self
            .entries
            .iter()
            .flat_map(entry)
            .chain(self.is_all.then_some(state.root()))
            .collect();
        pending.extend(
            self.adopted
                .iter()
                .flat_map(|(place, ino, _)| entry(place).filter(move |other| other != ino)),
        );
        let mut whole = HashSet::new();
        while let Some(ino) = pending.pop() {
            if whole.insert(ino) {
                pending.extend(state.entries(ino).flat_map(|entry| entry.1.records()));
            }
        }
        let mut above: HashMap<_, _> =
            self.way.iter().map(|(place, ino)| (*ino, Some(place))).collect();
        above.extend((!self.is_all).then_some((state.root(), None)));
        for mut at in whole.iter().copied() {
            while let Some((dir, _)) = state[at]
                .origin
                .as_ref()
                .filter(|origin| !whole.contains(&origin.0) && !above.contains_key(&origin.0))
            {
                above.insert(*dir, state[*dir].origin.as_ref());
                at = *dir;
            }
        }
        AppliedChanges { subset: self, state, whole, above }
    }
}

/// The upper entry of a recorded directory that is still at its origin.
fn in_place(dir: &Record) -> UpperEntry {
    let Attributes { ino, file_type, .. } = dir.attributes;
    UpperEntry {
        node: Some((ino, file_type)),
        was: Some(Fingerprint::bare(&dir.attributes)),
        origin: Some(ino),
    }
}

/// The part of a state that leaves the overlay in an apply.
pub(super) struct AppliedChanges<'a> {
    subset: &'a ChangeSubset,
    state: &'a State,
    /// The records that leave with all their entries and extended attributes.
    whole: HashSet<Ino>,
    /// The directories that only lead to those records, each with its name.
    above: HashMap<Ino, Option<&'a EntryKey>>,
}

impl AppliedChanges<'_> {
    /// The operations that build this part from nothing.
    pub(super) fn ops(&self) -> impl Iterator<Item = Op> {
        let AppliedChanges { subset, state, whole, above } = self;
        let entry = |(dir, name): &EntryKey| {
            Op::Entry(*dir, name.clone(), state.entry(*dir, name).cloned())
        };
        // The changes to these directories themselves stay in the overlay.
        let unchanged = above.iter().flat_map(|(&ino, place)| {
            let mut record =
                Record { own: state[ino].own & Record::MERGED, ..Record::clone(&state[ino]) };
            record.attributes.nlink = record.attributes.nlink.max(1);
            let entry =
                place.map(|(dir, name)| Op::Entry(*dir, name.clone(), Some(in_place(&record))));
            entry.into_iter().chain([Op::Record(ino, Some(record))])
        });
        let adopted = subset.adopted.iter().flat_map(move |(place, ino, _)| {
            state.record_ops(*ino).filter(|op| !matches!(op, Op::Entry(..))).chain([entry(place)])
        });
        let rest = subset
            .entries
            .iter()
            .map(entry)
            .chain(whole.iter().flat_map(|&ino| state.record_ops(ino)));
        [
            Op::Settings(state.settings().clone()),
            Op::History(History { since: state.history().since, ..History::default() }),
        ]
        .into_iter()
        .chain(unchanged)
        .chain(adopted)
        .chain(rest)
    }

    /// The numbers in the names of the data files and bases that this part refers to.
    pub(super) fn stored(&self) -> impl Iterator<Item = u64> {
        self.ops().filter_map(Op::stored)
    }
}

impl Applier<'_> {
    /// Takes `subset` out of the overlay and sets the history, in one atomic change that is on
    /// storage afterwards. For an apply, this is the commit.
    pub(super) fn forget(
        &self,
        subset: &ChangeSubset,
        paths: &Paths,
        mut history: History,
    ) -> Result<()> {
        if subset.is_all {
            history.since = History::now();
        }
        let mut ops = subset.ops(&self.store.state());
        ops.extend([Op::Plan(None), Op::History(history)]);
        self.store.commit_now(ops)?;
        let hashes = paths.derive(0, |hash, path| digest(hash, paths.name(path)));
        let outdated: HashSet<_> = hashes
            .into_iter()
            .zip(&subset.is_outdated)
            .filter(|path| *path.1)
            .map(|path| path.0)
            .collect();
        self.store.forget_reads(|key, opened| {
            outdated.contains(&key) || subset.is_outdated[paths.nearest(&opened.path) as usize]
        });
        Ok(())
    }

    /// Drops every change and every pattern.
    pub(crate) fn reset(&self) -> Result<()> {
        let (settings, history) = self.fs.view(|view| {
            view.state()
                .check_settled()
                .map(|()| (view.state().settings().clone(), view.state().history().clone()))
        })?;
        if !self.fs.writers().is_empty() {
            return Err(Error::with_reason(
                Errno::EBUSY,
                "a file of the overlay is open for writing",
            ));
        }
        self.store.mark_reads_before_reset();
        let mut ops =
            ChangeSubset { is_all: true, ..ChangeSubset::default() }.ops(&self.store.state());
        ops.extend([
            Op::Settings(Settings { patterns: Vec::new(), ..settings }),
            Op::History(History { since: History::now(), ..history }),
        ]);
        self.store.commit_now(ops).map(|()| self.clean_up())
    }

    /// Drops the changes at and below `path`, with those that are tied to them.
    pub(crate) fn revert(&self, path: &[u8]) -> Result<()> {
        let (state, mut paths) = (self.store.state(), Paths::new());
        state.check_settled()?;
        let view = self.fs.view_of(&state);
        // Everything can be dropped without a look at the lower tree.
        let subset = if tidied(path).is_empty() && self.fs.writers().is_empty() {
            ChangeSubset { is_all: true, is_outdated: vec![true], ..ChangeSubset::default() }
        } else {
            let comparison = compare(view, Renames::WholeExcept(&HashSet::new()), &mut paths)?;
            let asked = numbered(&mut paths, &[path.to_vec()])?;
            let selection = select(&comparison, &paths, &asked, &[])?;
            let above = paths.above(selection.tops.iter().copied());
            if let Some(dir) =
                comparison.items.iter().find(|item| above[item.path as usize] && !item.is_dir())
            {
                let reason = Error::with_reason(Errno::EINVAL, "it was removed");
                return Err(error_at(
                    "cannot revert only a part of",
                    &paths.bytes(dir.path),
                    reason,
                ));
            }
            let selected = comparison.items.iter().filter(|item| selection.has(item.path));
            check_not_written(view, &paths, selected.clone())?;
            ChangeSubset::new(&state, &paths, &selection.tops, &[], selected)
        };
        let history = state.history().clone();
        drop(state);
        self.forget(&subset, &paths, history).map(|()| self.clean_up())
    }
}
