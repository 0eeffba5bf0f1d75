//! Scripts that misuse their tasks, or end while one is blocked. The kernel has no word on these.

use lightfoot::{Task, Tmpfs};

use crate::script::replay::{Verdict, replay};

fn run(script: &str) -> (Verdict, String) {
    let (task, mut output, mut errors) = (Task::new(Tmpfs::new()), Vec::new(), Vec::new());
    let verdict = replay(task, "s", script.as_bytes(), &mut output, &mut errors).unwrap();
    (verdict, String::from_utf8(errors).unwrap())
}

#[test]
fn a_misused_task_stops_the_script_with_the_reason() {
    for (script, message) in [
        ("wait main", "s:1: task main is not blocked"),
        ("interrupt nobody", "s:1: task nobody is not blocked"),
        ("pipe r w\nread r 1\nclose w", "s:3: task main is blocked until `wait main`"),
        ("pipe r w\nread r 1\ntask t\nclose w\ntask main\ngetcwd", "s:6: task main is blocked"),
        ("fork main", "s:1: there is a task main already"),
        ("task t\nexit main", "s:2: no process main has been forked"),
        ("task t\ntask main\nexit t", "s:3: no process t has been forked"),
        ("fork p\ntask p\nexit p", "s:3: process p has the present task, or a blocked one"),
        ("fork p\ntask p\npipe r w\nread r 1\ntask main\nexit p", "s:6: process p has the"),
    ] {
        let (verdict, errors) = run(script);
        assert!(verdict == Verdict::Stopped && errors.starts_with(message), "{script}: {errors}");
    }
}

#[test]
fn a_script_may_end_while_calls_are_blocked() {
    let script =
        "pipe r w\nread r 1 => blocked\ntask t\nmkfifo /f 600\nopen f /f WRONLY => blocked";
    assert_eq!(run(script), (Verdict::Agrees, String::new()));
}
