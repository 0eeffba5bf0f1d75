//! Changes in a directory of the host.

use std::cell::RefCell;
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use lightfoot::overlay::{Applied, Apply, ChangeSet, ConflictKind, Options, Undo};
use lightfoot::testing::{Stall, on_stall};
use lightfoot::{Acl, AclKind, CopyOptions, Errno, FileFlags, Host, OpenOptions, Task};
use tempfile::TempDir;
use test_support::{Snapshot, rounds};

use crate::interrupted::until;
use crate::random::{change_both, random};
use crate::scene::*;

pub fn scratch() -> TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}

pub fn host(dir: impl AsRef<Path>) -> Task {
    Task::new(Host::open(dir).unwrap())
}

/// A tmpfs below, and changes in `upper`.
fn open(lower: &Task, upper: impl AsRef<Path>) -> Scene {
    Scene::with(lower.clone(), Options::new().upper(upper))
}

/// What `work` would leave of `upper` if it were killed before each step.
fn kills(upper: &Path, work: impl FnOnce()) -> Vec<Task> {
    let (all, upper) = (Rc::new(RefCell::new(Vec::new())), upper.to_owned());
    let noted = Rc::clone(&all);
    on_stall(move |point| {
        noted.borrow_mut().extend((point == Stall::OverlayStep).then(|| copy_of(&host(&upper))))
    });
    work();
    on_stall(|_| ());
    all.take()
}

fn restored(upper: &Task) -> TempDir {
    let dir = scratch();
    upper.copy_tree("/", &host(&dir), "/", CopyOptions::new()).unwrap();
    dir
}

#[test]
fn changes_are_the_same_after_any_number_of_reopenings() {
    for seed in 0..rounds(20) {
        let (lower, model, upper) = (random(seed), random(seed), scratch());
        for round in 0..4 {
            change_both(&open(&lower, &upper).over, &model, seed * 4 + round, 50);
        }
        open(&lower, &upper).apply();
        open(&lower, &upper).changes.forget_applies().unwrap();
        assert_eq!(fs::read_dir(upper.path().join("data")).unwrap().count(), 0);
    }
}

#[test]
fn killed_at_any_step_of_a_change_it_reopens_as_it_was_before_that_change() {
    let (lower, upper) = (tree("dir/sub/moved removed"), scratch());
    lower.write("dir/large", vec![1; 400_000]).unwrap();
    let scene = open(&lower, &upper);
    let changes: [fn(&Task); 4] = [
        |over| {
            _ = over
                .open_with("dir/large", OpenOptions::new().append(true))
                .unwrap()
                .write_next(b"x")
                .unwrap()
        },
        |over| over.rename("dir/sub/moved", "removed").unwrap(),
        |over| drop(over.create("new").unwrap()),
        |over| over.create_dir("made").unwrap(),
    ];
    for change in changes {
        let before = snapshot(&scene.over);
        let all = kills(upper.path(), || change(&scene.over));
        assert!(!all.is_empty());
        for upper in all {
            snapshot(&open(&lower, restored(&upper).path()).over).assert_equals(&before, "killed");
        }
        let killed_after = restored(&host(&upper));
        snapshot(&open(&lower, &killed_after).over).assert_equals(&snapshot(&scene.over), "after");
    }
}

#[test]
fn while_an_apply_is_unfinished_the_changes_cannot_be_mounted_and_the_journal_is_on_storage() {
    let interruptions = (0..).map_while(|stop| {
        let checkout = Checkout::new();
        checkout.start(Options::new()).unwrap().write("file", "mine").unwrap();
        let apply = || assert_done(ChangeSet::open(&checkout.upper).unwrap().apply(&Apply::new()));
        until(stop, apply).is_none().then(|| {
            // Or a power cut could take back a log whose steps have been taken.
            assert!(fs::read(checkout.upper.join("journal")).unwrap().ends_with(&frame(&[])));
            let (reader, left) = (
                ChangeSet::open_read_only(&checkout.upper).unwrap(),
                snapshot(&host(&checkout.tree)),
            );
            assert_eq!(reader.apply(&Apply::new()).unwrap_err(), Errno::EROFS);
            snapshot(&host(&checkout.tree)).assert_equals(&left, "without the lock");
            let is_done = text(&host(&checkout.tree), "file") == "mine";
            assert_eq!(diff(&reader), if is_done { "" } else { "M file" });
            let is_interrupted = reader.last_apply().is_some_and(|last| last.is_interrupted);
            assert_eq!(
                checkout.start(Options::new()).err().map(|error| error.errno()),
                is_interrupted.then_some(Errno::EBUSY)
            );
            is_interrupted
        })
    });
    assert!(interruptions.filter(|&is_interrupted| is_interrupted).count() > 3);
}

