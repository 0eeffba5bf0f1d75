//! What works in the child of `fork(2)`, whatever the parent's other threads were doing.

#![cfg(target_os = "linux")]

mod child;
mod host_locks;
mod inherited;
#[path = "../suite/remote.rs"]
#[allow(dead_code, reason = "the suite uses the rest")]
mod remote;
#[path = "../suite/scene.rs"]
#[allow(dead_code, reason = "the suite uses the rest")]
mod scene;

use lightfoot::testing::Stall;
use lightfoot::{Overlay, Task, Tmpfs};

use child::{alone, in_child, live_bytes};
use scene::{beside, forget_paths, rounds, stall_at, tree};

/// Takes most of the library's locks, those of the whole process among them.
fn work(task: &Task, dir: &str) {
    let [file, other, point] = ["file", "other", "point"].map(|name| format!("{dir}/{name}"));
    task.create_dir_all(&point).unwrap();
    task.write(&file, [7; 5000]).unwrap();
    task.rename(&file, &other).unwrap();
    assert_eq!(task.read(&other).unwrap(), [7; 5000]);
    task.mount(&point, Tmpfs::new()).unwrap();
    task.unmount(&point).unwrap();
    let number = task.descriptors().insert(task.open(&other).unwrap(), false).unwrap();
    task.descriptors().close(number).unwrap();
    task.remove_file(&other).unwrap();
    task.spawn().start().unwrap().set_umask(0);
    lightfoot::reclaim();
}

/// Forks many times, while three threads work in `task`.
fn fork_beside_work(task: &Task, child: impl Fn()) {
    let [a, b, c] = ["/a", "/b", "/c"].map(|dir| move |_: &mut fastrand::Rng| work(task, dir));
    beside(&[&a, &b, &c], || (0..rounds(150)).for_each(|_| in_child(&child)));
}

#[test]
fn a_new_task_works_in_the_child_and_so_do_new_threads() {
    let _alone = alone();
    fork_beside_work(&Task::new(Tmpfs::new()), || {
        let task = Task::new(Overlay::over(Tmpfs::new()));
        std::thread::scope(|scope| {
            scope.spawn(|| (0..5).for_each(|_| work(&task, "/one")));
            (0..5).for_each(|_| work(&task, "/two"));
        });
    });
}

#[test]
fn an_inherited_tmpfs_works_in_the_child_even_where_other_threads_were_changing_it() {
    let _alone = alone();
    let task = Task::new(Tmpfs::new());
    fork_beside_work(&task, || {
        for dir in ["/a", "/b", "/c"] {
            work(&task, &format!("{dir}/child"));
            task.write(format!("{dir}/file"), "the child's").unwrap();
            assert_eq!(task.read(format!("{dir}/file")).unwrap(), b"the child's");
        }
    });
}

#[test]
fn two_threads_fork_at_once() {
    let _alone = alone();
    let task = Task::new(Tmpfs::new());
    let fork = || in_child(|| work(&task, "/child"));
    beside(&[&|_| work(&task, "/a"), &|_| fork()], || (0..rounds(100)).for_each(|_| fork()));
}

#[test]
fn the_child_frees_memory_though_another_thread_was_in_a_read_section() {
    let _alone = alone();
    let parent = tree(&["/dir/file"]);
    forget_paths(&parent);
    let reader = stall_at(&parent, Stall::Step, 0, |task| task.metadata("/dir/file"));
    in_child(|| {
        let (task, before) = (Task::new(Tmpfs::new()), live_bytes());
        for _ in 0..50_000 {
            task.write("/file", "").unwrap();
            task.remove_file("/file").unwrap();
        }
        assert!(live_bytes() - before < 1 << 20);
    });
    reader.finish().unwrap();
}
