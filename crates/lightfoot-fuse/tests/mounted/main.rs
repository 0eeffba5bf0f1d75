//! Real programs' calls on a mount. They need root, and each mounts in a namespace of its own.

mod attributes;
mod exit;
mod faults;
mod locks;
mod old_kernel;
mod program;
mod replacing;

use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Barrier;
use std::time::{Duration, Instant};

use lightfoot::overlay::{Fault, Operation};
use lightfoot::{Errno, Host, Overlay, Permissions, Proc, Task, Tmpfs, XattrMode, overlay};
use lightfoot_fuse::{Mounted, Options};
use rustix::fs::XattrFlags;
use rustix::mm::{MapFlags, MsyncFlags, ProtFlags};
use rustix::mount::{MountFlags, MountPropagationFlags, UnmountFlags};
use tempfile::TempDir;

struct Scene {
    task: Task,
    mounted: Mounted,
    dir: TempDir,
}

#[expect(unsafe_code)]
fn enter_own_namespace() {
    // SAFETY: it changes no descriptor table.
    unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWNS) }.expect("root");
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    rustix::mount::mount_change("/", private).unwrap();
}

impl Scene {
    fn new(task: Task, options: Options) -> Scene {
        enter_own_namespace();
        let dir = tempfile::tempdir().unwrap();
        Scene { mounted: options.allow_other(true).mount(&task, &dir).unwrap(), task, dir }
    }

    fn tmpfs() -> Scene {
        Scene::new(Task::new(Tmpfs::new()), Options::new())
    }

    fn in_each_mode(check: impl Fn(Scene)) {
        check(Scene::tmpfs());
        check(Scene::new(Task::new(Overlay::over(Tmpfs::new())), Options::new().skip_opens(4)));
    }

