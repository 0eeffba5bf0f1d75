//! Which conflicts in `.git` mean nothing, and which must never be forced.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use lightfoot::overlay::{Apply, Change, ChangeKind, ChangeSet, OnConflict};

use super::snapshot::{self, Files, INDEX, key};
use super::{DIRECTORY, baseline, real};
use crate::review::change::{file_type, paths};

/// Objects are named by their contents, so the real one is as good. Each ref has a rule of its own, which
/// leaves their directories. The others are only notes.
const HARMLESS: [&str; 6] = [
    ".git/objects",
    ".git/refs",
    ".git/logs",
    ".git/COMMIT_EDITMSG",
    ".git/FETCH_HEAD",
    ".git/ORIG_HEAD",
];

/// This reflog is no note: it alone leads to all stashes but the last.
const STASHES: &str = ".git/logs/refs/stash";

#[derive(Default)]
pub struct Rules {
    /// The refs that applying would overwrite though they have moved, and no conflict would say so.
    pub moved: BTreeSet<String>,
    resolutions: Vec<(PathBuf, OnConflict)>,
    /// Stores of objects. What a guest has pruned, a ref that it never saw may need.
    spared: BTreeSet<PathBuf>,
}

/// Of any repository in the tree.
fn is_in_git(path: &Path) -> bool {
    path.iter().any(|name| name == DIRECTORY)
}

/// Other programs keep files in a git directory too, and those may have any name.
fn is_git_s_lock(path: &Path) -> bool {
    let within = path.iter().rev().take_while(|&name| name != DIRECTORY);
    let names: Vec<_> = within.map(|name| name.to_str().unwrap_or_default()).collect();
    let is_its_place = match names[..] {
        [_] | [.., "refs" | "logs" | "reftable" | "objects"] => true,
        [last, .., "modules" | "worktrees"] => {
            ["index.lock", "HEAD.lock"].contains(&last) || names.contains(&"refs")
        }
        _ => false,
    };
    is_in_git(path)
        && is_its_place
        && (path.extension().is_some_and(|end| end == "lock") || path.ends_with("gc.pid"))
}

/// The git directory in whose `part` the path lies.
fn owner<'a>(path: &'a Path, part: &str) -> Option<&'a Path> {
    let is_part = |dir: &&Path| dir.ends_with(part) && dir.parent().is_some_and(is_in_git);
    path.ancestors().filter(is_part).last()?.parent()
}

fn stores(changes: &[Change]) -> BTreeSet<PathBuf> {
    let heads = changes.iter().filter(|change| change.after().is_none()).map(Change::path);
    let gone: HashSet<_> = heads.chain(changes.iter().filter_map(Change::renamed_from)).collect();
    let in_stores =
        changes.iter().flat_map(paths).filter(|path| !path.iter().any(|name| name == "refs"));
    let gits = in_stores.filter_map(|path| owner(path, "objects"));
    gits.filter(|git| {
        !git.ancestors().any(|dir| is_in_git(dir) && gone.contains(&*dir.join("HEAD")))
    })
    .map(|git| git.join("objects"))
    .collect()
}

/// A submodule or a nested repository has no baseline, so there any packing of refs counts as a move.
fn may_have_moved(tree: &Path, upper: &Path, path: &Path) -> bool {
    let git = owner(path, "refs").filter(|&git| git != Path::new(DIRECTORY) && holds_refs(path));
    git.is_some_and(|git| baseline::is_newer(&tree.join(git).join("packed-refs"), upper))
}

/// A submodule's and a linked worktree's too.
fn holds_refs(path: &Path) -> bool {
    let has = |wanted: &str| path.iter().any(|name| name == wanted);
    let is_reflog = path.iter().take_while(|&name| name != "refs").any(|name| name == "logs");
    let is_packed = path.ends_with("packed-refs") && path != Path::new(snapshot::PACKED_REFS);
    !is_reflog && (has("refs") || has("reftable") || path.ends_with("HEAD") || is_packed)
}

fn is_index(path: &Path) -> bool {
    path.starts_with(DIRECTORY)
        && path.ends_with("index")
        && !path.iter().any(|name| name == "refs")
}

/// Whether both sides of the change are indexes that stage the same.
fn stages_the_same(tree: &Path, change: &Change) -> bool {
    let staged = |side| real::staged(tree, &snapshot::read(side).ok()?);
    let sides = change.before().zip(change.after()).filter(|_| is_index(change.path()));
    sides.is_some_and(|(before, after)| {
        staged(before).is_some_and(|before| Some(before) == staged(after))
    })
}

