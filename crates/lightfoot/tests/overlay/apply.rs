//! Writing changes to the lower tree, and conflicts.

use lightfoot::overlay::ConflictKind::{Appeared, Changed};
use lightfoot::overlay::{Applied, Apply, ChangeSet, Fault, Frozen, Operation, Options};
use lightfoot::{Allocate, Errno, OpenOptions, Permissions, SetTime, Task, Timestamp, Tmpfs};

use crate::interrupted::until;
use crate::scene::*;

fn save(task: &Task, path: &str, contents: &str) {
    task.write("saving", contents).and_then(|()| task.rename("saving", path)).unwrap();
}

#[test]
fn conflicts_are_listed_and_force_saves_what_it_overwrites() {
    let scene = Scene::new("edited removed vanished both-gone dir/old untouched chmod");
    let Scene { lower, over, .. } = &scene;
    add(over, "vanished added clean");
    over.write("edited", "mine").unwrap();
    ["removed", "both-gone"].iter().for_each(|path| over.remove_file(path).unwrap());
    over.remove_dir_all("dir")
        .and_then(|()| over.set_permissions("chmod", Permissions::from_mode(0o700)))
        .unwrap();
    let mine = ["added", "dir/new", "edited", "removed"];
    mine.iter().chain(&["untouched", "chmod"]).for_each(|path| save(lower, path, "the user's"));
    ["vanished", "both-gone"].iter().for_each(|path| lower.remove_file(path).unwrap());

    let expected = [
        ("added", Appeared),
        ("dir/new", Appeared),
        ("edited", Changed),
        ("removed", Changed),
        ("vanished", Changed),
    ];
    assert_eq!(scene.conflicts(Apply::new()), expected.map(|(path, kind)| (path.to_owned(), kind)));
    let shown = snapshot(over);
    let Applied::Done { saved, .. } = scene.changes.apply(&Apply::new().force(true)).unwrap()
    else {
        panic!()
    };
    assert_eq!(saved, [std::path::Path::new("lightfoot-saved-1")]);
    assert_eq!(
        mine.map(|path| text(lower, &format!("lightfoot-saved-1/{path}"))),
        ["the user's"; 4]
    );
    lower.remove_dir_all(&saved[0]).unwrap();
    snapshot(lower).assert_equals(&shown, "after force");
}

#[test]
fn a_renamed_file_whose_original_has_gone_is_a_conflict_and_its_other_names_stay() {
    let scene = Scene::new("first replaced");
    scene.lower.hard_link("first", "second").unwrap();
    scene.over.rename("first", "replaced").unwrap();
    scene.over.rename("second", "away").and_then(|()| scene.over.rename("away", "second")).unwrap();
    scene.lower.remove_file("first").unwrap();
    assert_eq!(paths(&scene.over), "second");
    assert_eq!(scene.conflicts(Apply::new()), [("replaced".into(), Changed)]);
}

#[test]
fn what_counts_is_the_last_open_before_the_change() {
    let changes: [fn(&Task); 3] = [
        |over| over.write("file", "mine").unwrap(),
        |over| save(over, "file", "mine"),
        |over| over.remove_file("file").unwrap(),
    ];
    // In place, at once and with the same length, so that only the contents tell; and as editors do.
    let edits: [fn(&Task); 2] =
        [|lower| lower.write("file", "FILE").unwrap(), |lower| save(lower, "file", "other")];
    for (change, edit) in changes.into_iter().flat_map(|change| edits.map(|edit| (change, edit))) {
        for (reads_before, reads_after) in [(true, false), (true, true), (false, false)] {
            let scene = Scene::new("file");
            reads_before.then(|| text(&scene.over, "file"));
            edit(&scene.lower);
            reads_after.then(|| text(&scene.over, "file"));
            change(&scene.over);
            if reads_before && !reads_after {
                assert_eq!(scene.conflicts(Apply::new()), [("file".into(), Changed)]);
            } else {
                scene.apply();
                scene.over.write("file", "again").unwrap();
                scene.apply();
            }
        }
    }
}

