//! A node's extended attributes.

use std::collections::BTreeMap;

use super::quota::{Amount, Quota};
use crate::types::{Errno, XattrMode};

/// The charge for the map itself, which comes with the first attribute.
const FIRST: u64 = 384;
/// The charge for each attribute besides its name and value.
const OVERHEAD: u64 = 96;

/// One word, as few files have any.
#[derive(Default)]
pub(crate) struct Xattrs(Option<Box<Map>>);

struct Map {
    values: BTreeMap<Box<[u8]>, Box<[u8]>>,
    taken: u64,
}

fn cost(name: &[u8], value: &[u8]) -> u64 {
    OVERHEAD + (name.len() + value.len()) as u64
}

impl Xattrs {
    /// The bytes that are charged for.
    #[inline]
    pub(crate) fn taken(&self) -> u64 {
        self.0.as_ref().map_or(0, |map| map.taken)
    }

    pub(crate) fn get(&self, name: &[u8]) -> Option<&[u8]> {
        Some(self.0.as_ref()?.values.get(name)?)
    }

    pub(crate) fn names(&self) -> Vec<Vec<u8>> {
        self.0.iter().flat_map(|map| map.values.keys()).map(|name| name.to_vec()).collect()
    }

    pub(crate) fn set(
        &mut self,
        name: &[u8],
        value: &[u8],
        mode: XattrMode,
        quota: &Quota,
    ) -> Result<(), Errno> {
        let old = self.get(name).map(|old| cost(name, old));
        match (mode, old) {
            (XattrMode::Create, Some(_)) => return Err(Errno::EEXIST),
            (XattrMode::Replace, None) => return Err(Errno::ENODATA),
            _ => {}
        }
        let before = self.taken();
        let taken = before.max(FIRST) - old.unwrap_or(0) + cost(name, value);
        quota.charge(Amount::bytes(taken.saturating_sub(before)))?;
        quota.refund(Amount::bytes(before.saturating_sub(taken)));
        let map = self.0.get_or_insert_with(|| Box::new(Map { values: BTreeMap::new(), taken }));
        map.taken = taken;
        map.values.insert(name.into(), value.into());
        Ok(())
    }

    pub(crate) fn remove(&mut self, name: &[u8], quota: &Quota) -> Result<(), Errno> {
        let map = self.0.as_mut().ok_or(Errno::ENODATA)?;
        let before = map.taken;
        map.taken -= cost(name, &map.values.remove(name).ok_or(Errno::ENODATA)?);
        self.0.take_if(|map| map.values.is_empty());
        quota.refund(Amount::bytes(before - self.taken()));
        Ok(())
    }
}
