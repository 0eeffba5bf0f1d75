//! The three ways to unmount, and how each ends the back end.

use std::sync::{Arc, Condvar, Mutex};

use lightfoot::backend::{Attributes, Call, Found, Inode, Lease, Lookup, NewNode};
use lightfoot::{Backend, Errno, FileType, OpenFlags, Result, Task, Tmpfs, Unmount};

use crate::remote::Remote;
use crate::scene::{PATIENCE, Trap, errno, names, start, tree};

fn remote_at_mnt() -> (Task, Remote) {
    let (task, remote) = (tree(&["/mnt/under", "/other/"]), Remote::new(tree(&["/file", "/dir/"])));
    task.mount("/mnt", remote.clone()).unwrap();
    (task, remote)
}

#[test]
fn the_last_unmount_shuts_the_back_end_down_and_returns_its_failure() {
    let (task, remote) = remote_at_mnt();
    task.bind("/mnt/dir", "/other").unwrap();
    remote.once("shutdown", || Err(Errno::ENOSPC.into()));
    task.unmount("/mnt").unwrap();
    assert_eq!(remote.count("shutdown"), 0);
    assert_eq!(errno(task.unmount("/other")), Errno::ENOSPC);
    // The root and `dir` were both released first.
    assert_eq!((remote.count("shutdown"), remote.count("release")), (1, 2));
    assert_eq!(task.mounts().unwrap().len(), 1);
}

#[test]
fn each_kind_of_user_makes_a_mount_busy_until_it_goes() {
    type MakeUser = fn(&Task) -> Box<dyn Send>;
    let users: [MakeUser; 5] = [
        |task| Box::new(task.open("/mnt/file").unwrap()),
        |task| Box::new(task.handle("/mnt").unwrap()),
        |task| Box::new(task.read_dir("/mnt").unwrap()),
        |task| Box::new(task.spawn().current_dir("/mnt/dir").start().unwrap()),
        |task| Box::new(task.spawn().root("/mnt").start().unwrap()),
    ];
    for make in users {
        let (task, _) = remote_at_mnt();
        let user = make(&task);
        assert_eq!(errno(task.unmount("/mnt")), Errno::EBUSY);
        // A refusal leaves it usable, and neither of these is a user.
        let _watcher = task.filesystem("/mnt/file").unwrap();
        let _elsewhere = task.spawn().own_namespace().current_dir("/mnt").start().unwrap();
        drop(user);
        task.unmount("/mnt").unwrap();
    }
}

#[test]
fn a_call_inside_the_back_end_makes_its_mount_busy() {
    let ((task, remote), trap) = (remote_at_mnt(), Trap::new());
    let inside = trap.clone();
    remote.once("lookup file", move || {
        inside.enter();
        Ok(())
    });
    let call = start(&task, |task| task.exists("/mnt/file"));
    let caught = trap.catch();
    assert_eq!(errno(task.unmount("/mnt")), Errno::EBUSY);
    drop(caught);
    assert!(call.finish().unwrap());
}

#[test]
fn after_a_lazy_unmount_the_last_user_shuts_the_back_end_down() {
    let (task, remote) = remote_at_mnt();
    let (file, dir) = (task.open("/mnt/file").unwrap(), task.handle("/mnt/dir").unwrap());
    task.unmount_with("/mnt", Unmount::Lazy).unwrap();
    assert_eq!(names(&task, "/mnt"), ["under"]);
    assert_eq!(names(&task, dir.at("../..")), ["dir", "file"]);
    drop(dir);
    assert_eq!((file.read_at(&mut [0; 9], 0).unwrap(), remote.count("shutdown")), (5, 0));
    drop(file);
    assert_eq!((remote.count("close"), remote.count("shutdown")), (2, 1));
}

#[test]
fn after_a_forced_unmount_every_call_on_an_old_handle_is_eio() {
    for is_resident in [true, false] {
        let task = tree(&["/mnt/under", "/other/"]);
        match is_resident {
            true => task.mount("/mnt", Tmpfs::new()).unwrap(),
            false => task.mount("/mnt", Remote::new(tree(&[]))).unwrap(),
        }
        task.create_dir_all("/mnt/a/b").unwrap();
        task.symlink("b", "/mnt/a/link").unwrap();
        task.bind("/mnt", "/other").unwrap();
        let (file, dir) = (task.create("/mnt/file").unwrap(), task.handle("/mnt").unwrap());
        let inside = task.spawn().current_dir("/mnt/a").start().unwrap();
        let calls = || {
            [
                task.metadata(&dir).map(drop),
                task.metadata(dir.at("a")).map(drop),
                task.metadata(dir.at("a/b")).map(drop),
                task.read_link(dir.at("a/link")).map(drop),
                task.handle(dir.at("..")).map(drop),
                task.open(&file).map(drop),
                task.create_dir_all(dir.at("new")),
                inside.current_dir().map(drop),
                inside.read_dir(".").map(drop),
                file.write_next(b"data").map(drop),
                file.metadata().map(drop),
                file.sync_all(),
            ]
        };
        calls().into_iter().for_each(Result::unwrap);
        task.unmount_with("/mnt", Unmount::Forced).unwrap();
        assert_eq!(calls().map(errno), [Errno::EIO; 12]);
        assert_eq!(errno(file.close()), Errno::EIO);
        // It kills that mount alone.
        assert_eq!(names(&inside, "/mnt"), ["under"]);
        assert_eq!(inside.read("/other/file").unwrap(), b"data");
    }
}

