//! The conveniences of `std::fs`, and spawning.

use lightfoot::{Credentials, Errno};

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