    fn at(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn names(&self, dir: &str) -> Vec<String> {
        let entries = fs::read_dir(self.at(dir)).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(&self.dir);
        command
    }

    fn succeeds(&self, script: &str) -> bool {
        self.shell(script).status().unwrap().success()
    }
}

/// Runs `work` in a tmpfs of the kernel's own. The thread must be in a namespace of its own.
fn on_the_kernels_tmpfs<T>(work: impl FnOnce(&Path) -> T) -> T {
    let real = tempfile::tempdir().unwrap();
    rustix::mount::mount("tmpfs", real.path(), "tmpfs", MountFlags::empty(), None).unwrap();
    let outcome = work(real.path());
    rustix::mount::unmount(real.path(), UnmountFlags::DETACH).unwrap();
    outcome
}

#[track_caller]
fn soon(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(20);
    while !holds() {
        assert!(Instant::now() < deadline, "it never came about");
        std::thread::sleep(Duration::from_millis(2));
    }
}

#[test]
#[ignore = "needs root"]
fn a_change_through_the_library_shows_at_once_though_the_kernel_caches_for_ever() {
    Scene::in_each_mode(|scene| {
        let task = &scene.task;
        assert!(!scene.at("a").exists() && scene.names("").is_empty());
        task.write("/a", "one").unwrap();
        assert_eq!(
            (fs::read(scene.at("a")).unwrap(), scene.names("")),
            (b"one".into(), vec!["a".into()])
        );

        // Within one tick of the clock, and of the same length.
        let open = File::open(scene.at("a")).unwrap();
        for round in 100..400 {
            task.write("/a", round.to_string()).unwrap();
            let mut text = [0; 3];
            open.read_exact_at(&mut text, 0).unwrap();
            assert_eq!(text, round.to_string().as_bytes());
        }
        task.set_permissions("/a", Permissions::from_mode(0o600)).unwrap();
        assert_eq!(scene.at("a").metadata().unwrap().mode(), 0o100600);
        assert!(!scene.at("b").exists());
        task.rename("/a", "/b").unwrap();
        assert!(!scene.at("a").exists() && scene.at("b").exists());
        task.remove_file("/b").unwrap();
        assert!(!scene.at("b").exists() && scene.names("").is_empty());

        task.create_dir("/d").unwrap();
        task.write("/d/under", "").unwrap();
        assert_eq!(scene.names("d"), ["under"]);
        task.mount("/d", Tmpfs::new()).unwrap();
        assert!(scene.names("d").is_empty() && !scene.at("d/under").exists());
    });
}

#[test]
#[ignore = "needs root"]
fn no_answer_that_a_change_overtakes_stays_cached() {
    let (scene, turn) = (Scene::tmpfs(), Barrier::new(2));
    let wrong = std::thread::scope(|scope| {
        scope.spawn(|| {
            for round in 0..3000 {
                turn.wait();
                let _ = scene.at(&format!("{}", round / 2)).metadata();
            }
        });
        let is_wrong = |round: &usize| {
            let name = format!("{}", round / 2);
            turn.wait();
            (0..round % 97 * 40).for_each(|_| std::hint::spin_loop());
            scene.task.write(&name, vec![0; round + 1]).unwrap();
            scene.at(&name).metadata().ok().map(|file| file.len()) != Some(*round as u64 + 1)
        };
        (0..3000).filter(is_wrong).collect::<Vec<_>>()
    });
    assert_eq!(wrong, [0; 0]);
}

#[test]
#[ignore = "needs root"]
fn the_kernel_caches_for_as_long_as_the_lease_and_no_longer() {
    for (cache, is_cached) in [(lightfoot::Cache::Always, true), (lightfoot::Cache::Never, false)] {
        let real = tempfile::tempdir().unwrap();
        fs::write(real.path().join("old"), "").unwrap();
        let scene = Scene::new(Task::new(Host::open(&real).unwrap().cache(cache)), Options::new());
        assert!(scene.at("old").exists() && !scene.at("new").exists());
        fs::rename(real.path().join("old"), real.path().join("new")).unwrap();
        assert_eq!([scene.at("old").exists(), scene.at("new").exists()], [is_cached, !is_cached]);
        scene.task.filesystem("/").unwrap().invalidate_all();
        assert!(!scene.at("old").exists() && scene.at("new").exists());
    }
}

#[test]
#[ignore = "needs root"]
fn a_watched_tree_shows_through_and_a_replaced_file_stays_readable() {
    let real = tempfile::tempdir().unwrap();
    fs::create_dir(real.path().join("d")).unwrap();
    fs::write(real.path().join("d/f"), "first").unwrap();
    let overlay = overlay::Options::new().watch(true).over_host(&real).unwrap();
    assert!(overlay.is_watching());
    let scene = Scene::new(Task::new(overlay), Options::new().skip_opens(16));
    fs::rename(scene.at("d"), scene.at("moved")).unwrap();
    let mut open = File::open(scene.at("moved/f")).unwrap();
    open.read_exact(&mut [0]).unwrap();
    assert_eq!(scene.names("moved"), ["f"]);

    fs::write(real.path().join("new"), "second").unwrap();
    fs::rename(real.path().join("new"), real.path().join("d/f")).unwrap();
    fs::write(real.path().join("d/g"), "").unwrap();
    soon(|| {
        fs::read(scene.at("moved/f")).is_ok_and(|text| text == b"second")
            && scene.names("moved") == ["f", "g"]
    });
    assert_eq!(std::io::read_to_string(open).unwrap(), "irst");
}

#[test]
#[ignore = "needs root"]
#[expect(unsafe_code)]
fn mappings_programs_locks_attributes_and_unlinked_files_work() {
    Scene::in_each_mode(|scene| {
        // In other processes, as a fault on a page of one's own mount can wait for the server's mmap.
        assert!(scene.succeeds("cp /bin/echo ./echo; test \"$(./echo hello)\" = hello"));
        let file = File::create_new(scene.at("f")).unwrap();
        file.write_all_at(&[0; 8192], 0).unwrap();
        // SAFETY: the mapping is new, is used within its length, and is not used once it is unmapped.
        unsafe {
            let both = ProtFlags::READ | ProtFlags::WRITE;
            let map =
                rustix::mm::mmap(std::ptr::null_mut(), 8192, both, MapFlags::SHARED, &file, 0)
                    .unwrap();
            map.cast::<u8>().add(5000).write(7);
            rustix::mm::msync(map, 8192, MsyncFlags::SYNC).unwrap();
            rustix::mm::munmap(map, 8192).unwrap();
        }
        assert_eq!(scene.task.read("/f").unwrap()[5000], 7);

        file.lock().unwrap();
        assert!(!scene.succeeds("flock -n f true"));
        file.unlock().unwrap();
        assert!(scene.succeeds("flock -n f true"));

        rustix::fs::fsetxattr(&file, "user.a", b"1", XattrFlags::CREATE).unwrap();
        scene.task.set_xattr("/f", "user.b", b"22", XattrMode::Set).unwrap();
        let mut buffer = [0; 64];
        assert_eq!(rustix::fs::fgetxattr(&file, "user.b", &mut buffer), Ok(2));
        assert_eq!(rustix::fs::flistxattr(&file, &mut buffer), Ok(14));
        assert_eq!(scene.task.get_xattr("/f", "user.a").unwrap(), b"1");

        fs::remove_file(scene.at("f")).unwrap();
        // More than are kept open.
        assert!(scene.succeeds("for n in 1 2 3 4 5 6 7 8 9; do echo >$n; done; rm ? echo"));
        file.write_all_at(b"late", 8192).unwrap();
        rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
        file.read_exact_at(&mut buffer[..4], 8192).unwrap();
        let found = file.metadata().unwrap();
        assert_eq!((&buffer[..4], found.nlink(), found.len()), (&b"late"[..], 0, 8196));
        assert!(scene.names("").is_empty());
    });
}

#[test]
#[ignore = "needs root"]
fn the_kernel_checks_the_caller_who_owns_what_it_makes_and_the_task_limits_both() {
    let scene = Scene::tmpfs();
    fs::set_permissions(scene.at(""), fs::Permissions::from_mode(0o1777)).unwrap();
    assert!(scene.succeeds("umask 077; echo >secret"));
    let script = "echo >f; mkdir d; ln -s f l; ! cat secret 2>/dev/null";
    assert!(scene.shell(script).uid(70).gid(80).status().unwrap().success());
    for made in ["f", "d", "l"].map(|name| scene.task.symlink_metadata(name).unwrap()) {
        assert_eq!((made.uid(), made.gid()), (70, 80));
    }

    let limited = Scene::new(scene.task.spawn().user(70, 80).start().unwrap(), Options::new());
    assert_eq!(fs::read(limited.at("secret")).unwrap_err().kind(), ErrorKind::PermissionDenied);
    assert_eq!(fs::read(limited.at("f")).unwrap(), b"\n");
}

#[test]
#[ignore = "needs root"]
fn memory_follows_what_the_kernel_forgets() {
    Scene::in_each_mode(|scene| {
        scene.task.create_dir("/d").unwrap();
        (0..3000).for_each(|number| scene.task.write(format!("/d/{number}"), "x").unwrap());
        let names = scene.names("d");
        assert_eq!(names.len(), 3000);
        names.iter().for_each(|name| assert_eq!(fs::read(scene.at("d").join(name)).unwrap(), b"x"));
        assert_eq!(scene.mounted.remembered(), 3002);
        // That has the kernel drop the names that it has cached for this filesystem.
        rustix::mount::mount_remount(scene.dir.path(), MountFlags::RDONLY, "").unwrap();
        soon(|| scene.mounted.remembered() == 1);
    });
}

#[test]
#[ignore = "needs root"]
fn a_failed_close_reaches_the_program() {
    let overlay = Overlay::over(Tmpfs::new());
    let faults = overlay.faults();
    let scene = Scene::new(Task::new(overlay), Options::new());
    assert!(scene.succeeds("cp /bin/echo f"));
    faults.add(Fault::error(Operation::Close, Errno::EDQUOT));
    let done = scene.shell("LC_ALL=C cp /bin/echo g").output().unwrap();
    assert!(String::from_utf8_lossy(&done.stderr).contains("quota"), "{done:?}");
}

#[test]
#[ignore = "needs root"]
fn unmounting_a_busy_mount_lets_go_of_the_tree() {
    let Scene { task, mounted, dir } = Scene::tmpfs();
    task.create_dir("/m").unwrap();
    task.mount("/m", Tmpfs::new()).unwrap();
    let open = File::create(dir.path().join("m/f")).unwrap();
    mounted.unmount().unwrap();
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
    assert_eq!(open.write_at(b"x", 0).unwrap_err().kind(), ErrorKind::NotConnected);
    task.unmount("/m").unwrap();

    let other = Scene::tmpfs();
    rustix::mount::unmount(other.dir.path(), UnmountFlags::DETACH).unwrap();
    soon(|| other.mounted.has_ended());
    other.mounted.unmount().unwrap();
}

#[test]
#[ignore = "needs root"]
fn ps_lists_the_tasks() {
    let scene = Scene::tmpfs();
    scene.task.create_dir("/proc").unwrap();
    scene.task.mount("/proc", Proc::new(&scene.task)).unwrap();
    let guest = scene
        .task
        .spawn()
        .user(4321, 4321)
        .program(lightfoot::Program::new("compiler").args(["-O2", "a.c"]))
        .start()
        .unwrap();
    // The bind is in a further namespace, so the server keeps the real /proc. ps looks for its own id, 1.
    let done = scene
        .shell("unshare --mount --pid --fork sh -ec 'mount --bind proc /proc; exec ps -ef'")
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&done.stdout);
    let line = text
        .lines()
        .find(|line| line.ends_with("compiler -O2 a.c"))
        .unwrap_or_else(|| panic!("{done:?}"));
    let expected = [4321, guest.id(), scene.task.id()].map(|id| id.to_string());
    assert_eq!(line.split_whitespace().take(3).collect::<Vec<_>>(), expected);
    assert!(done.status.success() && text.lines().count() == 3, "{done:?}");
}

