//! Overlays of a tree that folds case.

use lightfoot::overlay::{Fault, Frozen, Operation, Options, Undo};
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
fn it_does_what_a_copy_does_and_an_apply_can_be_undone() {
    for seed in 0..rounds(150) {
        let (model, scene) = (random(seed), Scene::with(random(seed), Options::new()));
        let fork = Task::new(Frozen::new(&model, "/").unwrap().fork());
        let mut calls = [(); 3].map(|()| RandomCalls::new(!seed, 5000).in_any_case());
        for _ in 0..2 {
            let before = snapshot(&scene.lower);
            for _ in 0..80 {
                let (call, expected) = calls[0].make(&model);
                for (calls, task) in calls[1..].iter_mut().zip([&scene.over, &fork]) {
                    assert_eq!(calls.make(task).1, expected, "seed {seed}: {call}");
                }
            }
            snapshot(&fork).assert_equals(&snapshot(&model), format!("seed {seed}"));
            snapshot(&scene.over).assert_equals(&snapshot(&model), format!("seed {seed}"));
            scene.apply();
            let undone = scene.changes.undo(&Undo::new()).unwrap();
            assert!(undone.conflicts.is_empty(), "seed {seed}: {undone:?}");
            snapshot(&scene.lower).assert_equals(&before, format!("seed {seed}, undone"));
            scene.apply();
        }
    }
}

#[test]
fn a_change_of_case_is_a_rename() {
    let scene = Scene::with(folding("dir/file other"), Options::new());
    scene.over.rename("dir", "DIR").and_then(|()| scene.over.rename("OTHER", "Other")).unwrap();
    assert_eq!(scene.diff(), "R dir>DIR, R other>Other");
    scene.apply();
}

#[test]
fn patterns_pick_every_spelling() {
    let frozen = Frozen::new(&folding(".Env Caf\u{e9} Logs/App"), "/").unwrap();
    let fork = frozen.fork_with(Options::new().hide(".env\nCAFE\u{301}")).unwrap();
    fork.faults().add(Fault::error(Operation::Write, Errno::EIO).path("LOGS/a*"));
    let task = Task::new(fork);
    assert_eq!(paths(&task), "Logs Logs/App");
    assert_eq!(task.write(".ENV", "").unwrap_err(), Errno::EACCES);
    assert_eq!(task.write("logs/app", "x").unwrap_err(), Errno::EIO);
}