#[test]
fn a_power_cut_that_takes_back_a_replacement_leaves_the_file_that_was_synced() {
    let (lower, upper) = (tree("edited"), scratch());
    let (over, journal) = (open(&lower, &upper).over, upper.path().join("journal"));
    for name in ["edited", "new"] {
        over.write(name, "synced").and_then(|()| over.open(name)?.sync_all()).unwrap();
        let synced = fs::read(&journal).unwrap();
        over.write("next", "").and_then(|()| over.rename("next", name)).unwrap();
        let cut = restored(&host(&upper));
        fs::write(cut.path().join("journal"), synced).unwrap();
        assert_eq!(text(&open(&lower, &cut).over, name), "synced");
    }
    let kept = || fs::read_dir(upper.path().join("data")).unwrap().count();
    (0..1100)
        .for_each(|_| over.write("brief", "").and_then(|()| over.remove_file("brief")).unwrap());
    assert!(kept() < 1000);
    drop(over);
    // One is the base of "edited".
    assert_eq!(kept(), 3);
}

struct Checkout {
    _dir: TempDir,
    tree: PathBuf,
    upper: PathBuf,
}

impl Checkout {
    fn new() -> Checkout {
        let dir = scratch();
        add(&host(&dir), "tree/file tree/secret other/");
        Checkout {
            tree: dir.path().join("tree"),
            upper: dir.path().join("tree/[changes]"),
            _dir: dir,
        }
    }

    fn start(&self, options: Options) -> lightfoot::Result<Task> {
        options.upper(&self.upper).over_host(&self.tree).map(Task::new)
    }
}

#[test]
fn it_remembers_its_tree_its_hidden_paths_and_what_the_program_saw_and_hides_itself() {
    let checkout = Checkout::new();
    let over = checkout.start(Options::new().hide("secret")).unwrap();
    text(&over, "file");
    fs::write(checkout.tree.join("file"), "the user's").unwrap();
    over.write("file", "mine").unwrap();
    drop(over);

    assert_eq!(paths(&checkout.start(Options::new()).unwrap()), "file");
    let elsewhere = Options::new().upper(&checkout.upper).over_host(checkout.tree.join("../other"));
    assert!(elsewhere.unwrap_err().to_string().contains("another tree"));
    let changes = ChangeSet::open(&checkout.upper).unwrap();
    let scene = Scene { lower: host(&checkout.tree), over: tree(""), changes };
    assert_eq!(scene.conflicts(Apply::new()), [("file".into(), ConflictKind::Changed)]);
}

#[test]
fn what_one_run_has_read_counts_for_the_next_one_s_change() {
    let (lower, upper) = (tree("file"), scratch());
    for round in ["first", "second"] {
        text(&open(&lower, &upper).over, "file");
        lower.write("file", round).unwrap();
        // Half a frame, as a kill may leave.
        let log = upper.path().join("reads");
        fs::write(&log, [fs::read(&log).unwrap_or_default(), vec![9; 20]].concat()).unwrap();
    }
    open(&lower, &upper).over.write("file", "mine").unwrap();
    let conflicts = open(&lower, &upper).conflicts(Apply::new());
    assert_eq!(conflicts, [("file".into(), ConflictKind::Changed)]);

    assert!(open(&lower, &upper).changes.apply(&Apply::new().force(true)).is_ok());
    open(&lower, &upper).over.write("file", "again").unwrap();
    open(&lower, &upper).apply();
}

