//! Overlays of a tree that folds case.

use lightfoot::overlay::{Apply, Fault, Frozen, Operation, Options};
use lightfoot::{Errno, Task, Tmpfs};
use test_support::{RandomCalls, rounds};

use crate::scene::*;

fn folding(paths: &str) -> Task {
    let task = Task::new(Tmpfs::new().casefold());
    add(&task, paths);
    task
}

fn random(seed: u64) -> Task {
    let (task, mut calls) = (folding(""), RandomCalls::new(seed, 5000).in_any_case());
    (0..150).for_each(|_| drop(calls.make(&task)));
    task
}

#[test]
fn it_does_what_a_copy_does() {
    for seed in 0..rounds(150) {
        let (model, scene) = (random(seed), Scene::with(random(seed), Options::new()));
        let fork = Task::new(Frozen::new(&model, "/").unwrap().fork());
        let mut calls = [(); 3].map(|()| RandomCalls::new(!seed, 5000).in_any_case());
        for _ in 0..2 {
            for _ in 0..80 {
                let (call, expected) = calls[0].make(&model);
                for (calls, task) in calls[1..].iter_mut().zip([&scene.over, &fork]) {
                    assert_eq!(calls.make(task).1, expected, "seed {seed}: {call}");
                }
            }
            snapshot(&fork).assert_equals(&snapshot(&model), format!("seed {seed}"));
            snapshot(&scene.over).assert_equals(&snapshot(&model), format!("seed {seed}"));
        }
    }
}

#[test]
fn a_change_of_case_is_a_rename() {
    let scene = Scene::with(folding("dir/file other"), Options::new());
    scene.over.rename("dir", "DIR").and_then(|()| scene.over.rename("OTHER", "Other")).unwrap();
    assert_eq!(scene.diff(), "R dir>DIR, R other>Other");
    assert_eq!(scene.changes.apply(&Apply::new()).unwrap_err(), Errno::EOPNOTSUPP);
}

#[test]
fn a_path_is_reverted_in_every_spelling() {
    let scene = Scene::with(folding("Dir/file Dir/other"), Options::new());
    scene.over.remove_file("dir/file").and_then(|()| scene.over.write("dir/FILE", "")).unwrap();
    scene.over.write("dir/other", "").unwrap();
    assert!(scene.changes.is_replaced("DIR/File"));
    scene.changes.revert("DIR/File").unwrap();
    assert_eq!(scene.diff(), "M Dir/other");
}

#[test]
fn a_changed_directory_follows_a_change_of_case_in_the_lower_tree() {
    let scene = Scene::with(folding("dir/kept"), Options::new());
    scene.over.write("dir/new", "").and_then(|()| scene.lower.rename("dir", "DIR")).unwrap();
    assert_eq!(paths(&scene.over), "dir dir/kept dir/new");
}

#[test]
fn a_fixture_does_not_merge_the_names_of_a_mount_that_tells_case_apart() {
    let task = folding("point/");
    task.mount("point", Tmpfs::new()).unwrap();
    add(&task, "point/a point/A");
    assert_eq!(Frozen::new(&task, "/").unwrap_err(), Errno::EEXIST);
}

#[test]
fn patterns_pick_every_spelling() {
    let frozen = Frozen::new(&folding(".Env Caf\u{e9} Logs/App"), "/").unwrap();
    let fork = frozen.fork_with(Options::new().hide(".env\nCAFE\u{301}")).unwrap();
    fork.faults().add(Fault::error(Operation::Write, Errno::EIO).path("LOGS/a*"));
    let task = Task::new(fork);
    assert_eq!(paths(&task), "Logs Logs/App");
    assert_eq!(
        paths(&Task::new(frozen.fork_with(Options::new().hide("Caf??\n[[:upper:]]ogs")).unwrap())),
        ".Env"
    );
    assert_eq!(task.write(".ENV", "").unwrap_err(), Errno::EACCES);
    assert_eq!(task.write("logs/app", "x").unwrap_err(), Errno::EIO);
}
