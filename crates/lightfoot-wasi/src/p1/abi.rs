//! Converts between lightfoot's types and preview 1's flags and structs.

use lightfoot::{Errno, FileType, Metadata, SetTime, Timestamp};
use wasmtime_wasi::p1::types::{Filetype, Fstflags};

use super::failure::Outcome;
use super::memory::record;

const NANOSECONDS: u64 = 1_000_000_000;

/// Decodes an argument as one of Wasmtime's flag or enum types. EINVAL if WASI does not define it.
#[inline]
pub(super) fn decode<T: TryFrom<i32>>(raw: u32) -> Outcome<T> {
    T::try_from(raw.cast_signed()).map_err(|_| Errno::EINVAL.into())
}

pub(super) fn file_type(file_type: FileType) -> u64 {
    (match file_type {
        FileType::File => Filetype::RegularFile,
        FileType::Directory => Filetype::Directory,
        FileType::Symlink => Filetype::SymbolicLink,
        FileType::CharDevice => Filetype::CharacterDevice,
        FileType::BlockDevice => Filetype::BlockDevice,
        FileType::Socket => Filetype::SocketStream,
        _ => Filetype::Unknown,
    }) as u64
}

#[inline]
pub(super) fn filestat(of: &Metadata) -> [u8; 64] {
    // A time that does not fit is given as the nearest that does, so that the file stays usable.
    let time = |seconds: i64, nanoseconds: i64| match u64::try_from(seconds) {
        Ok(seconds) => seconds.saturating_mul(NANOSECONDS).saturating_add(nanoseconds as u64),
        Err(_) => 0,
    };
    record(&[
        of.dev(),
        of.ino(),
        file_type(of.file_type()),
        of.nlink(),
        of.len(),
        time(of.atime(), of.atime_nsec()),
        time(of.mtime(), of.mtime_nsec()),
        time(of.ctime(), of.ctime_nsec()),
    ])
}

pub(super) fn times(accessed: u64, modified: u64, which: u32) -> Outcome<[SetTime; 2]> {
    let which: Fstflags = decode(which)?;
    let one = |time: u64, given, now| match (which.contains(given), which.contains(now)) {
        (true, true) => Err(Errno::EINVAL),
        (true, false) => Ok(SetTime::To(Timestamp::new(
            (time / NANOSECONDS) as i64,
            (time % NANOSECONDS) as u32,
        ))),
        (false, true) => Ok(SetTime::Now),
        (false, false) => Ok(SetTime::Keep),
    };
    Ok([
        one(accessed, Fstflags::ATIM, Fstflags::ATIM_NOW)?,
        one(modified, Fstflags::MTIM, Fstflags::MTIM_NOW)?,
    ])
}
