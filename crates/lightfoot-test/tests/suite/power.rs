//! Power cuts, against the model in `docs/power-cuts.md`.

use std::collections::BTreeSet;
use std::io::Write;

use lightfoot::{Errno, FileFlags, OpenFlags, OpenOptions, Permissions, Task};
use lightfoot_std::fs;
use lightfoot_test::{Disk, Recorder, Tree, tree};
use test_support::{RandomCalls, Snapshot};

/// A disk on which `tree` is synced.
fn disk(tree: Tree) -> (Task, Recorder) {
    let disk = Disk::new();
    let (recorder, task) = (disk.recorder(), Task::new(disk));
    tree.write_to(&task, "/").unwrap();
    recorder.sync();
    (task, recorder)
}

/// All that `look` can find after a cut now.
fn outcomes<T: Ord>(recorder: &Recorder, look: impl Fn(&Task) -> T) -> Vec<T> {
    let all = (0..300).map(|seed| look(recorder.cut(recorder.steps(), seed).unwrap().task()));
    BTreeSet::from_iter(all).into_iter().collect()
}

fn text(task: &Task, path: &str) -> String {
    task.read(path).map_or("-".into(), |bytes| bytes.escape_ascii().to_string())
}

fn texts(recorder: &Recorder, paths: &[&str]) -> Vec<String> {
    outcomes(recorder, |task| Vec::from_iter(paths.iter().map(|path| text(task, path))).join(" "))
}

fn sync(task: &Task, path: &str) {
    task.open(path).unwrap().sync_all().unwrap();
}

fn replace_by_rename(syncs_file: bool, syncs_dir: bool) -> Result<(), String> {
    let (task, recorder) = disk(tree! { "app/settings": "old" });
    let (start, _entered) = (recorder.steps(), lightfoot_std::enter(&task));
    let mut file = fs::File::create("app/new").unwrap();
    file.write_all(b"new").unwrap();
    syncs_file.then(|| file.sync_all().unwrap());
    fs::rename("app/new", "app/settings").unwrap();
    syncs_dir.then(|| fs::File::open("app").unwrap().sync_all().unwrap());
    let done = recorder.steps();
    let tried =
        recorder.try_each_step(start.., |crash| match &text(crash.task(), "app/settings")[..] {
            "new" => Ok(()),
            "old" if crash.step() < done => Ok(()),
            found => Err(format!("found {found:?}").into()),
        });
    tried.map_err(|failure| failure.to_string())
}

#[test]
fn replacing_a_file_by_rename_needs_both_of_its_syncs() {
    assert_eq!(replace_by_rename(true, true), Ok(()));
    let empty = r#"found ""
the power was cut after step 7, with seed 2
  last: step 7, renaming "/app/new" to "/app/settings"
  lost: step 6, writing 3 bytes at 0 in "/app/new""#;
    assert_eq!(replace_by_rename(false, true).unwrap_err(), empty);
    let old = r#"found "old"
the power was cut after step 8, with seed 0
  last: step 8, renaming "/app/new" to "/app/settings"
  lost: step 5, adding the name "/app/new"
  lost: step 8, renaming "/app/new" to "/app/settings""#;
    assert_eq!(replace_by_rename(true, false).unwrap_err(), old);
}

#[test]
fn a_name_is_durable_only_when_each_directory_on_its_way_is_synced() {
    let (task, recorder) = disk(tree! {});
    tree! { "dir/file": "data" }.write_to(&task, "/").unwrap();
    for path in ["dir/file", "dir"] {
        sync(&task, path);
        assert_eq!(texts(&recorder, &["dir/file"]), ["-", "data"]);
    }
    sync(&task, "/");
    assert_eq!(texts(&recorder, &["dir/file"]), ["data"]);
}

#[test]
fn a_write_is_torn_between_sectors_and_never_within_one() {
    let (task, recorder) = disk(tree! { "file": ([b'o'; 1536]) });
    let file = task.open_with("file", OpenOptions::new().write(true)).unwrap();
    file.write_all_at(&[b'n'; 1024], 256).unwrap();
    let found = outcomes(&recorder, |task| task.read("file").unwrap());
    assert_eq!(found.len(), 8);
    for data in found {
        for part in [0..256, 256..512, 512..1024, 1024..1280, 1280..1536] {
            assert!(data[part.clone()].iter().all(|&byte| byte == data[part.start]));
        }
    }
}

#[test]
fn appends_may_leave_zeros_and_a_truncation_precedes_the_data_after_it() {
    let (task, recorder) = disk(tree! { "log": "a", "file": "older" });
    let log = task.open_with("log", OpenOptions::new().append(true)).unwrap();
    (&log).write_all(b"b").and_then(|()| (&log).write_all(b"c")).unwrap();
    assert_eq!(texts(&recorder, &["log"]), ["a", "a\\x00", "a\\x00\\x00", "ab", "ab\\x00", "abc"]);
    task.write("file", "x").unwrap();
    assert_eq!(texts(&recorder, &["file"]), ["", "\\x00", "older", "x"]);
}

