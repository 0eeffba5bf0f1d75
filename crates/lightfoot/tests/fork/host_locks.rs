//! Locks on a host directory belong to the process that took them, whatever its children do.

use std::fs;
use std::io::{Read, pipe};

use lightfoot::{Errno, File, Host, LockKind, LockOwner, OpenOptions, Task};
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tempfile::TempDir;

use crate::child::{alone, in_child};

fn open(dir: &TempDir) -> (Task, File) {
    let task = Task::new(Host::open(dir).unwrap());
    let file =
        task.open_with("file", OpenOptions::new().read(true).write(true).create(true)).unwrap();
    (task, file)
}

fn lock_both_ways(file: &File) {
    file.try_lock().unwrap();
    file.try_lock_range(LockOwner::Process, LockKind::Exclusive, ..).unwrap();
}

/// Whether a `flock` and a lock on a range would be refused.
fn is_locked(dir: &TempDir) -> [bool; 2] {
    let real = fs::File::open(dir.path().join("file")).unwrap();
    [
        real.try_lock_shared().is_err(),
        fcntl_lock(&real, FlockOperation::NonBlockingLockShared).is_err(),
    ]
}

#[test]
fn a_child_that_unlocks_or_drops_its_copy_leaves_the_parent_s_locks() {
    let (_alone, dir) = (alone(), tempfile::tempdir().unwrap());
    let mut opened = Some(open(&dir));
    lock_both_ways(&opened.as_ref().unwrap().1);
    in_child(|| {
        let (_task, file) = opened.take().unwrap();
        file.unlock_range(LockOwner::Process, ..).unwrap();
        let again = file.try_lock_range(LockOwner::Process, LockKind::Shared, ..);
        assert_eq!(again.unwrap_err(), Errno::EAGAIN);
    });
    assert_eq!(is_locked(&dir), [true; 2]);
    drop(opened);
    assert_eq!(is_locked(&dir), [false; 2]);
}

#[test]
#[allow(unsafe_code)]
fn a_child_does_not_keep_the_locks_of_a_parent_that_has_died() {
    let (_alone, dir) = (alone(), tempfile::tempdir().unwrap());
    let ((mut may_end, stay), (mut has_started, starting)) = (pipe().unwrap(), pipe().unwrap());
    let mut writers = Some((stay, starting));
    in_child(|| {
        let opened = open(&dir);
        lock_both_ways(&opened.1);
        // SAFETY: this process has one thread. Neither it nor its child runs a destructor as it ends.
        unsafe {
            if libc::fork() == 0 {
                drop(writers.take());
                let _ = may_end.read(&mut [0]);
            }
            libc::_exit(0);
        }
    });
    let (_stay, starting) = writers.unwrap();
    drop(starting);
    assert_eq!(has_started.read(&mut [0]).unwrap(), 0);
    assert_eq!(is_locked(&dir), [false; 2]);
}

#[test]
fn with_no_descriptor_left_an_open_file_still_serves_one_owner_of_each_kind() {
    let (_alone, dir) = (alone(), tempfile::tempdir().unwrap());
    in_child(|| {
        let ((_task, file), limit) = (open(&dir), getrlimit(Resource::Nofile));
        setrlimit(Resource::Nofile, Rlimit { current: Some(0), ..limit }).unwrap();
        file.try_lock().unwrap();
        file.try_lock_range(LockOwner::Process, LockKind::Exclusive, ..5).unwrap();
        let second = file.try_lock_range(LockOwner::OpenFile, LockKind::Exclusive, 5..);
        assert_eq!(second.unwrap_err(), Errno::ENOLCK);
        setrlimit(Resource::Nofile, limit).unwrap();
        assert_eq!(is_locked(&dir), [true; 2]);
    });
}
