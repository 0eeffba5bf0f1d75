//! Names and data, with a server that behaves.

use std::collections::BTreeSet;

use lightfoot::{
    Access, Allocate, Credentials, Errno, FileType, OpenFlags, OpenOptions, Permissions,
    RenameMode, SetTime, Timestamp, XattrMode, device_number,
};
use test_support::nfs::{Fate, Mock, Procedure, Server};

use crate::scene::{
    calls, client, contents, count, errno, eventually, names, noise, open_rw, watched,
};

on_servers! {
    every_kind_of_node_is_as_made_for_another_client,
    random_reads_writes_and_truncations_agree_with_a_model,
    a_large_listing_has_each_name_once_and_can_be_resumed,
    what_the_protocol_lacks_fails_as_on_linux,
    calls_carry_the_credentials_of_the_caller_or_the_opener,
    appends_go_after_another_clients,
    writes_reach_the_server_without_a_close,
}

fn every_kind_of_node_is_as_made_for_another_client(server: &impl Server) {
    let (task, data, odd) = (client(server), noise(3_000_001), b"/d/\xff \n");
    task.create_dir_with_mode("/d", 0o750).unwrap();
    task.write(odd, &data).unwrap();
    task.hard_link(odd, "/hard").unwrap();
    task.symlink(&odd[1..], "/soft").unwrap();
    task.chown("/hard", Some(7), Some(8)).unwrap();
    task.set_times("/hard", SetTime::Keep, SetTime::To(Timestamp::new(100, 5))).unwrap();
    let specials =
        [(FileType::Fifo, 0), (FileType::Socket, 0), (FileType::CharDevice, device_number(300, 5))];
    for (file_type, device) in specials {
        task.make_node(format!("/{file_type:?}"), file_type, 0o640, device).unwrap();
    }
    let only = task.open_with("/only", OpenOptions::new().write(true).create_new(true).mode(0o440));
    assert_eq!(only.unwrap().write_next(b"x").unwrap(), 1);

    let other = client(server);
    assert!(other.read("/soft").unwrap() == data);
    let file = other.metadata("/hard").unwrap();
    assert_eq!(
        (file.uid(), file.gid(), file.nlink(), file.mtime(), file.mtime_nsec()),
        (7, 8, 2, 100, 5)
    );
    assert_eq!(other.metadata("/d").unwrap().mode(), 0o40750);
    let only = other.metadata("/only").unwrap();
    assert_eq!((only.mode(), only.len()), (0o100440, 1));
    assert!((only.atime() - only.ctime()).abs() < 60, "the verifier is left in the times");
    for (file_type, device) in specials {
        let found = other.metadata(format!("/{file_type:?}")).unwrap();
        assert_eq!((found.mode(), found.rdev()), (file_type.to_mode() | 0o640, device));
    }
    for entry in other.read_dir("/").unwrap().map(Result::unwrap) {
        assert_eq!(entry.file_type(), other.symlink_metadata(entry.path()).unwrap().file_type());
    }
    let space = other.statfs("/").unwrap();
    assert!(space.free_blocks > 0 && space.blocks > space.free_blocks && space.name_max == 255);
}

fn random_reads_writes_and_truncations_agree_with_a_model(server: &impl Server) {
    let task = client(server);
    let (files, mut model) = ([(); 2].map(|()| open_rw(&task, "/f")), Vec::new());
    let (mut random, mut next) = (fastrand::Rng::with_seed(6), 0);
    for step in 0..test_support::rounds(1500) {
        let file = &files[usize::from(random.u8(..4) == 0)];
        let at = if random.bool() { next % 400_000 } else { random.usize(..400_000) };
        let most = [10, 5000, 150_000][random.usize(..3)];
        let len = random.usize(1..most);
        next = at + len;
        match random.u8(..20) {
            0 => file.set_len(at as u64).map(|()| model.resize(at, 0)).unwrap(),
            1 => file.sync_all().unwrap(),
            2 => assert_eq!(task.open("/f").unwrap().metadata().unwrap().len(), model.len() as u64),
            3..11 => {
                let data = noise(len);
                assert_eq!(file.write_at(&data, at as u64).unwrap(), len);
                model.resize(model.len().max(next), 0);
                model[at..next].copy_from_slice(&data);
            }
            _ => {
                let mut buffer = vec![0; len];
                let count = file.read_at(&mut buffer, at as u64).unwrap();
                assert!(
                    buffer[..count] == model[at.min(model.len())..next.min(model.len())],
                    "step {step}"
                );
            }
        }
    }
    files.into_iter().for_each(|file| file.close().unwrap());
    assert!(client(server).read("/f").unwrap() == model);
}

