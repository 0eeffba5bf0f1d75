//! The user's git at work in the real checkout, beside sessions, applies and undos.

use std::ops::ControlFlow;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use lightfoot_sandbox::{
    ApplyEvent, ApplyOptions, DiscardOptions, ErrorKind, RunOptions, Sandbox, UndoApplyOptions,
    Warning,
};

use crate::sessions::{run, sh};
use crate::{Project, applied, listed};

const COMMIT: &str = "echo theirs >f; git commit -qam theirs";
const INDEX_LOCK: &str = ".git/index.lock";

/// Whether `script` succeeds in the real tree.
fn real(project: &Project, script: &str) -> bool {
    sh(script).current_dir(project.tree()).output().unwrap().status.success()
}

fn checkout() -> Project {
    let project = Project::new(&[("f", "old\n"), ("g", "old\n")]);
    assert!(real(&project, "git init -q -b main; git add .; git commit -qm one; git branch old"));
    project
}

#[test]
#[ignore = "needs FUSE and git"]
fn a_lock_of_git_s_stops_an_apply_and_an_undo() {
    let project = checkout();
    let sandbox = project.sandbox();
    run(&sandbox, COMMIT);
    run(&sandbox, "git config a.b c; git branch -qD old; git rev-parse HEAD~ >.git/shallow");
    let refuses = |name: &str, call: &dyn Fn() -> lightfoot_sandbox::Error| {
        let (lock, before) = (format!(".git/{name}.lock"), project.read("f"));
        project.write(&lock, "");
        let error = call();
        assert_eq!((error.kind(), error.path()), (ErrorKind::GitLocked, Some(Path::new(&lock))));
        assert_eq!(project.read("f"), before);
        fs::remove_file(project.tree().join(lock)).unwrap();
    };
    for name in ["index", "HEAD", "packed-refs", "config", "shallow", "refs/heads/main"] {
        refuses(name, &|| sandbox.apply(&ApplyOptions::new().force(true)).unwrap_err());
    }
    applied(&sandbox, ApplyOptions::new());
    for name in ["index", "config", "shallow"] {
        refuses(name, &|| sandbox.undo_apply(&UndoApplyOptions::new().force(true)).unwrap_err());
    }
    assert_eq!(sandbox.undo_apply(&UndoApplyOptions::new()).unwrap().conflicts, []);
    assert!(real(&project, r#"test -z "$(git status -s; find .git -name '*.lock')""#));
}

#[test]
#[ignore = "needs FUSE and git"]
fn our_lock_is_no_conflict_where_the_command_has_removed_a_stale_one() {
    let project = checkout();
    let sandbox = project.sandbox();
    project.write(INDEX_LOCK, "");
    run(&sandbox, &format!("rm {INDEX_LOCK}; {COMMIT}"));
    fs::remove_file(project.tree().join(INDEX_LOCK)).unwrap();
    applied(&sandbox, ApplyOptions::new());
    assert_eq!(sandbox.undo_apply(&UndoApplyOptions::new()).unwrap().conflicts, []);
    assert!(!project.tree().join(INDEX_LOCK).exists());
}

#[test]
#[ignore = "needs FUSE and git"]
fn git_cannot_stage_while_an_apply_writes_and_what_it_staged_just_before_stays() {
    let project = checkout();
    let sandbox = project.sandbox();
    run(&sandbox, COMMIT);
    project.write("g", "mine\n");
    let outcome = sandbox.apply_with(&ApplyOptions::new(), |event| {
        assert!(!matches!(event, ApplyEvent::Writing { .. }) || real(&project, "git add g"));
        ControlFlow::Continue(())
    });
    assert!(outcome.is_err());
    assert!(real(&project, "git show :g | grep mine; git reset -q"));

    let outcome = sandbox.apply_with(&ApplyOptions::new(), |event| {
        assert!(!matches!(event, ApplyEvent::Progress { .. }) || !real(&project, "git add g"));
        ControlFlow::Continue(())
    });
    assert!(outcome.is_ok());
    assert!(real(&project, "git commit -qam mine; git show HEAD:f | grep theirs"));
}

#[test]
#[ignore = "needs FUSE and git"]
fn a_killed_apply_is_unfinished_and_its_lock_is_removed() {
    const VARIABLE: &str = "LIGHTFOOT_TEST_KILLED_APPLY";
    if let Some(top) = env::var_os(VARIABLE) {
        let top = Path::new(&top);
        let sandbox = Sandbox::builder(top.join("tree")).state_dir(top.join("state")).open();
        let _ = sandbox.unwrap().apply_with(&ApplyOptions::new(), |_| {
            if fs::read(top.join("tree/f")).unwrap() == b"theirs\n" {
                std::process::exit(9);
            }
            ControlFlow::Continue(())
        });
        return;
    }
    let remedies: [fn(&Sandbox); 4] = [
        |sandbox| drop(applied(sandbox, ApplyOptions::new())),
        |sandbox| drop(sandbox.undo_apply(&UndoApplyOptions::new()).unwrap()),
        |sandbox| drop(sandbox.discard(&DiscardOptions::new()).unwrap()),
        |sandbox| {
            let error = sandbox.start(&RunOptions::new()).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::UnfinishedApply);
            // A lock of git's own is never removed, and keeps a discard from the tree.
            fs::write(sandbox.tree().join(INDEX_LOCK), "").unwrap();
            let error = sandbox.discard(&DiscardOptions::new()).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::GitLocked);
            fs::remove_file(sandbox.tree().join(INDEX_LOCK)).unwrap();
            applied(sandbox, ApplyOptions::new());
        },
    ];
    for remedy in remedies {
        let project = checkout();
        run(&project.sandbox(), COMMIT);
        let mut killed = Command::new(env::current_exe().unwrap());
        killed.args(["--ignored", "a_killed_apply_is_unfinished"]).stdout(Stdio::null());
        assert_eq!(killed.env(VARIABLE, project.0.path()).status().unwrap().code(), Some(9));
        assert!(project.read(INDEX_LOCK).unwrap().starts_with("lightfoot holds this lock"));
        remedy(&project.sandbox());
        assert!(real(&project, r#"git add .; test -z "$(git status -s)""#));
    }
}

#[test]
#[ignore = "needs FUSE and git"]
fn a_linked_worktree_has_a_warning_for_as_long_as_a_tracked_file_is_hidden() {
    let project = checkout();
    assert!(real(&project, "git worktree add -q ../linked"));
    let top = project.0.path();
    let sandbox = Sandbox::builder(top.join("linked")).state_dir(top.join("state")).open().unwrap();
    for options in [RunOptions::new().hide("g"), RunOptions::new()] {
        assert!(matches!(
            sandbox.run(sh("echo >>f"), &options).unwrap().warnings[..],
            [Warning::HiddenButTracked { .. }]
        ));
    }
}

#[test]
#[ignore = "needs FUSE and git"]
fn a_gc_that_expires_nothing_loses_no_entries_of_a_reflog() {
    let project = checkout();
    let sandbox = project.sandbox();
    run(&sandbox, "git gc -q");
    assert!(real(&project, "git commit -q --allow-empty -m mine"));
    assert!(!listed(&sandbox).contains("loses entries"), "{}", listed(&sandbox));
    applied(&sandbox, ApplyOptions::new());
    assert!(real(&project, "git reflog main | grep mine"));
}
