//! Commands that run in sessions. Each session mounts in a namespace of its own.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::thread;

use lightfoot_sandbox::{
    ApplyOptions, ConflictKind, DiscardOptions, ErrorKind, Group, ReviewOptions, RunOptions,
    Sandbox, Session, UndoApplyOptions, Warning,
};
use rustix::process::{Pid, WaitOptions, waitpid};

use crate::{Project, applied, conflicts, listed};

/// A shell script that uses none of the user's git configuration.
pub fn sh(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-ec", script]).stdin(Stdio::null());
    command.env("GIT_CONFIG_GLOBAL", "/dev/null").env("EMAIL", "a@example.org");
    command.env("GIT_AUTHOR_NAME", "Someone").env("GIT_COMMITTER_NAME", "Someone");
    command
}

#[track_caller]
pub fn run(sandbox: &Sandbox, script: &str) {
    assert!(sandbox.run(sh(script), &RunOptions::new()).unwrap().status.success(), "{script}");
}

/// Starts a script, and waits for the empty line by which it says that its traps are set.
fn started(session: &Session, script: &str) -> Child {
    let mut command = sh(script);
    command.stdout(Stdio::piped());
    let mut child = session.spawn(command).unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    child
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
    assert!(matches!(session.warnings(), [Warning::NotHidden { path, .. }] if path == "../state"));
    assert_eq!(output(&session, sh("ls -A; echo new >f; mkdir made")), "f\n");
    let mut inside = sh("cat ../f; touch g");
    inside.current_dir("made");
    assert_eq!(output(&session, inside), "new\n");

    assert_eq!(project.read("f").unwrap(), "old\n");
    assert_eq!(listed(&sandbox), "M  f\nA  made/g\n");
    assert_eq!(sandbox.start(&RunOptions::new().hide("f")).unwrap_err().kind(), ErrorKind::Busy);
    let second = sandbox.start(&RunOptions::new()).unwrap();
    assert_eq!(output(&second, sh("ls -A; cat f")), "f\nmade\nnew\n");
    assert!(second.has_joined() && second.finish().unwrap().is_still_served);
    let finished = session.finish().unwrap();
    assert!(!finished.has_left_processes);
    assert_eq!(applied(&sandbox, ApplyOptions::new()).path_count, 3);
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
            assert_eq!(applied(&sandbox, ApplyOptions::new()).path_count, 1);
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
    let mut stubborn = started(&session, "trap '' HUP; echo; exec sleep 60");
    assert!(session.finish().unwrap().has_left_processes);
    assert_eq!(left.wait().unwrap().signal(), Some(1));
    stubborn.kill().and_then(|()| stubborn.wait()).unwrap();
}

#[test]
#[ignore = "needs FUSE"]
fn a_command_can_save_its_work_when_the_session_is_dropped() {
    let project = Project::new(&[]);
    let session = project.sandbox().start(&RunOptions::new()).unwrap();
    let script = "trap 'echo >saved; exit' HUP; echo; while :; do sleep 0.02; done";
    let mut command = started(&session, script);
    drop(session);
    assert!(command.wait().unwrap().success());
    assert_eq!(listed(&project.sandbox()), "A  saved\n");
}

#[test]
#[ignore = "needs FUSE"]
fn a_run_does_not_wait_for_a_reader_of_its_pipes() {
    let project = Project::new(&[]);
    let mut command = sh("cat; timeout 20 seq 100000; timeout 20 seq 100000 >&2");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    assert!(project.sandbox().run(command, &RunOptions::new()).unwrap().status.success());
}

#[test]
#[ignore = "needs FUSE"]
fn pwd_names_the_command_s_directory() {
    let project = Project::new(&[("sub/f", "")]);
    let sandbox = project.sandbox();
    let session = sandbox.start(&RunOptions::new()).unwrap();
    let pwd = |prepare: fn(&mut Command) -> &mut Command| {
        let mut command = Command::new("printenv");
        prepare(command.arg("PWD"));
        output(&session, command)
    };
    let tree = sandbox.tree().display();
    assert_eq!(pwd(|command| command), format!("{tree}\n"));
    assert_eq!(pwd(|command| command.current_dir("./sub")), format!("{tree}/sub\n"));
    assert_eq!(pwd(|command| command.env("PWD", "chosen")), "chosen\n");
}

#[test]
#[ignore = "needs FUSE"]
fn a_review_is_stale_after_a_run_an_apply_an_undo_or_a_discard() {
    let project = Project::new(&[("f", "old\n")]);
    let sandbox = project.sandbox();
    run(&sandbox, "echo one >f");
    let steps: [&dyn Fn(); 4] = [
        &|| run(&sandbox, "echo two >f"),
        &|| drop(applied(&sandbox, ApplyOptions::new())),
        &|| drop(sandbox.undo_apply(&UndoApplyOptions::new()).unwrap()),
        &|| drop(sandbox.discard(&DiscardOptions::new()).unwrap()),
    ];
    for step in steps {
        run(&sandbox, "echo more >>g");
        let review = sandbox.review(&ReviewOptions::new()).unwrap();
        applied(&sandbox, ApplyOptions::new().dry_run(true));
        review.write_patch(Vec::new()).unwrap();
        step();
        let error = review.write_patch(Vec::new()).unwrap_err();
        let error = error.downcast::<lightfoot_sandbox::Error>().unwrap();
        assert_eq!(error.kind(), ErrorKind::StaleReview);
    }
}

