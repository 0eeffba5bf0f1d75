//! Finding conflicts: whether the lower tree is still as each change expects it to be.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::item::DiffItem;
use super::paths::PathId;
use crate::fs::disk::{FLAGS, PROTECTING};
use crate::fs::overlay::digest::{digest, digest_file};
use crate::fs::overlay::path::to_path;
use crate::fs::overlay::store::{Fingerprint, Ino, Record, UNRECORDED, rights};
use crate::fs::overlay::view::{Likeness, LowerFile, MergedFile, MergedView};
use crate::types::AclKind;

/// Why a change cannot simply be applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConflictKind {
    /// What it would replace or remove has changed, or gone, since the program last opened it.
    Changed,
    /// A name has appeared where it would add one, or in a directory that it would remove.
    Appeared,
    /// It would write to a hidden path, or replace a directory that has one. Force does not help.
    Hidden,
}

/// A path at which the lower tree is not as the overlay's change expects.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conflict {
    path: PathBuf,
    kind: ConflictKind,
}

impl Conflict {
    pub(super) fn new(path: &[u8], kind: ConflictKind) -> Conflict {
        Conflict { path: to_path(path), kind }
    }

    pub(super) fn sort(all: &mut [Conflict]) {
        all.sort_by(|one, other| one.path.as_os_str().cmp(other.path.as_os_str()));
    }

    /// Where, in the lower tree.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Why.
    pub fn kind(&self) -> ConflictKind {
        self.kind
    }
}

/// The digest of the first `len` bytes of a merged file, or of a symlink's target.
fn digest_of(view: MergedView, new: &MergedFile, len: u64) -> Option<u64> {
    if new.attributes.file_type.is_symlink() {
        return Some(digest(0, &view.link_target(new).ok()?));
    }
    let file = view.open_data(new).ok()?;
    digest_file(len, |buffer, offset| file.read_at(buffer, offset))
}

/// Whether `old` has a user's extended attribute that `new` lacks or has another value for. A
/// fingerprint does not cover those.
fn drops_xattr(view: MergedView, old: &LowerFile, new: Option<&MergedFile>) -> bool {
    let Some(new) = new else { return false };
    let all = view.xattrs(&MergedFile::of(old)).unwrap_or_default();
    all.into_iter()
        .any(|(name, value)| name.starts_with(b"user.") && view.xattr(new, &name).ok() != value)
}

/// Whether `new` would undo a change to the flags or the ACL of `old`, which a fingerprint does not cover
/// either. `is_suspect` says that the change time shows some change to `old`.
fn drops_restriction(
    view: MergedView,
    item: &DiffItem,
    (old, new): (&LowerFile, Option<&MergedFile>),
    is_suspect: bool,
) -> bool {
    // The apply takes an unrecorded file's ACL and flags from `old`.
    let Some(new) = new.filter(|new| !view.state().has_note(new.ino(), UNRECORDED)) else {
        return false;
    };
    // The plan refuses such a file. As a conflict it would invite a force that cannot help.
    let known = view.state().former_flags(new.ino());
    if !known.contains(old.attributes.flags.intersection(PROTECTING))
        && item.source() == Some(item.old_path)
    {
        return false;
    }
    let old = MergedFile::of(old);
    // A file that was copied up from here remembers them. For any other, a difference may be anybody's.
    let may_have_changed = match new.original.is_none() && item.source() == Some(item.old_path) {
        true => {
            let (state, name) = (view.state(), AclKind::Access.xattr_name());
            old.attributes.flags != state.former_flags(new.ino())
                || !view.has_xattr(&old, name, &state.former_acl(new.ino(), AclKind::Access))
        }
        false => is_suspect,
    };
    may_have_changed && !view.is_restricted_alike(&old, new)
}

/// Whether both sides have come to the same file.
fn is_same_result(view: MergedView, old: &LowerFile, new: Option<&MergedFile>) -> bool {
    let Some(merged) = new else { return false };
    let (was, is) = (&old.attributes, &merged.attributes);
    (rights(was), was.size) == (rights(is), is.size)
        && digest_of(view, merged, is.size)
            .is_some_and(|sum| view.lower().digest_of(old) == Some(sum))
        && !drops_xattr(view, old, new)
        && view.is_restricted_alike(&MergedFile::of(old), merged)
}

