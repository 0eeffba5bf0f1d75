//! The devices that a task can open: Linux's memory devices, and the embedder's.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Call, Device, Stream};
use crate::types::{Errno, Error, FileType, OpenFlags, Result, Whence, device_number};

/// The ready-made character devices, with the names and numbers that Linux gives them.
pub(crate) const STANDARD_DEVICES: [(&str, u64, Memory); 5] = [
    ("null", device_number(1, 3), Memory::Null),
    ("zero", device_number(1, 5), Memory::Zero),
    ("full", device_number(1, 7), Memory::Full),
    ("random", device_number(1, 8), Memory::Random),
    ("urandom", device_number(1, 9), Memory::Random),
];

/// Whether it is a block device, and its number.
type Key = (bool, u64);

/// The devices that the embedder has added. Tasks share the map, and it is copied on write.
#[derive(Clone, Default)]
pub(crate) struct Devices(Option<Arc<BTreeMap<Key, Arc<dyn Device>>>>);

impl Devices {
    pub(crate) fn add(&mut self, file_type: FileType, number: u64, device: Arc<dyn Device>) {
        let key = (file_type == FileType::BlockDevice, number);
        Arc::make_mut(self.0.get_or_insert_default()).insert(key, device);
    }

    /// ENXIO if there is no such device.
    pub(crate) fn open(
        &self,
        call: &Call,
        (file_type, number): (FileType, u64),
        flags: OpenFlags,
    ) -> Result<Arc<dyn Stream>> {
        let is_block = file_type == FileType::BlockDevice;
        if let Some(device) = self.0.as_ref().and_then(|added| added.get(&(is_block, number))) {
            return device.open(call, flags);
        }
        let standard = STANDARD_DEVICES.iter().find(|device| !is_block && device.1 == number);
        Ok(Arc::new(standard.ok_or(Errno::ENXIO)?.2))
    }
}

/// One of Linux's memory devices, as in `drivers/char/mem.c`.
#[derive(Clone, Copy)]
pub(crate) enum Memory {
    Null,
    Zero,
    Full,
    Random,
}

impl Stream for Memory {
    fn read(&self, _: &Call, buffer: &mut [u8], _: Option<u64>) -> Result<usize> {
        match self {
            Memory::Null => return Ok(0),
            Memory::Zero | Memory::Full => buffer.fill(0),
            Memory::Random => getrandom::fill(buffer)
                .map_err(|error| Error::with_reason(Errno::EIO, error.to_string()))?,
        }
        Ok(buffer.len())
    }

    fn write(&self, _: &Call, data: &[u8], _: Option<u64>) -> Result<usize> {
        if matches!(self, Memory::Full) { Err(Errno::ENOSPC.into()) } else { Ok(data.len()) }
    }

    fn seek(&self, _: &Call, _: i64, _: Whence) -> Result<u64> {
        Ok(0)
    }
}
