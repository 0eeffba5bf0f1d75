//! A host directory, with this process as the other program that changes it.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use lightfoot::{
    Allocate, Cache, Errno, FileType, Host, OpenFlags, OpenOptions, SetTime, Task, Timestamp,
    Whence, XattrMode,
};
use tempfile::TempDir;

use crate::scene::{chmod, errno, names, start};

/// `inside` is mounted, and `outside` stands beside it.
pub struct Scene {
    pub task: Task,
    scratch: TempDir,
}

impl Scene {
    pub fn new(cache: Cache) -> Scene {
        Scene::within(&std::env::temp_dir(), cache)
    }

    pub fn within(parent: &Path, cache: Cache) -> Scene {
        let scratch = tempfile::tempdir_in(parent).unwrap();
        fs::create_dir(scratch.path().join("inside")).unwrap();
        fs::create_dir(scratch.path().join("outside")).unwrap();
        fs::write(scratch.path().join("outside/file"), "secret").unwrap();
        Scene {
            task: Task::new(Host::open(scratch.path().join("inside")).unwrap().cache(cache)),
            scratch,
        }
    }

    pub fn inside(&self, path: &str) -> PathBuf {
        self.scratch.path().join("inside").join(path)
    }

    pub fn outside(&self) -> PathBuf {
        self.scratch.path().join("outside")
    }

    pub fn assert_outside_is_untouched(&self) {
        assert_eq!(fs::read_dir(self.outside()).unwrap().count(), 1);
        assert_eq!(fs::read(self.outside().join("file")).unwrap(), b"secret");
    }
}

