//! The name cache while a back end is slow, fails or panics.

use std::panic::{AssertUnwindSafe, catch_unwind};

use lightfoot::backend::{Lease, Traits};
use lightfoot::testing::Stall;
use lightfoot::{Errno, Error, Task};

use crate::remote::Remote;
use crate::scene::{Caught, Running, Trap, chmod, errno, names, stall_at, start, tree};

/// Starts `call`, and holds it inside the back end with its answer to `event` in hand.
fn slow<T: Send + 'static>(
    remote: &Remote,
    task: &Task,
    event: &'static str,
    then: impl FnOnce() -> lightfoot::Result<()> + Send + 'static,
    call: impl FnOnce(&Task) -> T + Send + 'static,
) -> (Caught, Running<T>) {
    let trap = Trap::new();
    let inner = trap.clone();
    remote.once(event, move || {
        inner.enter();
        then()
    });
    let running = start(task, call);
    (trap.catch(), running)
}

#[test]
fn misses_of_different_names_in_one_directory_are_in_the_back_end_together() {
    let remote = Remote::new(tree(&["/0", "/1", "/2", "/3"]));
    let (task, trap) = (remote.mounted(), Trap::new());
    let inner = trap.clone();
    remote.always(move |event| {
        event.starts_with("lookup").then(|| inner.enter());
        Ok(())
    });
    let misses: Vec<_> =
        (0..4).map(|name| start(&task, move |task| task.exists(format!("/{name}")))).collect();
    let all_inside: Vec<_> = (0..4).map(|_| trap.catch()).collect();
    drop(all_inside);
    assert!(misses.into_iter().all(|miss| miss.finish().unwrap()));
}

#[test]
fn many_misses_of_one_name_ask_once() {
    for (name, event, exists) in [("/file", "lookup file", true), ("/none", "lookup none", false)] {
        let remote = Remote::new(tree(&["/file"]));
        let task = remote.mounted();
        let (caught, first) = slow(&remote, &task, event, || Ok(()), move |task| task.exists(name));
        let others: Vec<_> = (0..4).map(|_| start(&task, move |task| task.exists(name))).collect();
        others[3].assert_waiting();
        drop(caught);
        assert!(others.into_iter().chain([first]).all(|miss| miss.finish().unwrap() == exists));
        assert_eq!(remote.count("lookup"), 1);
    }
}

#[test]
fn a_waiter_does_not_share_the_first_miss_s_error() {
    let remote = Remote::new(tree(&["/file"]));
    let task = remote.mounted();
    let fail = || Err(Error::with_reason(Errno::EIO, "the cable is loose"));
    let (caught, first) = slow(&remote, &task, "lookup file", fail, |task| task.exists("/file"));
    let waiter = start(&task, |task| task.exists("/file"));
    waiter.assert_waiting();
    drop(caught);
    assert_eq!(first.finish().unwrap_err().reason(), Some("the cable is loose"));
    assert!(waiter.finish().unwrap());
}

#[test]
fn a_back_end_that_panics_strands_no_waiter() {
    type Call = fn(&Task) -> lightfoot::Result<()>;
    let calls: [(_, Call, _); 3] = [
        ("lookup file", |task| task.metadata("/file").map(drop), true),
        ("remove file", |task| task.remove_file("/file"), false),
        ("rename file", |task| task.rename("/file", "/other"), false),
    ];
    for (event, call, is_left) in calls {
        let remote = Remote::new(tree(&["/file"]));
        let task = remote.mounted();
        let survive = move |task: &Task| catch_unwind(AssertUnwindSafe(|| call(task)));
        let (caught, first) = slow(&remote, &task, event, || panic!("a planted panic"), survive);
        let reader = start(&task, |task| task.exists("/file"));
        if is_left {
            // Before the writer, whose own lookup would answer for it.
            reader.assert_waiting();
        }
        let writer = start(&task, |task| task.create_dir("/file"));
        if !is_left {
            writer.assert_waiting();
        }
        drop(caught);
        assert!(first.finish().is_err());
        reader.finish().unwrap();
        // The source changed before the panic, and the cache does not claim otherwise.
        assert_eq!(writer.finish().is_err(), is_left, "{event}");
        assert_eq!(names(&task, "/"), names(&remote.source, "/"));
    }
}

