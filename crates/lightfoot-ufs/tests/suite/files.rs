//! Files and names on an image behave as on a tmpfs, and are there at the next mount.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{io, thread};

use lightfoot::{
    Errno, FileType, OpenFlags, OpenOptions, SetTime, Task, Timestamp, Tmpfs, Unmount, Whence,
    XattrMode, device_number,
};
use lightfoot_ufs::{Layout, Options};
use test_support::{RandomCalls, Snapshot, rounds};

use crate::image::*;

#[test]
fn random_calls_do_what_they_do_on_a_tmpfs_with_every_block_size_and_byte_order() {
    let sizes =
        [(4096, 512), (4096, 4096), (8192, 1024), (16384, 8192), (32768, 4096), (65536, 8192)];
    for seed in 0..rounds(24) {
        let (block, fragment) = sizes[seed as usize / 2 % sizes.len()];
        let layout = Layout::new().sizes(block, fragment).big_endian(seed % 2 == 1);
        let (image, model) = (formatted(layout, 128 * MIB), Task::new(Tmpfs::new()));
        let [mut calls, mut same] = [seed; 2].map(|seed| RandomCalls::new(seed, 2 << 30));
        for options in [writable(), writable().block_cache(0).cache_budget(0)] {
            let task = mount(image.clone(), &options);
            for _ in 0..250 {
                let ((call, got), (_, expected)) = (calls.make(&task), same.make(&model));
                let errno = |error: lightfoot::Error| error.errno();
                assert_eq!(got.map_err(errno), expected.map_err(errno), "seed {seed}: {call}");
            }
            unmount(task).unwrap();
            assert_consistent(&image);
            contents(&image).assert_equals(&Snapshot::of(&model, "/"), format!("seed {seed}"));
        }
    }
}

#[test]
fn a_file_reaches_through_three_levels_of_indirect_blocks_and_no_further() {
    let image = formatted(small_blocks(), 4 * MIB);
    let starts = [0, 12, 12 + 512, 12 + 512 + 512 * 512].map(|block: u64| block * 4096);
    let end = starts[3] + 512 * 512 * 512 * 4096 - 1;
    let free = edit(&image, |task| {
        let (free, file) = (task.statfs(".").unwrap().free_blocks, task.create("far").unwrap());
        starts.iter().for_each(|&at| assert_eq!(file.write_at(&at.to_le_bytes(), at).unwrap(), 8));
        assert_eq!(file.write_at(b"xyz", end - 1).unwrap(), 1);
        assert_eq!(file.write_at(b"x", end).unwrap_err(), Errno::EFBIG);
        assert_eq!(file.set_len(end + 1).unwrap_err(), Errno::EFBIG);
        free
    });
    edit(&image, |task| {
        let (file, mut bytes) = (task.open("far").unwrap(), [0; 8]);
        for at in starts {
            assert_eq!(file.seek_to(at.saturating_sub(4096) as i64, Whence::Data).unwrap(), at);
            assert_eq!(file.seek_to(at as i64, Whence::Hole).unwrap(), at + 4096);
            file.read_at(&mut bytes, at).unwrap();
            assert_eq!(u64::from_le_bytes(bytes), at);
        }
        // Five of data, and 1, 2 and 5 indirect ones.
        assert_eq!(file.metadata().unwrap().blocks(), 13 * 8);
        task.truncate("far", 0).unwrap();
        assert_eq!(task.statfs(".").unwrap().free_blocks, free);
    });
}

#[test]
fn times_owners_and_device_numbers_are_kept() {
    let (image, device) = (formatted(Layout::new(), 4 * MIB), device_number(0x123, 0x45678));
    let [early, late] = [Timestamp::new(-5, 1), Timestamp::new(1 << 34, 999_999_999)];
    edit(&image, |task| {
        task.make_node("disk", FileType::BlockDevice, 0o640, device).unwrap();
        task.chown("disk", Some(70_000), Some(4_000_000_000)).unwrap();
        task.set_times("disk", SetTime::To(early), SetTime::To(late)).unwrap();
    });
    let found = edit(&image, |task| task.metadata("disk").unwrap().attributes());
    assert_eq!((found.rdev, found.uid, found.gid), (device, 70_000, 4_000_000_000));
    assert_eq!((found.accessed, found.modified), (early, late));
}

#[test]
fn what_the_format_cannot_hold_is_refused() {
    edit(&formatted(small_blocks(), 4 * MIB), |task| {
        task.symlink("x".repeat(1023), "link").unwrap();
        assert_eq!(task.symlink("x".repeat(1024), "other").unwrap_err(), Errno::ENAMETOOLONG);
        let set = |name, len| task.set_xattr(".", name, vec![1; len], XattrMode::Set);
        set("user.a", 8000).unwrap();
        assert_eq!(set("user.b", 200).unwrap_err(), Errno::ENOSPC);
        assert_eq!(set("trusted.a", 1).unwrap_err(), Errno::EOPNOTSUPP);
        assert_eq!(task.list_xattrs(".").unwrap(), [b"user.a"]);
    });
}

