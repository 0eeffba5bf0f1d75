//! File locks, among programs and between them and the library.

use std::fs;
use std::num::NonZero;
use std::path::Path;
use std::process::Command;

use lightfoot::LockKind::{Exclusive, Shared};
use lightfoot::{Cache, Host, LockOwner, OpenFlags, OpenOptions, Task, Tmpfs};
use lightfoot_fuse::Options;
use rustix::mount::UnmountFlags;

use crate::program::Program;
use crate::{Scene, on_the_kernels_tmpfs, soon};

const FLOCK: &str = "fcntl.flock(f, fcntl.LOCK_EX)";
const TRY_FLOCK: &str = "fcntl.flock(f, fcntl.LOCK_EX | fcntl.LOCK_NB)";
/// For each kind of lock, the call that waits and the call that does not.
const KINDS: [(&str, &str); 3] = [
    (FLOCK, TRY_FLOCK),
    ("lock(f, 'w', how='SETLKW')", "lock(f, 'w')"),
    ("lock(f, 'w', how='OFD_SETLKW')", "lock(f, 'w', how='OFD_SETLK')"),
];

/// Programs that each have the file `f` open as `f`.
fn programs<const COUNT: usize>(dir: &Path) -> [Program; COUNT] {
    [(); COUNT].map(|()| Program::start(dir)).map(|program| {
        program.open("f", "");
        program
    })
}

/// With one thread, so that nothing works if a waiter takes it up.
fn scene() -> Scene {
    Scene::new(Task::new(Tmpfs::new()), Options::new().threads(NonZero::<usize>::MIN))
}

/// The kernel's tmpfs shows that `check` expects what Linux does.
fn here_and_on_linux(check: impl Fn(&Path)) {
    check(scene().dir.path());
    check(Scene::tmpfs().dir.path());
    on_the_kernels_tmpfs(check);
}

fn open(task: &Task) -> lightfoot::File {
    task.open_with("/f", &OpenOptions::from_flags(OpenFlags::RDWR | OpenFlags::CREAT)).unwrap()
}

#[test]
#[ignore = "needs root"]
fn ranges_conflict_split_and_name_their_holder() {
    here_and_on_linux(|dir| {
        let [one, two] = programs(dir);
        one.does("lock(f, 'w', 10, 10) or lock(f, 'r', 100) or lock(f, 'u', 14, 2)");
        let pid = one.id();
        assert_eq!(two.ask("in_the_way(f, 'r', 0, 15)"), format!("w 10 4 {pid}"));
        assert_eq!(two.ask("in_the_way(f, 'w', 2**62, 1)"), format!("r 100 0 {pid}"));
        assert_eq!(two.ask("in_the_way(f, 'r', 20)"), "nothing");
        assert_eq!(one.ask("in_the_way(f, 'w')"), "nothing");
        assert_eq!(two.ask("lock(f, 'r', 19, 1)"), "EAGAIN");
        assert_eq!(two.ask("lock(f, 'w', 2**63 - 1, 1)"), "EAGAIN");
        two.does("lock(f, 'w', 14, 2) or lock(f, 'r', 20)");
        two.does(TRY_FLOCK);
    });
}

