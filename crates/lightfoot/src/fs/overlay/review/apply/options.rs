//! What a caller asks of an apply or an undo, and what it is told.

use std::path::PathBuf;

use crate::fs::overlay::path::tidied;
use crate::fs::overlay::review::diff::Change;
use crate::fs::overlay::review::judge::Conflict;
use crate::fs::overlay::store::{Wire, enums, structs};
use crate::types::{AsBytes, Timestamp};

/// What [`ChangeSet::apply`](crate::overlay::ChangeSet::apply) is to do.
#[derive(Clone, Debug, Default)]
pub struct Apply {
    pub(super) force: bool,
    pub(super) dry_run: bool,
    pub(super) paths: Vec<Vec<u8>>,
    pub(super) excepted: Vec<Vec<u8>>,
    pub(super) spared: Vec<Vec<u8>>,
    pub(super) omitted: Vec<Vec<u8>>,
    pub(super) resolutions: Vec<(Vec<u8>, OnConflict)>,
    pub(super) merges: Vec<Merge>,
    pub(super) undo_limit: Option<u64>,
    pub(super) note: Vec<u8>,
}

/// Contents that settle a conflict, given by [`Apply::resolve`].
#[derive(Clone, Debug)]
pub(super) struct Merge {
    pub(super) path: Vec<u8>,
    /// The `fields` of the fingerprint of the lower file that was merged. The merge holds only
    /// while that file is unchanged.
    pub(super) fields: u64,
    pub(super) mode: u32,
    pub(super) contents: Vec<u8>,
}

/// What becomes of a conflict, with force or without. A [hidden](crate::overlay::ConflictKind::Hidden) one
/// always stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnConflict {
    /// Nothing is applied.
    Stop,
    /// The lower tree stays as it is there, and the overlay's change is dropped. It stays a conflict
    /// at the new name of a rename, and between a file and a directory.
    KeepLower,
    /// The change is applied, and what it overwrites is not saved.
    Overwrite,
}

structs! {
    Apply { force, paths, excepted, spared, omitted, resolutions, merges, undo_limit, note; Apply::new() }
    Merge { path, fields, mode, contents }
}

enums! { OnConflict { 1 Stop, 2 KeepLower, 3 Overwrite, } }

impl Apply {
    /// Everything, unless there is a conflict.
    pub fn new() -> Apply {
        Apply::default()
    }

    /// Goes ahead in spite of conflicts, but for [hidden](crate::overlay::ConflictKind::Hidden) ones, and
    /// saves what that overwrites.
    pub fn force(self, force: bool) -> Apply {
        Apply { force, ..self }
    }

    /// Finds conflicts and obstacles, and gives the result that an apply would, but changes nothing.
    pub fn dry_run(self, dry_run: bool) -> Apply {
        Apply { dry_run, ..self }
    }

    pub(crate) fn is_dry_run(&self) -> bool {
        self.dry_run
    }

    /// Only the changes at or below this path, and any others that are given. The other end of a
    /// rename comes along, as do a file's other names and the new directories above it.
    pub fn path(mut self, path: impl AsBytes) -> Apply {
        self.paths.push(path.as_path_bytes().to_vec());
        self
    }

    /// Leaves the changes at and below this path in the overlay. It is EINVAL if one of them would
    /// have to come along with another.
    pub fn except(mut self, path: impl AsBytes) -> Apply {
        self.excepted.push(path.as_path_bytes().to_vec());
        self
    }

    /// Removes nothing at or below this path. The overlay's removals there are dropped, but for
    /// those in a directory whose name something else is to take. What it adds there stays, even if the
    /// apply fails or is undone.
    pub fn spare(mut self, path: impl AsBytes) -> Apply {
        self.spared.push(tidied(path.as_path_bytes()));
        self
    }

    /// Drops the changes at and below this path without writing them, for a caller that carries them
    /// over in its own way. An undo brings them back. It is EINVAL if something was moved there.
    pub fn omit(mut self, path: impl AsBytes) -> Apply {
        self.omitted.push(tidied(path.as_path_bytes()));
        self
    }

