//! Which owner of POSIX locks waits for which other, across all files, so that a cycle gives EDEADLK.

use std::collections::{BTreeMap, BTreeSet};

use super::Owner;
use crate::sync::SpinLock;
use crate::types::unique;

/// From a waiting owner and the number of its wait, to the owner that it waits for. The threads of one
/// process may wait for several.
static WAITS: SpinLock<BTreeMap<(Owner, u64), Owner>> = SpinLock::new(BTreeMap::new());

/// Records that one owner waits for another, until it is dropped. The thread that wakes the waiter drops
/// it, so that no later wait sees a cycle through a wait that is already over.
pub(super) struct WaitsFor((Owner, u64));

impl WaitsFor {
    /// `None` if `blocker` waits for `waiter`, directly or through others.
    pub(super) fn new(waiter: Owner, blocker: Owner) -> Option<WaitsFor> {
        let mut waits = WAITS.lock();
        let (mut pending, mut seen) = (vec![blocker], BTreeSet::new());
        while let Some(owner) = pending.pop() {
            if owner == waiter {
                return None;
            }
            if seen.insert(owner) {
                pending.extend(waits.range((owner, 0)..=(owner, u64::MAX)).map(|(_, &next)| next));
            }
        }
        let key = (waiter, unique());
        waits.insert(key, blocker);
        Some(WaitsFor(key))
    }
}

impl Drop for WaitsFor {
    fn drop(&mut self) {
        WAITS.lock().remove(&self.0);
    }
}