#[test]
fn opening_says_what_is_wrong() {
    let error = Host::open("/no/such\ndirectory").unwrap_err();
    assert_eq!(
        (error.errno(), error.reason()),
        (Errno::ENOENT, Some(r#"cannot open "/no/such\ndirectory""#))
    );
    assert_eq!(errno(Host::open("/dev/null")), Errno::ENOTDIR);
}

#[test]
fn other_programs_changes_show_when_the_lease_ends() {
    let span = Duration::from_millis(200);
    for (cache, shows) in [(Cache::Never, true), (Cache::For(span), true), (Cache::Always, false)] {
        let scene = Scene::new(cache);
        assert!(!scene.task.exists("/new").unwrap());
        fs::write(scene.inside("new"), "").unwrap();
        if cache != Cache::Never {
            std::thread::sleep(span);
        }
        assert_eq!(scene.task.exists("/new").unwrap(), shows);
        scene.task.filesystem("/").unwrap().invalidate("new").unwrap();
        assert!(scene.task.exists("/new").unwrap());
    }
}

#[test]
fn an_open_always_asks_the_host() {
    let scene = Scene::new(Cache::Always);
    let read = |path| {
        // Until the path cache knows the path too.
        (0..8).for_each(|_| _ = scene.task.metadata(path));
        scene.task.read_to_string(path).map_err(|error| error.errno())
    };
    let put = |path, contents| {
        fs::create_dir_all(scene.inside(path).parent().unwrap()).unwrap();
        fs::write(scene.inside("draft"), contents).unwrap();
        fs::rename(scene.inside("draft"), scene.inside(path)).unwrap();
    };
    assert_eq!(read("/a/file"), Err(Errno::ENOENT));
    put("a/file", "made");
    assert_eq!(read("/a/file").unwrap(), "made");
    put("a/file", "replaced");
    assert_eq!(read("/a/file").unwrap(), "replaced");

    fs::rename(scene.inside("a"), scene.inside("b")).unwrap();
    put("a/file", "in a new directory");
    assert_eq!(read("/a/file").unwrap(), "in a new directory");
    for (target, expected) in [("a", "in a new directory"), ("b", "replaced")] {
        let _ = fs::remove_file(scene.inside("link"));
        symlink(target, scene.inside("link")).unwrap();
        assert_eq!(read("/link/file").unwrap(), expected);
    }
    assert_eq!(read("/a/../b/file").unwrap(), "replaced");
    fs::remove_dir_all(scene.inside("a")).unwrap();
    assert_eq!(read("/a/../b/file"), Err(Errno::ENOENT));
    assert_eq!(read("/a/file"), Err(Errno::ENOENT));
}

#[test]
fn an_open_goes_by_the_rights_that_the_file_has_now() {
    let scene = Scene::new(Cache::Always);
    chmod(&scene.task, "/", 0o755);
    fs::write(scene.inside("file"), "").unwrap();
    let guest = scene.task.spawn().user(54321, 54321).start().unwrap();
    for mode in [0o644, 0o600, 0o644] {
        fs::set_permissions(scene.inside("file"), fs::Permissions::from_mode(mode)).unwrap();
        assert_eq!(guest.open("/file").is_ok(), mode == 0o644);
    }
}

#[test]
fn changes_go_by_what_the_host_has_now_and_show_at_once() {
    let scene = Scene::new(Cache::Always);
    let task = &scene.task;
    task.create_dir("/gone").unwrap();
    assert!(!task.exists("/made").unwrap());
    fs::remove_dir(scene.inside("gone")).unwrap();
    fs::write(scene.inside("made"), "12345").unwrap();
    task.create_dir("/gone").unwrap();
    task.hard_link("/made", "/gone/twin").unwrap();
    task.write("/made", "123").unwrap();
    task.set_times("/made", SetTime::Keep, SetTime::To(Timestamp::new(5, 6))).unwrap();
    let (found, real) =
        (task.metadata("/gone/twin").unwrap(), fs::metadata(scene.inside("made")).unwrap());
    assert_eq!((found.len(), found.nlink(), found.mtime(), found.mtime_nsec()), (3, 2, 5, 6));
    assert_eq!(
        (found.ino(), found.ctime(), found.ctime_nsec()),
        (real.ino(), real.ctime(), real.ctime_nsec())
    );
    assert_eq!(
        task.metadata("/").unwrap().nlink(),
        fs::metadata(scene.inside("")).unwrap().nlink()
    );
}

#[test]
fn an_open_file_outlives_a_name_that_another_program_takes() {
    let scene = Scene::new(Cache::Never);
    let file = scene.task.create("/file").unwrap();
    fs::remove_file(scene.inside("file")).unwrap();
    fs::write(scene.inside("file"), "another").unwrap();
    file.set_len(3).unwrap();
    assert_eq!((file.metadata().unwrap().len(), file.metadata().unwrap().nlink()), (3, 0));
    assert_eq!(scene.task.read("/file").unwrap(), b"another");
}

#[test]
fn symlinks_are_followed_inside_the_namespace_and_never_by_the_host() {
    let scene = Scene::new(Cache::Never);
    symlink(scene.outside(), scene.inside("absolute")).unwrap();
    symlink("../outside", scene.inside("relative")).unwrap();
    symlink("../outside/file", scene.inside("direct")).unwrap();
    for path in ["/absolute/file", "/relative/file", "/direct", "/../outside/file"] {
        assert_eq!(errno(scene.task.read(path)), Errno::ENOENT);
        assert_eq!(errno(scene.task.write(path, "")), Errno::ENOENT);
    }
    let before = fs::metadata(scene.outside().join("file")).unwrap();
    let link = lightfoot::Location::new("/direct").follow(false);
    scene.task.set_times(link, SetTime::Now, SetTime::To(Timestamp::new(1, 0))).unwrap();
    scene.task.hard_link("/direct", "/twin").unwrap();
    let after = fs::metadata(scene.outside().join("file")).unwrap();
    assert_eq!((after.mtime(), after.nlink()), (before.mtime(), 1));
    scene.assert_outside_is_untouched();
}

#[test]
fn a_directory_that_is_moved_out_cannot_be_used_through_a_handle() {
    let scene = Scene::new(Cache::Always);
    scene.task.create_dir("/dir").unwrap();
    scene.task.write("/dir/file", "").unwrap();
    let dir = scene.task.handle("/dir").unwrap();
    fs::rename(scene.inside("dir"), scene.outside().join("dir")).unwrap();
    assert_eq!(errno(scene.task.write(dir.at("file"), "escaped")), Errno::ESTALE);
    assert_eq!(errno(scene.task.create_dir(dir.at("new"))), Errno::ESTALE);
    assert_eq!(errno(scene.task.read_dir(&dir)), Errno::ESTALE);
}

#[test]
fn a_fifo_does_not_block_and_a_device_is_not_opened() {
    let scene = Scene::new(Cache::Always);
    scene.task.write("/name", "").unwrap();
    let handle = scene.task.handle("/name").unwrap();
    fs::remove_file(scene.inside("name")).unwrap();
    rustix::fs::mknodat(
        rustix::fs::CWD,
        scene.inside("name"),
        rustix::fs::FileType::Fifo,
        0o600.into(),
        0,
    )
    .unwrap();
    assert_eq!(errno(start(&scene.task, move |task| task.open(&handle)).finish()), Errno::ESTALE);
    assert_eq!(errno(start(&scene.task, |task| task.open("/name")).finish()), Errno::ENXIO);
    assert_eq!(errno(scene.task.truncate("/name", 0)), Errno::EINVAL);

    let devices = Task::new(Host::open("/dev").unwrap());
    let null = devices.metadata("/null").unwrap();
    assert_eq!(
        (null.file_type(), null.rdev()),
        (FileType::CharDevice, fs::metadata("/dev/null").unwrap().rdev())
    );
    assert_eq!(errno(devices.open("/null")), Errno::ENXIO);
}

#[test]
fn new_files_get_the_task_s_mode_and_no_set_id_bit_for_another_owner() {
    let scene = Scene::new(Cache::Never);
    chmod(&scene.task, "/", 0o777);
    let guest = scene.task.spawn().user(54321, 54321).umask(0).start().unwrap();
    guest.open_with("/program", OpenOptions::new().write(true).create(true).mode(0o4777)).unwrap();
    let real = fs::metadata(scene.inside("program")).unwrap();
    let expected = if rustix::process::geteuid().is_root() {
        (54321, 0o4777)
    } else {
        (rustix::process::geteuid().as_raw(), 0o777)
    };
    assert_eq!((real.uid(), real.mode() & 0o7777), expected);
}

#[test]
fn the_rarer_calls_reach_the_host() {
    let scene = Scene::new(Cache::Always);
    let task = &scene.task;
    let file = task
        .open_with("/", &OpenOptions::from_flags(OpenFlags::TMPFILE | OpenFlags::RDWR))
        .unwrap();
    file.write_at(&[1; 1 << 17], 0).unwrap();
    file.allocate(Allocate::PunchHole, 0, 1 << 16).unwrap();
    file.sync_all().unwrap();
    assert_eq!(file.seek_to(0, Whence::Data).unwrap(), 1 << 16);
    task.hard_link(&file, "/named").unwrap();
    assert_eq!(fs::read(scene.inside("named")).unwrap(), [[0; 1 << 16], [1; 1 << 16]].concat());

    let supports_xattrs = rustix::fs::setxattr(
        scene.inside("named"),
        "user.a",
        b"1",
        rustix::fs::XattrFlags::empty(),
    )
    .is_ok();
    assert_eq!(task.set_xattr("/named", "user.b", "2", XattrMode::Create).is_ok(), supports_xattrs);
    if supports_xattrs {
        assert_eq!(task.get_xattr("/named", "user.a").unwrap(), b"1");
        task.remove_xattr("/named", "user.a").unwrap();
        let listed = task.list_xattrs("/named").unwrap();
        assert!(listed.contains(&b"user.b".to_vec()) && !listed.contains(&b"user.a".to_vec()));
    }
    task.make_node("/fifo", FileType::Fifo, 0o600, 0).unwrap();
    assert_eq!(names(task, "/"), ["fifo", "named"]);
    assert_eq!(
        task.statfs("/").unwrap().blocks,
        rustix::fs::statvfs(scene.inside("")).unwrap().f_blocks
    );
}

#[test]
fn each_untouched_name_is_listed_exactly_once() {
    crate::listing::assert_untouched_names_are_listed_once(&Scene::new(Cache::Always).task);
}

#[test]
fn filesystems_mounted_within_the_tree_get_inode_numbers_of_their_own() {
    let task = Task::new(Host::open("/").unwrap());
    let is_mounted = |path: &&str| {
        fs::metadata(path)
            .is_ok_and(|found| found.dev() != Path::new("/").metadata().unwrap().dev())
    };
    let roots: Vec<_> =
        ["/proc", "/sys", "/dev", "/dev/shm"].into_iter().filter(is_mounted).chain(["/"]).collect();
    let numbers: std::collections::HashSet<_> =
        roots.iter().map(|root| task.metadata(root).unwrap().ino()).collect();
    assert!(roots.len() > 1 && numbers.len() == roots.len());
}

/// Longer than a tick of the clock that birth times come from.
const TICK: Duration = Duration::from_millis(20);

#[test]
fn a_new_file_is_not_taken_for_the_removed_one_whose_inode_number_it_got() {
    let scene = Scene::new(Cache::Always);
    let task = &scene.task;
    task.create_dir("/a").unwrap();
    fs::remove_dir(scene.inside("a")).unwrap();
    task.create_dir("/b").unwrap();
    assert_eq!(errno(start(task, |task| task.rename("/a/x", "/b/y")).finish()), Errno::ENOENT);

    task.write("/old", "").unwrap();
    fs::remove_file(scene.inside("old")).unwrap();
    let unnamed = OpenOptions::from_flags(OpenFlags::TMPFILE | OpenFlags::RDWR);
    task.hard_link(task.open_with("/", &unnamed).unwrap(), "/new").unwrap();
}

#[test]
fn a_removed_root_does_not_turn_into_a_directory_made_later() {
    let scene = Scene::new(Cache::Never);
    scene.task.create_dir("/job").unwrap();
    let guest = scene.task.spawn().root("/job").start().unwrap();
    std::thread::sleep(TICK);
    fs::remove_dir(scene.inside("job")).unwrap();
    fs::create_dir(scene.inside("private")).unwrap();
    fs::write(scene.inside("private/file"), "secret").unwrap();
    let is_told_apart = scene.task.metadata("/private").unwrap().created().is_ok()
        && rustix::fs::statfs(scene.inside("")).unwrap().f_type != 0x794c_7630;
    // Without birth times to go by, this is a known difference.
    assert!(guest.read("/file").is_err() || !is_told_apart);
}

#[test]
fn a_change_goes_by_the_rights_that_its_directory_has_now() {
    for dir in ["", "dir"] {
        let scene = Scene::new(Cache::Always);
        chmod(&scene.task, "/", 0o755);
        fs::create_dir_all(scene.inside(dir)).unwrap();
        let guest = scene.task.spawn().user(54321, 54321).start().unwrap();
        for (round, mode) in [0o755, 0o777, 0o755].into_iter().enumerate() {
            guest.metadata(format!("/{dir}")).unwrap();
            fs::set_permissions(scene.inside(dir), fs::Permissions::from_mode(mode)).unwrap();
            assert_eq!(guest.create(format!("/{dir}/{round}")).is_ok(), mode == 0o777);
        }
    }
}

#[test]
fn a_write_clears_a_set_id_bit_that_was_set_after_the_open() {
    let scene = Scene::new(Cache::Always);
    chmod(&scene.task, "/", 0o777);
    let file = scene.task.spawn().user(54321, 54321).start().unwrap().create("/file").unwrap();
    fs::set_permissions(scene.inside("file"), fs::Permissions::from_mode(0o4700)).unwrap();
    file.write_at(b"x", 0).unwrap();
    assert_eq!(fs::metadata(scene.inside("file")).unwrap().mode() & 0o7777, 0o700);
}

#[test]
fn a_file_opened_without_append_can_be_appended_to() {
    let scene = Scene::new(Cache::Always);
    for task in [&scene.task, &Task::new(lightfoot::Tmpfs::new())] {
        let file = task.create("/log").unwrap();
        task.write("/log", "first").unwrap();
        assert_eq!(file.append(b" second").unwrap(), 7);
        assert_eq!(file.seek_to(0, Whence::Current).unwrap(), 12);
        file.write_at(b"F", 0).unwrap();
        assert_eq!(task.read_to_string("/log").unwrap(), "First second");
        assert_eq!(errno(task.open("/log").unwrap().append(b"!")), Errno::EBADF);
    }
}

#[test]
fn an_attribute_is_not_set_by_a_right_that_has_been_taken_away() {
    use std::os::unix::fs::PermissionsExt;
    let dir = tempfile::tempdir().unwrap();
    let chmod = |name, mode| {
        std::fs::set_permissions(dir.path().join(name), std::fs::Permissions::from_mode(mode))
    };
    std::fs::write(dir.path().join("f"), "").and(chmod("f", 0o666)).and(chmod("", 0o755)).unwrap();
    let root = Task::new(Host::open(&dir).unwrap().cache(Cache::Always));
    let guest = root.spawn().user(54321, 54321).start().unwrap();
    guest.metadata("f").unwrap();
    chmod("f", 0o644).unwrap();
    let refusal = guest.set_xattr("f", "user.k", "v", lightfoot::XattrMode::Set).unwrap_err();
    assert_eq!(refusal, Errno::EACCES);
}

#[test]
fn a_file_is_read_to_its_end_whatever_size_it_claims() {
    let task = Task::new(Host::open("/").unwrap().cache(Cache::Always));
    // These claim nothing and a page.
    for path in ["/proc/version", "/sys/devices/system/cpu/possible"] {
        assert_eq!(task.read(path).ok(), fs::read(path).ok());
    }
    let scene = Scene::new(Cache::Always);
    for text in ["four", "now longer", "", "x"] {
        fs::write(scene.inside("file"), text).unwrap();
        assert_eq!(scene.task.read_to_string("file").unwrap(), text);
    }
}

#[test]
fn a_deep_tree_is_made_copied_and_removed_and_a_move_above_it_is_soon_noticed() {
    let scene = Scene::new(Cache::Always);
    let (task, mut bottom) = (&scene.task, scene.task.handle("/").unwrap());
    for level in 0..400 {
        task.write(bottom.at("file"), level.to_string())
            .and_then(|()| task.create_dir(bottom.at("d")))
            .unwrap();
        bottom = task.handle(bottom.at("d")).unwrap();
    }
    task.copy_tree("/d", task, "/copy", lightfoot::CopyOptions::new()).unwrap();
    for level in [1, 128, 129, 130, 399] {
        let path = format!("copy/{}file", "d/".repeat(level - 1));
        assert_eq!(fs::read_to_string(scene.inside(&path)).unwrap(), level.to_string());
    }
    task.remove_dir_all("/copy").unwrap();
    assert!(!scene.inside("copy").exists());

    task.write(bottom.at("last"), "").unwrap();
    fs::rename(scene.inside("d"), scene.outside().join("d")).unwrap();
    std::thread::sleep(std::time::Duration::from_millis(5));
    assert_eq!(task.write(bottom.at("outside"), "").unwrap_err(), Errno::ESTALE);
}
