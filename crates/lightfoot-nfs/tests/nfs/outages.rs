//! Lost replies, lost connections, and servers that are busy, dead or restarted.

use std::collections::HashSet;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use lightfoot::{Errno, FileType, OpenOptions, Task, Tmpfs, Unmount};
use lightfoot_nfs::{Nfs, Options};
use test_support::nfs::{Fate, Ganesha, Mock, Procedure, Proxy, Server};

use crate::scene::{
    client, contents, errno, eventually, names, noise, open_rw, watched, watched_with,
};

on_servers! {
    a_resent_change_reports_no_false_failure,
    work_goes_on_while_replies_are_delayed_split_reordered_and_cut,
    a_restart_loses_nothing_that_is_synced_before_or_after_it,
    a_restart_in_the_middle_of_a_stream_of_writes_loses_nothing,
}

fn a_resent_change_reports_no_false_failure(server: &impl Server) {
    use Procedure::*;
    let (task, proxy) = watched(server);
    let mut seen = HashSet::new();
    // The server runs each change, and its first reply is lost with the connection.
    proxy.set_rule(move |call, _| match call.procedure {
        Create | MkDir | Symlink | MkNod | Link | Rename | Remove | RmDir
            if seen.insert(call.id) =>
        {
            Fate::Cut(10)
        }
        _ => Fate::Pass,
    });
    let mut exclusive = OpenOptions::new();
    task.open_with("/lock", exclusive.write(true).create_new(true)).unwrap();
    task.write("/f", "data").unwrap();
    task.create_dir("/d").unwrap();
    task.symlink("f", "/soft").unwrap();
    task.make_node("/fifo", FileType::Fifo, 0o600, 0).unwrap();
    task.hard_link("/f", "/hard").unwrap();
    task.rename("/hard", "/d/moved").unwrap();
    let kept = [task.open("/f").unwrap(), task.open("/lock").unwrap()];
    task.rename("/fifo", "/lock").unwrap();
    task.remove_file("/f").and_then(|()| task.remove_file("/d/moved")).unwrap();
    task.remove_dir("/d").unwrap();
    assert_eq!(contents(&kept[0]).unwrap(), b"data");
    drop(kept);
    assert_eq!(names(&client(server), "/"), ["lock", "soft"]);

    let renames: Vec<_> = proxy.take_calls().into_iter().filter(|call| call.0 == Rename).collect();
    assert!(renames.len() == 6 && renames.chunks(2).all(|pair| pair[0] == pair[1]), "{renames:?}");
}

#[test]
fn a_resent_exclusive_create_still_loses_to_another_client() {
    let server = Mock::start();
    let ((task, proxy), tree) = (watched(&server), server.tree.clone());
    server.refuse(move |call| {
        (call.procedure == Procedure::Create).then(|| tree.write("/lock", ""));
        None
    });
    proxy.once(|call| call.procedure == Procedure::Create, Fate::Cut(0));
    assert_eq!(
        errno(task.open_with("/lock", OpenOptions::new().write(true).create_new(true))),
        Errno::EEXIST
    );
}

fn work_goes_on_while_replies_are_delayed_split_reordered_and_cut(server: &impl Server) {
    let (task, proxy) = &watched(server);
    let mut random = fastrand::Rng::with_seed(6);
    proxy.set_rule(move |_, reply| match random.u8(..100) {
        0 => Fate::Cut(random.usize(..reply.len())),
        1..30 => Fate::Delay(Duration::from_micros(random.u64(..3000))),
        30..60 => Fate::Split(random.usize(1..40).max(reply.len() / 1000)),
        _ => Fate::Pass,
    });
    let other = &client(server);
    let work = |dir: String| {
        for _ in 0..test_support::rounds(15) {
            let (data, [first, second]) =
                (noise(fastrand::usize(..200_000)), ["a", "b"].map(|name| format!("{dir}/{name}")));
            task.create_dir(&dir).unwrap();
            let file = open_rw(task, &first);
            file.write_next(&data).and_then(|_| file.sync_all()).unwrap();
            assert!(other.read(&first).unwrap() == data);
            task.rename(&first, &second).unwrap();
            assert!(task.read(&second).unwrap() == data);
            assert_eq!(names(task, &dir), ["b"]);
            task.remove_file(&second).and_then(|()| file.close()).unwrap();
            task.remove_dir(&dir).unwrap();
        }
    };
    thread::scope(|scope| {
        (0..6).for_each(|number| _ = scope.spawn(move || work(format!("/{number}"))))
    });
    assert_eq!(names(other, "/"), [""; 0]);
    let calls = proxy.take_calls();
    assert!(
        calls.iter().map(|call| call.1).collect::<HashSet<_>>().len() < calls.len(),
        "none was resent"
    );
}