#[test]
fn fdatasync_leaves_the_mode_and_a_synchronous_write_leaves_nothing() {
    let (task, recorder) = disk(tree! { "file": "" });
    let modes = || {
        outcomes(&recorder, |task| {
            (text(task, "file"), task.metadata("file").unwrap().mode() & 0o777)
        })
    };
    task.set_permissions("file", Permissions::from_mode(0o600)).unwrap();
    task.write("file", "a").and_then(|()| task.open("file")?.sync_data()).unwrap();
    assert_eq!(modes(), [("a".into(), 0o600), ("a".into(), 0o644)]);
    let flags = OpenOptions::from_flags(OpenFlags::WRONLY | OpenFlags::SYNC);
    task.open_with("file", &flags).unwrap().write_next(b"b").unwrap();
    assert_eq!(modes(), [("b".into(), 0o600)]);
}

#[test]
fn a_file_that_is_moved_is_always_in_one_place() {
    let (task, recorder) = disk(tree! { "a/file": "x", "b": {} });
    task.create_dir_all("b/new/deep").unwrap();
    task.rename("a/file", "b/new/deep/file").unwrap();
    task.remove_dir("a").unwrap();
    task.rename("b/new/deep/file", "file").unwrap();
    assert_eq!(
        texts(&recorder, &["a/file", "b/new/deep/file", "file"]),
        ["- - x", "- x -", "x - -"]
    );
}

#[test]
fn directories_that_change_places_never_end_up_in_each_other() {
    let (task, recorder) = disk(tree! { "x/a/b/c/file": "x", "y": {} });
    task.rename("x/a/b", "y/b").and_then(|()| task.rename("x/a", "y/b/c/a")).unwrap();
    assert_eq!(texts(&recorder, &["x/a/b/c/file", "y/b/c/file"]), ["- x", "x -"]);
}

#[test]
fn the_power_can_be_cut_again_during_a_recovery() {
    let (_task, recorder) = disk(tree! { "journal": "x" });
    let crash = recorder.cut(recorder.steps(), 0).unwrap();
    let expected = tree! { "journal": "x" };
    let check = |again: &lightfoot_test::Crash| {
        Tree::read(again.task(), "/")?.diff(&expected).map_or(Ok(()), |diff| Err(diff.into()))
    };
    crash.recorder().try_each_step(.., check).unwrap();
    crash.task().remove_file("journal").unwrap();
    assert_eq!(texts(crash.recorder(), &["journal"]), ["-", "x"]);
}

#[test]
fn a_check_that_panics_or_has_no_step_is_a_failure() {
    let (_task, recorder) = disk(tree! { "file": "x" });
    let failure = recorder.try_each_step(.., |crash| {
        Tree::new().assert_is_at(crash.task(), "/");
        Ok(())
    });
    let failure = failure.unwrap_err();
    assert!(failure.to_string().contains("+ \"file\": 0 bytes"), "{failure}");
    assert_eq!(failure.crash().map(|crash| (crash.step(), crash.seed())), Some((1, 1)));
    assert!(recorder.try_each_step(100.., |_| Ok(())).is_err());
    assert_eq!(recorder.cut(100, 0).unwrap_err(), Errno::EINVAL);
}

#[test]
fn after_random_calls_a_cut_repeats_and_keeps_all_that_was_synced_or_chosen() {
    let rounds = std::env::var("LIGHTFOOT_STRESS").map_or(1, |factor| factor.parse().unwrap());
    for seed in 0..30 * rounds {
        let (task, recorder) = disk(tree! {});
        let mut calls =
            RandomCalls::new(seed, 20_000).restricting(FileFlags::NODUMP | FileFlags::APPEND);
        let cut = |step, seed| Snapshot::of(recorder.cut(step, seed).unwrap().task(), "/");
        for round in 0..4 {
            let (synced, before) = (recorder.sync(), Snapshot::of(&task, "/"));
            (0..100).for_each(|_| drop(calls.make(&task)));
            let (now, context) = (recorder.steps(), format!("seed {seed}, round {round}"));
            cut(synced, 4 + seed).assert_equals(&before, &context);
            cut(now, 0).assert_equals(&before, &context);
            cut(now, 1).assert_equals(&Snapshot::of(&task, "/"), &context);
            (2..8).for_each(|choice| {
                cut(now, seed + choice).assert_equals(&cut(now, seed + choice), &context)
            });
        }
    }
}

#[test]
fn a_crash_has_the_disk_s_rules_for_names_and_its_limits() {
    let disk = Disk::on(lightfoot::Tmpfs::new().casefold().windows_names().max_bytes(64 << 10));
    let (recorder, task) = (disk.recorder(), Task::new(disk));
    task.write("name", "old").unwrap();
    let start = recorder.sync();
    task.rename("name", "Name").and_then(|()| task.remove_file("name")).unwrap();
    task.write("NAME", "new").unwrap();
    let check = recorder.try_each_step(start.., |crash| {
        assert!(crash.task().read_dir("/")?.count() <= 1);
        assert_eq!(crash.task().exists("name")?, crash.task().exists("NAME")?);
        assert_eq!(crash.task().write("nul", "").unwrap_err(), lightfoot::Errno::EINVAL);
        assert_eq!(crash.task().write("big", [1; 100_000]).unwrap_err(), lightfoot::Errno::ENOSPC);
        Ok(())
    });
    check.unwrap();
    assert!(recorder.try_each_step(.., |_| Ok(())).is_err());
}
