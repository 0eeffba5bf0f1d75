//! What a frozen tree takes from its source.

use std::time::Duration;

use lightfoot::backend::Attributes;
use lightfoot::overlay::{Frozen, Options};
use lightfoot::{Proc, Task, TickingClock, Timestamp, Tmpfs};

use crate::scene::*;

#[test]
fn one_filesystem_leaves_each_mount_as_an_empty_directory() {
    let task = tree("dir/file proc/ tmp/covered");
    task.mount("proc", Proc::new(&task)).and_then(|()| task.mount("tmp", Tmpfs::new())).unwrap();
    task.write("tmp/other", "").unwrap();
    let fork = Task::new(Frozen::one_filesystem(&task, "/").unwrap().fork());
    assert_eq!(paths(&fork), "dir dir/file proc tmp");
}

#[test]
fn each_fork_has_its_own_copy_of_a_ticking_clock_and_every_rewrite_shows() {
    let clock = TickingClock::starting_at(Timestamp::new(1000, 0));
    let task = Task::new(Tmpfs::new().clock(clock.clone()));
    task.write("file", "0").unwrap();
    clock.advance(Duration::from_secs(1000));
    let fixture = Frozen::new(&task, "/").unwrap();
    let [first, second] = [(); 2].map(|()| {
        let fork = Task::new(fixture.fork());
        let rewrite =
            |_| fork.write("file", "1").and_then(|()| fork.metadata("file")).unwrap().attributes();
        Vec::from_iter((0..100).map(rewrite).map(|found| (found.modified, found.changed)))
    });
    assert_eq!(first, second);
    assert!(first.is_sorted_by(|one, next| one.0 < next.0) && first[0].0.seconds() == 2000);
}

#[test]
fn any_other_clock_is_shared() {
    let task = Task::new(Tmpfs::new().clock(|| Timestamp::new(7, 0)));
    let fork = Task::new(Frozen::new(&task, "/").unwrap().fork());
    assert_eq!(fork.create_new("file").unwrap().metadata().unwrap().mtime(), 7);
}

/// Makes files from one thread after another, and returns all that a listing and `stat` say of them.
fn made_in_turn(task: &Task) -> Vec<(Vec<u8>, Attributes)> {
    for thread in 0..20 {
        let make = || (0..10).for_each(|file| task.write(format!("{thread}-{file}"), "x").unwrap());
        std::thread::scope(|scope| drop(scope.spawn(make)));
    }
    let described = |name: Vec<u8>| (name.clone(), task.metadata(name).unwrap().attributes());
    listing(task).into_iter().map(described).collect()
}

fn listing(task: &Task) -> Vec<Vec<u8>> {
    task.read_dir("/").unwrap().map(|entry| entry.unwrap().name().to_vec()).collect()
}

#[test]
fn with_a_seed_inode_numbers_times_and_listings_repeat() {
    let seeded = |seed| Task::new(Tmpfs::new().seed(seed));
    let fork = |seed| {
        let fixture = seeded(seed);
        add(&fixture, "one two");
        Task::new(Frozen::new(&fixture, "/").unwrap().fork())
    };
    let over = |seed| Task::new(Options::new().seed(seed).over(Tmpfs::new()).unwrap());
    for new in [&seeded as &dyn Fn(u64) -> Task, &fork, &over] {
        let [first, again, other] = [1, 1, 2].map(|seed| made_in_turn(&new(seed)));
        assert!(first == again && first != other);
    }
}

#[test]
fn an_overlay_whose_clock_is_behind_the_lower_tree_shows_each_change() {
    let frozen = Frozen::new(&tree("dir/file"), "/").unwrap();
    let seeded = || Options::new().seed(1);
    for overlay in [frozen.fork_with(seeded()), seeded().over_dir(&tree("dir/file"), "/")] {
        let task = Task::new(overlay.unwrap());
        task.write("dir/file", "").and_then(|()| task.write("dir/new", "")).unwrap();
        task.filesystem("/").unwrap().invalidate_all();
        for path in ["dir", "dir/file"] {
            let found = task.metadata(path).unwrap();
            assert_eq!([found.mtime(), found.ctime()], [1_577_836_800; 2], "{path}");
        }
    }
}

#[test]
fn stacked_overlays_with_one_seed_give_out_different_inode_numbers() {
    let lower = Task::new(Options::new().seed(1).over(Tmpfs::new()).unwrap());
    let upper = Task::new(Options::new().seed(1).shuffle(1).over_dir(&lower, "/").unwrap());
    let [old, new] = [(&lower, "old"), (&upper, "new")]
        .map(|(task, name)| task.create(name).unwrap().metadata().unwrap().ino());
    assert_ne!(old, new);
}

#[test]
fn a_shuffled_listing_has_each_name_once_in_the_order_of_its_seed() {
    for count in [20, 2048, 5000] {
        let filled = |seed| {
            let task = Task::new(Tmpfs::new().shuffle(seed));
            (0..count).for_each(|number| task.write(format!("{number:04}"), "").unwrap());
            task
        };
        let fork = |seed| Task::new(Frozen::new(&filled(seed), "/").unwrap().fork());
        for new in [&filled as &dyn Fn(u64) -> Task, &fork] {
            let [mut first, again, other] = [1, 1, 2].map(|seed| listing(&new(seed)));
            assert!(first == again && first != other && !first.iter().rev().is_sorted());
            first.sort();
            assert!(
                first.into_iter().eq((0..count).map(|number| format!("{number:04}").into_bytes()))
            );
        }
        // A listing goes on while its names are removed.
        let task = filled(3);
        task.read_dir("/")
            .unwrap()
            .for_each(|entry| task.remove_file(entry.unwrap().name()).unwrap());
        assert!(listing(&task).is_empty());
    }
}
