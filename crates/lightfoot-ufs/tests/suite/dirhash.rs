//! Large directories, and the races around their tables, forced by holding a thread in a read.

use std::cell::{Cell, RefCell};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, Scope, ScopedJoinHandle};

use lightfoot::{Errno, Task, Tmpfs, Unmount};
use lightfoot_ufs::{Layout, Memory, Monitor, Options};
use test_support::rounds;

use crate::image::*;

const NAMES: usize = 400;
/// Room for one table of [`NAMES`] names.
const TINY_CAP: usize = 12_000;

thread_local! {
    static READS: Cell<usize> = const { Cell::new(0) };
    /// Told when this thread next reads, and then waited for.
    static STALL: RefCell<Option<(Sender<()>, Receiver<()>)>> = const { RefCell::new(None) };
}

fn name(dir: &str, number: usize) -> String {
    format!("/mnt/{dir}/name-{number:05}")
}

fn with_directories(dirs: &[&str], names: usize) -> Memory {
    let image = formatted(small_blocks(), 32 * MIB);
    edit(&image, |task| {
        for dir in dirs {
            task.create_dir(dir).unwrap();
            (0..names).for_each(|number| task.write(name(dir, number), "").unwrap());
        }
    });
    image
}

/// With no cache but the tables, so that each look at a directory is a read.
fn uncached(image: &Memory, cap: usize) -> (Task, Monitor) {
    let storage = Observed::new(image, |request| {
        if matches!(request, Request::Read) {
            READS.set(READS.get() + 1);
            if let Some((arrived, resume)) = STALL.take() {
                arrived.send(()).unwrap();
                let _ = resume.recv();
            }
        }
        Ok(())
    });
    let ufs = writable().cache_budget(0).block_cache(0).dirhash(cap).open_storage(storage).unwrap();
    let (task, monitor) = (Task::new(Tmpfs::new()), ufs.monitor());
    task.create_dir("/mnt").unwrap();
    task.mount("/mnt", ufs).unwrap();
    (task, monitor)
}

fn reads(work: impl FnOnce()) -> usize {
    let before = READS.get();
    work();
    READS.get() - before
}

/// Starts a lookup in `dir`, and holds it in its first read there until the sender is dropped.
fn held_lookup<'scope>(
    scope: &'scope Scope<'scope, '_>,
    task: &'scope Task,
    dir: &str,
) -> (Sender<()>, ScopedJoinHandle<'scope, lightfoot::Result<bool>>) {
    let (dir, (arrived, arrival), (release, resume)) =
        (task.handle(format!("/mnt/{dir}")).unwrap(), channel(), channel());
    let lookup = scope.spawn(move || {
        STALL.set(Some((arrived, resume)));
        task.exists(dir.at("name-00399"))
    });
    arrival.recv().unwrap();
    (release, lookup)
}

fn find_all(task: &Task, dir: &str) {
    assert!((0..NAMES).step_by(7).all(|number| task.exists(name(dir, number)).unwrap()));
    assert!(!task.exists(name(dir, NAMES)).unwrap());
}

#[test]
fn with_a_table_neither_looking_nor_creating_scans() {
    let image = with_directories(&["a"], 5000);
    let [hashed, too_large] = [1 << 20, TINY_CAP].map(|cap| {
        let (task, monitor) = uncached(&image, cap);
        let _kept = task.handle(name("a", 0)).unwrap();
        let count = reads(|| {
            assert!(task.exists(name("a", 4999)).unwrap());
            task.write(name("a", 5000), "").unwrap();
            task.remove_file(name("a", 5000)).unwrap();
        });
        assert_eq!(monitor.dirhash_bytes() > 0, cap > TINY_CAP);
        count
    });
    // The table's keys are random, and each collision costs a few reads: about 25 in all is usual.
    assert!(hashed * 5 < too_large, "{hashed} and {too_large} reads");
    assert_consistent(&image);
}

#[test]
fn filling_a_directory_takes_reads_in_proportion_and_reuses_its_room() {
    let fill = |names| {
        let (task, _) = uncached(&with_directories(&["a"], 0), 1 << 20);
        let dir = task.handle("/mnt/a").unwrap();
        let count =
            reads(|| (0..names).for_each(|number| task.write(name("a", number), "").unwrap()));
        let size = task.metadata(&dir).unwrap().len();
        (0..names).step_by(3).for_each(|number| task.remove_file(name("a", number)).unwrap());
        (0..names / 3).for_each(|number| task.write(name("a", names + number), "").unwrap());
        assert_eq!(task.metadata(&dir).unwrap().len(), size);
        count
    };
    let (few, many) = (fill(3000), fill(12_000));
    assert!(many < few * 6, "{few} and {many} reads");
}

#[test]
fn misses_in_one_directory_run_side_by_side() {
    for cap in [0, TINY_CAP] {
        let (task, _) = uncached(&with_directories(&["a"], NAMES), cap);
        let _kept = task.handle(name("a", 0)).unwrap();
        thread::scope(|scope| {
            let (release, lookup) = held_lookup(scope, &task, "a");
            assert!((1..NAMES - 1).all(|number| task.exists(name("a", number)).unwrap()));
            drop(release);
            assert!(lookup.join().unwrap().unwrap());
        });
    }
}

