//! File locks: whose they are, when they end, waiting for them, and their limit. Call scripts hold the
//! splitting and merging of ranges to the kernel.

use std::fs::TryLockError;
use std::thread;

use lightfoot::LockKind::{Exclusive, Shared};
use lightfoot::LockOwner::{Client, OpenFile, Process};
use lightfoot::{
    Errno, File, LockOwner, OpenFlags, OpenOptions, Overlay, Program, Task, Tmpfs, Unmount,
};

use crate::blocking::block;
use crate::scene::*;

fn open(task: &Task, path: &str) -> File {
    task.open_with(path, OpenOptions::new().read(true).write(true).create(true)).unwrap()
}

fn fork(task: &Task) -> Task {
    task.spawn().start().unwrap()
}

/// Whether any range of the file is locked, as a process that has no locks sees it.
fn is_locked(task: &Task, path: &str) -> bool {
    let other = task.spawn().inherit_descriptors(false).start().unwrap();
    open(&other, path).conflicting_lock(Process, Exclusive, ..).unwrap().is_some()
}

fn set_limit(task: &Task, locks: usize) {
    let mut limits = task.limits();
    limits.locks = locks;
    task.set_limits(limits);
}

#[test]
fn flock_has_the_methods_of_std_and_belongs_to_the_open_file() {
    for task in [Task::new(Tmpfs::new()), Task::new(Overlay::over(Tmpfs::new()))] {
        let (first, second) = (open(&task, "/file"), open(&task, "/file"));
        first.lock_shared().unwrap();
        second.try_lock_shared().unwrap();
        second.unlock().unwrap();
        let clone = first.try_clone().unwrap();
        drop(first);
        assert!(matches!(second.try_lock(), Err(TryLockError::WouldBlock)));
        assert_eq!(lightfoot::Error::from(second.try_lock().unwrap_err()), Errno::EAGAIN);
        second.try_lock_range(OpenFile, Exclusive, ..).expect("ranges ignore flock");

        let waiter = block(move || second.lock());
        drop(clone);
        waiter.finish().unwrap();
    }
}

#[test]
fn two_upgrades_of_a_flock_do_not_wait_for_each_other() {
    let task = tree(&[]);
    let [first, second] = [(); 2].map(|()| open(&task, "/file"));
    first.lock_shared().and_then(|()| second.lock_shared()).unwrap();
    let upgrade = block(move || first.lock());
    second.lock().unwrap();
    drop(second);
    upgrade.finish().unwrap();
}

#[test]
fn every_way_to_close_a_descriptor_ends_the_posix_locks_of_that_process_alone() {
    let task = tree(&["/file"]);
    let (file, table) = (open(&task, "/file"), task.descriptors());
    let number = || table.insert(task.open("/file").unwrap(), true).unwrap();
    let ends_locks = |close: &dyn Fn()| {
        file.lock_range(Process, Exclusive, 5..10).unwrap();
        close();
        !is_locked(&task, "/file")
    };
    assert!(ends_locks(&|| drop(task.read("/file"))));
    assert!(ends_locks(&|| drop(file.try_clone())));
    assert!(ends_locks(&|| task.spawn_thread().unwrap().open("/file").unwrap().close().unwrap()));
    assert!(ends_locks(&|| table.close(number()).unwrap()));
    assert!(ends_locks(&|| table.insert_at(number(), task.open("/").unwrap(), true).unwrap()));
    assert!(!ends_locks(&|| drop(table.get(number()))));
    assert!(!ends_locks(&|| drop(fork(&task))));
    assert!(ends_locks(&|| task.exec(Program::new("next"))));
    assert!(!ends_locks(&|| drop(file.used_by(&fork(&task)))));
    assert!(!ends_locks(&|| drop(task.open("/file").unwrap().keeping_process_locks())));
    assert!(!ends_locks(&|| drop(
        task.open_with("/file", &OpenOptions::from_flags(OpenFlags::PATH))
    )));
}

