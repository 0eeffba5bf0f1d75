//! Seeded runs of racing threads, on a tmpfs and on a cached back end that keeps evicting.

use std::collections::HashSet;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use lightfoot::backend::{Lease, Traits};
use lightfoot::testing::{WalkMode, on_stall, set_walk_mode};
use lightfoot::{Errno, Handle, OpenOptions, RenameMode, Resolve, Task};

use crate::remote::Remote;
use crate::scene::{names, rounds, start, tree};

/// Runs `test` on a fresh, empty root of each kind; a deadlock fails it.
fn on_each_back_end(test: fn(&Task)) {
    let cached = |lease: Lease| {
        let remote = Remote::new(tree(&[])).leased(move || lease.clone());
        remote.with(|remote| remote.traits = Traits::cached().cache_budget(3000)).mounted()
    };
    for task in [tree(&[]), cached(Lease::FOREVER), cached(Lease::NEVER)] {
        (0..rounds(1)).for_each(|round| {
            task.create_dir(format!("/{round}")).unwrap();
            start(&task.spawn().root(format!("/{round}")).start().unwrap(), test).finish();
        });
    }
}

/// Gives this thread one of the walk's modes, and has it yield now and then at the stall points.
fn unsettle(number: usize) -> fastrand::Rng {
    let mut random = fastrand::Rng::with_seed(fastrand::Rng::with_seed(number as u64).u64(..));
    let mut coin = random.fork();
    on_stall(move |_| {
        if coin.u8(..) < 4 {
            thread::yield_now();
        }
    });
    set_walk_mode(
        [WalkMode::PinnedFirst, WalkMode::PinnedFirst, WalkMode::HandoverAt(1), WalkMode::HeldOnly]
            [number % 4],
    );
    random
}

/// Runs `read` on four threads, over and over, until `write` has finished on two.
pub fn race(write: impl Fn(usize, fastrand::Rng) + Sync, read: impl Fn() + Sync) {
    struct Done<'a>(&'a AtomicBool);
    impl Drop for Done<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let done = AtomicBool::new(false);
    let (write, read, done) = (&write, &read, &done);
    thread::scope(|scope| {
        for number in 0..4 {
            scope.spawn(move || {
                unsettle(number);
                read();
                while !done.load(Ordering::Relaxed) {
                    read();
                    thread::yield_now();
                }
            });
        }
        let _done = Done(done);
        thread::scope(|scope| {
            for number in 0..2 {
                scope.spawn(move || write(number, unsettle(4 + number * 2)));
            }
        });
    });
}

pub fn a_replaced_name_is_never_absent(task: &Task) {
    task.create_dir_all("/dir/staging").unwrap();
    task.write("/dir/config", [0; 100]).unwrap();
    race(
        |writer, mut random| {
            for _ in 0..2000 {
                let draft =
                    format!("{}/{writer}", random.choice(["/dir", "/dir/staging"]).unwrap());
                task.write(&draft, [random.u8(..); 100]).unwrap();
                task.rename(&draft, "/dir/config").unwrap();
            }
        },
        || {
            assert_eq!(task.metadata("/dir/config").unwrap().len(), 100);
            assert_eq!(task.canonicalize("/dir/config").unwrap().to_str(), Some("/dir/config"));
            let contents = task.read("/dir/config").unwrap();
            assert_eq!(contents, [contents[0]; 100]);
        },
    );
}

#[test]
fn a_name_that_is_replaced_by_rename_is_never_absent() {
    on_each_back_end(a_replaced_name_is_never_absent);
}

pub fn one_exclusive_create_wins(task: &Task) {
    let (barrier, winners) = (Barrier::new(4), AtomicUsize::new(0));
    let (barrier, winners) = (&barrier, &winners);
    thread::scope(|scope| {
        for number in 0..4 {
            scope.spawn(move || {
                unsettle(number);
                for name in 0..500 {
                    barrier.wait();
                    match task.open_with(
                        format!("/{name}"),
                        OpenOptions::new().write(true).create_new(true),
                    ) {
                        Ok(_) => drop(winners.fetch_add(1, Ordering::Relaxed)),
                        Err(error) => assert_eq!(error, Errno::EEXIST),
                    }
                }
            });
        }
    });
    assert_eq!((winners.load(Ordering::Relaxed), names(task, "/").len()), (500, 500));
}

#[test]
fn of_racing_exclusive_creates_one_wins() {
    on_each_back_end(one_exclusive_create_wins);
}

