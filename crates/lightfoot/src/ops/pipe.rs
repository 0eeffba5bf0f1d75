//! `pipe`, opening a FIFO, and the reads and writes on either, which may wait.

use std::task::{Poll, Waker};

use super::io::update_access_time;
use super::stream::anonymous_attributes;
use crate::backend::{hide_error, refuses_to_wait};
use crate::file::{FileKind, OpenFile, SharedFile};
use crate::mount::Place;
use crate::names::Entry;
use crate::node::{Node, prune};
use crate::pipe::{Pipe, PipeEnd};
use crate::sync::{Held, block_on};
use crate::types::{Errno, FileType, OpenFlags, Result, unique};
use crate::walk::Context;

/// Makes a pipe, and returns its ends for reading and for writing.
pub(crate) fn create(context: Held<Context>, flags: OpenFlags) -> Result<[SharedFile; 2]> {
    if !(OpenFlags::NONBLOCK | OpenFlags::DIRECT | OpenFlags::CLOEXEC).contains(flags) {
        return Err(Errno::EINVAL.into());
    }
    let ino = unique();
    let attributes = anonymous_attributes(&context.caller, ino, FileType::Fifo);
    let place = Place::for_pipe(
        format!("pipe:[{ino}]").as_bytes(),
        attributes,
        Context::namespace(context),
    );
    let reader = open_end(context, &place, flags.difference(OpenFlags::DIRECT))?;
    Ok([reader, open_end(context, &place, flags | OpenFlags::WRONLY)?])
}

/// Opens a FIFO, or a pipe through its link in `/proc`. The caller has already checked permission.
pub(super) fn open(context: Held<Context>, place: &Place, flags: OpenFlags) -> Result<SharedFile> {
    if !flags.reads() && !flags.writes() {
        return Err(Errno::EINVAL.into());
    }
    // The other side would notice an open that is given up, so this does not even look for it.
    if refuses_to_wait() && !flags.contains(OpenFlags::NONBLOCK) && flags.reads() != flags.writes()
    {
        return Err(Errno::EAGAIN.into());
    }
    let opened = open_end(context, place, flags | OpenFlags::LARGEFILE);
    opened.inspect_err(|_| prune(place.node().address()))
}

fn open_end(context: Held<Context>, place: &Place, flags: OpenFlags) -> Result<SharedFile> {
    let pipe = Node::extend(Entry::held_node(place.entry.held()), Pipe::default);
    // Only a FIFO waits for its other side.
    let (is_fifo, waits) =
        (!place.sb().protocol.is_anonymous(), !flags.contains(OpenFlags::NONBLOCK));
    let needs_reader = is_fifo && !waits && !flags.reads();
    let mut end = PipeEnd::open(pipe, flags, needs_reader, Context::namespace(context).budget())?;
    if !is_fifo {
        end.forget_partner();
    } else if waits {
        wait(place, |waker| end.poll_partner(waker))?;
    }
    Ok(OpenFile::of_kind(place.clone(), &context.caller, flags, FileKind::Pipe(end)))
}

/// Blocks until `poll` is ready. EINTR if the thread is interrupted first, and EIO at a forced unmount.
#[cold]
fn wait<T>(place: &Place, mut poll: impl FnMut(&Waker) -> Poll<T>) -> Result<T, Errno> {
    let outcome = block_on(None, |waker| match place.mount.is_aborted() {
        true => Poll::Ready(Err(Errno::EIO)),
        false => poll(waker).map(Ok),
    });
    outcome.ok().flatten().unwrap_or(Err(Errno::EINTR))
}

/// Takes a step at once if it can, and otherwise waits unless the file is `NONBLOCK`.
#[inline(always)]
fn step<T>(file: &OpenFile, mut poll: impl FnMut(Option<&Waker>) -> Poll<T>) -> Result<T, Errno> {
    if file.place.mount.is_aborted() {
        return Err(Errno::EIO);
    }
    let may_wait = || !file.flags().contains(OpenFlags::NONBLOCK) && !refuses_to_wait();
    match poll(None) {
        Poll::Ready(value) => Ok(value),
        Poll::Pending if !may_wait() => Err(Errno::EAGAIN),
        // The flag may be set during the wait, and then counts from the next wake-up.
        Poll::Pending => wait(&file.place, |waker| match poll(Some(waker)) {
            Poll::Pending if !may_wait() => Poll::Ready(Err(Errno::EAGAIN)),
            polled => polled.map(Ok),
        })?,
    }
}

pub(super) fn read(file: &OpenFile, end: &PipeEnd, buffer: &mut [u8]) -> Result<usize> {
    if buffer.is_empty() {
        return Ok(0);
    }
    let count = step(file, |waker| end.read(buffer, waker))?;
    if count > 0 && !file.place.sb().protocol.is_anonymous() {
        update_access_time(file);
    }
    Ok(count)
}

pub(super) fn write(file: &OpenFile, end: &PipeEnd, data: &[u8]) -> Result<usize> {
    if data.is_empty() {
        return Ok(0);
    }
    let (mut written, is_packet) = (0, || file.flags().contains(OpenFlags::DIRECT));
    let outcome = step(file, |waker| end.write((data, &mut written), is_packet(), waker)).flatten();
    // A write that has made progress reports that, and leaves its error to the next one.
    match outcome {
        Err(errno) if written == 0 => return Err(errno.into()),
        outcome => outcome.unwrap_or_else(hide_error),
    }
    if !file.place.sb().protocol.is_anonymous() {
        update_modification_time(&file.place);
    }
    Ok(written)
}

/// A FIFO's data never reaches its back end, so only a resident one's times follow it.
#[inline(never)]
fn update_modification_time(place: &Place) {
    if place.sb().is_resident() && !place.mount.peek().is_read_only() {
        let now = place.mounted_backend().now();
        place.node().update(|attributes| attributes.touch(now));
        place.sb().announce_change(place.node(), ());
    }
}
