//! The name under which each directory was first found.
//!
//! If directories had two names each, walking a small image would never end. The records outlive the name cache, so that no
//! image can hide a second name behind many others.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use lightfoot::Result;

use crate::error::damaged;
use crate::lock::Mutex;

#[derive(Default)]
pub(crate) struct DirNames {
    keys: RandomState,
    /// The parent and a hash of the name, or `None` for a directory that this mount has moved or removed.
    by_ino: Mutex<HashMap<u32, Option<(u32, u32)>>>,
}

impl DirNames {
    /// EUCLEAN if the directory `ino` has been found under another name.
    pub(crate) fn check(&self, parent: u32, name: &[u8], ino: u32) -> Result<()> {
        let found = (parent, self.keys.hash_one(name) as u32);
        let mut all = self.by_ino.lock();
        if all.entry(ino).or_insert(Some(found)).is_none_or(|first| first == found) {
            return Ok(());
        }
        // A directory inside itself is left to the core, which says ELOOP.
        let above = std::iter::successors(Some(parent), |dir| Some((*all.get(dir)?)?.0));
        if above.take(all.len() + 1).any(|dir| dir == ino) {
            return Ok(());
        }
        let shown = name.escape_ascii();
        let harm = format!(
            "it has a second name, \"{shown}\"; check the image with `lightfoot ufs check`"
        );
        Err(damaged(format!("directory {ino}"), harm))
    }

    /// Call this before the directory is moved or removed.
    pub(crate) fn exempt(&self, ino: u32) {
        self.by_ino.lock().insert(ino, None);
    }
}
