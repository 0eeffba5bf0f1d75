//! Reading extended attributes from both layers, and changing attributes of any kind. Neither
//! copies a file's data up.
//!
//! Three entries of an access ACL mirror the mode. The ACL and the mode may come from different layers, so those
//! entries are always taken from the mode as the ACL is read.

use std::collections::BTreeMap;

use super::lower::LowerFile;
use super::merged::{MergedFile, MergedView};
use super::mutation::Mutation;
use super::node::OverlayNode;
use crate::backend::Changes;
use crate::fs::disk::{FLAGS, acl_with_mode, flags_value, ignoring, is_same_value};
use crate::fs::overlay::store::{FORMER_ACL, FORMER_FLAGS, Name, Op, Record, is_note};
use crate::types::{Acl, AclKind, Errno, Result, SetTime, XattrMode};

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
        let kinds = &AclKind::BOTH[..=usize::from(one.attributes.file_type.is_dir())];
        let is_same =
            |name| self.xattr_if_any(one, name).is_ok_and(|acl| self.has_xattr(other, name, &acl));
        one.attributes.flags == other.attributes.flags
            && kinds.iter().map(|kind| kind.xattr_name()).all(is_same)
    }

    fn stored_xattr(self, merged: &MergedFile, name: &[u8]) -> Result<Vec<u8>> {
        let own = self.state.xattr(merged.ino(), name).filter(|_| merged.is_recorded);
        match own.cloned().or_else(|| merged.original.is_none().then_some(None)) {
            Some(value) => Ok(value.ok_or(Errno::ENODATA)?),
            None => {
                let original = merged.original.as_ref().ok_or(Errno::ENODATA)?;
                let value = self.fs.lower.task.get_xattr(&original.handle, name);
                value.map_err(|error| {
                    if error == Errno::EOPNOTSUPP { Errno::ENODATA.into() } else { error }
                })
            }
        }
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
        all.extend(own.map(|(name, value)| (name.clone(), value.is_some())));
        Ok(all.into_iter().filter(|xattr| xattr.1).map(|xattr| xattr.0).collect())
    }

    /// All extended attributes with their values, for a copy.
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
        if let Some(flags) = changes.flags {
            let former = self.view().merged(node)?.0.attributes.flags;
            self.note_former(node, FORMER_FLAGS, flags_value(former));
            self.tx.push(Op::Xattr(node.ino, FLAGS.to_vec(), Some(flags_value(flags))));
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
        if let Some(data) = *data {
            store.set_times(data, changes.accessed, changes.modified)?;
        }
        self.tx.commit()
    }

    /// Notes a lower file's flags or ACL, if this is the program's first change to them.
    fn note_former(&mut self, node: &OverlayNode, note: &[u8], value: Option<Vec<u8>>) {
        let state = self.tx.state();
        if state[node.ino].origin.is_some() && state.xattr(node.ino, note).is_none() {
            self.tx.push(Op::Xattr(node.ino, note.to_vec(), Some(value)));
        }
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
        if name == ACCESS_ACL {
            let former = former?;
            if let Some(acl) = value.map(Acl::from_xattr).transpose()? {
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
            self.note_former(node, FORMER_ACL, former);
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
