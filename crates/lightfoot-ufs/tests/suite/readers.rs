//! Images that others made, and others' reading of ours. `.ci/run` installs what these need.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use lightfoot::{Errno, Host, Task};
use lightfoot_ufs::{ImageFile, Layout, Memory, Options};
use test_support::{Object, RandomCalls, Snapshot, random_tree, sleuthkit};

use crate::image::*;

fn output(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", output.stderr.escape_ascii());
    output.stdout
}

fn from_freebsd(order: &str) -> Memory {
    let directory = env::var_os("LIGHTFOOT_UFS_IMAGES").expect("LIGHTFOOT_UFS_IMAGES is not set");
    let packed = PathBuf::from(directory).join(format!("ufs-{order}.img.zst"));
    output(Command::new("zstd").arg("-dc").arg(packed))[..].into()
}

#[track_caller]
fn assert_sleuthkit_agrees(image: &Memory) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, image.to_vec()).unwrap();
    assert_eq!(sleuthkit::difference(file.path(), &contents(image)), None);
}

fn check_before_and_after_writing(image: &Memory) {
    assert_consistent(image);
    assert_sleuthkit_agrees(image);
    let mut calls = RandomCalls::new(1, 500_000);
    edit(image, |task| (0..300).for_each(|_| drop(calls.make(task))));
    assert_sleuthkit_agrees(image);
}

#[test]
#[ignore = "needs FreeBSD's images, zstd and sleuthkit"]
fn freebsd_s_images_are_read_and_written() {
    for order in ["little", "big"] {
        let image = from_freebsd(order);
        let before = contents(&image);
        let largest = before.0.values().max_by_key(|object| object.len).unwrap();
        assert!(largest.len > 512 << 30 && !largest.pages.is_empty());
        assert_eq!(before.0[&b"/xattrs"[..]].xattrs[&b"user.test"[..]], b"testvalue");
        check_before_and_after_writing(&image);
        let after = contents(&image);
        assert!(before.0.iter().skip(1).all(|(path, object)| after.0[path] == *object));
        edit(&image, |task| {
            for entry in task.read_dir(".").unwrap().map(Result::unwrap) {
                task.remove_file(entry.path())
                    .or_else(|_| task.remove_dir_all(entry.path()))
                    .unwrap();
            }
        });
    }
}

#[test]
#[ignore = "needs FreeBSD's images and zstd"]
fn a_new_filesystem_has_the_layout_that_freebsd_gave_one_of_that_size() {
    let theirs = Raw(from_freebsd("little").to_vec());
    let ours = Raw(formatted(Layout::new(), theirs.0.len() as u64).to_vec());
    // Its id, its last mount and group, addresses in the kernel, counts, times, and the check-hash.
    let history = [144..152, 212..680, 724..856, 1008..1080, 1208..1216, 1304..1308];
    let differs = |at: &usize| {
        ours.field(*at) != theirs.field(*at) && !history.iter().any(|range| range.contains(at))
    };
    let differences =
        (0..1376).step_by(4).filter(differs).map(|at| (at, ours.field(at), theirs.field(at)));
    assert_eq!(differences.collect::<Vec<_>>(), []);
    for at in [20, 92, 96, 100, 104, 108, 112, 116] {
        assert_eq!(ours.get(ours.group(3) + at), theirs.get(theirs.group(3) + at), "{at}");
    }
}

fn makefs(tree: &Path, order: &str, options: &str) -> Memory {
    let image = tempfile::NamedTempFile::new().unwrap();
    let fixed = ["-t", "ffs", "-s", "32m", "-f", "2000", "-B", order, "-o", options];
    output(Command::new("makefs").args(fixed).arg(image.path()).arg(tree));
    fs::read(&image).unwrap()[..].into()
}

