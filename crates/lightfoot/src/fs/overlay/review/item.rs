//! One name at which the merged tree and the lower tree differ. An item is small and holds no
//! handle, because there may be millions.

use super::judge::ConflictKind;
use super::paths::PathId;
use crate::fs::disk::Properties;
use crate::fs::overlay::store::Ino;
use crate::types::{FileFlags, FileType, Timestamp};

pub(super) struct DiffItem {
    /// The path in the merged tree.
    pub(super) path: PathId,
    /// The same name in the lower tree. It differs from `path` in a directory that is renamed whole.
    pub(super) old_path: PathId,
    /// Whether the lower tree has the directory that this name is in.
    pub(super) has_old_dir: bool,
    /// `new` was moved into another directory, even if that directory now has the path of the one
    /// that it came from.
    pub(super) is_in_another_dir: bool,
    pub(super) old: Option<LowerSide>,
    pub(super) new: Option<MergedSide>,
    pub(super) conflict: Option<ConflictKind>,
    /// If the user has changed `old` since: the digest and mode of the version that the program
    /// changed, if they are known.
    pub(super) base: Option<Box<(u64, u32)>>,
    /// The program has only written the old bytes again, so the user's edit stays and is no
    /// conflict.
    pub(super) is_moot: bool,
    /// The lower tree already has a file just like `new`.
    pub(super) is_done: bool,
    /// `new` replaces an edit that the user made after the program had first read the file.
    pub(super) overwrites_edit: bool,
    /// The program moved a lower file here, and that file has since gone from the lower tree.
    pub(super) has_vanished: bool,
}

/// The file that the lower tree has at the name.
#[derive(Clone, Copy)]
pub(super) struct LowerSide {
    pub(super) ino: Ino,
    pub(super) file_type: FileType,
    pub(super) mode: u32,
    pub(super) size: u64,
    /// The `fields` of its fingerprint, by which an apply checks that it is still the same.
    pub(super) fields: u64,
    /// It is a directory that is renamed whole, so it leaves this name but is not removed.
    pub(super) is_renamed: bool,
    /// It is a directory that has appeared where the overlay has put one too. The two are merged.
    pub(super) is_merged: bool,
}

/// The file that the overlay shows at the name.
pub(super) struct MergedSide {
    pub(super) ino: Ino,
    pub(super) file_type: FileType,
    pub(super) mode: u32,
    pub(super) size: u64,
    pub(super) flags: FileFlags,
    /// The space that a copy takes.
    pub(super) bytes: u64,
    pub(super) modified: Timestamp,
    /// The lower path that it came from. `None` if it is new.
    pub(super) source: Option<PathId>,
    /// It has not been copied up, so the lower file at `source` shows through.
    pub(super) has_original: bool,
    pub(super) original_has_links: bool,
    /// The attributes in which it differs from that lower file, if any.
    pub(super) differences: Option<Box<Properties>>,
    /// It is new, and has another ACL than the file that it replaces, or else one that the program has set.
    pub(super) has_new_acl: bool,
    /// It is a directory that comes whole from `source`.
    pub(super) is_renamed: bool,
    /// It is a directory that has replaced the old one, and has the same attributes.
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

    /// The lower path that `new` came from, if that is not this name.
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
