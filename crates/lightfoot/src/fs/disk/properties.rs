//! Attributes that are to be given to a file in a real tree.

use super::DiskFile;
use crate::types::{Attributes, Errno, Result, SetTime, Timestamp, Xattr, unserved_xattrs};

/// Attributes to set. `None` leaves one as it is, except that an extended attribute with no value is
/// removed.
#[derive(Clone, Default)]
pub(crate) struct Properties {
    pub(crate) mode: Option<u32>,
    pub(crate) uid: Option<u32>,
    pub(crate) gid: Option<u32>,
    pub(crate) accessed: Option<Timestamp>,
    pub(crate) modified: Option<Timestamp>,
    pub(crate) xattrs: Vec<Xattr>,
}

/// Turns the `harmless` errors into a default value.
pub(crate) fn ignoring<T: Default>(result: Result<T>, harmless: &[Errno]) -> Result<T> {
    result.or_else(
        |error| if harmless.contains(&error.errno()) { Ok(T::default()) } else { Err(error) },
    )
}

/// The file's ACLs and flags, which the overlay does not show.
pub(crate) fn unserved(file: &dyn DiskFile) -> Result<Vec<Xattr>> {
    unserved_xattrs(|name| file.xattr(name))
}

/// An attribute is left out if the filesystem does not support it, or it takes a privilege that we lack.
fn set_xattrs(file: &dyn DiskFile, xattrs: &[Xattr]) -> Result<()> {
    for (name, value) in xattrs {
        let result = file.set_xattr(name, value.as_deref());
        if name.starts_with(b"user.") || !result.as_ref().is_err_and(|error| *error == Errno::EPERM)
        {
            ignoring(result, &[Errno::ENODATA, Errno::EOPNOTSUPP])?;
        }
    }
    Ok(())
}

impl Properties {
    pub(crate) fn new(like: &Attributes, xattrs: Vec<Xattr>) -> Properties {
        Properties {
            mode: (!like.file_type.is_symlink()).then_some(like.mode),
            uid: Some(like.uid),
            gid: Some(like.gid),
            accessed: Some(like.accessed),
            modified: Some(like.modified),
            xattrs,
        }
    }

    /// All the attributes that a copy of `file` is to have.
    pub(crate) fn of(file: &dyn DiskFile, attributes: &Attributes) -> Result<Properties> {
        let mut xattrs = unserved(file)?;
        for name in ignoring(file.xattr_names(), &[Errno::EOPNOTSUPP])? {
            let value = ignoring(file.xattr(&name).map(Some), &[Errno::ENODATA, Errno::EACCES])?;
            xattrs.push((name, value));
        }
        Ok(Properties::new(attributes, xattrs))
    }

    pub(crate) fn is_empty(&self) -> bool {
        [self.mode, self.uid, self.gid] == [None; 3]
            && [self.accessed, self.modified] == [None; 2]
            && self.xattrs.is_empty()
    }

    /// These attributes, overridden by those that `changes` sets.
    pub(crate) fn with(mut self, changes: &Properties) -> Properties {
        self.xattrs.retain(|own| changes.xattrs.iter().all(|changed| changed.0 != own.0));
        self.xattrs.extend(changes.xattrs.iter().cloned());
        Properties {
            mode: changes.mode.or(self.mode),
            uid: changes.uid.or(self.uid),
            gid: changes.gid.or(self.gid),
            accessed: changes.accessed.or(self.accessed),
            modified: changes.modified.or(self.modified),
            xattrs: self.xattrs,
        }
    }

