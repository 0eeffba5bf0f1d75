//! Watches: subtrees, cached back ends, races, overflow and limits. Call scripts hold the events of each call
//! to the kernel.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;

use lightfoot::backend::Traits;
use lightfoot::testing::Stall;
use lightfoot::{Errno, OpenFlags, Overlay, Task, Tmpfs, Unmount, WatchId, WatchMask, Watcher};

use crate::blocking::block;
use crate::remote::Remote;
use crate::scene::*;

const NAMES: WatchMask = WatchMask::from_bits_truncate(0x3c0);

fn watcher(task: &Task) -> Watcher {
    task.watcher(OpenFlags::empty()).unwrap()
}

/// The events so far, as `KIND name`.
fn events(watcher: &Watcher) -> Vec<String> {
    let show = |event: lightfoot::WatchEvent| {
        let kinds = format!("{:?}", event.mask).replace(['{', '}', ','], "");
        format!("{kinds} {}", event.name.escape_ascii()).trim().to_owned()
    };
    std::iter::from_fn(|| watcher.try_next_event()).map(show).collect()
}

#[test]
fn a_subtree_covers_what_is_made_or_moved_into_it_and_not_what_has_left() {
    for task in [Task::new(Tmpfs::new()), Task::new(Overlay::over(Tmpfs::new()))] {
        task.create_dir("/top").and_then(|()| task.create_dir_all("/outside/deep")).unwrap();
        let watcher = watcher(&task);
        task.watch_tree(&watcher, "/top", NAMES | WatchMask::MODIFY).unwrap();
        task.create_dir_all("/top/a/b").unwrap();
        let file = task.create("/outside/deep/file").unwrap();
        task.rename("/outside", "/top/a/b/in").unwrap();
        file.write_next(b"seen").unwrap();
        task.rename("/top/a", "/gone").unwrap();
        file.write_next(b"unseen").unwrap();
        let expected = [
            "CREATE ISDIR a",
            "CREATE ISDIR a/b",
            "MOVED_TO ISDIR a/b/in",
            "MODIFY a/b/in/deep/file",
            "MOVED_FROM ISDIR a",
        ];
        assert_eq!(events(&watcher), expected);
    }
}

#[test]
fn a_subtree_shows_nothing_that_its_watcher_could_not_list() {
    let task = tree(&["/top/open/", "/top/closed/", "/top/by-acl/", "/top/covered/"]);
    chmod(&task, "/top/closed", 0o711);
    let denial = "u::rwx,u:1000:-,g::rx,o::rx".parse().unwrap();
    task.set_acl("/top/by-acl", lightfoot::AclKind::Access, Some(&denial)).unwrap();
    let beneath = task.handle("/top/covered").unwrap();
    task.mount("/top/covered", Tmpfs::new()).unwrap();
    let guest = task.spawn().user(1000, 1000).own_namespace().start().unwrap();
    let watcher = watcher(&guest);
    guest.watch_tree(&watcher, "/top", WatchMask::CREATE).unwrap();
    for dir in ["open", "closed", "by-acl"] {
        task.write(format!("/top/{dir}/name"), "").unwrap();
    }
    task.write(beneath.at("name"), "").unwrap();
    assert_eq!(events(&watcher), ["CREATE open/name"]);
    assert_eq!(errno(guest.watch(&watcher, "/top/closed", WatchMask::CREATE)), Errno::EACCES);
}

#[test]
fn a_subtree_asks_a_cached_back_end_for_the_acls_that_nobody_has_needed_yet() {
    let lower = tree(&["/open/", "/denied/"]);
    let denial = "u::rwx,u:1000:-,g::rx,o::rx".parse().unwrap();
    lower.set_acl("/denied", lightfoot::AclKind::Access, Some(&denial)).unwrap();
    let task = Task::new(lightfoot::overlay::Options::new().over_dir(&lower, "/").unwrap());
    let watcher = watcher(&task);
    user(&task, 1000).watch_tree(&watcher, "/", WatchMask::CREATE).unwrap();
    task.write("/denied/name", "").and_then(|()| task.write("/open/name", "")).unwrap();
    assert_eq!(events(&watcher), ["CREATE open/name"]);
}

