//! ACLs and flags: as an overlay shows them, and through an apply and an undo.

use std::io::Write;

use lightfoot::overlay::{
    Applied, Apply, Change, ConflictKind, Fault, Frozen, Operation, Options, Undo,
};
use lightfoot::{Acl, AclKind, CopyOptions, Errno, FileFlags, OpenOptions, Permissions, Task};
use lightfoot_nfs::Nfs;
use test_support::Snapshot;
use test_support::nfs::{Mock, Server};

use crate::interrupted::until;
use crate::scene::*;

const SHARED: &str = "u::rw-,u:4000:rw-,g::---,m::rw-,o::---";
const TEAM: &str = "u::rwx,u:4000:rwx,g::rwx,m::rwx,o::---";
const NONE: FileFlags = FileFlags::empty();

fn set_acl(task: &Task, path: &str, kind: AclKind, text: &str) {
    task.set_acl(path, kind, Some(&text.parse::<Acl>().unwrap())).unwrap();
}

fn acl(task: &Task, path: &str) -> String {
    task.acl(path, AclKind::Access).unwrap().map(|acl| acl.to_string()).unwrap_or_default()
}

fn flags(task: &Task, path: &str) -> FileFlags {
    task.metadata(path).unwrap().flags()
}

fn append(task: &Task, path: &str) {
    task.open_with(path, OpenOptions::new().append(true)).unwrap().write_all(b"+").unwrap();
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: lightfoot::Result<T>, path: &str, cause: &str) {
    let error = result.unwrap_err();
    let reason = error.reason().unwrap();
    assert!(reason.contains(&format!("{path:?}")) && reason.contains(cause), "{reason}");
}

#[test]
fn a_fork_of_a_frozen_tree_enforces_its_acls_and_flags() {
    let lower = tree("shared locked/file log");
    set_acl(&lower, "shared", AclKind::Access, SHARED);
    lower.hard_link("log", "other").unwrap();
    lower.set_file_flags("locked", FileFlags::IMMUTABLE).unwrap();
    lower.set_file_flags("log", FileFlags::APPEND).unwrap();
    let fork = Task::new(Frozen::new(&lower, "/").unwrap().fork());
    snapshot(&fork).assert_equals(&snapshot(&lower), "the fork");

    let [named, other] = [4000, 4001].map(|id| fork.spawn().user(id, id).start().unwrap());
    for _before_and_after_the_copy_up in 0..2 {
        assert_eq!(other.read("shared").unwrap_err(), Errno::EACCES);
        assert_eq!(fork.write("log", "").unwrap_err(), Errno::EPERM);
        append(&named, "shared");
        append(&fork, "log");
    }
    assert_eq!(fork.remove_file("locked/file").unwrap_err(), Errno::EPERM);
}

#[test]
fn an_edited_file_keeps_its_acl_and_a_new_one_gets_what_the_overlay_showed() {
    let scene = Scene::new("team/older team/shared");
    set_acl(&scene.lower, "team/shared", AclKind::Access, SHARED);
    set_acl(&scene.lower, "team", AclKind::Default, TEAM);
    scene.lower.set_file_flags("team", FileFlags::NODUMP).unwrap();
    append(&scene.over, "team/older");
    append(&scene.over, "team/shared");
    add(&scene.over, "team/fresh moved_in/file");
    scene.over.rename("moved_in", "team/moved_in").unwrap();
    scene.apply();
    let all = ["older", "shared", "fresh", "moved_in", "moved_in/file"]
        .map(|name| format!("team/{name}"));
    let fresh = "u::rw-,u:4000:rwx,g::rwx,m::rw-,o::---";
    assert_eq!(all.each_ref().map(|path| acl(&scene.lower, path)), ["", SHARED, fresh, "", ""]);
    assert_eq!(
        all.map(|path| flags(&scene.lower, &path)),
        [NONE, NONE, FileFlags::NODUMP, NONE, NONE]
    );
}

