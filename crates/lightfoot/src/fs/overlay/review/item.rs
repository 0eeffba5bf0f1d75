//! One name at which an overlay and its lower tree differ. It is small and holds no handle, as there
//! may be millions.

use super::judge::ConflictKind;
use super::paths::PathId;
use crate::fs::disk::Properties;
use crate::fs::overlay::store::Ino;
use crate::types::{FileType, Timestamp};

pub(super) struct DiffItem {
    pub(super) path: PathId,
    /// The same name in the lower tree. It differs from `path` in a directory that is renamed whole.
    pub(super) old_path: PathId,
    /// Whether the lower tree has the directory that this name is in.
    pub(super) has_old_dir: bool,
    /// `new` is not in the directory that it came from, though this one may have the path which that had.
    pub(super) is_in_another_dir: bool,
    pub(super) old: Option<LowerSide>,
    pub(super) new: Option<MergedSide>,
    pub(super) conflict: Option<ConflictKind>,
    /// If `old` is not what the program changed: the digest and mode of that, where they are known.
    pub(super) base: Option<Box<(u64, u32)>>,
    /// The program has written the same bytes again, so the user's edit is all that has happened.
    pub(super) is_moot: bool,
    /// The lower tree has come to be like `new` by itself.
    pub(super) is_done: bool,
    /// `new` replaces an edit that the user made after the program had first read the file.
    pub(super) overwrites_edit: bool,
    /// Something was moved here, and has since gone along with its original.
    pub(super) has_vanished: bool,
}

/// What the lower tree has.
#[derive(Clone, Copy)]
pub(super) struct LowerSide {
    pub(super) ino: Ino,
    pub(super) file_type: FileType,
    pub(super) mode: u32,
    pub(super) size: u64,
    /// As in its stamp.
    pub(super) fields: u64,
    /// It is a directory that is renamed whole, so it only leaves this name.
    pub(super) is_renamed: bool,
    /// It is a directory that has appeared where the overlay has put one too.
    pub(super) is_merged: bool,
}

/// What the overlay shows.
pub(super) struct MergedSide {
    pub(super) ino: Ino,
    pub(super) file_type: FileType,
    pub(super) mode: u32,
    pub(super) size: u64,
    /// The space that a copy takes.
    pub(super) bytes: u64,
    pub(super) modified: Timestamp,
    /// Where in the lower tree it came from.
    pub(super) source: Option<PathId>,
    /// What is at `source` shows through it.
    pub(super) has_original: bool,
    pub(super) original_has_links: bool,
    /// How it differs from that, if it does.
    pub(super) differences: Option<Box<Properties>>,
    /// It is a directory that comes whole from `source`.
    pub(super) is_renamed: bool,
    /// It is another directory than the old one, with the same attributes.
    pub(super) is_remade_alike: bool,
}

impl DiffItem {
    /// Whether `new` is `old` itself, with no more than its attributes changed.
    pub(super) fn is_in_place(&self) -> bool {
        self.old.is_some()
            && self
                .new
                .as_ref()
                .is_some_and(|new| new.has_original && new.source == Some(self.old_path))
    }

    pub(super) fn source(&self) -> Option<PathId> {
        self.new.as_ref()?.source
    }

    /// Its source, if that is another name.
    pub(super) fn moved_from(&self) -> Option<PathId> {
        self.source().filter(|&source| source != self.old_path || self.is_in_another_dir)
    }

    pub(super) fn is_merged(&self) -> bool {
        self.old.is_some_and(|old| old.is_merged)
    }

    pub(super) fn was_dir(&self) -> bool {
        self.old.is_some_and(|old| old.file_type.is_dir())
    }

    pub(super) fn is_dir(&self) -> bool {
        self.new.as_ref().is_some_and(|new| new.file_type.is_dir())
    }
}
