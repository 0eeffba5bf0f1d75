//! Attributes that are to be given to a file in a real tree.

use super::DiskFile;
use crate::types::{
    Acl, AclKind, Attributes, Errno, FileFlags, FileType, Result, SetTime, Timestamp, Xattr,
    unserved_xattrs,
};

/// Stands for a file's [`FileFlags`] in a list of extended attributes. No task can name it.
pub(crate) const FLAGS: &[u8] = b"lightfoot.file_flags";
/// The flags that keep a file from being changed, renamed or removed. [`Properties::give`] leaves them
/// alone, since they have to be set after everything else.
pub(crate) const PROTECTING: FileFlags =
    FileFlags::from_bits_truncate(FileFlags::IMMUTABLE.bits() | FileFlags::APPEND.bits());
const ACCESS_ACL: &[u8] = AclKind::Access.xattr_name();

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

/// The file's attributes that the overlay does not show.
pub(crate) fn unserved(file: &dyn DiskFile) -> Result<Vec<Xattr>> {
    unserved_xattrs(|name| file.xattr(name))
}

/// The value of [`FLAGS`] for these flags.
pub(crate) fn flags_value(flags: FileFlags) -> Option<Vec<u8>> {
    (flags != FileFlags::empty()).then(|| vec![flags.bits() as u8])
}

pub(crate) fn flags_from(value: &Option<Vec<u8>>) -> FileFlags {
    let bits = value.as_ref().and_then(|value| value.first());
    FileFlags::from_bits_truncate(bits.map_or(0, |&bits| bits.into()))
}

/// An access ACL's value, with the entries that mirror the mode set from `mode`.
pub(crate) fn acl_with_mode(value: Vec<u8>, mode: u32) -> Vec<u8> {
    Acl::from_xattr(&value).map_or(value, |acl| acl.with_mode(mode).to_xattr())
}

/// Compares two values of the attribute `name`. Access ACLs may differ as far as their files' modes do.
pub(crate) fn is_same_value(name: &[u8], one: &Option<Vec<u8>>, other: &Option<Vec<u8>>) -> bool {
    let without_mode = |acl: &Option<Vec<u8>>| acl.clone().map(|acl| acl_with_mode(acl, 0));
    one == other || name == ACCESS_ACL && without_mode(one) == without_mode(other)
}

/// [`Acl::merge`] for the values of extended attributes. If one is no ACL, `ours` stays.
pub(crate) fn merge_acls(
    kind: AclKind,
    values: [Option<Vec<u8>>; 3],
    our_mode: Option<u32>,
) -> Option<Vec<u8>> {
    let decode = |value: &Option<Vec<u8>>| {
        let acl = value.as_deref().map(Acl::from_xattr).transpose().ok()?;
        // The entries that mirror the mode are taken from it later.
        Some(acl.map(|acl| if kind == AclKind::Access { acl.with_mode(0) } else { acl }))
    };
    match values.each_ref().map(decode) {
        [Some(base), Some(ours), Some(theirs)] => {
            let mask =
                our_mode.filter(|_| kind == AclKind::Access).map(|mode| mode as u16 >> 3 & 0o7);
            Acl::merge(base.as_ref(), ours.as_ref(), theirs.as_ref(), mask)
                .map(|acl| acl.to_xattr())
        }
        _ => values[1].clone(),
    }
}

fn value_of(file: &dyn DiskFile, now: &Attributes, name: &[u8]) -> Result<Option<Vec<u8>>> {
    if name == FLAGS {
        return Ok(flags_value(now.flags));
    }
    ignoring(file.xattr(name).map(Some), &[Errno::ENODATA, Errno::EOPNOTSUPP, Errno::EACCES])
}

/// An attribute is left out if the filesystem does not support it, or it takes a privilege that we lack.
fn set_xattr(file: &dyn DiskFile, (name, value): &Xattr) -> Result<()> {
    match file.set_xattr(name, value.as_deref()) {
        Err(error) if error == Errno::EPERM && !name.starts_with(b"user.") => Ok(()),
        result => ignoring(result, &[Errno::ENODATA, Errno::EOPNOTSUPP]),
    }
}

/// Sets the access ACL of a file that is to have `mode`. Returns the mode to give it, which is narrower if
/// the filesystem has no ACLs: the bits for the group would then no longer be a mere mask.
fn set_acl(file: &dyn DiskFile, value: &[u8], mode: u32) -> Result<u32> {
    let value = acl_with_mode(value.to_vec(), mode);
    match file.set_xattr(ACCESS_ACL, Some(&value)) {
        Err(error) if error == Errno::EOPNOTSUPP => {
            Ok(mode & !0o777 | Acl::from_xattr(&value)?.narrowest_mode())
        }
        result => result.map(|()| mode),
    }
}

