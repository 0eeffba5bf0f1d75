//! The filesystems that a child cannot go on using. They fail, and leave the parent's alone.

use std::fmt::Debug;
use std::io::Write;

use lightfoot::overlay::{Apply, ChangeSet, Options};
use lightfoot::{Cache, Errno, Host, OpenOptions, Overlay, Result, Task, Tmpfs, Unmount};
use lightfoot_nfs::Nfs;
use test_support::nfs::{Mock, Server};

use crate::child::{alone, in_child};
use crate::remote::Remote;
use crate::scene::{Trap, start, tree};

#[track_caller]
pub fn assert_refused<T: Debug>(result: Result<T>) {
    let error = result.unwrap_err();
    assert_eq!(error, Errno::EIO);
    assert!(error.to_string().contains("inherited through a fork"), "{error}");
}

#[test]
fn an_idle_back_end_is_inherited() {
    let _alone = alone();
    let task = Remote::new(tree(&["/dir/file"])).mounted();
    start(&task, |task| task.metadata("/dir/file")).finish().unwrap();
    in_child(|| task.write("/dir/new", "data").unwrap());
}

#[test]
fn a_child_does_not_move_the_position_of_a_host_file_that_its_parent_shares() {
    let _alone = alone();
    let dir = tempfile::tempdir().unwrap();
    let task = Task::new(Host::open(dir.path()).unwrap());
    let file = task.open_with("/log", OpenOptions::new().append(true).create(true)).unwrap();
    (&file).write_all(b"parent ").unwrap();
    in_child(|| (&file).write_all(b"child").unwrap());
    assert_eq!(task.read("/log").unwrap(), b"parent child");

    // The parent's appends learn where they went from that position.
    let is_log = |fd: &std::fs::DirEntry| fd.path().read_link().is_ok_and(|to| to.ends_with("log"));
    let fd = std::fs::read_dir("/proc/self/fd").unwrap().flatten().find(is_log).unwrap();
    let info =
        std::fs::read_to_string(std::path::Path::new("/proc/self/fdinfo").join(fd.file_name()))
            .unwrap();
    assert_eq!(info.lines().next(), Some("pos:\t7"));
}

#[test]
fn a_back_end_that_a_thread_was_blocked_in_fails_in_the_child_and_nothing_hangs() {
    let _alone = alone();
    let (task, remote) = (tree(&["/mnt/", "/own"]), Remote::new(tree(&["/dir/file"])));
    task.mount("/mnt", remote.clone()).unwrap();
    let file = task.open("/mnt/dir/file").unwrap();
    let trap = Trap::new();
    let inner = trap.clone();
    // It holds the lock on renames, both directories' locks and a claim on the name.
    remote.once("lookup new", move || {
        inner.enter();
        Ok(())
    });
    let renamer = start(&task, |task| task.rename("/mnt/dir/file", "/mnt/new"));
    let caught = trap.catch();

    in_child(|| {
        assert_refused(task.metadata("/mnt/new"));
        assert_refused(task.create_dir("/mnt/dir/other"));
        assert_refused(file.read_at(&mut [0], 0));
        task.filesystem("/mnt").unwrap().invalidate_all();
        task.mounts().unwrap();
        task.write("/own", "a tmpfs still works").unwrap();
        task.unmount_with("/mnt", Unmount::Forced).unwrap();
        Remote::new(Task::new(Tmpfs::new())).mounted().write("/new", "").unwrap();
    });
    drop(caught);
    renamer.finish().unwrap();
}

#[test]
fn a_back_end_of_one_process_is_neither_called_nor_shut_down_in_the_child() {
    let _alone = alone();
    let remote = Remote::new(tree(&["/file"]))
        .with(|remote| remote.traits = remote.traits.clone().only_in_process(std::process::id()));
    let task = remote.mounted();
    let mut file = Some(task.open("/file").unwrap());
    (0..10).for_each(|_| assert!(task.exists("/file").unwrap()));
    let (calls, mut task) = (remote.count(""), Some(task));
    in_child(|| {
        let task = task.take().unwrap();
        // Not even from the cache, since nobody may be left to invalidate that.
        assert_refused(task.metadata("/file"));
        assert_refused(task.metadata("/"));
        assert_refused(file.take().unwrap().close());
        drop(task);
        assert_refused(remote.mounted().metadata("/file"));
        assert_eq!(remote.count(""), calls);
    });
    task.unwrap().read("/file").unwrap();
}

