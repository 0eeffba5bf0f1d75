//! Random changes on both sides, and an apply that is stopped at each step in turn.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::AssertUnwindSafe;

use lightfoot::overlay::{Applied, Apply, ChangeSet, Options, Undo};
use lightfoot::testing::{Stall, on_stall};
use lightfoot::{Errno, FileFlags, Task};
use test_support::{RandomCalls, Snapshot, rounds};

use crate::random::{ALL_FLAGS, calls_for, random_with};
use crate::scene::*;

/// Is killed before the step with this number, and then gives `None`.
pub fn until<T>(stop: usize, work: impl FnOnce() -> T) -> Option<T> {
    let mut steps = 0;
    on_stall(move |point| {
        steps += usize::from(point == Stall::OverlayStep);
        if steps > stop {
            // Nothing in an apply cleans up while it unwinds.
            std::panic::resume_unwind(Box::new(()));
        }
    });
    let outcome = std::panic::catch_unwind(AssertUnwindSafe(work));
    on_stall(|_| ());
    match outcome {
        Err(panic) if !panic.is::<()>() => std::panic::resume_unwind(panic),
        outcome => outcome.ok(),
    }
}

/// A tree, and changes to it that are opened afresh for each use if they are on a disk.
enum World {
    Memory(Scene),
    #[cfg(target_os = "linux")]
    Host([tempfile::TempDir; 2]),
}

/// The seeds from this one on need root, since they make files on a disk immutable.
const PRIVILEGED_SEEDS: u64 = 12 << 20;

fn flags_of(seed: u64) -> FileFlags {
    if seed.is_multiple_of(3) || seed >= PRIVILEGED_SEEDS { ALL_FLAGS } else { FileFlags::NODUMP }
}

fn program_calls(seed: u64, calls_seed: u64) -> RandomCalls {
    calls_for(seed, RandomCalls::new(calls_seed, 3000), flags_of(seed))
}

/// A file that the user makes immutable would stop even a forced apply.
fn user_calls(seed: u64, calls_seed: u64) -> RandomCalls {
    calls_for(seed, RandomCalls::new(calls_seed, 3000), FileFlags::NODUMP)
}

impl Drop for World {
    fn drop(&mut self) {
        let lower = self.lower();
        for (path, file) in Snapshot::try_of(&lower, "/").unwrap_or_default().0 {
            if file.flags.intersects(FileFlags::IMMUTABLE | FileFlags::APPEND) {
                let _ = lower.set_file_flags([b"/.", &path[..]].concat(), FileFlags::empty());
            }
        }
    }
}

impl World {
    /// With the seed go the places: memory, one disk, or two if the machine has them.
    fn new(seed: u64) -> World {
        let world = match seed % 3 {
            #[cfg(target_os = "linux")]
            place @ 1.. => {
                use crate::directory::{host, scratch};
                let dirs =
                    [scratch(), if place == 1 { scratch() } else { tempfile::tempdir().unwrap() }];
                random_with(seed, flags_of(seed))
                    .copy_tree("/", &host(&dirs[0]), "/", lightfoot::CopyOptions::new().flags(true))
                    .unwrap();
                World::Host(dirs)
            }
            _ => World::Memory(Scene::with(random_with(seed, flags_of(seed)), Options::new())),
        };
        let mut calls = program_calls(seed, !seed);
        world.over(|over| {
            // As `sed -i.bak` does to a file that it does not change.
            for name in ["d", "e"] {
                let _ = over
                    .rename(name, format!("{name}.bak"))
                    .and_then(|()| over.copy(format!("{name}.bak"), name));
            }
            (0..60).for_each(|_| drop(calls.make(over)));
        });
        let mut calls = user_calls(seed, seed + 1);
        (0..seed / 3 % 2 * 15).for_each(|_| drop(calls.make(&world.lower())));
        world
    }

    fn lower(&self) -> Task {
        match self {
            World::Memory(scene) => scene.lower.clone(),
            #[cfg(target_os = "linux")]
            World::Host([tree, _]) => crate::directory::host(tree),
        }
    }

    fn over<T>(&self, work: impl FnOnce(&Task) -> T) -> T {
        match self {
            World::Memory(scene) => work(&scene.over),
            #[cfg(target_os = "linux")]
            World::Host([tree, upper]) => {
                // Only root could give the new files another owner.
                let (over, own) = (
                    Task::new(Options::new().upper(upper).over_host(tree).unwrap()),
                    self.lower().metadata("/").unwrap(),
                );
                let user = over.spawn().user(own.uid(), own.gid()).start().unwrap();
                drop(over);
                work(&user)
            }
        }
    }