    /// Settles the conflicts at and below this path, but where a longer one says otherwise.
    pub fn on_conflict(mut self, path: impl AsBytes, resolution: OnConflict) -> Apply {
        self.resolutions.push((tidied(path.as_path_bytes()), resolution));
        self
    }

    /// Settles the conflict of a regular file with `contents`, such as a three-way merge of
    /// [`Change::base`] with both sides. If the lower file changes once more, it is a conflict again.
    pub fn resolve(mut self, change: &Change, contents: impl Into<Vec<u8>>) -> Apply {
        let (path, contents) = (change.path().as_path_bytes().to_vec(), contents.into());
        self.merges.extend(change.merged_as().map(|(fields, mode)| Merge {
            path,
            fields,
            mode,
            contents,
        }));
        self
    }

    /// The most space that is held so that this apply and earlier ones can be undone. It is 1 GiB by
    /// default, or the overlay's own limit if that is less. With 0, none can be.
    pub fn undo_limit(self, bytes: u64) -> Apply {
        Apply { undo_limit: Some(bytes), ..self }
    }

    /// Stores bytes of the caller's with the apply. [`Progress`] and [`LastApply`] give them back.
    pub fn note(self, note: impl Into<Vec<u8>>) -> Apply {
        Apply { note: note.into(), ..self }
    }
}

/// How an apply ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "conflicts mean that nothing was applied"]
#[non_exhaustive]
pub enum Applied {
    /// The changes are in the lower tree, and have left the overlay.
    #[non_exhaustive]
    Done {
        /// How many names were added, changed or removed.
        names: u64,
        /// The new directories of the lower tree that have what was overwritten in spite of a conflict.
        saved: Vec<PathBuf>,
        /// False if what it replaced or removed could not be kept.
        can_undo: bool,
    },
    /// Nothing was changed.
    Conflicts(Vec<Conflict>),
}

/// How far an apply has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// A share of `total`, in no particular unit.
    pub done: u64,
    /// See `done`.
    pub total: u64,
    /// This is the last call. The lower tree has every change, on storage, and an error still takes
    /// them back: so the caller can add a step of its own here.
    pub is_finishing: bool,
    /// See [`Apply::note`]. It is that of the interrupted apply while that is being finished.
    pub note: &'a [u8],
}

/// The apply that [`ChangeSet::undo`](crate::overlay::ChangeSet::undo) would take back.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LastApply {
    /// When it ended; `None` if it has not.
    pub time: Option<Timestamp>,
    /// The lower tree is half-way through it, or through its undoing.
    pub is_interrupted: bool,
    /// See [`Apply::note`].
    pub note: Vec<u8>,
}

/// What [`ChangeSet::undo`](crate::overlay::ChangeSet::undo) is to do.
#[derive(Clone, Debug, Default)]
pub struct Undo {
    pub(super) force: bool,
    pub(super) spared: Vec<Vec<u8>>,
    pub(super) overwritten: Vec<Vec<u8>>,
}

impl Undo {
    /// Everything but the files that have been edited since.
    pub fn new() -> Undo {
        Undo::default()
    }

    /// Saves the files that have been edited since, and takes them back too. A path that cannot be
    /// put back is then a conflict, not an error.
    pub fn force(self, force: bool) -> Undo {
        Undo { force, ..self }
    }

    /// Leaves the files that the apply added at or below this path, and those edited there since.
    pub fn spare(mut self, path: impl AsBytes) -> Undo {
        self.spared.push(tidied(path.as_path_bytes()));
        self
    }

    /// Takes back the file at exactly this path even if it has been edited since, and does not save the edit.
    pub fn overwrite(mut self, path: impl AsBytes) -> Undo {
        self.overwritten.push(tidied(path.as_path_bytes()));
        self
    }
}

/// How an undo ended.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use = "conflicts mean that some paths were left as they are"]
#[non_exhaustive]
pub struct Undone {
    /// The paths that have changed since the apply, and stay as they are.
    pub conflicts: Vec<Conflict>,
    /// The new directories that have what was at those paths before the apply; or with force, what
    /// was there before the undo. A relative path is in the lower tree.
    pub saved: Vec<PathBuf>,
}
