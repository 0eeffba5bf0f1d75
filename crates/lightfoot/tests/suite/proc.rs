//! What /proc shows as tasks change, and what an embedder adds to it.

use std::sync::{Arc, Mutex};

use lightfoot::proc::{Area, Entry};
use lightfoot::{Credentials, Errno, MountOptions, Proc, Program, Task, Tmpfs};

use crate::remote::Remote;
use crate::scene::{errno, link, names, tree, user, with_proc};

fn processes(task: &Task) -> Vec<String> {
    names(task, "/proc").into_iter().filter(|name| name.parse::<u32>().is_ok()).collect()
}

#[test]
fn an_exited_task_is_gone_at_once_and_its_handles_never_show_a_namesake() {
    let task = with_proc(&["/first/", "/second/"]);
    assert!(!task.exists("/proc/7").unwrap());
    let start =
        |dir| task.spawn().id(7).current_dir(dir).program(Program::new(dir)).start().unwrap();
    let child = start("/first");
    let dir = task.handle("/proc/7").unwrap();
    let (cwd, stat) =
        (task.handle(dir.at("cwd").follow(false)).unwrap(), task.open(dir.at("stat")).unwrap());
    assert_eq!((processes(&task).len(), link(&task, &cwd)), (2, "/first".into()));
    task.metadata("/proc/7/comm").unwrap();

    drop(child);
    assert_eq!((errno(task.metadata("/proc/7/comm")), processes(&task).len()), (Errno::ENOENT, 1));
    let _namesake = start("/second");
    assert_eq!(task.read("/proc/7/comm").unwrap(), b"second\n");
    assert_eq!(errno(task.read(dir.at("comm"))), Errno::ESRCH);
    assert_eq!(errno(stat.read_next(&mut [0; 9])), Errno::ESRCH);
    assert_eq!((errno(task.read_link(&cwd)), names(&task, &dir).len()), (Errno::ENOENT, 0));
}

#[test]
fn threads_come_and_go_and_a_process_stays_until_its_last() {
    let task = with_proc(&[]);
    let process = task.spawn().start().unwrap();
    let count = || task.metadata("/proc/2/task").unwrap().nlink() - 2;
    assert_eq!((count(), task.exists("/proc/2/task/3").unwrap()), (1, false));
    let thread = process.spawn_thread().unwrap();
    assert_eq!(
        [link(&thread, "/proc/self"), link(&thread, "/proc/thread-self")],
        ["2", "2/task/3"]
    );
    assert_eq!(
        (count(), names(&task, "/proc/2/task"), processes(&task).len()),
        (2, vec!["2".into(), "3".into()], 2)
    );
    assert!(["/proc/3/stat", "/proc/2/task/2/stat"].iter().all(|path| task.exists(path).unwrap()));

    drop(process);
    assert_eq!(
        (names(&task, "/proc/2/task"), link(&thread, "/proc/self/cwd")),
        (vec!["3".into()], "/".into())
    );
    assert!(!task.exists("/proc/2/task/2/stat").unwrap());
    drop(thread);
    assert!(["/proc/2", "/proc/3"].iter().all(|path| !task.exists(path).unwrap()));
}

#[test]
fn ownership_and_access_follow_a_change_of_credentials_at_once() {
    let task = with_proc(&["/file"]);
    let (target, reader) = (user(&task, 1000), user(&task, 1000));
    target.descriptors().insert(target.open("/file").unwrap(), false).unwrap();
    let look = || {
        let paths = ["/proc/2/fd/0", "/proc/2/root/file", "/proc/2/environ", "/proc/2/fdinfo/0"];
        (
            reader.metadata("/proc/2/stat").unwrap().uid(),
            paths.map(|path| reader.read(path).is_ok()),
        )
    };
    assert_eq!([look(), look()], [(1000, [true; 4]); 2]);
    target.set_credentials(Credentials::new(1001, 1000));
    assert_eq!(look(), (1001, [false; 4]));
    target.set_credentials(Credentials::new(1000, 1000).with_privilege(true));
    assert_eq!(look(), (1000, [false; 4]));
}