#[test]
fn a_slow_miss_that_is_overtaken_caches_nothing_stale() {
    type Change = fn(&Task, &Task);
    let changes: [Change; 5] = [
        |task, _| task.remove_file("/name").unwrap(),
        |task, _| task.rename("/name", "/moved").unwrap(),
        |task, _| task.rename("/other", "/name").unwrap(),
        |task, source| {
            source.rename("/other", "/name").unwrap();
            task.filesystem("/").unwrap().invalidate("name").unwrap();
        },
        |task, source| {
            source.remove_file("/name").unwrap();
            task.filesystem("/").unwrap().invalidate_all();
        },
    ];
    for change in changes {
        let remote = Remote::new(tree(&["/name", "/other"]));
        let task = remote.mounted();
        let miss = stall_at(&task, Stall::BeforeLanding, 0, |task| task.exists("/name"));
        change(&task, &remote.source);
        miss.finish().unwrap();
        let ino = |task: &Task| task.metadata("/name").map(|found| found.ino()).ok();
        assert_eq!(ino(&task), ino(&remote.source));
    }
}

#[test]
fn a_slow_miss_is_overtaken_even_by_a_change_that_needs_no_lookup() {
    type Change = fn(&Task);
    let changes: [Change; 3] = [
        |task| task.remove_file("/name").unwrap(),
        |task| task.rename("/name", "/moved").unwrap(),
        |task| task.rename("/other", "/name").unwrap(),
    ];
    for change in changes {
        let remote =
            Remote::new(tree(&["/name", "/other"])).with(|remote| remote.lists_nodes = true);
        let task = remote.mounted();
        let miss = stall_at(&task, Stall::BeforeLanding, 0, |task| task.exists("/name"));
        // The listing caches the name, so no later lookup supersedes the miss.
        names(&task, "/");
        change(&task);
        assert_eq!(remote.count("lookup name"), 1);
        miss.finish().unwrap();
        let ino = |task: &Task| task.metadata("/name").map(|found| found.ino()).ok();
        assert_eq!(ino(&task), ino(&remote.source));
    }
}

#[test]
fn a_slow_miss_does_not_land_while_the_change_that_overtook_it_is_ending() {
    let remote = Remote::new(tree(&["/name", "/other"])).with(|remote| remote.lists_nodes = true);
    let task = remote.mounted();
    let miss = stall_at(&task, Stall::BeforeLanding, 0, |task| task.exists("/name"));
    names(&task, "/");
    // The replaced file is released after the cache has changed, with `/name` still claimed.
    let (caught, rename) =
        slow(&remote, &task, "release", || Ok(()), |task| task.rename("/name", "/other"));
    let miss = start(&task, |_| miss.finish());
    miss.assert_waiting();
    drop(caught);
    rename.finish().unwrap();
    miss.finish().unwrap();
    assert!(!task.exists("/name").unwrap());
}

#[test]
fn a_slow_absent_answer_does_not_hide_a_file_made_meanwhile() {
    let task = Remote::new(tree(&[])).mounted();
    let miss = stall_at(&task, Stall::BeforeLanding, 0, |task| task.exists("/name"));
    task.create_dir("/name").unwrap();
    miss.finish().unwrap();
    assert!(task.exists("/name").unwrap());
}

#[test]
fn slow_attributes_do_not_undo_a_change_made_through_another_name() {
    let source = tree(&["/file"]);
    source.hard_link("/file", "/twin").unwrap();
    let remote = Remote::new(source);
    let task = remote.mounted();
    let (caught, miss) =
        slow(&remote, &task, "lookup twin", || Ok(()), |task| task.metadata("/twin"));
    chmod(&task, "/file", 0o600);
    assert_eq!(task.metadata("/file").unwrap().permissions().mode(), 0o600);
    drop(caught);
    miss.finish().unwrap();
    assert_eq!(task.metadata("/twin").unwrap().permissions().mode(), 0o600);
}

