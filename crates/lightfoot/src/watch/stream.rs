//! A watcher as an open file, which reads as Linux's `struct inotify_event`s.

use std::sync::Arc;
use std::task::Waker;

use super::Queue;
use crate::backend::{Call, Stream};
use crate::types::{Errno, Readiness, Result, WatchEvent, Whence, ioctl};

/// The size of the fixed part. The name is padded with NULs to a multiple of it.
const HEADER: usize = 16;

/// Ends the watches when the file is closed.
pub(crate) struct EventStream(pub(crate) Arc<Queue>);

fn encoded_len(event: &WatchEvent) -> usize {
    HEADER + if event.name.is_empty() { 0 } else { (event.name.len() + 1).next_multiple_of(HEADER) }
}

/// `into` has exactly the event's length.
fn encode(event: &WatchEvent, into: &mut [u8]) {
    let (header, name) = into.split_at_mut(HEADER);
    let fields = [event.id.0 as u32, event.mask.bits(), event.cookie, name.len() as u32];
    header.copy_from_slice(fields.map(u32::to_le_bytes).as_flattened());
    name.fill(0);
    name[..event.name.len()].copy_from_slice(&event.name);
}

impl Stream for EventStream {
    fn read(&self, _: &Call, buffer: &mut [u8], offset: Option<u64>) -> Result<usize> {
        if offset.is_some() {
            return Err(Errno::ESPIPE.into());
        }
        let mut filled = 0;
        loop {
            match self.0.pop_if(|event| encoded_len(event) <= buffer.len() - filled) {
                Some(Some(event)) => {
                    encode(&event, &mut buffer[filled..][..encoded_len(&event)]);
                    filled += encoded_len(&event);
                }
                _ if filled > 0 => return Ok(filled),
                Some(None) => return Err(Errno::EINVAL.into()),
                None => return Err(Errno::EAGAIN.into()),
            }
        }
    }

    fn seek(&self, _: &Call, _: i64, _: Whence) -> Result<u64> {
        Ok(0)
    }

    fn poll(&self, _: &Call, waker: Option<&Waker>) -> Option<Readiness> {
        Some(Readiness::READABLE.when(self.0.has_events(waker)))
    }

    fn ioctl(&self, _: &Call, request: u32, argument: &mut [u8]) -> Result<u32> {
        match request {
            ioctl::FIONREAD => ioctl::put(argument, self.0.sum_events(encoded_len) as u32),
            _ => Err(Errno::ENOTTY.into()),
        }
    }
}

impl Drop for EventStream {
    fn drop(&mut self) {
        self.0.close();
    }
}
