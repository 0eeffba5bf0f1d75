//! The embedder's files in the directories of processes and threads.

use std::sync::{Arc, Mutex};

use lightfoot::proc::{Area, Entry};
use lightfoot::{Credentials, Errno, Proc, Task};

use crate::scene::{errno, names, tree, user};

fn mounted() -> (Task, Proc) {
    let task = tree(&["/proc/"]);
    let proc = Proc::new(&task);
    task.mount("/proc", proc.clone()).unwrap();
    (task, proc)
}

fn whose() -> Entry {
    Entry::task_file(|_, dir| {
        Ok(format!("{} {} {}", dir.process_id, dir.task_id, dir.is_thread).into())
    })
}

#[test]
fn a_file_is_made_for_the_process_or_thread_that_it_is_under() {
    let (task, proc) = mounted();
    let process = task.spawn().start().unwrap();
    let thread = process.spawn_thread().unwrap();
    assert!(!task.exists("/proc/2/attr").unwrap());
    proc.add(Area::Tasks, "attr/current", whose()).unwrap();
    proc.add(Area::Tasks, "plain", Entry::file(|_, id| Ok(format!("{id:?}").into()))).unwrap();
    let mut inodes = Vec::new();
    for (dir, text) in [
        ("1", "1 1 false"),
        ("2", "2 2 false"),
        ("2/task/2", "2 2 true"),
        ("2/task/3", "2 3 true"),
        ("3", "2 3 false"),
    ] {
        let path = format!("/proc/{dir}/attr/current");
        assert_eq!(task.read_to_string(&path).unwrap(), text);
        assert_eq!(names(&task, format!("/proc/{dir}/attr")), ["current"]);
        inodes.push(task.metadata(&path).unwrap().ino());
    }
    assert!((1..inodes.len()).all(|at| !inodes[..at].contains(&inodes[at])));
    assert_eq!(thread.read("/proc/thread-self/plain").unwrap(), b"Some(2)");

    let open = task.open("/proc/2/task/3/attr/current").unwrap();
    drop(thread);
    assert_eq!(errno(open.read_next(&mut [0; 9])), Errno::ESRCH);
    proc.remove(Area::Tasks, "attr").unwrap();
    assert_eq!(errno(task.metadata("/proc/2/attr/current")), Errno::ENOENT);
}

#[test]
fn a_standard_file_can_be_replaced_and_comes_back() {
    let (task, proc) = mounted();
    let (listed, standard) = (names(&task, "/proc/1"), task.read("/proc/1/statm").unwrap());
    task.set_current_dir("/proc/1/task/1").unwrap();
    proc.add(Area::Tasks, "statm", whose()).unwrap();
    assert_eq!(task.read("/proc/1/statm").unwrap(), b"1 1 false");
    assert_eq!(task.read("statm").unwrap(), b"1 1 true");
    assert_eq!(names(&task, "/proc/1"), listed);
    proc.remove(Area::Tasks, "statm").unwrap();
    assert_eq!(task.read("/proc/1/statm").unwrap(), standard);
    assert_eq!(errno(proc.remove(Area::Tasks, "statm")), Errno::ENOENT);
}

#[test]
fn a_long_listing_has_every_name_once() {
    let (task, proc) = mounted();
    let mut expected = names(&task, "/proc/1");
    for number in 0..700 {
        proc.add(Area::Tasks, expected.push_mut(format!("own{number}")).as_str(), whose()).unwrap();
    }
    expected.sort();
    assert_eq!(names(&task, "/proc/1"), expected);
}

#[test]
fn an_entry_that_has_no_place_is_refused() {
    let (_task, proc) = mounted();
    let refusals = ["fd", "fd/9", "stat/x"].map(|path| errno(proc.add(Area::Tasks, path, whose())));
    assert_eq!(refusals, [Errno::EISDIR, Errno::EINVAL, Errno::ENOTDIR]);
    assert_eq!(errno(proc.add(Area::Top, "own", whose())), Errno::EINVAL);
    assert_eq!(errno(proc.add(Area::Net, "own", whose().private())), Errno::EINVAL);
}

#[test]
fn files_belong_to_their_task_and_private_ones_need_the_right_to_trace_it() {
    let (task, proc) = mounted();
    proc.add(Area::Tasks, "limits", whose()).unwrap();
    proc.add(Area::Tasks, "maps", whose().private()).unwrap();
    proc.add(Area::Tasks, "environ", whose()).unwrap();
    let (owner, sibling, stranger) = (user(&task, 1000), user(&task, 1000), user(&task, 1001));
    let guest = task.spawn().own_namespace().start().unwrap();
    for dir in ["/proc/2", "/proc/2/task/2"] {
        for (name, is_private) in [("limits", false), ("maps", true), ("environ", true)] {
            let path = format!("{dir}/{name}");
            let seen = stranger.metadata(&path).unwrap();
            assert_eq!((seen.uid(), seen.mode() & 0o777), (1000, 0o444));
            let refusals = [&task, &owner, &sibling, &stranger, &guest]
                .map(|reader| reader.read(&path).err().map(|error| error.errno()));
            let refusal = is_private.then_some(Errno::EACCES);
            assert_eq!(refusals, [None, None, None, refusal, refusal], "{path}");
        }
    }
    assert_eq!(errno(task.write("/proc/2/maps", "x")), Errno::EINVAL);

    let earlier = sibling.open("/proc/2/maps").unwrap();
    owner.set_credentials(Credentials::new(0, 0));
    assert_eq!(errno(earlier.read_next(&mut [0; 9])), Errno::EACCES);
    assert_eq!(stranger.metadata("/proc/2/maps").unwrap().uid(), 0);
}

#[test]
fn a_guest_writes_only_its_own_files() {
    let (task, proc) = mounted();
    let written = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&written);
    let write = move |_: &lightfoot::backend::Call, dir: lightfoot::proc::TaskDir, data: &[u8]| {
        log.lock().unwrap().push((dir.task_id, data.to_vec()));
        Ok(())
    };
    proc.add(Area::Tasks, "oom_score_adj", Entry::writable_task_file(|_, _| Ok(Vec::new()), write))
        .unwrap();
    let guest = task.spawn().own_namespace().start().unwrap();
    guest.write("/proc/self/oom_score_adj", "5").unwrap();
    assert_eq!(errno(guest.write("/proc/1/oom_score_adj", "6")), Errno::EACCES);
    assert_eq!(errno(user(&task, 1000).write("/proc/2/oom_score_adj", "7")), Errno::EACCES);
    assert_eq!(*written.lock().unwrap(), [(2, b"5".to_vec())]);
}
