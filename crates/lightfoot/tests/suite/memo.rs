//! Each thing that a remembered directory depends on, changed by another thread.

use lightfoot::{Credentials, Errno, Location, RenameMode, Resolve, Task, Tmpfs};

use crate::scene::{chmod, errno, start, tree, user};

#[test]
fn every_change_on_the_way_shows_in_the_next_call() {
    type Change = fn(&Task);
    let changes: [(Change, Result<&str, Errno>); 9] = [
        (|task| task.rename("/top/mid", "/top/moved").unwrap(), Err(Errno::ENOENT)),
        (
            |task| task.rename_with("/top", "/alt", RenameMode::Exchange).unwrap(),
            Ok("/alt/mid/file"),
        ),
        (|task| task.rename("/alt-link", "/link").unwrap(), Ok("/alt/mid/file")),
        (|task| task.remove_file("/link").unwrap(), Err(Errno::ENOENT)),
        (|task| chmod(task, "/", 0o700), Err(Errno::EACCES)),
        (|task| chmod(task, "/top/mid", 0o700), Err(Errno::EACCES)),
        (|task| task.chown("/top", Some(7), None).unwrap(), Err(Errno::EACCES)),
        (|task| task.mount("/top/mid", Tmpfs::new()).unwrap(), Err(Errno::ENOENT)),
        (
            |task| {
                task.remove_dir_all("/top/mid").unwrap();
                task.symlink("../alt/mid", "/top/mid").unwrap();
            },
            Ok("/alt/mid/file"),
        ),
    ];
    for (number, (change, expected)) in changes.into_iter().enumerate() {
        let root = tree(&["/top/mid/file", "/alt/mid/file"]);
        root.symlink("top", "/link").unwrap();
        root.symlink("alt", "/alt-link").unwrap();
        root.chown("/top", Some(1000), None).unwrap();
        chmod(&root, "/top", 0o700);
        let task = user(&root, 1000);
        assert_eq!(task.read_to_string("/link/mid/file").unwrap(), "/top/mid/file");
        start(&root, change).finish();
        let seen = task.read_to_string("/link/mid/file");
        assert_eq!(seen.as_deref().map_err(|error| error.errno()), expected, "change {number}");
    }
}

#[test]
fn one_path_means_different_things_from_different_starts_and_to_different_callers() {
    let task = tree(&["/a/sub/file", "/b/sub/file", "/sub/file"]);
    let (a, b) = (task.handle("/a").unwrap(), task.handle("/b").unwrap());
    for _ in 0..2 {
        assert_eq!(task.read_to_string("sub/file").unwrap(), "/sub/file");
        assert_eq!(task.read_to_string(a.at("sub/file")).unwrap(), "/a/sub/file");
        assert_eq!(task.read_to_string(b.at("sub/file")).unwrap(), "/b/sub/file");
        assert_eq!(task.read_to_string(a.at("/sub/file")).unwrap(), "/sub/file");
        assert_eq!(
            task.read_to_string(a.at("/sub/file").resolve(Resolve::IN_ROOT)).unwrap(),
            "/a/sub/file"
        );
        assert_eq!(
            errno(task.open(Location::new("/sub/file").resolve(Resolve::BENEATH))),
            Errno::EXDEV
        );
    }
    task.set_current_dir(&a).unwrap();
    assert_eq!(task.read_to_string("sub/file").unwrap(), "/a/sub/file");
    chmod(&task, "/a/sub", 0o700);
    task.metadata("sub/file").unwrap();
    task.set_credentials(Credentials::new(0, 0).with_privilege(false));
    task.metadata("sub/file").unwrap();
    task.set_credentials(Credentials::new(5, 5));
    assert_eq!(errno(task.metadata("sub/file")), Errno::EACCES);
}

#[test]
fn a_handle_at_a_freed_handle_s_address_is_not_taken_for_it() {
    let task = tree(&[]);
    for round in 0..200 {
        task.create_dir("/dir").unwrap();
        task.symlink(format!("/target-{round}"), "/dir/link").unwrap();
        task.create_dir(format!("/target-{round}")).unwrap();
        let real = task.canonicalize(task.handle("/dir").unwrap().at("link/.")).unwrap();
        assert_eq!(real.to_str(), Some(&*format!("/target-{round}")));
        task.remove_dir_all("/dir").unwrap();
        lightfoot::reclaim();
    }
}

#[test]
fn more_directories_than_the_memo_holds_are_all_found() {
    let task = tree(&[]);
    let paths: Vec<_> = (0..20_000).map(|index| format!("/{index}/{index}")).collect();
    paths.iter().for_each(|path| task.create_dir_all(path).unwrap());
    // Often enough that the full memo starts afresh.
    for path in paths.iter().cycle().take(300_000) {
        assert_eq!(task.canonicalize(path).unwrap().to_str(), Some(path.as_str()));
    }
}

#[test]
fn a_remembered_path_is_taken_for_the_real_one_only_if_it_is() {
    let task = tree(&["/a/b/file", "/a/a/b/file"]);
    task.symlink("a", "/link").unwrap();
    task.symlink("file", "/a/b/last").unwrap();
    task.set_current_dir("/a").unwrap();
    let a = task.handle("/a").unwrap();
    let real = |at: Location| task.canonicalize(at).unwrap().into_os_string();
    for _ in 0..2 {
        for path in [
            "/a/b/file",
            "//a/b/file",
            "/a/b//file",
            "/a/./b/file",
            "/a/b/../b/file",
            "/link/b/file",
            "/a/b/last",
            "b/file",
        ] {
            assert_eq!(real(Location::new(path)), "/a/b/file");
        }
        assert_eq!(real(a.at("/a/b/file").resolve(Resolve::IN_ROOT)), "/a/a/b/file");
    }
}
