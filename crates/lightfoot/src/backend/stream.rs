//! What an embedder puts behind an open file in the place of a filesystem: pipes, sockets, devices.

use std::any::Any;
use std::sync::Arc;

use super::Call;
use crate::types::{Errno, OpenFlags, Result, Whence};

/// The embedder's side of an open file, which is dropped when that is closed.
///
/// Calls run with no lock held, so one may block while others go on. An unmount never waits for
/// them.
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