#[test]
fn a_file_is_replaced_with_all_its_names_inside_the_tree_and_none_outside() {
    let store = tree("written chmod moved tree/sub/");
    for name in ["written", "chmod", "moved"] {
        ["tree", "tree/sub"]
            .iter()
            .for_each(|dir| store.hard_link(name, format!("{dir}/{name}")).unwrap());
    }
    let scene = Scene::with(store.spawn().root("tree").start().unwrap(), Options::new());
    scene
        .over
        .write("written", "new")
        .and_then(|()| scene.over.rename("moved", "elsewhere"))
        .unwrap();
    scene.over.set_permissions("sub/chmod", Permissions::from_mode(0o700)).unwrap();
    scene.apply();
    assert_eq!(
        (&*text(&store, "written"), store.metadata("chmod").unwrap().mode()),
        ("written", 0o100644)
    );
    assert_eq!(
        ["written", "tree/written", "moved"].map(|path| store.metadata(path).unwrap().nlink()),
        [1, 2, 3]
    );
}

#[test]
fn a_symlink_that_has_taken_a_directory_s_place_is_never_followed() {
    let outer = tree("outside/file tree/dir/file");
    let overlay = Options::new().over_dir(&outer, "tree").unwrap();
    let scene =
        Scene { changes: overlay.changes(), over: Task::new(overlay), lower: outer.clone() };
    add(&scene.over, "dir/file dir/new");
    outer
        .remove_dir_all("tree/dir")
        .and_then(|()| outer.symlink("../outside", "tree/dir"))
        .unwrap();
    assert_eq!(
        scene.conflicts(Apply::new()),
        [("dir".into(), Changed), ("dir/file".into(), Changed)]
    );
    assert!(matches!(scene.changes.apply(&Apply::new().force(true)), Ok(Applied::Done { .. })));
    assert_eq!(
        [text(&outer, "outside/file"), text(&outer, "tree/dir/new")],
        ["outside/file", "dir/new"]
    );
    assert!(!outer.exists("outside/new").unwrap());
}

#[test]
fn some_paths_are_applied_with_what_they_need_and_the_rest_stay() {
    let scene = Scene::new("a old dir/in gone/x gone/y");
    let over = &scene.over;
    add(over, "a new/sub/one new/two");
    over.rename("old", "new/sub/renamed").and_then(|()| over.rename("dir", "moved")).unwrap();
    over.remove_dir_all("gone").unwrap();
    let shown = snapshot(over);

    let error = scene.changes.apply(&Apply::new().path("moved/in")).unwrap_err();
    assert!(error == Errno::EINVAL && error.to_string().contains("applied whole"), "{error}");
    assert_done(scene.changes.apply(&Apply::new().path("./old/").path("gone/x").path("nothing")));
    assert_eq!(paths(&scene.lower), "a dir dir/in gone gone/y new new/sub new/sub/renamed");
    assert_eq!(scene.diff(), "M a, D gone, D gone/y, R dir>moved, A new/sub/one, A new/two");
    snapshot(over).assert_equals(&shown, "after a part");
    scene.apply();
}

#[test]
fn times_that_were_set_are_kept_and_a_file_that_is_being_written_is_busy() {
    let (scene, time) = (Scene::new("old"), SetTime::To(Timestamp::new(1000, 1)));
    add(&scene.over, "dir/new");
    ["old", "dir", "dir/new"]
        .iter()
        .for_each(|path| scene.over.set_times(path, time, time).unwrap());
    let writer = scene.over.open_with("dir/new", OpenOptions::new().append(true)).unwrap();
    assert_eq!(scene.changes.apply(&Apply::new()).unwrap_err(), Errno::EBUSY);
    let reader = scene.over.open("dir/new").unwrap();
    drop(writer);
    scene.apply();
    assert_eq!(
        ["old", "dir", "dir/new"].map(|path| scene.lower.metadata(path).unwrap().mtime()),
        [1000; 3]
    );
    assert_eq!(reader.read_at(&mut [0; 99], 0).unwrap(), 7);
}

