//! Who may look into whom, among tasks that were given namespaces of their own.
//!
//! Privilege reaches only as far as the caller's confinement, as with Linux's user namespaces.
//! Otherwise a privileged guest could use `/proc/1/root` to get round the mounts that it was given.

use std::sync::Arc;

use super::Caller;
use crate::types::unique;

/// The ids of the confinements that a task is in, outermost first.
#[derive(Clone, Default)]
pub(crate) struct Confinement(Option<Arc<[u64]>>);

impl Confinement {
    fn ids(&self) -> &[u64] {
        self.0.as_deref().unwrap_or_default()
    }

    pub(crate) fn narrowed(&self) -> Confinement {
        Confinement(Some(self.ids().iter().copied().chain([unique()]).collect()))
    }

    /// What a [`Caller`] records of it: 0 for none.
    pub(crate) fn innermost(&self) -> u64 {
        self.ids().last().copied().unwrap_or(0)
    }

    /// Whether a task that is confined so lies within the reach of `caller`.
    pub(crate) fn is_open_to(&self, caller: &Caller) -> bool {
        !caller.is_confined() || self.ids().contains(&caller.confinement)
    }
}