#[test]
fn an_event_whose_path_is_too_long_is_an_overflow() {
    let task = tree(&[]);
    let (watcher, name) = (watcher(&task), "n".repeat(255));
    task.watch_tree(&watcher, "/", WatchMask::CREATE).unwrap();
    for depth in 1..=20 {
        task.create_dir(&name).and_then(|()| task.set_current_dir(&name)).unwrap();
        let event = watcher.try_next_event().unwrap();
        let expected = if depth <= 16 { (256 * depth - 1, false) } else { (0, true) };
        assert_eq!((event.name.len(), event.mask == WatchMask::Q_OVERFLOW), expected);
    }
}

#[test]
fn a_call_that_fails_reports_nothing() {
    let task = Task::new(Tmpfs::new().max_bytes(8192));
    task.create_dir_all("/full/inner").unwrap();
    let file = task.create("/file").unwrap();
    while file.write_next(&[0; 512]).is_ok() {}
    (0..).find(|index| task.create(format!("/full/{index}")).is_err());
    let (watcher, nobody) = (watcher(&task), user(&task, 1000));
    task.watch_tree(&watcher, "/", WatchMask::ALL_EVENTS).unwrap();
    assert_eq!(errno(file.write_at(b"x", 1 << 20)), Errno::ENOSPC);
    assert_eq!(errno(task.create("/new")), Errno::ENOSPC);
    assert_eq!(errno(task.remove_dir("/full")), Errno::ENOTEMPTY);
    assert_eq!(errno(task.rename("/file", "/full")), Errno::EISDIR);
    assert_eq!(errno(nobody.create("/file")), Errno::EACCES);
    assert_eq!(events(&watcher), [""; 0]);
}

#[test]
fn a_watch_outlasts_the_eviction_and_the_invalidation_of_its_name() {
    let remote = Remote::new(tree(&["/dir/file", "/other/"]));
    let task = Task::new(remote.with(|remote| remote.traits = Traits::cached().cache_budget(0)));
    let watcher = watcher(&task);
    task.watch(&watcher, "/dir", WatchMask::DELETE).unwrap();
    task.watch(&watcher, "/dir/file", WatchMask::MODIFY | WatchMask::DELETE_SELF).unwrap();
    (0..2000).for_each(|index| _ = task.exists(format!("/other/{index}")));
    task.filesystem("/").unwrap().invalidate_all();
    task.write("/dir/file", "new").and_then(|()| task.remove_file("/dir/file")).unwrap();
    assert_eq!(events(&watcher), ["MODIFY", "DELETE_SELF", "IGNORED", "DELETE file"]);
}

#[test]
fn a_watch_keeps_no_mount_busy_and_hears_of_the_unmount() {
    for how in [Unmount::Plain, Unmount::Forced] {
        let task = tree(&["/mnt/"]);
        task.mount("/mnt", Overlay::over(Tmpfs::new())).unwrap();
        let watcher = watcher(&task);
        let id = task.watch(&watcher, "/mnt", WatchMask::CREATE).unwrap();
        let waiter = block(move || (watcher.next_event().unwrap(), watcher));
        task.unmount_with("/mnt", how).unwrap();
        let (event, watcher) = waiter.finish();
        assert_eq!((event.id, event.mask), (id, WatchMask::UNMOUNT | WatchMask::ISDIR));
        assert_eq!(
            (events(&watcher), errno(watcher.unwatch(id))),
            (vec!["IGNORED".into()], Errno::EINVAL)
        );
    }
}

#[test]
fn a_full_queue_reports_one_overflow_and_works_again_once_it_is_read() {
    for by_limit in [false, true] {
        let task = tree(&[]);
        let (watcher, mut limits) = (watcher(&task), task.limits());
        if by_limit {
            limits.event_bytes = 2 * 65;
            task.set_limits(limits);
        } else {
            watcher.set_capacity(2);
        }
        task.watch(&watcher, "/", WatchMask::CREATE).unwrap();
        for round in ["abcd", "efgh"] {
            round.chars().for_each(|name| task.write(name.to_string(), "").unwrap());
            let kept = round.chars().take(2).map(|name| format!("CREATE {name}"));
            assert_eq!(events(&watcher), kept.chain(["Q_OVERFLOW".into()]).collect::<Vec<_>>());
        }
    }
}

