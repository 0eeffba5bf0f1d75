//! Reading, writing and listing as streams. Each comes with a future, which says afterwards how the stream has ended.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use lightfoot::{Errno, Readiness};
use tokio::sync::oneshot;
use wasmtime::component::{
    Destination, FutureReader, LinkerInstance, Resource, Source, StreamConsumer, StreamProducer,
    StreamReader, StreamResult, VecBuffer,
};
use wasmtime::{Result, StoreContextMut};
use wasmtime_wasi::WasiView;
use wasmtime_wasi::p3::bindings::filesystem::types::{DirectoryEntry, ErrorCode};

use super::preview::Preview3;
use crate::component::call::{Handle, Preview, get_descriptor};
use crate::component::listing::Listing;
use crate::guest::Guest;
use crate::transfer::{Position, Transfer};
use crate::wait::{Mode, Started};

/// How much is read at a time when the host is the reader, as when the guest pipes a file to its standard output.
const HOST_BUFFER: usize = 64 << 10;
const MAX_STREAK: u8 = 16;
/// The most entries that are gathered for one read, however much room the guest has.
const MAX_ENTRIES: usize = 1024;

type Outcome = FutureReader<Result<(), ErrorCode>>;

pub(super) fn add<T: WasiView + 'static>(types: &mut LinkerInstance<T>) -> Result<()> {
    types.func_wrap("[method]descriptor.read-via-stream", |mut store, (handle, offset)| {
        let this = get_descriptor(&mut store, &handle)?;
        let (at, refusal) = (Position::for_stream(&this, offset), refusal_to_read(&this));
        let (end, outcome) = End::new(&mut store, this, refusal)?;
        let data = match end {
            Some(end) => StreamReader::new(store, Data::new(end, at))?,
            None => StreamReader::new(store, std::iter::empty())?,
        };
        Ok(((data, outcome),))
    })?;
    types.func_wrap("[method]descriptor.write-via-stream", |store, (handle, data, offset)| {
        write(store, &handle, data, Some(offset))
    })?;
    types.func_wrap("[method]descriptor.append-via-stream", |store, (handle, data)| {
        write(store, &handle, data, None)
    })?;
    types.func_wrap("[method]descriptor.read-directory", |mut store, (handle,)| {
        let this = get_descriptor(&mut store, &handle)?;
        let listing = Listing::new(Mode::Yielding, &this).map_err(|error| error.errno());
        let (end, outcome) = End::new(&mut store, this, listing.as_ref().err().copied())?;
        let entries = match listing.ok().zip(end) {
            Some((listing, end)) => StreamReader::new(store, Entries { listing, end })?,
            None => StreamReader::new(store, std::iter::empty())?,
        };
        Ok(((entries, outcome),))
    })
}

fn refusal_to_read(this: &Handle) -> Option<Errno> {
    let is_refused = !this.file.flags().reads();
    this.is_dir().then_some(Errno::EISDIR).or(is_refused.then_some(Errno::EBADF))
}

fn write<T: WasiView + 'static>(
    mut store: StoreContextMut<T>,
    handle: &Resource<Handle>,
    mut data: StreamReader<u8>,
    offset: Option<u64>,
) -> Result<(Outcome,)> {
    let this = get_descriptor(&mut store, handle)?;
    let at = offset.map_or(Position::End, |offset| Position::for_stream(&this, offset));
    let refusal = (!this.file.flags().writes()).then_some(Errno::EBADF);
    let (end, outcome) = End::new(&mut store, this, refusal)?;
    match end {
        Some(end) => data.pipe(store, Data::new(end, at))?,
        None => data.close(store)?,
    }
    Ok((outcome,))
}

/// The close of a stream that has ended, and why if the stream has failed.
type Ended = (Started<()>, Option<Errno>);

/// A stream's descriptor. Dropping it resolves the stream's future.
struct End {
    /// `None` once the stream has ended.
    open: Option<(Handle, oneshot::Sender<Ended>)>,
    /// A stream on a remote file has a buffer, so it counts as a descriptor.
    _counted: Option<Arc<Guest>>,
}

impl End {
    /// With a `refusal` there is no stream, and the future has that error.
    fn new<T: 'static>(
        store: &mut StoreContextMut<T>,
        this: Handle,
        refusal: Option<Errno>,
    ) -> Result<(Option<End>, Outcome)> {
        let (sender, receiver) = oneshot::channel();
        let counted =
            this.file.is_remote().then(|| this.guest.report(this.guest.reserve())).transpose();
        let refusal = refusal.or(counted.as_ref().err().map(|error| error.errno()));
        let mut end = End { open: Some((this, sender)), _counted: counted.ok().flatten() };
        refusal.inspect(|&errno| _ = end.finish(Some(errno)));

        let outcome = FutureReader::new(store, async {
            let (close, failure) = receiver.await?;
            let closed = close.finish().await;
            let failure = failure.or(closed.err().map(|error| error.errno()));
            wasmtime::error::Ok(failure.map(Preview3::error_code).map_or(Ok(()), Err))
        })?;
        Ok((refusal.is_none().then_some(end), outcome))
    }

    fn finish(&mut self, failure: Option<Errno>) -> StreamResult {
        // The stream may have the file's last reference, and a pipe's other side must not wait for the future to be read.
        self.open.take().map(|(this, sender)| sender.send((Mode::Yielding.close(this), failure)));
        StreamResult::Dropped
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.finish(None);
    }
}

