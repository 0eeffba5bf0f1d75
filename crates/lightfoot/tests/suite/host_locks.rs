//! Locks on a host directory, against those of programs that use the kernel.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::process::{Command, Stdio};
use std::thread;

use lightfoot::LockKind::{Exclusive, Shared};
use lightfoot::LockOwner::{OpenFile, Process};
use lightfoot::{
    Cache, Errno, File, FileType, Host, Interrupt, LockKind, MountOptions, OpenFlags, OpenOptions,
    Task, Unmount,
};
use rustix::process::{Flock, FlockOffsetType, FlockType, Uid, fcntl_getlk};

use crate::host::Scene;
use crate::scene::{chmod, errno, tree};

fn scene() -> (Scene, fs::File) {
    let scene = Scene::new(Cache::Always);
    fs::write(scene.inside("file"), "").unwrap();
    let real = fs::File::options().read(true).write(true).open(scene.inside("file")).unwrap();
    (scene, real)
}

fn open(task: &Task, flags: OpenFlags) -> File {
    task.open_with("file", &OpenOptions::from_flags(flags)).unwrap()
}

/// What the kernel has on each of the first bytes: `r`, `w` or `-`.
fn held(real: &fs::File) -> String {
    let letter = |start| {
        let wanted = Flock {
            start,
            length: 1,
            pid: None,
            typ: FlockType::WriteLock,
            offset_type: FlockOffsetType::Set,
        };
        fcntl_getlk(real, &wanted)
            .unwrap()
            .map_or('-', |held| if held.typ == FlockType::ReadLock { 'r' } else { 'w' })
    };
    (0..10).map(letter).collect()
}

/// Takes or ends a POSIX lock of this process.
#[expect(unsafe_code)]
fn set_real(real: &fs::File, kind: libc::c_int, start: libc::off_t, len: libc::off_t) {
    // SAFETY: the struct has only integers, and the call reads nothing else.
    let result = unsafe {
        let lock =
            libc::flock { l_type: kind as _, l_start: start, l_len: len, ..std::mem::zeroed() };
        libc::fcntl(real.as_raw_fd(), libc::F_SETLK, &raw const lock)
    };
    assert_eq!(result, 0);
}

#[test]
fn a_flock_holds_both_ways_even_on_a_file_with_no_name() {
    let (scene, real) = scene();
    let file = open(&scene.task, OpenFlags::RDONLY);
    scene.task.remove_file("file").unwrap();
    real.lock_shared().unwrap();
    assert!(file.try_lock().is_err());
    file.try_lock_shared().unwrap();
    assert!(real.try_lock().is_err());
    file.unlock().unwrap();
    real.try_lock().unwrap();
    let waiter = thread::spawn(move || file.lock().map(|()| file));
    real.unlock().unwrap();
    let file = waiter.join().unwrap().unwrap();
    assert!(real.try_lock_shared().is_err());
    drop(file);
    real.try_lock().unwrap();
}

#[test]
fn ranges_hold_both_ways() {
    let (scene, real) = scene();
    let [file, other] = [(); 2].map(|()| open(&scene.task, OpenFlags::RDWR));
    set_real(&real, libc::F_RDLCK, 6, 2);
    assert_eq!(errno(file.try_lock_range(Process, Exclusive, 7..)), Errno::EAGAIN);
    let found = file.conflicting_lock(Process, Exclusive, ..).unwrap().unwrap();
    assert_eq!(
        (found.kind, found.start, found.end, found.process_id),
        (Shared, 6, Some(8), Some(std::process::id()))
    );
    file.try_lock_range(Process, Exclusive, 0..3).unwrap();
    other.try_lock_range(OpenFile, Shared, 5..).unwrap();
    file.unlock_range(Process, 1..2).unwrap();
    assert_eq!(held(&real), "w-w--rrrrr");
    assert_eq!(file.conflicting_lock(Process, Exclusive, ..5).unwrap(), None);
    drop(open(&scene.task, OpenFlags::RDONLY));
    assert_eq!(held(&real), "-----rrrrr");
    drop(other);
    assert_eq!(held(&real), "----------");
}

#[test]
fn the_host_has_a_process_s_locks_whichever_files_it_takes_them_through() {
    for seed in 0..200 {
        let ((scene, real), mut random, mut model) =
            (scene(), fastrand::Rng::with_seed(seed), ['-'; 10]);
        let [reader, writer] =
            [OpenFlags::RDONLY, OpenFlags::WRONLY].map(|flags| open(&scene.task, flags));
        for step in 0..12 {
            let start = random.usize(..10);
            let end = random.usize(start + 1..=10);
            let range = start as u64..end as u64;
            let (done, letter) = match random.u8(..6) {
                0 => (writer.try_lock_range(Process, Exclusive, range), 'w'),
                1 | 2 => (writer.unlock_range(Process, range), '-'),
                _ => (reader.try_lock_range(Process, Shared, range), 'r'),
            };
            done.unwrap();
            model[start..end].fill(letter);
            assert_eq!(held(&real), String::from_iter(model), "seed {seed}, step {step}");
        }
    }
}

