//! [`std::thread`], with a [`spawn`] that hands the entered task on.

#[doc(no_inline)]
pub use std::thread::*;

/// As [`std::thread::spawn`], but the new thread is in the caller's task. For a [`Builder`] or a [`scope`], wrap
/// the closure in [`hand_over`](crate::hand_over).
pub fn spawn<F, T>(work: F) -> JoinHandle<T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    std::thread::spawn(crate::hand_over(work))
}
