//! How a back end calls off answers that it has given.

use std::sync::Arc;

use parking_lot::Mutex;

type Invalidate = Arc<dyn Fn(&[u8], bool) + Send + Sync>;

/// Unlike a token, it costs a warm walk nothing. It works while its back end is mounted.
#[derive(Clone, Default)]
pub(crate) struct Recall(Arc<Mutex<Option<Invalidate>>>);

impl Recall {
    pub(crate) fn bind(&self, invalidate: Option<Invalidate>) {
        let former = std::mem::replace(&mut *self.0.lock(), invalidate);
        drop(former);
    }

    /// As an embedder's invalidation. It waits for renames, so no call of the back end may be waiting
    /// for the caller.
    pub(crate) fn path(&self, path: &[u8], subtree: bool) {
        let invalidate = self.0.lock().clone();
        invalidate.inspect(|invalidate| invalidate(path, subtree));
    }

    pub(crate) fn everything(&self) {
        self.path(b"", true);
    }
}
