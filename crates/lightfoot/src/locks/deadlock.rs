//! Which owner of POSIX locks waits for which other, across all files, so that a cycle gives EDEADLK.

use std::collections::{BTreeMap, BTreeSet};

use super::Owner;
use crate::sync::SpinLock;
use crate::types::{Errno, unique};

/// From a waiting owner and the number of its wait, to the owner that it waits for. The threads of one
/// process may wait for several.
static WAITS: SpinLock<BTreeMap<(Owner, u64), Owner>> = SpinLock::new(BTreeMap::new());

/// Records that one owner waits for another, until it is dropped. The thread that wakes the waiter drops
/// it, so that no later wait sees a cycle through a wait that is already over.
pub(super) struct WaitsFor((Owner, u64));

impl WaitsFor {
    /// EDEADLK if `blocker` waits for `waiter`, directly or through others.
    ///
    /// Any thread may use an open file. So, as on Linux, an open file's own wait is never refused, and a wait
    /// for one is not recorded. Its wait for a process still counts against that process.
    pub(super) fn new(waiter: Owner, blocker: Owner) -> Result<Option<WaitsFor>, Errno> {
        let is_file = |owner| matches!(owner, Owner::File(_));
        let mut waits = WAITS.lock();
        let mut pending = Vec::from_iter((!is_file(waiter)).then_some(blocker));
        let mut seen = BTreeSet::new();
        while let Some(owner) = pending.pop() {
            if owner == waiter {
                return Err(Errno::EDEADLK);
            }
            if seen.insert(owner) {
                pending.extend(waits.range((owner, 0)..=(owner, u64::MAX)).map(|(_, &next)| next));
            }
        }
        Ok((!is_file(blocker)).then(|| {
            let key = (waiter, unique());
            waits.insert(key, blocker);
            WaitsFor(key)
        }))
    }
}

impl Drop for WaitsFor {
    fn drop(&mut self) {
        WAITS.lock().remove(&self.0);
    }
}
