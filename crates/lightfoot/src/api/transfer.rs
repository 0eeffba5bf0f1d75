//! Reading and writing several buffers at once, and copying between files.

use std::io::{IoSlice, IoSliceMut};

use super::File;
use crate::ops::copy_range::{Side, copy_range};
use crate::ops::vectored;
use crate::types::Result;

/// Each vectored call acts as one read or write of all its buffers together. More than 1,024 buffers are
/// EINVAL.
impl File {
    /// `readv`.
    pub fn read_vectored_next(&self, buffers: &mut [IoSliceMut]) -> Result<usize> {
        vectored::read(&self.open, self.user(), buffers, None)
    }

    /// `preadv`.
    pub fn read_vectored_at(&self, buffers: &mut [IoSliceMut], offset: u64) -> Result<usize> {
        vectored::read(&self.open, self.user(), buffers, Some(offset))
    }

    /// `writev`.
    pub fn write_vectored_next(&self, buffers: &[IoSlice]) -> Result<usize> {
        vectored::write(&self.open, self.user(), buffers, None)
    }

    /// `pwritev`.
    pub fn write_vectored_at(&self, buffers: &[IoSlice], offset: u64) -> Result<usize> {
        vectored::write(&self.open, self.user(), buffers, Some(offset))
    }

    /// `copy_file_range`: copies at most `len` bytes from this file to `to`, and returns how many. Each side
    /// starts at the offset that is given, or else at its file's own, and that offset is advanced.
    ///
    /// # Errors
    /// EISDIR for a directory, and EINVAL for anything else but a regular file, or if the two ranges overlap
    /// in one file. EBADF if `to` is open for appending. EXDEV between filesystems.
    pub fn copy_range(
        &self,
        offset: Option<&mut u64>,
        to: &File,
        to_offset: Option<&mut u64>,
        len: u64,
    ) -> Result<usize> {
        let from = Side { file: &self.open, user: self.user(), offset };
        copy_range(from, Side { file: &to.open, user: to.user(), offset: to_offset }, len)
    }
}
