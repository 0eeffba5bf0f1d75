//! What cannot be compared with inotify: mounts, overflow, dropping, and the debouncers.

use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, channel, sync_channel};
use std::time::Duration;

use lightfoot::notify::{TaskWatcher, with_task};
use lightfoot::{Task, Tmpfs};
use notify::RecursiveMode::{NonRecursive, Recursive};
use notify::{Config, ErrorKind, EventKindMask, Watcher};

use crate::scene::{PATIENCE, Scene};

fn names_only() -> Config {
    Config::default().with_event_kinds(EventKindMask::CREATE | EventKindMask::REMOVE)
}

#[test]
fn a_recursive_watch_covers_mounts_and_follows_them_through_renames() {
    let mut scene = Scene::on_tmpfs(names_only());
    let task = scene.task.clone();
    for dir in ["/w/a/mnt", "/w/a/mnt/inner"] {
        task.create_dir_all(dir).and_then(|()| task.mount(dir, Tmpfs::new())).unwrap();
    }
    scene.watch("w", Recursive);
    task.create_dir_all("/w/a/mnt/inner/x/y").unwrap();
    task.rename("/w/a", "/w/b").and_then(|()| task.write("/w/b/mnt/file", "")).unwrap();
    task.unmount("/w/b/mnt/inner").unwrap();
    task.rename("/w/b", "/outside").and_then(|()| task.write("/outside/mnt/unseen", "")).unwrap();
    let expected = [
        "Create(Folder) w/a/mnt/inner/x",
        "Create(Folder) w/a/mnt/inner/x/y",
        "Create(File) w/b/mnt/file",
        "Remove(Other) w/b/mnt/inner unmount",
    ];
    assert_eq!(scene.take(), expected);
}

#[test]
fn symlinks_that_loop_report_each_event_once() {
    let mut scene = Scene::on_tmpfs(names_only());
    let task = scene.task.clone();
    task.create_dir_all("/w/d").and_then(|()| task.create_dir("/far")).unwrap();
    for (text, link) in [
        ("/", "/w/up"),
        ("d", "/w/in"),
        ("/far", "/w/far"),
        ("/w", "/far/back"),
        ("self", "/w/self"),
    ] {
        task.symlink(text, link).unwrap();
    }
    scene.watch("w", Recursive);
    task.write("/w/d/a", "").and_then(|()| task.write("/far/b", "")).unwrap();
    assert_eq!(scene.take(), ["Create(File) w/d/a", "Create(File) w/far/b"]);
}

#[test]
fn unwatching_one_path_leaves_the_others_that_lead_to_its_directory() {
    let mut scene = Scene::on_tmpfs(names_only());
    let task = scene.task.clone();
    task.create_dir_all("/w/d").and_then(|()| task.symlink("w", "/alias")).unwrap();
    scene.watch("w", Recursive);
    scene.watcher.watch("alias".as_ref(), NonRecursive).unwrap();
    scene.watcher.unwatch("/w".as_ref()).unwrap();
    task.write("/w/d/deep", "").and_then(|()| task.write("/w/a", "")).unwrap();
    assert_eq!(scene.take(), ["Create(File) alias/a"]);
    scene.watcher.unwatch("/alias".as_ref()).unwrap();
    task.write("/w/b", "").unwrap();
    assert_eq!(scene.take(), [""; 0]);

    let watcher = &mut scene.watcher;
    assert_eq!(watcher.watched_paths().unwrap().len(), 1);
    assert!(matches!(watcher.unwatch("/w".as_ref()).unwrap_err().kind, ErrorKind::WatchNotFound));
    let missing = watcher.watch("/none".as_ref(), Recursive).unwrap_err();
    assert!(
        matches!(missing.kind, ErrorKind::PathNotFound) && missing.paths == [Path::new("/none")]
    );
}

