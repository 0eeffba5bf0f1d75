//! Replies that no server should send.

use std::time::Duration;

use lightfoot::{Errno, Result, Task};
use lightfoot_nfs::Options;
use test_support::nfs::{Fate, Mock, Procedure};

use crate::scene::{contents, errno, watched, watched_with};

/// Where a reply's results start, after its status.
const RESULTS: usize = 28;
/// The length of attributes that are present, with their flag.
const ATTRIBUTES: usize = 88;

fn populated() -> Mock {
    let server = Mock::start();
    server.tree.create_dir("/d").and_then(|()| server.tree.symlink("d", "/link")).unwrap();
    (0..40).for_each(|number| server.tree.write(format!("/d/{number:04}"), "some data").unwrap());
    server
}

fn put(reply: &mut [u8], at: usize, word: u32) {
    reply[at..at + 4].copy_from_slice(&word.to_be_bytes());
}

fn exercise(task: &Task) -> [Result<()>; 6] {
    [
        task.open("/link/0001").and_then(|file| contents(&file)).map(drop),
        task.read_dir("/d").and_then(|mut entries| entries.try_for_each(|entry| entry.map(drop))),
        task.write("/f", [1; 70_000]),
        task.hard_link("/f", "/g").and_then(|()| task.rename("/g", "/h")),
        task.remove_file("/h"),
        task.statfs("/").map(drop),
    ]
}

#[test]
fn each_is_eio_and_the_mount_goes_on() {
    type Damage = fn(&mut Vec<u8>) -> Fate;
    let cases: [(Procedure, &str, Damage); 14] = [
        (Procedure::Lookup, "ends early", |reply| (reply.truncate(50), Fate::Pass).1),
        (Procedure::Lookup, "too long", |reply| (put(reply, RESULTS, u32::MAX), Fate::Pass).1),
        (Procedure::Lookup, "no known type", |reply| (put(reply, RESULTS + 16, 0), Fate::Pass).1),
        (Procedure::Lookup, "status 12345", |reply| (put(reply, RESULTS - 4, 12345), Fate::Pass).1),
        (Procedure::Lookup, "no RPC reply", |reply| (put(reply, 4, 0), Fate::Pass).1),
        (Procedure::Lookup, "no RPC reply", |reply| (reply.clear(), Fate::Pass).1),
        // A mark that promises 2 GiB, a record that grows too long, and one that never ends.
        (Procedure::Lookup, "too long", |reply| (*reply = vec![0xff; 64], Fate::Raw).1),
        (Procedure::Lookup, "too long", |reply| (reply.resize(3 << 20, 0), Fate::Split(4096)).1),
        (Procedure::Lookup, "too long", |reply| (*reply = vec![0; 1 << 20], Fate::Raw).1),
        (Procedure::Read, "count", |reply| (put(reply, RESULTS + ATTRIBUTES, 5), Fate::Pass).1),
        (Procedure::Read, "does not end", |reply| {
            (reply[RESULTS + ATTRIBUTES..].fill(0), Fate::Pass).1
        }),
        (Procedure::Write, "count", |reply| {
            (put(reply, RESULTS + 28 + ATTRIBUTES, 0), Fate::Pass).1
        }),
        (Procedure::Write, "count", |reply| {
            (put(reply, RESULTS + 28 + ATTRIBUTES, 1 << 30), Fate::Pass).1
        }),
        (Procedure::ReadDirPlus, "invalid name", |reply| {
            (reply[RESULTS + ATTRIBUTES + 24] = b'/', Fate::Pass).1
        }),
    ];
    for (procedure, cause, damage) in cases {
        let server = populated();
        let (task, proxy) = watched(&server);
        proxy.set_rule(
            move |call, reply| if call.procedure == procedure { damage(reply) } else { Fate::Pass },
        );
        let error = exercise(&task).into_iter().find_map(Result::err).expect(cause);
        assert!(error == Errno::EIO && error.to_string().contains(cause), "{cause}: {error}");
        proxy.set_rule(|_, _| Fate::Pass);
        let _ = task.remove_file("/g");
        exercise(&task).into_iter().for_each(|result| result.expect(cause));
    }
}

#[test]
fn a_listing_whose_cookies_loop_is_refused() {
    let server = populated();
    let (task, proxy) = watched(&server);
    let mut first_page = None;
    proxy.set_rule(move |call, reply| {
        if call.procedure == Procedure::ReadDirPlus {
            let page = first_page.get_or_insert_with(|| reply[4..].to_vec());
            reply.splice(4.., page.iter().copied());
        }
        Fate::Pass
    });
    let error = task.read_dir("/d").unwrap().take(1000).find_map(Result::err).unwrap();
    assert!(error == Errno::EIO && error.to_string().contains("loop"), "{error}");
}

#[test]
fn a_listing_goes_on_without_a_verifier_that_the_server_rejects() {
    let server = populated();
    let (task, _proxy) = watched(&server);
    // After the handle and the cookie.
    server.refuse(|call| {
        (call.procedure == Procedure::ReadDirPlus && call.arguments[20..28] != [0; 8])
            .then_some(10003)
    });
    assert_eq!(task.read_dir("/d").unwrap().map(Result::unwrap).count(), 40);
    server.refuse(|call| (call.procedure == Procedure::ReadDirPlus).then_some(10003));
    assert_eq!(errno(task.read_dir("/d").unwrap().next().unwrap()), Errno::EIO);
}

#[test]
fn random_damage_causes_no_panic_or_hang() {
    let mut failures = 0;
    for seed in 0..test_support::rounds(150) {
        let server = populated();
        let options =
            Options::new().soft(true).timeout(Duration::from_secs(1)).reserved_port(false);
        let (task, proxy) = watched_with(&server, options);
        let mut random = fastrand::Rng::with_seed(seed);
        proxy.set_rule(move |_, reply| {
            // The id is spared, as the call would merely time out.
            let (at, any) = (4 * random.usize(1..reply.len() / 4), random.u32(..));
            match random.u8(..20) {
                0 => reply.truncate(at),
                1..6 => put(reply, at, random.choice([0, 1, 2, 5, 17, 70, u32::MAX, any]).unwrap()),
                _ => {}
            }
            Fate::Pass
        });
        failures += exercise(&task).iter().filter(|result| result.is_err()).count();
    }
    assert!(failures > 0);
}
