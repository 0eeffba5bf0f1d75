//! Converts between lightfoot's types and those of `wasi:filesystem`.

use lightfoot::{Errno, FileType, Metadata, SetTime, Timestamp};
use wasmtime_wasi::p2::bindings::filesystem::types::{
    Datetime, DescriptorStat, DescriptorType, ErrorCode, MetadataHashValue, NewTimestamp,
};

pub(super) fn error_code(errno: Errno) -> ErrorCode {
    use ErrorCode::*;
    match errno {
        Errno::EPERM => NotPermitted,
        Errno::ENOENT => NoEntry,
        Errno::EINTR => Interrupted,
        Errno::ENXIO => NoSuchDevice,
        Errno::EBADF => BadDescriptor,
        Errno::EAGAIN => WouldBlock,
        Errno::ENOMEM => InsufficientMemory,
        Errno::EACCES => Access,
        Errno::EBUSY => Busy,
        Errno::EEXIST => Exist,
        Errno::EXDEV => CrossDevice,
        Errno::ENODEV => NoDevice,
        Errno::ENOTDIR => NotDirectory,
        Errno::EISDIR => IsDirectory,
        Errno::EINVAL => Invalid,
        Errno::ENOTTY => NoTty,
        Errno::ETXTBSY => TextFileBusy,
        Errno::EFBIG => FileTooLarge,
        Errno::ENOSPC => InsufficientSpace,
        Errno::ESPIPE => InvalidSeek,
        Errno::EROFS => ReadOnly,
        Errno::EMLINK => TooManyLinks,
        Errno::EPIPE => Pipe,
        Errno::EDEADLK => Deadlock,
        Errno::ENAMETOOLONG => NameTooLong,
        Errno::ENOLCK => NoLock,
        Errno::ENOSYS | Errno::EOPNOTSUPP => Unsupported,
        Errno::ENOTEMPTY => NotEmpty,
        Errno::ELOOP => Loop,
        Errno::EOVERFLOW => Overflow,
        Errno::EILSEQ => IllegalByteSequence,
        // There is no code for too many open files.
        Errno::EDQUOT | Errno::EMFILE | Errno::ENFILE => Quota,
        _ => Io,
    }
}

pub(super) fn descriptor_type(file_type: FileType) -> DescriptorType {
    match file_type {
        FileType::File => DescriptorType::RegularFile,
        FileType::Directory => DescriptorType::Directory,
        FileType::Symlink => DescriptorType::SymbolicLink,
        FileType::CharDevice => DescriptorType::CharacterDevice,
        FileType::BlockDevice => DescriptorType::BlockDevice,
        FileType::Fifo => DescriptorType::Fifo,
        FileType::Socket => DescriptorType::Socket,
        _ => DescriptorType::Unknown,
    }
}

pub(super) fn stat(of: Metadata) -> DescriptorStat {
    // WASI cannot represent a time before 1970, so it is reported as absent.
    let time = |seconds: i64, nanoseconds: i64| {
        Some(Datetime { seconds: seconds.try_into().ok()?, nanoseconds: nanoseconds as u32 })
    };
    DescriptorStat {
        type_: descriptor_type(of.file_type()),
        link_count: of.nlink(),
        size: of.len(),
        data_access_timestamp: time(of.atime(), of.atime_nsec()),
        data_modification_timestamp: time(of.mtime(), of.mtime_nsec()),
        status_change_timestamp: time(of.ctime(), of.ctime_nsec()),
    }
}

/// C libraries use the lower half as an inode number, with one device number for all files. So that
/// half must differ between mounts and, as in Wasmtime, stay the same when the file changes.
pub(super) fn hash(of: Metadata) -> MetadataHashValue {
    const SCATTER: u64 = 0x9e37_79b9_7f4a_7c15;
    MetadataHashValue {
        lower: of.dev().wrapping_mul(SCATTER).wrapping_add(of.ino()),
        upper: of.dev(),
    }
}

pub(super) fn times(accessed: NewTimestamp, modified: NewTimestamp) -> Result<[SetTime; 2], Errno> {
    let one = |time| match time {
        NewTimestamp::NoChange => Ok(SetTime::Keep),
        NewTimestamp::Now => Ok(SetTime::Now),
        NewTimestamp::Timestamp(Datetime { nanoseconds: 1_000_000_000.., .. }) => {
            Err(Errno::EINVAL)
        }
        NewTimestamp::Timestamp(Datetime { seconds, nanoseconds }) => {
            let seconds = seconds.try_into().map_err(|_| Errno::EOVERFLOW)?;
            Ok(SetTime::To(Timestamp::new(seconds, nanoseconds)))
        }
    };
    Ok([one(accessed)?, one(modified)?])
}
