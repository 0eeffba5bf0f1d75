//! Calls that are interrupted while they wait for the server.

use std::thread;
use std::time::Duration;

use lightfoot::{Errno, Interrupt, OpenFlags, OpenOptions, Result, Task, Tmpfs, Unmount};
use lightfoot_nfs::Nfs;
use test_support::nfs::{Fate, Mock, Procedure, Proxy, Server};

use crate::scene::{client, contents, errno, eventually, names, noise, open_rw, watched};

on_servers! {
    usual:
    an_interrupted_close_keeps_its_data,
    an_interrupted_unlink_keeps_an_open_file_until_it_is_closed,
    appends_that_are_interrupted_at_random_land_exactly_once,
}

/// Interrupts `call` while the proxy holds the reply to its first `procedure`. The reply stays held.
fn interrupted<T: Send>(
    proxy: &Proxy,
    procedure: Procedure,
    call: impl FnOnce() -> Result<T> + Send,
) {
    let interrupt = Interrupt::new();
    proxy.once(move |call| call.procedure == procedure, Fate::Hold);
    let result = thread::scope(|scope| {
        let caller = scope.spawn(|| interrupt.scope(call));
        proxy.await_held(1);
        interrupt.raise();
        caller.join().unwrap()
    });
    assert_eq!(errno(result), Errno::EINTR, "{procedure:?}");
    assert!(!interrupt.clear(), "the call has not taken the interrupt");
}

/// Mounts the export through a proxy at `/mnt`, where it can be unmounted.
fn mounted(server: &Mock) -> (Proxy, Task) {
    let (proxy, task) = (Proxy::start(&server.url()), Task::new(Tmpfs::new()));
    task.create_dir("/mnt").unwrap();
    task.mount("/mnt", Nfs::connect(proxy.url()).unwrap()).unwrap();
    (proxy, task)
}

/// Runs `call` with an interrupt pending. Also returns whether it still is.
fn with_pending<T>(call: impl FnOnce() -> T) -> (T, bool) {
    let interrupt = Interrupt::new();
    interrupt.raise();
    (interrupt.scope(call), interrupt.clear())
}

#[test]
fn each_call_can_be_interrupted_and_leaves_the_cache_true() {
    use Procedure::*;
    type Call = fn(&Task) -> Result<()>;
    let calls: [(Procedure, Call); 10] = [
        (Lookup, |task| task.metadata("/unseen").map(drop)),
        (Read, |task| contents(&task.open("/f")?).map(drop)),
        (ReadDirPlus, |task| task.read_dir("/")?.try_for_each(|entry| entry.map(drop))),
        (FsStat, |task| task.statfs("/").map(drop)),
        (SetAttr, |task| task.truncate("/f", 1)),
        (Create, |task| task.create("/new").map(drop)),
        (MkDir, |task| task.create_dir("/new")),
        (Link, |task| task.hard_link("/f", "/new")),
        (Rename, |task| task.rename("/f", "/new")),
        (Remove, |task| task.remove_file("/f")),
    ];
    for (procedure, call) in calls {
        let server = Mock::start();
        let (task, proxy) = watched(&server);
        let seen = |task: &Task| {
            ["/f", "/new"]
                .map(|path| task.metadata(path).ok().map(|file| (file.len(), file.nlink())))
        };
        task.write("/f", "data").unwrap();
        seen(&task);
        interrupted(&proxy, procedure, || call(&task));
        proxy.release();
        assert_eq!(seen(&task), seen(&server.tree), "{procedure:?}");
    }
}

#[test]
fn a_pending_interrupt_is_taken_only_by_a_call_that_fails_with_it() {
    let server = Mock::start();
    let (task, proxy) = watched(&server);
    let file = open_rw(&task, "/f");
    proxy.freeze(true);
    assert!(matches!(with_pending(|| file.write_next(b"data")), (Ok(4), true)));
    assert_eq!(with_pending(|| errno(file.set_len(0))), (Errno::EINTR, false));
    assert_eq!(with_pending(|| errno(file.sync_all())), (Errno::EINTR, false));
    assert_eq!(with_pending(|| drop(file)), ((), true));
    proxy.freeze(false);
    eventually(|| server.tree.read("/f").unwrap() == b"data");
}