#[test]
fn the_limit_counts_watchers_and_watches_until_they_end() {
    let task = tree(&["/a", "/b", "/c"]);
    let mut limits = task.limits();
    limits.watches = 3;
    task.set_limits(limits);
    for _ in 0..2 {
        let watcher = watcher(&task);
        let watch = |path| task.watch(&watcher, path, WatchMask::MODIFY);
        assert_eq!(
            [watch("/a"), watch("/b"), watch("/a")].map(Result::unwrap),
            [1, 2, 1].map(WatchId)
        );
        assert_eq!(
            (errno(watch("/c")), errno(task.watcher(OpenFlags::empty()))),
            (Errno::ENOSPC, Errno::EMFILE)
        );
        task.remove_file("/b").and_then(|()| task.write("/b", "")).unwrap();
        watch("/c").unwrap();
    }
}

#[test]
fn a_watcher_is_a_file_that_reads_as_inotify_s_does() {
    let task = with_proc(&["/dir/"]);
    let table = task.descriptors();
    let number = table.insert(watcher(&task).file().try_clone().unwrap(), false).unwrap();
    assert_eq!(link(&task, "/proc/self/fd/0"), "anon_inode:inotify");
    let watcher = Watcher::from_file(table.get(number).unwrap()).unwrap();
    task.watch(&watcher, "/dir", WatchMask::CREATE).unwrap();
    let file = table.get(number).unwrap();
    let reader = block(move || {
        let mut buffer = [0xff; 100];
        file.read_next(&mut buffer).map(|count| buffer[..count].to_vec())
    });
    task.write("/dir/name", "").unwrap();
    let header = [1u32, 0x100, 0, 16].map(u32::to_le_bytes);
    assert_eq!(reader.finish().unwrap(), [header.as_flattened(), b"name", &[0; 12]].concat());
    assert_eq!(errno(Watcher::from_file(task.open("/dir").unwrap())), Errno::EINVAL);
}

#[test]
fn a_file_that_is_made_while_the_first_watch_is_added_is_listed_or_reported() {
    let task = tree(&["/dir/warm"]);
    (0..3).for_each(|_| drop(task.exists("/dir/absent")));
    let create = stall_at(&task, Stall::BeforeLock, 0, |task| task.create("/dir/new").map(drop));
    let observer = start(&task, |task| {
        let watcher = watcher(task);
        task.watch(&watcher, "/dir", WatchMask::CREATE).unwrap();
        (names(task, "/dir"), watcher)
    });
    observer.assert_waiting();
    create.finish().unwrap();
    let (listed, watcher) = observer.finish();
    assert!(listed.contains(&"new".into()) || events(&watcher) == ["CREATE new"]);
}

#[test]
fn the_events_of_racing_threads_replay_to_the_tree_that_they_left() {
    let task = tree(&["/top/0/", "/top/1/"]);
    let watcher = watcher(&task);
    watcher.set_capacity(usize::MAX);
    task.watch_tree(&watcher, "/top", NAMES).unwrap();
    let work = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..rounds(5000) {
            let [from, to] =
                [(); 2].map(|()| format!("/top/{}/{}", random.u8(..2), random.u8(..4)));
            let _ = match random.u8(..3) {
                0 => task.write(from, ""),
                1 => task.remove_file(from),
                _ => task.rename_with(from, to, lightfoot::RenameMode::NoReplace),
            };
        }
    };
    thread::scope(|scope| (0..4).for_each(|seed| drop(scope.spawn(move || work(seed)))));
    let (mut replayed, mut halves) = (BTreeSet::new(), BTreeMap::<u32, u32>::new());
    while let Some(event) = watcher.try_next_event() {
        let name = String::from_utf8(event.name).unwrap();
        let adds = event.mask.intersects(WatchMask::CREATE | WatchMask::MOVED_TO);
        assert!(if adds { replayed.insert(name) } else { replayed.remove(&name) }, "out of order");
        *halves.entry(event.cookie).or_default() += 1;
    }
    let listed = [0, 1].map(|dir| {
        names(&task, format!("/top/{dir}")).into_iter().map(move |name| format!("{dir}/{name}"))
    });
    assert_eq!(replayed, listed.into_iter().flatten().collect());
    assert!(halves.len() > 100 && halves.range(1..).all(|(_, &count)| count == 2));
}

