//! The calls on files that call scripts do not have.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use lightfoot::{
    Errno, Error, FileType, OpenFlags, OpenOptions, SetTime, Task, Timestamp, Tmpfs, XattrMode,
};

use crate::scene::{chmod, errno, tree, user};

#[cfg(target_os = "linux")]
#[test]
fn sparse_files_behave_as_on_the_kernel_s_tmpfs() {
    use lightfoot::{Allocate, Whence};
    use rustix::fs::{self as kernel, FallocateFlags, MemfdFlags, SeekFrom};

    fn same<T: PartialEq + std::fmt::Debug>(
        ours: lightfoot::Result<T>,
        theirs: rustix::io::Result<T>,
    ) {
        assert_eq!(
            ours.map_err(|error| error.errno().raw()),
            theirs.map_err(|errno| errno.raw_os_error())
        );
    }

    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..100 {
        let theirs = kernel::memfd_create("oracle", MemfdFlags::CLOEXEC).unwrap();
        let ours = tree(&[])
            .open_with("/f", OpenOptions::new().read(true).write(true).create(true))
            .unwrap();
        for _ in 0..100 {
            let mut place = || random.u64(..8) * 4096 + [0, 0, 1, 100, 4095][random.usize(..5)];
            let (at, len) = (place(), place() / 2);
            let allocate = |mode, flags| {
                same(ours.allocate(mode, at, len), kernel::fallocate(&theirs, flags, at, len))
            };
            match random.u8(..7) {
                0 | 1 => {
                    let data = vec![random.u8(1..); len as usize];
                    same(ours.write_at(&data, at), rustix::io::pwrite(&theirs, &data, at));
                }
                2 => same(ours.set_len(at), kernel::ftruncate(&theirs, at)),
                3 => allocate(Allocate::Extend, FallocateFlags::empty()),
                4 => allocate(Allocate::KeepSize, FallocateFlags::KEEP_SIZE),
                _ => allocate(
                    Allocate::PunchHole,
                    FallocateFlags::KEEP_SIZE | FallocateFlags::PUNCH_HOLE,
                ),
            }
            let (found, expected) = (ours.metadata().unwrap(), kernel::fstat(&theirs).unwrap());
            assert_eq!(
                (found.len(), found.blocks()),
                (expected.st_size as u64, expected.st_blocks as u64)
            );
            same(
                ours.seek_to(len as i64, Whence::Data),
                kernel::seek(&theirs, SeekFrom::Data(len)),
            );
            same(
                ours.seek_to(len as i64, Whence::Hole),
                kernel::seek(&theirs, SeekFrom::Hole(len)),
            );
        }
        let (mut found, mut expected) = (vec![9; 1 << 16], vec![9; 1 << 16]);
        same(ours.read_at(&mut found, 0), rustix::io::pread(&theirs, &mut expected[..], 0));
        assert!(found == expected);
    }
}

#[test]
fn offsets_end_at_the_largest_signed_one() {
    let task = tree(&[]);
    let (file, last) = (task.create("/f").unwrap(), i64::MAX as u64);
    assert_eq!(errno(file.write_at(b"ab", last - 1)), Errno::EINVAL);
    assert_eq!(file.write_at(b"a", last - 2).unwrap(), 1);
    assert_eq!(errno(file.set_len(last + 1)), Errno::EINVAL);
    let appender = task.open_with("/f", OpenOptions::new().append(true)).unwrap();
    assert_eq!(appender.write_at(b"ab", 0).unwrap(), 1);
    assert_eq!(errno(appender.write_at(b"c", 0)), Errno::EFBIG);
    assert_eq!(errno(task.read("/f")), Errno::ENOMEM);
}

#[test]
fn special_files_are_stored_and_cannot_be_opened() {
    let task = tree(&[]);
    chmod(&task, "/", 0o777);
    for file_type in [FileType::Fifo, FileType::Socket, FileType::CharDevice, FileType::BlockDevice]
    {
        let is_device = !matches!(file_type, FileType::Fifo | FileType::Socket);
        task.make_node("/node", file_type, 0o666, 0x103).unwrap();
        let found = task.metadata("/node").unwrap();
        assert_eq!((found.file_type(), found.mode()), (file_type, file_type.to_mode() | 0o644));
        assert_eq!((found.rdev(), found.blocks()), (if is_device { 0x103 } else { 0 }, 0));
        assert_eq!(errno(task.open("/node")), Errno::ENXIO);
        task.remove_file("/node").unwrap();
        let by_user =
            user(&task, 1000).make_node(format!("/{file_type:?}"), file_type, 0o666, 0x103);
        assert_eq!(by_user.err().map(|error| error.errno()), is_device.then_some(Errno::EPERM));
    }
    task.make_node("/plain", FileType::File, 0o600, 0).unwrap();
    assert_eq!(task.read("/plain").unwrap(), b"");
    assert_eq!(errno(task.make_node("/dir", FileType::Directory, 0o700, 0)), Errno::EPERM);
}

