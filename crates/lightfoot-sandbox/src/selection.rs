//! The paths to which a review or an apply is limited.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

use anyhow::Result;
use lightfoot::overlay::Change;

use crate::change::paths;
use crate::error::{Error, ErrorKind, ensure_input};

/// Paths from the tree's root. Each selects itself and everything below it.
pub struct Selection(HashSet<PathBuf>);

/// Makes a path that the caller has given relative to the tree's root.
fn relative_to(tree: &Path, given: &Path) -> Result<PathBuf> {
    ensure_input!(given.is_relative() || given.starts_with(tree), "{given:?} is not in {tree:?}");
    let path = given.strip_prefix(tree).unwrap_or(given);
    ensure_input!(!path.iter().any(|name| name == ".."), "{given:?} has a `..`");
    Ok(path.components().filter(|part| *part != Component::CurDir).collect())
}

impl Selection {
    /// If no path is given, the whole tree is selected. A path that is neither changed nor in the
    /// real tree is an error, since it is probably mistyped.
    pub fn new(given: &[PathBuf], tree: &Path, changes: &[Change]) -> Result<Selection> {
        if given.is_empty() {
            return Ok(Selection([PathBuf::new()].into()));
        }
        let mut changed = HashSet::new();
        for path in changes.iter().flat_map(paths) {
            // This stops at the first directory that is already there, as its ancestors are too.
            path.ancestors().all(|above| changed.insert(above));
        }
        let renames = changes.iter().filter(|change| change.renamed_from().is_some());
        let renamed: HashSet<_> = renames.map(Change::path).collect();
        let select = |given: &PathBuf| {
            let path = relative_to(tree, given)?;
            let is_known = changed.contains(&*path)
                || tree.join(&path).symlink_metadata().is_ok()
                || path.ancestors().any(|above| renamed.contains(above));
            if !is_known {
                let message = format!("{given:?} is neither a change nor in {tree:?}");
                return Err(Error::new(ErrorKind::UnknownPath, message).with_path(given).into());
            }
            Ok(path)
        };
        given.iter().map(select).collect::<Result<_>>().map(Selection)
    }

    pub fn paths(&self) -> &HashSet<PathBuf> {
        &self.0
    }

    /// Whether `path` is at or below a selected path.
    pub fn contains(&self, path: &Path) -> bool {
        self.0.contains(Path::new("")) || path.ancestors().any(|above| self.0.contains(above))
    }
}
