//! What one guest may take, and what it costs before it takes anything.

use lightfoot::{Task, Tmpfs};
use lightfoot_wasi::Files;

use crate::crowd;
use crate::host::Filesystem;
use crate::scene::{PREVIEWS, memory, program, results, run, whole};

fn with_descriptors(task: &Task, limit: usize) -> Filesystem {
    Filesystem::Lightfoot(
        Files::new(task.clone()).max_descriptors(limit).preopen("/", "/").unwrap(),
    )
}

#[test]
fn bytes_run_out_and_come_back() {
    for preview in PREVIEWS {
        let task = Task::new(Tmpfs::new().max_bytes(1 << 20));
        // The file's name takes part of a page.
        assert_eq!(run("rules", preview, "bytes", whole(&task)), "ENOSPC\n255 pages, then 4096\n");
    }
}

#[test]
fn inodes_run_out() {
    for preview in PREVIEWS {
        let task = Task::new(Tmpfs::new().max_inodes(100));
        assert_eq!(run("rules", preview, "inodes", whole(&task)), "99, then ENOSPC\n");
    }
}

#[test]
fn descriptors_run_out_before_anything_is_created() {
    for (preview, error) in [(1, "9, then EMFILE"), (2, "9, then EDQUOT"), (3, "9, then EDQUOT")] {
        let task = memory();
        let output = run("rules", preview, "descriptors", with_descriptors(&task, 10));
        assert_eq!(results(&output), [error, "0"]);
        assert_eq!(task.read_dir("/").unwrap().count(), 9);
    }
    assert!(run("rules", 1, "descriptors", whole(&memory())).starts_with("1023, then EMFILE"));
}

#[test]
fn a_stream_or_a_listing_counts_until_it_is_dropped() {
    let output = run("native", 2, "held", with_descriptors(&memory(), 2));
    assert_eq!(results(&output), ["quota", "quota", "1"], "{output}");
}

#[test]
fn dropping_the_store_closes_what_the_guest_left_open() {
    for preview in PREVIEWS {
        let task = memory();
        task.create_dir("/guest").unwrap();
        task.mount("/guest", Tmpfs::new()).unwrap();
        let files = Files::new(task.clone()).preopen("/guest", "/").unwrap();
        let on = Filesystem::Lightfoot(files);
        let mut guest = program("ordinary", preview).start(on, false, &["contents"]).unwrap();
        guest.run().unwrap();
        assert!(task.unmount("/guest").is_err());
        drop(guest);
        assert_eq!(task.read_to_string("/guest/kept").unwrap(), "Hello\0\0\0end!");
        task.unmount("/guest").unwrap();
    }
}

#[test]
fn a_guest_that_has_only_read_costs_under_64_kib() {
    let bytes = crowd::bytes_apiece(program("workloads", 1)).unwrap();
    assert!((1..64 << 10).contains(&bytes), "{bytes}");
}