#[test]
fn a_table_is_not_recycled_while_it_is_built_or_searched_but_is_afterwards() {
    for is_built in [false, true] {
        let (task, monitor) = uncached(&with_directories(&["a", "b"], NAMES), TINY_CAP);
        let _kept = ["/mnt/a", "/mnt/b"].map(|dir| task.handle(dir).unwrap());
        assert!(!is_built || task.exists(name("a", 0)).unwrap());
        // The best of several, since a name can be unlucky with the table's random keys.
        let look = |number| reads(|| assert!(task.exists(name("b", number)).unwrap()));
        let last_of_b = || (NAMES - 8..NAMES).map(look).min().unwrap();
        let scanning = thread::scope(|scope| {
            let (release, lookup) = held_lookup(scope, &task, "a");
            find_all(&task, "b");
            assert!((1..=TINY_CAP).contains(&monitor.dirhash_bytes()));
            let scanning = last_of_b();
            drop(release);
            assert!(lookup.join().unwrap().unwrap());
            scanning
        });
        // Twice, as a table that was built anew has to be recycled again.
        for _ in 0..2 {
            find_all(&task, "b");
            assert!(last_of_b() * 2 < scanning);
            find_all(&task, "a");
        }
        assert!(monitor.dirhash_bytes() <= TINY_CAP);
    }
}

#[test]
fn a_directory_is_removed_while_its_table_is_built_and_another_wants_the_room() {
    let image = with_directories(&["a", "b"], NAMES);
    edit(&image, |task| (0..NAMES).for_each(|number| task.remove_file(name("a", number)).unwrap()));
    let (task, monitor) = uncached(&image, TINY_CAP);
    thread::scope(|scope| {
        let (release, lookup) = held_lookup(scope, &task, "a");
        let removal = scope.spawn(|| task.remove_dir("/mnt/a"));
        find_all(&task, "b");
        drop(release);
        assert!(!lookup.join().unwrap().unwrap());
        removal.join().unwrap().unwrap();
    });
    task.remove_dir_all("/mnt/b").unwrap();
    task.statfs("/mnt").unwrap();
    assert_eq!(monitor.dirhash_bytes(), 0);
    unmount(task).unwrap();
    assert_consistent(&image);
}

#[test]
fn a_forced_unmount_waits_for_a_table_that_is_being_built() {
    let image = with_directories(&["a"], NAMES);
    let (task, monitor) = uncached(&image, TINY_CAP);
    task.write("/mnt/unsynced", "kept").unwrap();
    thread::scope(|scope| {
        let (release, lookup) = held_lookup(scope, &task, "a");
        let unmount = scope.spawn(|| task.unmount_with("/mnt", Unmount::Forced));
        while task.exists("/mnt/unsynced").is_ok_and(|exists| exists) {
            thread::yield_now();
        }
        assert!(monitor.outcome().is_none());
        drop(release);
        assert!(lookup.join().unwrap().unwrap_or_else(|error| error == Errno::EIO));
        unmount.join().unwrap().unwrap();
    });
    monitor.outcome().unwrap().unwrap();
    assert_eq!(edit(&image, |task| task.read("unsynced").unwrap()), b"kept");
}

#[test]
fn tables_are_recycled_under_threads_that_look_create_and_remove() {
    let dirs = ["a", "b", "c", "d"];
    let image = with_directories(&dirs, NAMES);
    let (task, monitor) = uncached(&image, 2 * TINY_CAP);
    thread::scope(|scope| {
        for thread in 0..4 {
            let (task, monitor, mut random) = (&task, &monitor, fastrand::Rng::with_seed(thread));
            scope.spawn(move || {
                for _ in 0..rounds(1000) {
                    let dir = dirs[random.usize(..4)];
                    let own = name(dir, NAMES + thread as usize);
                    assert!(!task.exists(&own).unwrap());
                    task.create_dir(&own).unwrap();
                    assert!(task.exists(name(dir, random.usize(..NAMES))).unwrap());
                    task.remove_dir(own).unwrap();
                    assert!(monitor.dirhash_bytes() <= 2 * TINY_CAP);
                }
            });
        }
    });
    unmount(task).unwrap();
    assert_consistent(&image);
    assert_eq!(mount(image, &Options::new()).read_dir("a").unwrap().count(), NAMES);
}

#[test]
fn by_default_no_directory_is_too_large_for_a_table() {
    let image = formatted(Layout::new(), 512 * MIB);
    let ufs = writable().open_storage(image).unwrap();
    let (monitor, task) = (ufs.monitor(), Task::new(ufs));
    task.write("file", "").and_then(|()| task.write("other", "")).unwrap();
    // Each of these names takes a chunk of its own.
    for number in 0..55_000 {
        task.hard_link(["file", "other"][number % 2], format!("{number:0250}")).unwrap();
    }
    assert!(monitor.dirhash_bytes() > 0);
}