#[test]
fn answers_with_no_lease_are_not_shared_and_the_older_does_not_win() {
    let remote = Remote::new(tree(&["/name", "/other"])).leased(|| Lease::NEVER);
    let task = remote.mounted();
    task.metadata("/name").unwrap();
    let older = stall_at(&task, Stall::BeforeLanding, 0, |task| task.metadata("/name"));
    remote.source.rename("/other", "/name").unwrap();
    let newer = start(&task, |task| task.handle("/name")).finish().unwrap();
    older.finish().unwrap();
    assert_eq!(task.read_to_string(&newer).unwrap(), "/other");
    assert_eq!(task.canonicalize(&newer).unwrap().to_str(), Some("/name"));
}

#[test]
fn a_listing_fills_the_cache_unless_it_is_overtaken() {
    let remote =
        Remote::new(tree(&["/d/a", "/d/b", "/e/gone"])).with(|remote| remote.lists_nodes = true);
    let task = remote.mounted();
    names(&task, "/d");
    assert!(task.exists("/d/a").unwrap() && task.exists("/d/b").unwrap());
    assert_eq!(remote.count("lookup"), 1);

    let (caught, listing) = slow(&remote, &task, "read_dir", || Ok(()), |task| names(task, "/e"));
    task.remove_file("/e/gone").unwrap();
    drop(caught);
    listing.finish();
    assert!(!task.exists("/e/gone").unwrap());
}

#[test]
fn a_listing_that_began_during_a_change_does_not_undo_it() {
    let remote = Remote::new(tree(&["/gone"])).with(|remote| remote.lists_nodes = true);
    let task = remote.mounted();
    // It has claimed the name, and has not yet removed it from the source.
    let remove = stall_at(&task, Stall::BeforeLanding, 0, |task| task.remove_file("/gone"));
    let (caught, listing) = slow(&remote, &task, "read_dir", || Ok(()), |task| names(task, "/"));
    remove.finish().unwrap();
    drop(caught);
    listing.finish();
    assert!(!task.exists("/gone").unwrap());
}

#[test]
fn estale_is_tried_again_a_bounded_number_of_times() {
    let remote = Remote::new(tree(&["/file"]));
    let task = remote.mounted();
    remote.once("open", || Err(Errno::ESTALE.into()));
    task.open("/file").unwrap();
    assert_eq!(remote.count("lookup file"), 2);

    remote.always(|event| if event == "open" { Err(Errno::ESTALE.into()) } else { Ok(()) });
    assert_eq!(errno(task.open("/file")), Errno::ESTALE);
    assert_eq!(remote.count("open"), 2 + 32);
}

#[test]
fn the_cache_keeps_to_its_budget_and_keeps_what_is_held() {
    const BUDGET: usize = 100_000;
    let source = tree(&["/held/deep/file"]);
    for index in 0..3000 {
        source.create_dir_all(format!("/many/{}/{index}", index % 50)).unwrap();
    }
    let remote =
        Remote::new(source).with(|remote| remote.traits = Traits::cached().cache_budget(BUDGET));
    let task = remote.mounted();
    let (cache, held) = (task.filesystem("/").unwrap(), task.handle("/held/deep/file").unwrap());
    for index in 0..3000 {
        assert!(task.exists(format!("/many/{}/{index}", index % 50)).unwrap());
        assert!(cache.cached_bytes() <= BUDGET);
    }
    assert!(remote.count("release") > 2000);
    task.rename("/held/deep", "/held/moved").unwrap();
    assert_eq!(task.canonicalize(&held).unwrap().to_str(), Some("/held/moved/file"));
}

#[test]
fn absent_names_take_a_fifth_of_the_budget_and_push_nothing_else_out() {
    let remote = Remote::new(tree(&["/file"]))
        .with(|remote| remote.traits = Traits::cached().cache_budget(100_000));
    let task = remote.mounted();
    task.metadata("/file").unwrap();
    for index in 0..5000 {
        assert!(!task.exists(format!("/{index}")).unwrap());
    }
    assert!(task.filesystem("/").unwrap().cached_bytes() < 21_000);
    task.metadata("/file").unwrap();
    assert_eq!(remote.count("lookup file"), 1);
}
