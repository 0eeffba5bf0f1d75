//! The same calls on a tmpfs, and on a real directory that notify's own back end watches.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use lightfoot::{Host, Permissions, SetTime, Task};
use notify::RecursiveMode::{self, NonRecursive, Recursive};
use notify::{Config, EventKindMask, INotifyWatcher, WatchPathConfig, Watcher};

use crate::scene::Scene;

const SETUP: &str = "mkdir w; mkdir w/d; mkdir w/d/e; write w/f; mkdir out; mkdir out/tree; \
    mkdir out/tree/sub; mkdir far; symlink ../far w/link";

const CALLS: &str = "write w/a; write w/f; chmod w/f; touch w/f; write w/d/a; write w/d/e/a; chmod w/d; \
    chmod w; mkdir w/new; write w/new/a; mv w/a w/b; mv w/b w/d/b; mv w/d/b w/d/e/a; ln w/f w/hard; rm w/hard; \
    symlink f w/soft; rm w/soft; mv w/d/a out/a; mv out/a w/back; mv out/tree w/tree; write w/tree/sub/a; \
    mv w/tree w/renamed; write w/renamed/sub/b; mv w/renamed out/gone; write out/gone/sub/c; write far/a; \
    rm w/link; write far/b; mv w/f w/g; write w/g; rm w/g; rm w/d/e/a; rmdir w/d/e; rmdir w/d; mkdir w/d; \
    write w/d/again; mv w moved; write moved/late";

fn make(task: &Task, call: &str) {
    match call.split_whitespace().collect::<Vec<_>>()[..] {
        ["mkdir", path] => task.create_dir(path),
        ["rmdir", path] => task.remove_dir(path),
        ["rm", path] => task.remove_file(path),
        ["write", path] => task.write(path, "data"),
        ["chmod", path] => task.set_permissions(path, Permissions::from_mode(0o750)),
        ["touch", path] => task.set_times(path, SetTime::Now, SetTime::Now),
        ["mv", from, to] => task.rename(from, to),
        ["ln", from, to] => task.hard_link(from, to),
        ["symlink", text, path] => task.symlink(text, path),
        _ => panic!("{call}"),
    }
    .unwrap_or_else(|error| panic!("{call}: {error}"));
}

/// A `Host` keeps directories open, which would delay inotify's events for their removal.
fn make_real(root: &Path, call: &str) {
    let at = |path| root.join(path);
    match call.split_whitespace().collect::<Vec<_>>()[..] {
        ["mkdir", path] => fs::create_dir(at(path)),
        ["rmdir", path] => fs::remove_dir(at(path)),
        ["rm", path] => fs::remove_file(at(path)),
        ["write", path] => fs::write(at(path), "data"),
        ["chmod", path] => fs::set_permissions(at(path), fs::Permissions::from_mode(0o750)),
        ["touch", path] => {
            let now = rustix::fs::Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_NOW };
            let times = rustix::fs::Timestamps { last_access: now, last_modification: now };
            rustix::fs::utimensat(rustix::fs::CWD, at(path), &times, rustix::fs::AtFlags::empty())
                .map_err(Into::into)
        }
        ["mv", from, to] => fs::rename(at(from), at(to)),
        ["ln", from, to] => fs::hard_link(at(from), at(to)),
        ["symlink", text, path] => symlink(text, at(path)),
        _ => panic!("{call}"),
    }
    .unwrap_or_else(|error| panic!("{call}: {error}"));
}

/// The events of each call.
fn record(
    mut scene: Scene<impl Watcher>,
    make: impl Fn(&str),
    watches: &[(&str, RecursiveMode)],
) -> Vec<Vec<String>> {
    SETUP.split(';').for_each(&make);
    for (&(path, mode), number) in watches.iter().zip(0..) {
        let config = WatchPathConfig::new(mode).with_user_data(number);
        scene.watcher.watch_with(&scene.root.join(path), config).unwrap();
    }
    scene.take();
    let events_of = |call: &str| {
        make(call);
        let mut lines = scene.take();
        // notify has its new watches in place by the time that it takes a request.
        scene.watcher.watched_paths().unwrap();
        lines.extend(scene.take());
        // Both back ends open directories to scan them, and inotify merges repeats depending on timing.
        lines.retain(|line| !line.starts_with("Access(Open") || call.trim().starts_with("write"));
        lines.dedup();
        lines
    };
    CALLS.split(';').map(events_of).collect()
}

fn compare(config: Config, watches: &[(&str, RecursiveMode)]) {
    let dir = tempfile::tempdir().unwrap();
    let task = Task::new(Host::open(dir.path()).unwrap());
    let expected = record(
        Scene::<INotifyWatcher>::new(task, dir.path(), config.clone()),
        |call| make_real(dir.path(), call),
        watches,
    );
    let scene = Scene::on_tmpfs(config);
    let task = scene.task.clone();
    let found = record(scene, |call| make(&task, call), watches);
    assert!(expected.concat().len() > 3);
    let all = CALLS.split(';').zip(expected.iter().zip(&found));
    let differences: Vec<_> = all.filter(|(_, (expected, found))| expected != found).collect();
    assert!(differences.is_empty(), "{differences:#?}");
}

#[test]
fn a_recursive_watch_agrees() {
    compare(Config::default(), &[("w", Recursive)]);
    compare(Config::default().with_follow_symlinks(false), &[("w", Recursive)]);
}

#[test]
fn a_watch_on_one_directory_agrees() {
    compare(Config::default(), &[("w", NonRecursive)]);
}

#[test]
fn a_watch_on_a_file_agrees() {
    compare(Config::default(), &[("w/f", NonRecursive)]);
}

#[test]
fn several_watches_agree() {
    compare(Config::default(), &[("w", Recursive), ("out", Recursive)]);
    compare(Config::default(), &[("w", Recursive), ("w/d", Recursive)]);
    compare(Config::default(), &[("w", Recursive), ("w", NonRecursive)]);
}

#[test]
fn chosen_kinds_agree() {
    let kinds = EventKindMask::CREATE | EventKindMask::REMOVE | EventKindMask::MODIFY_DATA;
    compare(Config::default().with_event_kinds(kinds), &[("w", Recursive)]);
}
