//! Container layers.

use lightfoot::overlay::Frozen;
use lightfoot::{Errno, FileFlags, Task, Tmpfs};
use lightfoot_tar::{Unpack, pack_changes};
use test_support::{RandomCalls, Snapshot};

use crate::hostile::archive;
use crate::{packed, rounds, unpacked, without_sockets};

fn after(layer: &[&str]) -> String {
    let task = unpacked(&archive(&["a/old", "a/sub/old", "b", "lib -> a"]));
    Unpack::new().layer(true).run(&archive(layer)[..], &task, "/").unwrap();
    let paths = Snapshot::of(&task, "/").0.into_keys().map(|path| String::from_utf8(path).unwrap());
    Vec::from_iter(paths.map(|path| path.trim_start_matches(['.', '/']).to_owned()))
        .join(" ")
        .trim()
        .into()
}

#[test]
fn whiteouts_remove_only_what_earlier_layers_added_wherever_they_come() {
    assert_eq!(after(&[".wh.a", ".wh.absent", "absent/.wh.x", "b/.wh.x"]), "b lib");
    assert_eq!(after(&["lib/.wh.sub", "lib/new"]), "a a/new a/old b lib");
    assert_eq!(after(&["a"]), "a b lib");
    assert_eq!(
        after(&["lib/sub/new", "a/.wh..wh..opq", "a/.wh..wh..opq"]),
        "a a/sub a/sub/new b lib"
    );
    for whiteout in ["a/.wh..wh..opq", ".wh.a"] {
        for layer in [[whiteout, "a/sub/new"], ["a/sub/new", whiteout]] {
            assert_eq!(after(&layer), "a a/sub a/sub/new b lib", "{layer:?}");
        }
    }
}

#[test]
fn a_plain_archive_has_no_whiteouts_and_removes_no_tree() {
    let task = unpacked(&archive(&["a/old", ".wh.a"]));
    assert_eq!(Unpack::new().run(&archive(&["a"])[..], &task, "/").unwrap_err(), Errno::ENOTEMPTY);
    assert_eq!([task.exists(".wh.a"), task.exists("a/old")], [Ok(true), Ok(true)]);
}

#[test]
fn an_overlay_s_changes_turn_its_lower_tree_into_what_it_shows() {
    for seed in 0..rounds(150) {
        let (lower, mut calls) = (
            Task::new(Tmpfs::new()),
            RandomCalls::new(seed, 20_000).restricting(FileFlags::empty()),
        );
        (0..200).for_each(|_| drop(calls.make(&lower)));
        let overlay = Frozen::new(&lower, "/").unwrap().fork();
        let (changes, over, mut layer) = (overlay.changes(), Task::new(overlay), Vec::new());
        (0..seed % 100).for_each(|_| drop(calls.make(&over)));
        pack_changes(&changes, &over, "/", &mut layer).unwrap();
        let image = unpacked(&packed(&lower, "/"));
        Unpack::new().layer(true).devices(true).run(&layer[..], &image, "/").unwrap();
        // A new name of a file that has not changed is a copy.
        let [found, shown] = [&image, &over]
            .map(|task| without_sockets(task).masked(|object| object.first_name.clear()));
        found.assert_equals(&shown, seed);
    }
}

#[test]
fn a_new_name_that_looks_like_a_whiteout_is_refused() {
    let overlay = Frozen::new(&Task::new(Tmpfs::new()), "/").unwrap().fork();
    let (changes, over) = (overlay.changes(), Task::new(overlay));
    over.write(".wh.etc", "").unwrap();
    assert_eq!(pack_changes(&changes, &over, "/", Vec::new()), Err(Errno::EINVAL.into()));
}

#[test]
fn a_layer_of_a_tree_that_folds_case_has_its_changes_of_spelling() {
    for seed in 0..100 {
        let (lower, mut calls) =
            (Task::new(Tmpfs::new().casefold()), RandomCalls::new(seed, 5000).in_any_case());
        (0..150).for_each(|_| drop(calls.make(&lower)));
        let overlay = Frozen::new(&lower, "/").unwrap().fork();
        let (changes, over, mut layer) = (overlay.changes(), Task::new(overlay), Vec::new());
        (0..100).for_each(|_| drop(calls.make(&over)));
        pack_changes(&changes, &over, "/", &mut layer).unwrap();
        for image in [unpacked(&packed(&lower, "/")), lower] {
            Unpack::new().layer(true).run(&layer[..], &image, "/").unwrap();
            let [found, shown] = [&image, &over]
                .map(|task| without_sockets(task).masked(|object| object.first_name.clear()));
            found.assert_equals(&shown, seed);
        }
    }
}

#[test]
fn a_root_that_is_not_the_overlay_s_is_refused() {
    let overlay = Frozen::new(&Task::new(Tmpfs::new()), "/").unwrap().fork();
    let (changes, over) = (overlay.changes(), Task::new(overlay));
    over.create_dir("dir").unwrap();
    assert_eq!(pack_changes(&changes, &over, "dir", Vec::new()), Err(Errno::EINVAL.into()));
}
