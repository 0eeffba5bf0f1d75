//! Finding, reviewing, applying, undoing and discarding sets. The changes are made through an overlay
//! in this process, so nothing is mounted.

use std::fs;
use std::ops::ControlFlow;
use std::path::Path;
use std::thread;
use std::time::Duration;

use lightfoot::Task;
use lightfoot::overlay::Options;
use lightfoot_sandbox::{
    ApplyEvent, ApplyOptions, ApplyOutcome, ConflictKind, DiscardOptions, ErrorKind, ReviewOptions,
    Sandbox, UndoApplyOptions,
};

use crate::{Project, applied, conflicts, listed};

/// A task on the sandbox's overlay. It locks the set until it is dropped.
fn overlay(sandbox: &Sandbox) -> Task {
    Task::new(Options::new().upper(sandbox.changes_dir()).over_host(sandbox.tree()).unwrap())
}

#[test]
fn a_set_that_does_not_exist_is_empty() {
    let project = Project::new(&[]);
    let sandbox = project.sandbox();
    assert_eq!(listed(&sandbox), "");
    assert_eq!(applied(&sandbox, ApplyOptions::new()).path_count, 0);
    assert_eq!(
        sandbox.undo_apply(&UndoApplyOptions::new()).unwrap_err().kind(),
        ErrorKind::NoApplyToUndo
    );
    sandbox.discard(&DiscardOptions::new()).unwrap();
    assert!(!sandbox.exists() && !sandbox.changes_dir().exists());
}

#[test]
fn changes_are_applied_undone_and_discarded() {
    let project = Project::new(&[("a", "old\n"), ("b", "old\n")]);
    let sandbox = project.sandbox();
    overlay(&sandbox).write("a", "new\n").unwrap();
    overlay(&sandbox).remove_file("b").unwrap();
    // A review that is still alive locks nothing.
    let review = sandbox.review(&ReviewOptions::new()).unwrap();
    assert_eq!(review.summary().to_string(), "M  a\nD  b\n");
    assert_eq!(review.entries().next().unwrap().lines_added_and_removed().unwrap(), Some((1, 1)));

    assert_eq!(applied(&sandbox, ApplyOptions::new().path("b")).path_count, 1);
    assert_eq!((listed(&sandbox), project.read("b")), ("M  a\n".into(), None));
    assert!(applied(&sandbox, ApplyOptions::new()).can_undo);
    assert!(!sandbox.exists());
    assert_eq!(project.read("a").unwrap(), "new\n");

    assert_eq!(sandbox.undo_apply(&UndoApplyOptions::new()).unwrap().conflicts, []);
    assert_eq!((listed(&sandbox), project.read("a")), ("M  a\n".into(), Some("old\n".into())));
    sandbox.discard(&DiscardOptions::new()).unwrap();
    assert_eq!(listed(&sandbox), "");
}

#[test]
fn a_conflict_stops_the_apply_until_it_is_merged_or_forced() {
    let project = Project::new(&[("far", "1\n2\n3\n4\n5\n"), ("near", "1\n")]);
    let sandbox = project.sandbox();
    overlay(&sandbox).write("far", "theirs\n2\n3\n4\n5\n").unwrap();
    overlay(&sandbox).write("near", "theirs\n").unwrap();
    project.write("far", "1\n2\n3\n4\nmine\n");
    project.write("near", "mine\n");
    assert_eq!(conflicts(&sandbox, ApplyOptions::new()), [ConflictKind::Changed; 2]);
    let stopped = sandbox.apply(&ApplyOptions::new()).unwrap();
    assert!(matches!(stopped, ApplyOutcome::Conflicts { mergeable: 1, .. }));
    assert_eq!(conflicts(&sandbox, ApplyOptions::new().merge(true)), [ConflictKind::Changed]);

    let done = applied(&sandbox, ApplyOptions::new().merge(true).force(true));
    assert_eq!(done.merged, [Path::new("far")]);
    assert_eq!(project.read("far").unwrap(), "theirs\n2\n3\n4\nmine\n");
    assert_eq!(fs::read_to_string(done.saved[0].join("near")).unwrap(), "mine\n");
}

#[test]
fn a_cancelled_apply_leaves_the_tree_as_it_was() {
    let project = Project::new(&[("a", "old")]);
    let sandbox = project.sandbox();
    overlay(&sandbox).write("a", "new").unwrap();
    let cancelled = sandbox.apply_with(&ApplyOptions::new(), |event| match event {
        ApplyEvent::Progress { .. } if project.read("a").unwrap() == "new" => {
            ControlFlow::Break(())
        }
        _ => ControlFlow::Continue(()),
    });
    assert_eq!(cancelled.unwrap_err().kind(), ErrorKind::Cancelled);
    assert_eq!((listed(&sandbox), project.read("a")), ("M  a\n".into(), Some("old".into())));
}

