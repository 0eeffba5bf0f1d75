//! Reads and writes as futures. One on a pipe or a device waits for readiness, and so takes no thread. One on a remote
//! file [hops](crate::wait).

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use lightfoot::{Errno, File, Readiness, Result, without_waiting};

use crate::descriptor::Descriptor;
use crate::wait::{MAX_HOP, Mode, Pending, hop};

/// Where in a file a read or a write is made.
#[derive(Clone, Copy)]
pub(crate) enum Position {
    /// At the open file's own offset, if it has one.
    Current,
    /// A write appends.
    End,
    At(u64),
}

impl Position {
    /// For a stream that starts at `offset`, which a pipe or a device disregards.
    pub(crate) fn for_stream(this: &Descriptor, offset: u64) -> Position {
        if this.is_pollable() { Position::Current } else { Position::At(offset) }
    }

    #[inline]
    pub(crate) fn after(self, count: usize) -> Position {
        match self {
            Position::At(offset) => Position::At(offset.saturating_add(count as u64)),
            other => other,
        }
    }

    #[inline]
    pub(crate) fn read(self, file: &File, buffer: &mut [u8]) -> Result<usize> {
        match self {
            Position::At(offset) => file.read_at(buffer, offset),
            _ => file.read_next(buffer),
        }
    }

    #[inline]
    pub(crate) fn write(self, file: &File, data: &[u8]) -> Result<usize> {
        match self {
            Position::Current => file.write_next(data),
            Position::End => file.append(data),
            Position::At(offset) => file.write_at(data, offset),
        }
    }
}

/// The result of a hop: the count, and whatever it has read.
type Hopped = Result<(usize, Vec<u8>)>;

/// One read or write at a time on a descriptor. Poll it with the same position and data until it is ready.
pub(crate) struct Transfer {
    mode: Mode,
    pending: Option<Pending<Hopped>>,
}

impl Transfer {
    #[inline]
    pub(crate) fn new(mode: Mode) -> Transfer {
        Transfer { mode, pending: None }
    }

    /// Whether a hop is under way, so that it is too late to take a write back.
    pub(crate) fn has_hopped(&self) -> bool {
        self.pending.is_some()
    }

    /// At [`Position::At`], `buffer` may change between polls.
    #[inline]
    pub(crate) fn poll_read(
        &mut self,
        context: &mut Context,
        this: &Arc<Descriptor>,
        at: Position,
        buffer: &mut [u8],
    ) -> Poll<Result<usize>> {
        if self.mode == Mode::Yielding && this.is_pollable() {
            return when_ready(context, this, Readiness::READABLE, || at.read(&this.file, buffer));
        } else if !self.mode.hops(this) {
            return Poll::Ready(at.read(&this.file, buffer));
        }
        let (this, len) = (Arc::clone(this), buffer.len().min(MAX_HOP));
        let read = move || {
            let mut data = vec![0; len];
            Ok((at.read(&this.file, &mut data)?, data))
        };
        let (count, data) = ready!(self.poll_hop(context, || hop(read)))?;
        let count = count.min(buffer.len());
        buffer[..count].copy_from_slice(&data[..count]);
        Poll::Ready(Ok(count))
    }

    #[inline]
    pub(crate) fn poll_write(
        &mut self,
        context: &mut Context,
        this: &Arc<Descriptor>,
        at: Position,
        data: &[u8],
    ) -> Poll<Result<usize>> {
        let written = if self.mode == Mode::Yielding && this.is_pollable() {
            when_ready(context, this, Readiness::WRITABLE, || at.write(&this.file, data))
        } else if !self.mode.hops(this) {
            Poll::Ready(at.write(&this.file, data))
        } else {
            let start = || {
                let (this, data) = (Arc::clone(this), data[..data.len().min(MAX_HOP)].to_vec());
                hop(move || Ok((at.write(&this.file, &data)?, Vec::new())))
            };
            self.poll_hop(context, start).map_ok(|(count, _)| count)
        };
        written.map(|result| this.guest.report(result))
    }

    fn poll_hop(
        &mut self,
        context: &mut Context,
        start: impl FnOnce() -> Pending<Hopped>,
    ) -> Poll<Hopped> {
        let result = ready!(self.pending.get_or_insert_with(start).as_mut().poll(context));
        self.pending = None;
        Poll::Ready(result)
    }
}

fn when_ready(
    context: &mut Context,
    this: &Descriptor,
    interest: Readiness,
    step: impl FnOnce() -> Result<usize>,
) -> Poll<Result<usize>> {
    match without_waiting(step) {
        Err(error) if error == Errno::EAGAIN => {
            if this.file.poll_ready(context, interest).is_ready() {
                context.waker().wake_by_ref();
            }
            Poll::Pending
        }
        result => Poll::Ready(result),
    }
}