#[test]
fn a_later_pattern_is_refused_if_a_move_would_defeat_it_or_be_cut_in_two() {
    let (lower, upper) = (tree("keys/id file"), scratch());
    let over = open(&lower, &upper).over;
    add(&over, "new/ built/object");
    over.rename("keys", "public").and_then(|()| over.rename("file", "new/file")).unwrap();
    drop(over);
    let start = |pattern| Options::new().upper(&upper).hide(pattern).over_dir(&lower, "/");
    for pattern in ["keys/", "public", "new/"] {
        assert_eq!(start(pattern).unwrap_err(), Errno::EINVAL, "{pattern}");
    }
    assert_eq!(paths(&Task::new(start("built\nid").unwrap())), "new new/file public");
}

#[test]
fn while_it_is_in_use_it_can_only_be_diffed() {
    let checkout = Checkout::new();
    let over = checkout.start(Options::new()).unwrap();
    over.write("new", "").unwrap();
    let reader = ChangeSet::open_read_only(&checkout.upper).unwrap();
    assert_eq!(diff(&reader), "A new");
    assert_eq!(reader.apply(&Apply::new()).unwrap_err(), Errno::EROFS);
    assert_eq!(ChangeSet::open(&checkout.upper).unwrap_err(), Errno::EBUSY);
    assert_eq!(ChangeSet::discard(&checkout.upper).unwrap_err(), Errno::EBUSY);
    assert_eq!(checkout.start(Options::new()).unwrap_err(), Errno::EBUSY);
    drop(over);
    ChangeSet::discard(&checkout.upper).unwrap();
    assert_eq!(paths(&host(&checkout.tree)), "file secret");
}

#[test]
fn a_directory_that_is_not_ours_is_left_alone() {
    let checkout = Checkout::new();
    for (name, contents, complaint) in [
        ("notes", "", "not a directory of lightfoot's"),
        ("format", "A4", "not a directory of lightfoot's"),
        ("format", "lightfoot overlay 3\n", "later lightfoot"),
    ] {
        fs::create_dir_all(&checkout.upper)
            .and_then(|()| fs::write(checkout.upper.join(name), contents))
            .unwrap();
        let before = snapshot(&host(&checkout.tree));
        for error in [
            checkout.start(Options::new()).unwrap_err(),
            ChangeSet::discard(&checkout.upper).unwrap_err(),
        ] {
            assert!(error.to_string().contains(complaint), "{error}");
        }
        snapshot(&host(&checkout.tree)).assert_equals(&before, name);
    }
}

#[test]
fn limits_count_earlier_changes_and_the_journal_does_not_grow_for_ever() {
    let checkout = Checkout::new();
    checkout.start(Options::new()).unwrap().write("earlier", vec![1; 80_000]).unwrap();
    let over = checkout.start(Options::new().max_bytes(100_000)).unwrap();
    assert_eq!(over.write("later", vec![1; 40_000]).unwrap_err(), Errno::ENOSPC);
    over.remove_file("later").unwrap();
    let name = "x".repeat(250);
    (0..6000).for_each(|_| over.create_dir(&name).and_then(|()| over.remove_dir(&name)).unwrap());
    assert!(fs::metadata(checkout.upper.join("journal")).unwrap().len() < 1_100_000);
    assert_eq!(diff(&ChangeSet::open_read_only(&checkout.upper).unwrap()), "A earlier");
}

#[test]
fn a_journal_that_is_cut_short_opens_and_one_that_is_damaged_within_says_so() {
    let (lower, upper) = (tree(""), scratch());
    let (journal, over) = (upper.path().join("journal"), open(&lower, &upper).over);
    let start = fs::read(&journal).unwrap().len();
    ["a", "b", "c"].iter().for_each(|name| over.create_dir(name).unwrap());
    drop(over);
    let whole = fs::read(&journal).unwrap();
    let mut seen: Vec<_> = (start..=whole.len())
        .map(|len| {
            fs::write(&journal, &whole[..len]).map(|()| paths(&open(&lower, &upper).over)).unwrap()
        })
        .collect();
    seen.dedup();
    assert_eq!(seen, ["", "a", "a b", "a b c"]);
    for at in 0..whole.len() - frame(&[]).len() {
        let mut damaged = whole.clone();
        damaged[at] ^= 1;
        fs::write(&journal, damaged).unwrap();
        let error = Options::new().upper(&upper).over_dir(&lower, "/").unwrap_err();
        assert_eq!(error, Errno::EUCLEAN, "{at}");
    }
    ChangeSet::discard(&upper).unwrap();
}

