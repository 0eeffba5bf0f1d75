//! What a frozen tree takes from its source.

use std::time::Duration;

use lightfoot::overlay::Frozen;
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