    fn changes(&self) -> ChangeSet {
        match self {
            World::Memory(scene) => scene.changes.clone(),
            #[cfg(target_os = "linux")]
            World::Host([_, upper]) => ChangeSet::open(upper).unwrap(),
        }
    }

    fn discard(&self) {
        match self {
            World::Memory(_) => self.undo(),
            #[cfg(target_os = "linux")]
            World::Host([_, upper]) => ChangeSet::discard(upper).unwrap(),
        }
    }

    fn undo(&self) {
        let changes = self.changes();
        changes.last_apply().map(|_| changes.undo(&Undo::new()).unwrap());
    }

    fn tree(&self) -> Snapshot {
        snapshot(&self.lower())
    }

    fn shown(&self) -> Snapshot {
        self.over(snapshot)
    }

    fn times(&self) -> BTreeMap<String, (i64, i64)> {
        let lower = self.lower();
        let time = |path: Vec<u8>| {
            let found = lower
                .symlink_metadata([&path[..], &b"/"[..usize::from(path.is_empty())]].concat())
                .unwrap();
            (path.escape_ascii().to_string(), (found.mtime(), found.mtime_nsec()))
        };
        self.tree().0.into_keys().map(time).collect()
    }

    fn conflicts(&self) -> Vec<String> {
        match self.changes().apply(&Apply::new().dry_run(true)).unwrap() {
            Applied::Conflicts(all) => {
                all.iter().map(|conflict| conflict.path().display().to_string()).collect()
            }
            _ => Vec::new(),
        }
    }

    /// As `git clean` does.
    fn remove_temporaries(&self) {
        let lower = self.lower();
        for path in self
            .tree()
            .0
            .into_keys()
            .rev()
            .filter(|path| is_temporary(path) && !is_in_keeping(path))
        {
            lower.remove_file(&path).or_else(|_| lower.remove_dir(&path)).unwrap();
        }
    }
}

fn is_temporary(path: &[u8]) -> bool {
    path.windows(12).any(|part| part == b"/.lightfoot-")
}

/// That directory has a `.gitignore`.
fn is_in_keeping(path: &[u8]) -> bool {
    path.starts_with(b"/.lightfoot-") && path.get(28).is_none_or(|&byte| byte == b'/')
}

type Versions = BTreeSet<(u64, BTreeMap<u64, Vec<u8>>)>;

/// The contents of its files, but for those that two could have by chance.
fn versions(tree: &Snapshot) -> Versions {
    let files = tree.0.iter().filter(|(path, file)| {
        !is_temporary(path)
            && file.mode >> 12 == 0o10
            && file.pages.values().flatten().filter(|&&byte| byte != 0).count() > 3
    });
    files.map(|(_, file)| (file.len, file.pages.clone())).collect()
}

/// The paths that have them.
fn holders(tree: &Snapshot, wanted: &Versions) -> String {
    let files = tree.0.iter().filter(|(_, file)| wanted.contains(&(file.len, file.pages.clone())));
    files.map(|(path, _)| format!("{} ", path.escape_ascii())).collect()
}

/// A change that the user makes within one tick of the clock is a conflict in one run, and not in another.
fn without_saved(mut tree: Snapshot) -> Snapshot {
    tree.0.retain(|path, _| !path.starts_with(b"/lightfoot-saved-"));
    tree
}

fn force() -> Apply {
    Apply::new().force(true)
}

#[track_caller]
fn assert_applied(applied: lightfoot::Result<Applied>, context: &str) {
    assert!(matches!(applied, Ok(Applied::Done { .. })), "{context}: {applied:?}");
}

#[test]
fn undo_restores_the_tree_exactly_and_the_changes_are_pending_again() {
    apply_and_undo(0..rounds(120));
}

fn apply_and_undo(seeds: impl Iterator<Item = u64>) {
    for seed in seeds {
        let (world, context) = (World::new(seed), format!("seed {seed}"));
        let (before, times, shown) = (world.tree(), world.times(), world.shown());
        let (conflicts, listed) = (world.conflicts(), diff(&world.changes()));
        assert_applied(world.changes().apply(&force()), &context);
        let applied = world.tree();
        let undone = world.changes().undo(&Undo::new()).unwrap();
        assert!(undone.conflicts.is_empty() && undone.saved.is_empty(), "{context}: {undone:?}");
        world.tree().assert_equals(&before, &context);
        assert_eq!(world.times(), times, "{context}");
        world.shown().assert_equals(&shown, format!("{context}, shown"));
        assert_eq!(world.conflicts(), conflicts, "{context}");
        // A directory that the user has renamed is known by its inode number, which it loses if it is removed.
        assert!(diff(&world.changes()) == listed || seed / 3 % 2 == 1, "{context}");
        assert_applied(world.changes().apply(&force()), &context);
        world.tree().assert_equals(&applied, format!("{context}, again"));
    }
}