#[test]
fn a_write_waits_for_an_interrupted_truncation() {
    let server = Mock::start();
    let (task, proxy) = watched(&server);
    let file = open_rw(&task, "/f");
    interrupted(&proxy, Procedure::SetAttr, || file.set_len(0));
    assert_eq!(with_pending(|| errno(file.write_at(b"new", 0))), (Errno::EINTR, false));
    proxy.release();
    file.write_at(b"new", 0).and_then(|_| file.close()).unwrap();
    assert_eq!(server.tree.read("/f").unwrap(), b"new");
}

#[test]
fn a_change_that_never_reached_the_server_is_not_made_later() {
    let server = Mock::start();
    let (task, proxy) = watched(&server);
    task.write("/f", "data").unwrap();
    let file = task.open("/f").unwrap();
    server.refuse(|call| (call.procedure == Procedure::Rename).then_some(10008));
    interrupted(&proxy, Procedure::Rename, || task.remove_file("/f"));
    server.refuse(|_| None);
    proxy.release();
    assert_eq!(task.metadata("/f").unwrap().nlink(), 1);
    // The second try must not take the file for one that has a `.nfs` name.
    task.remove_file("/f").unwrap();
    assert_eq!(contents(&file).unwrap(), b"data");
}

#[test]
fn an_interrupted_exclusive_create_still_gives_the_file_its_mode() {
    let server = Mock::start();
    let (task, proxy) = watched(&server);
    let create =
        || task.open_with("/f", OpenOptions::new().write(true).create_new(true).mode(0o640));
    interrupted(&proxy, Procedure::Create, create);
    proxy.release();
    assert_eq!(task.metadata("/f").unwrap().mode() & 0o777, 0o640);
}

fn an_interrupted_close_keeps_its_data(server: &impl Server) {
    let ((task, proxy), data) = (watched(server), noise(3 << 20));
    let file = open_rw(&task, "/f");
    file.write_next(&data).unwrap();
    proxy.freeze(true);
    assert_eq!(with_pending(|| errno(file.close())), (Errno::EINTR, false));
    server.restart("f", 0);
    proxy.freeze(false);
    eventually(|| client(server).read("/f").unwrap() == data);
}

#[test]
fn an_unmount_waits_out_an_outage_for_the_data_of_an_interrupted_close() {
    let (server, data) = (Mock::start(), noise(3 << 20));
    let (proxy, task) = mounted(&server);
    let file = open_rw(&task, "/mnt/f");
    file.write_next(&data).unwrap();
    proxy.freeze(true);
    assert_eq!(with_pending(|| errno(file.close())).0, Errno::EINTR);
    assert_eq!(with_pending(|| errno(task.unmount("/mnt"))).0, Errno::EINTR);
    let unmount = thread::spawn(move || task.unmount("/mnt"));
    // Longer than an unmount waits for anything else.
    thread::sleep(Duration::from_secs(6));
    proxy.freeze(false);
    unmount.join().unwrap().unwrap();
    assert!(client(&server).read("/f").unwrap() == data);
}

#[test]
fn a_dead_server_holds_up_neither_a_forced_unmount_nor_a_drop() {
    for is_forced in [true, false] {
        let server = Mock::start();
        let (proxy, task) = mounted(&server);
        let file = open_rw(&task, "/mnt/f");
        file.write_next(b"data").unwrap();
        proxy.freeze(true);
        assert_eq!(with_pending(|| errno(file.close())).0, Errno::EINTR);
        if is_forced {
            thread::scope(|scope| {
                let plain = scope.spawn(|| task.unmount("/mnt"));
                thread::sleep(Duration::from_millis(100));
                assert_eq!(errno(task.unmount_with("/mnt", Unmount::Forced)), Errno::EIO);
                assert!(plain.join().unwrap().is_err());
            });
        } else {
            drop(task);
            proxy.freeze(false);
            eventually(|| client(&server).read("/f").unwrap() == b"data");
        }
    }
}

