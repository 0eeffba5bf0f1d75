//! Finding the filesystem in an image, and what keeps one from being opened or written.

use lightfoot::{Errno, Error};
use lightfoot_ufs::{ImageFile, Layout, Memory, Options, Storage};

use crate::image::*;

const UFS: u8 = 0xb6;
const ZFS: u8 = 0xba;
const SWAP: u8 = 0xb5;

fn refusal(options: Options, bytes: &[u8]) -> Error {
    options.open_storage(Memory::from(bytes)).unwrap_err()
}

/// A partition of 1 MiB for each of FreeBSD's types, with a file that gives its number.
fn disk(types: &[u8]) -> Vec<u8> {
    let mut disk = Raw(vec![0; MIB as usize]);
    disk.0[512..520].copy_from_slice(b"EFI PART");
    [(72, 2), (80, 128), (84, 128)].into_iter().for_each(|(at, value)| disk.put(512 + at, value));
    for (index, &kind) in types.iter().enumerate() {
        let (entry, image) = (1024 + 128 * index, formatted(Layout::new(), MIB));
        disk.0[entry..entry + 16]
            .copy_from_slice(b"?\x7c\x6e\x51\xcf\x6e\xd6\x11\x8f\xf8\x00\x02\x2d\x09\x71\x2b");
        (disk.0[entry], disk.0[entry + 56]) = (kind, b'p');
        disk.put(entry + 32, (index + 1) * 2048);
        disk.put(entry + 40, (index + 2) * 2048 - 1);
        edit(&image, |task| task.write("number", [index as u8 + 1]).unwrap());
        disk.0.extend(image.to_vec());
    }
    disk.0
}

#[test]
fn the_one_ufs_partition_is_found_and_nothing_outside_it_is_written() {
    let before = disk(&[SWAP, UFS, ZFS]);
    let image = Memory::from(&before[..]);
    edit(&image, |task| {
        assert_eq!(task.read("number").unwrap(), [2]);
        assert_eq!(task.write("filler", vec![1; 2 << 20]).unwrap_err(), Errno::ENOSPC);
    });
    let after = image.to_vec();
    assert!(after[..2 << 20] == before[..2 << 20] && after[3 << 20..] == before[3 << 20..]);
}

