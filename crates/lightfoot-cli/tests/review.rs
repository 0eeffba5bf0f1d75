//! `--mount type=overlay`, `lightfoot diff`, `apply` and `discard`, as a user runs them.

mod shell;

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use lightfoot::overlay::Options;
use lightfoot::{AclKind, FileFlags, Task};
use shell::Shell;
use test_support::{RandomCalls, Snapshot, random_tree, rounds};

const OVERLAY: &str = "--mount type=overlay,src=tree,dst=/,upper=changes,hide=.env,hide=*.key";

fn checkout(script: &str) -> Shell {
    let shell = Shell::new();
    shell.host().create_dir_all("tree/dir").unwrap();
    for path in ["edited", "gone", "dir/file", ".env", "dir/id.key"] {
        shell.host().write(format!("tree/{path}"), "old\n").unwrap();
    }
    shell.host().write("calls", script).unwrap();
    shell.succeed(&format!("script {OVERLAY} calls"));
    shell
}

const CHANGES: &str = r#"
    ls / => [dir edited gone]
    open f .env WRONLY|CREAT 644 => EACCES
    open f edited WRONLY|APPEND
    write f "new\x0a"
    unlink gone
    rename dir moved
    mkdir empty 755
    mkdir full 755
    symlink x "full/a -> \xff"
"#;

#[test]
fn changes_are_listed_applied_and_gone() {
    let shell = checkout(CHANGES);
    assert_eq!(
        shell.succeed("diff --upper changes"),
        "M  edited\nA  empty/\nA  \"full/a -> \\377\"\nD  gone\nR  dir/ -> moved/\n"
    );
    let json = shell.succeed("diff --upper changes --json");
    let lines: Vec<serde_json::Value> =
        json.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines[3]["path_bytes"][10], 255);
    let renamed = serde_json::json!({"change": "renamed", "from": "dir", "path": "moved", "type": "directory", "modified": false});
    assert_eq!(lines[5], renamed);
    assert!(
        shell
            .succeed("diff --upper changes --patch")
            .contains("--- a/edited\n+++ b/edited\n@@ -1 +1,2 @@\n old\n+new\n")
    );

    shell.fail("apply --upper changes gone", 0, "Applied changes to 1 path in");
    shell.fail("apply --upper changes /elsewhere", 2, "is not in");
    assert_eq!(shell.host().read("tree/edited").unwrap(), b"old\n");
    shell.succeed("apply --upper changes");
    assert_eq!(shell.succeed("diff --upper changes"), "");
    assert_eq!(
        shell.succeed("ls --mount type=host,src=tree,dst=/"),
        ".env\ndir\nedited\nempty\nfull\nmoved\n"
    );
    assert_eq!(shell.succeed("apply --upper changes"), "There was nothing to apply.\n");
}

#[test]
fn a_conflict_stops_everything_until_it_is_forced() {
    let shell = checkout(CHANGES);
    shell.host().write("tree/edited", "the user's").unwrap();
    shell.fail("apply --upper changes", 1, "conflict: edited has changed");
    assert!(shell.host().exists("tree/gone").unwrap());
    shell.fail("apply --upper changes --force", 0, "tree/lightfoot-saved-1");
    assert_eq!(shell.host().read("tree/lightfoot-saved-1/edited").unwrap(), b"the user's");
}

#[test]
fn discard_removes_only_a_directory_of_changes() {
    let shell = checkout(CHANGES);
    let before = Snapshot::of(&shell.host(), "tree");
    shell.fail("discard --upper tree", 2, "not a directory of lightfoot's changes");
    shell.succeed("discard --upper changes");
    shell.fail("diff --upper changes", 2, "No such file");
    Snapshot::of(&shell.host(), "tree").assert_equals(&before, "the tree");
    shell.fail("put --mount type=overlay,src=tree,dst=/,size=1K calls /", 2, "No space left");
}

#[test]
fn what_was_synced_is_there_after_a_kill() {
    let shell = checkout("");
    let mut command = shell.command(&format!("script {OVERLAY} -"));
    let mut running = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    running
        .stdin
        .as_mut()
        .unwrap()
        .write_all(b"open f edited WRONLY|APPEND\nwrite f more\nrename edited new\n")
        .unwrap();
    BufReader::new(running.stdout.as_mut().unwrap()).lines().nth(2).unwrap().unwrap();
    assert_eq!(shell.succeed("diff --upper changes"), "RM edited -> new\n");
    shell.fail("apply --upper changes", 2, "is in use");
    running.kill().and_then(|()| running.wait()).unwrap();
    assert_eq!(shell.succeed(&format!("cat {OVERLAY} new")), "old\nmore");
}

