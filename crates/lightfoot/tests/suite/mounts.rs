//! Back ends attached at directories.

use lightfoot::{Access, Errno, MountOptions, Tmpfs};

use crate::remote::Remote;
use crate::scene::{errno, names, tree, user};

#[test]
fn paths_cross_mounts_and_names_do_not() {
    let task = tree(&["/mnt/below", "/file"]);
    task.mount("/mnt", Tmpfs::new()).unwrap();
    task.create_dir("/mnt/first").unwrap();
    assert_eq!(names(&task, "/mnt"), ["first"]);
    assert_ne!(task.metadata("/mnt").unwrap().dev(), task.metadata("/").unwrap().dev());
    assert_eq!(
        task.canonicalize("/mnt/first/../../mnt/first").unwrap().to_str(),
        Some("/mnt/first")
    );
    assert_eq!(errno(task.rename("/mnt/first", "/first")), Errno::EXDEV);
    assert_eq!(errno(task.hard_link("/file", "/mnt/file")), Errno::EXDEV);
    assert_eq!(errno(task.remove_dir("/mnt")), Errno::EBUSY);
    assert_eq!(errno(task.rename("/mnt", "/elsewhere")), Errno::EBUSY);
    assert_eq!(errno(task.mount("/file", Tmpfs::new())), Errno::ENOTDIR);
    assert_eq!(errno(user(&task, 1000).mount("/mnt", Tmpfs::new())), Errno::EPERM);
    assert_eq!(errno(tree(&[]).mount(task.handle("/mnt").unwrap(), Tmpfs::new())), Errno::EINVAL);
}

#[test]
fn a_read_only_mount_lets_no_change_reach_its_back_end() {
    let (task, remote) = (tree(&["/mnt/"]), Remote::new(tree(&["/file", "/dir/"])));
    task.mount_with("/mnt", remote.clone(), MountOptions::new().read_only(true)).unwrap();
    task.set_current_dir("/mnt").unwrap();
    let refusals = [
        task.write("file", ""),
        task.write("new", ""),
        task.truncate("file", 0),
        task.create_dir("new"),
        task.symlink("file", "new"),
        task.hard_link("file", "new"),
        task.rename("file", "new"),
        task.remove_file("file"),
        task.remove_dir("dir"),
        task.chown("file", Some(1), None),
        task.remove_xattr("file", "user.k"),
        task.access("file", Access::WRITE),
    ];
    assert_eq!(refusals.map(errno), [Errno::EROFS; 12]);
    assert_eq!(remote.count(""), remote.count("lookup"));
    assert_eq!(task.read("file").unwrap(), b"/file");
    assert!(task.statfs(".").unwrap().read_only);
}

#[test]
fn dropping_the_last_task_ends_every_back_end_once() {
    let (task, remote) = (tree(&["/mnt/"]), Remote::new(tree(&["/mnt/"])));
    let mut point = String::new();
    for _ in 0..100 {
        point += "/mnt";
        task.mount(&point, remote.clone()).unwrap();
    }
    task.metadata(point + "/mnt").unwrap();
    drop(task);
    assert_eq!(remote.count("shutdown"), 100);
}
