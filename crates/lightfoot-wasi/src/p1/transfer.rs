//! Reads and writes, straight to and from the guest's buffers.

use std::future::poll_fn;
use std::task::Poll;

use lightfoot::Errno;
use wasmtime_wasi::p1::types::Fdflags;

use super::call::Call;
use super::failure::Outcome;
use super::memory::{Memory, field};
use crate::fd_table::OpenFile;
use crate::transfer::{Position, Transfer};
use crate::wait::{MAX_HOP, Mode};

/// Linux's `IOV_MAX`.
const MAX_BUFFERS: u32 = 1024;
/// The most bytes that one call transfers on Linux. It fits in a guest's `ssize_t`.
const MAX_TRANSFER: u32 = 0x7fff_f000;

/// An append of up to this many bytes from several buffers is joined into one write. C's stdio
/// sends one line as two buffers, and another process's append must not land between them. The same goes for a pipe.
const MAX_GATHERED: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Read,
    Write,
}

impl Call<'_> {
    pub(super) async fn fd_read(&mut self, fd: u32, iovs: u32, len: u32, out: u32) -> Outcome {
        let open = self.table.open(fd, Errno::EBADF)?;
        let request = Request::new(self.mode, open, Direction::Read, Position::Current);
        request.on_each(&mut self.memory, iovs, len, out).await
    }

    pub(super) async fn fd_write(&mut self, fd: u32, iovs: u32, len: u32, out: u32) -> Outcome {
        let open = self.table.open(fd, Errno::EBADF)?;
        let appends = open.flags.contains(Fdflags::APPEND);
        let at = if appends { Position::End } else { Position::Current };
        let mut request = Request::new(self.mode, open, Direction::Write, at);
        if (appends || open.descriptor.is_pollable())
            && let Some(mut whole) = gathered(&self.memory, iovs, len)?
        {
            request.on(&mut whole).await?;
            return self.memory.put(out, request.done.to_le_bytes());
        }
        request.on_each(&mut self.memory, iovs, len, out).await
    }

    pub(super) async fn fd_pread(
        &mut self,
        fd: u32,
        iovs: u32,
        len: u32,
        at: u64,
        out: u32,
    ) -> Outcome {
        let open = self.table.open(fd, Errno::ESPIPE)?;
        let request = Request::new(self.mode, open, Direction::Read, Position::At(at));
        request.on_each(&mut self.memory, iovs, len, out).await
    }

    pub(super) async fn fd_pwrite(
        &mut self,
        fd: u32,
        iovs: u32,
        len: u32,
        at: u64,
        out: u32,
    ) -> Outcome {
        let open = self.table.open(fd, Errno::ESPIPE)?;
        let request = Request::new(self.mode, open, Direction::Write, Position::At(at));
        request.on_each(&mut self.memory, iovs, len, out).await
    }
}

/// One call's read or write, which may have several buffers.
struct Request<'a> {
    mode: Mode,
    open: &'a OpenFile,
    direction: Direction,
    at: Position,
    /// The bytes that have been transferred.
    done: u32,
}

impl<'a> Request<'a> {
    #[inline]
    fn new(mode: Mode, open: &'a OpenFile, direction: Direction, at: Position) -> Request<'a> {
        Request { mode, open, direction, at, done: 0 }
    }

    /// Goes through the `len` buffers in `iovs` until a transfer is short, and writes the total to `out`.
    #[inline]
    async fn on_each(mut self, memory: &mut Memory<'_>, iovs: u32, len: u32, out: u32) -> Outcome {
        if len > MAX_BUFFERS {
            return Err(Errno::EINVAL.into());
        }
        for index in 0..len as usize {
            let item = &memory.bytes(iovs, len * 8)?[index * 8..];
            let [at, size] = [0, 4].map(|offset| u32::from_le_bytes(field(item, offset)));
            // An empty buffer's pointer may be anything.
            let buffer = if size == 0 { &mut [] } else { memory.bytes_mut(at, size)? };
            let (before, allowed) = (self.done, size.min(MAX_TRANSFER - self.done));
            self.on(&mut buffer[..allowed as usize]).await?;
            if self.done - before < size {
                break;
            }
        }
        memory.put(out, self.done.to_le_bytes())
    }

    /// Transfers as much of one buffer as a blocking call would.
    #[inline]
    async fn on(&mut self, mut buffer: &mut [u8]) -> Outcome {
        let (this, is_write) = (&self.open.descriptor, self.direction == Direction::Write);
        loop {
            let count = match self.step(buffer).await {
                Ok(count) => count,
                Err(error) if self.done == 0 => return Err(error.into()),
                // Report the bytes that were transferred. The next call meets the error again.
                Err(_) => return Ok(()),
            };
            (self.done, self.at) = (self.done + count as u32, self.at.after(count));
            buffer = &mut buffer[count..];
            let was_cut_short = self.mode == Mode::Yielding
                && (count == MAX_HOP || count > 0 && is_write && this.is_pollable());
            if buffer.is_empty() || !was_cut_short {
                return Ok(());
            }
        }
    }

    #[inline]
    async fn step(&self, buffer: &mut [u8]) -> lightfoot::Result<usize> {
        let (this, is_read) = (&self.open.descriptor, self.direction == Direction::Read);
        // A read from a pipe returns as soon as it has anything.
        let must_not_wait = (self.open.flags.contains(Fdflags::NONBLOCK)
            || is_read && self.done > 0)
            && this.is_pollable();
        let mut transfer = Transfer::new(if must_not_wait { Mode::Yielding } else { self.mode });
        poll_fn(|context| {
            let polled = match self.direction {
                Direction::Read => transfer.poll_read(context, this, self.at, buffer),
                Direction::Write => transfer.poll_write(context, this, self.at, buffer),
            };
            match polled {
                Poll::Pending if must_not_wait => Poll::Ready(Err(Errno::EAGAIN.into())),
                polled => polled,
            }
        })
        .await
    }
}

/// The contents of the buffers joined, if there are several and they fit in `MAX_GATHERED`.
fn gathered(memory: &Memory, iovs: u32, len: u32) -> Outcome<Option<Vec<u8>>> {
    if !(2..=MAX_BUFFERS).contains(&len) {
        return Ok(None);
    }
    let mut whole = Vec::new();
    for item in memory.bytes(iovs, len * 8)?.chunks(8) {
        match [0, 4].map(|offset| u32::from_le_bytes(field(item, offset))) {
            [_, 0] => {}
            [_, size] if size as usize > MAX_GATHERED - whole.len() => return Ok(None),
            [at, size] => whole.extend_from_slice(memory.bytes(at, size)?),
        }
    }
    Ok(Some(whole))
}
