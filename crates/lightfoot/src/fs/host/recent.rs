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
pub(super) struct Recent([Mutex<Option<Kept>>; SLOTS]);

struct Kept {
    identity: Identity,
    fd: Arc<OwnedFd>,
    /// No later than when it was seen inside the root.
    since: Instant,
}

impl Recent {
    fn slot(&self, identity: Identity) -> &Mutex<Option<Kept>> {
        &self.0[(identity.ino.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % SLOTS]
    }

    pub(super) fn get(&self, identity: Identity, now: Instant) -> Option<Arc<OwnedFd>> {
        let slot = self.slot(identity).lock();
        let kept =
            slot.as_ref().filter(|kept| kept.identity == identity && now < kept.since + MAX_AGE)?;
        Some(Arc::clone(&kept.fd))
    }

    pub(super) fn keep(&self, identity: Identity, fd: OwnedFd, since: Instant) {
        let closed_after_unlocking =
            self.slot(identity).lock().replace(Kept { identity, fd: Arc::new(fd), since });
        drop(closed_after_unlocking);
    }
}
