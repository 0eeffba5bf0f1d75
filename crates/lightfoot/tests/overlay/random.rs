//! Random changes, compared with the same changes to a copy.

use std::collections::BTreeMap;
use std::thread;

use lightfoot::overlay::{Applied, Apply, Fault, Frozen, Operation, Options};
use lightfoot::{Errno, FileFlags, Task};
use test_support::{RandomCalls, rounds};

use crate::scene::*;

pub const ALL_FLAGS: FileFlags = FileFlags::from_bits_truncate(u32::MAX);

/// Six seeds in every twelve also set ACLs, and any of `flags`.
pub fn calls_for(seed: u64, calls: RandomCalls, flags: FileFlags) -> RandomCalls {
    if seed / 6 % 2 == 1 { calls.restricting(flags) } else { calls }
}

pub fn random_with(seed: u64, flags: FileFlags) -> Task {
    let (task, mut calls) = (tree(""), calls_for(seed, RandomCalls::new(seed, 20_000), flags));
    (0..150).for_each(|_| drop(calls.make(&task)));
    task
}

pub fn random(seed: u64) -> Task {
    random_with(seed, ALL_FLAGS)
}

/// Makes the same calls on both, which must give the same results and trees.
pub fn change_both(over: &Task, model: &Task, seed: u64, count: usize) {
    let [mut calls, mut same] =
        [seed; 2].map(|seed| calls_for(seed, RandomCalls::new(!seed, 30_000), ALL_FLAGS));
    for _ in 0..count {
        let ((call, got), (_, expected)) = (calls.make(over), same.make(model));
        assert_eq!(
            got.map_err(|error| error.errno()),
            expected.map_err(|error| error.errno()),
            "seed {seed}: {call}"
        );
    }
    snapshot(over).assert_equals(&snapshot(model), format!("seed {seed}"));
}

#[test]
fn an_overlay_does_what_a_copy_does_and_applying_makes_the_lower_tree_that_copy() {
    for seed in 0..rounds(150) {
        // Every other time, the lower tree is an overlay itself.
        let lower = if seed % 2 == 0 {
            random(seed)
        } else {
            Scene::with(random(seed), Options::new()).over
        };
        let (model, scene) = (copy_of(&lower), Scene::with(lower, Options::new()));
        for round in 0..2 {
            let before = snapshot(&scene.lower);
            change_both(&scene.over, &model, seed * 2 + round, 20 + seed as usize % 7 * 30);
            snapshot(&scene.lower).assert_equals(&before, format!("seed {seed}, below"));
            assert!(before == snapshot(&model) || !scene.diff().is_empty(), "seed {seed}");
            scene.apply();
        }
    }
}

#[test]
fn applying_a_path_at_a_time_never_changes_what_the_overlay_shows() {
    for seed in 0..rounds(150) {
        let (model, scene) = (random(seed), Scene::with(random(seed), Options::new()));
        let mut random = fastrand::Rng::with_seed(seed);
        for round in 0..6 {
            change_both(&scene.over, &model, seed * 6 + round, 25);
            let Some(change) = random.choice(scene.changes.diff().unwrap()) else { continue };
            match scene.changes.apply(&Apply::new().path(change.path())) {
                Err(error) if error == Errno::EINVAL => continue,
                applied => assert_done(applied),
            }
            let left = scene.changes.diff().unwrap();
            assert!(left.iter().all(|left| !left.path().starts_with(change.path())), "seed {seed}");
            snapshot(&scene.over)
                .assert_equals(&snapshot(&model), format!("seed {seed}, {change:?}"));
        }
        scene.apply();
    }
}