#[test]
fn a_file_with_no_name_keeps_its_space_until_it_is_closed_or_unmounted() {
    let image = formatted(small_blocks(), 4 * MIB);
    let task = mount(image.clone(), &writable());
    let free = || task.statfs("/mnt").unwrap().free_blocks;
    let (before, unnamed) = (free(), OpenOptions::from_flags(OpenFlags::TMPFILE | OpenFlags::RDWR));
    task.write("gone", [7; 4096]).unwrap();
    let gone = task.open("gone").unwrap();
    task.remove_file("gone").unwrap();
    assert_eq!((free(), task.read(&gone).unwrap()), (before - 8, vec![7; 4096]));
    drop(gone);
    assert_eq!(free(), before);

    let [named, abandoned] = [(); 2].map(|()| task.open_with(".", &unnamed).unwrap());
    [&named, &abandoned].iter().for_each(|file| assert_eq!(file.write_next(b"data").unwrap(), 4));
    task.hard_link(&named, "named").unwrap();
    task.unmount_with("/mnt", Unmount::Forced).unwrap();
    assert_consistent(&image);
    assert_eq!(edit(&image, |task| task.read("named").unwrap()), b"data");
}

#[test]
fn a_full_disk_is_enospc_and_stays_consistent() {
    for seed in 0..rounds(12) {
        let image = formatted(small_blocks(), MIB / 2);
        let (mut calls, mut refusals) = (RandomCalls::new(seed, 8 * MIB), 0);
        let seen = edit(&image, |task| {
            assert_eq!(task.write("filler", vec![1; MIB as usize]).unwrap_err(), Errno::ENOSPC);
            task.truncate("filler", task.metadata("filler").unwrap().len() - 8000 * (seed % 8))
                .unwrap();
            for _ in 0..500 {
                let (call, Err(error)) = calls.make(task) else { continue };
                assert!(![Errno::EIO, Errno::EUCLEAN].contains(&error.errno()), "{call}: {error}");
                refusals += usize::from(error == Errno::ENOSPC);
            }
            Snapshot::of(task, ".")
        });
        assert!(refusals > 5, "seed {seed} had only {refusals}");
        contents(&image).assert_equals(&seen, format!("seed {seed}"));
    }
}

#[test]
fn inodes_run_out_too_and_the_reserve_is_for_the_privileged() {
    edit(&formatted(Layout::new(), 4 * MIB), |task| {
        task.chown(".", Some(1000), None).unwrap();
        let user = task.spawn().user(1000, 1000).start().unwrap();
        assert_eq!(user.write("large", vec![1; 4 << 20]).unwrap_err(), Errno::ENOSPC);
        task.write("reserved", vec![1; 100_000]).unwrap();
        for number in 0..task.statfs(".").unwrap().free_inodes {
            task.write(number.to_string(), "").unwrap();
        }
        assert_eq!(task.write("more", "").unwrap_err(), Errno::ENOSPC);
        task.remove_file("0").unwrap();
        task.write("more", "").unwrap();
    });
}

#[test]
fn threads_change_one_tree_side_by_side() {
    for seed in 0..rounds(4) {
        let image = formatted(small_blocks(), 64 * MIB);
        let task = mount(image.clone(), &writable().block_cache(200_000).cache_budget(20_000));
        thread::scope(|scope| {
            for thread in 0..4 {
                let (task, mut calls) = (&task, RandomCalls::new(seed * 4 + thread, MIB));
                scope.spawn(move || {
                    for (call, result) in (0..1500).map(|_| calls.make(task)) {
                        let Err(error) = result else { continue };
                        assert!(error.reason().is_none(), "{call}: {error}");
                    }
                });
            }
        });
        let seen = Snapshot::of(&task, ".");
        unmount(task).unwrap();
        assert_consistent(&image);
        contents(&image).assert_equals(&seen, format!("seed {seed}"));
    }
}

#[test]
fn a_failed_write_reaches_fsync_and_unmount_and_the_image_stays_unclean() {
    static FAILS: AtomicBool = AtomicBool::new(false);
    let image = formatted(small_blocks(), 4 * MIB);
    let storage = Observed::new(&image, |request| match request {
        Request::Write(..) if FAILS.load(Relaxed) => Err(io::Error::other("the disk is unplugged")),
        _ => Ok(()),
    });
    let task = mount(storage, &writable());
    task.create_dir("dir").unwrap();
    FAILS.store(true, Relaxed);
    assert_eq!(task.open("dir").unwrap().sync_all().unwrap_err(), Errno::EIO);
    FAILS.store(false, Relaxed);
    assert_eq!(task.create_dir("later").unwrap_err(), Errno::EIO);
    assert!(unmount(task).unwrap_err().to_string().contains("unplugged"));
    assert!(!Options::new().repair(image.clone()).unwrap().is_consistent());
    assert_consistent(&image);
}

