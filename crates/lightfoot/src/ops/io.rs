//! The calls on an open file: `read`, `write`, `lseek`, `ftruncate`, `fallocate`, `fsync` and `syncfs`.
//!
//! `user` is the caller whose credentials apply. They decide whether a write clears set-id bits.

use std::ops::Deref;

use super::attributes::{apply, resize};
use super::{direct, pipe, set_id};
use crate::backend::{Caller, Changes, hide_error};
use crate::file::{FileKind, OpenFile, RegularFile};
use crate::names::ActiveCall;
use crate::node::NodeLock;
use crate::types::{
    Allocate, Errno, Error, FileFlags, FileType, MAX_FILE_SIZE, Metadata, OpenFlags, Packed,
    Result, Timestamp, WatchMask, Whence,
};
use crate::watch::report;

/// The access time is brought up to date at least this often.
const DAY_SECONDS: i64 = 24 * 60 * 60;

#[inline]
pub(super) fn check_range(offset: u64, len: usize) -> Result<(), Errno> {
    match offset.checked_add(len as u64) {
        Some(..=MAX_FILE_SIZE) => Ok(()),
        _ => Err(Errno::EINVAL),
    }
}

/// EBADF if the file was opened with `O_PATH`, or if `allows`, the verdict of its access mode, is false.
#[inline(always)]
pub(super) fn check_open(file: &OpenFile, allows: bool) -> Result<(), Errno> {
    if allows && !matches!(file.kind, FileKind::Path) { Ok(()) } else { Err(Errno::EBADF) }
}

/// The checks before reading or writing `len` bytes at `offset` of anything but a pipe or a stream.
#[inline(always)]
fn check_transfer(
    file: &OpenFile,
    allows: bool,
    offset: u64,
    len: usize,
) -> Result<&RegularFile, Errno> {
    check_range(offset, 0)?;
    check_open(file, allows)?;
    check_range(offset, len)?;
    match &file.kind {
        FileKind::Regular(regular) => Ok(regular),
        _ => Err(Errno::EISDIR),
    }
}

/// As [`check_transfer`], for a pipe or a stream. `offset` is given for `pread` and `pwrite`, which need a file
/// that can seek.
#[inline(always)]
fn check_stream_transfer(
    file: &OpenFile,
    user: &Caller,
    allows: bool,
    offset: Option<u64>,
) -> Result<()> {
    if let Some(offset) = offset {
        check_range(offset, 0)?;
        seek(file, user, 0, Whence::Current)?;
    }
    Ok(check_open(file, allows)?)
}

/// Whether it is a pipe or a stream, which has no offset of the core's.
#[inline(always)]
fn is_stream(file: &OpenFile) -> bool {
    matches!(file.kind, FileKind::Pipe(_) | FileKind::Stream(_))
}

#[inline(never)]
fn read_stream(
    file: &OpenFile,
    user: &Caller,
    buffer: &mut [u8],
    offset: Option<u64>,
) -> Result<usize> {
    check_stream_transfer(file, user, file.flags().reads(), offset)?;
    match &file.kind {
        FileKind::Pipe(end) => pipe::read(file, end, buffer),
        FileKind::Stream(stream) => stream.read(file, user, buffer, offset),
        _ => unreachable!("the caller has checked the kind"),
    }
}

#[inline(never)]
fn write_stream(file: &OpenFile, user: &Caller, data: &[u8], offset: Option<u64>) -> Result<usize> {
    check_stream_transfer(file, user, file.flags().writes(), offset)?;
    match &file.kind {
        FileKind::Pipe(end) => pipe::write(file, end, data),
        FileKind::Stream(stream) => stream.write(file, user, data, offset),
        _ => unreachable!("the caller has checked the kind"),
    }
}

/// Reports a read or a write to watches, unless it has moved no data.
#[inline(always)]
fn reported(file: &OpenFile, event: WatchMask, count: usize) -> usize {
    if count > 0 {
        report::file_used(&file.place, event);
    }
    count
}

pub(crate) fn metadata(file: &OpenFile, user: &Caller) -> Result<Metadata> {
    let packed = file.place.begin_call(user)?.attributes(&file.place.entry)?;
    Ok(Metadata { packed, dev: file.place.sb().dev })
}

