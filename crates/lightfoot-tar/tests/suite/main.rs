//! Archives: our own, hostile ones, container layers, and those of other programs.

mod hostile;
mod layers;
mod programs;

use lightfoot::{
    FileFlags, FileType, Permissions, SetTime, Task, Timestamp, Tmpfs, XattrMode, device_number,
};
use lightfoot_tar::{Unpack, pack};
use test_support::{RandomCalls, Snapshot};

fn rounds(usual: u64) -> u64 {
    usual * std::env::var("LIGHTFOOT_STRESS").map_or(1, |factor| factor.parse().unwrap())
}

fn packed(task: &Task, dir: &str) -> Vec<u8> {
    let mut archive = Vec::new();
    pack(task, dir, &mut archive).unwrap();
    archive
}

fn unpacked(archive: &[u8]) -> Task {
    let task = Task::new(Tmpfs::new());
    Unpack::new().devices(true).run(archive, &task, "/").unwrap();
    task
}

fn without_sockets(task: &Task) -> Snapshot {
    let mut all = Snapshot::of(task, "/");
    all.0.retain(|_, object| FileType::from_mode(object.mode) != Some(FileType::Socket));
    all
}

/// One of everything that a plain header cannot hold. The file `holes` has `len` bytes.
fn awkward(task: &Task, len: u64) -> lightfoot::Result<()> {
    let long = format!("{}/{}", "d".repeat(200), "é".repeat(100));
    task.create_dir_all(&long[..200])?;
    task.write(&long, "long")?;
    task.hard_link(&long, "link")?;
    task.symlink(&long, "symlink")?;
    task.write("new\nline", [7; 512])?;
    task.set_xattr("link", "user.a=b", b"\n9 a=b\n\0\xff", XattrMode::Set)?;
    task.set_xattr(&long[..200], "user.dir", "x", XattrMode::Set)?;
    task.chown("link", Some(3_000_000), Some(4_000_000))?;
    task.set_permissions("link", Permissions::from_mode(0o6750))?;
    task.make_node("fifo", FileType::Fifo, 0o640, 0)?;
    task.make_node("device", FileType::CharDevice, 0o600, device_number(300, 70_000))?;
    task.write("shared", "")?;
    task.set_acl(
        "shared",
        lightfoot::AclKind::Access,
        Some(&"u::rw,u:4000:rw,g::-,o::r".parse()?),
    )?;
    task.set_acl(
        &long[..200],
        lightfoot::AclKind::Default,
        Some(&"u::rwx,g:4001:r,g::-,o::-".parse()?),
    )?;
    let holes = task.create("holes")?;
    (1..30).try_for_each(|part| holes.write_all_at(&[part as u8; 4096], part << 16))?;
    holes.set_len(len)?;
    task.create("hole")?.set_len(100_000)?;
    task.set_times(
        "new\nline",
        SetTime::Keep,
        SetTime::To(Timestamp::new(1_000_000_000, 123_456_789)),
    )
}

#[test]
fn an_awkward_tree_comes_back_the_same_and_packs_to_the_same_bytes() {
    let task = Task::new(Tmpfs::new());
    awkward(&task, 1 << 50).unwrap();
    task.write(b"\xff", "")
        .and_then(|()| task.set_times(b"\xff", SetTime::Keep, SetTime::To(Timestamp::new(-5, 7))))
        .unwrap();
    task.set_file_flags("link", FileFlags::IMMUTABLE | FileFlags::NODUMP).unwrap();
    let archive = packed(&task, "/");
    let copy = unpacked(&archive);
    assert!(archive.len() < 200_000 && packed(&copy, "/") == archive);
    for entry in task.read_dir("/").unwrap() {
        let [one, other] = [&task, &copy].map(|task| {
            let found = task.symlink_metadata(entry.as_ref().unwrap().name()).unwrap().attributes();
            (
                found.mode,
                found.uid,
                found.nlink,
                found.size,
                found.blocks,
                found.rdev,
                found.modified,
                found.flags,
            )
        });
        assert_eq!(one, other, "{entry:?}");
    }
}

#[test]
fn random_trees_come_back_the_same() {
    for seed in 0..rounds(50) {
        let task = Task::new(Tmpfs::new());
        let mut calls =
            RandomCalls::new(seed, 100_000).restricting(FileFlags::APPEND | FileFlags::NODUMP);
        (0..300).for_each(|_| drop(calls.make(&task)));
        Snapshot::of(&unpacked(&packed(&task, "/")), "/")
            .assert_equals(&without_sockets(&task), seed);
    }
}

#[test]
fn without_privilege_files_are_the_task_s_and_a_read_only_directory_is_filled() {
    let (source, root) = (Task::new(Tmpfs::new()), Task::new(Tmpfs::new()));
    awkward(&source, 10 << 20).unwrap();
    source.set_permissions("d".repeat(200), Permissions::from_mode(0o500)).unwrap();
    root.set_permissions("/", Permissions::from_mode(0o777)).unwrap();
    let task = root.spawn().user(1000, 1000).start().unwrap();
    let counts = Unpack::new().run(&packed(&source, "/")[..], &task, "/new/dir").unwrap();
    let link = task.metadata("/new/dir/symlink").unwrap();
    assert_eq!((counts.skipped, link.uid(), link.mode(), link.nlink()), (1, 1000, 0o100750, 2));
    assert_eq!(
        Unpack::new().layer(true).run(&packed(&source, "/")[..], &task, "/new/dir"),
        Ok(counts)
    );
}