/// As `docs/overlay-format.md` defines it.
fn frame(steps: &[u8]) -> Vec<u8> {
    let mix = |sum: u64, word: u64| {
        let product = u128::from(sum ^ word ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
        (product >> 64) as u64 ^ product as u64
    };
    let words =
        steps.chunks(8).map(|part| part.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)));
    let len = steps.len() as u64;
    [&len.to_le_bytes(), &words.fold(mix(0, len), mix).to_le_bytes(), steps].concat()
}

#[test]
fn a_journal_with_any_contents_causes_no_panic_or_hang() {
    let (lower, upper) = (random(1), scratch());
    change_both(&open(&lower, &upper).over, &random(1), 1, 40);
    drop(open(&lower, &upper));
    let (whole, saved) = (fs::read(upper.path().join("journal")).unwrap(), copy_of(&host(&upper)));
    let mut opened = 0;
    for seed in 0..rounds(400) {
        let (mut steps, mut random, upper) = (
            whole[16..whole.len() - 16].to_vec(),
            fastrand::Rng::with_seed(seed),
            restored(&saved),
        );
        for _ in 0..random.u8(1..3) {
            let [at, other] = [(); 2].map(|()| random.usize(..steps.len()));
            steps[at] = [steps[other], steps[at] ^ 1, 0][random.usize(..3)];
        }
        fs::write(upper.path().join("journal"), frame(&steps)).unwrap();
        let Ok(overlay) = Options::new().upper(&upper).over_dir(&copy_of(&lower), "/") else {
            continue;
        };
        let (changes, over) = (overlay.changes(), Task::new(overlay));
        let _ = (
            Snapshot::try_of(&over, "/"),
            changes.diff(),
            changes.apply(&Apply::new().force(true)),
        );
        opened += 1;
    }
    assert!(opened > 40, "{opened}");
}

/// `sample-1` was written by format 1, and must open in every later release.
#[test]
fn the_sample_of_format_1_opens() {
    let lower = tree("edited removed dir/kept chmod secret");
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/overlay/sample-1");
    let upper = restored(&host(sample));
    let scene = open(&lower, &upper);
    assert_eq!(scene.diff(), "M chmod, M edited, A link, R dir>moved, A moved/new, D removed");
    assert_eq!(paths(&scene.over), "chmod edited link moved moved/kept moved/new");
    assert_eq!(
        ["edited", "link", "moved/new"].map(|path| text(&scene.over, path)),
        ["new text", "dir/kept", "added"]
    );
    assert_eq!(scene.over.get_xattr("chmod", "user.note").unwrap(), b"kept");
    assert_eq!(scene.over.metadata("chmod").unwrap().mode(), 0o100755);
}

#[test]
fn files_of_format_1_get_the_acls_and_flags_that_it_did_not_record() {
    [false, true].into_iter().for_each(apply_format_1_over_acls);
}