/// The offset as `/proc/PID/fdinfo` shows it. This does not wait for a read or a write.
pub(crate) fn position(file: &OpenFile) -> u64 {
    match &file.kind {
        FileKind::Stream(stream) => {
            stream.seek(&file.place, &file.opener, 0, Whence::Current).unwrap_or(0)
        }
        _ => file.offset.get(),
    }
}

pub(crate) fn read_at(
    file: &OpenFile,
    user: &Caller,
    buffer: &mut [u8],
    offset: u64,
) -> Result<usize> {
    Ok(reported(file, WatchMask::ACCESS, read_unreported(file, user, buffer, offset)?))
}

/// `pread`, as one step of a call that reports to watches itself.
#[inline(always)]
pub(super) fn read_unreported(
    file: &OpenFile,
    user: &Caller,
    buffer: &mut [u8],
    offset: u64,
) -> Result<usize> {
    if is_stream(file) {
        return read_stream(file, user, buffer, Some(offset));
    }
    let regular = check_transfer(file, file.flags().reads(), offset, buffer.len())?;
    match direct::read(file, buffer, offset) {
        Some(count) => Ok(count),
        None => read_from_backend(file, regular, user, buffer, offset),
    }
}

#[inline(never)]
fn read_from_backend(
    file: &OpenFile,
    regular: &RegularFile,
    user: &Caller,
    buffer: &mut [u8],
    offset: u64,
) -> Result<usize> {
    let op = file.place.begin_call(user)?;
    let count = regular.read(&op, op.read_target(&file.place.entry).arg(), buffer, offset)?;
    update_access_time(file);
    Ok(count)
}

pub(crate) fn read(file: &OpenFile, user: &Caller, buffer: &mut [u8]) -> Result<usize> {
    if is_stream(file) {
        return Ok(reported(file, WatchMask::ACCESS, read_stream(file, user, buffer, None)?));
    }
    let offset = file.lock_offset(user)?;
    let count = read_at(file, user, buffer, offset.get())?;
    offset.set(offset.get() + count as u64);
    Ok(count)
}

/// Whether a read at `seconds` sets the access time, by the rule of Linux's `relatime`.
#[inline(always)]
pub(super) fn is_access_time_due(file: &OpenFile, seconds: i64) -> bool {
    let known = file.place.node().attributes();
    let last = known.accessed();
    last <= known.modified()
        || last <= known.changed()
        || seconds.saturating_sub(last.seconds()) >= DAY_SECONDS
}

/// Updates the access time after a read. A back end that is not resident keeps access times itself.
#[inline(never)]
pub(super) fn update_access_time(file: &OpenFile) {
    let place = &*file.place;
    if !place.sb().is_resident()
        || file.flags().contains(OpenFlags::NOATIME)
        || place.mount.peek().is_read_only()
    {
        return;
    }
    let (node, now) = (place.node(), place.mounted_backend().now());
    if is_access_time_due(file, now.seconds()) && node.attributes().accessed() != now {
        node.update(|attributes| attributes.set_accessed(now));
    }
}

/// Locks the file for a change to its contents, and clears its set-id bits as such a change requires.
#[inline]
fn begin_change<'a>(file: &'a OpenFile, op: &ActiveCall) -> Result<NodeLock<'a>> {
    let (entry, who) = (&file.place.entry, op.credentials());
    let lock = op.lock_node(entry.node())?;
    direct::wait_for_write(entry, &lock);
    if !who.is_privileged()
        && let Some(mode) = set_id::after_write(&op.attributes_for_write(entry)?, who)
    {
        match apply(op, entry, Changes { mode: Some(mode), ..Changes::default() }, &lock) {
            // If the back end's source lets only the owner change the mode, it clears the bits itself on
            // the write.
            Err(error) if error == Errno::EPERM => {}
            result => result?,
        }
    }
    Ok(lock)
}

/// With `APPEND`, given to the write or to `open`, a write goes to the end whatever its offset.
#[inline(always)]
pub(super) fn appends(file: &OpenFile, flags: OpenFlags) -> bool {
    (file.flags() | flags).contains(OpenFlags::APPEND)
}

