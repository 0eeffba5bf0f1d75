//! Ids, parents and threads.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use lightfoot::{Credentials, Errno, Program, Task, Tmpfs};

use crate::scene::{beside, errno, rounds, tree};

fn ids(task: &Task) -> [u32; 3] {
    [task.id(), task.process_id(), task.parent_id()]
}

#[test]
fn process_1_adopts_orphans() {
    let first = tree(&[]);
    let child = first.spawn().start().unwrap();
    let thread = child.spawn_thread().unwrap();
    let grandchild = thread.spawn().start().unwrap();
    assert_eq!(
        [&first, &child, &thread, &grandchild].map(ids),
        [[1, 1, 0], [2, 2, 1], [3, 2, 1], [4, 4, 2]]
    );
    drop(child);
    assert_eq!(grandchild.parent_id(), 2);
    drop(thread);
    let _namesake = first.spawn().id(2).start().unwrap();
    assert_eq!(grandchild.parent_id(), 1);
}

#[test]
fn ids_are_reused_only_past_the_limit_and_never_while_a_process_has_threads() {
    let first = tree(&[]);
    first.set_id_limit(6);
    let spawn = || first.spawn().start();
    assert_eq!(spawn().unwrap().id(), 2);
    let thread = spawn().unwrap().spawn_thread().unwrap();
    let rest = [spawn().unwrap(), spawn().unwrap()];
    assert_eq!([&thread, &rest[0], &rest[1]].map(Task::id), [4, 5, 2]);
    assert_eq!([spawn(), first.spawn_thread()].map(errno), [Errno::EAGAIN; 2]);
    assert_eq!(
        [3, 0, 6].map(|id| errno(first.spawn().id(id).start())),
        [Errno::EEXIST, Errno::EINVAL, Errno::EINVAL]
    );
}

#[test]
fn threads_share_all_but_their_id_and_name() {
    let task = tree(&["/jail/home/"])
        .spawn()
        .program(Program::new("/bin/a-name-that-is-too-long"))
        .start()
        .unwrap();
    let thread = task.spawn_thread().unwrap();
    thread.set_name("worker");
    thread.unshare_mounts().unwrap();
    thread.mount("/jail/home", Tmpfs::new()).unwrap();
    thread.set_root("/jail").unwrap();
    thread.set_current_dir("/home").unwrap();
    thread.set_umask(0o077);
    thread.set_credentials(Credentials::new(7, 8));
    assert_eq!([&task, &thread].map(Task::name), ["a-name-that-is-", "worker"]);
    assert_eq!((task.umask(), task.credentials()), (0o077, Credentials::new(7, 8)));
    assert_eq!(
        (task.current_dir().unwrap().to_str(), task.mounts().unwrap().len()),
        (Some("/home"), 1)
    );
}

#[test]
fn once_one_thread_has_seen_a_change_none_sees_the_state_before() {
    let first = tree(&[]);
    let threads: Vec<_> = (0..16).map(|_| first.spawn_thread().unwrap()).collect();
    let (count, latest) = (rounds(3000), AtomicUsize::new(0));
    (0..=count).for_each(|dir| first.create_dir(format!("/{dir}")).unwrap());
    first.set_current_dir("/0").unwrap();
    let look = |random: &mut fastrand::Rng| {
        let seen = latest.load(SeqCst);
        let cwd = random.choice(&threads).unwrap().current_dir().unwrap();
        let now: usize = cwd.to_str().unwrap()[1..].parse().unwrap();
        assert!(now >= seen, "back from {seen} to {now}");
        latest.fetch_max(now, SeqCst);
    };
    beside(&[&look], || {
        (1..=count).for_each(|dir| first.set_current_dir(format!("/{dir}")).unwrap())
    });
}