#[test]
#[ignore = "needs root"]
fn a_posix_lock_ends_at_any_close_by_its_process_and_at_no_other() {
    here_and_on_linux(|dir| {
        let [one, two] = programs(dir);
        one.open("early", "os.O_RDONLY");
        for close in ["os.dup(early)", "early", "opened(os.O_RDONLY)", "os.dup(f)"] {
            one.does("lock(f, 'w')");
            two.does("os.close(opened())");
            one.ask("os.waitpid(os.fork() or os._exit(0), 0)");
            assert_eq!(two.ask("lock(f, 'w')"), "EAGAIN", "{close}");
            one.does(&format!("os.close({close})"));
            two.does("lock(f, 'w') or lock(f, 'u')");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn the_lock_of_a_description_ends_only_at_its_last_close() {
    here_and_on_linux(|dir| {
        for (_, try_lock) in [KINDS[0], KINDS[2]] {
            let [one, two] = programs(dir);
            one.does(try_lock);
            one.ask("os.write(f, b'x'), (copy := os.dup(f)), os.close(f), os.close(opened())");
            assert_eq!(two.ask(try_lock), "EAGAIN");
            one.open("f", "");
            assert_eq!(one.ask(try_lock), "EAGAIN");
            one.does("os.close(copy)");
            two.does(try_lock);
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_lock_is_free_as_soon_as_close_returns() {
    let scene = Scene::tmpfs();
    let [program] = programs(scene.dir.path());
    for (_, try_lock) in KINDS {
        let round = format!("({try_lock}, os.close(f), (f := spare), (spare := opened()))");
        program.open("spare", "");
        program.does(&format!("[{round} for _ in range(2000)] and None"));
    }
}

#[test]
#[ignore = "needs root"]
fn a_wait_ends_with_the_lock_a_signal_or_a_kill() {
    here_and_on_linux(|dir| {
        for (lock, try_lock) in KINDS {
            let [holder, interrupted, killed, patient] = programs(dir);
            holder.does(lock);
            [&interrupted, &killed, &patient].iter().for_each(|program| program.waits_in(lock));
            fs::write(dir.join("other"), "still served").unwrap();
            interrupted.interrupt();
            assert_eq!(interrupted.answer(), "EINTR");
            drop((killed, holder));
            assert_eq!(patient.answer(), "ok");
            drop(patient);
            interrupted.does(try_lock);
        }
    });
}

#[test]
#[ignore = "needs root"]
fn one_of_two_programs_in_a_deadlock_is_told() {
    here_and_on_linux(|dir| {
        let pair: [_; 2] = programs(dir);
        for (own, program) in pair.iter().enumerate() {
            program.does(&format!("lock(f, 'w', {own}, 1)"));
        }
        for (own, program) in pair.iter().enumerate() {
            let wait = format!("lock(f, 'w', {}, 1, 'SETLKW')", 1 - own);
            program.begin(&format!("say({wait:?}) or lock(f, 'u')"));
        }
        let mut answers = pair.each_ref().map(Program::answer);
        answers.sort();
        assert_eq!(answers, ["EDEADLOCK", "ok"]);
    });
}

#[test]
#[ignore = "needs root"]
fn programs_and_the_library_see_each_others_locks() {
    let scene = scene();
    let ([program], file) = (programs(scene.dir.path()), open(&scene.task));
    file.lock_shared().unwrap();
    assert!(scene.succeeds("flock -ns f true") && !scene.succeeds("flock -n f true"));
    program.waits_in(FLOCK);
    file.unlock().unwrap();
    assert_eq!(program.answer(), "ok");
    assert!(file.try_lock_shared().is_err());

    file.try_lock_range(LockOwner::Process, Exclusive, 5..10).unwrap();
    // The server closes files too, and that must not end the locks of the task that it serves.
    assert!(scene.succeeds("cat f; echo >>f"));
    assert_eq!(program.ask("in_the_way(f, 'r')"), format!("w 5 5 {}", std::process::id()));
    program.does("lock(f, 'w', 20)");
    let held = file.conflicting_lock(LockOwner::Process, Shared, ..).unwrap().unwrap();
    assert_eq!((held.start, held.end, held.process_id), (20, None, Some(program.id())));
    program.waits_in("lock(f, 'r', 9, 1, 'SETLKW')");
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| file.lock());
        file.unlock_range(LockOwner::Process, ..).unwrap();
        assert_eq!(program.answer(), "ok");
        drop(program);
        waiter.join().unwrap().unwrap();
    });
    file.try_lock_range(LockOwner::Process, Exclusive, ..).unwrap();
}

#[test]
#[ignore = "needs root"]
fn local_locks_hold_only_among_programs() {
    for options in [Options::new().local_locks(true), Options::new().skip_opens(4)] {
        let scene = Scene::new(Task::new(Tmpfs::new()), options);
        let ([one, two], file) = (programs(scene.dir.path()), open(&scene.task));
        file.lock().unwrap();
        file.try_lock_range(LockOwner::OpenFile, Exclusive, ..).unwrap();
        for (_, try_lock) in &KINDS[..2] {
            assert_eq!([one.ask(try_lock), two.ask(try_lock)], ["ok", "EAGAIN"]);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn waiters_beyond_the_limit_are_refused_and_the_others_are_served() {
    let scene = scene();
    let ([program], file) = (programs(scene.dir.path()), open(&scene.task));
    file.lock().unwrap();
    program.begin("crowd(1030)");
    let mut answers: Vec<_> = (0..7).map(|_| program.answer()).collect();
    answers.sort();
    assert_eq!(answers, [["ENOLCK"; 6].as_slice(), &["ok"]].concat());
    assert!(scene.succeeds("echo >other"));
    file.unlock().unwrap();
    (0..1024).for_each(|_| assert_eq!(program.answer(), "ok"));
}

#[test]
#[ignore = "needs root"]
fn the_end_of_the_mount_ends_its_waits_and_its_locks() {
    for is_forced in [false, true] {
        let Scene { task, mounted, dir } = scene();
        let ([holder, waiter], file) = (programs(dir.path()), open(&task));
        holder.does(&format!("{FLOCK} or lock(f, 'w', 0, 1) or lock(f, 'w', 1, 1, 'OFD_SETLK')"));
        waiter.waits_in(FLOCK);
        if is_forced {
            rustix::mount::unmount(dir.path(), UnmountFlags::FORCE | UnmountFlags::DETACH).unwrap();
            soon(|| mounted.has_ended());
        } else {
            mounted.unmount().unwrap();
        }
        let answer = waiter.answer();
        assert!(["ENOTCONN", "ECONNABORTED"].contains(&&*answer), "{answer}");
        file.try_lock().unwrap();
        file.try_lock_range(LockOwner::Process, Exclusive, ..).unwrap();
    }
}

#[test]
#[ignore = "needs root"]
fn on_a_host_directory_a_lock_holds_outside_and_brings_what_the_last_holder_wrote() {
    for cache in [Cache::Always, Cache::Watch, Cache::Never] {
        let real = tempfile::tempdir().unwrap();
        let scene = Scene::new(Task::new(Host::open(&real).unwrap().cache(cache)), Options::new());
        let ([inside], [outside]) = (programs(scene.dir.path()), programs(real.path()));
        for (round, (lock, try_lock)) in KINDS.into_iter().enumerate() {
            let text = round.to_string().repeat(round + 1);
            inside.ask("os.pread(f, 9, 0)");
            outside.does(lock);
            assert_eq!(inside.ask(try_lock), "EAGAIN");
            inside.waits_in(&format!("{lock} or os.pread(f, 9, 0).decode()"));
            outside.ask(&format!("os.pwrite(f, b'{text}', 0), os.close(f), (f := opened())"));
            assert_eq!(inside.answer(), text, "{cache:?}");
            assert_eq!(outside.ask(try_lock), "EAGAIN");
            inside.ask("os.close(f), (f := opened())");
        }
    }
}

#[test]
#[ignore = "needs root"]
fn two_sqlite_writers_lose_no_row() {
    let sqlite = |dir: &Path, statements: &str| {
        let mut command = Command::new("sqlite3");
        command.args(["-bail", "-cmd", ".timeout 600000", "db", statements]).current_dir(dir);
        let done = command.output().unwrap();
        assert!(done.status.success(), "{done:?}");
        String::from_utf8(done.stdout).unwrap()
    };
    let check = |dirs: [&Path; 2], journal: &str| {
        sqlite(dirs[0], &format!("pragma journal_mode = {journal}; create table t (n, pad)"));
        let insert =
            "begin immediate; insert into t select count(*), randomblob(900) from t; commit;";
        let script = format!("pragma synchronous = off; {}", insert.repeat(100));
        std::thread::scope(|scope| dirs.map(|dir| scope.spawn(|| sqlite(dir, &script))).map(drop));
        let found = sqlite(dirs[1], "pragma integrity_check; select count(distinct n) from t");
        assert_eq!(found, "ok\n200\n", "{journal}");
    };
    for journal in ["delete", "wal"] {
        check([Scene::tmpfs().dir.path(); 2], journal);
    }
    let real = tempfile::tempdir().unwrap();
    let scene = Scene::new(Task::new(Host::open(&real).unwrap()), Options::new());
    check([scene.dir.path(), real.path()], "delete");
}
