//! What an embedder puts behind an open file in the place of a filesystem: pipes, sockets, devices.

use std::any::Any;
use std::sync::Arc;
use std::task::Waker;

use super::Call;
use crate::types::{Errno, OpenFlags, Readiness, Result, Whence};

/// The embedder's side of an open file, which is dropped when that is closed.
///
/// Calls run with no lock held, and an unmount never waits for them. A stream that has to wait is best written
/// with [`poll`](Stream::poll): its `read` and `write` return EAGAIN, and lightfoot waits unless the file is
/// `NONBLOCK`. Such a wait can be [interrupted](crate::Interrupt), as can one in [`Call::wait`].
#[expect(unused_variables, reason = "the defaults name their parameters for the documentation")]
pub trait Stream: Any + Send + Sync {
    /// Reads, and returns how much. `offset` is given for `pread` alone.
    fn read(&self, call: &Call, buffer: &mut [u8], offset: Option<u64>) -> Result<usize> {
        Err(Errno::EINVAL.into())
    }

    /// Writes, and returns how much. `offset` is given for `pwrite` alone.
    fn write(&self, call: &Call, data: &[u8], offset: Option<u64>) -> Result<usize> {
        Err(Errno::EINVAL.into())
    }

    /// `lseek`. A stream that has a position keeps it itself. Unless this succeeds for a distance
    /// of 0 from the present position, `pread` and `pwrite` fail as it does.
    fn seek(&self, call: &Call, distance: i64, whence: Whence) -> Result<u64> {
        Err(Errno::ESPIPE.into())
    }

    /// Which calls would not be EAGAIN now. If given a waker, the stream wakes it when that may have changed.
    /// The same waker may be given many times: see [`Waker::will_wake`].
    ///
    /// `None` says that the stream does not report readiness. It then counts as always ready, and an EAGAIN from
    /// it goes to the caller.
    fn poll(&self, call: &Call, waker: Option<&Waker>) -> Option<Readiness> {
        None
    }

    /// Answers [`File::ioctl`](crate::File::ioctl).
    fn ioctl(&self, call: &Call, request: u32, argument: &mut [u8]) -> Result<u32> {
        Err(Errno::ENOTTY.into())
    }

    /// Opens it anew, as `/proc/self/fd/N` does for a pipe. Not called for a [`Device`]'s streams.
    fn reopen(self: Arc<Self>, call: &Call, flags: OpenFlags) -> Result<Arc<dyn Stream>> {
        Err(Errno::ENXIO.into())
    }
}

/// What a device node opens. See [`Task::add_device`](crate::Task::add_device).
pub trait Device: Send + Sync + 'static {
    /// Called once the caller's right to the node has been checked.
    fn open(&self, call: &Call, flags: OpenFlags) -> Result<Arc<dyn Stream>>;
}

impl<F: Fn(&Call, OpenFlags) -> Result<Arc<dyn Stream>> + Send + Sync + 'static> Device for F {
    fn open(&self, call: &Call, flags: OpenFlags) -> Result<Arc<dyn Stream>> {
        self(call, flags)
    }
}