#[test]
fn a_process_s_locks_end_when_it_exits_and_are_not_its_child_s() {
    let first = tree(&[]);
    let parent = fork(&first);
    let number = parent.descriptors().insert(open(&parent, "/file"), false).unwrap();
    parent.descriptors().get(number).unwrap().lock_range(Process, Exclusive, ..).unwrap();
    let child = fork(&parent);
    let inherited = child.descriptors().get(number).unwrap();
    let held = inherited.conflicting_lock(Process, Shared, 7..8).unwrap().unwrap();
    assert_eq!((held.start, held.end, held.process_id), (0, None, Some(parent.process_id())));

    let waiter = block(move || inherited.lock_range(Process, Shared, ..));
    drop(parent);
    waiter.finish().unwrap();
}

#[test]
fn a_lock_that_is_granted_after_its_descriptor_was_closed_is_ebadf_and_is_not_kept() {
    let task = tree(&[]);
    let number = task.descriptors().insert(open(&task, "/file"), false).unwrap();
    let (child, holder) = (fork(&task), open(&task, "/file"));
    holder.lock_range(OpenFile, Exclusive, ..).unwrap();
    let in_use = child.descriptors().get(number).unwrap();
    let waiter = block(move || in_use.lock_range(Process, Exclusive, ..));
    child.descriptors().close(number).unwrap();
    drop(holder);
    assert_eq!(errno(waiter.finish()), Errno::EBADF);
    assert!(!is_locked(&task, "/file"));
}

#[test]
fn a_refused_flock_never_ends_one_that_another_thread_got_through_the_same_file() {
    let task = tree(&[]);
    let [shared, rival, probe] = [(); 3].map(|()| open(&task, "/file"));
    let contend = |_: &mut _| {
        if rival.try_lock().is_ok() {
            rival.unlock().unwrap();
        }
    };
    beside(&[&contend, &|_| drop(shared.try_lock())], || {
        for _ in 0..rounds(20_000) {
            shared.lock().unwrap();
            assert!(probe.try_lock_shared().is_err());
            shared.unlock().unwrap();
        }
    });
}

#[test]
fn a_holder_can_unlock_after_a_forced_unmount() {
    let task = tree(&["/dir/file", "/mnt/"]);
    task.bind("/dir", "/mnt").unwrap();
    let (holder, other) = (open(&task, "/mnt/file"), open(&task, "/dir/file"));
    holder.lock().and_then(|()| holder.lock_range(OpenFile, Exclusive, ..)).unwrap();
    task.unmount_with("/mnt", Unmount::Forced).unwrap();
    holder.unlock().and_then(|()| holder.unlock_range(OpenFile, ..)).unwrap();
    other.try_lock().unwrap();
    other.try_lock_range(OpenFile, Exclusive, ..).unwrap();
}

#[test]
fn a_lock_on_a_pipe_counts_in_the_namespace_that_made_the_pipe() {
    let task = tree(&[]);
    set_limit(&task, 0);
    let (_, writer) = task.pipe(OpenFlags::empty()).unwrap();
    assert_eq!(errno(writer.lock_range(Process, Exclusive, ..)), Errno::ENOLCK);
}

#[test]
fn unrelated_processes_with_one_id_are_two_owners() {
    let (task, stranger) = (tree(&["/file"]), tree(&[]));
    assert_eq!(task.process_id(), stranger.process_id());
    let file = open(&task, "/file");
    file.lock_range(Process, Exclusive, ..).unwrap();
    assert_eq!(errno(file.used_by(&stranger).try_lock_range(Process, Shared, ..)), Errno::EAGAIN);
    assert!(is_locked(&task, "/file"));
}

#[test]
fn a_client_s_locks_outlast_the_server_s_closes_and_show_its_process_id() {
    let task = tree(&[]);
    let (file, client) = (open(&task, "/file"), Client { id: 9, process_id: 4321 });
    file.lock_range(client, Shared, 3..=4).unwrap();
    let other = task.open("/file").unwrap();
    drop(other.try_clone());
    let held = other.conflicting_lock(Process, Exclusive, ..).unwrap().unwrap();
    assert_eq!((held.owner, held.process_id, held.end), (Some(client), Some(4321), Some(5)));
    other.unlock_range(client, ..).unwrap();
    assert!(!is_locked(&task, "/file"));
}