#[test]
fn a_new_acl_or_flag_is_a_change_until_it_is_taken_back() {
    let scene = Scene::new("a b");
    set_acl(&scene.over, "a", AclKind::Access, "u::rw,u:4000:r,g::r,o::r");
    scene.over.set_file_flags("b", FileFlags::IMMUTABLE).unwrap();
    assert_eq!(scene.diff(), "M a, M b");
    let details = |change: &Change| (change.changes_acl(), change.new_flags());
    let listed = Vec::from_iter(scene.changes.diff().unwrap().iter().map(details));
    assert_eq!(listed, [(true, None), (false, Some(FileFlags::IMMUTABLE))]);
    scene.over.set_acl("a", AclKind::Access, None).unwrap();
    scene.over.set_file_flags("b", NONE).unwrap();
    assert_eq!(scene.diff(), "");
}

#[test]
fn the_user_s_new_acl_or_flag_on_an_edited_file_is_a_conflict() {
    let scene = Scene::new("acl flag linked own");
    scene.lower.hard_link("linked", "linked2").unwrap();
    for path in ["acl", "flag", "linked", "own"] {
        append(&scene.over, path);
    }
    // These leave the modes as they are.
    for (task, path) in [(&scene.lower, "acl"), (&scene.lower, "linked"), (&scene.over, "own")] {
        set_acl(task, path, AclKind::Access, "u::rw,u:4000:-,g::r,o::r");
    }
    scene.lower.set_file_flags("flag", FileFlags::NODUMP).unwrap();
    scene.lower.write("own", "own").unwrap();
    let expected =
        ["acl", "flag", "linked", "linked2"].map(|path| (path.into(), ConflictKind::Changed));
    assert_eq!(scene.conflicts(Apply::new()), expected);
}

fn granting(named: &str) -> String {
    format!("u::rw-,{named},g::r--,m::r--,o::---")
}

#[test]
fn the_program_s_change_to_an_acl_undoes_none_of_the_user_s() {
    let scene = Scene::new("file edited dir/");
    let all = [("file", AclKind::Access), ("edited", AclKind::Access), ("dir", AclKind::Default)];
    for (path, kind) in all {
        set_acl(&scene.lower, path, kind, &granting("u:1:r,u:2:r"));
        set_acl(&scene.over, path, kind, &granting("u:1:r,u:2:r,u:3:r"));
        set_acl(&scene.lower, path, kind, &granting("u:2:r,u:4:-"));
    }
    append(&scene.over, "edited");
    scene.apply();
    for (path, kind) in all {
        let found = scene.lower.acl(path, kind).unwrap().unwrap().to_string();
        assert_eq!(found, granting("u:2:r--,u:3:r--,u:4:---"), "{path}");
    }
}

#[test]
fn a_mask_does_not_become_the_group_s_rights_when_one_side_removes_the_acl() {
    let scene = Scene::new("chmod setfacl removed");
    let remove = |task: &Task, path| set_acl(task, path, AclKind::Access, "u::rw,g::r,o::-");
    for path in ["chmod", "setfacl", "removed"] {
        set_acl(&scene.lower, path, AclKind::Access, &granting("u:1:r"));
    }
    scene.over.set_permissions("chmod", Permissions::from_mode(0o660)).unwrap();
    set_acl(&scene.over, "setfacl", AclKind::Access, "u::rw,u:1:rw,g::r,o::-");
    remove(&scene.over, "removed");
    remove(&scene.lower, "chmod");
    remove(&scene.lower, "setfacl");
    set_acl(&scene.lower, "removed", AclKind::Access, "u::rw,u:1:r,g::-,o::-");
    scene.apply();
    let masked = "u::rw-,g::r--,m::rw-,o::---";
    assert_eq!(
        ["chmod", "setfacl", "removed"].map(|path| acl(&scene.lower, path)),
        [masked, masked, "u::rw-,g::---,m::r--,o::---"]
    );
}

