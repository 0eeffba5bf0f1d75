//! The attributes that an apply has to give a file for it to be as the overlay shows it.

use crate::fs::disk::{FLAGS, Properties};
use crate::fs::overlay::store::{Ino, Record, State, is_note};
use crate::fs::overlay::view::{MergedFile, MergedView};
use crate::types::Xattr;

fn own_xattrs(state: &State, ino: Ino) -> impl Iterator<Item = Xattr> {
    let xattrs = state.xattrs(ino).filter(|(name, _)| !is_note(name));
    xattrs.map(|(name, value)| (name.clone(), value.clone()))
}

/// All the attributes of a file that the overlay has made or copied up. If the file has data, its
/// real times are those of the data file, not these.
pub(super) fn recorded_properties(state: &State, ino: Ino) -> Properties {
    Properties::new(&state[ino].attributes, own_xattrs(state, ino).collect())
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
    let xattrs: Vec<_> = own_xattrs(view.state(), merged.ino()).filter(is_changed).collect();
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