#[test]
fn a_patch_has_the_files_of_a_renamed_directory() {
    let project = Project::new(&[("old/f", "text\n")]);
    let sandbox = project.sandbox();
    overlay(&sandbox).rename("old", "new").unwrap();
    assert_eq!(listed(&sandbox), "R  old/ -> new/\n");
    for options in [ReviewOptions::new(), ReviewOptions::new().path("new/f")] {
        let mut patch = Vec::new();
        sandbox.review(&options).unwrap().write_patch(&mut patch).unwrap();
        assert_eq!(patch, b"diff --git a/old/f b/new/f\nrename from old/f\nrename to new/f\n");
    }
}

#[test]
fn a_part_of_a_renamed_directory_is_invalid_input() {
    let project = Project::new(&[("old/f", ""), ("old/g", "")]);
    let sandbox = project.sandbox();
    overlay(&sandbox).rename("old", "new").unwrap();
    overlay(&sandbox).write("new/f", "text").unwrap();
    let error = sandbox.apply(&ApplyOptions::new().path("new/f")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
}

#[test]
fn a_file_that_is_changed_during_an_apply_is_not_busy() {
    let project = Project::new(&[("a", "old")]);
    let sandbox = project.sandbox();
    overlay(&sandbox).write("a", "new").unwrap();
    let outcome = sandbox.apply_with(&ApplyOptions::new(), |event| {
        if matches!(event, ApplyEvent::Progress { .. }) {
            project.write("a", "the user's");
        }
        ControlFlow::Continue(())
    });
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Other);
}

#[test]
fn sets_are_found_by_name_from_below_and_after_a_rename() {
    let project = Project::new(&[("sub/f", "")]);
    let named = project.builder().name("job").open().unwrap();
    overlay(&named).write("added", "").unwrap();
    assert!(!project.sandbox().exists());
    assert_eq!(project.sandbox().names(), ["job"]);

    let state = project.0.path().join("state");
    let open = |tree| Sandbox::builder(tree).state_dir(&state).name("job").open().unwrap();
    assert_eq!(open(project.tree().join("sub")).enclosing_tree(), Some(named.tree()));
    let renamed = project.0.path().join("renamed");
    fs::rename(project.tree(), &renamed).unwrap();
    assert_eq!(listed(&open(renamed)), "A  added\n");
}

#[test]
fn errors_have_their_kinds() {
    let project = Project::new(&[]);
    for builder in [project.builder().name("../up"), project.builder().name("a").changes_dir("b")] {
        assert_eq!(builder.open().unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    let sandbox = project.sandbox();
    let in_use = overlay(&sandbox);
    assert_eq!(sandbox.apply(&ApplyOptions::new()).unwrap_err().kind(), ErrorKind::Busy);
    drop(in_use);
    let typo = sandbox.apply(&ApplyOptions::new().path("typo")).unwrap_err();
    assert_eq!((typo.kind(), typo.path()), (ErrorKind::UnknownPath, Some(Path::new("typo"))));
    let outside = sandbox.review(&ReviewOptions::new().path("../state")).unwrap_err();
    assert_eq!(outside.kind(), ErrorKind::InvalidInput);
    fs::remove_dir(project.tree()).unwrap();
    assert_eq!(sandbox.review(&ReviewOptions::new()).unwrap_err().kind(), ErrorKind::TreeMissing);
}

#[test]
fn a_discard_that_meets_the_lock_leaves_the_files_for_an_undo() {
    let project = Project::new(&[("a", "old"), ("b", "old")]);
    let sandbox = project.sandbox();
    overlay(&sandbox).write("a", "new").unwrap();
    overlay(&sandbox).write("b", "new").unwrap();
    applied(&sandbox, ApplyOptions::new().path("a"));
    let in_use = overlay(&sandbox);
    assert_eq!(sandbox.discard(&DiscardOptions::new()).unwrap_err().kind(), ErrorKind::Busy);
    // The lock goes while discards are being tried, so one of them may be under way at that moment.
    thread::scope(|scope| {
        scope.spawn(move || {
            thread::sleep(Duration::from_millis(300));
            drop(in_use);
        });
        while let Err(error) = sandbox.discard(&DiscardOptions::new()) {
            assert_eq!(error.kind(), ErrorKind::Busy);
        }
    });
    sandbox.undo_apply(&UndoApplyOptions::new()).unwrap();
    assert_eq!(project.read("a").unwrap(), "old");
}

#[test]
fn only_an_apply_that_writes_announces_it() {
    let project = Project::new(&[]);
    let sandbox = project.sandbox();
    overlay(&sandbox).write("a", "new").unwrap();
    for (dry_run, expected) in [(true, &["planning"][..]), (false, &["planning", "writing"])] {
        let mut phases = Vec::new();
        let outcome = sandbox.apply_with(&ApplyOptions::new().dry_run(dry_run), |event| {
            match event {
                ApplyEvent::Planning { .. } => phases.push("planning"),
                ApplyEvent::Writing { .. } => phases.push("writing"),
                _ => return ControlFlow::Continue(()),
            }
            assert_eq!(project.read("a"), None);
            ControlFlow::Continue(())
        });
        assert!(outcome.is_ok());
        assert_eq!(phases, expected);
    }
}
