//! A node's extended attributes.

use std::collections::BTreeMap;

use super::cost;
use super::quota::{Amount, Quota};
use crate::types::{Errno, XattrMode};

#[derive(Default)]
pub(super) struct Xattrs {
    values: BTreeMap<Box<[u8]>, Box<[u8]>>,
    /// The bytes that are charged for.
    taken: u64,
}

impl Xattrs {
    pub(super) fn taken(&self) -> u64 {
        self.taken
    }

    pub(super) fn get(&self, name: &[u8]) -> Option<Vec<u8>> {
        self.values.get(name).map(|value| value.to_vec())
    }

    pub(super) fn names(&self) -> Vec<Vec<u8>> {
        self.values.keys().map(|name| name.to_vec()).collect()
    }

    pub(super) fn set(
        &mut self,
        name: &[u8],
        value: &[u8],
        mode: XattrMode,
        quota: &Quota,
    ) -> Result<(), Errno> {
        let old = self.values.get(name).map(|old| cost::xattr(name, old));
        match (mode, old) {
            (XattrMode::Create, Some(_)) => return Err(Errno::EEXIST),
            (XattrMode::Replace, None) => return Err(Errno::ENODATA),
            _ => {}
        }
        let taken = self.taken.max(cost::FIRST_XATTR) - old.unwrap_or(0) + cost::xattr(name, value);
        quota.charge(Amount::bytes(taken.saturating_sub(self.taken)))?;
        quota.refund(Amount::bytes(self.taken.saturating_sub(taken)));
        self.taken = taken;
        self.values.insert(name.into(), value.into());
        Ok(())
    }

    pub(super) fn remove(&mut self, name: &[u8], quota: &Quota) -> Result<(), Errno> {
        let freed = cost::xattr(name, &self.values.remove(name).ok_or(Errno::ENODATA)?);
        let freed = if self.values.is_empty() {
            std::mem::take(self).taken
        } else {
            self.taken -= freed;
            freed
        };
        quota.refund(Amount::bytes(freed));
        Ok(())
    }
}
