//! Reading extended attributes from both layers, and changing attributes of any kind. Neither
//! copies a file's data up.
//!
//! Three entries of an access ACL mirror the mode. The ACL and the mode may come from different layers, so those
//! entries are always taken from the mode as the ACL is read. The program's changes to the ACL of a lower file are
//! laid over the ACL that the file has now, so that they undo none of the user's.

use std::collections::BTreeMap;

use super::lower::LowerFile;
use super::merged::{MergedFile, MergedView};
use super::mutation::Mutation;
use super::node::OverlayNode;
use crate::backend::Changes;
use crate::fs::disk::{FLAGS, acl_with_mode, flags_value, ignoring, is_same_value};
use crate::fs::overlay::store::{
    ACL_WAS_SET, FORMER_FLAGS, Name, Op, Record, former_acl_note, ids_value, is_note,
};
use crate::types::{Acl, AclKind, Errno, FileFlags, Result, SetTime, Xattr, XattrMode};

const ACCESS_ACL: &[u8] = AclKind::Access.xattr_name();

impl MergedView<'_> {
    pub(crate) fn xattr(self, merged: &MergedFile, name: &[u8]) -> Result<Vec<u8>> {
        let value = self.stored_xattr(merged, name)?;
        Ok(if name == ACCESS_ACL { acl_with_mode(value, merged.attributes.mode) } else { value })
    }

    /// As [`MergedView::xattr`], with `None` for an attribute that the file lacks.
    pub(crate) fn xattr_if_any(self, merged: &MergedFile, name: &[u8]) -> Result<Option<Vec<u8>>> {
        ignoring(self.xattr(merged, name).map(Some), &[Errno::ENODATA])
    }

    /// Whether the file is known to have this value, or with `None` to lack the attribute.
    pub(crate) fn has_xattr(
        self,
        merged: &MergedFile,
        name: &[u8],
        value: &Option<Vec<u8>>,
    ) -> bool {
        self.xattr_if_any(merged, name).is_ok_and(|own| is_same_value(name, &own, value))
    }

    /// Whether both files are known to have the same flags, and ACLs that differ no more than their modes do.
    pub(crate) fn is_restricted_alike(self, one: &MergedFile, other: &MergedFile) -> bool {
        let kinds = AclKind::of(one.attributes.file_type);
        let is_same =
            |name| self.xattr_if_any(one, name).is_ok_and(|acl| self.has_xattr(other, name, &acl));
        one.attributes.flags == other.attributes.flags
            && kinds.iter().map(|kind| kind.xattr_name()).all(is_same)
    }

    fn stored_xattr(self, merged: &MergedFile, name: &[u8]) -> Result<Vec<u8>> {
        let own = self.state.xattr(merged.ino(), name).filter(|_| merged.is_recorded);
        let value = match (own, &merged.original, AclKind::from_xattr_name(name)) {
            (Some(_), Some(original), Some(kind)) => {
                self.state.acl_over_original(merged.ino(), kind, self.lower_xattr(original, name)?)
            }
            (Some(own), ..) => own.clone(),
            (None, Some(original), _) => self.lower_xattr(original, name)?,
            (None, None, _) => None,
        };
        Ok(value.ok_or(Errno::ENODATA)?)
    }

    fn lower_xattr(self, file: &LowerFile, name: &[u8]) -> Result<Option<Vec<u8>>> {
        let value = self.fs.lower.task.get_xattr(&file.handle, name);
        ignoring(value.map(Some), &[Errno::ENODATA, Errno::EOPNOTSUPP])
    }

    pub(super) fn xattr_names(self, merged: &MergedFile) -> Result<Vec<Name>> {
        let below = merged
            .original
            .as_ref()
            .map(|original| self.fs.lower.task.list_xattrs(&original.handle));
        let below =
            below.filter(|names| !names.as_ref().is_err_and(|error| *error == Errno::EOPNOTSUPP));
        let mut all: BTreeMap<_, _> =
            below.transpose()?.into_iter().flatten().map(|name| (name, true)).collect();
        let own = self.state.xattrs(merged.ino()).filter(|_| merged.is_recorded);
        let own = own.filter(|(name, _)| *name != FLAGS && !is_note(name));
        for (name, _) in own {
            all.insert(name.clone(), self.xattr_if_any(merged, name)?.is_some());
        }
        Ok(all.into_iter().filter(|xattr| xattr.1).map(|xattr| xattr.0).collect())
    }

    /// The extended attributes of a file's record once it is copied up. The ACL and the flags that the overlay shows
    /// have the user's changes so far, so the notes must have those too.
    pub(super) fn xattrs_to_copy_up(self, merged: &MergedFile) -> Result<Vec<Xattr>> {
        let (mut all, acl_note) = (self.xattrs(merged)?, former_acl_note(AclKind::Access));
        let if_noted =
            |note| merged.original.as_ref().filter(|_| self.state.has_note(merged.ino(), note));
        if let Some(original) = if_noted(acl_note) {
            all.push((acl_note.to_vec(), self.lower_xattr(original, ACCESS_ACL)?));
            all.push((ACCESS_ACL.to_vec(), self.xattr_if_any(merged, ACCESS_ACL)?));
        }
        let (flags, noted) = (flags_value(merged.attributes.flags), if_noted(FORMER_FLAGS));
        all.extend((flags.is_some() || noted.is_some()).then(|| (FLAGS.to_vec(), flags)));
        all.extend(
            noted.map(|original| (FORMER_FLAGS.to_vec(), flags_value(original.attributes.flags))),
        );
        Ok(all)
    }

    /// All extended attributes with their values.
    pub(crate) fn xattrs(self, merged: &MergedFile) -> Result<Vec<(Name, Option<Vec<u8>>)>> {
        let names = self.xattr_names(merged)?.into_iter();
        names.map(|name| self.xattr(merged, &name).map(|value| (name, Some(value)))).collect()
    }
}

