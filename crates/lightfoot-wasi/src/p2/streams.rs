//! Files as `wasi:io` streams.
//!
//! A stream's `read` and `write` must not wait, but its `ready` may, in either kind of store. So each does what it can at
//! once, which on most files is all, and leaves the rest to `ready`.

use std::future::poll_fn;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes};
use lightfoot::{Errno, FileType, Readiness, Result};
use wasmtime_wasi::async_trait;
use wasmtime_wasi::p2::{
    DynInputStream, DynOutputStream, InputStream, OutputStream, Pollable, StreamError, StreamResult,
};

use crate::component::call::Handle;
use crate::transfer::{Position, Transfer};
use crate::wait::Mode;

/// The most that is allocated for one read, whatever the guest asks for.
pub(super) const CHUNK: usize = 64 << 10;
const PIPE_BUF: usize = 4096;

pub(super) fn input(mode: Mode, this: Handle, offset: u64) -> Result<DynInputStream> {
    let (at, is_allowed) = (Position::for_stream(&this, offset), this.file.flags().reads());
    Ok(Box::new(Input(Stream::new(mode, this, at, is_allowed)?)))
}

pub(super) fn output(mode: Mode, this: Handle, at: Position) -> Result<DynOutputStream> {
    let is_allowed = this.file.flags().writes();
    Ok(Box::new(Output(Stream::new(mode, this, at, is_allowed)?)))
}

struct Stream {
    /// `None` once the stream is being dropped.
    this: Option<Handle>,
    mode: Mode,
    at: Position,
    transfer: Transfer,
    /// What has been read ahead, or is still to be written.
    data: Bytes,
    /// Set at the end of the file, or after an error. The guest gets an error once, and then `Closed`.
    end: Option<StreamError>,
}

struct Input(Stream);
struct Output(Stream);

/// For a step that need not be woken, since `ready` polls again.
fn try_now<R>(poll: impl FnOnce(&mut Context) -> Poll<R>) -> Poll<R> {
    poll(&mut Context::from_waker(Waker::noop()))
}

impl Stream {
    fn new(mode: Mode, this: Handle, at: Position, is_allowed: bool) -> Result<Stream> {
        if !is_allowed {
            return Err(Errno::EBADF.into());
        }
        let transfer = Transfer::new(if this.is_pollable() { Mode::Yielding } else { mode });
        Ok(Stream { this: Some(this), mode, at, transfer, data: Bytes::new(), end: None })
    }

    fn check_open(&mut self) -> StreamResult<()> {
        self.end.as_mut().map_or(Ok(()), |end| Err(std::mem::replace(end, StreamError::Closed)))
    }

    /// Reads up to `len` bytes, unless some are waiting for the guest.
    fn poll_fill(&mut self, context: &mut Context, len: usize) -> Poll<()> {
        if let Some(this) =
            self.this.as_ref().filter(|_| self.data.is_empty() && self.end.is_none())
        {
            let mut buffer = vec![0; len.min(CHUNK)];
            match ready!(self.transfer.poll_read(context, this, self.at, &mut buffer)) {
                Ok(0) => self.end = Some(StreamError::Closed),
                Ok(count) => {
                    buffer.truncate(count);
                    (self.data, self.at) = (buffer.into(), self.at.after(count));
                }
                Err(error) => self.end = Some(StreamError::LastOperationFailed(error.into())),
            }
        }
        Poll::Ready(())
    }

    fn poll_drain(&mut self, context: &mut Context) -> Poll<()> {
        while let Some(this) = self.this.as_ref().filter(|_| !self.data.is_empty()) {
            let written = ready!(self.transfer.poll_write(context, this, self.at, &self.data));
            match written
                .and_then(|count| if count == 0 { Err(Errno::EIO.into()) } else { Ok(count) })
            {
                Ok(count) => {
                    self.data.advance(count);
                    self.at = self.at.after(count);
                }
                Err(error) => {
                    self.end = Some(StreamError::LastOperationFailed(error.into()));
                    self.data.clear();
                }
            }
        }
        Poll::Ready(())
    }

    /// How much the next write may have. A pipe is offered only what it takes at once, since nothing would send the rest
    /// while the guest waits for something else.
    fn poll_room(&mut self, context: &mut Context) -> Poll<usize> {
        ready!(self.poll_drain(context));
        match self
            .this
            .as_ref()
            .filter(|this| this.file.file_type() == FileType::Fifo && self.end.is_none())
        {
            Some(pipe) => pipe.file.poll_ready(context, Readiness::WRITABLE).map(|_| PIPE_BUF),
            None => Poll::Ready(CHUNK),
        }
    }

    async fn drain(&mut self) {
        poll_fn(|context| self.poll_drain(context)).await;
    }

    /// The stream may have the file's last reference.
    async fn close(&mut self) {
        if let Some(this) = self.this.take() {
            let _ = self.mode.close(this).finish().await;
        }
    }
}

#[async_trait]
impl Pollable for Input {
    async fn ready(&mut self) {
        let Input(stream) = self;
        match &stream.this {
            // Nothing is read ahead from a pipe, since it would be lost if the guest then dropped the stream.
            Some(this) if this.is_pollable() && stream.end.is_none() => {
                poll_fn(|context| this.file.poll_ready(context, Readiness::READABLE)).await;
            }
            Some(this) if stream.mode.hops(this) => {
                poll_fn(|context| stream.poll_fill(context, CHUNK)).await
            }
            _ => {}
        }
    }
}

#[async_trait]
impl InputStream for Input {
    fn read(&mut self, len: usize) -> StreamResult<Bytes> {
        let Input(stream) = self;
        if len > 0 {
            let _ = try_now(|context| stream.poll_fill(context, len));
        }
        stream.check_open()?;
        Ok(stream.data.split_to(len.min(stream.data.len())))
    }

    async fn blocking_read(&mut self, len: usize) -> StreamResult<Bytes> {
        if len > 0 {
            poll_fn(|context| self.0.poll_fill(context, len)).await;
        }
        self.read(len)
    }

    async fn cancel(&mut self) {
        self.0.close().await;
    }
}

#[async_trait]
impl Pollable for Output {
    async fn ready(&mut self) {
        poll_fn(|context| self.0.poll_room(context)).await;
    }
}

#[async_trait]
impl OutputStream for Output {
    fn write(&mut self, data: Bytes) -> StreamResult<()> {
        let Output(stream) = self;
        stream.check_open()?;
        if !stream.data.is_empty() {
            return Err(StreamError::trap("`check-write` has permitted no write"));
        }
        stream.data = data;
        let _ = try_now(|context| stream.poll_drain(context));
        stream.check_open()
    }

    fn flush(&mut self) -> StreamResult<()> {
        self.0.check_open()
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        let room = try_now(|context| self.0.poll_room(context));
        self.0.check_open().map(|()| if let Poll::Ready(room) = room { room } else { 0 })
    }

    async fn blocking_write_and_flush(&mut self, data: Bytes) -> StreamResult<()> {
        self.0.drain().await;
        self.write(data)?;
        self.0.drain().await;
        self.0.check_open()
    }

    async fn cancel(&mut self) {
        // A file gets all that was written to it. A full pipe may never take the rest.
        if self.0.transfer.has_hopped() {
            self.0.drain().await;
        }
        self.0.close().await;
    }
}