#[test]
fn a_synchronous_write_that_has_been_taken_is_not_eintr() {
    let server = Mock::start();
    let (task, proxy) = watched(&server);
    let flags = OpenFlags::WRONLY | OpenFlags::CREAT | OpenFlags::APPEND | OpenFlags::SYNC;
    let file = task.open_with("/f", &OpenOptions::from_flags(flags)).unwrap();
    let interrupt = Interrupt::new();
    proxy.once(|call| call.procedure == Procedure::Write, Fate::Hold);
    let written = thread::scope(|scope| {
        let writer = scope.spawn(|| interrupt.scope(|| file.write_next(b"once")));
        proxy.await_held(1);
        interrupt.raise();
        writer.join().unwrap()
    });
    proxy.release();
    assert_eq!(errno(written), Errno::EIO);
    file.close().unwrap();
    assert_eq!(client(&server).read("/f").unwrap(), b"once");
}

#[test]
fn a_write_that_fails_after_an_interrupted_close_is_reported_once() {
    for syncs in [true, false] {
        let server = Mock::start();
        let (proxy, task) = mounted(&server);
        let file = open_rw(&task, "/mnt/f");
        server.refuse(|call| (call.procedure == Procedure::Write).then_some(28));
        interrupted(&proxy, Procedure::Write, || {
            file.write_next(b"data").and_then(|_| file.close())
        });
        proxy.release();
        if syncs {
            let root = task.open("/mnt").unwrap();
            assert_eq!(errno(root.sync_filesystem()), Errno::ENOSPC);
            root.sync_filesystem().unwrap();
        }
        let failure = task.unmount("/mnt").err().map(|error| error.errno());
        assert_eq!(failure, (!syncs).then_some(Errno::ENOSPC));
    }
}

fn an_interrupted_unlink_keeps_an_open_file_until_it_is_closed(server: &impl Server) {
    let (task, proxy) = watched(server);
    task.create_dir("/d").and_then(|()| task.write("/d/f", "data")).unwrap();
    let file = task.open("/d/f").unwrap();
    interrupted(&proxy, Procedure::Rename, || task.remove_file("/d/f"));
    proxy.release();
    interrupted(&proxy, Procedure::Rename, || task.remove_dir("/d"));
    proxy.release();
    assert_eq!(contents(&file).unwrap(), b"data");
    assert_eq!(with_pending(|| drop(file)), ((), true));
    eventually(|| names(&client(server), "/") == ["d"]);
    assert_eq!(names(&client(server), "/d"), [""; 0]);
}

#[test]
fn an_interrupted_replacement_keeps_an_open_file_until_it_is_closed() {
    let server = &Mock::start();
    let (task, proxy) = watched(server);
    task.write("/f", "old").and_then(|()| task.write("/next", "new")).unwrap();
    let file = task.open("/f").unwrap();
    for step in [Procedure::Link, Procedure::Rename] {
        interrupted(&proxy, step, || task.rename("/next", "/f"));
        proxy.release();
    }
    assert_eq!(task.read("/f").unwrap(), b"new");
    assert_eq!(contents(&file).unwrap(), b"old");
    file.close().unwrap();
    assert_eq!(names(&client(server), "/"), ["f"]);
}

fn appends_that_are_interrupted_at_random_land_exactly_once(server: &impl Server) {
    let ((task, proxy), data) = (watched(server), noise(20 << 20));
    let file = task.open_with("/f", OpenOptions::new().append(true).create(true)).unwrap();
    let (mut random, mut rest) = (fastrand::Rng::with_seed(3), &data[..]);
    // With no reply, writes are cut short, and then fail. They do not pile up in memory.
    file.write_next(&rest[..1]).unwrap();
    rest = &rest[1..];
    proxy.freeze(true);
    while let (Ok(count), is_pending) = with_pending(|| file.write_next(rest)) {
        assert!(is_pending && count < rest.len());
        rest = &rest[count..];
    }
    assert!((10 << 20..data.len() - 1).contains(&rest.len()));
    proxy.set_rule(|_, _| Fate::Delay(Duration::from_millis(2)));
    proxy.freeze(false);
    while !rest.is_empty() {
        let write = || file.write_next(&rest[..rest.len().min(3 << 20)]);
        match if random.bool() { with_pending(write).0 } else { write() } {
            Ok(count) => rest = &rest[count..],
            Err(error) => assert_eq!(error, Errno::EINTR),
        }
    }
    file.close().unwrap();
    assert!(client(server).read("/f").unwrap() == data);
}