#[test]
fn applies_are_undone_in_turn_below_the_changes_that_were_made_since() {
    for seed in (0..rounds(180)).filter(|seed| seed / 3 % 2 == 0) {
        let (world, context) = (World::new(seed), format!("seed {seed}"));
        let (mut trees, mut calls, mut random) =
            (Vec::new(), program_calls(seed, seed + 99), fastrand::Rng::with_seed(seed));
        for _ in 0..3 {
            let before = world.tree();
            let some = random.choice(world.changes().diff().unwrap()).filter(|_| random.bool());
            let options = some.map_or(Apply::new(), |change| Apply::new().path(change.path()));
            match world.changes().apply(&options) {
                Err(error) if error == Errno::EINVAL => {}
                Ok(Applied::Done { names, .. }) => trees.extend((names > 0).then_some(before)),
                other => panic!("{context}: {other:?}"),
            }
            world.over(|over| (0..25).for_each(|_| drop(calls.make(over))));
        }
        let shown = world.shown();
        while let Some(before) = trees.pop() {
            let context = format!("{context}, apply {}", trees.len());
            assert_eq!(world.changes().undo(&Undo::new()).unwrap().conflicts, [], "{context}");
            world.tree().assert_equals(&before, &context);
            world.shown().assert_equals(&shown, format!("{context}, shown"));
        }
        assert_eq!(world.changes().undo(&Undo::new()).unwrap_err(), Errno::ENOENT);
        assert_eq!(world.conflicts(), [""; 0], "{context}");
        assert_done(world.changes().apply(&Apply::new()));
        world.tree().assert_equals(&shown, format!("{context}, at last"));
    }
}

#[test]
fn an_apply_that_is_called_off_at_any_step_leaves_everything_as_it_was() {
    for seed in 0..rounds(12) {
        let world = World::new(seed);
        let (before, times, shown, conflicts) =
            (world.tree(), world.times(), world.shown(), world.conflicts());
        for stop in 0.. {
            let (mut calls, context) = (0.., format!("seed {seed}, call {stop}"));
            let options = if stop % 2 == 0 { force() } else { force().undo_limit(0) };
            let called_off = |_: lightfoot::overlay::Progress| {
                if calls.next() < Some(stop) { Ok(()) } else { Err(Errno::EINTR.into()) }
            };
            let Err(error) = world.changes().apply_with(&options, called_off) else {
                assert!(stop > 10);
                break;
            };
            assert_eq!(error, Errno::EINTR, "{context}");
            world.tree().assert_equals(&before, &context);
            assert_eq!(
                (world.times(), world.conflicts()),
                (times.clone(), conflicts.clone()),
                "{context}"
            );
            world.shown().assert_equals(&shown, &context);
        }
    }
}

#[test]
fn after_a_kill_at_any_step_and_any_meddling_every_version_can_still_be_had() {
    kill_at_each_step(0..rounds(10));
}

#[test]
#[ignore = "needs root"]
fn immutable_and_append_only_files_on_a_disk_are_applied_undone_and_recovered() {
    let seeds = |count| {
        (PRIVILEGED_SEEDS..)
            .filter(|seed| seed % 12 > 6 && seed % 3 != 0)
            .take(rounds(count) as usize)
    };
    apply_and_undo(seeds(60));
    kill_at_each_step(seeds(4));
}