#[test]
fn a_directory_that_is_made_again_can_be_watched_again_at_once() {
    let mut scene = Scene::on_tmpfs(names_only());
    let task = scene.task.clone();
    task.create_dir_all("/w/d").unwrap();
    scene.watch("w", NonRecursive);
    for _ in 0..50 {
        task.remove_dir_all("/w/d").and_then(|()| task.create_dir("/w/d")).unwrap();
        scene.watch("w/d", NonRecursive);
        task.write("/w/d/a", "").unwrap();
        assert_eq!(scene.take().last().unwrap(), "Create(File) w/d/a");
    }
}

#[test]
fn an_overflow_asks_for_a_rescan() {
    let (task, (sender, events)) = (Task::new(Tmpfs::new()), sync_channel(0));
    let handler = move |event| drop(sender.send(event));
    let mut watcher = TaskWatcher::for_task(&task, handler, names_only()).unwrap();
    watcher.watch("/".as_ref(), NonRecursive).unwrap();
    (0..17_000).for_each(|number| task.create_dir(format!("/{number}")).unwrap());
    let next = || events.recv_timeout(PATIENCE).unwrap().unwrap();
    while !next().need_rescan() {}
    task.create_dir("/after").unwrap();
    while next().paths != [Path::new("/after")] {}
}

#[test]
fn dropping_it_waits_for_no_handler_and_lets_go_of_everything() {
    let task = Task::new(Tmpfs::new());
    let child = task.spawn().id(7).start().unwrap();
    let (sender, events) = sync_channel(0);
    let handler = move |event| drop(sender.send(event));
    let mut watcher = TaskWatcher::for_task(&child, handler, names_only()).unwrap();
    watcher.watch("/".as_ref(), Recursive).unwrap();
    task.create_dir_all("/a/b/c").unwrap();
    drop((child, watcher));
    task.spawn().id(7).start().unwrap();
    // The handler may have been called already.
    let _ = events.recv_timeout(PATIENCE);
    assert_eq!(events.recv_timeout(PATIENCE).unwrap_err(), RecvTimeoutError::Disconnected);
}

#[test]
fn new_needs_a_task() {
    let make = || TaskWatcher::new(channel().0, Config::default());
    assert!(with_task(&Task::new(Tmpfs::new()), make).is_ok());
    assert!(make().unwrap_err().to_string().contains("with_task"));
}

#[test]
fn the_small_debouncer_works() {
    use notify_debouncer_mini::{Config, DebouncedEventBatch, new_debouncer_opt};
    let (task, (sender, batches)) = (Task::new(Tmpfs::new()), channel());
    let config = Config::default().with_timeout(Duration::from_millis(20));
    let mut debouncer =
        with_task(&task, || new_debouncer_opt::<_, TaskWatcher>(config, sender)).unwrap();
    debouncer.watcher().watch("/".as_ref(), Recursive).unwrap();
    task.write("/file", "data").unwrap();
    let batch = batches.recv_timeout(PATIENCE).unwrap().unwrap();
    assert!(matches!(batch, DebouncedEventBatch::Events(all) if all[0].path == Path::new("/file")));
}

#[test]
fn the_full_debouncer_works() {
    use notify_debouncer_full::{Config, NoCache, new_debouncer_opt};
    let (task, (sender, batches)) = (Task::new(Tmpfs::new()), channel());
    task.write("/old", "data").unwrap();
    let make = || new_debouncer_opt::<_, TaskWatcher, _>(Config::default(), sender, NoCache);
    let mut debouncer = with_task(&task, make).unwrap();
    debouncer.watch("/", Recursive).unwrap();
    task.rename("/old", "/new").unwrap();
    // On a busy machine, the two halves may come in different batches.
    let mut paths = Vec::new();
    while paths.len() < 2 {
        let batch = batches.recv_timeout(PATIENCE).unwrap().unwrap();
        paths.extend(batch.iter().flat_map(|event| event.paths.clone()));
    }
    assert_eq!(paths, ["/old", "/new"].map(Path::new));
}
