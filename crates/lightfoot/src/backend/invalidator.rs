//! How a back end calls off answers that it has given.

use crate::sync::Mutex;
use std::sync::{Arc, OnceLock};

type Invalidate = Arc<dyn Fn(&[u8], bool) + Send + Sync>;

/// Unlike a token, it costs a warm walk nothing. It works while its back end is mounted.
#[derive(Clone, Default)]
pub(crate) struct Invalidator(Arc<Callbacks>);

#[derive(Default)]
struct Callbacks {
    invalidate: Mutex<Option<Invalidate>>,
    catch_up: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl Invalidator {
    pub(crate) fn bind(&self, invalidate: Option<Invalidate>) {
        let former = std::mem::replace(&mut *self.0.invalidate.lock(), invalidate);
        drop(former);
    }

    /// As an embedder's invalidation. It waits for renames, so no call of the back end may be waiting
    /// for the caller.
    pub(crate) fn path(&self, path: &[u8], subtree: bool) {
        let invalidate = self.0.invalidate.lock().clone();
        invalidate.inspect(|invalidate| invalidate(path, subtree));
    }

    pub(crate) fn everything(&self) {
        self.path(b"", true);
    }

    /// For a back end that hears of its source's changes: `take_in` returns once it has called off
    /// all that they have made untrue so far.
    pub(crate) fn on_catch_up(&self, take_in: impl Fn() + Send + Sync + 'static) {
        let _ = self.0.catch_up.set(Box::new(take_in));
    }

    /// False if the back end hears of no changes.
    pub(crate) fn catch_up(&self) -> bool {
        self.0.catch_up.get().inspect(|take_in| take_in()).is_some()
    }
}
