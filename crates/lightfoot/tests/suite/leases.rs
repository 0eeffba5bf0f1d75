//! How long a back end's answers are reused, and what ends that.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lightfoot::backend::{Lease, Token, Traits};
use lightfoot::testing::Stall;
use lightfoot::{Access, Errno, OpenFlags, OpenOptions, Task};

use crate::remote::Remote;
use crate::scene::{chmod, errno, stall_at, tree, user};

const WARM_CALLS: usize = 9;

/// The first walk fills the name cache, and the others the path cache.
fn warm(task: &Task, path: &str) -> bool {
    (1..WARM_CALLS).for_each(|_| _ = task.exists(path));
    task.exists(path).unwrap()
}

#[test]
fn a_warm_hit_or_miss_makes_no_call() {
    let remote = Remote::new(tree(&["/a/b/file"]));
    let task = remote.mounted();
    for _ in 0..5 {
        assert!(task.exists("/a/b/file").unwrap() && !task.exists("/a/b/none").unwrap());
    }
    assert_eq!(remote.count(""), 4);
}

#[test]
fn with_no_lease_each_name_is_asked_about_once_a_call() {
    let remote = Remote::new(tree(&["/a/b/file"])).leased(|| Lease::NEVER);
    assert!(warm(&remote.mounted(), "/a/b/file"));
    assert_eq!((remote.count("lookup"), remote.count("attributes")), (3 * WARM_CALLS, 0));
}

#[test]
fn a_deadline_on_the_way_ends_the_cached_path_too() {
    let span = Duration::from_millis(100);
    let lease = Arc::new(Mutex::new(Lease::lasting(span)));
    let next = Arc::clone(&lease);
    // Only the root and `/a` get the short lease.
    let remote = Remote::new(tree(&["/a/b/file"])).leased(move || next.lock().unwrap().clone());
    let task = remote.mounted();
    task.metadata("/a").unwrap();
    *lease.lock().unwrap() = Lease::FOREVER;
    assert!(warm(&task, "/a/b/file"));
    remote.source.rename("/a", "/z").unwrap();
    std::thread::sleep(span);
    assert!(!task.exists("/a/b/file").unwrap());
}

#[test]
fn revoking_a_token_ends_names_attributes_and_cached_paths() {
    let token = Arc::new(Mutex::new(Token::new()));
    let current = Arc::clone(&token);
    let remote = Remote::new(tree(&["/a/file", "/b/file"]))
        .leased(move || Lease::FOREVER.until(&current.lock().unwrap()));
    let task = remote.mounted();
    let held = task.handle("/b/file").unwrap();
    assert!(warm(&task, "/a/file") && !warm(&task, "/new"));
    remote.source.rename("/a", "/new").unwrap();
    remote.source.truncate("/b/file", 1).unwrap();
    assert!(task.exists("/a/file").unwrap());

    std::mem::take(&mut *token.lock().unwrap()).revoke();
    assert!(!warm(&task, "/a/file") && warm(&task, "/new/file"));
    assert_eq!(task.metadata(&held).unwrap().len(), 1);
    let calls = remote.count("");
    assert!(warm(&task, "/new/file"));
    assert_eq!(remote.count(""), calls);
}

#[test]
fn invalidating_a_path_leaves_the_rest_cached() {
    let remote = Remote::new(tree(&["/d/changed", "/d/kept", "/e/deep/file"]));
    let task = remote.mounted();
    let cache = task.filesystem("/").unwrap();
    assert!(warm(&task, "/d/changed") && warm(&task, "/d/kept") && warm(&task, "/e/deep/file"));
    assert!(!warm(&task, "/made/inner"));
    remote.source.truncate("/d/changed", 1).unwrap();
    remote.source.remove_file("/e/deep/file").unwrap();
    remote.source.create_dir_all("/made/inner").unwrap();

    cache.invalidate("./d//changed").unwrap();
    assert_eq!(task.metadata("/d/changed").unwrap().len(), 1);
    cache.invalidate("/made/inner").unwrap();
    assert!(task.exists("/made/inner").unwrap());
    cache.invalidate("e").unwrap();
    assert!(task.exists("/e/deep/file").unwrap());
    cache.invalidate_tree("e").unwrap();
    assert!(!task.exists("/e/deep/file").unwrap());
    assert!(task.exists("/d/kept").unwrap());
    assert_eq!(remote.count("lookup kept"), 1);
    assert_eq!(errno(cache.invalidate("d/../e")), Errno::EINVAL);
}

#[test]
fn invalidated_rights_are_checked_again_past_the_path_cache() {
    for path in ["", "d"] {
        let remote = Remote::new(tree(&["/d/e/file"]));
        let task = user(&remote.mounted(), 1000);
        assert!(warm(&task, "/d/e/file"));
        chmod(&remote.source, &format!("/{path}"), 0o700);
        task.filesystem("/").unwrap().invalidate(path).unwrap();
        assert_eq!(errno(task.metadata("/d/e/file")), Errno::EACCES);
    }
}

#[test]
fn a_directory_that_turns_up_under_a_new_name_takes_its_handles_along() {
    for looks_at_old_name_first in [false, true] {
        let remote = Remote::new(tree(&["/old/dir/file", "/elsewhere/"])).leased(|| Lease::NEVER);
        let task = remote.mounted();
        task.set_current_dir("/old/dir").unwrap();
        remote.source.rename("/old", "/elsewhere/new").unwrap();
        if looks_at_old_name_first {
            assert!(!task.exists("/old").unwrap());
        }
        // A change, which has to follow the move before it locks the parent.
        assert_eq!(errno(task.remove_dir("/elsewhere/new")), Errno::ENOTEMPTY);
        assert_eq!(task.current_dir().unwrap().to_str(), Some("/elsewhere/new/dir"));
    }
}

