//! `readv`, `writev`, `preadv` and `pwritev`. Each is one call: it uses the file's offset once, and no
//! other write lands between a write's parts.
//!
//! Parts that are small in all are copied through one buffer. A larger transfer on a regular file goes part by
//! part, under the locks of a single call.

use std::io::{IoSlice, IoSliceMut};
use std::ops::Deref;

use super::io;
use crate::backend::{Caller, hide_error};
use crate::file::{FileKind, OpenFile};
use crate::types::{Errno, OpenFlags, Result, WatchMask};
use crate::watch::report;

/// Linux's `UIO_MAXIOV`.
pub(crate) const MAX_PARTS: usize = 1024;
/// The most that is copied through one buffer.
const MAX_GATHERED: usize = 1 << 20;

fn total_len(parts: &[impl Deref<Target = [u8]>]) -> Result<usize, Errno> {
    let total = parts.iter().try_fold(0usize, |total, part| total.checked_add(part.len()));
    total.filter(|_| parts.len() <= MAX_PARTS).ok_or(Errno::EINVAL)
}

/// With no `offset` it reads at the file's own.
pub(crate) fn read(
    file: &OpenFile,
    user: &Caller,
    parts: &mut [IoSliceMut],
    offset: Option<u64>,
) -> Result<usize> {
    let total = total_len(parts)?;
    if total > MAX_GATHERED && matches!(file.kind, FileKind::Regular(_)) {
        return read_parts(file, user, parts, offset);
    }
    let mut buffer = vec![0; total.min(MAX_GATHERED)];
    let count = match offset {
        Some(offset) => io::read_at(file, user, &mut buffer, offset),
        None => io::read(file, user, &mut buffer),
    };
    let count = match count {
        // Unlike `read`, an empty `readv` never gets as far as asking the directory.
        Err(error) if total == 0 && error == Errno::EISDIR => 0,
        count => count?,
    };
    let mut rest = &buffer[..count];
    for part in parts {
        let (own, more) = rest.split_at(part.len().min(rest.len()));
        part[..own.len()].copy_from_slice(own);
        rest = more;
    }
    // Unlike `read`, Linux's `readv` reports an access even if it has read nothing.
    if count == 0 {
        report::file_used(&file.place, WatchMask::ACCESS);
    }
    Ok(count)
}

fn read_parts(
    file: &OpenFile,
    user: &Caller,
    parts: &mut [IoSliceMut],
    offset: Option<u64>,
) -> Result<usize> {
    let own_offset = offset.is_none().then(|| file.lock_offset(user)).transpose()?;
    let start = offset.unwrap_or_else(|| file.offset.get());
    let mut total = 0;
    for part in parts {
        match io::read_unreported(file, user, part, start + total as u64) {
            Err(error) if total == 0 => return Err(error),
            Ok(count) if count == part.len() => total += count,
            short => {
                total += short.map_err(hide_error).unwrap_or(0);
                break;
            }
        }
    }
    own_offset.inspect(|own| own.set(start + total as u64));
    report::file_used(&file.place, WatchMask::ACCESS);
    Ok(total)
}

/// With no `offset` it writes at the file's own.
pub(crate) fn write(
    file: &OpenFile,
    user: &Caller,
    parts: &[IoSlice],
    offset: Option<u64>,
) -> Result<usize> {
    if total_len(parts)? > MAX_GATHERED && matches!(file.kind, FileKind::Regular(_)) {
        return io::write_parts(file, user, parts, offset);
    }
    // A pipe or a stream keeps no write of this size whole anyway, so it can be given one buffer after another.
    let (mut total, mut bytes) =
        (0, parts.iter().flat_map(|part| part.chunks(MAX_GATHERED)).peekable());
    loop {
        let mut buffer = Vec::new();
        while let Some(next) = bytes.next_if(|next| buffer.len() + next.len() <= MAX_GATHERED) {
            buffer.extend_from_slice(next);
        }
        let written = match offset {
            Some(offset) => io::write_at(file, user, &buffer, offset.saturating_add(total as u64)),
            None => io::write(file, user, &buffer, OpenFlags::empty()),
        };
        match written {
            Err(error) if total == 0 => return Err(error),
            Ok(count) if count == buffer.len() && bytes.peek().is_some() => total += count,
            last => return Ok(total + last.map_err(hide_error).unwrap_or(0)),
        }
    }
}
