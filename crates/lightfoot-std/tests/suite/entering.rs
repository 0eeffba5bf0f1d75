//! Which calls go to a task.

use std::io::{ErrorKind, Read};
use std::path::Path;

use lightfoot::overlay::{Fault, Operation};
use lightfoot::{Errno, Overlay, Task, Tmpfs};
use lightfoot_std::{PathExt, current, enter, env, fs, hand_over, thread};

const NAME: &str = "/lightfoot-std-name";

fn named(name: &str) -> Task {
    let task = Task::new(Tmpfs::new());
    task.write(NAME, name).unwrap();
    task
}

fn name() -> Option<String> {
    fs::read_to_string(NAME).ok()
}

#[test]
fn the_latest_task_counts_in_whatever_order_they_are_left() {
    let [first, second, third] = ["first", "second", "third"].map(|name| enter(&named(name)));
    drop(second);
    assert_eq!(name().unwrap(), "third");
    drop(third);
    assert_eq!(name().unwrap(), "first");
    drop(first);
    assert!(name().is_none() && current().is_none());
}

#[test]
fn a_thread_is_in_a_task_only_if_it_was_handed_one() {
    let _entered = enter(&named("ours"));
    assert_eq!(thread::spawn(name).join().unwrap().unwrap(), "ours");
    assert_eq!(std::thread::spawn(name).join().unwrap(), None);
    let job = hand_over(name);
    assert_eq!(std::thread::spawn(|| (job(), name())).join().unwrap(), (Some("ours".into()), None));
}

#[test]
fn a_panic_leaves_the_task() {
    let task = named("ours");
    let unwound = std::panic::catch_unwind(|| {
        let _entered = enter(&task);
        panic!("a failing test");
    });
    assert!(unwound.is_err() && current().is_none());
}

#[test]
fn a_file_stays_with_the_side_that_opened_it() {
    let real = fs::File::open(env::current_exe().unwrap()).unwrap();
    let entered = enter(&named("ours"));
    let (mut own, mut text) = (fs::File::open(NAME).unwrap(), String::new());
    assert!(real.metadata().unwrap().len() > 1000 && real.as_std().is_ok());
    drop(entered);
    own.read_to_string(&mut text).unwrap();
    assert_eq!((&text[..], own.into_std().unwrap_err().kind()), ("ours", ErrorKind::Unsupported));
}

#[test]
fn paths_and_the_working_directory_are_the_task_s() {
    let real = std::env::current_dir().unwrap();
    let _entered = enter(&named("ours"));
    fs::create_dir("/work").and_then(|()| env::set_current_dir("/work")).unwrap();
    lightfoot_std::os::unix::fs::symlink(NAME, "link").unwrap();
    let link = Path::new("link");
    assert_eq!(
        [link.fs_exists(), link.fs_is_file(), link.fs_is_symlink(), link.fs_is_dir()],
        [true, true, true, false]
    );
    assert_eq!(
        [link.fs_canonicalize().unwrap(), link.fs_read_link().unwrap()],
        [Path::new(NAME); 2]
    );
    assert_eq!(env::current_dir().unwrap().fs_read_dir().unwrap().count(), 1);
    assert_eq!(std::env::current_dir().unwrap(), real);
}

#[test]
fn faults_arrive_as_the_kernel_s_errors_and_eintr_is_tried_again() {
    let overlay = Overlay::over(Tmpfs::new());
    let faults = overlay.faults();
    let _entered = enter(&Task::new(overlay));
    for operation in [
        Operation::Open,
        Operation::Write,
        Operation::Read,
        Operation::Sync,
        Operation::Resize,
        Operation::SetAttributes,
    ] {
        faults.add(Fault::error(operation, Errno::EINTR).times(2));
    }
    let file = fs::File::create("/file").unwrap();
    file.set_len(1).and_then(|()| file.sync_all()).unwrap();
    fs::set_permissions("/file", file.metadata().unwrap().permissions()).unwrap();
    fs::write("/file", "text").unwrap();
    assert_eq!((fs::copy("/file", "/copy").unwrap(), faults.clear()), (4, 12));
    faults.add(Fault::error(Operation::Write, Errno::ENOSPC));
    assert_eq!(fs::write("/file", "text").unwrap_err().raw_os_error(), Some(28));
}
