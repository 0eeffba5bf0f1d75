//! Reading and writing a filesystem's part of its storage, with every range checked.

use lightfoot::{Errno, Error, Result};

use super::Storage;
use crate::error::damaged;

/// The part of a storage that holds one filesystem. Nothing outside it can be reached.
pub(crate) struct Disk {
    storage: Box<dyn Storage>,
    start: u64,
    pub(crate) size: u64,
}

/// A storage error is always EIO. If the storage's ENOSPC were passed on, `Volume::change` would
/// take it for a full filesystem, after which nothing is half done and writing may go on.
fn failed(error: std::io::Error) -> Error {
    Error::with_reason(Errno::EIO, format!("the image's storage failed: {error}"))
}

impl Disk {
    pub(crate) fn whole(storage: Box<dyn Storage>) -> Disk {
        Disk { start: 0, size: storage.size(), storage }
    }

    /// Restricts the disk to a partition of `size` bytes from `start`, which must lie within it.
    pub(crate) fn narrow(&mut self, start: u64, size: u64) {
        (self.start, self.size) = (self.start + start, size);
    }

    /// Undoes [`Disk::narrow`].
    pub(crate) fn widen(&mut self) {
        (self.start, self.size) = (0, self.storage.size());
    }

    fn storage_offset(&self, offset: u64, len: usize) -> Result<u64> {
        match offset.checked_add(len as u64) {
            Some(end) if end <= self.size => Ok(self.start + offset),
            _ => Err(damaged("the image", format!("it ends before byte {offset}"))),
        }
    }

    pub(crate) fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.storage_offset(offset, buffer.len())
            .and_then(|at| self.storage.read_at(buffer, at).map_err(failed))
    }

    pub(crate) fn read_vec(&self, offset: u64, len: usize) -> Result<Vec<u8>> {
        self.storage_offset(offset, len)?;
        let mut bytes = vec![0; len];
        self.read(offset, &mut bytes).map(|()| bytes)
    }

    /// `None` if the disk is too short to have those bytes.
    pub(crate) fn probe(&self, offset: u64, len: usize) -> Result<Option<Vec<u8>>> {
        self.storage_offset(offset, len).ok().map(|_| self.read_vec(offset, len)).transpose()
    }

    pub(crate) fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        self.storage.write_at(data, self.storage_offset(offset, data.len())?).map_err(failed)
    }

    pub(crate) fn close(&self) {
        self.storage.close();
    }

    pub(crate) fn flush(&self) -> Result<()> {
        self.storage.flush().map_err(failed)
    }
}
