//! Conflicts: the paths at which an apply or an undo would destroy work of the user's.
//!
//! The overlay finds the conflicts between files. This type adds those that only git's rules can see.

use std::fmt;
use std::path::{Path, PathBuf};

use lightfoot::overlay;

use crate::quote::quoted_path;

/// A path at which an apply or an undo would destroy work of the user's.
/// [`Display`](fmt::Display) gives the path and the reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conflict {
    path: PathBuf,
    kind: ConflictKind,
}

/// Why a path is a [`Conflict`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConflictKind {
    /// The real file has changed since the command opened it. Force overrides this.
    Changed,
    /// The real file has been removed since the command opened it. Force overrides this.
    Removed,
    /// The real tree has gained a file where the command has added one, or in a directory that the
    /// command has removed. Force overrides this.
    Appeared,
    /// The change would overwrite a hidden path. Force does not override this.
    Hidden,
    /// This ref can only be applied as a file, and the user has moved it. Force does not override this.
    RefMoved,
    /// The refs in this git directory can only be applied as files, and the user may have moved one
    /// of them in `packed-refs`. Force does not override this.
    RefMayHaveMoved,
    /// This git directory would be removed or replaced, with all its history. Force overrides this.
    RepositoryRemoved,
    /// An undo has left this file, ref or repository, because the user has changed it since the apply
    /// or is using it.
    ChangedSinceApply,
}

impl Conflict {
    pub(crate) fn new(path: impl Into<PathBuf>, kind: ConflictKind) -> Conflict {
        Conflict { path: path.into(), kind }
    }

    /// Converts a conflict that the overlay has found at `path` in `tree`.
    pub(crate) fn of_file(tree: &Path, path: &Path, kind: overlay::ConflictKind) -> Conflict {
        let kind = match kind {
            overlay::ConflictKind::Hidden => ConflictKind::Hidden,
            overlay::ConflictKind::Appeared => ConflictKind::Appeared,
            _ if tree.join(path).symlink_metadata().is_err() => ConflictKind::Removed,
            _ => ConflictKind::Changed,
        };
        Conflict::new(path, kind)
    }

    /// The path in the real tree, from its root. It is absolute for a file outside the tree.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Why the path is a conflict.
    pub fn kind(&self) -> ConflictKind {
        self.kind
    }
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = quoted_path(&self.path);
        let reason = match self.kind {
            ConflictKind::Changed => "has changed since the program opened it",
            ConflictKind::Removed => "has been removed",
            ConflictKind::Appeared => "has appeared",
            ConflictKind::Hidden => "is hidden, or has something hidden in it",
            ConflictKind::RefMoved => "has moved",
            ConflictKind::RefMayHaveMoved => return write!(f, "a ref in {path} may have moved"),
            ConflictKind::RepositoryRemoved => {
                "is a repository, and would be removed with all its history"
            }
            ConflictKind::ChangedSinceApply => {
                "has changed since the apply or is in use, and stays"
            }
        };
        write!(f, "{path} {reason}")
    }
}