/// Fills in the item's conflict and the flags that go with it. `expected` is the fingerprint of the
/// file that the program took the lower tree to have there, or `None` if it took the name to be
/// absent.
pub(super) fn judge(
    view: MergedView,
    item: &mut DiffItem,
    expected: Option<Fingerprint>,
    old: Option<&LowerFile>,
    new: Option<&MergedFile>,
) {
    let record = new.and_then(|new| view.record(new));
    let (fingerprint, old) = match (expected, old) {
        (None, None) => return,
        (None, Some(old)) => {
            item.is_done = is_same_result(view, old, new);
            item.conflict = (!item.is_done).then_some(ConflictKind::Appeared);
            return;
        }
        (Some(_), None) => {
            let is_own = record.is_some_and(|record| record.own & Record::MERGED != 0);
            item.conflict = (!is_own).then_some(ConflictKind::Changed);
            return;
        }
        (Some(fingerprint), Some(old)) => (fingerprint, old),
    };
    let written = new.filter(|new| new.original.is_none() && new.attributes.file_type.is_file());
    let starts_as_base = |len| {
        written
            .and_then(|new| digest_of(view, new, len))
            .is_some_and(|sum| Some(sum) == fingerprint.contents)
    };
    let is_as_expected = match view.lower().likeness(old, &fingerprint) {
        Likeness::Untouched if fingerprint.changed.is_some() && !fingerprint.is_racy => true,
        Likeness::Untouched => !drops_restriction(view, item, (old, new), false),
        Likeness::Rewritten => {
            !drops_xattr(view, old, new) && !drops_restriction(view, item, (old, new), true)
        }
        Likeness::Changed => false,
    };
    if is_as_expected {
        // A file that the program only appended to still has the user's edit.
        item.overwrites_edit = fingerprint.follows_another
            && written.is_some()
            && !starts_as_base(old.attributes.size);
    } else if is_same_result(view, old, new) {
        item.is_done = true;
    } else {
        let kept_rights = written.filter(|new| rights(&new.attributes) == fingerprint.rights);
        let is_copied_up = |name: &[u8]| {
            name == UNRECORDED
                || item.source().is_some()
                    && (name == FLAGS || AclKind::from_xattr_name(name).is_some())
        };
        item.is_moot = kept_rights.is_some_and(|new| {
            new.attributes.nlink == 1
                && old.attributes.file_type.is_file()
                && item.moved_from().is_none()
                && !view.state().has_set_restrictions(new.ino())
                && view.state().xattrs(new.ino()).all(|(name, _)| is_copied_up(name))
                && starts_as_base(new.attributes.size)
        });
        item.conflict = (!item.is_moot).then_some(ConflictKind::Changed);
        let mode = kept_rights.map_or(old.attributes.mode, |new| new.attributes.mode);
        let can_merge = match new.filter(|_| item.source() == Some(item.old_path)) {
            // A merge gets these flags from the overlay, which would undo the user's change.
            Some(new) => {
                let merged = view.state().flags_over_original(new.ino(), old.attributes.flags);
                !new.attributes.flags.difference(merged).intersects(PROTECTING)
            }
            // Only a copied-up file remembers the ACL that it started from.
            None => !drops_restriction(view, item, (old, new), true),
        };
        item.base =
            fingerprint.contents.filter(|_| can_merge).map(|contents| Box::new((contents, mode)));
    }
}

/// Settles the conflicts that depend on other items. `hiding` has the directories with something
/// hidden in them. `vanished` has the files that were moved and whose originals have gone.
/// `followed` has the old paths of the files that were only renamed.
pub(super) fn judge_together(
    items: &mut [DiffItem],
    hiding: &HashSet<PathId>,
    vanished: &HashSet<Ino>,
    followed: &HashSet<PathId>,
) {
    for item in items.iter_mut().filter(|item| item.conflict != Some(ConflictKind::Hidden)) {
        let Some(old) = item.old.filter(|old| !old.is_renamed && !item.is_in_place()) else {
            continue;
        };
        if old.file_type.is_dir() {
            if item.new.is_some() && !item.is_dir() && hiding.contains(&item.old_path) {
                item.conflict = Some(ConflictKind::Hidden);
            }
        } else if vanished.contains(&old.ino) {
            // The user has moved the file here, and this may be its last name.
            item.conflict = Some(ConflictKind::Changed);
        } else if item.new.is_none() && !item.has_vanished && followed.contains(&item.old_path) {
            // The user's edit goes along to the new name.
            (item.conflict, item.base) = (None, None);
        }
    }
}
