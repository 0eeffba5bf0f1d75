//! `lightfoot bench` as a user runs it. Nothing here depends on how fast anything is.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use rustix::fs::{CWD, FileType, Mode, mknodat};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

const WORKLOADS: &str = "lstat lstat-same enoent realpath creat-existing open-same create-unlink \
    create-unlink-apart rename readdir readdir-shared pread append lstat-churn proc-stat proc-read ps \
    open-apart open-any open-one create create-apart unlink unlink-apart move flock lock-range pipe";

const ON_MOUNTS: &str = "mount-umount lstat-mounts lstat-many-mounts lstat-mounting sandbox";

const WITHOUT_THE_KERNEL: &str = "ufs-lstat ufs-realpath ufs-lookup ufs-scan overlay-lstat fork-lstat folded-lstat respelled-lstat fork fork-empty";

type Case = (String, String, u64);

fn bench(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lightfoot"));
    command.arg("bench").args(arguments.split_whitespace());
    command
}

fn succeed(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", text(&output.stderr));
    output
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

/// The cases in JSON output, each of which must appear once, with a rate.
fn measured(output: &Output) -> BTreeSet<Case> {
    let mut cases = BTreeSet::new();
    for line in text(&output.stdout).lines() {
        let json: serde_json::Value = serde_json::from_str(line).unwrap();
        let word = |key: &str| json[key].as_str().unwrap().to_owned();
        assert!(json["ops_per_sec"].as_f64().unwrap() > 0.0, "{line}");
        let case = (word("workload"), word("system"), json["threads"].as_u64().unwrap());
        assert!(cases.insert(case), "{line}");
    }
    cases
}

fn on_both_sides(workloads: &str, threads: &[u64]) -> BTreeSet<Case> {
    let mut cases = BTreeSet::new();
    for workload in workloads.split_whitespace() {
        for system in ["lightfoot", "kernel"] {
            cases.extend(threads.iter().map(|&count| (workload.into(), system.into(), count)));
        }
    }
    cases
}

/// A directory that the benchmark will use if `TMPDIR` names it.
fn scratch() -> TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}

fn is_empty(directory: &TempDir) -> bool {
    fs::read_dir(directory).unwrap().next().is_none()
}

/// Ten paths, with the root.
fn awkward_tree() -> TempDir {
    let tree = tempfile::tempdir().unwrap();
    let at = |name: &str| tree.path().join(name);
    fs::create_dir_all(at("dir/empty")).unwrap();
    fs::write(at("dir/file"), "text").unwrap();
    fs::hard_link(at("dir/file"), at("hard")).unwrap();
    fs::write(tree.path().join(OsStr::from_bytes(b"\xff\x1b[2J\n")), "").unwrap();
    symlink("loop", at("loop")).unwrap();
    symlink("nowhere/", at("dangling")).unwrap();
    symlink("..", at("dir/up")).unwrap();
    mknodat(CWD, at("fifo"), FileType::Fifo, Mode::RUSR, 0).unwrap();
    tree
}

fn change_times(path: &Path) -> BTreeSet<(PathBuf, i64, i64)> {
    let metadata = fs::symlink_metadata(path).unwrap();
    let mut times = BTreeSet::from([(path.to_owned(), metadata.ctime(), metadata.ctime_nsec())]);
    if metadata.is_dir() {
        times.extend(
            fs::read_dir(path).unwrap().flat_map(|entry| change_times(&entry.unwrap().path())),
        );
    }
    times
}

#[test]
fn with_no_workload_named_all_run_on_both_sides_and_leave_nothing_behind() {
    let scratch = scratch();
    let output = succeed(bench("--seconds 0.01 --json").env("TMPDIR", scratch.path()));
    let mut on_mounts = on_both_sides(ON_MOUNTS, &[1, 2]);
    if text(&output.stderr).contains("on mounts needs root") {
        assert!(std::env::var_os("LIGHTFOOT_PRIVILEGED").is_none(), "{}", text(&output.stderr));
        on_mounts.retain(|(_, system, _)| system == "lightfoot");
    }
    let mut alone = on_both_sides(WITHOUT_THE_KERNEL, &[1, 2]);
    alone.retain(|(_, system, _)| system == "lightfoot");
    let mut expected = &(&on_both_sides(WORKLOADS, &[1, 2]) | &on_mounts) | &alone;
    if !text(&output.stderr).contains("has no room") {
        expected.extend(on_both_sides("write-large", &[1]));
    }
    assert_eq!(measured(&output), expected);
    assert!(!output.stderr.contains(&0x1b), "progress was drawn on a pipe");
    assert!(is_empty(&scratch));
}

#[test]
fn repeated_workloads_and_thread_counts_are_measured_once() {
    let output = succeed(&mut bench("--seconds 0.01 --json --threads 33,1,33 rename rename"));
    assert_eq!(measured(&output), on_both_sides("rename", &[1, 33]));
}

#[test]
fn the_table_has_a_row_with_a_ratio_for_each_thread_count() {
    let output = succeed(&mut bench("--seconds 0.01 enoent"));
    let rows: Vec<_> = text(&output.stdout).lines().filter(|line| line.contains('×')).collect();
    let starts: Vec<_> = rows.iter().filter_map(|row| row.split_whitespace().next()).collect();
    assert_eq!(starts, ["enoent", "2"]);
}

