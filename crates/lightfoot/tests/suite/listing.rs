//! Listings, while the directory changes.

use std::collections::HashSet;

use lightfoot::{Errno, FileType, Task};

use crate::scene::{errno, names, tree};

/// Lists `/d` a few entries at a time by cookie, with names coming and going in between.
pub fn assert_untouched_names_are_listed_once(task: &Task) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut passing = Vec::new();
    task.create_dir("/d").unwrap();
    for index in 0..1000 {
        task.write(format!("/d/kept-{index}"), "").unwrap();
        for extra in 0..5 {
            passing.push(format!("/d/passing-{index}-{extra}"));
            task.write(passing.last().unwrap(), "").unwrap();
        }
    }
    let dir = task.open("/d").unwrap();
    let (mut cookie, mut seen) = (0, HashSet::new());
    for round in 0.. {
        let some: Vec<_> =
            dir.read_dir(cookie).take(random.usize(1..40)).map(Result::unwrap).collect();
        let Some(last) = some.last() else { break };
        cookie = last.cookie();
        assert!(cookie > 0 && cookie < 1 << 63);
        for entry in some.iter().filter(|entry| entry.name().starts_with(b"kept")) {
            assert!(seen.insert(entry.file_name()), "{entry:?} came twice");
        }
        // Far more go than come, so that the table shrinks under the listing.
        for _ in 0..passing.len().min(60) {
            task.remove_file(passing.swap_remove(random.usize(..passing.len()))).unwrap();
        }
        task.write("/d/new", "").unwrap();
        passing.push(format!("/d/late-{round}"));
        task.rename("/d/new", passing.last().unwrap()).unwrap();
    }
    assert_eq!(seen.len(), 1000);
}

#[test]
fn each_untouched_name_is_listed_exactly_once() {
    assert_untouched_names_are_listed_once(&tree(&[]));
}

#[test]
fn a_listing_ends_even_if_each_entry_makes_another() {
    let task = tree(&[]);
    (0..600).for_each(|index| task.write(format!("/{index}"), "").unwrap());
    for entry in task.read_dir("/").unwrap() {
        let path = entry.unwrap().path();
        task.copy(&path, path.with_extension("bak")).unwrap();
    }
    assert_eq!(names(&task, "/").len(), 1200);
}

#[test]
fn entries_carry_inode_type_and_path() {
    let task = tree(&["/d/file", "/d/dir/"]);
    task.symlink("nowhere", "/d/link").unwrap();
    task.make_node("/d/fifo", FileType::Fifo, 0o600, 0).unwrap();
    let entries: Vec<_> = task.read_dir("/d/").unwrap().map(Result::unwrap).collect();
    assert_eq!(entries.len(), 4);
    for entry in entries {
        let found = task.symlink_metadata(entry.path()).unwrap();
        assert_eq!((entry.ino(), entry.file_type()), (found.ino(), found.file_type()));
    }
    assert_eq!(errno(task.read_dir("/d/file")), Errno::ENOTDIR);
}