fn a_restart_loses_nothing_that_is_synced_before_or_after_it(server: &impl Server) {
    let (task, data) = (client(server), noise(900_000));
    let file = open_rw(&task, "/f");
    file.write_next(&data[..300_000]).and_then(|_| file.sync_all()).unwrap();
    for (safe, reads_first) in [(300_000, false), (600_000, true)] {
        let end = safe + 300_000;
        file.write_at(b"written over", safe as u64 + 5).unwrap();
        file.write_at(&data[safe..end], safe as u64).unwrap();
        // The server has now taken it all, and committed none.
        assert_eq!(file.metadata().unwrap().len(), end as u64);
        server.restart("f", safe as u64);
        assert!(!reads_first || contents(&file).unwrap() == data[..end]);
        file.sync_all().unwrap();
        assert!(client(server).read("/f").unwrap() == data[..end]);
    }
}

fn a_restart_in_the_middle_of_a_stream_of_writes_loses_nothing(server: &impl Server) {
    let ((task, proxy), data) = (watched(server), noise(12 << 20));
    let file = open_rw(&task, "/f");
    file.write_next(&data[..1 << 20]).and_then(|_| file.sync_all()).unwrap();
    let mut answered = 0..3;
    proxy.set_rule(move |call, _| {
        match call.procedure == Procedure::Write && answered.next().is_none() {
            true => Fate::Hold,
            false => Fate::Pass,
        }
    });
    thread::scope(|scope| {
        scope.spawn(|| file.write_next(&data[1 << 20..]).and_then(|_| file.sync_all()).unwrap());
        proxy.await_held(2);
        proxy.set_rule(|_, _| Fate::Pass);
        server.restart("f", 1 << 20);
    });
    assert!(client(server).read("/f").unwrap() == data);
}

#[test]
fn a_busy_server_is_asked_again_under_new_ids_with_growing_pauses() {
    let server = Mock::start();
    let (task, proxy) = watched(&server);
    let mut refusals = 0..4;
    server.refuse(move |call| {
        (call.procedure == Procedure::MkDir && refusals.next().is_some()).then_some(10008)
    });
    let start = Instant::now();
    task.create_dir("/d").unwrap();
    assert!(start.elapsed() >= Duration::from_millis(20 + 40 + 80 + 160));
    let tries = proxy.take_calls().into_iter().filter(|call| call.0 == Procedure::MkDir);
    assert_eq!(tries.map(|call| call.1).collect::<HashSet<_>>().len(), 5);
}

fn brief() -> Options {
    Options::new().timeout(Duration::from_millis(100))
}

#[test]
fn a_hard_mount_outwaits_a_silent_server_and_a_dropped_call() {
    let server = Mock::start();
    let (task, proxy) = watched_with(&server, brief());
    proxy.once(|call| call.procedure == Procedure::MkDir, Fate::Drop);
    task.create_dir("/d").unwrap();
    proxy.freeze(true);
    thread::scope(|scope| {
        let caller = scope.spawn(|| task.exists("/d/f"));
        thread::sleep(Duration::from_millis(800));
        let has_given_up = caller.is_finished();
        proxy.freeze(false);
        assert!(!has_given_up && !caller.join().unwrap().unwrap());
    });
}

#[test]
fn a_hard_mount_outwaits_a_server_that_is_slower_than_its_timeout() {
    let server = Mock::start();
    let (task, proxy) = watched_with(&server, brief());
    let mut tries = 0..20;
    proxy.set_rule(move |_, _| {
        tries.next().map_or(Fate::Pass, |_| Fate::Delay(Duration::from_millis(250)))
    });
    assert!(!task.exists("/f").unwrap());
    assert!(proxy.take_calls().len() < 20);
}

#[test]
#[ignore = "needs tests/with-server"]
fn a_partition_leaves_no_call_behind_and_ends_on_the_same_port() {
    let shell = |line: &str| {
        let done = std::process::Command::new("sh").args(["-ec", line]).output().unwrap();
        assert!(done.status.success(), "{line}: {done:?}");
        String::from_utf8(done.stdout).unwrap()
    };
    let server = Ganesha::start();
    let task = Task::new(brief().reserved_port(false).connect(server.url()).unwrap());
    let file = open_rw(&task, "/f");
    let ends =
        || shell("ss -Htn state connected exclude time-wait dport = :12049 | awk '{print $1, $4}'");
    let before = ends();
    // These are the rules of with-server's own network.
    shell("ip rule add pref 100 lookup local; ip rule del pref 0");
    shell("ip rule add pref 10 ipproto tcp dport 12049 blackhole");
    let during = thread::scope(|scope| {
        scope.spawn(|| file.write_at(b"old", 0).and_then(|_| file.sync_all()).unwrap());
        thread::sleep(Duration::from_secs(2));
        let during = ends();
        shell("ip rule del pref 10; ip rule add pref 0 lookup local; ip rule del pref 100");
        during
    });
    assert!(!during.contains("FIN-WAIT") && !during.contains("ESTAB"), "{during}");
    assert_eq!(ends(), before);
}