#[test]
#[expect(clippy::reversed_empty_ranges, reason = "that is the mistake")]
fn ranges_and_access_modes_are_checked() {
    let task = tree(&["/file"]);
    let (file, reader) = (open(&task, "/file"), task.open("/file").unwrap());
    assert_eq!(errno(file.try_lock_range(Process, Shared, 5..5)), Errno::EINVAL);
    assert_eq!(errno(file.try_lock_range(Process, Shared, 6..5)), Errno::EINVAL);
    assert_eq!(errno(file.try_lock_range(Process, Shared, 1 << 63..)), Errno::EINVAL);
    assert_eq!(errno(file.try_lock_range(Process, Shared, ..=u64::MAX)), Errno::EOVERFLOW);
    assert_eq!(errno(reader.try_lock_range(Process, Exclusive, ..)), Errno::EBADF);
    file.try_lock_range(Process, Shared, i64::MAX as u64..).unwrap();
}

#[test]
fn a_cycle_through_many_files_and_processes_is_edeadlk() {
    let first = tree(&[]);
    let tasks: Vec<_> = (0..20).map(|_| fork(&first)).collect();
    let path = |index: usize| format!("/{}", index % tasks.len());
    let own: Vec<_> = (0..20).map(|index| open(&tasks[index], &path(index))).collect();
    own.iter().for_each(|file| file.lock_range(Process, Exclusive, ..).unwrap());
    let mut next: Vec<_> = (0..20).map(|index| open(&tasks[index], &path(index + 1))).collect();
    let last = next.pop().unwrap();
    let waiters: Vec<_> =
        next.into_iter().map(|file| block(move || file.lock_range(Process, Shared, ..))).collect();
    assert_eq!(errno(last.lock_range(Process, Shared, ..)), Errno::EDEADLK);
    drop(own);
    waiters.into_iter().for_each(|waiter| waiter.finish().unwrap());
}

#[test]
fn a_wait_that_is_over_is_part_of_no_cycle() {
    let task = tree(&[]);
    let (one, two) = (fork(&task), fork(&task));
    let (first, second) = (open(&one, "/file"), open(&two, "/file"));
    for is_interrupted in [true, false].repeat(rounds(100)) {
        first.lock_range(Process, Exclusive, 0..1).unwrap();
        second.lock_range(Process, Exclusive, 1..2).unwrap();
        let shared = second.used_by(&two).keeping_process_locks();
        let waiter = block(move || {
            let result = shared.lock_range(Process, Exclusive, 0..1);
            shared.unlock_range(Process, ..).and(result)
        });
        if is_interrupted {
            assert_eq!(errno(waiter.interrupt()), Errno::EINTR);
            second.lock_range(Process, Exclusive, 1..2).unwrap();
            let shared = first.used_by(&one).keeping_process_locks();
            let reverse = block(move || shared.lock_range(Process, Exclusive, 1..2));
            second.unlock_range(Process, ..).and(reverse.finish()).unwrap();
        } else {
            // The waiter has been woken, and has most likely not run yet.
            first.unlock_range(Process, ..).unwrap();
            first.lock_range(Process, Exclusive, 1..2).and(waiter.finish()).unwrap();
        }
        first.unlock_range(Process, ..).unwrap();
    }
}

#[test]
fn a_waiter_goes_on_only_when_nothing_is_in_its_way() {
    let task = tree(&[]);
    let [first, second, third] = [(); 3].map(|()| open(&task, "/file"));
    first.lock_range(OpenFile, Exclusive, 0..10).unwrap();
    second.lock_range(OpenFile, Exclusive, 10..20).unwrap();
    let waiter = block(move || third.lock_range(OpenFile, Shared, 5..15));
    first.unlock_range(OpenFile, 0..9).unwrap();
    waiter.assert_asleep();
    first.unlock_range(OpenFile, 9..).unwrap();
    waiter.assert_asleep();
    second.lock_range(OpenFile, Shared, 10..15).unwrap();
    waiter.finish().unwrap();
}

