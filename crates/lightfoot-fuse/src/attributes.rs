//! Converts attributes, times and leases between lightfoot's types and those of the FUSE protocol.

use std::time::{Duration, UNIX_EPOCH};

use fuser::{FileAttr, INodeNo, TimeOrNow};
use lightfoot::backend::Lease;
use lightfoot::{FileType, Metadata, SetTime, device_number, device_parts};

/// The longest timeout that is sent to the kernel. A lease with no end is given this one.
const MAX_TTL: Duration = Duration::from_secs(1 << 31);

pub(crate) fn time_to_live(lease: &Lease) -> Duration {
    lease.remaining().min(MAX_TTL)
}

pub(crate) fn kind(file_type: FileType) -> fuser::FileType {
    match file_type {
        FileType::Fifo => fuser::FileType::NamedPipe,
        FileType::CharDevice => fuser::FileType::CharDevice,
        FileType::BlockDevice => fuser::FileType::BlockDevice,
        FileType::Directory => fuser::FileType::Directory,
        FileType::Symlink => fuser::FileType::Symlink,
        FileType::Socket => fuser::FileType::Socket,
        _ => fuser::FileType::RegularFile,
    }
}

/// Unpacks a device number from the kernel's 32-bit encoding (`new_decode_dev`).
pub(crate) fn device(packed: u32) -> u64 {
    device_number(packed >> 8 & 0xfff, packed & 0xff | packed >> 12 & 0xfff00)
}

pub(crate) fn set_time(time: Option<TimeOrNow>) -> SetTime {
    match time {
        None => SetTime::Keep,
        Some(TimeOrNow::Now) => SetTime::Now,
        Some(TimeOrNow::SpecificTime(time)) => SetTime::To(time.into()),
    }
}

/// Attributes with only an id and a type. In the reply to a lookup, an `id` of 0 tells the kernel
/// that the name does not exist.
pub(crate) fn blank_attr(id: u64, file_type: FileType) -> FileAttr {
    FileAttr {
        ino: INodeNo(id),
        size: 0,
        blocks: 0,
        atime: UNIX_EPOCH,
        mtime: UNIX_EPOCH,
        ctime: UNIX_EPOCH,
        crtime: UNIX_EPOCH,
        kind: kind(file_type),
        perm: 0,
        nlink: 1,
        uid: 0,
        gid: 0,
        rdev: 0,
        blksize: 4096,
        flags: 0,
    }
}

pub(crate) fn file_attr(id: u64, metadata: &Metadata) -> FileAttr {
    let (major, minor) = device_parts(metadata.rdev());
    let changed = Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
    FileAttr {
        size: metadata.len(),
        blocks: metadata.blocks(),
        atime: metadata.accessed().unwrap_or(UNIX_EPOCH),
        mtime: metadata.modified().unwrap_or(UNIX_EPOCH),
        ctime: UNIX_EPOCH + changed,
        perm: metadata.permissions().mode() as u16,
        nlink: metadata.nlink() as u32,
        uid: metadata.uid(),
        gid: metadata.gid(),
        rdev: minor & 0xff | (major & 0xfff) << 8 | (minor & !0xff) << 12,
        // Programs size their I/O buffers by `st_blksize`, and each request is a round trip.
        blksize: (metadata.blksize() as u32).max(if metadata.is_file() { 64 << 10 } else { 0 }),
        ..blank_attr(id, metadata.file_type())
    }
}
