//! The attributes that an apply has to give a file for it to be as the overlay shows it.

use crate::fs::disk::{DiskFile, FLAGS, Properties, flags_value, ignoring, is_same_value};
use crate::fs::overlay::store::{ACL_WAS_SET, Ino, Record, State, UNRECORDED, is_note};
use crate::fs::overlay::view::{LowerFile, MergedFile, MergedView};
use crate::types::{AclKind, Errno, Result, Xattr};

fn own_xattrs(state: &State, ino: Ino) -> impl Iterator<Item = Xattr> {
    let xattrs = state.xattrs(ino).filter(|(name, _)| !is_note(name));
    xattrs.map(|(name, value)| (name.clone(), value.clone()))
}

/// All the attributes of a file that the overlay has made or copied up. If the file has data, its
/// real times are those of the data file, not these.
pub(super) fn recorded_properties(state: &State, ino: Ino) -> Properties {
    let mut all = Properties::new(&state[ino].attributes, own_xattrs(state, ino).collect());
    // Such a file inherits from its real directory, as it did in format 1.
    if state.has_note(ino, UNRECORDED) {
        all.xattrs.retain(|(name, value)| value.is_some() || state.xattr(ino, name).is_some());
    }
    all
}

/// How a real file relates to the file that the overlay has made or copied up, and that takes its place.
#[derive(Clone, Copy)]
pub(super) enum Former {
    /// It is the one that was copied up.
    Original,
    /// It is another file, or a directory that the program has moved away.
    Other,
    /// It is a directory that the program has removed, with that record, or has never seen.
    Dir(Option<Ino>),
}

impl Former {
    /// For a lower file with the number `ino` that the program has seen.
    pub(super) fn replaced(state: &State, ino: Ino) -> Former {
        let is_removed_dir =
            |record: &Record| record.is_removed() && record.attributes.file_type.is_dir();
        if state.record(ino).is_some_and(is_removed_dir) {
            Former::Dir(Some(ino))
        } else {
            Former::Other
        }
    }

    /// The ACL that the record `ino` is to have, if the real file's is `now`.
    fn acl(self, state: &State, ino: Ino, kind: AclKind, now: Option<Vec<u8>>) -> Option<Vec<u8>> {
        match self {
            Former::Original => state.acl_over_original(ino, kind, now),
            Former::Other => state.acl_over_other(ino, kind, now),
            Former::Dir(removed) => state.acl_over_dir(ino, kind, removed, now),
        }
    }

    /// The ACLs and flags of the record `ino`, with those of the real `file` that the program has not changed, or
    /// could not see.
    pub(super) fn carried_over(
        self,
        state: &State,
        ino: Ino,
        file: &dyn DiskFile,
    ) -> Result<Properties> {
        let mut xattrs = Vec::new();
        for &kind in AclKind::of(state[ino].attributes.file_type) {
            let name = kind.xattr_name();
            let now = ignoring(file.xattr(name).map(Some), &[Errno::ENODATA, Errno::EOPNOTSUPP])?;
            xattrs.push((name.to_vec(), self.acl(state, ino, kind, now)));
        }
        let now = file.status()?.attributes.flags;
        let flags = match self {
            Former::Other if !state.has_note(ino, UNRECORDED) => None,
            Former::Original | Former::Other => Some(state.flags_over_original(ino, now)),
            Former::Dir(removed) => Some(state.flags_over_dir(ino, removed, now)),
        };
        xattrs.extend(flags.map(|flags| (FLAGS.to_vec(), flags_value(flags))));
        Ok(Properties { xattrs, ..Properties::default() })
    }
}

/// The attributes in which `merged` differs from the lower file that shows through it.
pub(super) fn changed_properties(view: MergedView, merged: &MergedFile) -> Properties {
    let Some((record, original)) = view.record(merged).zip(merged.original.as_ref()) else {
        return Properties::default();
    };
    let (new, old) = (&merged.attributes, &original.attributes);
    let is_changed = |(name, value): &Xattr| match name == FLAGS {
        true => new.flags != old.flags,
        false => !view.has_xattr(&MergedFile::of(original), name, value),
    };
    let as_shown = |(name, value): Xattr| {
        let value = if name == FLAGS { flags_value(new.flags) } else { value };
        let acl =
            AclKind::from_xattr_name(&name).and_then(|_| view.xattr_if_any(merged, &name).ok());
        (name, acl.unwrap_or(value))
    };
    let xattrs: Vec<_> =
        own_xattrs(view.state(), merged.ino()).map(as_shown).filter(is_changed).collect();
    // Setting the owner or an extended attribute can change the mode, so it is set again.
    let sets_mode =
        new.mode != old.mode || (new.uid, new.gid) != (old.uid, old.gid) || !xattrs.is_empty();
    Properties {
        mode: (sets_mode && !new.file_type.is_symlink()).then_some(new.mode),
        uid: (new.uid != old.uid).then_some(new.uid),
        gid: (new.gid != old.gid).then_some(new.gid),
        accessed: (record.own & Record::ACCESSED != 0 && new.accessed != old.accessed)
            .then_some(new.accessed),
        modified: (record.own & Record::MODIFIED != 0 && new.modified != old.modified)
            .then_some(new.modified),
        xattrs,
    }
}

/// Whether `new`, which the overlay has made, is to have another ACL than `old`. If it replaces no file of its
/// type, an ACL that it has only inherited does not count.
pub(super) fn has_new_acl(view: MergedView, old: Option<&LowerFile>, new: &MergedFile) -> bool {
    let (state, file_type) = (view.state(), new.attributes.file_type);
    let old = old.filter(|old| old.attributes.file_type == file_type).map(MergedFile::of);
    AclKind::of(file_type).iter().any(|&kind| {
        let name = kind.xattr_name();
        match &old {
            Some(old) => view.xattr_if_any(old, name).is_ok_and(|now| {
                let former = Former::replaced(state, old.ino());
                !is_same_value(name, &former.acl(state, new.ino(), kind, now.clone()), &now)
            }),
            None => {
                state.has_note(new.ino(), ACL_WAS_SET) && state.xattr(new.ino(), name).is_some()
            }
        }
    })
}