#[test]
fn watches_come_and_go_while_their_files_are_replaced() {
    let task = tree(&["/file"]);
    let mut limits = task.limits();
    limits.watches = 4;
    task.set_limits(limits);
    let replace =
        |_: &mut _| task.write("/next", "").and_then(|()| task.rename("/next", "/file")).unwrap();
    let watch_briefly = |random: &mut fastrand::Rng| {
        // This runs into the limit if any watch is left behind.
        let watcher = watcher(&task);
        let id = task.watch(&watcher, "/file", WatchMask::ALL_EVENTS).unwrap();
        if random.bool() && watcher.unwatch(id).is_ok() {
            assert_eq!(events(&watcher).iter().filter(|event| *event == "IGNORED").count(), 1);
        }
    };
    beside(&[&replace, &watch_briefly], || {
        let mut random = fastrand::Rng::with_seed(9);
        (0..rounds(1000)).for_each(|_| watch_briefly(&mut random));
    });
}

/// With a search that is linear in the watches, this would take hours.
#[test]
fn a_watcher_takes_a_hundred_thousand_watches() {
    let task = tree(&[]);
    let watcher = watcher(&task);
    for id in 1..=100_000 {
        let path = format!("/{id}");
        task.create_dir(&path).unwrap();
        assert_eq!(task.watch(&watcher, &path, WatchMask::ATTRIB).unwrap(), WatchId(id));
        chmod(&task, &format!("/{}", 1 + id / 3), 0o755);
        assert!(watcher.try_next_event().is_some_and(|event| event.id.0 <= id));
    }
}

#[test]
fn a_subtree_s_paths_are_true_in_the_order_of_its_events_while_directories_are_made_and_moved() {
    let host = tempfile::tempdir().unwrap();
    for task in [Task::new(Tmpfs::new()), Task::new(lightfoot::Host::open(host.path()).unwrap())] {
        task.create_dir_all("/top/a").unwrap();
        let (dir, watcher) = (task.handle("/top/a").unwrap(), watcher(&task));
        watcher.set_capacity(1 << 20);
        task.watch_tree(&watcher, "/top", NAMES).unwrap();
        let is_done = std::sync::atomic::AtomicBool::new(false);
        thread::scope(|scope| {
            let is_running = || !is_done.load(std::sync::atomic::Ordering::Relaxed);
            let task = &task;
            scope.spawn(move || {
                for [from, to] in
                    [["/top/a", "/top/b"], ["/top/b", "/top/a"]].iter().cycle().take(20_000)
                {
                    is_running().then(|| task.rename(from, to).unwrap());
                }
            });
            let filler = scope.spawn(|| {
                for number in 0..1000 {
                    while task.write(dir.at(&format!("{number}/file")), "").is_err() {
                        thread::yield_now();
                    }
                }
            });
            for number in 0..1000 {
                task.create_dir(dir.at(&number.to_string())).unwrap();
            }
            filler.join().unwrap();
            is_done.store(true, std::sync::atomic::Ordering::Relaxed);
        });
        let (mut name, mut made) = (Some("a".to_owned()), BTreeSet::new());
        for event in events(&watcher) {
            let path: Vec<_> =
                event.rsplit(' ').next().unwrap().split('/').map(String::from).collect();
            match &path[..] {
                [_] if event.starts_with("MOVED_FROM") => name = None,
                [top] => name = Some(top.clone()),
                [top, dir] => {
                    assert!(name.as_ref() == Some(top) && made.insert(dir.clone()), "{event}")
                }
                [top, dir, ..] => {
                    assert!(name.as_ref() == Some(top) && made.contains(dir), "{event}")
                }
                [] => unreachable!(),
            }
        }
        assert_eq!(made.len(), 1000);
    }
}