/// Updates the times and the size after a write whose last byte is just before `end`.
#[inline(always)]
pub(super) fn note_write(attributes: &mut Packed, end: u64, now: Timestamp) {
    attributes.touch(now);
    attributes.set_size(attributes.size().max(end));
}

/// Writes `parts` one after another, with the node locked throughout. Returns where the write ended, and how
/// much it wrote.
#[inline(never)]
fn write_to_backend(
    file: &OpenFile,
    user: &Caller,
    parts: &[impl Deref<Target = [u8]>],
    offset: u64,
    flags: OpenFlags,
) -> Result<(u64, usize)> {
    let len = parts.iter().map(|part| part.len()).sum();
    let regular = check_transfer(file, file.flags().writes(), offset, len)?;
    if len == 0 {
        return Ok((offset, 0));
    }
    let op = file.place.begin_call(user)?;
    let lock = begin_change(file, &op)?;
    let (appends, mut end, mut total) = (appends(file, flags), offset, 0);
    for part in parts.iter().filter(|part| !part.is_empty()) {
        let (target, now) = (op.target(&file.place.entry), op.now());
        let (start, count) =
            match target.attempt(regular.write(&op, target.arg(), part, (!appends).then_some(end)))
            {
                Err(error) if total > 0 => {
                    hide_error(error);
                    break;
                }
                written => written?,
            };
        (end, total) = (start.saturating_add(count as u64), total + count);
        target.changed(|attributes| note_write(attributes, end, now));
        if count < part.len() {
            break;
        }
    }
    drop(lock);
    if file.flags().contains(OpenFlags::DSYNC) {
        // After EINTR the caller would write the same data again.
        let unsynced = || {
            Error::with_reason(Errno::EIO, "the data was written, but syncing it was interrupted")
        };
        sync(file, user, !file.flags().contains(OpenFlags::SYNC))
            .map_err(|error| if error == Errno::EINTR { unsynced() } else { error })?;
    }
    Ok((end, total))
}

pub(crate) fn write_at(file: &OpenFile, user: &Caller, data: &[u8], offset: u64) -> Result<usize> {
    Ok(reported(file, WatchMask::MODIFY, write_unreported(file, user, data, offset)?))
}

/// `pwrite`, as one step of a call that reports to watches itself.
#[inline(always)]
pub(super) fn write_unreported(
    file: &OpenFile,
    user: &Caller,
    data: &[u8],
    offset: u64,
) -> Result<usize> {
    if is_stream(file) {
        return write_stream(file, user, data, Some(offset));
    }
    if let Some(count) = direct::write(file, data, Some(offset), OpenFlags::empty()) {
        return Ok(count);
    }
    Ok(write_to_backend(file, user, &[data], offset, OpenFlags::empty())?.1)
}

pub(crate) fn write(
    file: &OpenFile,
    user: &Caller,
    data: &[u8],
    flags: OpenFlags,
) -> Result<usize> {
    let count = match direct::write(file, data, None, flags) {
        Some(count) => count,
        None if is_stream(file) => write_stream(file, user, data, None)?,
        None => write_at_own_offset(file, user, &[data], flags)?,
    };
    Ok(reported(file, WatchMask::MODIFY, count))
}

/// One write of several parts to a regular file, at `offset` or else at the file's own.
pub(super) fn write_parts(
    file: &OpenFile,
    user: &Caller,
    parts: &[impl Deref<Target = [u8]>],
    offset: Option<u64>,
) -> Result<usize> {
    let count = match offset {
        Some(offset) => write_to_backend(file, user, parts, offset, OpenFlags::empty())?.1,
        None => write_at_own_offset(file, user, parts, OpenFlags::empty())?,
    };
    Ok(reported(file, WatchMask::MODIFY, count))
}

#[inline(never)]
fn write_at_own_offset(
    file: &OpenFile,
    user: &Caller,
    parts: &[impl Deref<Target = [u8]>],
    flags: OpenFlags,
) -> Result<usize> {
    let offset = file.lock_offset(user)?;
    let (end, count) = write_to_backend(file, user, parts, offset.get(), flags)?;
    offset.set(end);
    if count > 0 {
        offset.allow_direct_writes();
    }
    Ok(count)
}