#[test]
fn a_directory_that_the_program_has_made_keeps_the_user_s_later_acl_and_flags() {
    let scene = Scene::new("remade/ stripped/");
    for path in ["remade", "stripped"] {
        set_acl(&scene.lower, path, AclKind::Default, &granting("u:1:r"));
        scene.over.remove_dir(path).unwrap();
    }
    add(&scene.over, "appeared/ remade/ stripped/");
    add(&scene.lower, "appeared/");
    for (path, named) in [("remade", "u:1:r,u:5:-"), ("appeared", "u:5:-")] {
        set_acl(&scene.lower, path, AclKind::Default, &granting(named));
        scene.lower.set_file_flags(path, FileFlags::NODUMP).unwrap();
    }
    assert!(matches!(scene.changes.apply(&Apply::new().force(true)), Ok(Applied::Done { .. })));
    let found = |path| {
        let acl = scene.lower.acl(path, AclKind::Default).unwrap();
        (acl.map(|acl| acl.to_string()), flags(&scene.lower, path))
    };
    let kept = (Some(granting("u:5:---")), FileFlags::NODUMP);
    assert_eq!(["appeared", "remade", "stripped"].map(found), [kept.clone(), kept, (None, NONE)]);
}

#[test]
fn each_side_keeps_its_change_to_the_flags() {
    let scene = Scene::new("dir/ log");
    scene.lower.set_file_flags("log", FileFlags::APPEND).unwrap();
    append(&scene.over, "log");
    scene.over.set_file_flags("dir", FileFlags::APPEND).unwrap();
    scene.lower.set_file_flags("dir", FileFlags::NODUMP).unwrap();
    scene.lower.set_file_flags("log", NONE).unwrap();
    assert!(scene.changes.diff().unwrap()[1].base().is_none());
    assert_done(scene.changes.apply(&Apply::new().path("dir")));
    assert_eq!(flags(&scene.lower, "dir"), FileFlags::APPEND | FileFlags::NODUMP);
}

#[test]
fn an_undo_does_not_take_the_user_s_entry_for_the_program_s() {
    let scene = Scene::new("file");
    let set = |task: &Task, named| set_acl(task, "file", AclKind::Access, &granting(named));
    set(&scene.lower, "u:1:r");
    set(&scene.over, "u:1:r,u:2:r");
    set(&scene.lower, "u:1:r,u:9:r");
    scene.apply();
    set(&scene.over, "u:1:r,u:2:r,u:3:r,u:9:r");
    assert_eq!(scene.changes.undo(&Undo::new()).unwrap().conflicts, []);
    set(&scene.lower, "u:1:r");
    scene.apply();
    assert_eq!(acl(&scene.lower, "file"), granting("u:1:r--,u:2:r--,u:3:r--"));
}

#[test]
fn an_undo_takes_back_the_program_s_entry_and_its_mask_after_the_user_s_changes() {
    let scene = Scene::new("chmod setfacl");
    for path in ["chmod", "setfacl"] {
        set_acl(&scene.over, path, AclKind::Access, "u::rw,u:5:rw,g::r,o::r");
    }
    scene.apply();
    scene.lower.set_permissions("chmod", Permissions::from_mode(0o660)).unwrap();
    set_acl(&scene.lower, "setfacl", AclKind::Access, "u::rw,u:5:rw,u:6:r,g::r,o::r");
    assert_eq!(scene.changes.undo(&Undo::new()).unwrap().conflicts, []);
    assert_eq!(
        (scene.lower.metadata("chmod").unwrap().mode(), acl(&scene.lower, "chmod")),
        (0o100640, String::new())
    );
    assert_eq!(acl(&scene.lower, "setfacl"), "u::rw-,u:6:r--,g::r--,m::r--,o::r--");
}

#[test]
fn merged_directories_grant_only_what_both_did() {
    let scene = Scene::new("");
    for (task, path) in [(&scene.over, "a"), (&scene.lower, "b")] {
        add(&scene.over, &format!("{path}/ours"));
        add(&scene.lower, &format!("{path}/theirs"));
        task.set_permissions(path, Permissions::from_mode(0o700)).unwrap();
    }
    assert!(matches!(scene.changes.apply(&Apply::new().force(true)), Ok(Applied::Done { .. })));
    assert_eq!(["a", "b"].map(|path| scene.lower.metadata(path).unwrap().mode()), [0o40700; 2]);
}

