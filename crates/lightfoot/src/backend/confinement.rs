//! Which tasks may inspect which others through `/proc`, among tasks that were given namespaces of their
//! own.
//!
//! Privilege reaches only as far as the caller's confinement, as with Linux's user namespaces. Otherwise a
//! privileged guest could use `/proc/1/root` to get round the mounts that it was given.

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

    /// A new confinement, nested inside this one.
    pub(crate) fn narrowed(&self) -> Confinement {
        Confinement(Some(self.ids().iter().copied().chain([unique()]).collect()))
    }

    /// The id of the innermost confinement, or 0 for none. A [`Caller`] records only this.
    pub(crate) fn innermost(&self) -> u64 {
        self.ids().last().copied().unwrap_or(0)
    }

    /// Whether `caller` may reach a task with this confinement: the caller is unconfined, or the task is
    /// inside the caller's confinement.
    pub(crate) fn is_open_to(&self, caller: &Caller) -> bool {
        !caller.is_confined() || self.ids().contains(&caller.confinement)
    }
}
