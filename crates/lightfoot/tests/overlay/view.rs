//! An overlay behaves as a private copy would.

use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use lightfoot::overlay::{Fault, Frozen, Operation, Options};
use lightfoot::{
    Errno, OpenOptions, Overlay, Permissions, RenameMode, SetTime, Task, Tmpfs, Whence, XattrMode,
};
use test_support::rounds;

use crate::scene::*;

fn used(task: &Task) -> u64 {
    let space = task.statfs("/").unwrap();
    (space.blocks - space.free_blocks) * space.block_size
}

fn writable(task: &Task, path: &str) -> lightfoot::File {
    task.open_with(path, OpenOptions::new().write(true)).unwrap()
}

#[test]
fn a_file_keeps_its_number_its_other_names_and_its_readers_through_a_copy_up() {
    let Scene { lower, over, .. } = Scene::new("dir/file");
    lower.hard_link("dir/file", "other").unwrap();
    let (reader, ino) = (over.open("dir/file").unwrap(), lower.metadata("other").unwrap().ino());
    assert_eq!(reader.read_at(&mut [0; 3], 0).unwrap(), 3);
    writable(&over, "dir/file").write_at(b"NEW", 0).unwrap();

    let mut start = [0; 3];
    reader.read_at(&mut start, 0).unwrap();
    assert_eq!(
        (&start, &*text(&over, "other"), &*text(&lower, "other")),
        (b"NEW", "NEW/file", "dir/file")
    );
    over.filesystem("/").unwrap().invalidate_all();
    for found in ["dir/file", "other"].map(|path| over.metadata(path).unwrap()) {
        assert_eq!((found.ino(), found.nlink()), (ino, 2));
    }
}

#[test]
fn only_a_write_copies_data_and_it_copies_no_holes() {
    let Scene { lower, over, .. } = Scene::new("dir/");
    lower.create("dir/large").unwrap().write_at(&vec![1; 1 << 20], 1 << 32).unwrap();
    over.set_permissions("dir/large", Permissions::from_mode(0o600)).unwrap();
    over.chown("dir/large", Some(1), Some(2)).unwrap();
    over.set_times("dir/large", SetTime::Now, SetTime::Now).unwrap();
    over.set_xattr("dir/large", "user.a", "b", XattrMode::Set).unwrap();
    over.rename("dir/large", "moved").unwrap();
    over.hard_link("moved", "linked").unwrap();
    let file = writable(&over, "moved");
    assert!(used(&over) <= 8192);
    file.write_at(b"x", 0).unwrap();
    assert!((1 << 20..(1 << 20) + 20_000).contains(&used(&over)));
    assert_eq!(file.seek_to(4096, Whence::Data).unwrap(), 1 << 32);
    assert_eq!(over.metadata("linked").unwrap().mode(), 0o100600);
}

#[test]
fn starting_reads_nothing_below_and_renaming_a_directory_nothing_in_it() {
    let inner = Frozen::new(&tree("dir/a dir/sub/b"), "/").unwrap().fork();
    let faults = inner.faults();
    faults.add(Fault::error(Operation::Lookup, Errno::EIO));
    faults.add(Fault::error(Operation::List, Errno::EIO));
    let over = Task::new(Overlay::over(inner));
    assert_eq!(faults.clear(), 0);
    faults.add(Fault::error(Operation::Lookup, Errno::EIO).path("dir/*"));
    faults.add(Fault::error(Operation::List, Errno::EIO));
    over.rename("dir", "moved").unwrap();
    assert_eq!(faults.clear(), 0);
    assert_eq!(paths(&over), "moved moved/a moved/sub moved/sub/b");
}

#[test]
fn a_removed_name_is_really_absent_and_no_name_is_special() {
    let Scene { over, .. } = Scene::new("dir/old a b .wh.a .wh..wh..opq");
    assert_eq!(over.remove_dir("dir").unwrap_err(), Errno::ENOTEMPTY);
    over.remove_dir_all("dir").unwrap();
    assert_eq!(over.metadata("/").unwrap().nlink(), 2);
    over.create_dir("dir").unwrap();
    over.remove_file("a").unwrap();
    over.rename_with("b", "a", RenameMode::NoReplace).unwrap();
    over.set_xattr("/", "trusted.overlay.opaque", "y", XattrMode::Set).unwrap();
    assert_eq!((&*paths(&over), &*text(&over, "a")), (".wh..wh..opq .wh.a a dir", "b"));
    assert_eq!(over.metadata("/").unwrap().nlink(), 3);
}

