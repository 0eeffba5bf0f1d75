//! `fcntl`'s flags, `ioctl` and `syncfs`.

use super::File;
use crate::ops;
use crate::types::{OpenFlags, Result};

impl File {
    /// `F_GETFL`: the access mode and the flags that outlast the open, exactly as Linux reports them.
    pub fn status_flags(&self) -> OpenFlags {
        ops::control::status_flags(&self.open)
    }

    /// `F_SETFL`: sets `APPEND`, `NONBLOCK`, `DIRECT` and `NOATIME` as in `flags`, and for a pipe or a stream
    /// `ASYNC` too. It ignores the others. The file's clones share the change.
    ///
    /// # Errors
    /// EPERM for changing `APPEND` on an append-only file, or for setting `NOATIME` on another user's. EINVAL
    /// for `DIRECT` on anything but a regular file or a pipe.
    pub fn set_status_flags(&self, flags: OpenFlags) -> Result<()> {
        ops::control::set_status_flags(&self.open, self.user(), flags)
    }

    /// `ioctl`, with Linux's number for the request, and the memory that its argument points to.
    ///
    /// lightfoot answers `FIONREAD`, `FIONBIO`, `FS_IOC_GETFLAGS` and `FS_IOC_SETFLAGS`, whose argument is four
    /// little-endian bytes. A [`Stream`](crate::Stream) is given all requests but `FIONBIO`.
    ///
    /// # Errors
    /// ENOTTY if the file has no such request. EINVAL if `argument` is too short. For `FS_IOC_SETFLAGS`, those
    /// of [`Task::set_file_flags`](super::Task::set_file_flags), and EOPNOTSUPP for an unknown flag.
    pub fn ioctl(&self, request: u32, argument: &mut [u8]) -> Result<u32> {
        ops::control::ioctl(&self.open, self.user(), request, argument)
    }

    /// `syncfs`: puts every change to this file's filesystem on storage.
    pub fn sync_filesystem(&self) -> Result<()> {
        ops::io::sync_filesystem(&self.open, self.user())
    }
}
