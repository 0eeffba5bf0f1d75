//! Which conflicts in `.git` mean nothing, and which must never be forced.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use lightfoot::overlay::{Apply, Change, ChangeSet, OnConflict};

use super::snapshot::{self, Files, INDEX, key};
use super::{DIRECTORY, baseline, paths, real};
use crate::review::status::file_type;

/// Objects are named by their contents, so the real one is as good. The others are only notes.
const HARMLESS: [&str; 4] =
    [".git/objects", ".git/COMMIT_EDITMSG", ".git/FETCH_HEAD", ".git/ORIG_HEAD"];

#[derive(Default)]
pub struct Rules {
    /// The refs that applying would overwrite though they have moved, and no conflict would say so.
    pub moved: BTreeSet<String>,
    resolutions: Vec<(PathBuf, OnConflict)>,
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

/// An index that was only refreshed would hide the real one from later runs, and go stale.
pub fn drop_refreshed_indexes(tree: &Path, upper: &Path, set: &ChangeSet) -> Result<()> {
    for change in set.diff()?.iter().filter(|change| is_index(change.path())) {
        let is_as_it_began = || -> Result<bool> {
            let Some(after) = change.after().filter(|_| change.path() == Path::new(INDEX)) else {
                return Ok(false);
            };
            let began = baseline::load(tree, upper, &Default::default())?.remove(INDEX);
            Ok(began.is_some() && began == real::staged(tree, &snapshot::read(after)?))
        };
        if change.renamed_from().is_none() && (stages_the_same(tree, change) || is_as_it_began()?) {
            // In a git directory that was replaced whole, it stays.
            let _ = set.revert(change.path());
        }
    }
    Ok(())
}

impl Rules {
    /// `changes` has one for each file.
    pub fn new(tree: &Path, upper: &Path, changes: &[Change]) -> Result<Rules> {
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
                (path.starts_with(".git/refs") || path.starts_with(".git/logs"))
                    .then_some(OnConflict::KeepLower)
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
        Ok(Rules { moved, resolutions })
    }

    pub fn add_to(&self, options: Apply) -> Apply {
        self.resolutions
            .iter()
            .fold(options, |options, (path, how)| options.on_conflict(path, *how))
    }

    /// Whether a conflict there means that a ref has moved.
    pub fn forbids(&self, path: &Path) -> bool {
        self.resolutions.iter().any(|(own, how)| *how == OnConflict::Stop && own == path)
    }
}