#[test]
fn changes_to_a_lower_tmpfs_show_at_once_where_the_overlay_has_not_written() {
    let Scene { lower, over, .. } = Scene::new("dir/mine dir/theirs dir/gone dir/chmod temp/");
    over.write("dir/mine", "overlay").unwrap();
    over.set_permissions("dir/chmod", Permissions::from_mode(0o600)).unwrap();
    over.write("temp/file", "").and_then(|()| over.remove_file("temp/file")).unwrap();
    over.rename("dir", "moved").unwrap();
    for _ in 0..3 {
        assert!(
            !over.exists("moved/new").unwrap()
                && over.metadata("moved/theirs").unwrap().len() == 10
        );
    }
    for name in ["mine", "theirs", "chmod", "new"] {
        lower
            .write("saved", "lower")
            .and_then(|()| lower.rename("saved", format!("dir/{name}")))
            .unwrap();
    }
    lower.remove_file("dir/gone").and_then(|()| lower.remove_dir("temp")).unwrap();
    assert_eq!(over.metadata("moved/theirs").unwrap().len(), 5);
    assert_eq!(paths(&over), "moved moved/chmod moved/mine moved/new moved/theirs");
    assert_eq!(
        ["mine", "chmod", "new"].map(|name| text(&over, &format!("moved/{name}"))),
        ["overlay", "lower", "lower"]
    );
    assert_eq!(over.metadata("moved/chmod").unwrap().mode(), 0o100600);
}

#[test]
fn replacing_one_name_below_leaves_a_file_s_other_names_as_they_were() {
    let scene = Scene::new("first");
    let Scene { lower, over, .. } = &scene;
    lower.hard_link("first", "second").and_then(|()| lower.hard_link("first", "third")).unwrap();
    over.set_permissions("first", Permissions::from_mode(0o600)).unwrap();
    lower.write("next", "newer").and_then(|()| lower.rename("next", "first")).unwrap();
    assert_eq!([text(over, "first"), text(over, "second")], ["newer", "first"]);
    scene.apply();
}

#[test]
fn a_lower_file_that_takes_a_changed_one_s_number_is_another_file() {
    let Scene { lower, over, .. } = Scene::new("a");
    over.write("a", "mine").unwrap();
    lower.rename("a", "b").unwrap();
    assert_eq!([text(&over, "a"), text(&over, "b")], ["mine", "a"]);
    let listed: Vec<_> = over.read_dir("/").unwrap().flatten().collect();
    assert!(listed.iter().all(|entry| entry.ino() == over.metadata(entry.path()).unwrap().ino()));
    assert_ne!(listed[0].ino(), listed[1].ino());
}

#[test]
#[cfg(target_os = "linux")]
fn changes_to_a_host_tree_show_within_its_leases() {
    use lightfoot::{Cache, Host};

    for cache in [Cache::Never, Cache::For(Duration::from_millis(50)), Cache::Always] {
        let dir = tempfile::tempdir().unwrap();
        let Scene { lower, over, .. } =
            Scene::with(Task::new(Host::open(&dir).unwrap().cache(cache)), Options::new());
        add(&lower, "dir/file");
        over.write("dir/mine", "").unwrap();
        assert!(!over.exists("dir/new").unwrap() && over.exists("dir/file").unwrap());
        std::fs::rename(dir.path().join("dir"), dir.path().join("old")).unwrap();
        add(&Task::new(Host::open(&dir).unwrap()), "dir/new");
        match cache {
            Cache::For(span) => thread::sleep(span),
            Cache::Always => {
                assert!(!over.exists("dir/new").unwrap());
                lower.filesystem("/").unwrap().invalidate_tree("dir").unwrap();
            }
            _ => {}
        }
        assert!(over.exists("dir/new").unwrap(), "{cache:?}");
        assert_eq!(paths(&over), "dir dir/mine dir/new old old/file");
    }
}

#[test]
fn what_is_mounted_in_the_lower_tree_is_hidden() {
    let lower = tree("mnt/covered file");
    lower.mount("mnt", Tmpfs::new()).unwrap();
    let Scene { over, .. } = Scene::with(lower, Options::new());
    assert_eq!(paths(&over), "file");
    assert_eq!(over.create_dir("mnt").unwrap_err(), Errno::EACCES);
}

#[test]
fn racing_copy_ups_lose_no_write() {
    for _ in 0..rounds(40) {
        let Scene { lower, over, .. } = Scene::new("");
        lower.write("0", vec![0; 300_000]).and_then(|()| lower.hard_link("0", "1")).unwrap();
        let start = Barrier::new(4);
        thread::scope(|scope| {
            for number in 0..4_u8 {
                let (over, start) = (&over, &start);
                scope.spawn(move || {
                    let file = writable(over, &(number % 2).to_string());
                    start.wait();
                    file.write_at(&[number + 1], number.into()).unwrap();
                });
            }
        });
        assert_eq!(over.read("1").unwrap()[..5], [1, 2, 3, 4, 0]);
    }
}

