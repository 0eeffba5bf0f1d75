//! Archives that try to leave their destination, are too large, or are damaged.

use lightfoot::{Errno, Task, Tmpfs};
use lightfoot_tar::Unpack;
use tar::{EntryType, Header};
use test_support::Snapshot;

use crate::{awkward, packed, rounds};

/// Each member is `dir/`, `file`, `symlink -> target` or `link => first`. A file has its name as its contents.
pub fn archive(members: &[&str]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for member in members {
        let (kind, name, target) = match member.split(' ').collect::<Vec<_>>()[..] {
            [name, "->", target] => (EntryType::Symlink, name, target),
            [name, "=>", target] => (EntryType::Link, name, target),
            _ if member.ends_with('/') => (EntryType::Directory, *member, ""),
            _ => (EntryType::Regular, *member, ""),
        };
        let (mut header, data) = (Header::new_gnu(), if kind.is_file() { name } else { "" });
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
        header.set_entry_type(kind);
        header.set_mode(0o755);
        header.set_size(data.len() as u64);
        header.set_cksum();
        builder.append(&header, data.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

#[test]
fn no_member_leaves_its_destination() {
    let cases: [(&[&str], Option<Errno>); 14] = [
        (&["../secret"], Some(Errno::EINVAL)),
        (&["a/../../secret"], Some(Errno::EINVAL)),
        (&["/secret", "/outside/new"], None),
        (&["up -> ..", "up/secret"], None),
        (&["up -> /", "up/secret", "up/outside/"], None),
        (&["out -> /outside", "out/new"], Some(Errno::EEXIST)),
        (&["link -> /secret", "link"], None),
        (&["link -> /outside", "link/"], None),
        (&["link => /secret", "link"], Some(Errno::ENOENT)),
        (&["link => ../secret"], Some(Errno::EINVAL)),
        (&["up -> ..", "link => up/secret"], Some(Errno::ENOENT)),
        (&["up -> ..", "up/.wh.secret", "up/outside/.wh..wh..opq"], None),
        (&[".wh..."], Some(Errno::EINVAL)),
        (&["dir/", "dir/a", "dir -> /outside", "dir/b"], Some(Errno::EEXIST)),
    ];
    for (members, expected) in cases {
        let task = Task::new(Tmpfs::new());
        task.write("/secret", "secret").and_then(|()| task.create_dir("/outside")).unwrap();
        task.write("/outside/kept", "").unwrap();
        let before = Snapshot::of(&task, "/");
        let result = Unpack::new().layer(true).run(&archive(members)[..], &task, "/top");
        assert_eq!(result.err().map(|error| error.errno()), expected, "{members:?}");
        assert_eq!(task.metadata("/secret").unwrap().nlink(), 1);
        task.remove_dir_all("/top").unwrap();
        Snapshot::of(&task, "/").assert_equals(&before, format!("{members:?}"));
    }
}

#[test]
fn a_quota_holds_and_leaves_no_half_file() {
    let (source, task) = (Task::new(Tmpfs::new()), Task::new(Tmpfs::new().max_bytes(64 << 10)));
    source.write("/a", "fits").and_then(|()| source.write("/big\x1b", [1; 100_000])).unwrap();
    let error = Unpack::new().run(&packed(&source, "/")[..], &task, "/").unwrap_err();
    assert_eq!(
        (error.errno(), error.reason()),
        (Errno::ENOSPC, Some("cannot unpack \"big\\x1b\""))
    );
    assert_eq!(task.read_dir("/").unwrap().count(), 1);
}

#[test]
fn what_is_no_archive_or_only_part_of_one_is_refused() {
    let whole = archive(&["file"]);
    let mut huge = Header::new_ustar();
    huge.set_entry_type(EntryType::XHeader);
    huge.set_size(1 << 40);
    huge.set_cksum();
    for (bytes, reason) in [
        (&[][..], "cut short"),
        (&[b'x'; 600], "not a tar"),
        (&whole[..514], "cut short"),
        (huge.as_bytes(), "16 MiB"),
    ] {
        let error = Unpack::new().run(bytes, &Task::new(Tmpfs::new()), "/").unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
    }
    assert_eq!(crate::unpacked(&whole[..1024]).read("file"), Ok(b"file".to_vec()));
}

#[test]
fn damaged_archives_cause_no_panic_and_touch_nothing_outside() {
    let source = Task::new(Tmpfs::new());
    awkward(&source, 1 << 40).unwrap();
    let whole = packed(&source, "/");
    // Not the files' data.
    let targets = Vec::from_iter(
        (0..whole.len())
            .filter(|&at| whole[at] >= b' ' || whole[at] == b'\n' && whole[at - 1] != b'\n'),
    );
    let mut accepted = 0;
    for seed in 0..rounds(3000) {
        let (mut random, mut bytes) = (fastrand::Rng::with_seed(seed), whole.clone());
        for _ in 0..random.u8(1..4) {
            let at = *random.choice(&targets).unwrap();
            bytes[at] = *random.choice(b"0179SLKxg/.-\n \0\x80\xff").unwrap();
            let block = &mut bytes[at / 512 * 512..][..512];
            if block[257..262] == *b"ustar" {
                let mut header = Header::from_byte_slice(block).clone();
                header.set_cksum();
                block.copy_from_slice(header.as_bytes());
            }
        }
        let task = Task::new(Tmpfs::new().max_bytes(1 << 20));
        match Unpack::new().layer(random.bool()).run(&bytes[..], &task, "/top") {
            Ok(_) => accepted += 1,
            Err(error) => assert!(!error.to_string().contains(char::is_control), "{error}"),
        }
        assert_eq!(task.read_dir("/").unwrap().count(), 1, "seed {seed}");
    }
    assert!((100..rounds(2900)).contains(&accepted), "{accepted}");
}

#[test]
fn the_size_in_a_link_s_header_hides_no_member() {
    let mut bytes = archive(&["a", "b => a", "c/", "d/"]);
    let mut link = Header::from_byte_slice(&bytes[1024..1536]).clone();
    link.set_size(512);
    link.set_cksum();
    bytes[1024..1536].copy_from_slice(link.as_bytes());
    assert_eq!(crate::unpacked(&bytes).read_dir("/").unwrap().count(), 4);
}
