//! What is cached, and what ends that.

use std::thread;
use std::time::Duration;

use lightfoot::{Access, Errno, Task};
use lightfoot_nfs::Options;
use test_support::nfs::{Fate, Mock, Procedure, Server};

use crate::scene::{
    calls, client, contents, count, errno, eventually, names, watched, watched_with,
};

on_servers! { usual:
    a_warm_hit_makes_no_call,
    a_listing_fills_the_cache,
    many_threads_that_miss_one_name_cause_one_lookup,
    misses_of_different_names_are_in_flight_together,
    an_open_sees_what_another_client_has_closed,
    a_change_of_a_name_does_not_go_by_the_cache,
    a_change_of_a_file_does_not_go_by_the_cache,
    a_file_that_is_renamed_while_open_arrives_whole,
    a_changed_directory_drops_its_names,
    a_late_answer_does_not_outlive_a_change_of_its_directory,
    leases_end_with_the_attribute_timeout,
    a_stale_directory_on_the_way_is_looked_up_again,
}

/// A server's clock may be too coarse to tell two changes apart.
fn let_the_clock_tick() {
    thread::sleep(Duration::from_millis(25));
}

fn a_warm_hit_makes_no_call(server: &impl Server) {
    let other = client(server);
    other.create_dir_all("/a/b").and_then(|()| other.write("/a/b/f", "")).unwrap();
    other.symlink("a/b", "/link").unwrap();
    let (task, proxy) = watched(server);
    let look = || {
        task.metadata("/link/f").and_then(|_| task.access("/a/b/f", Access::READ)).unwrap();
        task.canonicalize("/link/../b/f").and_then(|_| task.read_link("/link")).unwrap();
        assert!(!task.exists("/a/absent").unwrap());
    };
    look();
    assert_eq!(count(&calls(&proxy), Procedure::Lookup), 5);
    look();
    assert_eq!(calls(&proxy), []);
}

fn a_listing_fills_the_cache(server: &impl Server) {
    let other = client(server);
    (0..100).for_each(|number| other.write(format!("/{number}"), "four").unwrap());
    let (task, proxy) = watched(server);
    for name in names(&task, "/") {
        assert_eq!(task.symlink_metadata(name).unwrap().len(), 4);
    }
    let calls = calls(&proxy);
    assert!(count(&calls, Procedure::Lookup) == 0 && calls.len() < 15, "{calls:?}");
}

fn hold_lookups(proxy: &test_support::nfs::Proxy) {
    proxy.set_rule(
        |call, _| if call.procedure == Procedure::Lookup { Fate::Hold } else { Fate::Pass },
    );
}

fn many_threads_that_miss_one_name_cause_one_lookup(server: &impl Server) {
    client(server).write("/there", "").unwrap();
    let (task, proxy) = watched(server);
    for (name, exists) in [("there", true), ("absent", false)] {
        proxy.once(move |call| call.is(Procedure::Lookup, name), Fate::Hold);
        thread::scope(|scope| {
            (0..16)
                .for_each(|_| _ = scope.spawn(|| assert_eq!(task.exists(name).unwrap(), exists)));
            proxy.await_held(1);
            thread::sleep(Duration::from_millis(100));
            proxy.release();
        });
        assert_eq!(count(&calls(&proxy), Procedure::Lookup), 1);
    }
}

fn misses_of_different_names_are_in_flight_together(server: &impl Server) {
    let other = client(server);
    (0..16).for_each(|len| other.write(format!("/{len}"), vec![0; len]).unwrap());
    let (task, proxy) = &watched(server);
    hold_lookups(proxy);
    thread::scope(|scope| {
        for len in 0..16 {
            scope.spawn(move || assert_eq!(task.metadata(format!("/{len}")).unwrap().len(), len));
        }
        proxy.await_held(16);
        proxy.release();
    });
}

fn an_open_sees_what_another_client_has_closed(server: &impl Server) {
    let (other, (task, proxy)) = (client(server), watched(server));
    assert!(!task.exists("/f").unwrap());
    for text in ["made", "made longer", "cut"] {
        other.write("/f", text).unwrap();
        assert_eq!(task.open("/f").unwrap().metadata().unwrap().len(), text.len() as u64);
        assert_eq!(task.read_to_string("/f").unwrap(), text);
    }
    let handle = task.handle("/f").unwrap();
    other.write("/f", "by handle").unwrap();
    assert_eq!(task.open(&handle).unwrap().metadata().unwrap().len(), 9);

    proxy.take_calls();
    assert_eq!(contents(&task.open("/f").unwrap()).unwrap(), b"by handle");
    assert_eq!(calls(&proxy), [Procedure::Lookup, Procedure::Read]);
    other.remove_file("/f").unwrap();
    assert_eq!(errno(task.open("/f")), Errno::ENOENT);
}

fn a_change_of_a_name_does_not_go_by_the_cache(server: &impl Server) {
    let (other, (task, _proxy)) = (client(server), watched(server));
    assert!(!task.exists("/f").unwrap());
    other.write("/f", "").unwrap();
    task.remove_file("/f").unwrap();
    task.create_dir("/d").unwrap();
    other.remove_dir("/d").unwrap();
    task.create_dir("/d").unwrap();
}