#[test]
fn a_tree_is_checked_and_timed_alone_and_left_unchanged() {
    let tree = awkward_tree();
    let before = change_times(tree.path());
    let output = succeed(bench("--seconds 0.01 --json --tree").arg(tree.path()));
    assert_eq!(
        measured(&output),
        &on_both_sides("tree", &[1, 2])
            | &on_both_sides("tree-cold tree-read tree-read-cold", &[1])
    );
    assert!(text(&output.stderr).contains("agree on 10 paths"), "{}", text(&output.stderr));
    assert_eq!(change_times(tree.path()), before);
}

#[test]
fn a_tree_can_be_named_by_a_relative_symlink_and_beside_other_workloads() {
    let tree = awkward_tree();
    let mut command = bench("--seconds 0.01 --json --threads 1 --tree dir/up lstat");
    let output = succeed(command.current_dir(&tree));
    assert_eq!(
        measured(&output),
        on_both_sides("tree tree-cold tree-read tree-read-cold lstat", &[1])
    );
}

#[test]
fn unreadable_directories_in_a_tree_are_passed_over() {
    let tree = awkward_tree();
    let set_mode =
        |mode| fs::set_permissions(tree.path().join("dir"), Permissions::from_mode(mode));
    for mode in [0o000, 0o400] {
        set_mode(mode).unwrap();
        let is_enforced = fs::metadata(tree.path().join("dir/file")).is_err();
        let output = bench("--seconds 0.01 tree-cold --tree").arg(tree.path()).output().unwrap();
        set_mode(0o700).unwrap();
        assert!(output.status.success(), "{}", text(&output.stderr));
        assert_eq!(text(&output.stdout).contains("unreadable"), is_enforced);
    }
}

#[test]
fn a_tree_that_keeps_changing_is_not_a_disagreement() {
    let tree = awkward_tree();
    let stop = AtomicBool::new(false);
    let output = thread::scope(|scope| {
        scope.spawn(|| {
            for turn in (0..).take_while(|_| !stop.load(Relaxed)) {
                let file = tree.path().join(format!("dir/busy{}", turn % 7));
                fs::remove_file(&file).or_else(|_| fs::write(&file, vec![0; turn % 100])).unwrap();
            }
        });
        let output = bench("--seconds 0.01 --tree").arg(tree.path()).output();
        stop.store(true, Relaxed);
        output.unwrap()
    });
    assert!(output.status.success(), "{}", text(&output.stderr));
}

#[test]
fn a_tree_with_no_small_file_is_looked_up_but_not_read() {
    let tree = tempfile::tempdir().unwrap();
    fs::create_dir(tree.path().join("dir")).unwrap();
    let output = succeed(bench("--seconds 0.01 --json --threads 1 --tree").arg(tree.path()));
    assert_eq!(measured(&output), on_both_sides("tree tree-cold", &[1]));
    assert!(text(&output.stderr).contains("to read: 0."), "{}", text(&output.stderr));
}

#[test]
fn a_list_of_paths_is_checked_and_timed_alone() {
    let tree = awkward_tree();
    let list = format!(
        "\u{feff}{}\r\n\r\ndir/file\ndir/file\ndir/file/\ndir/up/hard\nloop\ndangling\nfifo\nno/such\n{}",
        tree.path().display(),
        "long".repeat(2000),
    );
    fs::write(tree.path().join("list"), list).unwrap();
    let output = succeed(bench("--json --paths list").current_dir(&tree));
    assert_eq!(measured(&output), on_both_sides("paths-cold", &[1]));
    for fact in ["agree on 10 paths", "on both sides: 5."] {
        assert!(text(&output.stderr).contains(fact), "{}", text(&output.stderr));
    }
}

#[test]
fn a_mistake_is_named() {
    let tree = awkward_tree();
    fs::write(tree.path().join("blank"), "\r\n\n").unwrap();
    fs::write(tree.path().join("binary"), "/\n/\0").unwrap();
    for (arguments, complaint) in [
        ("--tree absent", "\"absent\": No such file"),
        ("--tree hard", "not a directory"),
        ("--tree fifo", "not a directory"),
        ("--tree dir/empty", "is empty"),
        ("tree", "needs --tree"),
        ("--paths absent", "\"absent\": No such file"),
        ("--paths dir", "Is a directory"),
        ("--paths blank", "no paths"),
        ("--paths binary", "line 2"),
        ("paths-cold", "needs --paths"),
        ("--tree dir tree-hot", "peers"),
        ("stat", "create-unlink-apart"),
        ("--threads 0", "from 1 to 4096"),
        ("--threads -1", "from 1 to 4096"),
        ("--threads 1,,2", "from 1 to 4096"),
        ("--threads 1,99999999", "from 1 to 4096"),
        ("--seconds 0", "above 0"),
        ("--seconds -1", "above 0"),
        ("--seconds nan", "above 0"),
        ("--seconds 1e30", "at most"),
    ] {
        let output = bench(arguments).current_dir(&tree).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{arguments}");
        assert!(text(&output.stderr).contains(complaint), "{arguments}: {}", text(&output.stderr));
    }
}

#[test]
fn an_interrupted_run_removes_its_files() {
    for signal in [Signal::INT, Signal::TERM] {
        let scratch = scratch();
        let mut child = bench("--seconds 30 append").env("TMPDIR", scratch.path()).spawn().unwrap();
        while is_empty(&scratch) {
            assert_eq!(child.try_wait().unwrap(), None);
            thread::sleep(Duration::from_millis(5));
        }
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(signal.as_raw()));
        assert!(is_empty(&scratch));
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (_, writer) = std::io::pipe().unwrap();
    succeed(bench("--seconds 0.01 --threads 1 lstat").stdout(Stdio::from(writer)));
}
