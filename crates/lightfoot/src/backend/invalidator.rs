//! How a back end invalidates answers that the core has cached.

use crate::sync::Mutex;
use std::sync::{Arc, OnceLock};

/// Takes a path from the back end's root, and whether to invalidate everything below it too.
type Invalidate = Arc<dyn Fn(&[u8], bool) + Send + Sync>;

/// A back end's handle for invalidating the name cache by path. Unlike a token, it costs a warm walk
/// nothing. It does nothing while its back end is not mounted.
#[derive(Clone, Default)]
pub(crate) struct Invalidator(Arc<Callbacks>);

#[derive(Default)]
struct Callbacks {
    invalidate: Mutex<Option<Invalidate>>,
    catch_up: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl Invalidator {
    /// Connects it to a mounted filesystem, or with `None` disconnects it.
    pub(crate) fn bind(&self, invalidate: Option<Invalidate>) {
        let former = std::mem::replace(&mut *self.0.invalidate.lock(), invalidate);
        drop(former);
    }

    /// Invalidates `path`, and with `subtree` everything below it, as an embedder's invalidation does. It
    /// takes the rename lock, so it can deadlock if any call into the back end is waiting for the calling
    /// thread.
    pub(crate) fn path(&self, path: &[u8], subtree: bool) {
        let invalidate = self.0.invalidate.lock().clone();
        invalidate.inspect(|invalidate| invalidate(path, subtree));
    }

    pub(crate) fn everything(&self) {
        self.path(b"", true);
    }

    /// Registers the hook of a back end that is notified of changes to its source. `take_in` must return
    /// only once it has invalidated every answer that the changes so far have made stale.
    pub(crate) fn on_catch_up(&self, take_in: impl Fn() + Send + Sync + 'static) {
        let _ = self.0.catch_up.set(Box::new(take_in));
    }

    /// Runs the hook from [`Invalidator::on_catch_up`]. False if the back end has registered none.
    pub(crate) fn catch_up(&self) -> bool {
        self.0.catch_up.get().inspect(|take_in| take_in()).is_some()
    }
}