#[test]
fn a_host_that_is_out_of_space_is_not_taken_for_a_full_image() {
    static FAILS: AtomicBool = AtomicBool::new(false);
    let image = formatted(small_blocks(), 4 * MIB);
    let storage = Observed::new(&image, |request| match request {
        Request::Write(..) if FAILS.load(Relaxed) => {
            Err(lightfoot::Error::from(Errno::ENOSPC).into())
        }
        _ => Ok(()),
    });
    let task = mount(storage, &writable());
    task.create("file").unwrap().sync_all().unwrap();
    FAILS.store(true, Relaxed);
    let error = task.write("file", "data").unwrap_err();
    assert!(error == Errno::EIO && error.to_string().contains("No space left"), "{error}");
    FAILS.store(false, Relaxed);
    assert_eq!(unmount(task).unwrap_err(), Errno::EIO);
    assert!(problems(&image).concat().contains("not unmounted cleanly"));
}

/// FreeBSD grows a file over these bytes without clearing them.
#[test]
fn the_last_fragment_is_zeros_past_a_file_s_end() {
    let image = formatted(small_blocks(), MIB);
    let count = |byte| image.to_vec().chunks(4).filter(|word| **word == [byte; 4]).count() * 4;
    for (len, kept) in [(3000, 2600), (4096, 3600), (53_248, 49_200)] {
        edit(&image, |task| task.write("cut", vec![0xaa; len]).unwrap());
        let before = count(0xaa);
        edit(&image, |task| task.truncate("cut", kept as u64).unwrap());
        assert_eq!(before - count(0xaa), len - kept, "{len}");
    }

    let image = formatted(Layout::new(), MIB);
    edit(&image, |task| task.write("grown", [0xbb; 8192]).unwrap());
    edit(&image, |task| task.truncate("grown", 4096).unwrap());
    let ino = edit(&image, |task| {
        task.truncate("grown", 4100).unwrap();
        task.metadata("grown").unwrap().ino()
    });
    let raw = Raw(image.to_vec());
    let start = raw.fragment(raw.get(raw.inode(ino) + 112));
    assert!(raw.0[start + 4096..start + 8192] == [0; 4096]);
}

/// The tmpfs's answers are Linux's.
#[test]
fn truncating_to_the_same_size_sets_the_time_of_a_file_that_has_a_block() {
    let keeps_times = |task: Task| {
        let then = Timestamp::new(200, 0);
        [("empty", "", 0), ("hole", "", 3), ("data", "abc", 3)].map(|(name, data, size)| {
            task.write(name, data).unwrap();
            task.truncate(name, size).unwrap();
            task.set_times(name, SetTime::Keep, SetTime::To(then)).unwrap();
            task.truncate(name, size).unwrap();
            task.metadata(name).unwrap().mtime() == then.seconds()
        })
    };
    assert_eq!(keeps_times(Task::new(Tmpfs::new())), [true, true, false]);
    let image = formatted(small_blocks(), MIB);
    assert_eq!(keeps_times(mount(image, &writable())), [true, false, false]);
}

#[test]
fn an_image_reports_its_type_and_block_size() {
    edit(&formatted(Layout::new().sizes(16384, 2048), MIB), |task| {
        assert_eq!(task.statfs(".").unwrap().magic, 0x1954_0119);
        assert_eq!(task.metadata(".").unwrap().blksize(), 16384);
    });
}

#[test]
fn syncing_the_filesystem_stores_every_file() {
    let image = formatted(Layout::new(), MIB);
    edit(&image, |task| {
        task.write("one", "1").and_then(|()| task.write("two", "2")).unwrap();
        task.open("one").unwrap().sync_filesystem().unwrap();
        let crashed = mount(lightfoot_ufs::Memory::from(&image.to_vec()[..]), &Options::new());
        assert_eq!(crashed.read("two").unwrap(), b"2");
    });
}

#[test]
fn a_file_can_stop_appending() {
    edit(&formatted(Layout::new(), MIB), |task| {
        let file = task.open_with("file", OpenOptions::new().append(true).create(true)).unwrap();
        file.write_next(b"data").unwrap();
        file.set_status_flags(lightfoot::OpenFlags::empty()).unwrap();
        file.write_at(b"D", 0).unwrap();
        assert_eq!(task.read("file").unwrap(), b"Data");
    });
}