    /// The present values in `file` of the attributes that [`Properties::give`] would change.
    pub(crate) fn former(&self, file: &dyn DiskFile) -> Result<Properties> {
        let now = file.status()?.attributes;
        let mut xattrs: Vec<_> =
            self.xattrs.iter().map(|(name, _)| (name.clone(), file.xattr(name).ok())).collect();
        // A new owner takes a program's capabilities away.
        let capability = b"security.capability";
        let dropped = self.uid.or(self.gid).and_then(|_| file.xattr(capability).ok());
        xattrs.extend(dropped.map(|value| (capability.to_vec(), Some(value))));
        Ok(Properties {
            mode: self.mode.map(|_| now.mode),
            uid: self.uid.map(|_| now.uid),
            gid: self.gid.map(|_| now.gid),
            accessed: self.accessed.map(|_| now.accessed),
            modified: self.modified.map(|_| now.modified),
            xattrs,
        })
    }

    /// Picks from these former values the ones to put back. An attribute is left alone if somebody has
    /// changed it since it was set to `given`.
    pub(crate) fn to_restore(&self, given: &Properties, file: &dyn DiskFile) -> Result<Properties> {
        fn pick<T: PartialEq>(former: Option<T>, given: Option<T>, now: T) -> Option<T> {
            former.filter(|former| *former == now || given == Some(now))
        }
        let now = file.status()?.attributes;
        let is_as_given = |(name, _): &&Xattr| {
            given
                .xattrs
                .iter()
                .find(|given| given.0 == *name)
                .is_none_or(|given| file.xattr(name).ok() == given.1)
        };
        // `give` may have been stopped with the file open to its owner, or without its set-id bits.
        let is_ours = |mode: u32| (mode ^ now.mode) & 0o1577 == 0;
        Ok(Properties {
            mode: self.mode.filter(|&former| is_ours(former) || given.mode.is_some_and(is_ours)),
            uid: pick(self.uid, given.uid, now.uid),
            gid: pick(self.gid, given.gid, now.gid),
            accessed: pick(self.accessed, given.accessed, now.accessed),
            // Some filesystems round times.
            modified: self
                .modified
                .filter(|_| given.modified.is_some_and(|time| is_rounded(time, now.modified))),
            xattrs: self.xattrs.iter().filter(is_as_given).cloned().collect(),
        })
    }

    /// Sets these attributes on `file`. An owner that we may not give is left out, and so are the set-id
    /// bits.
    pub(crate) fn give(&self, file: &dyn DiskFile) -> Result<()> {
        let now = file.status()?.attributes;
        let mut mode = self.mode.filter(|_| !now.file_type.is_symlink());
        let (uid, gid) =
            (self.uid.filter(|&uid| uid != now.uid), self.gid.filter(|&gid| gid != now.gid));
        let sets_owner = (uid, gid) != (None, None);
        if sets_owner {
            // EINVAL is for an id that this user namespace lacks.
            let chown = |uid, gid| {
                ignoring(file.chown(uid, gid).map(|()| true), &[Errno::EPERM, Errno::EINVAL])
            };
            if !chown(uid, gid)? {
                // Still try the group alone, since the mode's group bits are meant for that group.
                uid.and(gid).map(|gid| chown(None, Some(gid))).transpose()?;
                mode = mode.map(|mode| if now.file_type.is_dir() { mode } else { mode & !0o6000 });
            }
        }
        if mode.is_some() && !self.xattrs.is_empty() && now.mode & 0o200 == 0 {
            file.chmod(now.mode & 0o7777 | 0o200)?;
        }
        set_xattrs(file, &self.xattrs)?;
        if let Some(mode) =
            mode.filter(|&mode| mode != now.mode || sets_owner || !self.xattrs.is_empty())
        {
            file.chmod(mode)?;
        }
        match [self.accessed, self.modified].map(|time| time.map_or(SetTime::Keep, SetTime::To)) {
            [SetTime::Keep, SetTime::Keep] => Ok(()),
            [accessed, modified] => file.set_times(accessed, modified),
        }
    }
}

/// Whether `stored` is `time`, or that time on a filesystem that keeps fewer digits.
fn is_rounded(time: Timestamp, stored: Timestamp) -> bool {
    let exact = time.to_nanos();
    [1, 100, 1000, 1_000_000_000]
        .iter()
        .any(|unit| exact - exact.rem_euclid(*unit) == stored.to_nanos())
}
