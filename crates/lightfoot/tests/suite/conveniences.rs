//! The conveniences of `std::fs`, and spawning.

use lightfoot::{Credentials, Errno};
use lightfoot::{Task, Tmpfs};

use crate::scene::{chmod, errno, names, tree, user};

#[test]
fn create_dir_all_takes_what_std_takes() {
    let task = tree(&["/file", "/real/"]);
    task.symlink("real", "/link").unwrap();
    task.symlink("nowhere", "/dangling").unwrap();
    for path in ["", "/", "/a//b/c/", "/a/b/c", "x/../y/./z", "/link/inner", "/link"] {
        task.create_dir_all(path).unwrap();
    }
    assert!(
        ["/a/b/c", "/x", "/y/z", "/real/inner"]
            .iter()
            .all(|path| task.metadata(path).unwrap().is_dir())
    );
    assert_eq!(errno(task.create_dir_all("/file")), Errno::EEXIST);
    assert_eq!(errno(task.create_dir_all("/file/sub/dir")), Errno::ENOTDIR);
    assert_eq!(errno(task.create_dir_all("/dangling/sub")), Errno::EEXIST);
    assert_eq!(errno(user(&task, 1000).create_dir_all("/new/dir")), Errno::EACCES);
}

#[test]
fn remove_dir_all_follows_no_link() {
    let task = tree(&["/doomed/a/b/file", "/doomed/file", "/kept/file"]);
    task.symlink("/kept", "/doomed/a/link").unwrap();
    task.symlink("/kept", "/link").unwrap();
    task.remove_dir_all("/doomed").unwrap();
    task.remove_dir_all("/link").unwrap();
    assert_eq!(
        (names(&task, "/"), names(&task, "/kept")),
        (vec!["kept".into()], vec!["file".into()])
    );
    assert_eq!(errno(task.remove_dir_all("/kept/file")), Errno::ENOTDIR);
    assert_eq!(errno(task.remove_dir_all("/doomed")), Errno::ENOENT);
    assert_eq!(errno(task.remove_dir_all(task.handle("/kept").unwrap())), Errno::EINVAL);
    assert!(task.exists("/kept/file").unwrap());
}

#[test]
fn copy_keeps_mode_and_holes_and_never_empties_its_source() {
    let task = tree(&["/old"]);
    let source = task.create("/source").unwrap();
    source.write_at(&[7; 100_000], 1 << 40).unwrap();
    source.set_len(1 << 41).unwrap();
    chmod(&task, "/source", 0o666);
    assert_eq!(task.copy("/source", "/old").unwrap(), 1 << 41);
    let (copy, mut part) = (task.open("/old").unwrap(), vec![1; 100_002]);
    copy.read_at(&mut part, (1 << 40) - 1).unwrap();
    assert_eq!(part, [&[0][..], &[7; 100_000], &[0]].concat());
    let (found, original) = (copy.metadata().unwrap(), source.metadata().unwrap());
    assert_eq!(
        (found.len(), found.mode(), found.blocks()),
        (1 << 41, original.mode(), original.blocks())
    );

    task.hard_link("/source", "/twin").unwrap();
    assert_eq!(errno(task.copy("/source", "/twin")), Errno::EINVAL);
    assert_eq!(source.metadata().unwrap().len(), 1 << 41);
    assert_eq!(errno(task.copy("/", "/dir")), Errno::EINVAL);
}

#[test]
fn paths_and_contents_are_bytes() {
    let task = tree(&[]);
    task.write(b"/\xff\n", b"\xfe").unwrap();
    assert_eq!(task.read_dir("/").unwrap().next().unwrap().unwrap().name(), b"\xff\n");
    assert_eq!(errno(task.read_to_string(b"/\xff\n")), Errno::EILSEQ);
}

