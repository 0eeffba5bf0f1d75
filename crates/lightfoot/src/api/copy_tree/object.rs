//! Copying one file that is not a directory, and copying the attributes of any file.

use super::acls::{Destination, acl_of, acls_of};
use super::{Copier, UNFINISHED_FILE, identity, is_unfinished};
use crate::api::convenience::copy_contents;
use crate::api::{Handle, Location};
use crate::types::{
    Acl, AclKind, Errno, Error, FileFlags, FileType, Metadata, OpenFlags, Permissions, Result,
    SetTime, XattrMode, unserved_xattrs,
};

/// How many names for a temporary file are tried, should earlier copies have left some.
const TEMPORARY_NAMES: u32 = 1000;

/// An existing file that the copy replaces.
pub(super) struct Replaced {
    metadata: Metadata,
    handle: Handle,
}

/// The owner, group, mode and ACL that a copy keeps of the file that it replaces.
type Rights = (u32, u32, u32, Option<Acl>);
/// The copy of a file with several names, and its rights unless it is new.
pub(super) type LinkedCopy = (Handle, Option<Rights>);

impl Copier<'_, '_> {
    pub(super) fn copy_object(
        &mut self,
        from: &Handle,
        to: &Destination,
        name: &[u8],
    ) -> Result<()> {
        let (dir, inherits) = (&to.dir, to.passes_acl_on);
        let original = self.blame.source(self.source.symlink_metadata(from))?;
        if original.file_type().is_device() && !self.options.devices {
            self.copied.skipped += 1;
            return Ok(());
        }
        self.count_name()?;
        let old = match self.target.symlink_metadata(dir.at(name)) {
            Err(error) if error == Errno::ENOENT => {
                return self.make(from, &original, dir.at(name), None, inherits);
            }
            Ok(_) if self.options.is_exclusive => return Err(super::taken()),
            Ok(old) if old.is_dir() => return Err(Errno::EISDIR.into()),
            old => old?,
        };
        let old =
            Replaced { metadata: old, handle: self.target.handle(dir.at(name).follow(false))? };
        for number in 0..TEMPORARY_NAMES {
            let temporary = format!(".lightfoot-copy-{number}");
            match self.make(from, &original, dir.at(&temporary), Some(&old), inherits) {
                Err(error) if error == Errno::EEXIST => continue,
                made => made?,
            }
            let renamed = self.target.rename(dir.at(&temporary), dir.at(name));
            // The temporary name remains if the rename failed, or if both names were links to one file.
            let _ = self.target.remove_file(dir.at(&temporary));
            return renamed;
        }
        Err(Errno::EEXIST.into())
    }

    /// Makes the copy at `at`, a name that does not exist. On failure the name is removed again.
    fn make(
        &mut self,
        from: &Handle,
        original: &Metadata,
        at: Location,
        old: Option<&Replaced>,
        inherits_acl: bool,
    ) -> Result<()> {
        let (target, at) = (self.target, at.follow(false));
        let replaced = old.filter(|old| {
            old.metadata.is_file() && original.is_file() && !is_unfinished(&old.metadata)
        });
        let rights = |old: &Replaced| {
            let acl = acl_of(target, &old.handle, AclKind::Access)?;
            Result::<_>::Ok((old.metadata.uid(), old.metadata.gid(), old.metadata.mode(), acl))
        };
        let rights = replaced.filter(|_| original.nlink() > 1).map(rights).transpose()?;
        if let Some(first) = self.first_copy(from, original, &rights)? {
            return target.hard_link(first, at);
        }
        let mut file = None;
        match original.file_type() {
            FileType::File => {
                self.charge(original.len())?;
                let flags = OpenFlags::WRONLY | OpenFlags::CREAT | OpenFlags::EXCL;
                // A replacement has a temporary name, and has to be readable to be given flags.
                let mode = if old.is_some() { 0o600 } else { UNFINISHED_FILE };
                file = Some(target.open_flags(at, flags, mode)?);
            }
            FileType::Symlink => {
                target.symlink(self.blame.source(self.source.read_link(from))?, at)?
            }
            other => target.make_node(at, other, 0o600, original.rdev())?,
        }
        let fill = || {
            let copy = file.as_ref().map_or_else(|| target.handle(at), |file| Ok(file.handle()))?;
            // Do this before writing the data, as some flags can be set only on an empty file.
            replaced.map(|old| self.pass_on_xattrs(old, &copy)).transpose()?;
            if let Some(file) = file {
                let mut unpaid = 0;
                copy_contents(
                    &self.blame.source(self.source.open(from))?,
                    &file,
                    original.len(),
                    self.blame,
                    |count| {
                        // A file may be longer than it claims.
                        unpaid += count;
                        self.charge(unpaid.saturating_sub(original.len()))?;
                        unpaid = unpaid.min(original.len());
                        self.copied.bytes += count;
                        self.blame.source((self.options.progress)(&self.copied))
                    },
                )?;
                old.map(|_| file.sync_data()).transpose()?;
                file.close()?;
            }
            self.finish(from, original, &copy, replaced, inherits_acl)?;
            if original.nlink() > 1 {
                self.linked.entry(identity(original)).or_default().push((copy, rights));
            }
            Ok(())
        };
        fill().inspect_err(|_| drop(target.remove_file(at)))
    }

