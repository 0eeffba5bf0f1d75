//! Files as `wasi:io` streams. Each call does its work at once, so a stream is always ready.

use bytes::Bytes;
use lightfoot::{Errno, Error};
use wasmtime::component::{LinkerInstance, Resource};
use wasmtime_wasi::p2::bindings::filesystem::types::ErrorCode;
use wasmtime_wasi::p2::{
    DynInputStream, DynOutputStream, InputStream, IoError, OutputStream, Pollable, StreamError,
    StreamResult,
};
use wasmtime_wasi::{WasiView, async_trait};

use super::call::{Handle, Outcome, methods, push_resource};
use super::types::error_code;

/// The most that is allocated for one read, whatever the guest asks for.
const CHUNK: usize = 64 << 10;

pub(super) fn read_some(
    len: u64,
    read: impl FnOnce(&mut [u8]) -> lightfoot::Result<usize>,
) -> lightfoot::Result<Vec<u8>> {
    let mut data = vec![0; len.min(CHUNK as u64) as usize];
    let count = read(&mut data)?;
    data.truncate(count);
    Ok(data)
}

pub(super) fn add<T: WasiView + 'static>(types: &mut LinkerInstance<T>) -> wasmtime::Result<()> {
    methods! { types, store, this;
        "read-via-stream"(offset: u64) {
            if this.is_dir() {
                return Err(Errno::EISDIR.into());
            }
            let is_allowed = this.file.flags().reads();
            let stream = Stream::new(this, is_allowed, Some(offset))?;
            push_resource::<T, DynInputStream>(&mut store, stream)
        }
        "write-via-stream"(offset: u64) {
            let is_allowed = this.file.flags().writes();
            push_resource::<T, DynOutputStream>(&mut store, Stream::new(this, is_allowed, Some(offset))?)
        }
        "append-via-stream"() {
            let is_allowed = this.file.flags().writes();
            push_resource::<T, DynOutputStream>(&mut store, Stream::new(this, is_allowed, None)?)
        }
    }
    types.func_wrap("filesystem-error-code", |mut store, (error,): (Resource<IoError>,)| {
        let error = store.data_mut().ctx().table.get(&error)?;
        let ours = error.downcast_ref::<Error>().map(|error| error_code(error.errno()));
        // Wasmtime's own streams fail with the host's errors.
        Ok((ours.or_else(|| error.downcast_ref::<std::io::Error>().map(ErrorCode::from)),))
    })
}

struct Stream {
    descriptor: Handle,
    /// `None` for appending, and for a device that has no offsets.
    offset: Option<u64>,
    /// Set at the end of the file, or after an error.
    is_closed: bool,
}

impl Stream {
    fn new(descriptor: Handle, is_allowed: bool, offset: Option<u64>) -> Outcome<Box<Stream>> {
        if !is_allowed {
            return Err(Errno::EBADF.into());
        }
        let offset = offset.filter(|_| descriptor.file.file_type().is_file());
        Ok(Box::new(Stream { descriptor, offset, is_closed: false }))
    }

    fn check_open(&self) -> StreamResult<()> {
        if self.is_closed { Err(StreamError::Closed) } else { Ok(()) }
    }

    fn advance(&mut self, count: usize) {
        self.offset = self.offset.map(|offset| offset.saturating_add(count as u64));
    }

    fn fail(&mut self, error: Error) -> StreamError {
        self.is_closed = true;
        StreamError::LastOperationFailed(error.into())
    }
}

#[async_trait]
impl Pollable for Stream {
    async fn ready(&mut self) {}
}

#[async_trait]
impl InputStream for Stream {
    fn read(&mut self, len: usize) -> StreamResult<Bytes> {
        self.check_open()?;
        let file = &self.descriptor.file;
        let data = read_some(len as u64, |buffer| match self.offset {
            Some(offset) => file.read_at(buffer, offset),
            None => file.read_next(buffer),
        });
        let data = data.map_err(|error| self.fail(error))?;
        self.is_closed = data.is_empty() && len > 0;
        self.check_open()?;
        self.advance(data.len());
        Ok(data.into())
    }

    async fn blocking_read(&mut self, len: usize) -> StreamResult<Bytes> {
        self.read(len)
    }
}

#[async_trait]
impl OutputStream for Stream {
    fn write(&mut self, data: Bytes) -> StreamResult<()> {
        self.check_open()?;
        let mut rest = &data[..];
        while !rest.is_empty() {
            let written = match self.offset {
                Some(offset) => self.descriptor.file.write_at(rest, offset),
                None => self.descriptor.file.append(rest),
            };
            let count = match written {
                Ok(0) => return Err(self.fail(Errno::EIO.into())),
                written => written.map_err(|error| self.fail(error))?,
            };
            self.advance(count);
            rest = &rest[count..];
        }
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        self.check_open()
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        self.check_open().map(|()| CHUNK)
    }

    async fn blocking_write_and_flush(&mut self, data: Bytes) -> StreamResult<()> {
        self.write(data)
    }
}
