//! Against GNU tar and bsdtar, on a real directory.
#![cfg(target_os = "linux")]

use std::process::Command;

use lightfoot::{Cache, Host, Task};
use tempfile::TempDir;
use test_support::Snapshot;

use crate::{awkward, packed, unpacked};

fn host(dir: &TempDir) -> Task {
    Task::new(Host::open(dir).unwrap().cache(Cache::Never))
}

fn real_tree() -> (TempDir, Task) {
    let dir = tempfile::tempdir().unwrap();
    let task = host(&dir);
    awkward(&task, 10 << 20).unwrap();
    (dir, task)
}

/// Runs `line` in `dir`, with `input` as the file `$ARCHIVE`. Returns its output.
fn run(dir: &TempDir, line: &str, input: &[u8]) -> Vec<u8> {
    let archive = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&archive, input).unwrap();
    let mut command = Command::new("sh");
    command
        .args(["-c", line])
        .current_dir(dir)
        .env("ARCHIVE", archive.path())
        .env("LC_ALL", "C.UTF-8");
    let output = command.output().unwrap();
    let [out, err] = [&output.stdout, &output.stderr]
        .map(|text| String::from_utf8_lossy(&text[..text.len().min(2000)]));
    assert!(output.status.success() && err.is_empty(), "{line}: {err}{out}");
    output.stdout
}

#[track_caller]
fn assert_same(copy: &Task, original: &Task, has_attributes: bool, context: &str) {
    let [found, expected] = [copy, original].map(|task| {
        Snapshot::of(task, "/").masked(|object| object.xattrs.retain(|_, _| has_attributes))
    });
    found.assert_equals(&expected, context);
    let [found, expected] = [copy, original].map(|task| {
        let ([holes, device], time) = (
            ["holes", "device"].map(|path| task.metadata(path).unwrap()),
            task.metadata("new\nline").unwrap(),
        );
        (
            holes.blocks() < 1000,
            device.rdev(),
            time.mtime(),
            has_attributes.then_some(time.mtime_nsec()),
        )
    });
    assert_eq!(found, expected, "{context}");
}

#[test]
#[ignore = "needs root, GNU tar and bsdtar"]
fn their_archives_come_back_the_same() {
    let (dir, task) = real_tree();
    task.set_xattr("shared", "user.é b", "x", lightfoot::XattrMode::Set).unwrap();
    let pax = "tar --format=posix --sparse --xattrs --acls --numeric-owner";
    for (program, has_attributes) in [
        ("tar --format=gnu --sparse".into(), false),
        ("tar --format=oldgnu --sparse --label=volume".into(), false),
        (format!("{pax} --sparse-version=0.0"), true),
        (format!("{pax} --sparse-version=0.1"), true),
        (format!("{pax} --xattrs-include='*' --pax-option=comment=global"), true),
        ("bsdtar --format=pax".into(), true),
    ] {
        let archive = run(&dir, &format!("{program} -cf - ."), b"");
        assert_same(&unpacked(&archive), &task, has_attributes, &program);
    }
}

#[test]
#[ignore = "needs root, GNU tar and bsdtar"]
fn they_find_no_difference_in_ours_and_unpack_it_the_same() {
    let (dir, task) = real_tree();
    let archive = packed(&task, "/");
    assert_eq!(run(&dir, "tar --compare -f $ARCHIVE", &archive), b"");
    for program in ["tar --xattrs --acls", "bsdtar"] {
        let copy = tempfile::tempdir().unwrap();
        run(&copy, &format!("{program} -xpf $ARCHIVE"), &archive);
        // bsdtar reads its own escapes only under another key.
        let copy = host(&copy);
        if program == "bsdtar" {
            let value = copy.get_xattr("link", "user.a%3Db").unwrap();
            copy.set_xattr("link", "user.a=b", value, lightfoot::XattrMode::Set).unwrap();
            copy.remove_xattr("link", "user.a%3Db").unwrap();
        }
        assert_same(&copy, &task, true, program);
    }
}
