//! A process that uses its own mount can end, however it does.

use std::fs::File;
use std::io::Write;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use lightfoot::{Task, Timestamp, Tmpfs};
use lightfoot_fuse::Options;
use rustix::mm::{MapFlags, ProtFlags};
use rustix::mount::UnmountFlags;
use rustix::process::Signal;

/// Runs the calling test again in a process that serves `task`, and calls `end` there with the mount point.
/// `None` if that process, or the pipe that it has inherited, does not end.
fn status_of(task: Task, end: impl FnOnce(&Path)) -> Option<ExitStatus> {
    const MOUNT_POINT: &str = "LIGHTFOOT_TEST_MOUNT_POINT";
    if let Some(dir) = std::env::var_os(MOUNT_POINT) {
        let _mounted = Options::new().mount(&task, &dir).unwrap();
        end(dir.as_ref());
        unreachable!();
    }
    super::enter_own_namespace();
    let (dir, test) = (tempfile::tempdir().unwrap(), std::thread::current());
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--ignored", "--exact", test.name().unwrap()]).env(MOUNT_POINT, dir.path());
    let server = command.process_group(0).stdout(Stdio::piped()).spawn().unwrap();
    let (ended, status) = mpsc::channel();
    std::thread::spawn(move || ended.send(server.wait_with_output().unwrap().status));
    let status = status.recv_timeout(Duration::from_secs(20)).ok();
    // This also frees a server that is stuck.
    rustix::mount::unmount(dir.path(), UnmountFlags::FORCE | UnmountFlags::DETACH).unwrap();
    status
}

fn kill_own_group() {
    rustix::process::kill_current_process_group(Signal::KILL).unwrap();
}

#[test]
#[ignore = "needs root"]
fn with_files_open() {
    let status = status_of(Task::new(Tmpfs::new()), |dir| {
        let mut written = File::create(dir.join("f")).unwrap();
        written.write_all(b"data").unwrap();
        let _read = File::open(dir.join("f")).unwrap();
        std::process::exit(7);
    });
    assert_eq!(status.and_then(|status| status.code()), Some(7));
}

#[test]
#[ignore = "needs root"]
#[expect(unsafe_code)]
fn killed_with_a_dirty_mapping() {
    let status = status_of(Task::new(Tmpfs::new()), |dir| {
        let file = File::create_new(dir.join("f")).unwrap();
        file.set_len(4096).unwrap();
        let (anywhere, rights) = (std::ptr::null_mut(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: it writes one byte of a new mapping, which lies within the file.
        unsafe {
            let page = rustix::mm::mmap(anywhere, 4096, rights, MapFlags::SHARED, &file, 0);
            page.unwrap().cast::<u8>().write_volatile(1);
        }
        kill_own_group();
    });
    assert_eq!(status.and_then(|status| status.signal()), Some(Signal::KILL.as_raw()));
}

#[test]
#[ignore = "needs root"]
fn killed_while_it_serves_its_own_request() {
    let clock = || {
        if std::thread::current().name().is_some_and(|name| name.starts_with("fuser")) {
            kill_own_group();
        }
        Timestamp::default()
    };
    let status = status_of(Task::new(Tmpfs::new().clock(clock)), |dir| {
        std::fs::create_dir(dir.join("d")).unwrap();
    });
    assert_eq!(status.and_then(|status| status.signal()), Some(Signal::KILL.as_raw()));
}

#[test]
#[ignore = "needs root"]
fn crashed_while_it_serves_its_own_request() {
    let clock = || {
        if std::thread::current().name().is_some_and(|name| name.starts_with("fuser")) {
            let none = rustix::process::Rlimit { current: Some(0), maximum: Some(0) };
            rustix::process::setrlimit(rustix::process::Resource::Core, none).unwrap();
            std::process::abort();
        }
        Timestamp::default()
    };
    let status = status_of(Task::new(Tmpfs::new().clock(clock)), |dir| {
        std::fs::create_dir(dir.join("d")).unwrap()
    });
    assert_eq!(status.and_then(|status| status.signal()), Some(Signal::ABORT.as_raw()));
}

#[test]
#[ignore = "needs root"]
fn an_unmount_leaves_no_watchdog() {
    let keepers = || {
        let threads = std::fs::read_dir("/proc/self/task").unwrap();
        let lists = threads
            .filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("comm")).ok());
        lists.filter(|name| name == "fuse-watchdog\n").count()
    };
    let status = status_of(Task::new(Tmpfs::new()), |_| {
        let scene = crate::Scene::tmpfs();
        File::create(scene.at("f")).unwrap();
        let during = keepers();
        scene.mounted.unmount().unwrap();
        // A thread that has been joined stays listed for a moment.
        crate::soon(|| keepers() < during);
        std::process::exit(7);
    });
    assert_eq!(status.and_then(|status| status.code()), Some(7));
}