#[test]
#[ignore = "needs git"]
fn git_apply_takes_the_patch_and_gets_the_overlay_s_files() {
    for seed in 0..rounds(30) {
        let shell = Shell::new();
        let (tree, mut calls) = (shell.path("tree"), RandomCalls::new(!seed, 20_000));
        shell.host().create_dir("tree").unwrap();
        let lower = shell.host().spawn().root("tree").start().unwrap();
        random_tree(&lower, seed);
        let texts = ["", "a", "a\n", "a\r\nb\rc\n\n", "--- a\n\\ b", "é \n\x1b[2J\n"];
        lower.write("/a text", texts[seed as usize % 6]).unwrap();
        // Git has neither sockets nor empty directories, and would find them in its way.
        for (path, object) in Snapshot::of(&lower, "/").0.iter().rev() {
            let _ = if object.mode >> 12 == 0o14 {
                lower.remove_file(path)
            } else {
                lower.remove_dir(path)
            };
        }
        let over = Task::new(Options::new().upper(shell.path("changes")).over_host(&tree).unwrap());
        (0..60).for_each(|_| drop(calls.make(&over)));
        over.write("a text", texts[seed as usize / 6 % 6])
            .and_then(|()| over.write("\"new\"\n\t", "x"))
            .unwrap();

        let patch = shell.command("diff --upper changes --patch").output().unwrap();
        assert!(patch.status.success() && !patch.stdout.contains(&0x1b));
        shell.host().write("patch", patch.stdout).unwrap();
        let expected = as_for_git(Snapshot::of(&over, "/"));
        let git =
            Command::new("git").args(["apply", "../patch"]).current_dir(&tree).output().unwrap();
        assert!(git.status.success(), "seed {seed}: {}", git.stderr.escape_ascii());
        as_for_git(Snapshot::of(&shell.host(), "tree")).assert_equals(&expected, seed);
    }
}

fn as_for_git(mut tree: Snapshot) -> Snapshot {
    tree.0.retain(|_, object| matches!(object.mode >> 12, 0o10 | 0o12));
    tree.masked(|object| {
        object.mode &= 0o170100;
        (object.owner, object.xattrs, object.first_name) = Default::default();
    })
}

#[test]
fn a_change_to_an_acl_or_the_flags_is_named() {
    let shell = checkout("");
    let over = Task::new(
        Options::new().upper(shell.path("changes")).over_host(shell.path("tree")).unwrap(),
    );
    over.set_acl("edited", AclKind::Access, Some(&"u::rw,u:4000:r,g::r,o::r".parse().unwrap()))
        .unwrap();
    over.write("edited", "new").and_then(|()| over.create_dir_all("sealed/dir")).unwrap();
    over.set_file_flags("edited", FileFlags::NODUMP).unwrap();
    over.set_file_flags("sealed", FileFlags::IMMUTABLE).unwrap();
    drop(over);
    assert_eq!(
        shell.succeed("diff --upper changes"),
        "M  edited (ACL, no-dump)\nA  sealed/ (immutable)\nA  sealed/dir/\n"
    );
    let json = shell.succeed("diff --upper changes --json edited");
    let line: serde_json::Value = serde_json::from_str(&json).unwrap();
    assert_eq!((&line["changes_acl"], &line["flags"]), (&true.into(), &["no-dump"].into()));
}

#[test]
fn the_sample_of_a_history_is_listed_and_gone_through() {
    let (shell, sample) =
        (Shell::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sample-history/."));
    assert!(
        Command::new("cp").arg("-r").arg(sample).arg(shell.path("")).status().unwrap().success()
    );
    assert!(
        lightfoot::overlay::ChangeSet::follow(shell.path("changes"), shell.path("tree"), true)
            .unwrap()
    );
    let run = |line: &str| shell.succeed(&format!("{line} --changes-dir changes"));
    let log = run("log");
    for entry in ["undo of 4", "run touch undone (1 added: undone) [undone]", "checkpoint marked"] {
        assert!(log.contains(entry), "{log}");
    }
    run("redo");
    assert!(run("diff").contains("A  undone") && run("diff --patch").contains("+second"));
    run("restore 2");
    assert!(!run("diff").contains("added") && run("diff --patch").contains("+first"));
}
