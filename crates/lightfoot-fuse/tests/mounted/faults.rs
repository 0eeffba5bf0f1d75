//! Rules for faults strike a program's calls, whatever the kernel has cached.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;

use lightfoot::overlay::{Fault, Faults, Operation};
use lightfoot::{Errno, Overlay, Task, Tmpfs};
use lightfoot_fuse::Options;

use crate::Scene;

/// The kernel has cached `dir`, its listing, and the data of `dir/file`.
fn warm() -> (Scene, Faults) {
    let overlay = Overlay::over(Tmpfs::new());
    let faults = overlay.faults();
    let scene = Scene::new(Task::new(overlay), Options::new());
    assert!(scene.succeeds(
        "mkdir dir; echo contents > dir/file; for _ in 1 2; do cat dir/* > /dev/null; done"
    ));
    (scene, faults)
}

#[test]
#[ignore = "needs root"]
fn each_call_is_counted_once() {
    for (operation, script) in [
        (Operation::Open, "echo more >> dir/file"),
        (Operation::Read, "dd if=dir/file of=/dev/null bs=4 count=1"),
        (Operation::List, "ls dir"),
        (Operation::Close, "cat dir/file"),
        (Operation::Close, "cp /bin/true dir/file"),
    ] {
        let (scene, faults) = warm();
        faults.add(Fault::error(operation, Errno::EIO).path("dir").after(2).times(1));
        let succeeded = [(); 4].map(|()| scene.shell(script).output().unwrap().status.success());
        assert_eq!(succeeded, [true, true, false, true], "{operation:?}: {script}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_cached_name_and_a_file_that_is_open_already_are_struck() {
    let (scene, faults) = warm();
    let file = File::open(scene.at("dir/file")).unwrap();
    file.read_exact_at(&mut [0; 4], 0).unwrap();
    faults.add(Fault::error(Operation::Read, Errno::EIO));
    assert!(file.read_at(&mut [0; 4], 0).is_err());
    faults.add(Fault::error(Operation::Lookup, Errno::EIO).path("file"));
    assert!(fs::metadata(scene.at("dir/file")).is_err());
    faults.clear();
    assert_eq!(fs::read(scene.at("dir/file")).unwrap(), b"contents\n");
}

#[test]
#[ignore = "needs root"]
fn short_reads_and_writes_reach_the_program() {
    let (scene, faults) = warm();
    faults.add(Fault::short_read(3));
    faults.add(Fault::short_write(2));
    let mut file = File::options().read(true).write(true).open(scene.at("dir/file")).unwrap();
    assert_eq!((file.write(b"CONT").unwrap(), file.read_at(&mut [0; 8], 0).unwrap()), (2, 3));
    assert_eq!(fs::read(scene.at("dir/file")).unwrap(), b"COntents\n");
}