/// An index that was only refreshed would hide the real one from later runs, and go stale. The lock of
/// a git that was killed would block the real one.
pub fn drop_leftovers(tree: &Path, upper: &Path, set: &ChangeSet) -> Result<()> {
    let is_lock = |change: &Change| {
        let path = change.path();
        change.kind() == ChangeKind::Added && file_type(change).is_file() && is_git_s_lock(path)
    };
    for change in set.diff()?.iter().filter(|change| is_index(change.path()) || is_lock(change)) {
        let is_as_it_began = || -> Result<bool> {
            let Some(after) = change.after().filter(|_| change.path() == Path::new(INDEX)) else {
                return Ok(false);
            };
            let began = baseline::load(tree, upper, &Default::default())?.remove(INDEX);
            Ok(began.is_some() && began == real::staged(tree, &snapshot::read(after)?))
        };
        if is_lock(change)
            || change.renamed_from().is_none()
                && (stages_the_same(tree, change) || is_as_it_began()?)
        {
            // In a git directory that was replaced whole, it stays.
            let _ = set.revert(change.path());
        }
    }
    Ok(())
}

impl Rules {
    /// `changes` has one for each file.
    pub fn new(tree: &Path, upper: &Path, changes: &[Change]) -> Result<Rules> {
        let mut rules = Rules::of_the_top(tree, upper, changes)?;
        let files = changes.iter().filter(|change| !file_type(change).is_dir());
        for path in files.flat_map(paths).filter(|path| is_in_git(path)) {
            rules.moved.extend(may_have_moved(tree, upper, path).then(|| key(path)));
            let within: PathBuf = path.iter().skip_while(|&name| name != DIRECTORY).collect();
            if !path.starts_with(DIRECTORY)
                && (holds_refs(&within) || path.ends_with("packed-refs"))
            {
                rules.resolutions.push((path.to_owned(), OnConflict::Stop));
            }
        }
        Ok(Rules { spared: stores(changes), ..rules })
    }

    fn of_the_top(tree: &Path, upper: &Path, changes: &[Change]) -> Result<Rules> {
        let own: Vec<_> = changes
            .iter()
            .filter(|change| paths(change).any(|path| path.starts_with(DIRECTORY)))
            .cloned()
            .collect();
        let Some(files) = Files::real(tree).filter(|_| !own.is_empty()) else {
            return Ok(Rules::default());
        };
        let (now, shown) = (files.snapshot(tree), files.after(&own)?.snapshot(tree));
        let began = baseline::load(tree, upper, &now)?;
        let has_moved = |name: &str| now.get(name) != began.get(name);
        // Where the guest changed a ref's file, that has a conflict unless the guest saw its value.
        let (loose, changed) =
            (files.loose_refs(), own.iter().flat_map(paths).map(key).collect::<HashSet<_>>());
        let is_judged =
            |name: &str| name == INDEX || loose.contains_key(name) && changed.contains(name);
        let is_lost = |name: &&String| {
            !is_judged(name) && has_moved(name) && shown.get(*name) != now.get(*name)
        };
        let moved = now.keys().chain(shown.keys()).filter(is_lost).cloned().collect();

        let mut resolutions = HARMLESS.map(|path| (path.into(), OnConflict::KeepLower)).to_vec();
        for (change, path) in
            own.iter().flat_map(|change| paths(change).map(move |path| (change, path)))
        {
            let name = key(path);
            let resolution = if !path.starts_with(DIRECTORY) {
                None
            } else if file_type(change).is_dir() {
                loose.contains_key(&name).then_some(OnConflict::Stop)
            } else if path == Path::new(STASHES) {
                Some(OnConflict::Stop)
            } else if holds_refs(path) {
                let was_only_packed =
                    now.contains_key(&name) && !loose.contains_key(&name) && !has_moved(&name);
                Some(if was_only_packed { OnConflict::Overwrite } else { OnConflict::Stop })
            } else if name == INDEX && shown.get(INDEX) == began.get(INDEX)
                || stages_the_same(tree, change)
            {
                Some(OnConflict::KeepLower)
            } else {
                (name == INDEX && !has_moved(INDEX)).then_some(OnConflict::Overwrite)
            };
            resolutions.extend(resolution.map(|resolution| (path.to_owned(), resolution)));
        }
        Ok(Rules { moved, resolutions, ..Rules::default() })
    }

    pub fn add_to(&self, options: Apply) -> Apply {
        let options = self.spared.iter().fold(options, Apply::spare);
        self.resolutions
            .iter()
            .fold(options, |options, (path, how)| options.on_conflict(path, *how))
    }

    /// Whether a conflict there means that a ref has moved.
    pub fn forbids(&self, path: &Path) -> bool {
        self.resolutions.iter().any(|(own, how)| *how == OnConflict::Stop && own == path)
    }
}