    /// The copy of `original` that another of its names can be a link to. A name that replaces a file is to keep
    /// that file's `rights`, so the names of one original may need several copies.
    fn first_copy(
        &self,
        from: &Handle,
        original: &Metadata,
        rights: &Option<Rights>,
    ) -> Result<Option<&Handle>> {
        let Some(copies) = self.linked.get(&identity(original)) else { return Ok(None) };
        let mut found = copies.iter().find(|copy| copy.1 == *rights);
        if found.is_none() {
            // A file that an earlier copy has made has the original's mode and ACL, as a new one gets them.
            let acl = self.blame.source(acl_of(self.source, from, AclKind::Access))?;
            let is_like_new = |rights: &Option<Rights>| {
                rights
                    .as_ref()
                    .is_none_or(|own| (own.2 & 0o777, &own.3) == (original.mode() & 0o777, &acl))
            };
            let has_one_owner = |other: &Option<Rights>| other.is_none() || rights.is_none();
            found = copies
                .iter()
                .find(|copy| has_one_owner(&copy.1) && is_like_new(&copy.1) && is_like_new(rights));
        }
        Ok(found.map(|copy| &copy.0))
    }

    /// Gives a file's replacement its extended attributes and flags, as writing in place would have
    /// kept them. Capabilities are left out, since a write drops them, and so are signatures of the old
    /// contents.
    fn pass_on_xattrs(&self, old: &Replaced, new: &Handle) -> Result<()> {
        let (target, flags, old) = (self.target, old.metadata.flags(), &old.handle);
        let harmless = |result: Result<()>| match result.as_ref().map_err(Error::errno) {
            Err(Errno::ENODATA | Errno::EOPNOTSUPP | Errno::EPERM | Errno::EACCES) => Ok(()),
            _ => result,
        };
        let void: [&[u8]; 3] = [b"security.capability", b"security.ima", b"security.evm"];
        harmless(target.list_xattrs(old).and_then(|names| {
            let names = names.iter().filter(|name| AclKind::from_xattr_name(name).is_none());
            names.filter(|name| !void.contains(&&name[..])).try_for_each(|name| {
                let value = target.get_xattr(old, name);
                harmless(value.and_then(|value| target.set_xattr(new, name, value, XattrMode::Set)))
            })
        }))?;
        // If the old file has another flag, it cannot be replaced, and the new one has to be removed again.
        let flags = flags.intersection(FileFlags::NODUMP);
        if target.metadata(new)?.flags() != flags {
            harmless(target.set_file_flags(new, flags))?;
        }
        let unserved = unserved_xattrs(|name| target.get_unserved_xattr(old, name))?;
        unserved.iter().try_for_each(|(name, value)| {
            harmless(target.set_unserved_xattr(new, name, value.as_deref()))
        })
    }

    /// Gives a copy its attributes. The owner, mode and ACL are those of `replaced`, if there is one.
    pub(super) fn finish(
        &mut self,
        from: &Handle,
        original: &Metadata,
        copy: &Handle,
        replaced: Option<&Replaced>,
        has_inherited_acl: bool,
    ) -> Result<()> {
        let (target, model) = (self.target, replaced.map_or(original, |old| &old.metadata));
        let names = self.blame.source(self.source.list_xattrs(from))?;
        for name in names.iter().filter(|name| name.starts_with(b"user.")) {
            let value = self.blame.source(self.source.get_xattr(from, name))?;
            self.charge((name.len() + value.len()) as u64)?;
            match target.set_xattr(copy, name, value, XattrMode::Set) {
                Err(error) if error == Errno::EOPNOTSUPP => break,
                result => result?,
            }
        }
        let made = target.metadata(copy)?;
        let (mut owner, wanted) = ((made.uid(), made.gid()), (model.uid(), model.gid()));
        if owner != wanted && (self.options.owners || replaced.is_some()) {
            target.chown(copy, Some(wanted.0), Some(wanted.1))?;
            owner = wanted;
        }
        if !original.is_symlink() {
            let unless = |is_same: bool, bit| if is_same && self.options.set_id { 0 } else { bit };
            let dropped = unless(owner.0 == wanted.0, 0o4000) | unless(owner.1 == wanted.1, 0o2000);
            let acls = match replaced {
                Some(old) => [acl_of(target, &old.handle, AclKind::Access)?, None],
                None => self.blame.source(acls_of(self.source, from, &names))?,
            };
            let mode = self.give_acls(
                copy,
                acls,
                model.mode() & !dropped,
                has_inherited_acl,
                replaced.is_some(),
            )?;
            target.set_permissions(copy, Permissions::from_mode(mode))?;
        }
        let times = original.attributes();
        target.set_times(copy, SetTime::To(times.accessed), SetTime::To(times.modified))?;
        let takes_flags =
            self.options.flags && replaced.is_none() && (made.is_file() || made.is_dir());
        if takes_flags && made.flags() != original.flags() {
            match original.flags().intersects(FileFlags::IMMUTABLE | FileFlags::APPEND) {
                true => self.protected.push((copy.clone(), original.flags())),
                false => target.set_file_flags(copy, original.flags())?,
            }
        }
        Ok(())
    }
}
