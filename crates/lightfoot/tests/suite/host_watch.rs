//! A host directory under `Cache::Watch`: each way in which a change could go unheard.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use lightfoot::testing::Stall;
use lightfoot::{Cache, Errno, Host, Overlay, Subscription, Task};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::thread::UnshareFlags;

use crate::host::Scene;
use crate::scene::{Caught, PATIENCE, Trap, errno, rounds, stall_at, start};

/// A watched tree with these files, which are empty.
fn watched(files: &[&str]) -> Scene {
    let scene = Scene::within(Path::new("/dev/shm"), Cache::Watch);
    for file in files {
        fs::create_dir_all(scene.inside(file).parent().unwrap()).unwrap();
        fs::write(scene.inside(file), "").unwrap();
    }
    catch_up(&scene.task);
    scene
}

fn catch_up(task: &Task) {
    task.filesystem("/").unwrap().catch_up();
}

/// Looks at `path` often enough that it is watched, and no short lease can hide a lost event.
fn warm(task: &Task, path: &str) {
    for _ in 0..3 {
        catch_up(task);
        let _ = task.symlink_metadata(path);
    }
}

fn len(task: &Task, path: &str) -> u64 {
    task.metadata(path).unwrap().len()
}

#[track_caller]
fn eventually(is_so: impl Fn() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !is_so() {
        assert!(Instant::now() < deadline, "the change does not show");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Holds the watcher's thread in a subscriber, until the result is dropped.
fn hold_watcher(scene: &Scene) -> Caught {
    warm(&scene.task, "bait");
    let (trap, is_sprung) = (Trap::new(), AtomicBool::new(false));
    let inner = trap.clone();
    let subscription = Subscription::new(move |_| {
        if !is_sprung.swap(true, Relaxed) {
            inner.enter();
        }
    });
    scene.task.filesystem("/").unwrap().subscribe(&subscription);
    fs::create_dir(scene.inside("bait")).unwrap();
    trap.catch()
}

#[test]
fn answers_hold_until_a_change_which_shows_by_itself() {
    let scene = watched(&["dir/file"]);
    let task = &scene.task;
    ["dir/file", "dir/new"].into_iter().for_each(|path| warm(task, path));
    let (dir, file) = (task.handle("dir").unwrap(), task.handle("dir/file").unwrap());
    let leases = [dir.name_lease("file"), dir.name_lease("new"), dir.attribute_lease()];
    assert_eq!(leases.map(|lease| lease.remaining()), [Duration::MAX; 3]);
    thread::sleep(Duration::from_millis(1100));
    catch_up(task);
    assert!(file.attribute_lease().is_valid());

    fs::write(scene.inside("dir/file"), "text").unwrap();
    fs::write(scene.inside("dir/new"), "").unwrap();
    eventually(|| len(task, "dir/file") == 4 && task.exists("dir/new").unwrap());
}

#[test]
fn a_hard_link_made_later_outside_and_a_write_through_it_show() {
    for is_warm in [false, true] {
        let scene = watched(&["file"]);
        let (task, twin) = (&scene.task, scene.outside().join("twin"));
        task.metadata("file").unwrap();
        if is_warm {
            warm(task, "file");
        }
        fs::hard_link(scene.inside("file"), &twin).unwrap();
        catch_up(task);
        assert_eq!(task.metadata("file").unwrap().nlink(), 2);
        fs::write(&twin, "text").unwrap();
        eventually(|| len(task, "file") == 4);
    }
}

#[test]
fn an_open_file_is_followed_after_it_has_lost_its_name() {
    let scene = watched(&["log"]);
    let file = scene.task.open("log").unwrap();
    warm(&scene.task, "log");
    fs::rename(scene.inside("log"), scene.outside().join("old")).unwrap();
    for text in ["1", "22", "333"] {
        assert!(scene.task.open("log").is_err());
        fs::write(scene.outside().join("old"), text).unwrap();
        catch_up(&scene.task);
        assert_eq!(file.metadata().unwrap().len(), text.len() as u64);
    }
}

#[test]
fn a_moved_directory_costs_only_what_is_in_it() {
    let scene = watched(&["moved/sub/file", "kept/file"]);
    let task = &scene.task;
    ["moved/sub/file", "kept/file"].into_iter().for_each(|path| warm(task, path));
    let kept = task.handle("kept").unwrap();
    fs::rename(scene.inside("moved"), scene.outside().join("away")).unwrap();
    catch_up(task);
    assert!(kept.name_lease("file").is_valid());
    assert_eq!(errno(task.metadata("moved/sub/file")), Errno::ENOENT);

    fs::write(scene.outside().join("away/sub/file"), "text").unwrap();
    fs::rename(scene.outside().join("away"), scene.inside("moved")).unwrap();
    catch_up(task);
    assert_eq!(len(task, "moved/sub/file"), 4);
}

#[test]
fn what_lightfoot_makes_and_moves_is_watched_where_it_is_now() {
    let scene = watched(&[]);
    let task = &scene.task;
    task.create_dir_all("made/sub").unwrap();
    warm(task, "made/sub/new");
    task.rename("made", "moved").unwrap();
    fs::write(scene.inside("moved/sub/new"), "").unwrap();
    eventually(|| task.exists("moved/sub/new").unwrap());
}

#[test]
fn the_root_is_followed_when_it_moves() {
    let scene = watched(&["dir/file"]);
    warm(&scene.task, "dir/new");
    fs::rename(scene.inside(""), scene.outside().join("root")).unwrap();
    fs::write(scene.outside().join("root/dir/new"), "").unwrap();
    eventually(|| scene.task.exists("dir/new").unwrap());
}

#[test]
fn a_change_between_opening_and_mounting_shows() {
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    let host = Host::open(&dir).unwrap().cache(Cache::Watch);
    assert!(host.is_watching());
    fs::set_permissions(&dir, fs::Permissions::from_mode(0o751)).unwrap();
    assert_eq!(Task::new(host).metadata("/").unwrap().mode() & 0o777, 0o751);
}

#[test]
fn a_change_that_overtakes_a_first_lookup_shows() {
    let scene = watched(&["dir/file"]);
    let lookup = stall_at(&scene.task, Stall::BeforeLanding, 1, |task| task.exists("dir/new"));
    fs::write(scene.inside("dir/new"), "").unwrap();
    catch_up(&scene.task);
    lookup.finish().unwrap();
    assert!(scene.task.exists("dir/new").unwrap());
}

#[test]
fn a_change_whose_event_is_dropped_from_a_full_queue_shows() {
    let scene = watched(&["a", "b", "dir/file"]);
    warm(&scene.task, "dir/new");
    let limit = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    let held = hold_watcher(&scene);
    // By turns, as the kernel merges an event with the one before it.
    let files = ["a", "b"].map(|name| File::create(scene.inside(name)).unwrap());
    (0..=limit.trim().parse().unwrap()).for_each(|turn: usize| files[turn % 2].set_len(1).unwrap());
    fs::write(scene.inside("dir/new"), "").unwrap();
    drop(held);
    catch_up(&scene.task);
    assert!(scene.task.exists("dir/new").unwrap());

    warm(&scene.task, "dir/new");
    fs::remove_file(scene.inside("dir/new")).unwrap();
    eventually(|| !scene.task.exists("dir/new").unwrap());
}

#[test]
fn a_handle_is_not_left_stale_by_a_lookup_that_overtakes_the_watcher() {
    let scene = watched(&["dir/file"]);
    warm(&scene.task, "dir/file");
    let dir = scene.task.handle("dir").unwrap();
    let held = hold_watcher(&scene);
    fs::remove_dir_all(scene.inside("dir")).unwrap();
    assert!(scene.task.open("dir/file").is_err());
    drop(held);
    catch_up(&scene.task);
    assert!(!dir.name_lease("file").is_valid());
    assert!(scene.task.metadata(dir.at("file")).is_err());
}

#[test]
fn a_handle_is_not_left_stale_by_a_directory_that_takes_its_place() {
    let scene = watched(&["x/file", "y/file"]);
    ["x/file", "y/file"].into_iter().for_each(|path| warm(&scene.task, path));
    let dir = scene.task.handle("y").unwrap();
    let held = hold_watcher(&scene);
    fs::rename(scene.inside("y"), scene.inside("gone")).unwrap();
    fs::rename(scene.inside("x"), scene.inside("y")).unwrap();
    scene.task.filesystem("/").unwrap().invalidate("y").unwrap();
    scene.task.metadata("y").unwrap();
    drop(held);
    fs::remove_file(scene.inside("gone/file")).unwrap();
    catch_up(&scene.task);
    assert!(!dir.name_lease("file").is_valid());
}

#[test]
fn an_overlay_hears_what_its_lower_tree_does() {
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    let host = |cache| Host::open(&dir).unwrap().cache(cache);
    let shared = Task::new(host(Cache::Watch));
    let overlays = [
        Overlay::over(host(Cache::Watch)),
        lightfoot::overlay::Options::new().over_dir(&shared, "/").unwrap(),
        Overlay::over(Host::open(&dir).unwrap()),
    ];
    for (index, task) in overlays.map(Task::new).iter().enumerate() {
        for round in 0..20 {
            let name = format!("{index}-{round}");
            warm(task, &name);
            fs::write(dir.path().join(&name), "").unwrap();
            if round > 0 {
                catch_up(task);
                assert!(task.exists(&name).unwrap());
            }
            eventually(|| task.exists(&name).unwrap());
        }
    }
}

#[test]
fn a_subscriber_that_waits_holds_up_nobody_who_catches_up() {
    let scene = watched(&[]);
    warm(&scene.task, "new");
    let _held = hold_watcher(&scene);
    fs::write(scene.inside("new"), "").unwrap();
    start(&scene.task, catch_up).finish();
    assert!(scene.task.exists("new").unwrap());
}

#[test]
fn a_subscriber_may_catch_up_or_panic() {
    let scene = watched(&[]);
    let filesystem = scene.task.filesystem("/").unwrap();
    let inner = filesystem.clone();
    let subscription = Subscription::new(move |_| {
        inner.catch_up();
        std::panic::resume_unwind(Box::new(()));
    });
    filesystem.subscribe(&subscription);
    for name in ["first", "second"] {
        assert!(!scene.task.exists(name).unwrap());
        fs::write(scene.inside(name), "").unwrap();
        eventually(|| scene.task.exists(name).unwrap());
    }
}

#[test]
#[expect(unsafe_code)]
fn a_write_through_a_mapping_shows_once_the_file_is_closed() {
    use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
    let scene = Scene::new(Cache::Watch);
    fs::write(scene.inside("file"), "text").unwrap();
    let file = File::options().read(true).write(true).open(scene.inside("file")).unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
    warm(&scene.task, "file");
    // SAFETY: the mapping is new, one byte of the file is written, and nothing else refers to it.
    unsafe {
        let start = std::ptr::null_mut();
        let mapping = mmap(start, 4, ProtFlags::WRITE, MapFlags::SHARED, &file, 0).unwrap();
        mapping.cast::<u8>().write(b'T');
        munmap(mapping, 4).unwrap();
    }
    drop(file);
    let real = fs::metadata(scene.inside("file")).unwrap();
    eventually(|| scene.task.metadata("file").unwrap().mtime() == real.mtime());
}

#[test]
fn what_cannot_be_watched_is_trusted_for_a_second_or_until_a_catching_up() {
    assert!(!Host::open("/proc").unwrap().cache(Cache::Watch).is_watching());
    // With no watcher at all, and with one that leaves this filesystem out.
    for (root, dir) in [("/proc/self/fd", "."), ("/", &*format!("proc/{}/fd", std::process::id()))]
    {
        let task = Task::new(Host::open(root).unwrap().cache(Cache::Watch));
        let dir = task.handle(dir).unwrap();
        assert!(!task.exists(dir.at("999999")).unwrap());
        assert!(dir.name_lease("999999").remaining() <= Duration::from_secs(1));
        catch_up(&task);
        assert!(!dir.name_lease("999999").is_valid());
    }
}

#[test]
#[ignore = "needs root"]
#[expect(unsafe_code)]
fn mounts_on_the_host_show() {
    let in_own_namespace = || {
        // SAFETY: the descriptor table stays shared.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }.unwrap();
        let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
        mount::mount_change("/", private).unwrap();
        let scene = watched(&["point/below", "source/file"]);
        let (task, point) = (&scene.task, scene.inside("point"));
        warm(task, "point/below");
        mount::mount("none", &point, "tmpfs", MountFlags::empty(), None).unwrap();
        eventually(|| !task.exists("point/below").unwrap());
        mount::unmount(&point, UnmountFlags::DETACH).unwrap();
        catch_up(task);
        assert!(task.exists("point/below").unwrap());

        // One directory, and so one watch, at two paths.
        mount::mount_bind(scene.inside("source"), &point).unwrap();
        let both = ["point/new", "source/new"];
        both.into_iter().for_each(|path| warm(task, path));
        fs::write(scene.inside("source/new"), "").unwrap();
        catch_up(task);
        assert_eq!(both.map(|path| task.exists(path).unwrap()), [true; 2]);
        mount::unmount(&point, UnmountFlags::DETACH).unwrap();
    };
    thread::spawn(in_own_namespace).join().unwrap();
}

/// Every path of up to three of these names.
fn all_paths() -> Vec<String> {
    let mut paths = ["a", "b", "c"].map(String::from).to_vec();
    for index in 0..12 {
        paths.extend(["a", "b", "c"].map(|name| format!("{}/{name}", paths[index])));
    }
    paths
}

/// One change, which often fails. One path in five is outside the tree.
fn change_at_random(scene: &Scene, paths: &[String], random: &mut fastrand::Rng) {
    let mut pick = || &paths[..[3, 12, paths.len()][random.usize(..3)]];
    let choices = [pick(), pick()];
    let [one, other] = choices.map(|paths| &paths[random.usize(..paths.len())]);
    let [from, to] = [one, other].map(|path| match random.u8(..5) {
        0 => scene.outside().join(path),
        _ => scene.inside(path),
    });
    let task = &scene.task;
    match random.u8(..19) {
        0..=2 => _ = fs::create_dir_all(from),
        3..=5 => _ = fs::write(from, vec![0; random.usize(..100)]),
        6 | 7 => _ = fs::rename(from, to),
        8 => _ = renameat_with(CWD, from, CWD, to, RenameFlags::EXCHANGE),
        9 => _ = fs::hard_link(from, to),
        // Too long a name to follow, so that neither side gets anywhere by it.
        10 => _ = symlink("x".repeat(random.usize(300..400)), from),
        11 => _ = fs::remove_file(from),
        12 => _ = fs::remove_dir_all(&from).and_then(|()| fs::create_dir(from)),
        13 => _ = fs::set_permissions(from, fs::Permissions::from_mode(0o700 | random.u32(..64))),
        14 | 15 => _ = task.rename(one, other),
        16 => _ = task.create_dir_all(one),
        17 => _ = task.write(one, "own"),
        _ => _ = task.remove_dir_all(one),
    }
}

#[test]
fn after_catching_up_with_random_changes_every_path_is_as_the_kernel_has_it() {
    macro_rules! sight {
        ($found:expr) => {
            $found.ok().map(|found| {
                let times = [found.mtime(), found.mtime_nsec(), found.ctime(), found.ctime_nsec()];
                (found.ino(), found.mode(), found.nlink(), found.len(), times)
            })
        };
    }
    let paths = all_paths();
    for seed in 0..rounds(12) as u64 {
        // A disk's filesystem gives inode numbers out again, which a tmpfs does not.
        let scene = if seed % 2 == 0 { watched(&[]) } else { Scene::new(Cache::Watch) };
        let (task, mut random) = (&scene.task, fastrand::Rng::with_seed(seed));
        // In half of the runs, lookups race the changes and their events.
        let (busy, paths_too) = (std::sync::Arc::new(()), paths.clone());
        let still_busy = std::sync::Arc::downgrade(&busy);
        let reader = start(task, move |task| {
            while seed % 4 >= 2 && still_busy.strong_count() > 0 {
                let path = &paths_too[fastrand::usize(..paths_too.len())];
                let _ = (task.symlink_metadata(path), task.open(path));
                thread::yield_now();
            }
        });
        for step in 0..300 {
            (0..random.u8(1..6)).for_each(|_| change_at_random(&scene, &paths, &mut random));
            catch_up(task);
            for path in paths.iter().map(String::as_str).chain(["."]).filter(|_| random.u8(..4) > 0)
            {
                assert_eq!(
                    sight!(task.symlink_metadata(path)),
                    sight!(fs::symlink_metadata(scene.inside(path))),
                    "{path} at step {step} of seed {seed}"
                );
            }
        }
        drop(busy);
        reader.finish();
    }
}

#[test]
fn a_batch_of_changes_tells_a_subscriber_only_once_that_anything_may_have_changed() {
    let scene = crate::host::Scene::new(lightfoot::Cache::Watch);
    let names = Vec::from_iter((0..30).map(|number| number.to_string()));
    names.iter().for_each(|name| scene.task.create_dir(name).unwrap());
    scene.task.filesystem("/").unwrap().catch_up();
    names.iter().for_each(|name| assert!(scene.task.exists(name).unwrap()));

    let (gate, (sender, heard)) =
        (std::sync::Arc::new(std::sync::Mutex::new(())), std::sync::mpsc::channel());
    let (closed, waits) = (gate.lock().unwrap(), std::sync::Arc::clone(&gate));
    let subscription = lightfoot::Subscription::new(move |event| {
        drop(waits.lock());
        let _ = sender.send(*event == lightfoot::Event::Everything);
    });
    scene.task.filesystem("/").unwrap().subscribe(&subscription);
    // The watcher is held up in its first batch, so the other changes are all in the second.
    for name in &names {
        std::fs::rename(scene.inside(name), scene.inside(&format!("moved{name}"))).unwrap();
    }
    drop(closed);
    scene.task.filesystem("/").unwrap().catch_up();
    assert!(heard.iter().any(|is_everything| is_everything));
    assert!(heard.try_iter().filter(|&is_everything| is_everything).count() <= 2);
}