#[test]
fn a_file_whose_mode_forbids_opening_it_again_can_be_locked() {
    let (scene, real) = scene();
    let file = open(&scene.task, OpenFlags::RDWR);
    chmod(&scene.task, "file", 0);
    let locker = thread::spawn(move || {
        if rustix::process::geteuid().is_root() {
            rustix::thread::set_thread_uid(Uid::from_raw(40_000)).unwrap();
        }
        file.try_lock_range(OpenFile, Exclusive, 2..4).unwrap();
        file.try_lock().map(|()| file)
    });
    let file = locker.join().unwrap().unwrap();
    assert_eq!((held(&real), real.try_lock().is_ok()), ("--ww------".into(), false));
    drop(file);
    assert_eq!((held(&real), real.try_lock().is_ok()), ("----------".into(), true));
}

#[test]
fn a_forced_unmount_ends_the_locks_of_files_that_are_still_open() {
    let ((scene, real), task) = (scene(), tree(&["/host/"]));
    task.mount("/host", Host::open(scene.inside("")).unwrap()).unwrap();
    let file = task.open("/host/file").unwrap();
    file.lock().unwrap();
    task.unmount_with("/host", Unmount::Forced).unwrap();
    real.try_lock().unwrap();
}

#[test]
#[ignore = "needs sqlite3"]
fn sqlite_and_a_task_keep_each_other_out_of_a_database() {
    // The byte that SQLite locks when it begins to write, and those that its readers share.
    const RESERVED: u64 = (1 << 30) + 1;
    const READERS: std::ops::Range<u64> = RESERVED + 1..RESERVED + 511;

    let (scene, _) = scene();
    let sqlite = || {
        let mut command = Command::new("sqlite3");
        command.args(["-init", "/dev/null"]).arg(scene.inside("file"));
        command
    };
    let succeeds = |sql: &str| {
        let output = sqlite().arg(sql).output().unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() || complaint.contains("database is locked"), "{complaint}");
        output.status.success()
    };
    assert!(succeeds("create table t(x)"));
    let file = open(&scene.task, OpenFlags::RDWR);
    let outcomes = [Some(Shared), Some(Exclusive), None].map(|kind: Option<LockKind>| {
        match kind {
            Some(kind) => file.try_lock_range(Process, kind, READERS).unwrap(),
            None => file.unlock_range(Process, ..).unwrap(),
        }
        ["select * from t", "insert into t values (1)"].map(succeeds)
    });
    assert_eq!(outcomes, [[true, false], [false, false], [true, true]]);

    let len = file.metadata().unwrap().len();
    let mut writer = sqlite().stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut input = writer.stdin.take().unwrap();
    input
        .write_all(b"begin immediate; insert into t values (zeroblob(99999)); select 1;\n")
        .unwrap();
    BufReader::new(writer.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    assert_eq!(errno(file.try_lock_range(Process, Exclusive, RESERVED..=RESERVED)), Errno::EAGAIN);
    let waiter = thread::spawn(move || {
        file.lock_range(Process, Exclusive, RESERVED..=RESERVED).map(|()| file)
    });
    input.write_all(b"commit;\n").map(|()| drop(input)).unwrap();
    // The cached length is forgotten once the lock is granted.
    assert!(waiter.join().unwrap().unwrap().metadata().unwrap().len() > len);
    assert!(writer.wait().unwrap().success());
}

#[test]
fn after_a_lock_the_names_beside_the_file_are_those_of_the_host() {
    let (scene, _real) = scene();
    let (task, journal) = (&scene.task, scene.inside("journal"));
    assert!(!task.exists("journal").unwrap());
    fs::write(&journal, "").unwrap();
    assert!(!task.exists("journal").unwrap());
    open(task, OpenFlags::RDWR).lock_range(OpenFile, Shared, ..).unwrap();
    for _ in 0..2 {
        assert!(task.exists("journal").unwrap());
        fs::remove_file(&journal).unwrap();
        assert!(!task.exists("journal").unwrap());
        task.write("journal", "").and_then(|()| task.remove_file("journal")).unwrap();
        fs::write(&journal, "").unwrap();
    }
}

#[test]
fn a_stale_handle_makes_the_next_lookup_of_its_name_ask_the_host() {
    let (scene, _real) = scene();
    let stale = scene.task.handle("file").unwrap();
    fs::write(scene.inside("new"), "new")
        .and_then(|()| fs::rename(scene.inside("new"), scene.inside("file")))
        .unwrap();
    assert_eq!(errno(scene.task.open(&stale)), Errno::ESTALE);
    assert_eq!(scene.task.read(scene.task.handle("file").unwrap()).unwrap(), b"new");
}

#[test]
fn a_forced_unmount_ends_a_fifo_s_open_and_lets_a_holder_unlock() {
    let ((scene, _real), task) = (scene(), tree(&["mnt/"]));
    task.mount_with("mnt", Host::open(scene.inside("")).unwrap(), MountOptions::new().fifos(true))
        .unwrap();
    task.make_node("mnt/fifo", FileType::Fifo, 0o600, 0).unwrap();
    let (file, interrupt) = (task.open("mnt/file").unwrap(), Interrupt::new());
    file.lock().unwrap();
    thread::scope(|scope| {
        let opener = scope.spawn(|| interrupt.scope(|| errno(task.open("mnt/fifo"))));
        while interrupt.blocked().is_none() {
            thread::yield_now();
        }
        task.unmount_with("mnt", Unmount::Forced).unwrap();
        assert_eq!(opener.join().unwrap(), Errno::EIO);
    });
    file.unlock().unwrap();
}