#[test]
#[ignore = "needs FUSE"]
fn a_run_returns_its_warnings() {
    let project = Project::new(&[]);
    let ran = project.sandbox().run(sh("exit 3"), &RunOptions::new().hide("../state")).unwrap();
    assert_eq!(ran.status.code(), Some(3));
    assert!(matches!(ran.warnings[..], [Warning::NotHidden { .. }]));
}

#[test]
#[ignore = "needs FUSE"]
#[expect(unsafe_code)]
fn a_session_is_refused_in_the_child_of_a_fork_and_goes_on_in_the_parent() {
    let project = Project::new(&[]);
    let session = project.sandbox().start(&RunOptions::new()).unwrap();
    // SAFETY: the child only allocates, which the C library allows after a fork, and ends in `_exit`.
    let pid = unsafe { libc::fork() };
    if pid == 0 {
        // SAFETY: `alarm` has no preconditions. Its signal ends a child that hangs.
        unsafe { libc::alarm(20) };
        let is_refused = |error: lightfoot_sandbox::Error| error.to_string().contains("fork");
        let are_refused = session.spawn(Command::new("true")).is_err_and(is_refused)
            && session.finish().is_err_and(is_refused);
        // SAFETY: `_exit` has no preconditions.
        unsafe { libc::_exit(i32::from(!are_refused)) }
    }
    assert!(pid > 0);
    let (_, status) = waitpid(Pid::from_raw(pid), WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(0));
    output(&session, sh("touch f"));
    assert_eq!(session.finish().unwrap().summary.unwrap().to_string(), "A  f\n");
}

#[test]
#[ignore = "needs FUSE"]
fn a_kept_sandbox_does_not_use_its_changes_on_a_new_directory_at_the_same_path() {
    let project = Project::new(&[]);
    let (sandbox, top) = (project.sandbox(), project.0.path());
    run(&sandbox, "touch added");
    fs::create_dir(top.join("far")).unwrap();
    fs::rename(project.tree(), top.join("far/old")).unwrap();
    fs::create_dir(project.tree()).unwrap();
    let errors = [
        sandbox.start(&RunOptions::new()).unwrap_err(),
        sandbox.review(&ReviewOptions::new()).unwrap_err(),
        sandbox.apply(&ApplyOptions::new()).unwrap_err(),
        sandbox.undo_apply(&UndoApplyOptions::new()).unwrap_err(),
        sandbox.discard(&DiscardOptions::new()).unwrap_err(),
    ];
    assert_eq!(errors.map(|error| error.kind()), [ErrorKind::TreeMissing; 5]);
    // A caller that has been warned may go on.
    let warned = project.sandbox();
    assert!(matches!(warned.warnings(), [Warning::OtherDirectory { .. }]));
    assert_eq!(listed(&warned), "A  added\n");

    // Beside the tree, the old directory is found, and its changes go with it.
    fs::rename(top.join("far/old"), top.join("old")).unwrap();
    assert_eq!(applied(&sandbox, ApplyOptions::new()).path_count, 0);
    let old = Sandbox::builder(top.join("old")).state_dir(top.join("state")).open().unwrap();
    assert_eq!((listed(&old), project.read("added")), ("A  added\n".into(), None));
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
    assert_eq!(applied(&project.sandbox(), ApplyOptions::new()).path_count, 1);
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
#[expect(unsafe_code)]
fn failures_to_start_a_command_are_told_apart() {
    let project = Project::new(&[("plain", "")]);
    let session = project.sandbox().start(&RunOptions::new()).unwrap();
    let kind = |command| session.spawn(command).unwrap_err().kind();
    assert_eq!(kind(Command::new("./missing")), ErrorKind::CommandNotFound);
    assert_eq!(kind(Command::new("./plain")), ErrorKind::CommandNotExecutable);
    let mut nowhere = sh("true");
    nowhere.current_dir("missing");
    assert_eq!(kind(nowhere), ErrorKind::Other);
    // To the parent, this looks like a fork that has failed.
    let mut unstarted = sh("true");
    // SAFETY: the hook only makes an error from an errno.
    unsafe { unstarted.pre_exec(|| Err(std::io::Error::from_raw_os_error(libc::EAGAIN))) };
    assert_eq!(kind(unstarted), ErrorKind::Other);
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
        [Warning::RefDiverged { .. }]
    ));
    let subjects = "git for-each-ref --format='%(subject)'";
    assert_eq!(real(subjects), "mine\ntheirs\n");
    sandbox.undo_apply(&UndoApplyOptions::new()).unwrap();
    assert_eq!(real(subjects), "mine\n");

    sandbox.discard(&DiscardOptions::new()).unwrap();
    run(&sandbox, "rm -r .git");
    assert_eq!(conflicts(&sandbox, ApplyOptions::new()), [ConflictKind::RepositoryRemoved]);
}