impl Mutation<'_> {
    /// Sets everything in `changes` except the size. A file with data has its times on its data
    /// file.
    pub(super) fn set_attributes(&mut self, node: &OverlayNode, changes: &Changes) -> Result<()> {
        self.ensure_record(node)?;
        if changes.flags.is_some() || changes.mode.is_some() {
            let (merged, _) = self.view().merged(node)?;
            changes.flags.inspect(|&flags| self.set_flags(&merged, flags));
            changes.mode.map(|_| self.keep_acl_with_mode(&merged)).transpose()?;
        }
        let store = &self.fs.store;
        let time = |time| match time {
            SetTime::Keep => None,
            SetTime::Now => Some(changes.now),
            SetTime::To(time) => Some(time),
        };
        let Record { attributes, own, data, .. } = self.tx.record(node.ino);
        fn set<T>(own: &mut u8, bit: u8, field: &mut T, value: Option<T>) {
            if let Some(value) = value {
                (*field, *own) = (value, *own | bit);
            }
        }
        set(own, Record::MODE, &mut attributes.mode, changes.mode);
        set(own, Record::UID, &mut attributes.uid, changes.uid);
        set(own, Record::GID, &mut attributes.gid, changes.gid);
        set(own, Record::ACCESSED, &mut attributes.accessed, time(changes.accessed));
        set(own, Record::MODIFIED, &mut attributes.modified, time(changes.modified));
        attributes.changed = changes.now;
        if let Some(data) = data.filter(|&data| !store.is_shared(data)) {
            store.set_times(data, changes.accessed, changes.modified)?;
        }
        self.tx.commit()
    }

    fn set_flags(&mut self, merged: &MergedFile, flags: FileFlags) {
        let lower = merged.original.as_ref().map(|original| original.attributes.flags);
        self.note_former(
            merged,
            FORMER_FLAGS,
            flags_value(lower.unwrap_or(merged.attributes.flags)),
        );
        self.tx.push(Op::Xattr(merged.ino(), FLAGS.to_vec(), Some(flags_value(flags))));
    }

    /// Takes a lower file's ACL into its record along with a new mode. If the user removed the ACL later, the
    /// mode's bits for the group, which are meant as a mask, would otherwise grant the group that much.
    fn keep_acl_with_mode(&mut self, merged: &MergedFile) -> Result<()> {
        if merged.original.is_some()
            && merged.attributes.may_have_acl
            && let Some(shown) = self.view().xattr_if_any(merged, ACCESS_ACL)?
        {
            self.note_acl(merged, AclKind::Access, None)?;
            self.tx.push(Op::Xattr(merged.ino(), ACCESS_ACL.to_vec(), Some(Some(shown))));
        }
        Ok(())
    }

    /// Notes the ACLs and flags of a lower directory that is being removed. If the program makes it again, an apply
    /// can then tell what the user has changed since.
    pub(super) fn note_removed_dir(&mut self, merged: &MergedFile) {
        let Some(dir) = merged.original.as_ref().filter(|dir| dir.attributes.file_type.is_dir())
        else {
            return;
        };
        let acls = AclKind::BOTH.map(|kind| {
            let acl = dir
                .attributes
                .may_have_acl
                .then(|| self.view().lower_xattr(dir, kind.xattr_name()));
            (former_acl_note(kind), acl.and_then(Result::ok).flatten())
        });
        for (note, value) in
            acls.into_iter().chain([(FORMER_FLAGS, flags_value(dir.attributes.flags))])
        {
            if value.is_some() || self.tx.state().has_note(merged.ino(), note) {
                self.note_former(merged, note, value);
            }
        }
    }

    /// Notes the lower file's flags or ACL that the program is changing. Until the file is copied up, the program
    /// sees the user's changes, so the latest note counts. After that the first does.
    fn note_former(&mut self, merged: &MergedFile, note: &[u8], value: Option<Vec<u8>>) {
        let (state, ino) = (self.tx.state(), merged.ino());
        if merged.original.is_some() || state[ino].origin.is_some() && !state.has_note(ino, note) {
            self.tx.push(Op::Xattr(ino, note.to_vec(), Some(value)));
        }
    }

    /// Notes what the ACL that the program is setting was derived from. `shown` is the one that it replaces.
    fn note_acl(
        &mut self,
        merged: &MergedFile,
        kind: AclKind,
        shown: Option<Vec<u8>>,
    ) -> Result<()> {
        let former = match &merged.original {
            Some(original) => self.view().lower_xattr(original, kind.xattr_name())?,
            None => shown,
        };
        self.note_former(merged, former_acl_note(kind), former);
        if merged.original.is_none() && self.tx.state()[merged.ino()].origin.is_none() {
            let ids = self.fs.mapped_ids.get().copied().map(ids_value);
            self.tx.push(Op::Xattr(merged.ino(), ACL_WAS_SET.to_vec(), Some(ids)));
        }
        Ok(())
    }

    /// Sets an extended attribute, or removes it if `value` is `None`. An access ACL sets the mode too.
    pub(super) fn set_xattr(
        &mut self,
        node: &OverlayNode,
        name: &[u8],
        mut value: Option<&[u8]>,
        mode: XattrMode,
    ) -> Result<()> {
        let (merged, _) = self.view().merged(node)?;
        let former = self.view().xattr_if_any(&merged, name);
        match (mode, &former) {
            (XattrMode::Create, Ok(Some(_))) => return Err(Errno::EEXIST.into()),
            (XattrMode::Replace, Ok(None)) => return Err(Errno::ENODATA.into()),
            (XattrMode::Create | XattrMode::Replace, Err(error)) => return Err(error.clone()),
            _ => {}
        }
        if value.is_none() {
            self.tx.allow_overdraw();
        }
        self.ensure_record(node)?;
        self.tx.record(node.ino).attributes.changed = self.fs.now();
        if let Some(kind) = AclKind::from_xattr_name(name) {
            let (former, access) = (former?, value.filter(|_| kind == AclKind::Access));
            if let Some(acl) = access.map(Acl::from_xattr).transpose()? {
                let (old, record) = (merged.attributes.mode, self.tx.record(node.ino));
                if old & 0o777 != acl.mode() {
                    record.attributes.mode = old & !0o777 | acl.mode();
                    record.own |= Record::MODE;
                }
                value = value.filter(|_| !acl.is_minimal());
            }
            // `cp -p` and `install` set a minimal ACL in place of `chmod`.
            if value.is_none() && former.is_none() {
                return self.tx.commit();
            }
            self.note_acl(&merged, kind, former)?;
        }
        let is_below =
            |original: &LowerFile| !self.view().has_xattr(&MergedFile::of(original), name, &None);
        let is_kept = value.is_some() || merged.original.as_ref().is_some_and(is_below);
        self.tx.push(Op::Xattr(
            node.ino,
            name.to_vec(),
            is_kept.then(|| value.map(<[u8]>::to_vec)),
        ));
        self.tx.commit()
    }
}