#[test]
#[ignore = "needs root"]
fn an_append_goes_after_one_that_the_kernel_has_not_seen() {
    use std::io::Write;
    Scene::in_each_mode(|scene| {
        let mut log = File::options().create(true).append(true).open(scene.at("log")).unwrap();
        log.write_all(b"one ").unwrap();
        scene.task.write("log", "one and two ").unwrap();
        log.write_all(b"three").unwrap();
        assert_eq!(scene.task.read_to_string("log").unwrap(), "one and two three");
        let deadline = Instant::now() + Duration::from_secs(20);
        while fs::read(scene.at("log")).unwrap() != b"one and two three" {
            assert!(Instant::now() < deadline, "the kernel keeps its own version");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_running_program_cannot_be_truncated_in_any_access_mode() {
    Scene::in_each_mode(|scene| {
        assert!(scene.succeeds("cp /bin/sleep ./sleep"));
        let truncate = |mode| {
            let flags = rustix::fs::OFlags::from_bits_retain(mode) | rustix::fs::OFlags::TRUNC;
            rustix::fs::open(scene.at("sleep"), flags, rustix::fs::Mode::empty()).map(drop)
        };
        let mut program = Command::new(scene.at("sleep")).arg("60").spawn().unwrap();
        let (refusals, left) = ([0, 1, 2, 3].map(truncate), scene.task.read("/sleep").unwrap());
        program.kill().unwrap();
        program.wait().unwrap();
        assert_eq!(refusals, [Err(rustix::io::Errno::TXTBSY); 4]);
        assert!(left == fs::read("/bin/sleep").unwrap());
        soon(|| truncate(0).is_ok());
        assert_eq!(scene.task.metadata("/sleep").unwrap().len(), 0);
    });
}

#[test]
#[ignore = "needs root"]
fn a_change_of_contents_drops_the_set_id_bits_that_it_does_on_the_kernels_tmpfs() {
    // The file's group is 80.
    const WRITERS: [&str; 4] = [
        "",
        "setpriv --reuid 70 --regid 80 --clear-groups",
        "setpriv --reuid 70 --regid 81 --groups 79,80",
        "setpriv --reuid 70 --regid 81 --groups 79",
    ];
    // `cat` copies with `copy_file_range`.
    const CHANGES: [&str; 5] =
        ["echo more >>f", ": >f", "truncate -s 1 f", "fallocate -l 9 f", "cat g 1<>f"];
    let outcomes = |dir: &Path| {
        let mut outcomes = Vec::new();
        for (writer, change) in WRITERS.iter().flat_map(|writer| CHANGES.map(|it| (writer, it))) {
            for mode in ["2666", "2676", "6666"] {
                let script = format!(
                    "echo text | tee g >f; chgrp 80 f; chmod {mode} f; {writer} sh -c '{change}'
                    stat --cached=never -c %a f; rm f"
                );
                let done = Command::new("sh").args(["-ec", &script]).current_dir(dir).output();
                let done = done.unwrap();
                assert!(done.status.success(), "{done:?}");
                let left = String::from_utf8(done.stdout).unwrap();
                outcomes.push(format!("{mode}, `{writer}`, `{change}`: {}", left.trim()));
            }
        }
        outcomes
    };
    Scene::in_each_mode(|scene| {
        let expected = on_the_kernels_tmpfs(outcomes);
        let pairs = outcomes(scene.dir.path()).into_iter().zip(expected);
        let wrong: Vec<_> = pairs.filter(|(found, expected)| found != expected).collect();
        assert!(wrong.is_empty(), "found, and expected: {wrong:#?}");
    });
}

#[test]
#[ignore = "needs root"]
fn in_a_tree_that_folds_case_no_spelling_outlives_a_change() {
    let scene = Scene::new(Task::new(Tmpfs::new().casefold()), Options::new());
    assert!(scene.succeeds(
        "test ! -e DIR; mkdir Dir; test ! -e DIR/FILE; echo one > dir/File; grep -q one DIR/FILE
         rm dir/file; test ! -e DIR/FILE; test ! -e Dir/File; echo two > DIR/fILE; grep -q two Dir/File"
    ));
    assert_eq!([scene.names(""), scene.names("dir")], [["Dir"], ["fILE"]]);
}