#[test]
fn links_that_replace_files_with_other_acls_become_copies() {
    let (source, target) = (tree("a"), tree("a b c"));
    for name in ["b", "c", "d", "e"] {
        source.hard_link("a", name).unwrap();
    }
    set_acl(&target, "b", AclKind::Access, SHARED);
    source.copy_tree("/", &target, "/", CopyOptions::new()).unwrap();
    let found = |path| (target.metadata(path).unwrap().nlink(), acl(&target, path));
    assert_eq!([found("a"), found("b")], [(4, String::new()), (1, SHARED.into())]);
}

#[test]
fn a_merge_keeps_both_sides_changes_to_an_acl_or_has_no_base() {
    let scene = Scene::new("edited replaced");
    for path in ["edited", "replaced"] {
        set_acl(&scene.lower, path, AclKind::Access, &granting("u:1:r"));
    }
    append(&scene.over, "edited");
    add(&scene.over, "new");
    for path in ["edited", "new"] {
        set_acl(&scene.over, path, AclKind::Access, &granting("u:1:r,u:2:r"));
    }
    scene.over.rename("new", "replaced").unwrap();
    for path in ["edited", "replaced"] {
        scene.lower.write(path, "the user's").unwrap();
        set_acl(&scene.lower, path, AclKind::Access, &granting("u:3:r"));
    }
    let changes = scene.changes.diff().unwrap();
    assert_eq!(Vec::from_iter(changes.iter().map(|change| change.base().is_some())), [true, false]);
    assert_done(scene.changes.apply(&Apply::new().path("edited").resolve(&changes[0], "both")));
    assert_eq!(acl(&scene.lower, "edited"), granting("u:2:r--,u:3:r--"));
}

#[test]
fn a_file_that_is_replaced_by_rename_keeps_the_entries_that_the_program_could_not_see() {
    let lower = tree("copied dropped");
    for path in ["copied", "dropped"] {
        set_acl(&lower, path, AclKind::Access, &granting("u:1:r,u:4000:-"));
    }
    set_acl(&lower, "/", AclKind::Default, &granting("u:4001:r"));
    let overlay = Options::new().over_dir(&lower, "/").unwrap();
    overlay.set_mapped_ids(1, 1);
    let (changes, over) = (overlay.changes(), Task::new(overlay));
    // A FUSE server adds the hidden entry that the new file has inherited.
    for (path, text) in
        [("copied", &granting("u:1:r,u:4001:r")[..]), ("dropped", "u::rw,g::r,o::-")]
    {
        over.write("new", "new").unwrap();
        set_acl(&over, "new", AclKind::Access, text);
        over.rename("new", path).unwrap();
    }
    add(&over, "inherited set");
    set_acl(&over, "set", AclKind::Access, SHARED);
    let listed = Vec::from_iter(changes.diff().unwrap().iter().map(Change::changes_acl));
    assert_eq!(listed, [false, true, false, true]);
    assert_done(changes.apply(&Apply::new()));
    assert_eq!(
        [acl(&lower, "copied"), acl(&lower, "dropped")],
        [granting("u:1:r--,u:4000:---"), String::new()]
    );
}

/// Changes of every kind that an apply can make only by lifting a flag.
fn protected_changes() -> Scene {
    let scene = Scene::new("log spool/old sealed/file thawed/gone plain");
    for (path, flags) in [
        ("log", FileFlags::APPEND),
        ("spool", FileFlags::APPEND),
        ("sealed", FileFlags::IMMUTABLE),
        ("thawed/gone", FileFlags::IMMUTABLE),
        ("thawed", FileFlags::IMMUTABLE),
    ] {
        scene.lower.set_file_flags(path, flags).unwrap();
    }
    let over = &scene.over;
    append(over, "log");
    append(over, "sealed/file");
    add(over, "spool/new made/file");
    for path in ["thawed", "thawed/gone"] {
        over.set_file_flags(path, NONE).unwrap();
    }
    over.remove_file("thawed/gone").and_then(|()| over.rename("thawed", "moved")).unwrap();
    over.hard_link("made/file", "link").unwrap();
    for path in ["moved", "made/file", "made", "plain", "/"] {
        over.set_file_flags(path, FileFlags::IMMUTABLE).unwrap();
    }
    scene
}