#[test]
fn a_child_leaves_the_parent_s_directory_of_changes_and_its_lock_alone() {
    let _alone = alone();
    let [tree, upper] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let overlay = Options::new().upper(&upper).over_host(&tree).unwrap();
    let mut both = Some((overlay.changes(), Task::new(overlay)));
    both.as_ref().unwrap().1.write("/parent's", "").unwrap();
    in_child(|| {
        let (changes, task) = both.take().unwrap();
        assert_refused(task.write("/child's", ""));
        assert_refused(changes.apply(&Apply::new()));
        assert!(changes.host_path().is_some());
    });
    assert_eq!(ChangeSet::open(&upper).unwrap_err(), Errno::EBUSY);
    drop(both);

    // Nor does a child that drops a set which was never mounted.
    let mut changes = Some(ChangeSet::open(&upper).unwrap());
    in_child(|| drop(changes.take()));
    assert_eq!(ChangeSet::open(&upper).unwrap_err(), Errno::EBUSY);
    assert_eq!(changes.unwrap().diff().unwrap().len(), 1);
}

#[test]
fn an_overlay_in_memory_is_inherited_unless_its_lower_tree_is_watched() {
    let _alone = alone();
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    let host = |cache| Host::open(&dir).unwrap().cache(cache);
    let [plain, watching] =
        [Cache::Always, Cache::Watch].map(|cache| Task::new(Overlay::over(host(cache))));
    let direct = Task::new(host(Cache::Watch));
    for task in [&plain, &watching, &direct] {
        assert!(!task.exists("/new").unwrap());
    }
    in_child(|| {
        plain.write("/new", "").unwrap();
        assert_refused(watching.exists("/new"));
        assert_refused(direct.exists("/new"));
    });
}

#[test]
fn a_child_leaves_the_parent_s_image_and_its_lock_alone() {
    let _alone = alone();
    let dir = tempfile::tempdir().unwrap();
    let image = dir.path().join("image");
    std::fs::File::create(&image).unwrap().set_len(4 << 20).unwrap();
    lightfoot_ufs::Layout::new()
        .format(lightfoot_ufs::ImageFile::open(&image, true).unwrap())
        .unwrap();
    let open = || lightfoot_ufs::Options::new().write(true).open(&image);
    let mut task = Some(Task::new(open().unwrap()));
    task.as_ref().unwrap().write("/file", "the parent's").unwrap();
    let before = std::fs::read(&image).unwrap();
    in_child(|| assert_refused(task.take().unwrap().write("/file", "the child's")));
    assert!(std::fs::read(&image).unwrap() == before, "the child has written to the image");
    drop(task);

    let mut unmounted = Some(open().unwrap());
    in_child(|| drop(unmounted.take()));
    assert_eq!(open().unwrap_err(), Errno::EBUSY);
    assert_eq!(Task::new(unmounted.unwrap()).read("/file").unwrap(), b"the parent's");
}

#[test]
fn a_child_leaves_the_parent_s_nfs_connection_alone_and_can_make_its_own() {
    let _alone = alone();
    let server = Mock::start();
    let (url, connect) = (server.url(), |url| Nfs::connect(url).unwrap());
    let mut both = Some((Task::new(connect(&url)), connect(&url)));
    both.as_ref().unwrap().0.write("/file", "the parent's").unwrap();
    in_child(|| {
        let (inherited, _unmounted) = both.take().unwrap();
        assert_refused(inherited.read("/file"));
        Task::new(connect(&url)).write("/file", "the child's").unwrap();
    });
    let (task, unmounted) = both.unwrap();
    for task in [task, Task::new(unmounted)] {
        assert_eq!(task.read("/file").unwrap(), b"the child's");
    }
}