#[test]
#[ignore = "needs makefs and sleuthkit"]
fn makefs_s_images_hold_the_tree_that_they_were_made_from() {
    let tree = tempfile::tempdir().unwrap();
    let host = Task::new(Host::open(&tree).unwrap());
    random_tree(&host, 3);
    host.write("/large", (0..9_000_000_u32).map(|at| (at % 251) as u8).collect::<Vec<_>>())
        .unwrap();
    // It leaves out extended attributes and sockets.
    let mut expected = Snapshot::of(&host, "/").masked(|object| object.xattrs.clear());
    expected.0.retain(|_, object| object.mode >> 12 != 0o14);
    for order in ["le", "be"] {
        for (version, block) in [(1, 4096), (1, 16384), (2, 4096), (2, 32768), (2, 65536)] {
            let options = format!("version={version},bsize={block},fsize={}", block / 8);
            let image = makefs(tree.path(), order, &options);
            contents(&image).assert_equals(&expected, &options);
            assert_eq!(problems(&image), [""; 0], "{order} {options}");
            match (version, block) {
                (1, _) => {
                    assert_sleuthkit_agrees(&image);
                    assert_eq!(writable().open_storage(image).unwrap_err(), Errno::EROFS);
                }
                (_, 65536) => check_before_and_after_writing(&image),
                // The Sleuth Kit finds no superblock in these.
                _ => edit(&image, |task| random_tree(task, 4)),
            }
        }
    }
}

#[test]
#[ignore = "needs sleuthkit"]
fn sleuthkit_reads_our_images_of_every_block_size_and_byte_order() {
    for block in [4096, 8192, 16384, 32768, 65536] {
        for big_endian in [false, true] {
            let layout = Layout::new().sizes(block, block / 8).big_endian(big_endian);
            check_before_and_after_writing(&formatted(layout, 16 * MIB));
        }
    }
}

#[test]
fn rufs_reads_a_new_image() {
    use std::os::unix::ffi::OsStrExt;

    let (image, file) =
        (formatted(Layout::new(), 16 * MIB), tempfile::NamedTempFile::new().unwrap());
    edit(&image, |task| {
        random_tree(task, 9);
        task.write("large", (0..900_000_u32).map(|at| at as u8).collect::<Vec<_>>()).unwrap();
    });
    fs::write(&file, image.to_vec()).unwrap();
    let (mut rufs, mut all) = (rufs::Ufs::open(file.path(), false).unwrap(), Vec::new());
    let mut pending = vec![(Vec::new(), rufs::InodeNum::ROOT)];
    while let Some((path, ino)) = pending.pop() {
        let found = rufs.inode_attr(ino).unwrap();
        let mut object = Object { mode: found.perm.into(), len: found.size, ..Object::default() };
        if found.kind == rufs::InodeType::Directory {
            object.len = 0;
            let add = |name: &std::ffi::OsStr, ino, _| {
                let is_dots = name == "." || name == "..";
                pending
                    .extend((!is_dots).then(|| ([&path[..], b"/", name.as_bytes()].concat(), ino)));
                None::<()>
            };
            rufs.dir_iter(ino, add).unwrap();
        } else if found.kind == rufs::InodeType::Symlink {
            object.add_data(0, &rufs.symlink_read(ino).unwrap());
        } else {
            let mut data = vec![0; found.size as usize];
            rufs.inode_read(ino, 0, &mut data).unwrap();
            object.add_data(0, &data);
        }
        all.push((path, ino.get64(), object));
    }
    let expected = contents(&image)
        .masked(|object| (object.mode, object.xattrs) = (object.mode & 0o7777, [].into()));
    Snapshot::from_inodes(all).assert_equals(&expected, "rufs");
}

#[test]
#[ignore = "needs qemu-utils"]
fn qemu_and_a_writer_keep_each_other_out() {
    use std::io::{Read, Write};
    use std::process::Stdio;

    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, formatted(Layout::new(), MIB).to_vec()).unwrap();
    let qemu = || {
        let mut command = Command::new("qemu-io");
        command.args(["-f", "raw"]).arg(file.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
        command
    };
    let mut running = qemu().spawn().expect("this test needs Debian's qemu-utils");
    // It prompts once it has the image.
    running.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    assert_eq!(writable().open(&file).unwrap_err(), Errno::EBUSY);
    Options::new().open(&file).unwrap();
    running.stdin.take().unwrap().write_all(b"quit\n").unwrap();
    assert!(running.wait().unwrap().success());

    let _ours = ImageFile::open(&file, true).unwrap();
    assert!(String::from_utf8_lossy(&qemu().output().unwrap().stderr).contains("lock"));
}