fn apply_format_1_over_acls(is_edited_again: bool) {
    let lower = tree("edited removed dir/kept chmod secret");
    let acl: Acl = "u::rw,u:4000:r,g::-,m::r,o::r".parse().unwrap();
    lower.set_acl("edited", AclKind::Access, Some(&acl)).unwrap();
    lower.set_file_flags("edited", FileFlags::NODUMP).unwrap();
    lower.set_acl("dir", AclKind::Default, Some(&acl)).unwrap();
    let upper =
        restored(&host(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/overlay/sample-1")));
    // This upgrades the format.
    drop(open(&lower, &upper));
    let scene = open(&lower, &upper);
    if is_edited_again {
        scene
            .over
            .write("copy", "newer")
            .and_then(|()| scene.over.rename("copy", "edited"))
            .unwrap();
    }
    assert!(matches!(scene.changes.apply(&Apply::new().force(true)), Ok(Applied::Done { .. })));
    for path in ["edited", "moved/new"] {
        assert_eq!(lower.acl(path, AclKind::Access).unwrap().as_ref(), Some(&acl), "{path}");
    }
    assert_eq!(lower.metadata("edited").unwrap().flags(), FileFlags::NODUMP);
}

/// A copy of a sample that has its own tree. Each had `edited`, `removed` and `dir/kept`.
fn sample(name: &str) -> (TempDir, Task, PathBuf) {
    let dir =
        restored(&host(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/overlay").join(name)));
    // Git keeps no modes.
    for (path, _) in snapshot(&host(&dir)).0.iter().filter(|object| object.1.mode >> 12 == 0o10) {
        host(&dir).set_permissions(path, lightfoot::Permissions::from_mode(0o644)).unwrap();
    }
    let (tree, upper) = (dir.path().join("tree"), dir.path().join("upper"));
    assert!(ChangeSet::follow(&upper, &tree, true).unwrap());
    (dir, host(tree), upper)
}

fn texts(tree: &Task) -> String {
    let all = paths(tree);
    let files = all
        .split(' ')
        .filter_map(|path| Some(format!("{path}: {}", tree.read_to_string(path).ok()?)));
    files.collect()
}

#[test]
fn the_samples_of_an_interrupted_apply_are_finished() {
    for name in ["sample-1-interrupted", "sample-2-interrupted"] {
        let (_dir, tree, upper) = sample(name);
        let changes = ChangeSet::open(upper).unwrap();
        assert!(diff(&changes).contains("A moved/new"), "{name}");
        assert!(matches!(changes.apply(&Apply::new()), Ok(Applied::Done { .. })));
        // A copy is not the file that the program saw, so it may be saved.
        let _ = tree.remove_dir_all("lightfoot-saved-1");
        assert_eq!(
            texts(&tree),
            "edited: new text\nmoved/kept: dir/kept\nmoved/new: added\n",
            "{name}"
        );
        assert_eq!(diff(&changes), "");
    }
}

#[test]
fn the_samples_of_an_interrupted_apply_are_discarded() {
    let (_dir, tree, upper) = sample("sample-2-interrupted");
    ChangeSet::discard(upper).unwrap();
    assert_eq!(texts(&tree), "dir/kept: dir/kept\nedited: edited\nremoved: removed\n");

    // Format 1 kept no old files, and a temporary name is the only one of a file that it was moving.
    let (_dir, tree, upper) = sample("sample-1-interrupted");
    ChangeSet::discard(upper).unwrap();
    assert_eq!(texts(&tree), "edited: new text\nlightfoot-saved-1/moved/kept: dir/kept\n");
}

#[test]
fn the_sample_of_an_interrupted_undo_is_finished() {
    let (_dir, tree, upper) = sample("sample-2-undoing");
    let changes = ChangeSet::open(upper).unwrap();
    assert_eq!(changes.undo(&Undo::new()).unwrap().conflicts, []);
    assert_eq!(texts(&tree), "dir/kept: dir/kept\nedited: edited\nremoved: removed\n");
    assert_eq!(diff(&changes), "M edited, A later, R dir>moved, A moved/new, D removed");
}

#[test]
fn a_log_with_any_contents_causes_no_panic_or_hang() {
    let mut undone = 0;
    for seed in 0..rounds(300) {
        let ((_dir, _, upper), mut random) =
            (sample("sample-2-undoing"), fastrand::Rng::with_seed(seed));
        let home = fs::read_dir(upper.join("applies")).unwrap().next().unwrap().unwrap().path();
        let path = home.join(["log", "changes"][seed as usize % 2]);
        let (whole, mut frames) = (fs::read(&path).unwrap(), Vec::new());
        let mut rest = &whole[..];
        while let Some(&len) = rest.first_chunk() {
            frames.push(rest.split_off(..16 + usize::from_le_bytes(len)).unwrap()[16..].to_vec());
        }
        let mut bytes: Vec<_> = frames.iter_mut().flatten().collect();
        for _ in 0..random.u8(1..3) {
            let [at, other] = [(); 2].map(|()| random.usize(..bytes.len()));
            *bytes[at] = [*bytes[other], *bytes[at] ^ 1, 0][random.usize(..3)];
        }
        fs::write(path, frames.iter().flat_map(|steps| frame(steps)).collect::<Vec<_>>()).unwrap();
        let changes = ChangeSet::open(&upper).unwrap();
        undone += usize::from(changes.undo(&Undo::new()).is_ok());
        let _ = (changes.diff(), changes.apply(&Apply::new().force(true)));
        drop(changes);
        ChangeSet::discard(&upper).unwrap();
    }
    assert!(undone > 50, "{undone}");
}