/// A file's data, on its way to the guest or from it.
struct Data {
    at: Position,
    transfer: Transfer,
    end: End,
    /// The reads since it last yielded.
    streak: u8,
}

impl Data {
    fn new(end: End, at: Position) -> Data {
        Data { at, transfer: Transfer::new(Mode::Yielding), end, streak: 0 }
    }
}

/// A read or a write of nothing asks to be told when the stream is ready.
fn poll_ready(this: &Handle, context: &mut Context, interest: Readiness) -> Poll<StreamResult> {
    this.file.poll_ready(context, interest).map(|_| StreamResult::Completed)
}

fn or_cancelled(polled: Poll<StreamResult>, may_cancel: bool) -> Poll<Result<StreamResult>> {
    match polled {
        Poll::Pending if may_cancel => Poll::Ready(Ok(StreamResult::Cancelled)),
        polled => polled.map(Ok),
    }
}

impl<T> StreamProducer<T> for Data {
    type Item = u8;
    type Buffer = BytesMut;

    fn poll_produce<'a>(
        self: Pin<&mut Self>,
        context: &mut Context,
        mut store: StoreContextMut<'a, T>,
        destination: Destination<'a, u8, BytesMut>,
        finish: bool,
    ) -> Poll<Result<StreamResult>> {
        let Data { at, transfer, end, streak } = self.get_mut();
        // Wasmtime copies to a reader in the host without a pause, and runs no code that an epoch could interrupt.
        if destination.remaining(&mut store).is_none() {
            *streak = (*streak + 1) % MAX_STREAK;
            if *streak == 0 {
                context.waker().wake_by_ref();
                return or_cancelled(Poll::Pending, finish);
            }
        }
        let mut guest = destination.as_direct(store, HOST_BUFFER);
        let mut read = || {
            let Some((this, _)) = &end.open else { return Poll::Ready(StreamResult::Dropped) };
            if guest.remaining().is_empty() {
                return poll_ready(this, context, Readiness::READABLE);
            }
            Poll::Ready(match ready!(transfer.poll_read(context, this, *at, guest.remaining())) {
                Ok(0) => end.finish(None),
                Ok(count) => {
                    guest.mark_written(count);
                    *at = at.after(count);
                    StreamResult::Completed
                }
                Err(error) => end.finish(Some(error.errno())),
            })
        };
        // A hop that a cancelled read leaves behind serves the next one, which is at the same offset.
        or_cancelled(read(), finish)
    }
}

impl<T> StreamConsumer<T> for Data {
    type Item = u8;

    fn poll_consume(
        self: Pin<&mut Self>,
        context: &mut Context,
        store: StoreContextMut<T>,
        source: Source<u8>,
        finish: bool,
    ) -> Poll<Result<StreamResult>> {
        let (Data { at, transfer, end, .. }, mut guest) = (self.get_mut(), source.as_direct(store));
        let mut write = || {
            let Some((this, _)) = &end.open else { return Poll::Ready(StreamResult::Dropped) };
            if guest.remaining().is_empty() {
                return poll_ready(this, context, Readiness::WRITABLE);
            }
            Poll::Ready(match ready!(transfer.poll_write(context, this, *at, guest.remaining())) {
                Ok(0) => end.finish(Some(Errno::EIO)),
                Ok(count) => {
                    guest.mark_read(count);
                    *at = at.after(count);
                    StreamResult::Completed
                }
                Err(error) => end.finish(Some(error.errno())),
            })
        };
        let polled = write();
        or_cancelled(polled, finish && !transfer.has_hopped())
    }
}

struct Entries {
    listing: Listing,
    end: End,
}

impl<T> StreamProducer<T> for Entries {
    type Item = DirectoryEntry;
    type Buffer = VecBuffer<DirectoryEntry>;

    fn poll_produce<'a>(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        store: StoreContextMut<'a, T>,
        mut destination: Destination<'a, DirectoryEntry, Self::Buffer>,
        finish: bool,
    ) -> Poll<Result<StreamResult>> {
        let room = destination.remaining(store).unwrap_or(MAX_ENTRIES).min(MAX_ENTRIES);
        let (mut entries, mut result) = (Vec::new(), StreamResult::Completed);
        while entries.len() < room && matches!(result, StreamResult::Completed) {
            match self.listing.poll_next(context) {
                Poll::Ready(Ok(Some((file_type, name)))) => entries
                    .push(DirectoryEntry { type_: Preview3::descriptor_type(file_type), name }),
                Poll::Ready(last) => {
                    result = self.end.finish(last.err().map(|error| error.errno()))
                }
                Poll::Pending if entries.is_empty() => return or_cancelled(Poll::Pending, finish),
                Poll::Pending => break,
            }
        }
        destination.set_buffer(entries.into());
        Poll::Ready(Ok(result))
    }
}