#[test]
fn a_spawned_task_is_confined_and_independent() {
    let task = tree(&["/jail/home/note", "/secret"]);
    let guest = task
        .spawn()
        .user(1000, 1000)
        .umask(0o077)
        .root("/jail")
        .current_dir("home")
        .start()
        .unwrap();
    assert_eq!(guest.current_dir().unwrap().to_str(), Some("/home"));
    assert_eq!(errno(guest.metadata("../../secret")), Errno::ENOENT);
    assert_eq!(errno(guest.set_root("/home")), Errno::EPERM);
    assert_eq!(errno(guest.canonicalize(task.handle("/secret").unwrap())), Errno::ENOENT);
    assert_eq!((guest.credentials(), guest.umask()), (Credentials::new(1000, 1000), 0o077));
    assert_eq!((task.credentials(), task.umask()), (Credentials::new(0, 0), 0o022));
    assert_ne!(guest.id(), task.id());
    assert_eq!(errno(task.spawn().root("/secret").start()), Errno::ENOTDIR);
}

#[test]
fn an_error_names_the_path_that_failed() {
    let root = Task::new(Tmpfs::new().max_bytes(64 << 10));
    root.create_dir_all("/top/sub/closed")
        .and_then(|()| root.write("/top/sub/closed/file", "x"))
        .unwrap();
    ["/top", "/top/sub"].iter().for_each(|dir| root.chown(dir, Some(7), None).unwrap());
    let (user, file) = (root.spawn().user(7, 7).start().unwrap(), root.create("/top/big").unwrap());
    let other = Task::new(Tmpfs::new().max_inodes(4));
    let copy_tree =
        |from, to| root.copy_tree(from, &other, to, lightfoot::CopyOptions::new()).map(drop);
    for (result, path) in [
        (root.open("/a/b").map(drop), "/a/b"),
        (root.create_dir_all("/top/big/c/d"), "/top/big/c/d"),
        (root.read("/top").map(drop), "/top"),
        (root.write("/top/full", [0; 100_000]), "/top/full"),
        (file.write_all_at(&[0; 100_000], 0), "big"),
        (root.copy("/missing", "/new").map(drop), "/missing"),
        (root.copy("/top/big", "/a/new").map(drop), "/a/new"),
        (user.chown("/top", Some(0), None), "/top"),
        (user.remove_dir_all("/top/sub"), "/top/sub/closed/file"),
        (copy_tree("/missing", "/copy"), "/missing"),
        (copy_tree("/top/sub", "/a/copy"), "/a/copy"),
        (
            other.write("/taken", "").and_then(|()| copy_tree("/top/sub", "/copy")),
            "/copy/closed/file",
        ),
    ] {
        assert_eq!(result.unwrap_err().path(), Some(path.as_ref()));
    }
    let error = root.rename("/a\n", "/b").unwrap_err();
    assert_eq!(error.to_string(), format!(r#""/a\n" to "/b": {}"#, Errno::ENOENT));
    assert_eq!(root.metadata("/a").unwrap_err().path(), None);
    #[cfg(target_os = "linux")]
    assert_eq!(std::io::Error::from(error).raw_os_error(), Some(2));
}

#[test]
fn an_open_file_and_an_entry_have_the_methods_of_std() {
    let root = Task::new(Tmpfs::new());
    root.create_dir_all("/dir/point")
        .and_then(|()| root.mount("/dir/point", Tmpfs::new()))
        .unwrap();
    root.symlink("nowhere", "/dir/link").unwrap();
    let (file, mode) =
        (root.create("/dir/file").unwrap(), lightfoot::Permissions::from_mode(0o604));
    file.set_permissions(mode).and_then(|()| file.set_modified(std::time::UNIX_EPOCH)).unwrap();
    assert_eq!(file.metadata().map(|found| (found.permissions(), found.mtime())), Ok((mode, 0)));
    let others = root.spawn().user(7, 7).start().unwrap().open("/dir/file").unwrap();
    assert_eq!(others.set_permissions(mode), Err(Errno::EPERM.into()));

    let check = |entry: &lightfoot::DirEntry| {
        assert_eq!(entry.metadata(), root.symlink_metadata(entry.path()))
    };
    let listing = root.read_dir("/dir").unwrap().map(Result::unwrap);
    let entries = Vec::from_iter(listing.inspect(check));
    assert_eq!(entries.iter().inspect(|entry| check(entry)).count(), 3);
    root.write("/dir/point/inner", "").unwrap();
    let inner = root.read_dir("/dir/point").unwrap().next().unwrap().unwrap();
    check(&inner);
    root.unmount("/dir/point").unwrap();
    assert_eq!(inner.metadata(), Err(Errno::ESTALE.into()));
}