#[test]
fn threads_that_lock_a_counter_lose_no_increment() {
    let task = tree(&[]);
    let (threads, each) = (6, rounds(500) as u64);
    let count = |way: usize| {
        let process = fork(&task);
        let (file, mut value) = (open(&process, &format!("/{}", way % 2)), [0; 8]);
        let owner: LockOwner = [Process, OpenFile, Client { id: 1, process_id: 1 }][way / 2];
        for _ in 0..each {
            if way.is_multiple_of(2) {
                file.lock()
            } else {
                file.lock_range(owner, Exclusive, 0..8)
            }
            .unwrap();
            file.read_at(&mut value, 0).unwrap();
            thread::yield_now();
            file.write_at(&(u64::from_le_bytes(value) + 1).to_le_bytes(), 0).unwrap();
            file.unlock().and_then(|()| file.unlock_range(owner, 0..8)).unwrap();
        }
    };
    thread::scope(|scope| (0..threads).for_each(|way| drop(scope.spawn(move || count(way)))));
    for path in ["/0", "/1"] {
        assert_eq!(task.read(path).unwrap(), (3 * each).to_le_bytes());
    }
}

#[test]
fn a_forced_unmount_wakes_those_who_wait_through_that_mount_and_no_others() {
    let task = tree(&["/dir/file", "/mnt/"]);
    task.bind("/dir", "/mnt").unwrap();
    let holder = open(&task, "/dir/file");
    holder.lock().and_then(|()| holder.lock_range(OpenFile, Exclusive, ..)).unwrap();
    let [for_flock, for_range, spared] =
        ["/mnt/file", "/mnt/file", "/dir/file"].map(|path| open(&task, path));
    let killed =
        [block(move || for_flock.lock()), block(move || for_range.lock_range(Process, Shared, ..))];
    let spared = block(move || spared.lock());
    task.unmount_with("/mnt", Unmount::Forced).unwrap();
    assert_eq!(killed.map(|waiter| errno(waiter.finish())), [Errno::EIO; 2]);
    spared.assert_asleep();
    drop(holder);
    spared.finish().unwrap();
}

#[test]
fn the_limit_counts_ranges_and_is_each_guest_s_own() {
    let task = tree(&["/dir/file"]);
    set_limit(&task, 10);
    let fill = |task: &Task, path| {
        let file = open(task, path);
        let taken =
            (0..).take_while(|at| file.lock_range(OpenFile, Shared, 4 * at..4 * at + 3).is_ok());
        (taken.count(), file)
    };
    let (count, file) = fill(&task, "/dir/file");
    assert_eq!(count, 10);
    assert_eq!(errno(file.unlock_range(OpenFile, 1..2)), Errno::ENOLCK, "it would split a range");
    assert_eq!(errno(file.lock()), Errno::ENOLCK);
    file.lock_range(OpenFile, Shared, 3..4).expect("it joins two ranges");
    file.unlock_range(OpenFile, 1..2).unwrap();

    let guest = task.spawn().own_namespace().root("/dir").start().unwrap();
    let (count, _kept) = fill(&guest, "/file");
    assert_eq!(count, 10);
    guest.unshare_mounts().unwrap();
    let inner = guest.spawn().own_namespace().start().unwrap();
    assert_eq!([fill(&guest, "/file").0, fill(&inner, "/file").0], [0, 0]);

    drop(file);
    assert_eq!(fill(&task, "/dir/file").0, 10);
}

/// With a search that is linear in either, this would take hours.
#[test]
fn a_file_takes_a_hundred_thousand_ranges_or_owners() {
    let task = tree(&[]);
    let file = open(&task, "/file");
    let client = |id| Client { id, process_id: 1 };
    for at in 0..100_000 {
        file.lock_range(Process, Exclusive, 2 * at..2 * at + 1).unwrap();
        assert_eq!(file.conflicting_lock(Process, Exclusive, ..200_000).unwrap(), None);
        file.lock_range(client(at), Shared, 200_000..).unwrap();
    }
    let held = file.conflicting_lock(OpenFile, Shared, 77_777..).unwrap().unwrap();
    assert_eq!((held.start, held.end), (77_778, Some(77_779)));
    drop(file);
    assert!(!is_locked(&task, "/file"));
}
