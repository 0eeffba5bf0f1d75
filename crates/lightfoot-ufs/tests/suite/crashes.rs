//! A storage that stops at each write in turn, and loses what was not yet flushed.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use lightfoot::{RenameMode, Task};
use lightfoot_ufs::{Layout, Memory, Options, Storage};
use test_support::{RandomCalls, Snapshot, rounds};

use crate::image::*;

enum Event {
    Write(u64, Vec<u8>),
    Flush,
    /// An fsync has returned.
    Synced,
}

#[derive(Clone, Default)]
struct Journal(Arc<Mutex<Vec<Event>>>);

impl Journal {
    fn observe(&self, image: &Memory) -> impl Storage {
        let events = Arc::clone(&self.0);
        Observed::new(image, move |request| {
            events.lock().unwrap().extend(match request {
                Request::Write(offset, data) => Some(Event::Write(offset, data.to_vec())),
                Request::Flush => Some(Event::Flush),
                Request::Read => None,
            });
            Ok(())
        })
    }

    fn sync(&self, task: &Task) {
        task.open("/mnt").unwrap().sync_all().unwrap();
        self.0.lock().unwrap().push(Event::Synced);
    }

    /// Shows `examine` images that a crash could leave of `before`, and how many fsyncs had returned.
    /// At each write: with all the unflushed ones, with that one alone, and with some sectors of each.
    fn crashes(&self, before: &[u8], mut examine: impl FnMut(Memory, usize, String)) {
        let (flushed, events) = (Memory::from(before), self.0.lock().unwrap());
        let (mut unflushed, mut syncs, mut random) = (Vec::new(), 0, Rng::with_seed(1));
        for (number, event) in events.iter().enumerate() {
            let mut choices = 0..3;
            match event {
                Event::Write(offset, data) => unflushed.push((*offset, data)),
                Event::Synced => (syncs, choices) = (syncs + 1, 3..4),
                Event::Flush => {
                    unflushed.drain(..).for_each(|(at, data)| flushed.write_at(data, at).unwrap());
                    continue;
                }
            }
            for choice in choices {
                let image = Memory::from(&flushed.to_vec()[..]);
                for (index, &(offset, data)) in unflushed.iter().enumerate() {
                    let (head, rest) = data.split_at(data.len().min(512 - offset as usize % 512));
                    let mut at = offset;
                    for sector in [head].into_iter().chain(rest.chunks(512)) {
                        if [true, index + 1 == unflushed.len(), random.bool(), false][choice] {
                            image.write_at(sector, at).unwrap();
                        }
                        at += sector.len() as u64;
                    }
                }
                examine(image, syncs, format!("event {number}, choice {choice}"));
            }
        }
    }
}

fn repaired(image: &Memory, context: &str) -> Snapshot {
    let report = Options::new().repair(image.clone()).unwrap();
    assert!(report.is_repairable(), "{context}: {:?}", report.problems());
    assert_eq!(problems(image), [""; 0], "{context}, after {:?}", report.problems());
    contents(image)
}

#[test]
fn every_crash_repairs_and_keeps_what_was_synced() {
    for seed in 0..rounds(3) {
        let (image, journal) = (formatted(small_blocks(), MIB), Journal::default());
        let mut calls = RandomCalls::new(seed, 60_000);
        edit(&image, |task| (0..60).for_each(|_| drop(calls.make(task))));
        let (before, task) = (image.to_vec(), mount(journal.observe(&image), &writable()));
        // For each fsync, the tree after each call until the next.
        let (mut periods, mut exchanges) = (Vec::new(), BTreeSet::new());
        for period in 0..4 {
            let states = periods.push_mut(vec![Snapshot::of(&task, ".")]);
            for _ in 0..25 {
                let (call, result) = calls.make(&task);
                exchanges
                    .extend((result.is_ok() && call.starts_with("call 19 ")).then_some(period));
                states.push(Snapshot::of(&task, "."));
            }
            journal.sync(&task);
        }
        periods.push(vec![Snapshot::of(&task, ".")]);
        unmount(task).unwrap();

        journal.crashes(&before, |image, syncs, when| {
            let context = format!("seed {seed}, {when}");
            let (found, states) = (repaired(&image, &context), &periods[syncs]);
            let has_lost = found.0.contains_key(&b"/lost+found"[..]);
            assert!(exchanges.contains(&syncs) || !has_lost, "{context}");
            if when.ends_with("choice 3") {
                found.assert_equals(&states[0], &context);
            }
            for (path, synced) in &states[0].0 {
                if states.iter().all(|state| state.0.get(path) == Some(synced)) && synced.len > 0 {
                    let pages = found.0.get(path).map(|object| &object.pages);
                    assert!(pages == Some(&synced.pages), "{context}: {}", path.escape_ascii());
                }
            }
        });
    }
}

/// What the files of a tree hold.
fn texts(tree: &Snapshot) -> BTreeSet<Vec<u8>> {
    tree.0.values().filter_map(|object| object.pages.get(&0).cloned()).collect()
}

