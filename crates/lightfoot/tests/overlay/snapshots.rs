//! Snapshots of forks.

use std::collections::BTreeSet;
use std::io::Write;

use lightfoot::backend::Attributes;
use lightfoot::overlay::{ChangeKind, ChangeSet, Frozen, Options, Snapshot};
use lightfoot::{Errno, OpenOptions, Overlay, SetTime, Task, Timestamp, Tmpfs};
use test_support::rounds;

use crate::random::{change_both, random};
use crate::scene::*;

fn mounted(fork: Overlay) -> (ChangeSet, Task) {
    (fork.changes(), Task::new(fork))
}

fn fork_of(paths: &str, options: Options) -> (ChangeSet, Task) {
    mounted(Frozen::new(&tree(paths), "/").unwrap().fork_with(options).unwrap())
}

fn attributes(task: &Task, tree: &test_support::Snapshot) -> Vec<Attributes> {
    let of =
        |path: &Vec<u8>| task.symlink_metadata([b"/", &path[..]].concat()).unwrap().attributes();
    tree.0.keys().map(of).collect()
}

fn between(old: &Snapshot, new: &Snapshot) -> String {
    listed(old.diff(new).unwrap())
}

#[test]
fn each_keeps_its_tree_and_attributes_whatever_is_done_to_forks_before_and_after_it() {
    for seed in 0..rounds(36) {
        let mut model = random(seed);
        let (mut changes, mut task) = mounted(Frozen::new(&model, "/").unwrap().fork());
        let mut kept = Vec::new();
        for round in 0..6 {
            change_both(&task, &model, seed * 6 + round, 40);
            let tree = snapshot(&task);
            let shown = attributes(&task, &tree);
            kept.push((changes.snapshot().unwrap(), tree, shown, copy_of(&model)));
            if round % 2 == 1 {
                let earlier = &kept[seed as usize % kept.len()];
                ((changes, task), model) = (mounted(earlier.0.fork()), copy_of(&earlier.3));
            }
        }
        drop((changes, task));
        for (taken, tree, shown, _) in &kept {
            let fork = Task::new(taken.fork());
            snapshot(&fork).assert_equals(tree, format!("seed {seed}"));
            assert_eq!(&attributes(&fork, tree), shown, "seed {seed}");

            let [old, new] = [&kept[2].1, tree]
                .map(|tree| tree.clone().masked(|file| file.first_name.clear()).0);
            let differing =
                old.keys().chain(new.keys()).filter(|path| old.get(*path) != new.get(*path));
            let differing = differing.map(|path| path.get(1..).unwrap_or(b".").to_vec());
            let listed = kept[2].0.diff(taken).unwrap().into_iter();
            let listed = listed.map(|change| change.path().as_os_str().as_encoded_bytes().to_vec());
            assert!(BTreeSet::from_iter(listed) == BTreeSet::from_iter(differing), "seed {seed}");
        }
    }
}

#[test]
fn open_files_go_on_together_and_leave_the_snapshot_alone() {
    let (changes, task) = fork_of("", Options::new().seed(1));
    let mut writer = task.open_with("log", OpenOptions::new().append(true).create(true)).unwrap();
    writer.write_all(b"one").unwrap();
    let (reader, shown) = (task.open("log").unwrap(), task.metadata("log").unwrap().attributes());
    let first = changes.snapshot().unwrap();
    reader.read_exact_at(&mut [0; 3], 0).unwrap();
    task.set_times("log", SetTime::Keep, SetTime::To(Timestamp::new(5, 0))).unwrap();
    let second = changes.snapshot().unwrap();
    writer.write_all(b" two").unwrap();
    let mut read = [0; 7];
    reader.read_exact_at(&mut read, 0).unwrap();
    assert_eq!(&read, b"one two");
    drop((writer, reader, changes, task));

    let [first, second] = [first, second].map(|taken| Task::new(taken.fork()));
    assert_eq!(first.metadata("log").unwrap().attributes(), shown);
    assert_eq!((text(&second, "log"), second.metadata("log").unwrap().mtime()), ("one".into(), 5));
}

