//! Commands that run in sessions. Each session mounts in a namespace of its own.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::thread;

use lightfoot_sandbox::{
    ApplyOptions, ConflictKind, ErrorKind, Group, ReviewOptions, RunOptions, Sandbox, Session,
    UndoOptions, Warning,
};

use crate::{Project, applied, conflicts, listed};

/// A shell script that uses none of the user's git configuration.
fn sh(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-ec", script]).stdin(Stdio::null());
    command.env("GIT_CONFIG_GLOBAL", "/dev/null").env("EMAIL", "a@example.org");
    command.env("GIT_AUTHOR_NAME", "Someone").env("GIT_COMMITTER_NAME", "Someone");
    command
}

#[track_caller]
fn run(sandbox: &Sandbox, script: &str) {
    assert!(sandbox.run(sh(script), &RunOptions::new()).unwrap().success(), "{script}");
}

#[track_caller]
fn output(session: &Session, mut command: Command) -> String {
    command.stdout(Stdio::piped());
    let done = session.spawn(command).unwrap().wait_with_output().unwrap();
    assert!(done.status.success());
    String::from_utf8(done.stdout).unwrap()
}

#[test]
#[ignore = "needs FUSE"]
fn a_session_s_commands_share_their_changes_and_the_caller_sees_the_real_tree() {
    let project = Project::new(&[("f", "old\n"), (".env", "key")]);
    let sandbox = project.sandbox();
    let session = sandbox.start(&RunOptions::new().hide(".env").hide("../state")).unwrap();
    assert_eq!(session.warnings(), [Warning::NotHidden("../state".into())]);
    assert_eq!(output(&session, sh("ls -A; echo new >f; mkdir made")), "f\n");
    let mut inside = sh("cat ../f; touch g");
    inside.current_dir("made");
    assert_eq!(output(&session, inside), "new\n");

    assert_eq!(
        (project.read("f").unwrap(), Session::id_at(project.tree())),
        ("old\n".into(), None)
    );
    assert_eq!(listed(&sandbox), "M  f\nA  made/g\n");
    assert_eq!(sandbox.start(&RunOptions::new()).unwrap_err().kind(), ErrorKind::Busy);
    let finished = session.finish().unwrap();
    assert!(!finished.has_left_processes);
    assert_eq!(applied(&sandbox, ApplyOptions::new()).names, 3);
    assert_eq!(finished.summary.unwrap().to_string(), "M  f\nA  made/g\n");
}

#[test]
#[ignore = "needs FUSE"]
fn threads_run_and_apply_at_once() {
    let work = || {
        let project = Project::new(&[("log", "")]);
        let sandbox = project.sandbox();
        for _ in 0..5 {
            run(&sandbox, "printf x >>log");
            assert_eq!(applied(&sandbox, ApplyOptions::new()).names, 1);
        }
        assert_eq!(project.read("log").unwrap(), "xxxxx");
    };
    thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(work))));
}

#[test]
#[ignore = "needs FUSE"]
fn a_command_outlives_the_thread_that_started_it_but_not_the_session() {
    let project = Project::new(&[]);
    let session = project.sandbox().start(&RunOptions::new()).unwrap();
    let spawn = |script| thread::scope(|scope| scope.spawn(|| session.spawn(sh(script))).join());
    assert!(spawn("sleep 0.3").unwrap().unwrap().wait().unwrap().success());

    let mut left = spawn("exec sleep 60").unwrap().unwrap();
    assert!(session.finish().unwrap().has_left_processes);
    assert_eq!(left.wait().unwrap().signal(), Some(1));
}

#[test]
#[ignore = "needs FUSE"]
fn a_session_changes_nothing_process_wide() {
    let state = || {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let mask = |line: &str| u64::from_str_radix(line.split('\t').nth(1).unwrap(), 16).unwrap();
        let lines =
            status.lines().filter(|line| line.starts_with("SigIgn") || line.starts_with("SigCgt"));
        // The C library has handlers of its own for signals 32 and 33.
        let signals: Vec<_> = lines.map(|line| mask(line) & 0x7fff_ffff).collect();
        let links = ["cwd", "ns/mnt", "ns/user"]
            .map(|name| fs::read_link(format!("/proc/self/{name}")).ok());
        (signals, links, fs::read_to_string("/proc/self/limits").unwrap())
    };
    let (project, before) = (Project::new(&[]), state());
    let session = project.sandbox().start(&RunOptions::new()).unwrap();
    output(&session, sh("touch f"));
    assert_eq!(state(), before);
    // Dropping the session saves its changes too.
    drop(session);
    assert_eq!(applied(&project.sandbox(), ApplyOptions::new()).names, 1);
}

#[test]
#[ignore = "needs FUSE"]
fn a_real_file_on_standard_input_can_be_read_but_not_written() {
    let project = Project::new(&[("f", "old")]);
    let session = project.sandbox().start(&RunOptions::new()).unwrap();
    let mut command = sh("cat; echo new >/proc/self/fd/0");
    command.stdin(File::open(project.tree().join("f")).unwrap());
    assert_eq!(output(&session, command), "old");
    assert!(session.finish().unwrap().summary.is_none());
    assert_eq!(project.read("f").unwrap(), "old");
}

#[test]
#[ignore = "needs FUSE"]
fn failures_to_start_a_command_are_told_apart() {
    let project = Project::new(&[("plain", "")]);
    let session = project.sandbox().start(&RunOptions::new()).unwrap();
    let kind = |command| session.spawn(command).unwrap_err().kind();
    assert_eq!(kind(Command::new("./missing")), ErrorKind::CommandNotFound);
    assert_eq!(kind(Command::new("./plain")), ErrorKind::CommandNotExecutable);
    let mut nowhere = sh("true");
    nowhere.current_dir("missing");
    assert_eq!(kind(nowhere), ErrorKind::Other);
    assert!(!session.finish().unwrap().has_left_processes);
}

#[test]
#[ignore = "needs FUSE and git"]
fn refs_are_merged_and_a_repository_is_not_removed_by_accident() {
    let project = Project::new(&[("f", "")]);
    let real = |script: &str| {
        let done = sh(script).current_dir(project.tree()).output().unwrap();
        assert!(done.status.success(), "{done:?}");
        String::from_utf8(done.stdout).unwrap()
    };
    real("git init -q -b main; git add f; git commit -qm first");
    let sandbox = project.sandbox();
    run(&sandbox, "git commit -q --allow-empty -m theirs");
    real("git commit -q --allow-empty -m mine");

    let review = sandbox.review(&ReviewOptions::new()).unwrap();
    assert!(
        review.entries().all(|entry| entry.group() == Group::Git && entry.conflict().is_none())
    );
    assert!(review.refs()[0].path.ends_with("refs/lightfoot/main"));
    assert!(matches!(
        applied(&sandbox, ApplyOptions::new()).warnings[..],
        [Warning::RefDiverged(_)]
    ));
    let subjects = "git for-each-ref --format='%(subject)'";
    assert_eq!(real(subjects), "mine\ntheirs\n");
    sandbox.undo(&UndoOptions::new()).unwrap();
    assert_eq!(real(subjects), "mine\n");

    sandbox.discard().unwrap();
    run(&sandbox, "rm -r .git");
    assert_eq!(conflicts(&sandbox, ApplyOptions::new()), [ConflictKind::RepositoryRemoved]);
}