#[test]
fn a_large_write_stops_at_its_first_failure() {
    let server = Mock::start();
    let (task, proxy) = watched(&server);
    server.refuse(|call| (call.procedure == Procedure::Write).then_some(28));
    assert_eq!(errno(open_rw(&task, "/f").write_next(&vec![0; 64 << 20])), Errno::ENOSPC);
    assert!(proxy.take_calls().len() < 200);
}

#[test]
fn a_file_that_has_come_to_rest_is_committed() {
    let server = Mock::start();
    let (task, proxy) = watched(&server);
    let file = open_rw(&task, "/f");
    file.write_next(b"data").unwrap();
    eventually(|| proxy.take_calls().iter().any(|call| call.0 == Procedure::Commit));
}

#[test]
fn a_soft_mount_gives_up_and_recovers() {
    let server = Mock::start();
    let (task, proxy) = watched_with(&server, brief().soft(true).retransmissions(5));
    let file = open_rw(&task, "/f");
    proxy.freeze(true);
    let silence = task.metadata("/g").unwrap_err();
    assert!(
        silence == Errno::EIO && silence.to_string().contains("127.0.0.1 does not answer"),
        "{silence}"
    );
    assert_eq!(errno(file.write_next(&noise(200_000)).and_then(|_| file.close())), Errno::EIO);
    proxy.freeze(false);
    eventually(|| task.exists("/f").is_ok() && task.exists("/g").is_ok());

    server.refuse(|_| Some(10008));
    assert!(task.metadata("/h").unwrap_err().to_string().contains("busy"));
    drop(proxy);
    assert!(task.metadata("/h").unwrap_err().to_string().contains("127.0.0.1"));
}

fn mounted(url: &str) -> Task {
    let task = Task::new(Tmpfs::new());
    task.create_dir("/mnt").and_then(|()| task.mount("/mnt", Nfs::connect(url)?)).unwrap();
    task
}

#[test]
fn a_forced_unmount_wakes_every_caller_of_a_dead_server() {
    for is_reachable in [true, false] {
        let server =
            Mock::with(test_support::nfs::Habits { transfer: 1 << 20, is_grudging: false });
        let proxy = Proxy::start(&server.url());
        let task = &mounted(proxy.url());
        task.write("/mnt/read", "data").unwrap();
        let files = ["a", "b", "c", "read"].map(|name| open_rw(task, &format!("/mnt/{name}")));
        proxy.freeze(true);
        let _proxy = is_reachable.then_some(proxy);
        // The writers fill the socket, and the others queue behind them or wait for replies.
        let flood = |file: &lightfoot::File| loop {
            file.write_next(&vec![0; 1 << 20])?;
        };
        let calls: [&(dyn Fn() -> lightfoot::Result<()> + Sync); 8] = [
            &|| flood(&files[0]),
            &|| flood(&files[1]),
            &|| flood(&files[2]),
            &|| contents(&files[3]).map(drop),
            &|| task.metadata("/mnt/x").map(drop),
            &|| task.metadata("/mnt/x").map(drop),
            &|| task.create_dir("/mnt/d"),
            &|| task.create_dir("/mnt/e"),
        ];
        let started = &AtomicUsize::new(0);
        thread::scope(|scope| {
            let callers =
                calls.map(|call| scope.spawn(move || (started.fetch_add(1, SeqCst), call()).1));
            eventually(|| started.load(SeqCst) == calls.len());
            thread::sleep(Duration::from_millis(500));
            assert!(callers.iter().all(|caller| !caller.is_finished()));
            // Left alone, they would wait a minute to send their calls again, and then for ever.
            let unmount = scope.spawn(|| task.unmount_with("/mnt", Unmount::Forced));
            eventually(|| callers.iter().all(|caller| caller.is_finished()));
            callers
                .into_iter()
                .for_each(|caller| assert_eq!(errno(caller.join().unwrap()), Errno::EIO));
            assert!(
                unmount.join().unwrap().unwrap_err().to_string().contains("3 open files are lost")
            );
        });
    }
}

#[test]
fn a_forced_unmount_of_a_live_server_saves_writes_and_removes_hidden_names() {
    let server = Mock::start();
    let task = mounted(&server.url());
    let files = [open_rw(&task, "/mnt/f"), open_rw(&task, "/mnt/gone")];
    files[0].write_next(b"unsent").and_then(|_| task.remove_file("/mnt/gone")).unwrap();
    task.unmount_with("/mnt", Unmount::Forced).unwrap();
    assert_eq!(server.tree.read("/f").unwrap(), b"unsent");
    assert_eq!(names(&server.tree, "/"), ["f"]);
}
