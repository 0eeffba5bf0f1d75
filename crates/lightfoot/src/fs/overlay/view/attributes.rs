//! Reading extended attributes from both layers, and changing attributes of any kind. Neither
//! copies a file's data up.

use std::collections::BTreeMap;

use super::lower::LowerFile;
use super::merged::{MergedFile, MergedView};
use super::mutation::Mutation;
use super::node::OverlayNode;
use crate::backend::Changes;
use crate::fs::overlay::store::{Name, Op, Record};
use crate::types::{Errno, Result, SetTime, XattrMode};

impl MergedView<'_> {
    pub(crate) fn xattr(self, merged: &MergedFile, name: &[u8]) -> Result<Vec<u8>> {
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

    /// Sets an extended attribute, or removes it if `value` is `None`.
    pub(super) fn set_xattr(
        &mut self,
        node: &OverlayNode,
        name: &[u8],
        value: Option<&[u8]>,
        mode: XattrMode,
    ) -> Result<()> {
        let (merged, _) = self.view().merged(node)?;
        match (mode, self.view().xattr(&merged, name)) {
            (XattrMode::Create, Ok(_)) => return Err(Errno::EEXIST.into()),
            (XattrMode::Replace, Err(error)) => return Err(error),
            _ => {}
        }
        if value.is_none() {
            self.tx.allow_overdraw();
        }
        self.ensure_record(node)?;
        self.tx.record(node.ino).attributes.changed = self.fs.now();
        let is_below =
            |original: &LowerFile| self.fs.lower.task.get_xattr(&original.handle, name).is_ok();
        let is_kept = value.is_some() || merged.original.as_ref().is_some_and(is_below);
        self.tx.push(Op::Xattr(
            node.ino,
            name.to_vec(),
            is_kept.then(|| value.map(<[u8]>::to_vec)),
        ));
        self.tx.commit()
    }
}
