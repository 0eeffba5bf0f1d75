//! One name at which an overlay and its lower tree differ. It is small and holds no handle, as there
//! may be millions.

use super::{ConflictKind, PathId};
use crate::fs::overlay::properties::Properties;
use crate::fs::overlay::state::Ino;
use crate::types::{FileType, Timestamp};

pub(in crate::fs::overlay) struct DiffItem {
    pub(in crate::fs::overlay) path: PathId,
    /// The same name in the lower tree. It differs from `path` in a directory that is renamed whole.
    pub(in crate::fs::overlay) old_path: PathId,
    /// Whether the lower tree has the directory that this name is in.
    pub(in crate::fs::overlay) has_old_dir: bool,
    /// `new` is not in the directory that it came from, though this one may have the path which that had.
    pub(in crate::fs::overlay) is_in_another_dir: bool,
    pub(in crate::fs::overlay) old: Option<LowerSide>,
    pub(in crate::fs::overlay) new: Option<MergedSide>,
    pub(in crate::fs::overlay) conflict: Option<ConflictKind>,
    /// If `old` is not what the program changed: the digest and mode of that, where they are known.
    pub(in crate::fs::overlay) base: Option<Box<(u64, u32)>>,
    /// The program has written the same bytes again, so the user's edit is all that has happened.
    pub(in crate::fs::overlay) is_moot: bool,
    /// The lower tree has come to be like `new` by itself.
    pub(in crate::fs::overlay) is_done: bool,
    /// `new` replaces an edit that the user made after the program had first read the file.
    pub(in crate::fs::overlay) overwrites_edit: bool,
    /// Something was moved here, and has since gone along with its original.
    pub(in crate::fs::overlay) has_vanished: bool,
}

/// What the lower tree has.
#[derive(Clone, Copy)]
pub(in crate::fs::overlay) struct LowerSide {
    pub(in crate::fs::overlay) ino: Ino,
    pub(in crate::fs::overlay) file_type: FileType,
    pub(in crate::fs::overlay) mode: u32,
    pub(in crate::fs::overlay) size: u64,
    /// As in its stamp.
    pub(in crate::fs::overlay) fields: u64,
    /// It is a directory that is renamed whole, so it only leaves this name.
    pub(in crate::fs::overlay) is_renamed: bool,
    /// It is a directory that has appeared where the overlay has put one too.
    pub(in crate::fs::overlay) is_merged: bool,
}

/// What the overlay shows.
pub(in crate::fs::overlay) struct MergedSide {
    pub(in crate::fs::overlay) ino: Ino,
    pub(in crate::fs::overlay) file_type: FileType,
    pub(in crate::fs::overlay) mode: u32,
    pub(in crate::fs::overlay) size: u64,
    /// The space that a copy takes.
    pub(in crate::fs::overlay) bytes: u64,
    pub(in crate::fs::overlay) modified: Timestamp,
    /// Where in the lower tree it came from.
    pub(in crate::fs::overlay) source: Option<PathId>,
    /// What is at `source` shows through it.
    pub(in crate::fs::overlay) has_original: bool,
    pub(in crate::fs::overlay) original_has_links: bool,
    /// How it differs from that, if it does.
    pub(in crate::fs::overlay) differences: Option<Box<Properties>>,
    /// It is a directory that comes whole from `source`.
    pub(in crate::fs::overlay) is_renamed: bool,
    /// It is another directory than the old one, with the same attributes.
    pub(in crate::fs::overlay) is_remade_alike: bool,
}

impl DiffItem {
    /// Whether `new` is `old` itself, with no more than its attributes changed.
    pub(in crate::fs::overlay) fn is_in_place(&self) -> bool {
        self.old.is_some()
            && self
                .new
                .as_ref()
                .is_some_and(|new| new.has_original && new.source == Some(self.old_path))
    }

    pub(in crate::fs::overlay) fn source(&self) -> Option<PathId> {
        self.new.as_ref()?.source
    }

    /// Its source, if that is another name.
    pub(in crate::fs::overlay) fn moved_from(&self) -> Option<PathId> {
        self.source().filter(|&source| source != self.old_path || self.is_in_another_dir)
    }

    pub(in crate::fs::overlay) fn is_merged(&self) -> bool {
        self.old.is_some_and(|old| old.is_merged)
    }

    pub(in crate::fs::overlay) fn was_dir(&self) -> bool {
        self.old.is_some_and(|old| old.file_type.is_dir())
    }

    pub(in crate::fs::overlay) fn is_dir(&self) -> bool {
        self.new.as_ref().is_some_and(|new| new.file_type.is_dir())
    }
}