#[test]
fn a_kill_at_any_step_of_an_apply_or_its_undo_leaves_no_flag_wrong() {
    for is_undo_killed in [false, true] {
        for stop in 0.. {
            let scene = protected_changes();
            let (before, shown) = (snapshot(&scene.lower), snapshot(&scene.over));
            let undo =
                || scene.changes.last_apply().map(|_| scene.changes.undo(&Undo::new()).unwrap());
            let has_ended = match is_undo_killed {
                true => {
                    scene.apply();
                    until(stop, undo).is_some()
                }
                false => until(stop, || assert_done(scene.changes.apply(&Apply::new()))).is_some(),
            };
            undo();
            snapshot(&scene.lower).assert_equals(&before, format!("step {stop}"));
            snapshot(&scene.over).assert_equals(&shown, format!("step {stop}, shown"));
            scene.apply();
            if has_ended {
                assert!(stop > 20);
                break;
            }
        }
    }
}

#[test]
fn a_flag_that_the_user_has_set_since_stops_an_apply_before_it_changes_anything() {
    type Edit = fn(&Task) -> lightfoot::Result<()>;
    let changes: [(&str, Edit); 7] = [
        ("dir/file", |over| over.write("dir/file", "new")),
        ("dir/file", |over| over.rename("dir/file", "moved")),
        ("dir/file", |over| over.hard_link("dir/file", "linked")),
        ("dir/file", |over| over.set_file_flags("dir/file", FileFlags::NODUMP)),
        ("dir", |over| over.remove_file("dir/file")),
        ("dir", |over| over.rename("dir", "moved")),
        ("dir", |over| over.set_permissions("dir", Permissions::from_mode(0o700))),
    ];
    for (path, change) in changes {
        for flag in [FileFlags::IMMUTABLE, FileFlags::APPEND] {
            let scene = Scene::new("dir/file");
            add(&scene.over, "a");
            change(&scene.over).unwrap();
            scene.lower.set_file_flags(path, flag).unwrap();
            let before = snapshot(&scene.lower);
            assert_refused(
                scene.changes.apply(&Apply::new().force(true).dry_run(true)),
                path,
                "immutable",
            );
            assert_refused(scene.changes.apply(&Apply::new().force(true)), path, "immutable");
            snapshot(&scene.lower).assert_equals(&before, path);
            scene.lower.set_file_flags(path, NONE).unwrap();
            let _ = scene.changes.apply(&Apply::new().force(true)).unwrap();
            assert_eq!(scene.diff(), "");
        }
    }
}

#[test]
fn a_flag_that_the_user_has_set_since_stops_an_undo_before_it_changes_anything() {
    for path in ["dir", "dir/file", "new"] {
        let scene = Scene::new("dir/file z");
        let before = snapshot(&scene.lower);
        ["dir/file", "z"].into_iter().for_each(|path| append(&scene.over, path));
        add(&scene.over, "new/");
        scene.apply();
        scene.lower.set_file_flags(path, FileFlags::IMMUTABLE).unwrap();
        let applied = snapshot(&scene.lower);
        assert_refused(scene.changes.undo(&Undo::new()), path, "immutable");
        snapshot(&scene.lower).assert_equals(&applied, path);
        assert!(!scene.changes.last_apply().unwrap().is_interrupted);
        scene.lower.set_file_flags(path, NONE).unwrap();
        assert_eq!(scene.changes.undo(&Undo::new()).unwrap().conflicts, []);
        snapshot(&scene.lower).assert_equals(&before, path);
    }
}

#[test]
fn an_append_only_file_that_has_grown_since_stays_append_only_after_an_undo() {
    let scene = Scene::new("log");
    scene.lower.set_file_flags("log", FileFlags::APPEND).unwrap();
    append(&scene.over, "log");
    scene.apply();
    append(&scene.lower, "log");
    assert_eq!(scene.changes.undo(&Undo::new()).unwrap().conflicts.len(), 1);
    assert_eq!(
        (text(&scene.lower, "log"), flags(&scene.lower, "log")),
        ("log++".into(), FileFlags::APPEND)
    );
    assert_eq!(text(&scene.lower, "lightfoot-saved-1/log"), "log");
}

