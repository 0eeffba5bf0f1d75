//! The list of changes.

use lightfoot::overlay::{Fault, Frozen, Operation};
use lightfoot::{Errno, Overlay, Permissions, RenameMode, Task};

use crate::scene::*;

#[test]
fn each_kind_of_change_is_listed_once() {
    let scene = Scene::new("edited saved gone old edited-old mode dir/a dir/b tree/x same typed");
    let over = &scene.over;
    add(over, "edited added new/file temp saved.tmp");
    for (from, to) in [
        ("saved.tmp", "saved"),
        ("old", "renamed"),
        ("edited-old", "edited-new"),
        ("dir", "moved"),
        ("same", "away"),
        ("away", "same"),
    ] {
        over.rename(from, to).unwrap();
    }
    add(over, "edited-new moved/a");
    ["gone", "temp", "typed"].iter().for_each(|path| over.remove_file(path).unwrap());
    over.create_dir("typed").and_then(|()| over.remove_dir_all("tree")).unwrap();
    over.set_permissions("mode", Permissions::from_mode(0o755)).unwrap();
    assert_eq!(
        scene.diff(),
        "A added, M edited, RM edited-old>edited-new, D gone, M mode, R dir>moved, M moved/a, A new, \
         A new/file, R old>renamed, M saved, D tree, D tree/x, D typed, A typed"
    );
    let all = scene.changes.diff_each_file().unwrap();
    let moved = all.iter().find(|change| change.path().ends_with("a")).unwrap();
    assert_eq!(
        [moved.before(), moved.after()].map(|side| side.unwrap().read().unwrap()),
        [&b"dir/a"[..], b"moved/a"]
    );
    scene.apply();
}

#[test]
fn swaps_replacements_and_links_are_told_apart() {
    let scene = Scene::new("a b c d e built/old kept");
    let over = &scene.over;
    over.rename_with("a", "b", RenameMode::Exchange).and_then(|()| over.rename("c", "d")).unwrap();
    over.hard_link("e", "f").and_then(|()| over.rename("kept", "kept~")).unwrap();
    over.remove_dir_all("built").unwrap();
    add(over, "built/new kept");
    assert_eq!(
        scene.diff(),
        "R b>a, R a>b, A built/new, D built/old, D d, R c>d, A f, A kept, R kept>kept~"
    );
    scene.apply();
}

#[test]
fn only_a_changed_file_with_several_names_costs_a_scan() {
    let fixture = tree("one/file one/shared two/ three/other");
    fixture.hard_link("one/shared", "two/shared").unwrap();
    let inner = Frozen::new(&fixture, "/").unwrap().fork();
    let (faults, overlay) = (inner.faults(), Overlay::over(inner));
    let (changes, over) = (overlay.changes(), Task::new(overlay));
    over.write("one/file", "").and_then(|()| over.rename("three", "four")).unwrap();
    faults.add(Fault::error(Operation::List, Errno::EIO));
    assert_eq!(diff(&changes), "R three>four, M one/file");
    faults.clear();
    over.write("one/shared", "").unwrap();
    assert_eq!(diff(&changes), "R three>four, M one/file, M one/shared, M two/shared");
}
