//! The directories that lookups have just used, so that a run of misses is one system call each.
//!
//! A descriptor follows its directory even out of the root, so it is reused only for a moment, and
//! only to look: never to open or change anything.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::status::Identity;

const SLOTS: usize = 8;
const MAX_AGE: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(super) struct Recent(Mutex<Vec<Kept>>);

struct Kept {
    identity: Identity,
    fd: Arc<OwnedFd>,
    /// No later than when it was seen inside the root.
    since: Instant,
}

impl Recent {
    pub(super) fn get(&self, identity: Identity, now: Instant) -> Option<Arc<OwnedFd>> {
        let mut all = self.0.lock();
        let at =
            all.iter().rposition(|kept| kept.identity == identity && now < kept.since + MAX_AGE)?;
        // The latest used stand last.
        all[at..].rotate_left(1);
        all.last().map(|kept| Arc::clone(&kept.fd))
    }

    pub(super) fn keep(&self, identity: Identity, fd: OwnedFd, since: Instant) {
        let mut all = self.0.lock();
        let closed_after_unlocking = (all.len() == SLOTS).then(|| all.remove(0));
        all.push(Kept { identity, fd: Arc::new(fd), since });
        drop(all);
        drop(closed_after_unlocking);
    }
}
