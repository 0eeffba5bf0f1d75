//! Files that are removed or replaced while others open and read them.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::Duration;

use lightfoot::{Errno, Permissions, Task};
use test_support::nfs::{Fate, Mock, Procedure, Server};

use crate::scene::{calls, client, contents, count, errno, names, open_rw, watched};

on_servers! { usual:
    an_open_file_outlives_its_name_and_its_directory,
    a_replaced_file_is_kept_by_a_link,
    a_file_that_cannot_be_linked_is_kept_by_a_rename,
    readers_always_get_one_whole_version,
    readers_on_another_client_never_find_the_name_absent,
    lookups_that_a_rename_overtakes_leave_no_stale_name,
    an_open_that_a_rename_overtakes_after_its_lookup_gets_the_new_file,
}

fn an_open_file_outlives_its_name_and_its_directory(server: &impl Server) {
    let (task, other) = (client(server), client(server));
    task.create_dir("/d").unwrap();
    let (file, second) = (open_rw(&task, "/d/f"), open_rw(&task, "/d/f"));
    file.write_next(b"before").unwrap();
    task.remove_file("/d/f").unwrap();
    assert!(names(&task, "/d").is_empty() && names(&other, "/d")[0].starts_with(".nfs"));
    task.remove_dir("/d").unwrap();
    file.write_next(b" and after").and_then(|_| file.close()).unwrap();
    assert_eq!(contents(&second).unwrap(), b"before and after");
    assert_eq!(second.metadata().unwrap().nlink(), 0);
    second.close().unwrap();
    assert_eq!(names(&other, "/"), [""; 0]);
}

fn a_replaced_file_is_kept_by_a_link(server: &impl Server) {
    let (task, proxy) = watched(server);
    task.write("/f", "old").and_then(|()| task.write("/next", "new")).unwrap();
    let old = task.open("/f").unwrap();
    proxy.take_calls();
    task.rename("/next", "/f").unwrap();
    let calls = calls(&proxy);
    assert_eq!((count(&calls, Procedure::Link), count(&calls, Procedure::Rename)), (1, 1));
    assert_eq!((contents(&old).unwrap(), task.read("/f").unwrap()), (b"old".into(), b"new".into()));
    drop(old);
    assert_eq!(names(&client(server), "/"), ["f"]);
}

fn a_file_that_cannot_be_linked_is_kept_by_a_rename(server: &impl Server) {
    let root = client(server);
    root.set_permissions("/", Permissions::from_mode(0o777)).unwrap();
    root.write("/f", "root's").unwrap();
    let user = root.spawn().user(1000, 1000).start().unwrap();
    let old = user.open("/f").unwrap();
    user.write("/next", "new").and_then(|()| user.rename("/next", "/f")).unwrap();
    assert_eq!(
        (contents(&old).unwrap(), user.read("/f").unwrap()),
        (b"root's".into(), b"new".into())
    );
    drop(old);
    assert_eq!(names(&client(server), "/"), ["f"]);
}

#[test]
fn a_rename_that_fails_leaves_no_hidden_name() {
    for refuses_links in [false, true] {
        let server = Mock::start();
        let task = client(&server);
        let _open = [open_rw(&task, "/f"), open_rw(&task, "/next")];
        server.refuse(move |call| {
            let is_link = refuses_links && call.procedure == Procedure::Link;
            (is_link || call.is(Procedure::Rename, "next")).then_some(1)
        });
        assert_eq!(errno(task.rename("/next", "/f")), Errno::EPERM);
        assert_eq!(names(&server.tree, "/"), ["f", "next"]);
    }
}

fn version(number: u64) -> Vec<u8> {
    number.to_le_bytes().repeat(1 + number as usize % 500)
}

