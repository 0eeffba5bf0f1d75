//! How a back end calls off every answer that it has given.

use std::sync::Arc;

use parking_lot::Mutex;

type Invalidate = Arc<dyn Fn() + Send + Sync>;

/// Unlike a token, it costs a warm walk nothing. It works while its back end is mounted.
#[derive(Clone, Default)]
pub(crate) struct Recall(Arc<Mutex<Option<Invalidate>>>);

impl Recall {
    pub(crate) fn bind(&self, invalidate: Option<Invalidate>) {
        let former = std::mem::replace(&mut *self.0.lock(), invalidate);
        drop(former);
    }

    /// It waits for renames, so no call of the back end may be waiting for the caller.
    pub(crate) fn everything(&self) {
        let invalidate = self.0.lock().clone();
        invalidate.inspect(|invalidate| invalidate());
    }
}