#[test]
fn an_apply_that_fails_at_any_step_loses_nothing_and_the_next_one_finishes() {
    use Operation::*;

    for seed in (0..rounds(3)).map(|round| round * 5) {
        let frozen = Frozen::new(&random(seed), "/").unwrap();
        for operation in
            [Open, Read, Write, Resize, Sync, Close, List, Create, Remove, Rename, SetAttributes]
        {
            for spared in 0.. {
                let (inner, context) =
                    (frozen.fork(), format!("seed {seed}, {operation:?} {spared}"));
                let (faults, scene) =
                    (inner.faults(), Scene::with(Task::new(inner), Options::new()));
                let mut calls = calls_for(seed, RandomCalls::new(!seed, 30_000), ALL_FLAGS);
                (0..60).for_each(|_| drop(calls.make(&scene.over)));
                let (before, shown) = (snapshot(&scene.lower), snapshot(&scene.over));
                faults.add(
                    Fault::error(operation, Errno::ENOSPC).after(spared).times(1 + spared % 2 * 99),
                );
                let first = scene.changes.apply(&Apply::new());
                if faults.clear() == 0 {
                    break;
                }
                // Unless putting it back has failed too.
                if first.is_err() && scene.changes.last_apply().is_none() {
                    snapshot(&scene.lower).assert_equals(&before, format!("{context}: {first:?}"));
                }
                assert_done(scene.changes.apply(&Apply::new()));
                snapshot(&scene.lower).assert_equals(&shown, format!("{context}, after {first:?}"));
            }
        }
    }
}

#[test]
fn threads_change_one_overlay_while_it_is_diffed_and_applied() {
    for seed in 0..rounds(6) {
        let scene = Scene::with(random(seed), Options::new());
        thread::scope(|scope| {
            for thread in 0..3 {
                let (over, mut calls) = (&scene.over, RandomCalls::new(seed * 3 + thread, 30_000));
                scope.spawn(move || {
                    for (call, result) in (0..1000).map(|_| calls.make(over)) {
                        assert!(!result.is_err_and(|error| error == Errno::EIO), "{call}");
                    }
                });
            }
            for _ in 0..20 {
                scene.diff();
                match scene.changes.apply(&Apply::new()) {
                    Err(error) if error == Errno::EBUSY => {}
                    applied => assert_done(applied),
                }
            }
        });
        scene.apply();
    }
}

#[test]
fn a_forced_apply_loses_neither_side_s_work_and_touches_nothing_hidden() {
    let is_hidden = |path: &[u8]| {
        path.starts_with(b"/a/b/")
            || path.windows(3).any(|part| part == b"/d/")
            || path.ends_with(b"/d")
    };
    let files = |task: &Task| {
        let files = snapshot(task).0.into_iter().filter(|file| file.1.mode >> 12 == 0o10);
        files.map(|(path, file)| (path, (file.len, file.pages))).collect::<BTreeMap<_, _>>()
    };
    let mut applied = 0;
    for seed in 0..rounds(300) {
        let hides = seed % 3 == 0;
        let options = Options::new().hide(if hides { "d\n/a/b/" } else { "" });
        let Scene { lower, over, changes } =
            Scene::with(random_with(seed, FileFlags::NODUMP), options);
        // A file that the user makes immutable would stop even a forced apply.
        let mut calls = calls_for(seed, RandomCalls::new(!seed, 3000), FileFlags::NODUMP);
        let mut before = BTreeMap::new();
        let (first, mut seen) = (files(&lower), Vec::new());
        for _ in 0..=seed % 4 {
            (0..40).for_each(|_| drop(calls.make(&over)));
            before = files(&lower);
            seen.extend(before.values().cloned());
            (0..20).for_each(|_| drop(calls.make(&lower)));
        }
        let (theirs, shown) = (files(&lower), files(&over));
        changes.diff().unwrap();
        match changes.apply(&Apply::new().force(true)) {
            Ok(Applied::Conflicts(_)) if hides => continue,
            done => assert!(matches!(done, Ok(Applied::Done { .. })), "seed {seed}: {done:?}"),
        }
        let after = files(&lower);
        let context = |path: &[u8]| format!("seed {seed}: {}", path.escape_ascii());
        for (path, data) in &shown {
            // If the program has only written the same again, the user's edit stays.
            let is_moot =
                seen.contains(data) && theirs.values().any(|edit| after.get(path) == Some(edit));
            assert!(after.get(path) == Some(data) || is_moot, "{}", context(path));
        }
        for (path, data) in &theirs {
            // A change that is undone within one tick of the clock is none.
            let is_new = before.values().all(|old| old != data) && first.get(path) != Some(data);
            assert!(!is_new || after.values().any(|kept| kept == data), "{}", context(path));
            assert!(
                !hides || !is_hidden(path) || after.get(path) == Some(data),
                "{}",
                context(path)
            );
        }
        assert_eq!(diff(&changes), "", "seed {seed}");
        applied += 1;
    }
    assert!(applied > 200);
}
