//! Telling those who cache on top of a filesystem that it has changed.

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;

use crate::backend::{Lease, Token};

#[derive(Default)]
pub(crate) struct Observers {
    /// Never cleared. A change to a filesystem that nobody observes only reads it.
    are_any: AtomicBool,
    current: Mutex<Option<(Token, Lease)>>,
}

impl Observers {
    /// Holds until the filesystem is next changed through lightfoot, or invalidated.
    pub(crate) fn lease(&self) -> Lease {
        let mut current = self.current.lock();
        let fresh = || {
            self.are_any.store(true, SeqCst);
            let token = Token::new();
            (token.clone(), Lease::FOREVER.until(&token))
        };
        current.get_or_insert_with(fresh).1.clone()
    }

    #[cold]
    fn revoke(&self) {
        // Under the lock, so that a change which finds no token returns after it was revoked.
        self.current.lock().take().inspect(|(token, _)| token.revoke());
    }
}

/// Notifies at the end of a call that has changed something, when all of that can be seen.
pub(super) struct Notice<'a> {
    pub(super) observers: &'a Observers,
    pub(super) is_due: Cell<bool>,
}

impl Drop for Notice<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.is_due.get() && self.observers.are_any.load(SeqCst) {
            self.observers.revoke();
        }
    }
}
