//! Attributes that are to be given to something in the lower tree.

use crate::api::{Location, Task};
use crate::fs::overlay::state::{Name, Record};
use crate::fs::overlay::view::{Object, View};
use crate::types::{Errno, Permissions, Result, SetTime, Timestamp, XattrMode};

#[derive(Clone, Default)]
pub(in crate::fs::overlay) struct Properties {
    pub(in crate::fs::overlay) mode: Option<u32>,
    pub(in crate::fs::overlay) uid: Option<u32>,
    pub(in crate::fs::overlay) gid: Option<u32>,
    pub(in crate::fs::overlay) accessed: Option<Timestamp>,
    pub(in crate::fs::overlay) modified: Option<Timestamp>,
    /// With no value, one is removed.
    pub(in crate::fs::overlay) xattrs: Vec<(Name, Option<Vec<u8>>)>,
}

fn allowing<T: Default>(result: Result<T>, harmless: &[Errno]) -> Result<T> {
    result.or_else(
        |error| if harmless.contains(&error.errno()) { Ok(T::default()) } else { Err(error) },
    )
}

impl Properties {
    /// For a copy of `object`.
    pub(super) fn all(view: View, object: &Object) -> Result<Properties> {
        let new = &object.attributes;
        Ok(Properties {
            mode: (!new.file_type.is_symlink()).then_some(new.mode),
            uid: Some(new.uid),
            gid: Some(new.gid),
            accessed: Some(new.accessed),
            modified: Some(new.modified),
            xattrs: view.xattrs(object)?,
        })
    }

    /// Where `object` differs from what shows through it.
    pub(super) fn differences(view: View, object: &Object) -> Properties {
        let Some((record, original)) = view.record(object).zip(object.original.as_ref()) else {
            return Properties::default();
        };
        let (new, old) = (&object.attributes, &original.attributes);
        let xattrs =
            view.state.xattrs(object.ino()).map(|(name, value)| (name.clone(), value.clone()));
        let task = &view.layers.lower.task;
        let xattrs: Vec<_> = xattrs
            .filter(|(name, value)| task.get_xattr(&original.handle, name).ok() != *value)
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

    pub(super) fn is_empty(&self) -> bool {
        [self.mode, self.uid, self.gid] == [None; 3]
            && [self.accessed, self.modified] == [None; 2]
            && self.xattrs.is_empty()
    }

    /// An owner that the lower tree does not let us give is left out, and set-id bits with it; so
    /// are extended attributes that it does not have.
    pub(super) fn give(&self, task: &Task, at: Location) -> Result<()> {
        let (file, mut mode) = (task.handle(at)?, self.mode);
        let now = task.metadata(&file)?;
        mode = mode.filter(|_| !now.is_symlink());
        let (uid, gid) =
            (self.uid.filter(|&uid| uid != now.uid()), self.gid.filter(|&gid| gid != now.gid()));
        if (uid, gid) != (None, None) {
            // EINVAL is for an id that this user namespace lacks.
            let is_given = allowing(
                task.chown(&file, uid, gid).map(|()| true),
                &[Errno::EPERM, Errno::EINVAL],
            )?;
            mode = mode.map(|mode| if is_given || now.is_dir() { mode } else { mode & !0o6000 });
        }
        if mode.is_some() && !self.xattrs.is_empty() && now.mode() & 0o200 == 0 {
            task.set_permissions(&file, Permissions::from_mode(now.mode() & 0o777 | 0o200))?;
        }
        for (name, value) in &self.xattrs {
            let result = match value {
                Some(value) => task.set_xattr(&file, name, value, XattrMode::Set),
                None => task.remove_xattr(&file, name),
            };
            let needs_privilege = !name.starts_with(b"user.")
                && result.as_ref().is_err_and(|error| *error == Errno::EPERM);
            if !needs_privilege {
                allowing(result, &[Errno::ENODATA, Errno::EOPNOTSUPP])?;
            }
        }
        mode.map(|mode| task.set_permissions(&file, Permissions::from_mode(mode))).transpose()?;
        let [accessed, modified] =
            [self.accessed, self.modified].map(|time| time.map_or(SetTime::Keep, SetTime::To));
        task.set_times(&file, accessed, modified)
    }
}