#[test]
fn links_follow_their_task_and_keep_no_mount_busy_afterwards() {
    let task = with_proc(&["/mnt/"]);
    task.mount("/mnt", Tmpfs::new()).unwrap();
    task.write("/mnt/program", "").unwrap();
    let program = || Program::new("program").executable(task.handle("/mnt/program").unwrap());
    let seen = |id| {
        ["cwd", "exe", "fd/0"].map(|name| task.read_link(format!("/proc/{id}/{name}")).is_ok())
    };
    let children = [(); 2].map(|()| {
        let child = task.spawn().current_dir("/mnt").program(program()).start().unwrap();
        child.descriptors().insert(child.open("program").unwrap(), true).unwrap();
        assert_eq!(seen(child.id()), [true; 3]);
        child
    });
    let [stays, exits] = children;
    drop(exits);
    stays.set_current_dir("/").unwrap();
    stays.exec(Program::new("other"));
    assert_eq!((seen(2), link(&task, "/proc/2/cwd")), ([true, false, false], "/".into()));
    task.unmount("/mnt").unwrap();

    let namespace = |id| link(&task, format!("/proc/{id}/ns/mnt"));
    assert_eq!(namespace(1), namespace(2));
    stays.unshare_mounts().unwrap();
    assert_ne!(namespace(1), namespace(2));
}

#[test]
fn a_descriptor_s_link_shows_how_its_present_file_was_opened() {
    let task = with_proc(&["/file"]);
    let mode = || task.symlink_metadata("/proc/self/fd/0").map(|link| link.mode()).ok();
    assert_eq!(mode(), None);
    for (file, expected) in [(task.open("/file"), 0o120500), (task.create("/file"), 0o120300)] {
        task.descriptors().insert_at(0, file.unwrap(), false).unwrap();
        assert_eq!(mode(), Some(expected));
    }
    task.descriptors().close(0).unwrap();
    assert_eq!(mode(), None);
    // It can describe the very file that is being read.
    task.descriptors().insert(task.open("/file").unwrap(), false).unwrap();
    task.descriptors().insert_at(0, task.open("/proc/self/fdinfo/0").unwrap(), false).unwrap();
    assert!(
        std::io::read_to_string(task.descriptors().get(0).unwrap())
            .unwrap()
            .starts_with("pos:\t0\n")
    );
}

#[cfg(target_os = "linux")]
#[test]
fn an_unlinked_file_of_the_host_reopens_through_its_descriptor() {
    let (task, dir) = (with_proc(&["/host/"]), tempfile::tempdir().unwrap());
    task.mount("/host", lightfoot::Host::open(&dir).unwrap()).unwrap();
    task.write("/host/file", "kept").unwrap();
    task.descriptors().insert(task.open("/host/file").unwrap(), false).unwrap();
    task.remove_file("/host/file").unwrap();
    assert_eq!(link(&task, "/proc/self/fd/0"), "/host/file (deleted)");
    assert_eq!(task.read("/proc/self/fd/0").unwrap(), b"kept");
}

#[test]
fn a_privileged_guest_looks_only_into_itself_and_what_it_spawns() {
    let task = with_proc(&["/data/file"]);
    task.descriptors().insert(task.open("/data/file").unwrap(), false).unwrap();
    task.bind("/data", "/data").unwrap();
    task.remount("/data", MountOptions::new().read_only(true)).unwrap();
    let [guest, sibling] = [(); 2].map(|()| task.spawn().own_namespace().start().unwrap());
    let inner = guest.spawn().own_namespace().start().unwrap();
    task.remount("/data", MountOptions::new()).unwrap();

    assert_eq!(errno(guest.write("/proc/1/root/data/file", "")), Errno::EACCES);
    assert_eq!(errno(guest.write("/proc/1/fd/0", "")), Errno::EACCES);
    let may_look = |reader: &Task, target: &Task| {
        let at = |name| format!("/proc/{}/{name}", target.id());
        let opened = ["environ", "fd", "fdinfo", "cwd"].map(|name| reader.open(at(name)).is_ok());
        assert_eq!(opened, [reader.read_link(at("root")).is_ok(); 4]);
        opened[0]
    };
    assert_eq!(
        [&task, &sibling, &guest, &inner].map(|other| may_look(&guest, other)),
        [false, false, true, true]
    );
    assert_eq!([may_look(&task, &inner), may_look(&inner, &guest)], [true, false]);
}

