//! A thread's wish not to wait for a server, a pipe or a stream. A call looks at it only on its way to one of those.

use std::cell::Cell;

thread_local! {
    static REFUSES: Cell<bool> = const { Cell::new(false) };
}

/// Puts the earlier setting back when it is dropped.
struct Restore(bool);

impl Drop for Restore {
    #[inline]
    fn drop(&mut self) {
        REFUSES.set(self.0);
    }
}

#[inline]
pub(crate) fn refusing_to_wait<T>(refuses: bool, work: impl FnOnce() -> T) -> T {
    let _restore = Restore(REFUSES.replace(refuses));
    work()
}

#[inline]
pub(crate) fn refuses_to_wait() -> bool {
    REFUSES.get()
}