#[test]
fn a_user_without_privilege_applies_changes_in_directories_that_are_read_only() {
    let ((root, user), chmod) =
        (user_s_tree("closed/file gone/file"), Permissions::from_mode(0o555));
    ["closed", "gone"].iter().for_each(|dir| user.set_permissions(dir, chmod).unwrap());
    let scene = Scene::with(user, Options::new());
    add(&scene.over, "closed/file made/file");
    scene
        .over
        .remove_dir_all("gone")
        .and_then(|()| scene.over.set_permissions("made", chmod))
        .unwrap();
    scene.over.set_permissions("made/file", Permissions::from_mode(0o4444)).unwrap();
    assert_done(scene.changes.apply(&Apply::new()));
    assert_eq!(paths(&root), "closed closed/file made made/file");
    let modes = ["closed", "made", "made/file"]
        .map(|path| root.metadata(path).unwrap().permissions().mode());
    assert_eq!(modes, [0o555, 0o555, 0o444]);
}

#[test]
fn force_merges_a_directory_with_one_that_has_appeared_under_its_name() {
    for first in [Apply::new(), Apply::new().path("new/sub/mine")] {
        let scene = Scene::new("old/kept old/dropped");
        let Scene { lower, over, changes } = &scene;
        add(over, "new/both new/sub/mine");
        over.remove_file("old/dropped").and_then(|()| over.rename("old", "moved")).unwrap();
        add(lower, "new/theirs new/sub/theirs new/deep/theirs moved/dropped");
        lower.write("new/both", "the user's").unwrap();
        lower.set_xattr("new", "user.theirs", "", lightfoot::XattrMode::Set).unwrap();
        assert_eq!(
            scene.diff(),
            "R old>moved, D moved/dropped, M new, M new/both, M new/sub, A new/sub/mine"
        );
        let appeared = ["moved", "new", "new/both", "new/sub"];
        assert_eq!(scene.conflicts(Apply::new()), appeared.map(|path| (path.into(), Appeared)));

        for options in [first, Apply::new()] {
            assert!(matches!(changes.apply(&options.force(true)), Ok(Applied::Done { .. })));
        }
        assert_eq!(
            paths(lower),
            "lightfoot-saved-1 lightfoot-saved-1/new lightfoot-saved-1/new/both moved moved/dropped \
             moved/kept new new/both new/deep new/deep/theirs new/sub new/sub/mine new/sub/theirs \
             new/theirs"
        );
        assert!(lower.get_xattr("new", "user.theirs").is_ok());
    }
}

#[test]
fn an_edit_that_the_program_has_not_built_on_is_a_conflict_whatever_else_it_did() {
    let cases: [fn(&Task, &Task); 4] = [
        |lower, over| {
            over.rename("file", "file~").and_then(|()| over.write("file", "mine")).unwrap();
            save(lower, "file", "the user's");
            over.remove_file("file~").unwrap();
        },
        |lower, over| {
            over.rename("file", "away").unwrap();
            save(lower, "file", "the user's");
            over.write("away", "mine").unwrap();
        },
        |lower, over| {
            let early = over.open_with("file", OpenOptions::new().append(true)).unwrap();
            save(lower, "file", "the user's");
            text(over, "file");
            early.write_next(b"mine").unwrap();
        },
        |lower, over| {
            lower.hard_link("file", "other").unwrap();
            text(over, "other");
            lower.write("file", "the user's").unwrap();
            over.write("file", "mine").unwrap();
        },
    ];
    for case in cases {
        let scene = Scene::new("file");
        case(&scene.lower, &scene.over);
        assert_eq!(scene.conflicts(Apply::new())[0], ("file".into(), Changed));
    }
}

/// Is killed before the step with this number. Returns whether there was such a step.
fn apply_until(changes: &ChangeSet, options: &Apply, stop: usize) -> bool {
    let applied = until(stop, || changes.apply(options).unwrap());
    assert!(!matches!(applied, Some(Applied::Conflicts(_))), "{applied:?}");
    applied.is_none()
}