#[test]
fn an_embedder_adds_files_and_links_after_mounting() {
    let task = tree(&["/proc/", "/mnt/"]);
    let proc = Proc::new(&task);
    task.mount("/proc", proc.clone()).unwrap();
    assert!(!task.exists("/proc/sys/kernel/hostname").unwrap());
    let name = Arc::new(Mutex::new(b"old".to_vec()));
    let (shown, set) = (Arc::clone(&name), name);
    let hostname = Entry::writable_file(
        move |_, _| Ok(shown.lock().unwrap().clone()),
        move |_, _, data| {
            *set.lock().unwrap() = data.to_vec();
            Ok(())
        },
    );
    proc.add(Area::Top, "sys/kernel/hostname", hostname).unwrap();
    task.write("/proc/sys/kernel/hostname", "new").unwrap();
    assert_eq!(user(&task, 1000).read("/proc/sys/kernel/hostname").unwrap(), b"new");
    assert_eq!(errno(user(&task, 1000).write("/proc/sys/kernel/hostname", "")), Errno::EACCES);

    let child = task.spawn().id(9).start().unwrap();
    proc.add(Area::Net, "stat/own", Entry::file(|_, process| Ok(format!("{process:?}").into())))
        .unwrap();
    let of_nine = Entry::writable_file(
        |_, _| Ok(Vec::new()),
        |_, process, _| if process == Some(9) { Ok(()) } else { Err(Errno::EBUSY.into()) },
    );
    proc.add(Area::Net, "stat/set", of_nine).unwrap();
    task.write("/proc/9/net/stat/set", "x").unwrap();
    assert_eq!(errno(task.write("/proc/self/net/stat/set", "x")), Errno::EBUSY);
    proc.remove(Area::Net, "stat/set").unwrap();
    proc.add(Area::Net, "alias", Entry::symlink("stat/own")).unwrap();
    assert_eq!(
        [&task, &child].map(|task| task.read_to_string("/proc/net/alias").unwrap()),
        ["Some(1)", "Some(9)"]
    );
    proc.remove(Area::Net, "stat").unwrap();
    assert_eq!(
        (names(&child, "/proc/net"), errno(child.read("/proc/net/alias"))),
        (vec!["alias".into()], Errno::ENOENT)
    );

    task.mount("/mnt", Tmpfs::new()).unwrap();
    let mapped = task.create("/mnt/library").unwrap().handle();
    proc.add(Area::MapFiles(&child), "1000-2000", Entry::jump(mapped)).unwrap();
    assert_eq!(link(&task, "/proc/9/map_files/1000-2000"), "/mnt/library");
    assert!(names(&task, "/proc/1/map_files").is_empty());
    drop(child);
    task.unmount("/mnt").unwrap();

    let refused = ["12/x", "a/../b", "", "uptime/x", "sys"]
        .map(|path| errno(proc.add(Area::Top, path, Entry::text(""))));
    assert_eq!(
        refused,
        [Errno::EINVAL, Errno::EINVAL, Errno::EINVAL, Errno::ENOTDIR, Errno::EISDIR]
    );
}

#[test]
fn sys_has_the_name_caches_real_counts() {
    let task = with_proc(&["/mnt/"]);
    let remote = Remote::new(tree(&["/a", "/b"]));
    task.mount(
        "/mnt",
        remote.with(|remote| remote.traits = remote.traits.clone().cache_budget(9000)),
    )
    .unwrap();
    let row = || -> Vec<usize> {
        let table = task.read_to_string("/proc/sys/fs/name-cache").unwrap();
        let row = table.lines().find(|line| line.contains(" custom ")).unwrap();
        row.split(' ').skip(2).map(|count| count.parse().unwrap()).collect()
    };
    ["a", "b", "a", "c", "c"].iter().for_each(|name| drop(task.metadata(format!("/mnt/{name}"))));
    let bytes = task.filesystem("/mnt").unwrap().cached_bytes();
    assert_eq!(row(), [3, 1, bytes, 9000, 3, 0]);
    assert_eq!(
        task.read_to_string("/proc/sys/fs/dentry-state").unwrap().split('\t').nth(4),
        Some("1")
    );
    (0..100).for_each(|name| drop(task.metadata(format!("/mnt/{name}"))));
    let [names, _, _, _, misses, evictions] = row()[..] else { panic!("not six counts") };
    assert_eq!((misses, names + evictions, names < 20), (103, 103, true));

    task.set_mount_limit(12);
    task.set_id_limit(34);
    assert_eq!(
        ["fs/mount-max", "kernel/pid_max"]
            .map(|name| task.read_to_string(format!("/proc/sys/{name}")).unwrap()),
        ["12\n", "34\n"]
    );
}