fn a_changed_directory_drops_its_names(server: &impl Server) {
    let (other, (task, _proxy)) = (client(server), watched(server));
    other.create_dir("/d").and_then(|()| other.write("/d/old", "")).unwrap();
    let seen = || ["/d/old", "/d/new"].map(|path| task.exists(path).unwrap());
    assert_eq!(seen(), [true, false]);
    let ways_to_notice: [fn(&Task); 3] = [
        |task| _ = task.exists("/d/unrelated"),
        |task| _ = task.open("/d"),
        |task| task.create_dir("/d/own").unwrap(),
    ];
    for (notice, [from, to]) in
        ways_to_notice.into_iter().zip([["old", "new"], ["new", "old"], ["old", "new"]])
    {
        let_the_clock_tick();
        other.rename(format!("/d/{from}"), format!("/d/{to}")).unwrap();
        assert_eq!(seen(), [from == "old", from == "new"], "the lease should still hold");
        notice(&task);
        assert_eq!(seen(), [to == "old", to == "new"]);
    }
}

fn a_late_answer_does_not_outlive_a_change_of_its_directory(server: &impl Server) {
    let (other, (task, proxy)) = (client(server), watched(server));
    proxy.once(|call| call.is(Procedure::Lookup, "f"), Fate::Hold);
    thread::scope(|scope| {
        scope.spawn(|| task.exists("/f").unwrap());
        proxy.await_held(1);
        let_the_clock_tick();
        other.write("/f", "").unwrap();
        assert!(!task.exists("/unrelated").unwrap());
        proxy.release();
    });
    assert!(task.exists("/f").unwrap());
}

fn leases_end_with_the_attribute_timeout(server: &impl Server) {
    let other = client(server);
    for (name, span) in [("/never", Duration::ZERO), ("/brief", Duration::from_millis(200))] {
        let (task, _proxy) = watched_with(server, Options::new().attribute_timeout(span));
        for len in [None, Some(1), Some(2), None] {
            match len {
                Some(len) => other.write(name, vec![0; len]).unwrap(),
                None => _ = other.remove_file(name),
            }
            thread::sleep(span);
            assert_eq!(task.metadata(name).ok().map(|found| found.len() as usize), len);
        }
    }
}

fn a_stale_directory_on_the_way_is_looked_up_again(server: &impl Server) {
    let (other, (task, _proxy)) = (client(server), watched(server));
    for text in ["first", "second"] {
        let _ = other.remove_dir_all("/a");
        other.create_dir_all("/a/b").and_then(|()| other.write("/a/b/f", text)).unwrap();
        assert_eq!(task.read_to_string("/a/b/f").unwrap(), text);
    }
}

#[test]
fn this_clients_own_changes_leave_other_names_cached() {
    let server = Mock::start();
    let (task, proxy) = watched(&server);
    assert!(!task.exists("/absent").unwrap());
    task.write("/a", "data").and_then(|()| task.rename("/a", "/b")).unwrap();
    task.hard_link("/b", "/c").and_then(|()| task.remove_file("/b")).unwrap();
    proxy.take_calls();
    assert!(!task.exists("/absent").unwrap());
    assert_eq!(calls(&proxy), []);
}

#[test]
fn a_server_that_always_says_stale_is_asked_a_bounded_number_of_times() {
    let server = Mock::start();
    let (task, proxy) = watched(&server);
    server.refuse(|call| (call.procedure == Procedure::Lookup).then_some(70));
    assert_eq!(errno(task.metadata("/f")), Errno::ESTALE);
    assert_eq!(count(&calls(&proxy), Procedure::Lookup), 32);
}

#[test]
fn by_default_a_files_attributes_are_asked_for_again_before_its_name() {
    let server = Mock::start();
    server.tree.write("/f", "").unwrap();
    let (task, proxy) = watched_with(&server, Options::new());
    task.metadata("/f").unwrap();
    server.tree.write("/f", "grown").unwrap();
    proxy.take_calls();
    eventually(|| task.metadata("/f").unwrap().len() == 5);
    assert_eq!(calls(&proxy), [Procedure::GetAttr]);
}

fn a_change_of_a_file_does_not_go_by_the_cache(server: &impl Server) {
    let ((task, _proxy), other) = (watched(server), client(server));
    other.write("/f", "").and_then(|()| task.metadata("/f")).unwrap();
    other.write("/f", "filled").and_then(|()| task.truncate("/f", 0)).unwrap();
    assert_eq!(other.read("/f").unwrap(), b"");

    let changes: [&dyn Fn() -> lightfoot::Result<()>; 3] = [
        &|| task.truncate("/f", 0),
        &|| task.set_permissions("/f", lightfoot::Permissions::from_mode(0o600)),
        &|| task.hard_link("/f", "/link"),
    ];
    for change in changes {
        other.remove_file("/f").and_then(|()| other.write("/f", "old")).unwrap();
        task.read("/f").unwrap();
        other.rename("/f", "/aside").and_then(|()| other.write("/f", "new")).unwrap();
        change().unwrap();
        let aside = client(server).metadata("/aside").unwrap();
        assert_eq!((aside.len(), aside.permissions().mode(), aside.nlink()), (3, 0o644, 1));
    }
}

fn a_file_that_is_renamed_while_open_arrives_whole(server: &impl Server) {
    let (task, other) = (client(server), client(server));
    let file = task.create("/next").unwrap();
    file.write_next(b"whole").and_then(|_| task.rename("/next", "/current")).unwrap();
    assert_eq!(other.read("/current").unwrap(), b"whole");
}