#[test]
fn temporary_files_that_are_cleaned_away_after_a_kill_are_made_again() {
    for (stop, second_stop) in (0..).flat_map(|stop| [1, 3, 99].map(|second| (stop, second))) {
        let scene = Scene::new("edited linked shared dir/");
        let Scene { lower, over, changes } = &scene;
        lower.hard_link("shared", "shared-too").unwrap();
        add(over, "edited new/file dir/added");
        over.hard_link("edited", "twin").and_then(|()| over.hard_link("linked", "more")).unwrap();
        over.set_permissions("shared", Permissions::from_mode(0o700)).unwrap();
        let shown = snapshot(over);
        if !apply_until(changes, &Apply::new(), stop) {
            return assert!(stop > 15);
        }
        for path in paths(lower).rsplit(' ').filter(|path| path.contains(".lightfoot-")) {
            lower.remove_file(path).or_else(|_| lower.remove_dir(path)).unwrap();
        }
        apply_until(changes, &Apply::new(), second_stop);
        assert_done(changes.apply(&Apply::new()));
        snapshot(lower).assert_equals(&shown, format!("{stop}, {second_stop}"));
    }
}

#[test]
fn nothing_that_is_written_below_between_a_kill_and_the_next_apply_is_lost() {
    let force = Apply::new().force(true);
    for stop in 0.. {
        let scene = Scene::new("removed edited");
        let Scene { lower, over, changes } = &scene;
        over.remove_file("removed").unwrap();
        add(over, "edited dir/new");
        ["removed", "edited"].iter().for_each(|path| save(lower, path, &format!("first {path}")));
        if !apply_until(changes, &force, stop) {
            return assert!(stop > 8);
        }
        // What is still there would be overwritten by the user, and not by the apply.
        let is_free = |path: &&str| {
            lower.read(path).map_or_else(|error| error == Errno::ENOENT, |old| old == b"edited")
        };
        let later: Vec<_> = ["removed", "edited", "dir"].into_iter().filter(is_free).collect();
        later.iter().for_each(|path| save(lower, path, &format!("second {path}")));
        assert!(matches!(changes.apply(&force), Ok(Applied::Done { .. })), "{stop}");

        let all = paths(lower);
        let all: Vec<_> =
            all.split(' ').filter_map(|path| lower.read_to_string(path).ok()).collect();
        let second = later.iter().map(|path| format!("second {path}"));
        for wanted in second.chain(["first removed", "first edited", "dir/new"].map(String::from)) {
            assert!(all.contains(&wanted), "{stop}: {wanted}");
        }
    }
}

fn user_s_tree(paths: &str) -> (Task, Task) {
    let root = tree("");
    root.chown("/", Some(1000), Some(1000)).unwrap();
    let user = root.spawn().user(1000, 1000).start().unwrap();
    add(&user, paths);
    (root, user)
}

#[test]
fn a_user_s_apply_finishes_in_directories_that_it_has_itself_closed() {
    for stop in 0.. {
        let (root, user) = user_s_tree("old/sub/file");
        let Scene { over, changes, .. } = Scene::with(user, Options::new());
        add(&over, "old/sub/file new/sub/file");
        for dir in ["old", "new", "new/sub"] {
            over.set_permissions(dir, Permissions::from_mode(0o400)).unwrap();
        }
        let shown = snapshot(&over).masked(|object| object.owner = (1000, 1000));
        let was_killed = apply_until(&changes, &Apply::new(), stop);
        was_killed.then(|| assert_done(changes.apply(&Apply::new())));
        snapshot(&root).assert_equals(&shown, stop);
        if !was_killed {
            break;
        }
    }
}

#[test]
fn an_apply_that_could_never_finish_does_not_begin() {
    let (root, user) = user_s_tree("mine");
    add(&root, "another/file");
    let scene = Scene::with(user, Options::new());
    ["mine", "another/file"].iter().for_each(|path| scene.over.remove_file(path).unwrap());
    assert_eq!(scene.changes.apply(&Apply::new()).unwrap_err(), Errno::EACCES);
    assert_eq!(scene.diff(), "D another/file, D mine");
}