#[test]
fn several_partitions_are_listed_to_choose_from() {
    let disk = disk(&[UFS, SWAP, UFS]);
    for options in [Options::new(), Options::new().partition(9)] {
        let message = refusal(options, &disk).to_string();
        assert!(message.contains(r#"partition=1 ("p", 1 MiB), partition=3"#), "{message}");
    }
    let task = mount(Memory::from(&disk[..]), &Options::new().partition(3));
    assert_eq!(task.read("number").unwrap(), [3]);
}

#[test]
fn what_is_no_ufs_is_called_by_its_name() {
    let mut pool = vec![0; MIB as usize];
    pool[0x21000..0x21004].copy_from_slice(&[0x0c, 0xb1, 0xba, 0]);
    let whole = formatted(Layout::new(), MIB).to_vec();
    for (bytes, what) in [
        (&b"QFI\xfb\0\0\0\x03"[..], "qcow2"),
        (b"\xfd7zXZ\0", "xz"),
        (b"\x28\xb5\x2f\xfd", "zstd"),
        (b"\x1f\x8b", "gzip"),
        (&pool, "ZFS"),
        (&disk(&[SWAP, ZFS]), "ZFS"),
        (&disk(&[UFS])[..1_500_000], "past the end"),
        (&whole[..500_000], "it has 500000 bytes"),
        (b"", "not a UFS image"),
    ] {
        let message = refusal(Options::new(), bytes).to_string();
        assert!(message.contains(what), "{what}: {message}");
    }
}

#[test]
fn an_image_that_we_could_not_keep_right_is_only_read() {
    let raw = Raw(formatted(Layout::new(), MIB).to_vec()).unhashed();
    for (at, value, errno, what) in [
        (208, 0, Errno::EUCLEAN, "ufs check --repair"),
        (1116, 4, Errno::EROFS, "snapshots"),
        (1312, 0x40, Errno::EROFS, "gjournal"),
        (1312, 0x10_0000, Errno::EROFS, "does not know"),
    ] {
        let mut raw = raw.clone();
        raw.put(SUPERBLOCK + at, value);
        let error = refusal(writable(), &raw.0);
        assert!(error == errno && error.to_string().contains(what), "{error}");
        assert_eq!(mount(raw.image(), &Options::new()).write("new", "").unwrap_err(), Errno::EROFS);
    }
}

#[test]
fn a_journal_that_freebsd_has_yet_to_replay_is_left_to_it() {
    let image = formatted(Layout::new(), MIB);
    let ino = edit(&image, |task| task.create(".sujournal").unwrap().metadata().unwrap().ino());
    let mut raw = Raw(image.to_vec()).unhashed();
    raw.put(SUPERBLOCK + 1312, 0xa);
    raw.put(raw.inode(ino) + 232, raw.field(1208));

    // A crash of ours makes the journal an old one.
    let (image, ours) = (raw.image(), Memory::new(MIB));
    let task = mount(image.clone(), &writable());
    task.create_dir("dir").unwrap();
    ours.write_at(&image.to_vec(), 0).unwrap();
    assert!(!Options::new().repair(ours.clone()).unwrap().is_consistent());
    assert_consistent(&ours);

    raw.put(SUPERBLOCK + 208, 0);
    let theirs = raw.image();
    assert!(
        Options::new().repair(theirs.clone()).unwrap_err().to_string().contains("FreeBSD's fsck")
    );
    assert!(theirs.to_vec() == raw.0);
}

#[test]
fn an_image_is_untouched_until_it_is_changed() {
    let image = formatted(Layout::new(), MIB);
    edit(&image, |task| task.write("file", "data").unwrap());
    let before = image.to_vec();
    edit(&image, |task| task.read("file").and(task.open("file").unwrap().sync_all()).unwrap());
    assert!(image.to_vec() == before);
}

#[test]
fn a_file_has_one_writer_or_any_number_of_readers() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(MIB).unwrap();
    Layout::new().format(ImageFile::open(&file, true).unwrap()).unwrap();
    let is_busy = |options: Options| options.open(&file).is_err_and(|error| error == Errno::EBUSY);

    let task = mount(ImageFile::open(&file, true).unwrap(), &writable());
    assert!(is_busy(writable()) && is_busy(Options::new()));
    let kept = task.handle(".").unwrap();
    task.unmount_with("/mnt", lightfoot::Unmount::Forced).unwrap();
    let reader = Options::new().open(&file).unwrap();
    assert!(is_busy(writable()) && !is_busy(Options::new()));
    drop((reader, kept));
    assert!(!is_busy(writable()));
}

#[test]
fn every_size_that_is_accepted_gives_a_consistent_filesystem() {
    for layout in [small_blocks(), Layout::new(), Layout::new().sizes(65536, 65536)] {
        for size in (0..150).map(|step| step * step * 1531).chain([(5 << 30) + 4096]) {
            let image = Memory::new(size);
            match layout.format(image.clone()) {
                Ok(()) => assert_eq!(problems(&image), [""; 0], "{layout:?}, {size}"),
                Err(error) => {
                    assert!(size < MIB && error == Errno::EINVAL, "{layout:?}, {size}: {error}")
                }
            }
        }
    }
    assert_eq!(Layout::new().sizes(4096, 256).format(Memory::new(MIB)).unwrap_err(), Errno::EINVAL);
}

/// A BSD label with the UFS partitions `a` and `e` around swap, each of 1 MiB with a file that gives its letter.
/// The label's offsets start at `origin`, and its partition `c` at `whole`.
fn labelled(origin: usize, whole: usize) -> Vec<u8> {
    let mut slice = Raw(vec![0; 8192]);
    for (at, value) in [(0, 0x8256_4557), (40, 512), (132, 0x8256_4557), (136, 8 << 16)] {
        slice.put(512 + at, value);
    }
    let entry = |letter: u8| 512 + 148 + 16 * usize::from(letter - b'a');
    slice.put(entry(b'c'), 16 + 3 * 2048);
    slice.put(entry(b'c') + 4, whole);
    for (letter, kind) in [(b'a', 7), (b'b', 1), (b'e', 7)] {
        let image = formatted(Layout::new(), MIB);
        edit(&image, |task| task.write("letter", [letter]).unwrap());
        for (at, value) in [(0, 2048), (4, origin + slice.0.len() / 512), (12, kind)] {
            slice.put(entry(letter) + at, value);
        }
        slice.0.extend(image.to_vec());
    }
    slice.0
}

/// An MBR disk whose second slice, at sector 63, is `slice`.
fn sliced(kind: usize, slice: &[u8]) -> Vec<u8> {
    let mut disk = Raw(vec![0; 63 * 512]);
    for (at, value) in [(466, kind), (470, 63), (474, slice.len() / 512), (510, 0xaa55)] {
        disk.put(at, value);
    }
    [&disk.0, slice].concat()
}

#[test]
fn a_bsd_label_is_read_bare_or_in_a_slice() {
    for (disk, [a, e], name) in [
        (labelled(0, 0), [1, 5], "e"),
        (sliced(0xa5, &labelled(0, 0)), [5, 7], "s2e"),
        // Before FreeBSD 8 the offsets were the disk's, as OpenBSD's are.
        (sliced(0xa5, &labelled(63, 63)), [5, 7], "s2e"),
        (sliced(0xa6, &labelled(63, 0)), [5, 7], "s2e"),
    ] {
        let message = refusal(Options::new(), &disk).to_string();
        assert!(message.contains(&format!("partition={e} ({name:?}, 1 MiB)")), "{message}");
        let image = Memory::from(&disk[..]);
        for (number, letter) in [(e, b"e"), (a, b"a")] {
            let task = mount(image.clone(), &Options::new().partition(number));
            assert_eq!(task.read("letter").unwrap(), letter);
        }
        let task = mount(image.clone(), &writable().partition(e));
        task.write("new", "").and_then(|()| unmount(task)).unwrap();
        let untouched = disk.len() - MIB as usize;
        assert!(image.to_vec()[..untouched] == disk[..untouched]);
    }
}

#[test]
fn a_slice_needs_no_label_and_a_whole_disk_s_filesystem_overrules_an_old_table() {
    let image = formatted(Layout::new(), MIB);
    edit(&image, |task| task.write("file", "text").unwrap());
    let (whole, mut overruled) = (image.to_vec(), image.to_vec());
    overruled[..8192].copy_from_slice(&labelled(0, 0)[..8192]);
    for disk in [sliced(0xa5, &whole), overruled] {
        assert_eq!(mount(Memory::from(&disk[..]), &Options::new()).read("file").unwrap(), b"text");
    }
    assert!(
        refusal(Options::new(), &sliced(0x83, &whole)).to_string().contains("no partition of type")
    );
}

#[test]
fn no_filesystem_is_made_that_has_fewer_blocks_than_freebsd_accepts() {
    for (block, fragment) in [(32768, 4096), (65536, 8192)] {
        let format = |size| Layout::new().sizes(block, fragment).format(Memory::new(size));
        let least = 8 * u64::from(block);
        assert!((0..least).step_by(4096).all(|size| format(size).is_err()));
        format(least).unwrap();
    }
}

#[test]
fn a_check_says_when_a_repair_would_be_refused() {
    let mut raw = Raw(formatted(Layout::new(), MIB).to_vec()).unhashed();
    raw.put(SUPERBLOCK + 208, 0);
    assert!(Options::new().check(raw.image()).unwrap().obstacle().is_none());
    raw.put(SUPERBLOCK + 1312, 0x40);
    assert_eq!(*Options::new().check(raw.image()).unwrap().obstacle().unwrap(), Errno::EROFS);
}

#[test]
fn a_disk_with_a_filesystem_both_as_a_whole_and_in_a_slice_needs_a_choice() {
    let mut disk = Raw(formatted(Layout::new(), 4 * MIB).to_vec());
    for (at, value) in [(450, 0xa5), (454, 4096), (458, 2048), (510, 0xaa55)] {
        disk.put(at, value);
    }
    let inner = formatted(Layout::new(), MIB);
    edit(&inner, |task| task.write("inner", "").unwrap());
    disk.0[2 << 20..3 << 20].copy_from_slice(&inner.to_vec());
    assert!(refusal(writable(), &disk.0).to_string().contains("partition=1, or partition=0"));
    let has_inner =
        |number| mount(disk.image(), &Options::new().partition(number)).exists("inner").unwrap();
    assert_eq!([0, 1].map(has_inner), [false, true]);
}
