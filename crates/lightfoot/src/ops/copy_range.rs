//! `copy_file_range`.

use super::io::{self, check_open};
use crate::backend::{Caller, hide_error};
use crate::file::{FileKind, OpenFile};
use crate::sync::Signal;
use crate::types::{Errno, FileFlags, FileType, MAX_FILE_SIZE, OpenFlags, Result, WatchMask};
use crate::watch::report;

/// Linux's `MAX_RW_COUNT`.
const MAX_LEN: u64 = 0x7fff_f000;
const CHUNK: u64 = 256 << 10;

/// One of the two files, and where in it the copy starts: at the given offset, or else at the file's own.
/// That offset is advanced.
pub(crate) struct Side<'a> {
    pub(crate) file: &'a OpenFile,
    pub(crate) user: &'a Caller,
    pub(crate) offset: Option<&'a mut u64>,
}

impl Side<'_> {
    fn start(&self) -> u64 {
        self.offset.as_deref().copied().unwrap_or_else(|| self.file.offset.get())
    }

    /// As on Linux, the file's own offset is not locked during the copy. Two copies in opposite directions
    /// could otherwise wait for each other.
    fn finish(self, end: u64, event: WatchMask) -> Result<()> {
        match self.offset {
            Some(offset) => *offset = end,
            // The data has been copied, so it is too late for EINTR.
            None => Signal::masked(|| self.file.lock_offset(self.user))?.set(end),
        }
        report::file_used(&self.file.place, event);
        Ok(())
    }
}

/// Returns how much is to be copied.
fn check(from: &Side, to: &Side, [from_start, to_start]: [u64; 2], len: u64) -> Result<u64> {
    let files = [from.file, to.file];
    files.iter().try_for_each(|file| check_open(file, true))?;
    if files.iter().any(|file| file.place.node().file_type() == FileType::Directory) {
        return Err(Errno::EISDIR.into());
    }
    if !files.iter().all(|file| matches!(file.kind, FileKind::Regular(_))) {
        return Err(Errno::EINVAL.into());
    }
    check_open(from.file, from.file.flags().reads())?;
    check_open(to.file, to.file.flags().writes() && !to.file.flags().contains(OpenFlags::APPEND))?;
    if from.file.place.sb().dev != to.file.place.sb().dev {
        return Err(Errno::EXDEV.into());
    }
    if to.file.place.node().summary().flags().contains(FileFlags::IMMUTABLE) {
        return Err(Errno::EPERM.into());
    }
    from_start.max(to_start).checked_add(len).ok_or(Errno::EOVERFLOW)?;
    if from_start.max(to_start) > MAX_FILE_SIZE {
        return Err(Errno::EINVAL.into());
    }
    if to_start == MAX_FILE_SIZE {
        return Err(Errno::EFBIG.into());
    }
    let size =
        from.file.place.begin_call(from.user)?.fetch_attributes(&from.file.place.entry)?.size();
    let len = len.min(size.saturating_sub(from_start)).min(MAX_FILE_SIZE - to_start);
    if from.file.place.entry.is_same_file(&to.file.place.entry)
        && from_start.abs_diff(to_start) < len
    {
        return Err(Errno::EINVAL.into());
    }
    Ok(len.min(MAX_LEN))
}

pub(crate) fn copy_range(from: Side, to: Side, len: u64) -> Result<usize> {
    let (from_start, to_start) = (from.start(), to.start());
    let len = check(&from, &to, [from_start, to_start], len)?;
    let (mut buffer, mut copied) = (vec![0; len.min(CHUNK) as usize], 0);
    loop {
        if copied == len {
            break;
        }
        let buffer = &mut buffer[..(len - copied).min(CHUNK) as usize];
        let read = io::read_unreported(from.file, from.user, buffer, from_start + copied);
        let write =
            |count| io::write_unreported(to.file, to.user, &buffer[..count], to_start + copied);
        match read.and_then(write) {
            Err(error) if copied == 0 => return Err(error),
            Ok(count @ 1..) => copied += count as u64,
            end => break end.map_or_else(hide_error, drop),
        }
    }
    if copied > 0 {
        from.finish(from_start + copied, WatchMask::ACCESS)?;
        to.finish(to_start + copied, WatchMask::MODIFY)?;
    }
    Ok(copied as usize)
}