#[test]
fn a_directory_that_turns_up_inside_itself_is_eloop() {
    let remote = Remote::new(tree(&["/a/b/"]));
    let task = remote.mounted();
    let b = task.handle("/a/b").unwrap();
    remote.source.rename("/a/b", "/b").unwrap();
    remote.source.rename("/a", "/b/a").unwrap();
    assert_eq!(errno(task.metadata(b.at("a"))), Errno::ELOOP);
    assert!(task.exists("/b/a").unwrap() && task.exists(b.at("a")).unwrap());
}

#[test]
fn a_back_end_s_refusal_is_kept_for_those_credentials_alone() {
    let remote = Remote::new(tree(&["/d/file"]))
        .with(|remote| remote.traits = Traits::cached().checks_access());
    let root = remote.mounted();
    let (allowed, refused) = (user(&root, 1000), user(&root, 13));
    let file = root.handle("/d/file").unwrap();
    let round = || {
        allowed.access("/d/file", Access::READ).unwrap();
        assert_eq!(errno(allowed.access("/d/file", Access::WRITE)), Errno::EACCES);
        assert_eq!(errno(refused.metadata("/d/file")), Errno::EACCES);
        assert_eq!(errno(refused.open(&file)), Errno::EACCES);
        remote.count("access")
    };
    assert_eq!(round(), round());
}

#[test]
fn the_back_end_hears_at_once_of_closes_releases_and_its_end() {
    let remote = Remote::new(tree(&["/file"]));
    let task = remote.mounted();
    let file = task
        .open_with("/file", &OpenOptions::from_flags(OpenFlags::RDWR | OpenFlags::DSYNC))
        .unwrap();
    file.write_at(b"x", 0).unwrap();
    assert_eq!(remote.count("sync"), 1);
    task.remove_file("/file").unwrap();
    assert_eq!(remote.count("release"), 0);
    remote.once("close", || Err(Errno::EDQUOT.into()));
    assert_eq!(errno(file.close()), Errno::EDQUOT);
    assert_eq!(remote.count("release"), 1);

    let (cache, root) = (task.filesystem("/").unwrap(), task.open("/").unwrap());
    drop(task);
    assert_eq!(remote.count("shutdown"), 0);
    drop(root);
    assert_eq!((remote.count("release"), remote.count("shutdown")), (2, 1));
    cache.invalidate_all();
}

#[test]
fn stale_ancestors_are_not_taken_for_a_loop() {
    let remote = Remote::new(tree(&["/a/b/"]));
    let task = remote.mounted();
    assert!(warm(&task, "/a/b"));
    remote.source.rename("/a", "/old").unwrap();
    remote.source.create_dir("/a").unwrap();
    remote.source.rename("/old/b", "/a/b").unwrap();
    remote.source.rename("/old", "/a/b/c").unwrap();
    assert!(task.exists("/a/b/c").unwrap());
}

#[test]
fn a_cached_path_does_not_borrow_the_lease_of_its_directory_s_new_name() {
    let token = Arc::new(Mutex::new(Token::new()));
    let current = Arc::clone(&token);
    let is_root = AtomicBool::new(true);
    // The root's lease lasts, so that the record of `/` does.
    let remote = Remote::new(tree(&["/old/"])).leased(move || match is_root.swap(false, SeqCst) {
        true => Lease::FOREVER,
        false => Lease::FOREVER.until(&current.lock().unwrap()),
    });
    let task = remote.mounted();
    assert!(warm(&task, "/old"));
    remote.source.rename("/old", "/new").unwrap();
    std::mem::take(&mut *token.lock().unwrap()).revoke();
    let late = stall_at(&task, Stall::Step, 0, |task| task.exists("/old"));
    assert!(warm(&task, "/new"));
    assert!(!late.finish().unwrap());
}

#[test]
fn without_waiting_a_remote_filesystem_answers_only_from_the_cache() {
    let source = tree(&[]);
    source.write("/file", "text").unwrap();
    let task =
        Remote::new(source.clone()).with(|it| it.traits = Traits::cached().remote()).mounted();
    let length = || lightfoot::without_waiting(|| task.metadata("/file")).map(|found| found.len());
    assert_eq!(length().unwrap_err(), Errno::EAGAIN);
    task.metadata("/file").unwrap();
    assert_eq!(length().unwrap(), 4);
    assert_eq!(
        lightfoot::without_waiting(|| task.remove_file("/file")).unwrap_err(),
        Errno::EAGAIN
    );
    assert!(source.exists("/file").unwrap());
    task.remove_file("/file").unwrap();
}

#[test]
fn a_pinned_mount_point_outlasts_its_replacement_and_its_removal() {
    for is_pinned in [false, true] {
        let source = tree(&["/point", "/mine", "/new"]);
        source.write("/mine", "mine").unwrap();
        let task = Remote::new(source.clone()).leased(|| Lease::NEVER).mounted();
        task.bind("/mine", "/point").unwrap();
        is_pinned.then(|| task.filesystem("/").unwrap().pin_mount_points());
        source.rename("/new", "/point").unwrap();
        assert_eq!(task.read("/point").unwrap() == b"mine", is_pinned);
        source.remove_file("/point").unwrap();
        assert_eq!(task.read("/point").is_ok(), is_pinned);
    }
}
