//! Separating git directories and ignored files from the changes that a person wants to read.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use lightfoot::overlay::{Change, Version};

use super::{DIRECTORY, changes, checkout, is_in_git};
use crate::change::{file_type, paths};

/// Which part of a review a change belongs to. An apply applies all three.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Group {
    /// An ordinary file, which a person would want to look at.
    Plain,
    /// A file that git ignores and does not track, such as a build's output. The real tree's
    /// `.gitignore` files decide this, so a command cannot move its own work into this group.
    Ignored,
    /// A file in a `.git` directory.
    Git,
}

/// Changes by their [`Group`]. Each list keeps the order in which the changes were given.
#[derive(Default)]
pub struct Grouped {
    pub plain: Vec<Change>,
    pub ignored: Vec<Change>,
    /// The key is the outermost `.git` that the changes are in.
    pub git: BTreeMap<PathBuf, Vec<Change>>,
}

fn outermost_git_dir(path: &Path) -> Option<&Path> {
    let depth =
        Some(path).filter(|path| is_in_git(path))?.iter().position(|name| name == DIRECTORY)?;
    path.ancestors().nth(path.iter().count() - depth - 1)
}

impl Grouped {
    pub fn all_plain(plain: Vec<Change>) -> Grouped {
        Grouped { plain, ..Grouped::default() }
    }

    pub fn new(tree: &Path, changes: Vec<Change>) -> Grouped {
        Grouped::with_named(tree, changes, &HashSet::new())
    }

    /// As [`Grouped::new`], but the files that the user has `named` do not count as ignored.
    pub fn with_named(tree: &Path, mut plain: Vec<Change>, named: &HashSet<PathBuf>) -> Grouped {
        let asked = plain.iter().filter(|change| !change.path().starts_with(DIRECTORY));
        let mut ignored = checkout::ignored(
            tree,
            asked.flat_map(|change| paths(change).map(|path| (path, file_type(change).is_dir()))),
        );
        ignored.retain(|path| !named.contains(path));
        // `core.hooksPath` can name an ignored directory, and git would run what is put there.
        if let Some(hooks) = (!ignored.is_empty()).then(|| checkout::hooks(tree)).flatten() {
            ignored.retain(|path| !path.starts_with(&hooks));
        }
        let ignored = plain
            .extract_if(.., |change| {
                paths(change).all(|path| !ignored.is_empty() && ignored.contains(path))
            })
            .collect();
        let mut git = BTreeMap::<_, Vec<_>>::new();
        let is_git =
            |change: &mut Change| paths(change).all(|path| outermost_git_dir(path).is_some());
        for change in plain.extract_if(.., is_git) {
            let dir = outermost_git_dir(change.path()).unwrap_or(change.path());
            git.entry(dir.to_owned()).or_default().push(change);
        }
        Grouped { plain, ignored, git }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Change, Group)> {
        let groups = [(&self.plain, Group::Plain), (&self.ignored, Group::Ignored)].into_iter();
        let groups = groups.chain(self.git.values().map(|changes| (changes, Group::Git)));
        groups.flat_map(|(changes, group)| changes.iter().map(move |change| (change, group)))
    }
}

/// Whether a file can decide which programs git runs. `path` starts at the git directory.
fn is_hook_or_config(path: &Path) -> bool {
    let is_config = ["config", "config.worktree", "commondir", "attributes"]
        .iter()
        .any(|name| path.ends_with(name));
    (is_config || path.iter().any(|name| name == "hooks") || path == Path::new(""))
        && !path.starts_with("refs")
        && !path.starts_with("logs")
        && path.extension().is_none_or(|end| end != "sample")
}

fn is_rewritten_unchanged(change: &Change) -> bool {
    let state =
        |file: &Version| Some((file.file_type(), file.permissions(), changes::read(file).ok()?));
    change.renamed_from().is_none()
        && !change.changes_acl()
        && change
            .before()
            .and_then(state)
            .is_some_and(|before| Some(before) == change.after().and_then(state))
}

/// The paths among `changes`, which are in the git directory `dir`, that can make git run a program.
pub fn hooks_and_config<'a>(dir: &Path, changes: &'a [Change]) -> impl Iterator<Item = &'a Path> {
    changes
        .iter()
        // A directory matters only if it is renamed into place, and so brings files with it.
        .filter(|change| !file_type(change).is_dir() || change.renamed_from().is_some())
        // git writes its configuration again whenever it deletes a branch.
        .filter(|change| !change.path().ends_with("config") || !is_rewritten_unchanged(change))
        .flat_map(paths)
        .filter(move |path| path.strip_prefix(dir).map_or(true, is_hook_or_config))
}
