//! Linux's limits on names, paths and links, and trees of any depth.

use lightfoot::backend::Traits;
use lightfoot::{Errno, Handle, Task, XattrMode};

use crate::remote::Remote;
use crate::scene::{errno, names, tree};

#[test]
fn a_name_has_at_most_255_bytes() {
    let task = tree(&[]);
    let all: Vec<_> = (1..=255).map(|len| "n".repeat(len)).collect();
    all.iter().for_each(|name| task.write(name, name).unwrap());
    all.iter().for_each(|name| assert_eq!(task.read_to_string(name).unwrap(), *name));
    assert_eq!(names(&task, "/"), all);
    assert_eq!(errno(task.write("n".repeat(256), "")), Errno::ENAMETOOLONG);
}

#[test]
fn a_path_or_target_has_at_most_4095_bytes() {
    let task = tree(&["/f"]);
    task.metadata("/".repeat(4094) + "f").unwrap();
    assert_eq!(errno(task.metadata("/".repeat(4095) + "f")), Errno::ENAMETOOLONG);
    let beside = |name| "/".repeat(4094) + name;
    assert_eq!(errno(task.rename(beside("f"), beside("ff"))), Errno::ENAMETOOLONG);
    task.symlink("/".repeat(4094) + "f", "/long").unwrap();
    task.metadata("/long").unwrap();
    assert_eq!(errno(task.symlink("x".repeat(4096), "/longer")), Errno::ENAMETOOLONG);
}

#[test]
fn forty_links_are_followed_however_they_nest_and_wherever_the_memo_ends() {
    let task = tree(&["/0/"]);
    for link in 1..=41 {
        task.symlink(format!("{}/.", link - 1), format!("/{link}")).unwrap();
    }
    task.symlink(".", "/0/here").unwrap();
    for _ in 0..2 {
        task.metadata("/40").unwrap();
        task.metadata("/39/here").unwrap();
        assert_eq!(errno(task.metadata("/41")), Errno::ELOOP);
        assert_eq!(errno(task.metadata("/40/here")), Errno::ELOOP);
    }
}

#[test]
fn a_nul_is_einval_wherever_it_stands() {
    let task = tree(&["/dir/file"]);
    for _ in 0..2 {
        task.metadata("/dir/file").unwrap();
        for path in [
            "/dir/file\0",
            "/dir/\0",
            "/dir\0/file",
            "/missing/\0",
            "\0",
            "/dir/file\0 and a long way after it",
        ] {
            assert_eq!(errno(task.metadata(path)), Errno::EINVAL, "{path:?}");
            assert_eq!(errno(task.create_dir(path)), Errno::EINVAL, "{path:?}");
            assert_eq!(errno(task.rename("/dir/file", path)), Errno::EINVAL, "{path:?}");
        }
    }
    assert_eq!(errno(task.symlink("a\0b", "/link")), Errno::EINVAL);
}

#[test]
fn extended_attributes_have_linux_s_limits() {
    let task = tree(&["/f"]);
    let set = |name: &str, len| task.set_xattr("/f", name, vec![0; len], XattrMode::Set);
    set(&format!("user.{}", "k".repeat(250)), 65536).unwrap();
    assert_eq!(errno(set(&format!("user.{}", "k".repeat(251)), 1)), Errno::ERANGE);
    assert_eq!(errno(set("", 1)), Errno::ERANGE);
    assert_eq!(errno(set("user.k", 65537)), Errno::E2BIG);
    assert_eq!(errno(set("user.", 1)), Errno::EINVAL);
    assert_eq!(errno(set("other.k", 1)), Errno::EOPNOTSUPP);
}

const DEPTH: usize = 100_000;

fn dig(task: &Task) -> Handle {
    (0..DEPTH).fold(task.handle("/").unwrap(), |dir, _| {
        task.create_dir(dir.at("d")).unwrap();
        task.handle(dir.at("d")).unwrap()
    })
}

/// Far too small for any recursion on the depth.
fn on_a_small_stack(test: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().stack_size(128 << 10).spawn(test).unwrap().join().unwrap();
}

#[test]
fn a_tree_100_000_deep_is_used_and_dropped() {
    on_a_small_stack(|| {
        let task = tree(&[]);
        let bottom = dig(&task);
        task.write(bottom.at("file"), "deep").unwrap();
        assert_eq!(task.read(bottom.at("../../d/d/file")).unwrap(), b"deep");
        assert_eq!(errno(task.canonicalize(&bottom)), Errno::ENAMETOOLONG);
        assert_eq!(errno(task.rename("/d", bottom.at("loop"))), Errno::EINVAL);
        drop((task, bottom));
        lightfoot::reclaim();
    });
}

#[test]
fn a_removed_tree_100_000_deep_goes_with_its_last_handle() {
    on_a_small_stack(|| {
        let task = tree(&[]);
        let (empty, bottom) = (task.statfs("/").unwrap(), dig(&task));
        task.remove_dir_all("/d").unwrap();
        assert_ne!(task.statfs("/").unwrap(), empty);
        drop(bottom);
        assert_eq!(task.statfs("/").unwrap(), empty);
    });
}

#[test]
fn a_cached_tree_100_000_deep_is_invalidated_and_evicted() {
    on_a_small_stack(|| {
        const BUDGET: usize = 1 << 20;
        let remote = Remote::new(tree(&[]))
            .with(|remote| remote.traits = Traits::cached().cache_budget(BUDGET));
        let task = remote.mounted();
        let (cache, bottom) = (task.filesystem("/").unwrap(), dig(&task));
        cache.invalidate_tree("d").unwrap();
        drop(bottom);
        let held = cache.cached_bytes();
        for index in 0..held / 2000 {
            task.write(format!("/{index}"), "").unwrap();
        }
        assert!(cache.cached_bytes() <= BUDGET);
    });
}