#[test]
fn each_call_sets_the_times_that_linux_sets() {
    let clock = Arc::new(AtomicI64::new(1));
    let hand = Arc::clone(&clock);
    let task =
        Task::new(Tmpfs::new().clock(move || Timestamp::new(hand.load(Ordering::Relaxed), 7)));
    let times_at = |now, path: &str, call: &dyn Fn()| {
        clock.store(now, Ordering::Relaxed);
        call();
        let found = task.metadata(path).unwrap();
        assert_eq!(found.ctime_nsec(), 7);
        (found.atime(), found.mtime(), found.ctime())
    };
    assert_eq!(times_at(2, "/", &|| task.write("/f", "x").unwrap()), (1, 2, 2));
    assert_eq!(times_at(3, "/f", &|| drop(task.read("/f"))), (3, 2, 2));
    assert_eq!(times_at(4, "/f", &|| drop(task.read("/f"))), (3, 2, 2));
    assert_eq!(times_at(5, "/f", &|| chmod(&task, "/f", 0o600)), (3, 2, 5));
    assert_eq!(times_at(6, "/f", &|| task.hard_link("/f", "/g").unwrap()), (3, 2, 6));
    assert_eq!(times_at(7, "/f", &|| task.rename("/g", "/h").unwrap()), (3, 2, 7));
    assert_eq!(times_at(8, "/f", &|| task.remove_file("/h").unwrap()), (3, 2, 8));
    assert_eq!(
        times_at(9, "/f", &|| task.set_xattr("/f", "user.k", "", XattrMode::Set).unwrap()),
        (3, 2, 9)
    );
    let quiet = OpenOptions::from_flags(OpenFlags::NOATIME);
    assert_eq!(
        times_at(10, "/f", &|| drop(task.open_with("/f", &quiet).unwrap().read_at(&mut [0], 0))),
        (3, 2, 9)
    );
    assert_eq!(times_at(11, "/f", &|| task.truncate("/f", 9).unwrap()), (3, 11, 11));
    assert_eq!(
        times_at(12, "/", &|| assert_eq!(task.read_dir("/").unwrap().count(), 1)),
        (12, 8, 8)
    );
    assert_eq!(
        times_at(100_000, "/", &|| assert_eq!(task.read_dir("/").unwrap().count(), 1)),
        (100_000, 8, 8)
    );
    assert_eq!(task.metadata("/f").unwrap().created().unwrap(), UNIX_EPOCH + Duration::new(2, 7));
}

#[test]
fn times_are_kept_to_the_nanosecond_over_the_whole_range() {
    let task = tree(&["/f"]);
    let (early, late) = (Timestamp::new(i64::MIN, 1), Timestamp::new(1 << 40, 999_999_999));
    task.set_times("/f", SetTime::To(early), SetTime::Keep).unwrap();
    task.set_times("/f", SetTime::Keep, SetTime::To(late)).unwrap();
    let found = task.metadata("/f").unwrap().attributes();
    assert_eq!((found.accessed, found.modified), (early, late));
}

#[test]
fn a_file_works_with_std_io_and_its_errors_keep_their_kind() {
    let task = tree(&[]);
    let mut file =
        task.open_with("/f", OpenOptions::new().read(true).write(true).create(true)).unwrap();
    write!(file, "hello world").unwrap();
    file.sync_all().unwrap();
    file.seek(SeekFrom::End(-5)).unwrap();
    let mut end = String::new();
    file.try_clone().unwrap().read_to_string(&mut end).unwrap();
    assert_eq!((end.as_str(), file.stream_position().unwrap()), ("world", 11));

    let from_kind = |kind| lightfoot::Error::from(io::Error::new(kind, "why")).errno();
    assert_eq!(from_kind(io::ErrorKind::StorageFull), Errno::ENOSPC);
    assert_eq!(from_kind(io::ErrorKind::UnexpectedEof), Errno::EIO);
    let missing = io::Error::from(task.open("/none").unwrap_err());
    assert_eq!(missing.kind(), io::ErrorKind::NotFound);
    assert_eq!(Error::from(missing), Errno::ENOENT);
    let explained = io::Error::from(task.open_with("/f", &OpenOptions::new()).unwrap_err());
    assert_eq!(explained.kind(), io::ErrorKind::InvalidInput);
    assert!(Error::from(explained).reason().is_some());
}