#[test]
fn one_that_is_taken_during_writes_has_each_whole_or_not_at_all() {
    let (changes, task) = fork_of("", Options::new());
    task.write("file", [0; 20_000]).unwrap();
    let file = task.open_with("file", OpenOptions::new().write(true)).unwrap();
    let mut kept = Vec::new();
    std::thread::scope(|scope| {
        let writer = scope
            .spawn(|| (0..20_000).for_each(|n| file.write_all_at(&[n as u8; 20_000], 0).unwrap()));
        while !writer.is_finished() && kept.len() < 2000 {
            let taken = changes.snapshot().unwrap();
            kept.push((Task::new(taken.fork()).read("file").unwrap(), taken));
        }
    });
    for (first, taken) in kept {
        assert!(
            first == [first[0]; 20_000] && Task::new(taken.fork()).read("file").unwrap() == first
        );
    }
}

#[test]
fn a_fork_of_one_has_the_limits_and_hidden_paths_and_none_of_the_files_that_were_only_open() {
    let (changes, task) = fork_of("secret", Options::new().max_bytes(100_000).hide("secret"));
    task.write("file", [1; 80_000]).unwrap();
    let full = changes.snapshot().unwrap();
    task.open_with("file", OpenOptions::new().write(true)).unwrap().write_all_at(b"x", 0).unwrap();
    let _open = task.open("file").unwrap();
    task.remove_file("file").unwrap();
    let emptied = changes.snapshot().unwrap();

    assert_eq!(Task::new(full.fork()).write("more", [1; 80_000]).unwrap_err(), Errno::ENOSPC);
    let larger = full.fork_with(Options::new().max_bytes(200_000)).unwrap();
    Task::new(larger).write("more", [1; 80_000]).unwrap();
    let fork = Task::new(emptied.fork());
    fork.write("more", [1; 80_000]).unwrap();
    assert_eq!(paths(&fork), "more");
    assert_eq!(full.fork_with(Options::new().hide("file")).unwrap_err(), Errno::EINVAL);
}

#[test]
fn a_diff_has_both_versions_and_works_across_fixtures_and_a_reset() {
    let (changes, task) = fork_of("dir/kept dir/edited gone/file", Options::new());
    let start = changes.snapshot().unwrap();
    task.write("dir/edited", "new").and_then(|()| task.write("dir/kept", "dir/kept")).unwrap();
    task.remove_dir_all("gone").and_then(|()| task.symlink("dir", "gone")).unwrap();
    let end = changes.snapshot().unwrap();
    changes.reset().unwrap();
    assert_eq!(between(&start, &end), "M dir/edited, D gone, A gone, D gone/file");
    assert_eq!(between(&start, &changes.snapshot().unwrap()), "");
    let edit = &start.diff(&end).unwrap()[0];
    let read = [edit.before(), edit.after()].map(|version| version.unwrap().read().unwrap());
    assert_eq!((edit.kind(), read), (ChangeKind::Changed, [b"dir/edited".into(), b"new".into()]));

    let other = fork_of("dir/kept dir/edited gone/other", Options::new()).0.snapshot().unwrap();
    assert_eq!(between(&start, &other), "D gone/file, A gone/other");
}

#[test]
fn only_a_fork_has_them() {
    assert_eq!(Overlay::over(Tmpfs::new()).changes().snapshot().unwrap_err(), Errno::EINVAL);
}

#[test]
fn a_write_after_one_keeps_the_reserved_space_and_earlier_versions_readable() {
    let (changes, task) = fork_of("", Options::new().max_bytes(200_000));
    let file = task.create_new("file").unwrap();
    file.allocate(lightfoot::Allocate::Extend, 0, 160_000).unwrap();
    let (blocks, listed) = (file.metadata().unwrap().blocks(), changes.diff().unwrap());
    drop(changes.snapshot().unwrap());
    file.write_all_at(b"x", 0).unwrap();
    assert_eq!(task.write("other", [1; 100_000]).unwrap_err(), Errno::ENOSPC);
    task.filesystem("/").unwrap().invalidate_all();
    assert_eq!(file.metadata().unwrap().blocks(), blocks);
    assert_eq!(listed[0].after().unwrap().read().unwrap()[0], b'x');
}