#[test]
fn no_crash_while_names_move_loses_a_file_nor_does_a_crash_during_repair() {
    for seed in 0..rounds(6) {
        let (image, journal) = (formatted(small_blocks(), MIB), Journal::default());
        let (mut random, exchanges) = (Rng::with_seed(seed), seed % 2 == 1);
        let mut path = || {
            let names =
                (0..random.usize(1..=3)).map(|_| random.char('a'..='e').to_string().repeat(150));
            names.collect::<Vec<_>>().join("/")
        };
        edit(&image, |task| {
            for number in 0..40 {
                let _ = if number % 2 == 0 {
                    task.create_dir(path())
                } else {
                    task.write(path(), [number])
                };
            }
        });
        let (before, all) = (image.to_vec(), texts(&contents(&image)));
        let task = mount(journal.observe(&image), &writable());
        for number in 0..120 {
            let (from, to) = (path(), path());
            let _ = match number % 6 {
                0 => task.create_dir(to),
                1 => task.hard_link(&from, to).and_then(|()| task.remove_file(from)),
                2 => task.remove_dir(from),
                3 if exchanges => task.rename_with(from, to, RenameMode::Exchange),
                _ => task.rename_with(from, to, RenameMode::NoReplace),
            };
        }
        unmount(task).unwrap();

        journal.crashes(&before, |image, _, when| {
            let (context, crashed, again) =
                (format!("seed {seed}, {when}"), image.to_vec(), Journal::default());
            Options::new().repair(again.observe(&image)).unwrap();
            let found = repaired(&image, &context);
            assert_eq!(texts(&found), all, "{context}");
            assert!(exchanges || !found.0.contains_key(&b"/lost+found"[..]), "{context}");
            if when.ends_with("0, choice 2") {
                again.crashes(&crashed, |image, _, then| {
                    let context = format!("{context}, and in the repair {then}");
                    assert_eq!(texts(&repaired(&image, &context)), all, "{context}");
                });
            }
        });
    }
}

#[test]
fn a_file_that_is_replaced_by_rename_is_whole_after_any_crash() {
    let (image, journal) = (formatted(small_blocks(), MIB), Journal::default());
    edit(&image, |task| task.write("config", [1; 70_000]).unwrap());
    let (before, task) = (image.to_vec(), mount(journal.observe(&image), &writable()));
    for version in 2..5 {
        task.write("new", [version; 70_000]).unwrap();
        task.rename("new", "config").unwrap();
    }
    unmount(task).unwrap();
    let mut seen = BTreeSet::new();
    journal.crashes(&before, |image, _, when| {
        repaired(&image, &when);
        let data = edit(&image, |task| task.read("config").unwrap());
        assert!(data[0] != 0 && data == [data[0]; 70_000], "{when}");
        seen.insert(data[0]);
    });
    assert!(seen.contains(&1) && seen.contains(&4));
}

/// Shows `examine` each repaired tree that a crash during `change` can leave.
fn each_crash(image: &Memory, change: impl FnOnce(&Task), examine: impl Fn(Snapshot, &str)) {
    let journal = Journal::default();
    let (before, task) = (image.to_vec(), mount(journal.observe(image), &writable()));
    change(&task);
    unmount(task).unwrap();
    journal.crashes(&before, |image, _, when| examine(repaired(&image, &when), &when));
}

fn has_nothing_lost(tree: Snapshot, when: &str) {
    assert!(!tree.0.contains_key(&b"/lost+found"[..]), "{when}");
}

/// With `dir/log`, which has an indirect block. Only `dir/spacer` shares its inode's sector.
fn with_a_log() -> Memory {
    let image = formatted(small_blocks(), MIB);
    edit(&image, |task| {
        task.create_dir("dir").unwrap();
        for (path, len) in [("dir/log", 70_000), ("dir/spacer", 1), ("dir/other", 1)] {
            task.write(path, vec![1; len]).unwrap();
        }
    });
    image
}

/// Makes the log's inode late, as each cut waits for the indirect block.
fn delay_log(task: &Task) {
    [65_000, 60_000, 55_000].iter().for_each(|&len| task.truncate("dir/log", len).unwrap());
}

fn long_name(letter: &str) -> String {
    format!("dir/{}", letter.repeat(250))
}

#[test]
fn no_crash_while_a_tree_is_removed_brings_its_files_to_lost_and_found() {
    let change = |task: &Task| {
        delay_log(task);
        task.remove_dir_all("dir").unwrap();
    };
    each_crash(&with_a_log(), change, has_nothing_lost);
}

#[test]
fn a_directory_that_moves_as_it_grows_takes_no_change_to_the_disk_early() {
    let change = |task: &Task| {
        task.write(long_name("a"), "").unwrap();
        delay_log(task);
        task.rename("dir/log", "log").unwrap();
        task.hard_link("dir/other", long_name("b")).unwrap();
    };
    each_crash(&with_a_log(), change, has_nothing_lost);
}

#[test]
fn a_name_that_comes_back_in_another_chunk_is_never_there_twice() {
    let image = with_a_log();
    edit(&image, |task| task.hard_link("dir/log", long_name("a")).unwrap());
    edit(&image, |task| task.write(long_name("b"), "").unwrap());
    edit(&image, |task| task.remove_file(long_name("b")).unwrap());
    let change = |task: &Task| {
        delay_log(task);
        task.remove_file(long_name("a")).unwrap();
        ["c", "a"].iter().for_each(|letter| task.write(long_name(letter), "").unwrap());
    };
    each_crash(&image, change, has_nothing_lost);
}

#[test]
fn what_a_disk_held_before_is_never_taken_for_inodes() {
    let image = Memory::from(&vec![0xff; MIB as usize][..]);
    small_blocks().format(image.clone()).unwrap();
    let change = |task: &Task| (0..40).for_each(|name| task.write(name.to_string(), "").unwrap());
    each_crash(&image, change, has_nothing_lost);
}

#[test]
fn an_idle_filesystem_writes_its_changes() {
    let image = formatted(Layout::new(), MIB);
    let task = mount(image.clone(), &writable());
    for name in ["first", "second"] {
        task.write(name, "kept").unwrap();
        let start = std::time::Instant::now();
        while !mount(Memory::from(&image.to_vec()[..]), &Options::new())
            .read(name)
            .is_ok_and(|data| data == b"kept")
        {
            assert!(start.elapsed().as_secs() < 60, "{name} is never written");
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
    }
}
