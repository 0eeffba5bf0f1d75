//! A way back to a place that keeps nothing in use: not its mount busy, nor its filesystem alive.

use super::{Mount, Place};
use crate::backend::Caller;
use crate::names::NameBuffer;
use crate::sync::Weak;
use crate::types::{Errno, PATH_MAX, Result};

pub(crate) struct Trace {
    mount: Weak<Mount>,
    /// The names from the mount's root to the place, last first.
    names: Vec<NameBuffer>,
}

impl Trace {
    /// `None` if the place is not below its mount's root, or is further from it than a path can be long.
    pub(crate) fn of(place: &Place) -> Option<Trace> {
        let root = Place::root_of(place.mount.held()).entry;
        let (mut at, mut names, mut len) = (place.clone(), Vec::new(), 0);
        while at.entry.peek() != root.peek() {
            let (parent, name) = at.parent_and_name().filter(|_| len < PATH_MAX)?;
            (at.entry, len) = (parent, len + name.len() + 1);
            names.push(name);
        }
        Some(Trace { mount: place.mount.held().downgrade(), names })
    }

    /// What the same names lead to now. ESTALE if the mount has gone.
    pub(crate) fn follow(&self, user: &Caller) -> Result<Place> {
        let root = Place::root_of(self.mount.upgrade().ok_or(Errno::ESTALE)?.held());
        let (op, mut entry) = (root.begin_call(user)?, root.entry.clone());
        for name in self.names.iter().rev() {
            entry = op.lookup(&entry, name, false)?.ok_or(Errno::ENOENT)?.entry;
        }
        Ok(Place { entry, mount: root.mount.clone() })
    }
}
