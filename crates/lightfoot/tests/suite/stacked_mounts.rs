//! Many mounts on one mount point.

use std::cell::Cell;
use std::rc::Rc;

use lightfoot::testing::{Stall, on_stall};
use lightfoot::{Handle, Task, Tmpfs, Unmount};

use crate::scene::{beside, rounds, tree};

/// How many mounts the walks cross, in all, while `count` are mounted, looked at and unmounted.
fn crossings(count: usize) -> usize {
    let (task, crossings) = (tree(&["/mnt/"]), Rc::new(Cell::new(0)));
    let counter = Rc::clone(&crossings);
    on_stall(move |point| counter.set(counter.get() + usize::from(point == Stall::BeforeCrossing)));
    for _ in 0..count {
        task.mount("/mnt", Tmpfs::new()).unwrap();
        task.write("/mnt/file", "").unwrap();
    }
    for _ in 0..count {
        task.remove_file("/mnt/file").unwrap();
        task.unmount("/mnt").unwrap();
    }
    assert_eq!(task.mounts().unwrap().len(), 1);
    crossings.get()
}

#[test]
fn ten_times_the_mounts_on_one_point_take_ten_times_the_steps() {
    let (few, many) = (crossings(1000), crossings(10_000));
    assert!(few >= 1000 && many <= 11 * few, "{few} and {many}");
}

fn mount_named(task: &Task, point: &str, name: usize) -> Handle {
    task.mount(point, Tmpfs::new()).unwrap();
    task.write(format!("{point}/name"), name.to_string()).unwrap();
    task.handle(point).unwrap()
}

#[test]
fn a_path_leads_to_the_top_however_the_stacks_are_moved_and_cut() {
    let points = ["/a", "/b", "/c"];
    for seed in 0..rounds(30) {
        let (task, mut random) =
            (tree(&["/a/", "/b/", "/c/"]), fastrand::Rng::with_seed(seed as u64));
        let mut stacks: [Vec<(usize, Handle)>; 3] = Default::default();
        for name in 0..150 {
            let (from, to) = (random.usize(..3), random.usize(..3));
            match (random.u8(..5), stacks[from].len()) {
                (0, 1..) => {
                    stacks[from].pop();
                    let how = *random.choice(&[Unmount::Plain, Unmount::Lazy]).unwrap();
                    task.unmount_with(points[from], how).unwrap();
                }
                // A handle names a mount in the middle, which takes those above it along.
                (1, height @ 1..) if from != to => {
                    let moved = stacks[from].split_off(random.usize(..height));
                    task.move_mount(&moved[0].1, points[to]).unwrap();
                    stacks[to].extend(moved);
                }
                _ => stacks[from].push((name, mount_named(&task, points[from], name))),
            }
            let guest = task.spawn().own_namespace().start().unwrap();
            for (point, stack) in points.iter().zip(&stacks) {
                let top = stack.last().map(|top| top.0.to_string());
                // Several times, so that the path cache has an answer to get wrong.
                for task in [&task, &task, &task, &guest, &guest] {
                    assert_eq!(
                        task.read_to_string(format!("{point}/name")).ok(),
                        top,
                        "seed {seed}"
                    );
                }
            }
        }
    }
}

#[test]
fn a_reader_never_sees_below_a_mount_that_stays() {
    let task = tree(&["/mnt/", "/source/stays"]);
    (0..3).for_each(|name| drop(mount_named(&task, "/mnt", name)));
    task.bind("/source", "/mnt").unwrap();
    beside(&[&|_| assert!(task.exists("/mnt/stays").unwrap())], || {
        for _ in 0..rounds(1000) {
            (0..3).for_each(|_| task.bind("/source", "/mnt").unwrap());
            (0..3).for_each(|_| task.unmount_with("/mnt", Unmount::Lazy).unwrap());
        }
    });
}