fn a_large_listing_has_each_name_once_and_can_be_resumed(server: &impl Server) {
    let task = client(server);
    let made: BTreeSet<_> =
        (0..700).map(|number| format!("{number:0>width$}", width = number % 200)).collect();
    task.create_dir("/d").unwrap();
    made.iter().for_each(|name| task.write(format!("/d/{name}"), "").unwrap());
    assert!(names(&client(server), "/d").iter().eq(&made));

    let dir = task.open("/d").unwrap();
    let cookies =
        |from| dir.read_dir(from).map(|entry| entry.unwrap().cookie()).collect::<Vec<_>>();
    let all = cookies(0);
    for at in [400, 3, 699, 698] {
        assert_eq!(cookies(all[at]), all[at + 1..]);
    }
    task.remove_dir_all("/d").unwrap();
    assert_eq!(names(&task, "/"), [""; 0]);
}

fn what_the_protocol_lacks_fails_as_on_linux(server: &impl Server) {
    let task = client(server);
    let (file, _) = (open_rw(&task, "/a"), open_rw(&task, "/b"));
    assert_eq!(errno(task.rename_with("/a", "/b", RenameMode::Exchange)), Errno::EINVAL);
    assert_eq!(errno(task.rename_with("/a", "/c", RenameMode::NoReplace)), Errno::EINVAL);
    assert_eq!(errno(task.set_xattr("/a", "user.x", b"", XattrMode::Set)), Errno::EOPNOTSUPP);
    assert_eq!(errno(task.get_xattr("/a", "user.x")), Errno::EOPNOTSUPP);
    assert_eq!(errno(file.allocate(Allocate::Extend, 0, 1)), Errno::EOPNOTSUPP);
    let unnamed = OpenOptions::from_flags(OpenFlags::TMPFILE | OpenFlags::RDWR);
    assert_eq!(errno(task.open_with("/", &unnamed)), Errno::EOPNOTSUPP);
}

fn calls_carry_the_credentials_of_the_caller_or_the_opener(server: &impl Server) {
    let root = client(server);
    root.create_dir("/group").unwrap();
    root.chown("/group", None, Some(3)).unwrap();
    root.set_permissions("/group", Permissions::from_mode(0o770)).unwrap();
    let as_user = |groups: &[u32]| {
        root.spawn().credentials(Credentials::new(1000, 1001).with_groups(groups)).start().unwrap()
    };
    let user = as_user(&Vec::from_iter(1..40));
    user.write("/group/own", "").unwrap();
    let own = client(server).metadata("/group/own").unwrap();
    assert_eq!((own.uid(), own.gid()), (1000, 1001));

    // The mode bits let this user in, but the group is not among the 16 that the server hears of.
    root.chown("/group", None, Some(30)).unwrap();
    assert_eq!(errno(user.access("/group", Access::READ)), Errno::EACCES);
    as_user(&[30]).access("/group", Access::READ).unwrap();

    let passed_on = open_rw(&root, "/roots").used_by(&user);
    passed_on.write_next(b"handed over").unwrap();
    passed_on.set_len(6).unwrap();
    assert_eq!(contents(&passed_on).unwrap(), b"handed");
    assert_eq!(errno(user.truncate("/roots", 0)), Errno::EACCES);
}

fn appends_go_after_another_clients(server: &impl Server) {
    let open = || client(server).open_with("/log", OpenOptions::new().append(true).create(true));
    let logs = [open().unwrap(), open().unwrap()];
    for (turn, word) in ["one", "two", "three"].into_iter().enumerate() {
        logs[turn % 2]
            .write_next(word.as_bytes())
            .and_then(|_| logs[turn % 2].write_next(b" "))
            .unwrap();
        logs[turn % 2].sync_data().unwrap();
    }
    assert_eq!(client(server).read("/log").unwrap(), b"one two three ");
}

fn writes_reach_the_server_without_a_close(server: &impl Server) {
    let (file, other) = (open_rw(&client(server), "/log"), client(server));
    let reader = other.open("/log").unwrap();
    for line in ["first\n", "second\n"] {
        file.write_next(line.as_bytes()).unwrap();
        let (mut seen, mut buffer) = (Vec::new(), [0; 20]);
        eventually(|| {
            let count = reader.read_next(&mut buffer).unwrap();
            seen.extend_from_slice(&buffer[..count]);
            seen == line.as_bytes()
        });
    }
}

#[test]
fn small_writes_are_gathered_to_the_servers_size_and_committed_once() {
    let server = Mock::start();
    let ((root, proxy), data) = (watched(&server), noise(10 << 16));
    root.set_permissions("/", Permissions::from_mode(0o777)).unwrap();
    let file = open_rw(&root.spawn().user(1000, 1000).start().unwrap(), "/f");
    proxy.take_calls();
    data.chunks(1000).for_each(|piece| _ = file.write_next(piece).unwrap());
    file.close().unwrap();
    let calls = calls(&proxy);
    // The flusher may come by, and split a chunk.
    assert!((10..=12).contains(&count(&calls, Procedure::Write)), "{calls:?}");
    assert_eq!((count(&calls, Procedure::Commit), count(&calls, Procedure::GetAttr)), (1, 0));
    assert!(server.tree.read("/f").unwrap() == data);
}