pub fn crossing_renames_keep_a_tree(task: &Task) {
    let make = |name: usize| {
        task.create_dir(format!("/{name}")).unwrap();
        task.handle(format!("/{name}")).unwrap()
    };
    let dirs: Vec<Handle> = (0..6).map(make).chain([task.handle("/").unwrap()]).collect();
    let moved = AtomicUsize::new(0);
    race(
        |_, mut random| {
            for _ in 0..8000 {
                let [from, to] = [(); 2].map(|()| &dirs[random.usize(..dirs.len())]);
                let [old, new] = [(); 2].map(|()| random.usize(..6).to_string());
                let mode = random.choice([RenameMode::NoReplace, RenameMode::Exchange]).unwrap();
                match task
                    .rename_with(from.at(&old), to.at(&new), mode)
                    .map_err(|error| error.errno())
                {
                    Ok(()) => drop(moved.fetch_add(1, Ordering::Relaxed)),
                    Err(errno) => assert!(
                        matches!(errno, Errno::ENOENT | Errno::EEXIST | Errno::EINVAL),
                        "{errno}"
                    ),
                }
            }
        },
        || dirs.iter().for_each(|dir| drop(task.canonicalize(dir).unwrap())),
    );
    assert!(moved.into_inner() > 100);
    // Each is still reached from the root, by a path of its own.
    let ino = |dir: &dyn lightfoot::ToLocation| task.metadata(dir).unwrap().ino();
    let reached: HashSet<_> =
        dirs.iter().map(|dir| ino(&task.canonicalize(dir).unwrap())).collect();
    assert_eq!(reached, dirs.iter().map(|dir| ino(dir)).collect());
}

#[test]
fn crossing_renames_neither_deadlock_nor_make_a_loop() {
    on_each_back_end(crossing_renames_keep_a_tree);
}

pub fn a_scoped_walk_stays_inside(task: &Task) {
    for (dir, contents) in [("/jail", "inside"), ("/outside", "escaped")] {
        task.create_dir_all(format!("{dir}/a")).unwrap();
        task.write(format!("{dir}/file"), contents).unwrap();
    }
    task.create_dir_all("/jail/a/b/c").unwrap();
    let jail = task.handle("/jail").unwrap();
    race(
        |_, _| {
            for _ in 0..2000 {
                let _ = task.rename("/jail/a/b", "/outside/a/b");
                let _ = task.rename("/outside/a/b", "/jail/a/b");
            }
        },
        || {
            for resolve in [Resolve::BENEATH, Resolve::IN_ROOT] {
                match task.read_to_string(jail.at("a/b/c/../c/../../../file").resolve(resolve)) {
                    Ok(contents) => assert_eq!(contents, "inside"),
                    Err(error) => assert_eq!(error, Errno::ENOENT),
                }
            }
        },
    );
}

#[test]
fn a_scoped_walk_never_escapes_during_a_rename() {
    on_each_back_end(a_scoped_walk_stays_inside);
}

#[test]
fn a_call_sees_every_change_that_had_returned_before_it_began() {
    on_each_back_end(|task| {
        task.create_dir_all("/top/current").unwrap();
        task.write("/top/current/version", "").unwrap();
        let published = AtomicUsize::new(0);
        race(
            |writer, _| {
                for version in (1..1500).filter(|_| writer == 0) {
                    task.create_dir("/next").unwrap();
                    task.write("/next/version", vec![0; version]).unwrap();
                    task.rename_with("/next", "/top/current", RenameMode::Exchange).unwrap();
                    published.store(version, Ordering::Release);
                    task.rename("/next", format!("/old-{version}")).unwrap();
                }
            },
            || {
                let at_least = published.load(Ordering::Acquire) as u64;
                assert!(task.metadata("/top/current/version").unwrap().len() >= at_least);
            },
        );
    });
}

#[test]
fn names_that_stay_are_found_and_listed_once_while_others_come_and_go() {
    on_each_back_end(|task| {
        let kept: Vec<_> = (0..10).map(|index| format!("kept-{index}")).collect();
        kept.iter().for_each(|name| task.write(name, "").unwrap());
        race(
            |writer, mut random| {
                for _ in 0..40 {
                    let mut batch: Vec<_> =
                        (0..random.usize(..150)).map(|index| format!("{writer}-{index}")).collect();
                    batch.iter().for_each(|name| task.create_dir(name).unwrap());
                    random.shuffle(&mut batch);
                    batch.iter().for_each(|name| task.remove_dir(name).unwrap());
                }
            },
            || {
                assert!(kept.iter().all(|name| task.exists(name).unwrap()));
                let listed = names(task, "/").into_iter().filter(|name| name.starts_with("kept"));
                assert_eq!(listed.collect::<Vec<_>>(), kept);
            },
        );
    });
}

#[test]
fn a_contended_file_is_freed_exactly_when_its_last_user_goes() {
    let task = tree(&[]);
    let empty = task.statfs("/").unwrap();
    race(
        |_, _| {
            for _ in 0..rounds(300) {
                task.write("/hot", [1; 5000]).unwrap();
                (0..300).for_each(|_| drop(task.open("/hot")));
                let _ = task.remove_file("/hot");
            }
        },
        || {
            for file in (0..100).filter_map(|_| task.open("/hot").ok()) {
                let mut byte = [1];
                file.read_at(&mut byte, 4999).unwrap();
                assert_eq!(byte, [1]);
            }
        },
    );
    assert_eq!(task.statfs("/").unwrap(), empty);
}
