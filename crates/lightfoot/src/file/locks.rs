//! An open file's way to its node's [`LockTable`], and to a back end that shares locks.

use std::sync::Arc;

use super::OpenFile;
use crate::backend::{Caller, LockAction, LockRequest};
use crate::locks::{LockTable, Source};
use crate::mount::{Budget, Mount};
use crate::names::Entry;
use crate::node::Node;
use crate::types::Result;

/// What an open file needs for each lock, found once.
pub(crate) struct Locker {
    pub(crate) table: Arc<LockTable>,
    pub(crate) budget: Arc<Budget>,
}

impl OpenFile {
    /// Tells apart the files that are open.
    #[inline]
    pub(crate) fn address(&self) -> u64 {
        std::ptr::from_ref(self).addr() as u64
    }

    #[inline]
    pub(crate) fn locker(&self) -> &Locker {
        self.locker.get_or_init(|| {
            let table = Node::extend(Entry::held_node(self.place.entry.held()), LockTable::default);
            Box::new(Locker { table, budget: Arc::clone(self.place.budget()) })
        })
    }

    /// Whether locks also go to the back end, which has to have opened the file for that.
    #[inline]
    pub(crate) fn shares_locks(&self) -> bool {
        self.place.sb().protocol.shares_locks && self.kind.backend_state().is_some()
    }

    /// Runs `act` with the back end as a [`Source`], if it shares locks. This works even after a forced
    /// unmount, so that a close can still unlock.
    pub(crate) fn with_lock_source<T>(
        &self,
        user: &Caller,
        act: impl FnOnce(Option<Source>) -> T,
    ) -> Result<T> {
        let Some(state) = self.kind.backend_state().filter(|_| self.shares_locks()) else {
            return Ok(act(None));
        };
        let op = Mount::begin_close(self.place.mount.held(), user)?;
        let ask = |request: &LockRequest| {
            let conflict =
                op.driver.lock(&op.call, op.target(&self.place.entry).arg(), state, request)?;
            // The last holder may have been another process, and have changed the file.
            if conflict.is_none() && matches!(request.action, LockAction::Take(_)) {
                op.expire(self.place.node());
                op.stop_leasing_beside(&self.place.entry);
            }
            Ok(conflict)
        };
        Ok(act(Some(Source { call: &op.call, ask: &ask })))
    }

    /// Runs a close's part in ending locks, if the node has any.
    pub(crate) fn end_locks(&self, end: impl Fn(&LockTable, Option<Source>)) {
        let Some(table): Option<Arc<LockTable>> = self.place.node().extension() else { return };
        // The back end cannot be called once it is shut down, or after a fork.
        if self.with_lock_source(&self.opener, |source| end(&table, source)).is_err() {
            end(&table, None);
        }
    }
}