#[test]
fn a_back_end_that_lives_on_hears_of_a_killed_mount_s_closes() {
    let (task, remote) = remote_at_mnt();
    task.bind("/mnt", "/other").unwrap();
    let files = ["/mnt/file", "/other/file"].map(|path| task.open(path).unwrap());
    let [first, second] = files;
    task.unmount_with("/mnt", Unmount::Forced).unwrap();
    drop(first);
    assert_eq!((remote.count("close"), remote.count("shutdown")), (1, 0));
    task.unmount_with("/other", Unmount::Forced).unwrap();
    let calls = remote.count("");
    drop(second);
    assert_eq!((remote.count(""), remote.count("shutdown")), (calls, 1));
}

#[test]
fn the_mounts_below_a_killed_one_live_on_for_their_users() {
    let (task, _) = remote_at_mnt();
    task.mount("/mnt/dir", Tmpfs::new()).unwrap();
    let file = task.create("/mnt/dir/file").unwrap();
    task.unmount_with("/mnt", Unmount::Forced).unwrap();
    assert_eq!((file.write_next(b"on").unwrap(), task.mounts().unwrap().len()), (2, 1));
}

/// A server that has stopped answering, but for the absence of `new`.
#[derive(Clone, Default)]
struct Dead(Arc<(Mutex<Waiting>, Condvar)>);

#[derive(Default)]
struct Waiting {
    inside: usize,
    endings: Vec<(Unmount, usize)>,
}

impl Dead {
    fn hang<T>(&self, call: &Call) -> Result<T> {
        let (state, changed) = &*self.0;
        state.lock().unwrap().inside += 1;
        changed.notify_all();
        changed.wait_while(state.lock().unwrap(), |_| !call.is_aborted()).unwrap().inside -= 1;
        Err(Errno::EIO.into())
    }

    fn await_callers(&self, count: usize) {
        let (state, changed) = &*self.0;
        let wait =
            changed.wait_timeout_while(state.lock().unwrap(), PATIENCE, |now| now.inside < count);
        assert!(!wait.unwrap().1.timed_out());
    }
}

impl Backend for Dead {
    type Node = ();
    type File = ();

    fn root(&self) -> Found<()> {
        Found::new((), Attributes::new(1, FileType::Directory, 0o755), Lease::FOREVER)
    }

    fn lookup(&self, call: &Call, _: Inode<()>, name: &[u8]) -> Result<Lookup<()>> {
        if name == b"new" { Ok(Lookup::Absent(Lease::FOREVER)) } else { self.hang(call) }
    }

    fn make(&self, call: &Call, _: Inode<()>, _: &[u8], _: &NewNode) -> Result<Found<()>> {
        self.hang(call)
    }

    fn open(&self, call: &Call, _: Inode<()>, _: OpenFlags) -> Result<()> {
        self.hang(call)
    }

    fn read(&self, call: &Call, _: Inode<()>, _: &(), _: &mut [u8], _: u64) -> Result<usize> {
        self.hang(call)
    }

    fn wake(&self) {
        let _state = self.0.0.lock().unwrap();
        self.0.1.notify_all();
    }

    fn shutdown(&self, how: Unmount) -> Result<()> {
        let Waiting { inside, endings } = &mut *self.0.0.lock().unwrap();
        endings.push((how, *inside));
        Ok(())
    }
}

#[test]
fn a_forced_unmount_wakes_its_own_callers_wherever_they_wait() {
    let (task, dead) = (tree(&["/first/", "/second/"]), Dead::default());
    task.mount("/first", dead.clone()).unwrap();
    task.bind("/first", "/second").unwrap();
    let by_first = [
        start(&task, |task| task.metadata("/first/name").map(drop)),
        start(&task, |task| task.create_dir("/first/new")),
    ];
    dead.await_callers(2);
    // In the back end, behind the first mount's lookup, and behind its lock on the directory.
    let (dir, again) = (task.handle("/second").unwrap(), task.handle("/second").unwrap());
    let top = dir.clone();
    let by_second = [
        start(&task, |task| task.open("/second").map(drop)),
        start(&task, move |task| task.metadata(dir.at("name")).map(drop)),
        start(&task, move |task| task.create_dir(again.at("new"))),
        start(&task, move |task| task.mount(top, Tmpfs::new())),
    ];
    dead.await_callers(3);
    by_second.iter().for_each(|call| call.assert_waiting());

    start(&task, |task| task.unmount_with("/second", Unmount::Forced)).finish().unwrap();
    assert_eq!(by_second.map(|call| errno(call.finish())), [Errno::EIO; 4]);
    by_first.iter().for_each(|call| call.assert_waiting());
    start(&task, |task| task.unmount_with("/first", Unmount::Forced)).finish().unwrap();
    assert_eq!(by_first.map(|call| errno(call.finish())), [Errno::EIO; 2]);
    assert_eq!(dead.0.0.lock().unwrap().endings, [(Unmount::Forced, 0)]);
}
