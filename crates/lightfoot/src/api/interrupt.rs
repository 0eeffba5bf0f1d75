//! Ending another thread's wait.

use std::fmt;
use std::sync::Arc;

use crate::sync::Signal;

/// Interrupts a blocking call from another thread, as a signal does. Clones are the same interrupt.
///
/// ```
/// use lightfoot::{Errno, Interrupt, OpenFlags, Task, Tmpfs};
///
/// let (reader, _writer) = Task::new(Tmpfs::new()).pipe(OpenFlags::empty())?;
/// let interrupt = Interrupt::new();
/// std::thread::scope(|threads| {
///     let blocked = threads.spawn(|| interrupt.scope(|| reader.read_next(&mut [0; 10])));
///     interrupt.raise();
///     assert_eq!(blocked.join().unwrap().unwrap_err(), Errno::EINTR);
/// });
/// # Ok::<(), lightfoot::Error>(())
/// ```
///
/// It ends a wait for a lock, a pipe, a stream, an event or an NFS server, and a wait behind another call that
/// is stuck in a back end. A write that has made progress returns its count instead of EINTR, and leaves the
/// interrupt pending. Note that `std`'s `read_to_end` and `write_all` try again after EINTR.
#[derive(Clone)]
pub struct Interrupt(Arc<Signal>);

impl Interrupt {
    /// An interrupt that is not pending.
    pub fn new() -> Interrupt {
        Interrupt(Arc::new(Signal::new()))
    }

    /// Runs `work`, whose calls on this thread this interrupt can end. If scopes nest, only the innermost
    /// counts.
    pub fn scope<T>(&self, work: impl FnOnce() -> T) -> T {
        Signal::listen(&self.0, work)
    }

    /// Makes one call in a [scope](Interrupt::scope) fail with EINTR: one that is waiting now, or else the
    /// next that would wait. Until then the interrupt is pending, and raising it again adds nothing.
    pub fn raise(&self) {
        self.0.send();
    }

    /// Whether a call in a scope is asleep for a lock, a pipe, a stream or an event, so that a test can go on
    /// without guessing. A call that wakes it has made this `None` by the time that it returns. The number is
    /// different for each sleep.
    pub fn blocked(&self) -> Option<u64> {
        self.0.parked()
    }

    /// Withdraws the interrupt, and returns whether it was pending.
    pub fn clear(&self) -> bool {
        self.0.take()
    }
}

impl Default for Interrupt {
    fn default() -> Interrupt {
        Interrupt::new()
    }
}

impl fmt::Debug for Interrupt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Interrupt").finish_non_exhaustive()
    }
}