#[test]
fn long_listings_have_each_name_once_with_the_inode_that_stat_gives() {
    let task = with_proc(&["/file"]);
    let _tasks: Vec<_> =
        (0..600).flat_map(|_| [task.spawn().start(), task.spawn_thread()]).collect();
    (0..600)
        .for_each(|_| _ = task.descriptors().insert(task.open("/file").unwrap(), false).unwrap());
    let mut inodes = std::collections::HashSet::new();
    let counts = [
        ("", 611),
        ("1", 17),
        ("1/task", 601),
        ("1/task/1", 15),
        ("1/fd", 600),
        ("1/fdinfo", 600),
        ("sys", 2),
    ];
    for (dir, count) in counts {
        let before = inodes.len();
        for entry in task.read_dir(format!("/proc/{dir}")).unwrap().map(Result::unwrap) {
            let metadata = task.symlink_metadata(entry.path()).unwrap();
            assert_eq!((entry.ino(), entry.file_type()), (metadata.ino(), metadata.file_type()));
            assert!(inodes.insert(entry.ino()), "{entry:?}");
        }
        assert_eq!(inodes.len() - before, count, "{dir}");
    }
}

#[test]
fn each_thread_s_directory_has_a_task_of_its_own() {
    let task = with_proc(&[]);
    let thread = task.spawn_thread().unwrap();
    task.read("/proc/2/task/1/comm").unwrap();
    task.set_current_dir("/proc/1/task/1").unwrap();
    task.metadata("/proc/2/task/1").unwrap();
    drop(thread);
    assert_eq!(task.current_dir().unwrap().to_str(), Some("/proc/1/task/1"));
    task.read("/proc/thread-self/stat").unwrap();
}

#[test]
fn a_confined_task_inherits_nothing_that_leads_outside() {
    let task = with_proc(&["/runner"]);
    task.exec(Program::new("runner").env("TOKEN", "x").executable(task.handle("/runner").unwrap()));
    task.descriptors().insert(task.open("/").unwrap(), false).unwrap();
    for builder in [task.spawn().own_namespace(), task.spawn().root("/")] {
        let guest = builder.start().unwrap();
        assert_eq!(
            ["exe", "fd/0"].map(|name| errno(guest.open(format!("/proc/self/{name}")))),
            [Errno::ENOENT; 2]
        );
        assert_eq!(guest.read("/proc/self/environ").unwrap(), b"");
    }
    assert_eq!(
        task.spawn().root("/").inherit_descriptors(true).start().unwrap().descriptors().numbers(),
        [0]
    );
}

#[test]
fn an_exec_by_any_thread_renames_the_process_and_keeps_its_environment_from_earlier_readers() {
    let task = with_proc(&[]);
    task.exec(Program::new("old").env("KEY", "old"));
    let earlier = task.open("/proc/1/environ").unwrap();
    task.spawn_thread().unwrap().exec(Program::new("new").env("KEY", "secret"));
    assert_eq!(std::io::read_to_string(earlier).unwrap(), "KEY=old\0");
    assert_eq!(task.read("/proc/1/comm").unwrap(), b"new\n");
}

#[test]
fn the_embedder_s_settings_are_for_unconfined_root_alone_to_write() {
    let task = tree(&["/proc/"]);
    let proc = Proc::new(&task).hide_pid(lightfoot::proc::HidePid::Invisible);
    task.mount("/proc", proc.clone()).unwrap();
    let guest = task.spawn().own_namespace().start().unwrap();
    for (area, path) in [(Area::Top, "/proc/setting"), (Area::Net, "/proc/net/setting")] {
        proc.add(area, "setting", Entry::writable_file(|_, _| Ok(Vec::new()), |_, _, _| Ok(())))
            .unwrap();
        task.write(path, "1").unwrap();
        assert_eq!(
            [&guest, &user(&task, 1000)].map(|other| errno(other.write(path, "1"))),
            [Errno::EACCES; 2]
        );
    }
    assert_eq!(
        (processes(&guest), errno(guest.read("/proc/1/cmdline"))),
        (vec!["2".into()], Errno::EACCES)
    );
}
