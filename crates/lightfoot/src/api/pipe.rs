//! Making a pipe, and its capacity.

use super::{File, Task};
use crate::file::FileKind;
use crate::ops;
use crate::pipe::PipeEnd;
use crate::types::{Errno, OpenFlags, Result};

impl Task {
    /// `pipe2`: a new pipe's end for reading, and its end for writing. It holds 64 KiB.
    ///
    /// A read waits for data, and gives 0 once every writer is closed. A write waits for room, and is EPIPE
    /// once every reader is closed. Writes of up to 4,096 bytes are never split or mixed with others.
    ///
    /// ```
    /// use std::io::{Write, read_to_string};
    ///
    /// use lightfoot::{OpenFlags, Task, Tmpfs};
    ///
    /// let (reader, mut writer) = Task::new(Tmpfs::new()).pipe(OpenFlags::empty())?;
    /// std::thread::spawn(move || write!(writer, "through the pipe"));
    /// assert_eq!(read_to_string(reader)?, "through the pipe");
    /// # Ok::<(), lightfoot::Error>(())
    /// ```
    ///
    /// # Errors
    /// EINVAL for any flag but `NONBLOCK`, `DIRECT` and `CLOEXEC`. ENFILE at the namespace's
    /// [limit](crate::Limits::pipe_bytes).
    pub fn pipe(&self, flags: OpenFlags) -> Result<(File, File)> {
        Ok(ops::pipe::create(self.context().hold().held(), flags)?.map(File::from_open).into())
    }
}

impl File {
    fn pipe_end(&self) -> Result<&PipeEnd, Errno> {
        if let FileKind::Pipe(end) = &self.open.kind { Ok(end) } else { Err(Errno::EBADF) }
    }

    /// `F_GETPIPE_SZ`. EBADF unless this is a pipe or a FIFO.
    pub fn pipe_capacity(&self) -> Result<usize> {
        Ok(self.pipe_end()?.capacity())
    }

    /// `F_SETPIPE_SZ`. Returns the new capacity: `bytes`, rounded up to a power of two and at least 4,096.
    ///
    /// # Errors
    /// EBADF unless this is a pipe or a FIFO. EBUSY if it holds more than that now. EPERM past the
    /// namespace's [limit](crate::Limits::pipe_bytes), or past 1 MiB without privilege. EINVAL past 2 GiB.
    pub fn set_pipe_capacity(&self, bytes: usize) -> Result<usize> {
        let is_privileged = self.user().credentials.is_privileged() && !self.user().is_confined();
        Ok(self.pipe_end()?.set_capacity(bytes, is_privileged)?)
    }
}