#[test]
fn a_listing_returns_each_untouched_name_once_even_from_a_new_open() {
    let names: Vec<_> = (0..700).map(|number| number.to_string()).collect();
    let Scene { over, .. } = Scene::new(&names.join(" "));
    let (mut seen, mut cookie) = (Vec::new(), 0);
    while let Some(entry) = over.open("/").unwrap().read_dir(cookie).nth(49) {
        seen.extend(
            over.open("/")
                .unwrap()
                .read_dir(cookie)
                .take(50)
                .map(|entry| entry.unwrap().file_name()),
        );
        cookie = entry.unwrap().cookie();
        seen[seen.len() - 50..].iter().for_each(|name| over.remove_file(name).unwrap());
        names.iter().step_by(9).for_each(|name| _ = over.truncate(name, 1));
    }
    seen.sort();
    seen.dedup();
    assert_eq!(seen.len(), 700);
}

#[test]
fn limits_give_enospc_and_a_failed_copy_up_leaves_the_file_and_the_space() {
    let Scene { lower, over, changes } =
        Scene::with(tree("dir/a"), Options::new().max_bytes(100_000).max_inodes(50));
    lower.write("large", vec![1; 200_000]).unwrap();
    assert_eq!(writable(&over, "large").write_at(b"x", 0).unwrap_err(), Errno::ENOSPC);
    assert!(
        over.read("large").unwrap() == vec![1; 200_000]
            && diff(&changes).is_empty()
            && used(&over) < 10_000
    );
    over.truncate("large", 10).unwrap();

    let file = over.create("filler").unwrap();
    assert!((80_000..100_000).contains(&file.write_at(&vec![2; 200_000], 0).unwrap()));
    assert_eq!(file.write_at(&[3; 10_000], 0).unwrap(), 10_000);
    let fill = || (0..).take_while(|number| over.create_dir(number.to_string()).is_ok()).count();
    assert!(fill() < 10);
    over.remove_dir_all("dir").and_then(|()| over.remove_file("filler")).unwrap();
    assert!(used(&over) > 80_000);
    drop(file);
    (0..10).for_each(|number| _ = over.remove_dir(number.to_string()));
    assert_eq!(fill(), 50);
}

#[test]
fn a_deep_tree_is_changed_at_its_bottom_and_dropped() {
    let descend = |task: &Task, makes: bool| {
        (0..30_000).fold(task.handle("/").unwrap(), |dir, _| {
            makes.then(|| task.create_dir(dir.at("d")).unwrap());
            task.handle(dir.at("d")).unwrap()
        })
    };
    let Scene { lower, over, changes } = Scene::new("");
    descend(&lower, true);
    over.write(descend(&over, false).at("file"), "deep").unwrap();
    lower.write("disturbance", "").unwrap();
    assert_eq!(over.read(descend(&over, false).at("file")).unwrap(), b"deep");
    // The deepest directory that can be listed stands for it.
    assert_eq!(diff(&changes), format!("M {}d", "d/".repeat(8191)));
    assert_done(changes.apply(&lightfoot::overlay::Apply::new()));
    assert_eq!(lower.read(descend(&lower, false).at("file")).unwrap(), b"deep");
}

#[test]
fn forks_are_independent_of_each_other_and_of_what_was_frozen() {
    let fixture = tree("dir/file");
    let frozen = Frozen::new(&fixture, "dir").unwrap();
    let [one, other] = [frozen.fork(), frozen.fork()];
    let (changes, one, other) = (one.changes(), Task::new(one), Task::new(other));
    fixture.write("dir/file", "later").and_then(|()| one.write("file", "one")).unwrap();
    assert_eq!([text(&one, "file"), text(&other, "file")], ["one", "dir/file"]);
    assert_eq!(diff(&changes), "M file");
    assert_eq!(changes.apply(&Default::default()).unwrap_err(), Errno::EROFS);
}

#[test]
fn a_long_listing_that_was_left_unfinished_is_right_for_the_next_reader() {
    let scene =
        Scene::new(&Vec::from_iter((0..600).map(|number| format!("dir/{number}"))).join(" "));
    let (over, mut random) = (&scene.over, fastrand::Rng::with_seed(1));
    let names = |task: &Task| {
        Vec::from_iter(task.read_dir("dir").unwrap().map(|entry| entry.unwrap().name().to_vec()))
    };
    for round in 0..60 {
        over.read_dir("dir").unwrap().next();
        let first = over.read_dir("dir").unwrap().next().unwrap().unwrap();
        let (first, new) =
            (format!("dir/{}", first.name().escape_ascii()), format!("dir/new{round}"));
        match random.u8(..7) {
            0 => over.remove_file(first),
            1 => over.rename(first, new),
            2 => over.write(new, ""),
            3 => over.hard_link(first, new),
            4 => over.symlink("target", new),
            5 => scene.lower.write(new, ""),
            _ => over.remove_file(&first).and_then(|()| {
                over.read_dir("dir")?.next();
                scene.changes.revert(first)
            }),
        }
        .unwrap();
        // The second listing is made anew, since the first was read to its end.
        assert_eq!(names(over), names(over), "round {round}");
    }
}
