//! Overlays on overlays: how deep they go, and what each layer costs.

use std::time::{Duration, SystemTime};

use lightfoot::overlay::{Apply, Fault, Frozen, Options, Undo};
use lightfoot::{Errno, Overlay, Permissions, Task, Timestamp, Tmpfs, Unmount};

use crate::scene::{assert_done, paths, text, tree};

const LIMIT: usize = 16;

/// Runs `test` with the stack that `std::thread::spawn` gives by default.
fn on_default_stack(test: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().stack_size(2 << 20).spawn(test).unwrap().join().unwrap();
}

fn over(lower: &Task) -> Overlay {
    Options::new().over_dir(lower, "/").unwrap()
}

/// The top of a stack of `depth` overlays on `bottom`.
fn stack(bottom: &Task, depth: usize) -> Overlay {
    (1..depth).fold(over(bottom), |below, _| Overlay::over(below))
}

#[test]
fn a_stack_past_the_limit_is_refused_however_it_is_built() {
    let full = || stack(&tree("dir/file"), LIMIT);
    let error = Options::new().over(full()).unwrap_err();
    assert_eq!(error, Errno::EINVAL);
    assert!(error.to_string().contains("at most 16 deep"), "{error}");

    let task = tree("mounted/");
    task.mount("mounted", full()).unwrap();
    assert_eq!(Options::new().over_dir(&task, "mounted/dir").unwrap_err(), Errno::EINVAL);

    let mut task = Task::new(Frozen::new(&tree("file"), "/").unwrap().fork());
    for _ in 1..LIMIT {
        task = Task::new(over(&task));
    }
    assert_eq!(Options::new().over_dir(&task, "/").unwrap_err(), Errno::EINVAL);
}

#[test]
fn past_the_limit_the_constructor_with_no_error_gives_an_overlay_that_refuses_each_call() {
    let task = Task::new(stack(&tree("file"), LIMIT + 1));
    for error in [task.read("file").unwrap_err(), task.create_dir("new").unwrap_err()] {
        assert_eq!(error, Errno::EINVAL);
        assert!(error.to_string().contains("at most 16 deep"), "{error}");
    }
}

#[test]
fn the_deepest_stack_works_on_a_default_thread() {
    on_default_stack(|| {
        let top = stack(&tree("dir/a dir/b"), LIMIT);
        let (changes, top) = (top.changes(), Task::new(top));
        assert_eq!(text(&top, "dir/a"), "dir/a");
        top.write("dir/a", "new").unwrap();
        top.rename("dir/b", "c").unwrap();
        top.filesystem("/").unwrap().catch_up();
        assert_done(changes.apply(&Apply::new()));
        assert_eq!(changes.undo(&Undo::new()).unwrap().conflicts, []);
        assert_eq!(paths(&top), "c dir dir/a");
    });
}

#[test]
fn freezing_a_fork_flattens_it_so_forks_of_forks_have_no_limit() {
    on_default_stack(|| {
        let mut task = tree("first");
        for generation in 0..300 {
            task = Task::new(Frozen::new(&task, "/").unwrap().fork());
            task.write("last", generation.to_string()).unwrap();
        }
        assert_eq!([text(&task, "first"), text(&task, "last")], ["first", "299"]);
    });
}

#[test]
fn overlays_mounted_below_a_lower_directory_are_hidden_and_do_not_count() {
    on_default_stack(|| {
        // Each overlay keeps its lower task alive, and so the overlay that is mounted there.
        let mut top = over(&tree(""));
        for round in 0..5000 {
            let lower = tree("file below/");
            let early = (round % 2 == 0).then(|| over(&lower));
            lower.mount("below", top).unwrap();
            top = early.unwrap_or_else(|| over(&lower));
        }
        assert_eq!(paths(&Task::new(top)), "file");
    });
}

#[test]
fn an_overlay_mounted_inside_its_own_lower_does_not_show_itself() {
    let task = tree("file inside/");
    task.mount("inside", over(&task)).unwrap();
    assert_eq!(paths(&task), "file inside inside/file");
    task.unmount_with("inside", Unmount::Lazy).unwrap();
}

#[test]
fn a_file_from_the_future_costs_each_layer_the_same_few_reads() {
    let tomorrow = Timestamp::from(SystemTime::now() + Duration::from_secs(24 * 60 * 60));
    let (mut task, mut layers) = (Task::new(Tmpfs::new().clock(move || tomorrow)), Vec::new());
    task.write("file", "contents").unwrap();
    for depth in 0..LIMIT as u32 {
        let overlay = over(&task);
        layers.push(overlay.faults());
        task = Task::new(overlay);
        // A layer that changes only attributes still shows the same data.
        task.set_permissions("file", Permissions::from_mode(0o600 + depth)).unwrap();
    }
    // The rule shortens nothing. It only counts the reads that reach each layer.
    layers.iter().for_each(|faults| faults.add(Fault::short_read(usize::MAX)));
    assert_eq!(text(&task, "file"), "contents");
    let reads: Vec<_> = layers.iter().map(|faults| faults.clear()).collect();
    assert!(reads.iter().all(|&count| count <= 2), "{reads:?}");
}

#[test]
fn an_edit_that_keeps_the_size_and_times_is_a_conflict_through_any_layers() {
    let tomorrow = Timestamp::from(SystemTime::now() + Duration::from_secs(24 * 60 * 60));
    for is_edited in [false, true] {
        let bottom = Task::new(Tmpfs::new().clock(move || tomorrow));
        bottom.write("file", "one").unwrap();
        let top = stack(&bottom, 3);
        let (changes, top) = (top.changes(), Task::new(top));
        assert_eq!(text(&top, "file"), "one");
        is_edited.then(|| bottom.write("file", "two").unwrap());
        top.write("file", "mine").unwrap();
        assert_eq!(changes.diff().unwrap()[0].conflict().is_some(), is_edited);
    }
}