fn kill_at_each_step(seeds: impl Iterator<Item = u64>) {
    for seed in seeds {
        let model = World::new(seed);
        assert_applied(model.changes().apply(&force()), "the model");
        let applied = without_saved(model.tree());
        for stop in 0.. {
            let (world, mut random) =
                (World::new(seed), fastrand::Rng::with_seed(seed << 16 | stop as u64));
            let (meddling, remedy, can_undo) = (random.u8(..4), random.u8(..3), random.u8(..4) > 0);
            let context = format!("seed {seed}, step {stop}, meddling {meddling}, remedy {remedy}");
            let (before, times, shown) = (world.tree(), world.times(), world.shown());
            let options = if can_undo { force() } else { force().undo_limit(0) };
            if until(stop, || world.changes().apply(&options).unwrap()).is_some() {
                assert!(stop > 20);
                break;
            }
            let is_interrupted =
                world.changes().last_apply().is_some_and(|last| last.is_interrupted);
            let left = world.tree();
            (meddling & 1 != 0).then(|| world.remove_temporaries());
            let mut calls = user_calls(seed, random.u64(..));
            (0..meddling / 2 * 12).for_each(|_| drop(calls.make(&world.lower())));
            let after_meddling = world.tree();
            let meddled = versions(&after_meddling);
            // The program may have a file with the same contents as the one that the user destroys.
            let count = |tree: &Snapshot, version: &(u64, BTreeMap<u64, Vec<u8>>)| {
                let files = tree.0.iter().filter(|(path, file)| {
                    !is_temporary(path) && file.len == version.0 && file.pages == version.1
                });
                files.map(|(_, file)| &file.first_name).collect::<BTreeSet<_>>().len()
            };
            let mut destroyed = versions(&left);
            destroyed.retain(|version| count(&after_meddling, version) < count(&left, version));
            let written = &meddled - &versions(&left);
            world.changes().diff().expect(&context);
            world.changes().diff_each_file().expect(&context);
            if !is_interrupted {
                continue;
            }

            // The remedy may be killed too.
            until(random.usize(..3 * stop + 1), || match random.bool() {
                true if can_undo => assert_applied(world.changes().apply(&options), &context),
                _ => world.undo(),
            });
            if remedy == 0 {
                assert_applied(world.changes().apply(&options), &context);
                let now = world.tree();
                assert_eq!(
                    holders(&after_meddling, &(&written - &versions(&now))),
                    "",
                    "{context}"
                );
                if meddling < 2 {
                    without_saved(now).assert_equals(&applied, &context);
                }
                assert_eq!(diff(&world.changes()), "", "{context}");
                if !can_undo {
                    continue;
                }
            }
            let may_discard =
                remedy == 2 && world.changes().last_apply().is_some_and(|last| last.is_interrupted);
            if may_discard {
                world.discard()
            } else {
                (0..2).for_each(|_| world.undo())
            }
            let now = world.tree();
            assert!(now.0.keys().all(|path| !is_temporary(path)), "{context}");
            let kept = versions(&now);
            assert_eq!(
                holders(&before, &(&(&versions(&before) - &destroyed) - &kept)),
                "",
                "{context}"
            );
            assert_eq!(holders(&after_meddling, &(&written - &kept)), "", "{context}");
            if meddling < 2 {
                now.assert_equals(&before, &context);
                assert_eq!(world.times(), times, "{context}");
                (!may_discard).then(|| world.shown().assert_equals(&shown, &context));
            }
        }
    }
}

#[test]
fn a_file_is_not_taken_for_a_new_one_that_has_its_contents() {
    for (stop, is_undone) in (0..40).flat_map(|stop| [(stop, false), (stop, true)]) {
        let scene = Scene::new("a");
        scene.over.rename("a", "a.bak").and_then(|()| scene.over.copy("a.bak", "a")).unwrap();
        let apply = || assert_done(scene.changes.apply(&Apply::new()));
        if is_undone {
            apply();
            until(stop, || scene.changes.undo(&Undo::new()).unwrap());
        } else {
            until(stop, apply);
        }
        let world = World::Memory(scene);
        world.remove_temporaries();
        world.undo();
        assert_eq!(paths(&world.lower()), "a", "{stop}");
    }
}

#[test]
fn what_an_undo_cannot_follow_is_a_conflict() {
    let Scene { lower, over, changes } = Scene::new("dir/file");
    over.rename("dir", "moved").and_then(|()| over.write("new", "")).unwrap();
    assert_done(changes.apply(&Apply::new()));
    lower.rename("moved", "elsewhere").and_then(|()| lower.chown("new", Some(7), None)).unwrap();
    let conflicts = changes.undo(&Undo::new()).unwrap().conflicts;
    assert_eq!(
        Vec::from_iter(conflicts.iter().map(|conflict| conflict.path().to_str().unwrap())),
        ["moved", "new"]
    );
}

#[test]
fn a_file_that_took_its_directory_s_name_and_got_another_goes_back_with_neither() {
    let Scene { lower, over, changes } = Scene::new("dir/file");
    over.rename("dir/file", "away").and_then(|()| over.remove_dir("dir")).unwrap();
    over.hard_link("away", "dir").unwrap();
    assert_done(changes.apply(&Apply::new()));
    assert_eq!(changes.undo(&Undo::new()).unwrap().conflicts, []);
    assert_eq!(paths(&lower), "dir dir/file");
}

#[test]
fn a_change_that_came_to_nothing_causes_no_conflict_after_two_undos() {
    let scene = Scene::new("file");
    // A file that has only just been written is compared by its contents.
    std::thread::sleep(std::time::Duration::from_millis(50));
    scene.over.set_file_flags("file", FileFlags::empty()).unwrap();
    add(&scene.over, "first");
    scene.apply();
    scene.over.rename("file", "moved").unwrap();
    scene.apply();
    scene.over.write("file", "new").unwrap();
    for _ in 0..2 {
        assert_eq!(scene.changes.undo(&Undo::new()).unwrap().conflicts, []);
    }
    scene.apply();
}