#[test]
fn what_is_not_yet_on_storage_replaces_nothing_and_does_not_leave_the_overlay() {
    let attempt = |fault: Fault| {
        let inner = Frozen::new(&tree("dir/edited other/removed"), "/").unwrap().fork();
        let (faults, scene) = (inner.faults(), Scene::with(Task::new(inner), Options::new()));
        scene.over.write("dir/edited", "mine").unwrap();
        scene.over.remove_file("other/removed").unwrap();
        faults.add(fault);
        assert_eq!(scene.changes.apply(&Apply::new()).unwrap_err(), Errno::EIO);
        faults.clear();
        assert!(
            scene.changes.last_apply().is_some_and(|last| last.is_interrupted)
                || scene.diff() == "M dir/edited, D other/removed"
        );
        text(&scene.lower, "dir/edited")
    };
    let sync = |path| Fault::error(Operation::Sync, Errno::EIO).path(path);
    // The new file, its temporary name, its real name, and a removal.
    for fault in
        [sync(".lightfoot-*"), sync("dir").after(1), sync("dir").after(2), sync("other").after(1)]
    {
        assert_eq!(attempt(fault.times(1)), "dir/edited");
    }
}

#[test]
fn the_last_name_of_a_file_whose_move_has_come_to_nothing_is_not_just_removed() {
    let scene = Scene::new("first");
    scene.lower.hard_link("first", "second").unwrap();
    scene.over.remove_file("first").and_then(|()| scene.over.rename("second", "moved")).unwrap();
    scene.lower.remove_file("first").unwrap();
    assert_eq!(scene.conflicts(Apply::new().path("second")), [("second".into(), Changed)]);
    assert!(scene.changes.apply(&Apply::new().force(true)).is_ok());
    assert_eq!(text(&scene.lower, "lightfoot-saved-1/second"), "first");
}

#[test]
fn a_directory_that_comes_back_below_is_not_taken_for_one_that_was_moved() {
    let scene = Scene::new("dir/old");
    scene.over.rename("dir", "moved").unwrap();
    scene.lower.remove_dir_all("dir").unwrap();
    add(&scene.over, "moved/mine");
    add(&scene.lower, "dir/theirs");
    assert_eq!(scene.conflicts(Apply::new()), [("dir/theirs".into(), Appeared)]);
}

#[test]
fn a_file_s_other_names_are_relinked_even_if_another_file_has_taken_its_number() {
    let scene = Scene::new("first");
    let Scene { lower, over, changes } = &scene;
    over.write("first", "one").and_then(|()| lower.rename("first", "second")).unwrap();
    lower.hard_link("second", "third").and_then(|()| over.write("second", "two")).unwrap();
    assert!(changes.apply(&Apply::new().force(true)).is_ok());
    assert_eq!(["first", "second", "third"].map(|path| text(lower, path)), ["one", "two", "two"]);
}

#[test]
fn a_file_that_both_sides_wrote_is_saved_from_a_directory_that_only_moves() {
    let scene = Scene::new("file dir/");
    let Scene { lower, over, changes } = &scene;
    lower.hard_link("file", "dir/other").unwrap();
    over.write("file", "mine").and_then(|()| over.rename("dir", "moved")).unwrap();
    lower.write("file", "the user's").and_then(|()| lower.remove_file("file")).unwrap();
    lower.hard_link("dir/other", "dir/third").unwrap();
    assert!(changes.apply(&Apply::new().force(true)).is_ok());
    assert_eq!(text(lower, "lightfoot-saved-1/dir/other"), "the user's");
}

#[test]
fn by_default_an_apply_can_be_undone_up_to_a_gibibyte() {
    let lower = Task::new(Tmpfs::new().max_bytes(4 << 30));
    lower.write("small", "small").unwrap();
    // Reserved pages count as space, and take no memory.
    lower.create("big").unwrap().allocate(Allocate::Extend, 0, 1 << 30).unwrap();
    let Scene { over, changes, .. } = Scene::with(lower, Options::new().max_bytes(4 << 30));
    let can_undo = |options: Apply| match changes.apply(&options).unwrap() {
        Applied::Done { can_undo, .. } => can_undo,
        stopped => panic!("{stopped:?}"),
    };
    over.write("earlier", "").unwrap();
    assert!(can_undo(Apply::new()) && changes.last_apply().is_some());

    over.remove_file("big").unwrap();
    assert!(can_undo(Apply::new().dry_run(true)));
    over.remove_file("small").unwrap();
    assert!(can_undo(Apply::new().dry_run(true).undo_limit(2 << 30)));
    assert!(!can_undo(Apply::new()));
    // The earlier apply cannot be undone past this one.
    assert!(changes.last_apply().is_none());
}
