//! Where stock Wasmtime departs from POSIX or has no answer, the expected values are POSIX's.

use std::sync::mpsc;
use std::thread;

use lightfoot::{MountOptions, Overlay, Permissions, Subscription, Task, Tmpfs};
use lightfoot_nfs::Nfs;
use lightfoot_ufs::{Layout, Memory};
use test_support::nfs::{Mock, Server};

use crate::scene::{PREVIEWS, memory, real, results, run, whole};

#[test]
fn a_guest_that_removes_files_while_it_lists_them_sees_them_all() {
    let dir = tempfile::tempdir().unwrap();
    for task in [memory(), Task::new(Overlay::over(Tmpfs::new())), real(&dir)] {
        assert_eq!(results(&run("posix", 1, "remove_while_listing", whole(&task))), ["600", "0"]);
        assert_eq!(run("native", 2, "remove_while_listing", whole(&task)), "600\n");
    }
}

#[test]
fn a_name_that_is_not_utf_8_does_not_end_a_component_s_listing() {
    let task = memory();
    task.write(b"/\xff", "").unwrap();
    let output = run("native", 2, "remove_while_listing", whole(&task));
    assert_eq!(results(&output), ["illegal-byte-sequence", "600"]);
}

#[test]
fn vectors_allocation_synchronous_writes_and_numbering_are_posix_s() {
    let task = memory();
    let output = run("posix", 1, "departures", whole(&task));
    let on_a_file = ["4", "5", "4", "bc de", "0", "0", "1", "Abcde__"];
    let then = ["5", "0", "EISDIR", "4", "ENOTSOCK", "EBADF"];
    assert_eq!(results(&output), [&on_a_file[..], &then].concat(), "{output}");
    assert!(task.exists(b"/\xff").unwrap());
}

#[test]
fn mounts_are_told_apart_and_devices_work() {
    for preview in [1, 2] {
        let task = memory();
        task.create_dir("/other").unwrap();
        task.mount_with("/other", Tmpfs::new(), MountOptions::new().devices(true)).unwrap();
        task.create_standard_devices("/other").unwrap();
        let output = run("posix", preview, "mounts", whole(&task));
        assert_eq!(results(&output), ["EXDEV", "EXDEV", "0", "2", "0", "3", "ENOSPC"], "{output}");
    }
}

#[test]
fn a_place_in_a_listing_fits_in_32_bits() {
    let task = Task::new(Overlay::over(Tmpfs::new()));
    assert_eq!(run("posix", 1, "seek_in_listing", whole(&task)), "5002\n5002\n");
}

#[test]
fn an_append_from_several_buffers_is_one_write_and_leaves_no_set_id_program() {
    let task = memory();
    task.write("/log", "-").unwrap();
    task.set_permissions("/log", Permissions::from_mode(0o6755)).unwrap();
    let (sender, changes) = mpsc::channel();
    let subscription = Subscription::new(move |_| _ = sender.send(()));
    task.filesystem("/").unwrap().subscribe(&subscription);
    assert_eq!(results(&run("posix", 1, "append_vector", whole(&task))), ["5"]);
    assert_eq!(changes.try_iter().count(), 2, "the mode and the data");
    assert_eq!(task.read("/log").unwrap(), b"-abcde");
    assert_eq!(task.metadata("/log").unwrap().permissions().mode(), 0o755);
}

#[test]
fn a_file_that_is_being_replaced_always_opens_whole() {
    let (dir, server, image) = (tempfile::tempdir().unwrap(), Mock::start(), Memory::new(16 << 20));
    Layout::new().format(image.clone()).unwrap();
    let ufs = Task::new(lightfoot_ufs::Options::new().write(true).open_storage(image).unwrap());
    let nfs = Task::new(Nfs::connect(server.url()).unwrap());
    // Each with the task that replaces the file. On the host, that is another mount.
    let pairs = [memory(), Task::new(Overlay::over(Tmpfs::new())), ufs, nfs]
        .map(|task| (task.clone(), task));
    for (task, writer) in pairs.into_iter().chain([(real(&dir), real(&dir))]) {
        let replace =
            || writer.write("/new", "whole").and_then(|()| writer.rename("/new", "/file")).unwrap();
        replace();
        thread::scope(|scope| {
            let guests = scope.spawn(|| {
                PREVIEWS.map(|preview| run("posix", preview, "read_again_and_again", whole(&task)))
            });
            while !guests.is_finished() {
                replace();
            }
            assert_eq!(guests.join().unwrap(), ["2000\n"; 3]);
        });
    }
}
