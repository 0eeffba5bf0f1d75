//! Names that are only there to be mounted on.

use lightfoot::overlay::Apply;
use lightfoot::{Errno, FileType, Tmpfs};

use crate::scene::*;

#[test]
fn a_mount_point_is_listed_but_is_no_change_and_is_never_applied() {
    let scene = Scene::new("dir/old");
    assert!(!scene.over.exists("dir/point").unwrap());
    scene.changes.add_mount_point("dir/point", FileType::Directory).unwrap();
    scene.changes.add_mount_point("/file", FileType::File).unwrap();
    assert_eq!(["/", "dir"].map(|dir| scene.over.read_dir(dir).unwrap().count()), [2, 2]);
    assert_eq!(scene.diff(), "");

    scene.over.mount("dir/point", Tmpfs::new()).unwrap();
    scene.over.write("dir/point/new", "new").unwrap();
    scene.over.remove_file("dir/old").unwrap();
    assert_eq!(scene.over.remove_dir("dir").unwrap_err(), Errno::ENOTEMPTY);
    scene.over.rename("dir", "moved").unwrap();
    assert_eq!(text(&scene.over, "moved/point/new"), "new");
    assert_done(scene.changes.apply(&Apply::new()));
    assert_eq!(paths(&scene.lower), "moved");
}

#[test]
fn nothing_can_be_stored_in_a_mount_point() {
    let scene = Scene::new("other");
    scene.changes.add_mount_point("dir", FileType::Directory).unwrap();
    scene.changes.add_mount_point("file", FileType::File).unwrap();
    assert!(scene.over.write("dir/lost", "work").is_err());
    assert!(scene.over.write("file", "work").is_err());
    assert!(scene.over.rename("other", "dir/lost").is_err());
    assert_eq!((scene.diff(), text(&scene.over, "other")), (String::new(), "other".into()));
}

#[test]
fn a_mount_point_needs_a_free_name_in_a_directory() {
    let scene = Scene::new("file");
    let refusal = |path, kind| scene.changes.add_mount_point(path, kind).unwrap_err().errno();
    assert_eq!(refusal("file", FileType::File), Errno::EEXIST);
    assert_eq!(refusal("file/below", FileType::File), Errno::ENOTDIR);
    assert_eq!(refusal("none/below", FileType::File), Errno::ENOENT);
    assert_eq!(refusal("pipe", FileType::Fifo), Errno::EINVAL);
}

#[test]
fn a_mount_point_hides_what_the_lower_tree_gets_until_it_is_removed() {
    let scene = Scene::new("other");
    scene.changes.add_mount_point("point", FileType::Directory).unwrap();
    scene
        .over
        .mount("point", Tmpfs::new())
        .and_then(|()| scene.over.write("point/own", ""))
        .unwrap();
    add(&scene.lower, "point/theirs");
    assert_eq!(paths(&scene.over), "other point point/own");
    scene.over.unmount("point").and_then(|()| scene.over.remove_dir("point")).unwrap();
    assert_eq!(
        (paths(&scene.over), scene.diff()),
        ("other point point/theirs".into(), String::new())
    );
}
