//! Copying trees between namespaces.

use lightfoot::{CopyOptions, Errno, FileType, Host, Permissions, SetTime, Task, Timestamp, Tmpfs};
use test_support::{Snapshot, random_tree};

fn fresh() -> Task {
    Task::new(Tmpfs::new())
}

fn chmod(task: &Task, path: &str, mode: u32) {
    task.set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

#[test]
fn a_tree_keeps_its_links_modes_times_and_holes_on_the_way_to_the_host_and_back() {
    for seed in 0..5 {
        let (source, back, dir) = (fresh(), fresh(), tempfile::tempdir().unwrap());
        let (host, time) =
            (Task::new(Host::open(&dir).unwrap()), SetTime::To(Timestamp::new(77, 5)));
        random_tree(&source, seed);
        source.create_dir("/closed").unwrap();
        source.create("/closed/sparse").unwrap().write_at(b"end", 1 << 33).unwrap();
        source.set_times("/closed", time, time).unwrap();
        source.copy_tree("/", &host, "/copy", CopyOptions::new()).unwrap();
        let copied = host.copy_tree("/copy", &back, "/", CopyOptions::new()).unwrap();

        // Not every host has extended attributes.
        let [expected, found] = [&source, &back]
            .map(|task| Snapshot::of(task, "/").masked(|object| object.xattrs.clear()));
        found.assert_equals(&expected, seed);
        assert!(copied.names == expected.0.len() as u64 && copied.bytes < 1 << 30);
        assert_eq!(back.metadata("/closed").unwrap().attributes().modified, Timestamp::new(77, 5));
    }
}

#[test]
fn a_second_copy_over_the_first_changes_nothing_and_owners_go_along_if_asked() {
    let (source, target) = (fresh(), fresh());
    random_tree(&source, 7);
    source.write("/theirs", "x").unwrap();
    source.chown("/theirs", Some(5), Some(6)).unwrap();
    for _ in 0..2 {
        source.copy_tree("/", &target, "/", CopyOptions::new().owners(true)).unwrap();
        Snapshot::of(&target, "/").assert_equals(&Snapshot::of(&source, "/"), "the copy");
    }
}

#[test]
fn no_symlink_or_hard_link_in_the_destination_leads_a_write_outside_it() {
    let (source, target) = (fresh(), fresh());
    source.create_dir("/sub").unwrap();
    ["/by-hard-link", "/by-symlink", "/sub/secret"]
        .iter()
        .for_each(|path| source.write(path, "new").unwrap());
    ["/in", "/out"].iter().for_each(|path| target.create_dir(path).unwrap());
    target.write("/out/secret", "old").unwrap();
    target.hard_link("/out/secret", "/in/by-hard-link").unwrap();
    target.symlink("/out/secret", "/in/by-symlink").unwrap();
    target.symlink("/out", "/in/sub").unwrap();

    let error = source.copy_tree("/", &target, "/in", CopyOptions::new()).unwrap_err();
    assert!(error == Errno::ENOTDIR && error.to_string().contains("\"/in/sub\""), "{error}");
    let read = |path| target.read_to_string(path).unwrap();
    assert_eq!(
        ["/in/by-hard-link", "/in/by-symlink", "/out/secret"].map(read),
        ["new", "new", "old"]
    );
}

#[test]
fn a_file_that_is_replaced_keeps_its_owner_and_mode_and_on_failure_its_contents() {
    let (source, target) = (fresh(), Task::new(Tmpfs::new().max_bytes(100_000)));
    source.write("/small", "new").unwrap();
    source.write("/large", [1; 200_000]).unwrap();
    target.write("/file", "old").unwrap();
    target.chown("/file", Some(5), Some(6)).unwrap();
    chmod(&target, "/file", 0o4710);
    let before = Snapshot::of(&target, "/");
    for to in ["/file", "/absent"] {
        assert_eq!(
            source.copy_tree("/large", &target, to, CopyOptions::new()).unwrap_err(),
            Errno::ENOSPC
        );
        let stop = CopyOptions::new()
            .progress(|copied| if copied.bytes == 0 { Ok(()) } else { Err(Errno::EINTR.into()) });
        assert_eq!(source.copy_tree("/small", &target, to, stop).unwrap_err(), Errno::EINTR);
        Snapshot::of(&target, "/").assert_equals(&before, to);
    }
    source.copy_tree("/small", &target, "file", CopyOptions::new()).unwrap();
    let after = target.metadata("/file").unwrap();
    assert_eq!((after.uid(), after.gid(), after.permissions().mode()), (5, 6, 0o4710));
    assert_eq!(target.read("/file").unwrap(), b"new");
}

#[test]
fn a_guest_s_tree_is_capped_and_loses_its_set_id_bits_and_devices() {
    let source = fresh();
    for (path, owner) in [("/mine", 0), ("/theirs", 5)] {
        source.write(path, "").unwrap();
        source.chown(path, Some(owner), None).unwrap();
        chmod(&source, path, 0o6755);
    }
    source.make_node("/disk", FileType::BlockDevice, 0o666, 1).unwrap();
    for (set_id, modes) in [(true, [0o6755, 0o2755]), (false, [0o755; 2])] {
        let target = fresh();
        let copied =
            source.copy_tree("/", &target, "/", CopyOptions::new().set_id(set_id)).unwrap();
        assert_eq!(
            ["/mine", "/theirs"].map(|path| target.metadata(path).unwrap().mode() & 0o7777),
            modes
        );
        assert!(copied.skipped == 1 && !target.exists("/disk").unwrap());
    }
    source.truncate("/mine", 1 << 40).unwrap();
    let capped = |bytes| source.copy_tree("/", &fresh(), "/", CopyOptions::new().max_bytes(bytes));
    capped((1 << 40) + 3 * 512).unwrap();
    assert_eq!(capped((1 << 40) + 3 * 512 - 1).unwrap_err(), Errno::EFBIG);
}

#[test]
fn a_deep_tree_is_copied_and_a_copy_into_itself_is_refused() {
    let task = fresh();
    let mut dir = task.handle("/").unwrap();
    for _ in 0..20_000 {
        task.create_dir(dir.at("d")).unwrap();
        dir = task.handle(dir.at("d")).unwrap();
    }
    assert_eq!(task.copy_tree("/d", &task, "/e", CopyOptions::new()).unwrap().names, 20_000);
    assert_eq!(
        task.copy_tree("/d", &task, "/d/d/copy", CopyOptions::new()).unwrap_err(),
        Errno::EINVAL
    );
}

#[test]
fn a_copy_that_was_killed_is_finished_by_the_next() {
    let source = Task::new(Tmpfs::new());
    source
        .create_dir_all("/tree/dir")
        .and_then(|()| source.write("/tree/dir/file", "data"))
        .unwrap();
    let modes = |task: &Task| {
        ["/tree", "/tree/dir", "/tree/dir/file"].map(|path| task.metadata(path).unwrap().mode())
    };
    let (target, mut leftovers) = (Task::new(Tmpfs::new()), Vec::new());
    let keep_what_a_kill_leaves =
        |_: &_| lightfoot::overlay::Frozen::new(&target, "/").map(|left| leftovers.push(left));
    source
        .copy_tree("/tree", &target, "/tree", CopyOptions::new().progress(keep_what_a_kill_leaves))
        .unwrap();
    assert_eq!(leftovers.len(), 4);
    for left in leftovers.iter().map(|left| Task::new(left.fork())) {
        source.copy_tree("/tree", &left, "/tree", CopyOptions::new()).unwrap();
        assert_eq!(modes(&left), modes(&source));
    }
}

#[test]
fn an_ordinary_user_can_repeat_the_copy_of_a_read_only_directory() {
    let (source, target) = (fresh(), fresh());
    source.create_dir("/shut").and_then(|()| source.write("/shut/file", "data")).unwrap();
    chmod(&source, "/shut", 0o555);
    chmod(&target, "/", 0o777);
    let user = target.spawn().user(1000, 1000).start().unwrap();
    for _ in 0..2 {
        source.copy_tree("/shut", &user, "/copy", CopyOptions::new()).unwrap();
        assert_eq!(target.metadata("/copy").unwrap().mode() & 0o7777, 0o555);
    }
}
