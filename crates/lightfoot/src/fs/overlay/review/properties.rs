//! Properties.

use crate::fs::disk::Properties;
use crate::fs::overlay::store::{Ino, Record, State};
use crate::fs::overlay::view::{MergedFile, MergedView};

/// Of something that the overlay has made or copied. The times of a file with data are the store's.
pub(super) fn recorded_properties(state: &State, ino: Ino) -> Properties {
    let xattrs = state.xattrs(ino).map(|(name, value)| (name.clone(), value.clone()));
    Properties::new(&state[ino].attributes, xattrs.collect())
}

/// Where `merged` differs from what shows through it.
pub(super) fn changed_properties(view: MergedView, merged: &MergedFile) -> Properties {
    let Some((record, original)) = view.record(merged).zip(merged.original.as_ref()) else {
        return Properties::default();
    };
    let (new, old) = (&merged.attributes, &original.attributes);
    let xattrs =
        view.state().xattrs(merged.ino()).map(|(name, value)| (name.clone(), value.clone()));

    let xattrs: Vec<_> = xattrs
        .filter(|(name, value)| view.lower().xattr(&original.handle, name).ok() != *value)
        .collect();
    // Changing these can disturb the mode.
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
