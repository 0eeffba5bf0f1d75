//! Which of the selected changes are written, and what becomes of each conflict.

use std::collections::{HashMap, HashSet};

use super::select::{Selection, numbered, select};
use crate::fs::overlay::path::error_at;
use crate::fs::overlay::review::apply::options::{Apply, Merge, OnConflict};
use crate::fs::overlay::review::compare::Comparison;
use crate::fs::overlay::review::item::DiffItem;
use crate::fs::overlay::review::judge::{Conflict, ConflictKind};
use crate::fs::overlay::review::paths::{PathId, Paths, ROOT};
use crate::fs::overlay::store::Ino;
use crate::types::{Errno, Error, Result};

pub(super) struct Decision<'a> {
    pub(super) selection: Selection,
    /// The new directories above the selection, parents first.
    pub(super) needed: Vec<PathId>,
    /// One for each item of the comparison.
    pub(super) verdicts: Vec<Verdict>,
    /// For every path, whether a spared or omitted path is at, above or below it. Such a directory
    /// cannot be renamed whole.
    pub(super) is_pinned: Vec<bool>,
    pub(super) merges: HashMap<Ino, &'a Merge>,
    pub(super) conflicts: Vec<Conflict>,
    /// A conflict stops the apply.
    pub(super) is_stopped: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    /// The change stays in the overlay.
    Unselected,
    /// The change leaves the overlay, and the lower tree stays as it is.
    Dropped,
    Written,
    /// As `Written`, in spite of a conflict. A copy of the old file is saved in the tree.
    Forced,
}

impl Verdict {
    pub(super) fn is_written(self) -> bool {
        matches!(self, Verdict::Written | Verdict::Forced)
    }
}

/// Whether the change can be left out. It cannot if others depend on it: the changes in a directory
/// that replaces a file or is replaced by one, or the removal of a moved file's old name.
fn can_be_dropped(item: &DiffItem) -> bool {
    let changes_type = item.old.is_some() && item.new.is_some() && item.is_dir() != item.was_dir();
    !changes_type && item.moved_from().is_none()
}

/// The caller's merges whose lower files have not changed again, by the inode that each stands in
/// for.
fn current_merges<'a>(
    items: &[DiffItem],
    paths: &mut Paths,
    options: &'a Apply,
) -> HashMap<Ino, &'a Merge> {
    let by_path: HashMap<_, _> =
        options.merges.iter().map(|merge| (paths.add(&merge.path), merge)).collect();
    let conflicting = items.iter().filter(|item| item.conflict.is_some());
    let fields: HashSet<_> = conflicting.filter_map(|item| Some(item.old?.fields)).collect();
    let files =
        items.iter().filter_map(|item| Some((item.new.as_ref()?, *by_path.get(&item.path)?)));
    let files = files.filter(|(new, merge)| {
        new.file_type.is_file() && !new.has_original && fields.contains(&merge.fields)
    });
    files.map(|(new, merge)| (new.ino, merge)).collect()
}

pub(super) fn decide<'a>(
    comparison: &Comparison,
    paths: &mut Paths,
    options: &'a Apply,
) -> Result<Decision<'a>> {
    let items = &comparison.items;
    let asked =
        if options.paths.is_empty() { vec![ROOT] } else { numbered(paths, &options.paths)? };
    let (excepted, merges) =
        (numbered(paths, &options.excepted)?, current_merges(items, paths, options));
    let [spared, omitted] = [&options.spared, &options.omitted]
        .map(|all| Vec::from_iter(all.iter().map(|path| paths.add(path))));
    let resolutions: Vec<_> =
        options.resolutions.iter().map(|(path, how)| (paths.add(path), *how)).collect();

    let selection = select(comparison, paths, &asked, &excepted)?;
    let mut is_pinned = paths.above(spared.iter().chain(&omitted).copied());
    let (spared, omitted, resolutions) =
        (paths.within(spared), paths.within(omitted), paths.inherit(resolutions));
    (0..is_pinned.len()).for_each(|path| is_pinned[path] |= spared[path] || omitted[path]);
    let added = items.iter().filter(|item| item.new.is_some() && selection.has(item.path));
    let above = paths.above(added.map(|item| item.path));
    let is_displaced = |item: &&DiffItem| {
        item.old.is_some_and(|old| !old.is_renamed)
            && item.was_dir()
            && item.new.is_some()
            && !item.is_dir()
    };
    let displaced = paths.within(items.iter().filter(is_displaced).map(|item| item.old_path));
    let merged: HashSet<_> = merges.values().map(|merge| merge.fields).collect();

    let (mut needed, mut conflicts, mut is_stopped) = (Vec::new(), Vec::new(), false);
    let mut judge = |item: &DiffItem| {
        let (path, old_path) = (item.path as usize, item.old_path as usize);
        if !selection.has(item.path) {
            if !above[path] || !item.is_dir() || item.is_in_place() {
                return Ok(Verdict::Unselected);
            }
            needed.push(item.path);
        }
        let may_stay = item.old.is_none() || !displaced[paths.parent(item.old_path) as usize];
        if omitted[path] && item.source().is_some_and(|source| !omitted[source as usize]) {
            let reason = Error::with_reason(Errno::EINVAL, "something was moved there");
            return Err(error_at("cannot leave out", &paths.bytes(item.path), reason));
        } else if may_stay
            && (omitted[path]
                || item.is_moot
                || spared[old_path] && item.new.is_none() && !item.has_vanished)
        {
            return Ok(Verdict::Dropped);
        }
        let is_merged = item.old.is_some_and(|old| merged.contains(&old.fields));
        let Some(kind) = item.conflict.filter(|&kind| kind != ConflictKind::Changed || !is_merged)
        else {
            return Ok(Verdict::Written);
        };
        is_stopped |= match (kind, resolutions[path].or(resolutions[old_path])) {
            (ConflictKind::Hidden, _) | (_, Some(OnConflict::Stop)) => true,
            (_, Some(OnConflict::KeepLower)) if may_stay && can_be_dropped(item) => {
                return Ok(if item.is_dir() && item.old.is_none() {
                    Verdict::Written
                } else {
                    Verdict::Dropped
                });
            }
            (_, Some(OnConflict::Overwrite)) => return Ok(Verdict::Written),
            _ => !options.force,
        };
        conflicts.push(Conflict::new(
            &paths.bytes(if kind == ConflictKind::Hidden { item.path } else { item.old_path }),
            kind,
        ));
        Ok(Verdict::Forced)
    };
    let verdicts = items.iter().map(&mut judge).collect::<Result<_>>()?;
    Conflict::sort(&mut conflicts);
    Ok(Decision { selection, needed, verdicts, is_pinned, merges, conflicts, is_stopped })
}