/// Replaces a file while eight threads read it. `may_go_stale` allows ESTALE from reading a file
/// that has since been replaced.
fn replace_under_readers(writer: &Task, reader: &Task, may_go_stale: bool) {
    let (begun, done, is_over) = (AtomicU64::new(0), AtomicU64::new(0), AtomicBool::new(false));
    let (whole, stale) = (AtomicU64::new(0), AtomicU64::new(0));
    writer.write("/f", version(0)).unwrap();
    let read = || {
        let earliest = done.load(SeqCst);
        let file = match reader.open("/f") {
            // Each try that the core makes can lose only to a rename of its own.
            Err(error)
                if may_go_stale
                    && error == Errno::ESTALE
                    && begun.load(SeqCst) >= earliest + 31 =>
            {
                return;
            }
            file => file.unwrap(),
        };
        match contents(&file) {
            Ok(data) => {
                let number = u64::from_le_bytes(*data.first_chunk().unwrap());
                assert!(data == version(number), "version {number} is not whole");
                assert!(number >= earliest, "version {number} was served after {earliest}");
                whole.fetch_add(1, SeqCst);
            }
            Err(error) => {
                assert!(
                    may_go_stale && error == Errno::ESTALE && begun.load(SeqCst) > earliest,
                    "{error}"
                );
                stale.fetch_add(1, SeqCst);
            }
        }
    };
    thread::scope(|scope| {
        let replacing = scope.spawn(|| {
            for number in 1..=test_support::rounds(500) {
                writer.write("/next", version(number)).unwrap();
                begun.store(number, SeqCst);
                writer.rename("/next", "/f").unwrap();
                done.store(number, SeqCst);
            }
        });
        for _ in 0..8 {
            scope.spawn(|| {
                while !is_over.load(SeqCst) {
                    read();
                }
            });
        }
        let outcome = replacing.join();
        is_over.store(true, SeqCst);
        outcome.unwrap();
    });
    println!("{done:?} replacements, {whole:?} whole reads, {stale:?} stale");
    assert!(whole.into_inner() > 0);
}

fn readers_always_get_one_whole_version(server: &impl Server) {
    let task = client(server);
    replace_under_readers(&task, &task, false);
    assert_eq!(names(&client(server), "/"), ["f"]);
}

fn readers_on_another_client_never_find_the_name_absent(server: &impl Server) {
    let writer = client(server);
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        // With the file open on the writer's client, each rename has to keep it.
        scope.spawn(|| {
            while !is_over.load(SeqCst) {
                let _open = writer.open("/f");
                thread::sleep(Duration::from_millis(2));
            }
        });
        let outcome = scope.spawn(|| replace_under_readers(&writer, &client(server), true)).join();
        is_over.store(true, SeqCst);
        outcome.unwrap();
    });
}

/// FreeBSD's fault: two misses both get the old file, and their answers land after the rename.
fn lookups_that_a_rename_overtakes_leave_no_stale_name(server: &impl Server) {
    let (other, (task, proxy)) = (client(server), watched(server));
    other.write("/f", "old").and_then(|()| other.write("/next", "newer")).unwrap();
    let mut to_hold = 0..3;
    proxy.set_rule(move |call, _| {
        match call.is(Procedure::Lookup, "f") && to_hold.next().is_some() {
            true => Fate::Hold,
            false => Fate::Pass,
        }
    });
    thread::scope(|scope| {
        scope.spawn(|| assert_eq!(task.metadata("/f").unwrap().len(), 5));
        proxy.await_held(1);
        (0..2).for_each(|_| _ = scope.spawn(|| assert_eq!(task.read("/f").unwrap(), b"newer")));
        proxy.await_held(3);
        task.rename("/next", "/f").unwrap();
        proxy.release();
    });
    assert_eq!(task.metadata("/f").unwrap().len(), 5);
    assert_eq!(task.read("/f").unwrap(), b"newer");
}

fn an_open_that_a_rename_overtakes_after_its_lookup_gets_the_new_file(server: &impl Server) {
    let (other, (task, proxy)) = (client(server), watched(server));
    other.write("/f", "old").and_then(|()| other.write("/next", "newer")).unwrap();
    task.metadata("/f").unwrap();
    // The root's rights are known by now, so this is the file's, between the lookup and the open.
    proxy.once(|call| call.procedure == Procedure::Access, Fate::Hold);
    thread::scope(|scope| {
        scope.spawn(|| assert_eq!(contents(&task.open("/f").unwrap()).unwrap(), b"newer"));
        proxy.await_held(1);
        task.rename("/next", "/f").unwrap();
        proxy.release();
    });
}