#[test]
fn without_the_privilege_to_set_a_flag_an_apply_changes_nothing() {
    let lower = tree("");
    lower.chown("/", Some(4000), Some(4000)).unwrap();
    let scene = Scene::with(lower.spawn().user(4000, 4000).start().unwrap(), Options::new());
    add(&scene.over, "a sealed");
    scene.over.set_file_flags("sealed", FileFlags::IMMUTABLE).unwrap();
    assert_refused(scene.changes.apply(&Apply::new()), "sealed", "lacks the privilege");
    assert_eq!((paths(&lower), scene.changes.last_apply().is_none()), (String::new(), true));
}

/// A filesystem with neither ACLs nor flags.
fn plain_tree(server: &Mock) -> Task {
    Task::new(Nfs::connect(server.url()).unwrap())
}

#[test]
fn a_tree_that_keeps_no_acls_or_flags_is_not_given_a_file_without_them() {
    let server = Mock::start();
    let scene = Scene::with(plain_tree(&server), Options::new());
    add(&scene.over, "dir/file");
    set_acl(&scene.over, "dir/file", AclKind::Access, SHARED);
    assert_refused(scene.changes.apply(&Apply::new()), "dir/file", "has an ACL");
    scene.over.set_acl("dir/file", AclKind::Access, None).unwrap();
    scene.over.set_file_flags("dir", FileFlags::NODUMP).unwrap();
    assert_refused(scene.changes.apply(&Apply::new()), "dir", "has a flag");
    assert_eq!(paths(&scene.lower), "");
}

#[test]
fn a_copy_grants_no_more_than_its_original() {
    let source = tree("denied plain shared");
    set_acl(&source, "shared", AclKind::Access, SHARED);
    set_acl(&source, "denied", AclKind::Access, "u::rw,u:4000:r,g::rw,g:4001:-,o::rw");
    let team = tree("");
    set_acl(&team, "/", AclKind::Default, TEAM);
    source.copy_tree("/", &team, "copy", CopyOptions::new()).unwrap();
    Snapshot::of(&team, "copy").assert_equals(&snapshot(&source), "under a default ACL");

    let server = Mock::start();
    let plain = plain_tree(&server);
    source.copy_tree("/", &plain, "/", CopyOptions::new()).unwrap();
    let modes =
        ["denied", "plain", "shared"].map(|path| plain.metadata(path).unwrap().mode() & 0o777);
    assert_eq!(modes, [0o640, 0o644, 0o600]);
}

#[test]
fn a_fault_strikes_a_change_of_mode_or_acl_once_and_as_a_whole() {
    let lower = tree("file");
    set_acl(&lower, "file", AclKind::Access, SHARED);
    let overlay = Options::new().over_dir(&lower, "/").unwrap();
    let (faults, over) = (overlay.faults(), Task::new(overlay));
    let calls: [&dyn Fn() -> lightfoot::Result<()>; 4] = [
        &|| over.set_permissions("file", Permissions::from_mode(0o640)),
        &|| over.set_acl("file", AclKind::Access, Some(&TEAM.parse()?)),
        &|| over.set_acl("file", AclKind::Access, Some(&"u::r,g::-,o::-".parse()?)),
        &|| over.set_file_flags("file", FileFlags::NODUMP),
    ];
    for call in calls {
        let before = snapshot(&over);
        faults.add(Fault::error(Operation::SetAttributes, Errno::EIO).times(1));
        assert_eq!(call().unwrap_err(), Errno::EIO);
        snapshot(&over).assert_equals(&before, "after a fault");
        faults.add(Fault::error(Operation::SetAttributes, Errno::EIO).after(1));
        call().unwrap();
        assert_eq!(faults.clear(), 1);
        assert_ne!(snapshot(&over), before);
    }
    faults.add(Fault::error(Operation::Sync, Errno::EIO).times(1));
    let file = over.open("file").unwrap();
    assert_eq!(
        (file.sync_filesystem().unwrap_err().errno(), file.sync_filesystem().is_ok()),
        (Errno::EIO, true)
    );
}
