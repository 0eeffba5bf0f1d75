//! The user saves a file at each moment of an apply or an undo in turn.

use std::cell::Cell;
use std::rc::Rc;

use lightfoot::Task;
use lightfoot::overlay::{Apply, ChangeSet, Undo};
use lightfoot::testing::{Stall, on_stall};

use crate::interrupted::until;
use crate::scene::*;

const SAVED: &str = "the user's own text";

/// Saves `name` as an editor does, just before the step with this number. False if `work` had fewer.
/// With `kills`, `work` is killed before its next step.
fn save_at(
    stop: usize,
    kills: bool,
    lower: &Task,
    name: &'static str,
    work: impl FnOnce(),
) -> bool {
    let (lower, steps) = (lower.clone(), Rc::new(Cell::new(0)));
    let counted = Rc::clone(&steps);
    until(usize::MAX, || {
        on_stall(move |point| {
            let step = (point == Stall::OverlayStep).then(|| counted.replace(counted.get() + 1));
            if step == Some(stop) {
                lower.write("swap", SAVED).and_then(|()| lower.rename("swap", name)).unwrap();
            } else if kills && step == Some(stop + 1) {
                std::panic::resume_unwind(Box::new(()));
            }
        });
        work()
    });
    steps.get() > stop
}

fn change(over: &Task) {
    over.write("replaced", "the program's").unwrap();
    over.write("added", "the program's").unwrap();
    over.remove_file("removed").and_then(|()| over.remove_file("linked")).unwrap();
    over.rename("moved", "target").unwrap();
}

fn check_each_moment<T>(start: impl Fn() -> (Task, ChangeSet, T)) {
    for name in ["replaced", "added", "removed", "target", "linked"] {
        for (is_undo, kills) in [(false, false), (true, false), (false, true), (true, true)] {
            for stop in 0.. {
                let (lower, changes, _dirs) = start();
                is_undo.then(|| assert_done(changes.apply(&Apply::new())));
                let work = || match is_undo {
                    true => drop(changes.undo(&Undo::new())),
                    false => drop(changes.apply(&Apply::new())),
                };
                if !save_at(stop, kills, &lower, name, work) {
                    assert!(stop > 8);
                    break;
                }
                if changes.last_apply().is_some_and(|last| last.is_interrupted) {
                    drop(changes.undo(&Undo::new()).unwrap());
                }
                let tree = snapshot(&lower);
                let context =
                    format!("{name}, step {stop}, undo {is_undo}, kill {kills}: {}", paths(&lower));
                let has_text =
                    |path: &Vec<u8>| lower.read(path).is_ok_and(|text| text == SAVED.as_bytes());
                assert!(tree.0.keys().any(has_text), "{context}");
                assert!(!paths(&lower).contains(".lightfoot-"), "{context}");
            }
        }
    }
}

#[test]
fn a_file_that_is_saved_at_any_moment_survives_in_memory() {
    check_each_moment(|| {
        let scene = Scene::new("replaced removed moved target other");
        scene.lower.hard_link("other", "linked").unwrap();
        change(&scene.over);
        (scene.lower, scene.changes, scene.over)
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_that_is_saved_at_any_moment_survives_on_a_disk() {
    use crate::directory::{host, scratch};
    check_each_moment(|| {
        let [tree, upper] = [scratch(), scratch()];
        add(&host(&tree), "replaced removed moved target other");
        host(&tree).hard_link("other", "linked").unwrap();
        let options = lightfoot::overlay::Options::new().upper(&upper);
        let (over, own) =
            (Task::new(options.over_host(&tree).unwrap()), host(&tree).metadata("/").unwrap());
        change(&over.spawn().user(own.uid(), own.gid()).start().unwrap());
        drop(over);
        (host(&tree), ChangeSet::open(&upper).unwrap(), [tree, upper])
    });
}