pub(crate) fn seek(file: &OpenFile, user: &Caller, distance: i64, whence: Whence) -> Result<u64> {
    match &file.kind {
        FileKind::Stream(stream) => return stream.seek(&file.place, user, distance, whence),
        FileKind::Pipe(_) => return Err(Errno::ESPIPE.into()),
        _ => check_open(file, true)?,
    }
    // Lock the offset before entering the filesystem, in the same order as a read does.
    let (offset, entry) = (file.lock_offset(user)?, &file.place.entry);
    let op = file.place.begin_call(user)?;
    let from = |base: u64| {
        base.checked_add_signed(distance).filter(|&to| to <= MAX_FILE_SIZE).ok_or(Errno::EINVAL)
    };
    let position = match (whence, &file.kind) {
        (Whence::Start, _) => from(0)?,
        (Whence::Current, _) => from(offset.get())?,
        (Whence::End, FileKind::Regular(_)) => from(op.fetch_attributes(entry)?.size())?,
        (Whence::Data | Whence::Hole, FileKind::Regular(regular)) => {
            let start = from(0).map_err(|_| Errno::ENXIO)?;
            regular.seek(&op, op.target(entry).arg(), start, whence)?
        }
        _ => return Err(Errno::EINVAL.into()),
    };
    offset.set(position);
    Ok(position)
}

pub(crate) fn set_len(file: &OpenFile, user: &Caller, size: u64) -> Result<()> {
    check_range(size, 0)?;
    check_open(file, true)?;
    if !file.flags().writes() || !matches!(file.kind, FileKind::Regular(_)) {
        return Err(Errno::EINVAL.into());
    }
    resize(&file.place.begin_call(user)?, &file.place.entry, size, true)
}

pub(crate) fn allocate(
    file: &OpenFile,
    user: &Caller,
    mode: Allocate,
    offset: u64,
    len: u64,
) -> Result<()> {
    check_open(file, true)?;
    if len == 0 || offset.max(len) > MAX_FILE_SIZE {
        return Err(Errno::EINVAL.into());
    }
    check_open(file, file.flags().writes())?;
    let flags = file.place.node().summary().flags();
    if flags.contains(FileFlags::IMMUTABLE)
        || flags.contains(FileFlags::APPEND) && mode == Allocate::PunchHole
    {
        return Err(Errno::EPERM.into());
    }
    let FileKind::Regular(regular) = &file.kind else {
        let is_fifo = file.place.node().file_type() == FileType::Fifo;
        return Err(if is_fifo { Errno::ESPIPE } else { Errno::ENODEV }.into());
    };
    let end = Some(offset + len).filter(|&end| end <= MAX_FILE_SIZE).ok_or(Errno::EFBIG)?;
    let op = file.place.begin_call(user)?;
    let _lock = begin_change(file, &op)?;
    let (target, now) = (op.target(&file.place.entry), op.now());
    target.attempt(regular.allocate(&op, target.arg(), mode, offset..end))?;
    target.changed(|attributes| {
        attributes.touch(now);
        if mode == Allocate::Extend {
            attributes.set_size(attributes.size().max(end));
        }
    });
    report::file_used(&file.place, WatchMask::MODIFY);
    Ok(())
}

pub(crate) fn sync(file: &OpenFile, user: &Caller, data_only: bool) -> Result<()> {
    check_open(file, true)?;
    let (op, entry) = (file.place.begin_call(user)?, &file.place.entry);
    match &file.kind {
        FileKind::Regular(regular) => regular.sync(&op, op.target(entry).arg(), data_only),
        FileKind::Directory(dir) => dir.sync(&op, op.target(entry).arg(), data_only),
        FileKind::RemovedDirectory => Ok(()),
        FileKind::Path | FileKind::Pipe(_) | FileKind::Stream(_) => Err(Errno::EINVAL.into()),
    }
}

pub(crate) fn sync_filesystem(file: &OpenFile, user: &Caller) -> Result<()> {
    check_open(file, true)?;
    let op = file.place.begin_call(user)?;
    op.driver.sync_filesystem(&op.call, op.target(&file.place.entry).arg())
}