#[test]
fn reads_and_writes_have_many_calls_in_flight() {
    let server = Mock::start();
    let ((task, proxy), data) = (watched(&server), noise(1 << 20));
    for procedure in [Procedure::Write, Procedure::Read] {
        proxy.set_rule(
            move |call, _| if call.procedure == procedure { Fate::Hold } else { Fate::Pass },
        );
        std::thread::scope(|scope| {
            scope.spawn(|| match procedure {
                Procedure::Write => task.write("/f", &data).unwrap(),
                _ => assert!(task.read("/f").unwrap() == data),
            });
            proxy.await_held(16);
            proxy.set_rule(|_, _| Fate::Pass);
            proxy.release();
        });
    }
}

#[test]
fn a_write_waits_for_one_in_flight_that_it_overlaps() {
    let server = Mock::start();
    let file = open_rw(&client(&server), "/f");
    // The first is put off, so a second that did not wait would be written over.
    let mut jukebox = Some(10008);
    server.refuse(move |call| jukebox.take_if(|_| call.procedure == Procedure::Write));
    file.write_at(b"old old", 0).and_then(|_| file.write_at(b"new", 2)).unwrap();
    file.close().unwrap();
    assert_eq!(server.tree.read("/f").unwrap(), b"olnewld");
}

#[test]
fn a_write_error_reaches_a_write_an_fsync_or_a_close() {
    for (refused, status, expected) in
        [(Procedure::Write, 28, Errno::ENOSPC), (Procedure::Commit, 69, Errno::EDQUOT)]
    {
        let server = Mock::start();
        let task = client(&server);
        server.refuse(move |call| (call.procedure == refused).then_some(status));
        let written = || {
            let file = open_rw(&task, "/f");
            // Short of a second chunk, so that this write cannot be the one to learn of it.
            file.write_at(b"x", 0).unwrap();
            task.metadata("/f").unwrap();
            file
        };
        assert_eq!(errno(written().close()), expected);

        let (bystander, file) = (open_rw(&task, "/f"), written());
        assert_eq!(errno(file.sync_all()), expected);
        assert_eq!(errno(bystander.sync_all()), expected);
        file.close().unwrap();

        let (file, data) = (open_rw(&task, "/f"), noise(1 << 20));
        let failure = (0..64).find_map(|_| file.write_next(&data).err());
        assert_eq!(failure.unwrap(), expected);
    }
}

#[test]
fn locks_hold_within_one_mount_and_never_reach_the_server() {
    use lightfoot::{LockKind, LockOwner};
    let server = test_support::nfs::Mock::start();
    let (task, proxy) = watched(&server);
    let [held, local] = [open_rw(&task, "/f"), open_rw(&task, "/f")];
    let remote = open_rw(&client(&server), "/f");
    let take = |file: &lightfoot::File| {
        let range = file.try_lock_range(LockOwner::OpenFile, LockKind::Exclusive, 0..10);
        (file.try_lock().is_ok(), range.is_ok())
    };
    proxy.take_calls();
    assert_eq!([&held, &local, &remote].map(take), [(true, true), (false, false), (true, true)]);
    assert_eq!(proxy.take_calls(), []);
}

#[test]
fn syncing_the_filesystem_commits_every_file() {
    let server = test_support::nfs::Mock::start();
    let task = client(&server);
    let files = [open_rw(&task, "/a"), open_rw(&task, "/b")];
    files.iter().for_each(|file| _ = file.write_next(b"data").unwrap());
    task.open("/").unwrap().sync_filesystem().unwrap();
    assert_eq!(["/a", "/b"].map(|path| server.tree.read(path).unwrap()), [b"data"; 2]);
}

#[test]
fn a_file_can_stop_appending() {
    let server = test_support::nfs::Mock::start();
    let task = client(&server);
    let file = task.open_with("/f", OpenOptions::new().append(true).create(true)).unwrap();
    file.write_next(b"data").unwrap();
    file.set_status_flags(lightfoot::OpenFlags::empty()).unwrap();
    file.write_at(b"D", 0).and_then(|_| file.close()).unwrap();
    assert_eq!(server.tree.read("/f").unwrap(), b"Data");
}

#[test]
fn an_export_reports_its_type_and_transfer_size() {
    use test_support::nfs::{Habits, Mock};
    let server = Mock::with(Habits { transfer: 1 << 17, is_grudging: false });
    let task = client(&server);
    assert_eq!(task.statfs("/").unwrap().magic, 0x6969);
    assert_eq!(open_rw(&task, "/f").metadata().unwrap().blksize(), 1 << 17);
    assert_eq!(task.metadata("/").unwrap().blksize(), 1 << 17);
}