fn set_no_dump(file: &dyn DiskFile, now: &Attributes, wanted: FileFlags) -> Result<()> {
    let flags = now.flags.intersection(PROTECTING) | wanted.intersection(FileFlags::NODUMP);
    if flags == now.flags {
        return Ok(());
    }
    ignoring(file.set_flags(flags), &[Errno::ENOTTY, Errno::EOPNOTSUPP])
}

impl Properties {
    /// All the attributes of a new file. An ACL or a flag that `xattrs` lacks is to be absent, although the
    /// file may inherit it from its directory.
    pub(crate) fn new(like: &Attributes, mut xattrs: Vec<Xattr>) -> Properties {
        let inherited: &[&[u8]] = match like.file_type {
            FileType::Directory => &[ACCESS_ACL, FLAGS, AclKind::Default.xattr_name()],
            FileType::File => &[ACCESS_ACL, FLAGS],
            FileType::Symlink => &[],
            _ => &[ACCESS_ACL],
        };
        for &name in inherited {
            if xattrs.iter().all(|xattr| xattr.0 != name) {
                xattrs.push((name.to_vec(), None));
            }
        }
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
        xattrs.push((FLAGS.to_vec(), flags_value(attributes.flags)));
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
        let present = |(name, _): &Xattr| Ok((name.clone(), value_of(file, &now, name)?));
        let mut xattrs = self.xattrs.iter().map(present).collect::<Result<Vec<_>>>()?;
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
    /// changed it since it was set to `given`. So is each entry of an ACL.
    pub(crate) fn to_restore(&self, given: &Properties, file: &dyn DiskFile) -> Result<Properties> {
        fn pick<T: PartialEq>(former: Option<T>, given: Option<T>, now: T) -> Option<T> {
            former.filter(|former| *former == now || given == Some(now))
        }
        let now = file.status()?.attributes;
        let to_restore = |xattr @ (name, former): &Xattr| {
            let Some((_, given)) = given.xattrs.iter().find(|given| given.0 == *name) else {
                return Some(xattr.clone());
            };
            let no_dump = |flags: FileFlags| flags.contains(FileFlags::NODUMP);
            if name == FLAGS {
                return (no_dump(now.flags) == no_dump(flags_from(given))).then(|| xattr.clone());
            }
            let now = file.xattr(name).ok();
            match AclKind::from_xattr_name(name) {
                Some(kind) => Some((
                    name.clone(),
                    merge_acls(kind, [given.clone(), former.clone(), now], None),
                )),
                None => (now == *given).then(|| xattr.clone()),
            }
        };
        let xattrs: Vec<_> = self.xattrs.iter().filter_map(to_restore).collect();
        // Without its ACL, the file's bits for the group are no longer a mere mask.
        let loses_acl =
            xattrs.contains(&(ACCESS_ACL.to_vec(), None)) && file.xattr(ACCESS_ACL).is_ok();
        let unmasked = self.mode.filter(|_| loses_acl).map(|former| now.mode & (former | !0o070));
        // `give` may have been stopped with the file open to its owner, or without its set-id bits.
        let is_ours = |mode: u32| (mode ^ now.mode) & 0o1577 == 0;
        Ok(Properties {
            mode: self
                .mode
                .filter(|&former| is_ours(former) || given.mode.is_some_and(is_ours))
                .or(unmasked),
            uid: pick(self.uid, given.uid, now.uid),
            gid: pick(self.gid, given.gid, now.gid),
            accessed: pick(self.accessed, given.accessed, now.accessed),
            // Some filesystems round times.
            modified: self
                .modified
                .filter(|_| given.modified.is_some_and(|time| is_rounded(time, now.modified))),
            xattrs,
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
        // The access ACL comes last, since it may take away the owner's right to set the others.
        let (acl, others): (Vec<_>, Vec<_>) =
            self.xattrs.iter().partition(|xattr| xattr.0 == ACCESS_ACL);
        for xattr in others.into_iter().chain(acl) {
            match (&xattr.0[..], &xattr.1) {
                (FLAGS, value) => set_no_dump(file, &now, flags_from(value))?,
                (ACCESS_ACL, Some(value)) => {
                    mode = Some(set_acl(file, value, mode.unwrap_or(now.mode))?);
                }
                _ => set_xattr(file, xattr)?,
            }
        }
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
