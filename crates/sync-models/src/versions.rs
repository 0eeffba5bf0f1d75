//! A path is never given out after something that it depends on has changed or gone.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use loom::sync::atomic::AtomicU64;
use loom::thread;

use crate::probe::{Probe, model};
use crate::sync::{CachedPath, Guard, PathKey, PathTable, Ref, Shared, Swap, VersionSet, pin};

type Paths = PathTable<Probe, Probe, ()>;

fn add_directory(paths: &Paths, path: &[u8], dir: Ref<Probe>, guard: &Guard) -> bool {
    let (key, found) =
        (PathKey::new(paths.scope([0; 3]), path), CachedPath { entry: dir, mount: dir, terms: () });
    paths.add_directory(&key, &mut VersionSet::new(), found, |()| false, guard).is_some()
}

fn directory<'g>(paths: &Paths, guard: &'g Guard) -> Option<Ref<'g, Probe>> {
    Some(paths.directory(&PathKey::new(paths.scope([0; 3]), b"/"), guard)?.entry)
}

fn add_file(paths: &Paths, file: Ref<Probe>, guard: &Guard) -> bool {
    let keys = [&b"/"[..], b"/file"].map(|path| PathKey::new(paths.scope([0; 3]), path));
    paths.add_path(keys.each_ref(), (file, 0), |_| true, guard).is_some()
}

/// Looks at the file, if the table has one, and returns its key.
fn look_at_file(paths: &Paths) -> Option<u64> {
    let look = |file: &Probe, _| {
        file.fate.look();
        true
    };
    paths.path(paths.scope([0; 3]), b"/file", look, &pin()).map(|(known, _)| known.entry.key)
}

/// A table that has `/`, and `/file` with the key 1.
fn filled() -> (Arc<Paths>, [Shared<Probe>; 2]) {
    let (paths, [dir, file]) = (Paths::new(), [0, 1].map(|key| Shared::new(Probe::new(key).0)));
    let guard = pin();
    assert!(
        add_directory(&paths, b"/", dir.peek(), &guard) && add_file(&paths, file.peek(), &guard)
    );
    (Arc::new(paths), [dir, file])
}

#[test]
fn a_recorded_directory_is_not_freed_under_whoever_finds_it() {
    model(|| {
        let (probe, fate) = Probe::new(0);
        let cell = Arc::new(Swap::new(Some(Shared::new(probe))));
        let reader = thread::spawn({
            let cell = Arc::clone(&cell);
            move || {
                let (paths, guard) = (Paths::new(), pin());
                cell.load(&guard).map(|dir| add_directory(&paths, b"/", dir, &guard));
                drop(guard);
                let guard = pin();
                if directory(&paths, &guard).is_some() {
                    fate.look();
                }
            }
        });
        cell.replace(None);
        reader.join().unwrap();
    });
}

#[test]
fn a_path_s_end_is_not_freed_under_a_reader_while_its_slot_is_reused() {
    model(|| {
        let (paths, [_dir, file]) = filled();
        let reader = thread::spawn({
            let paths = Arc::clone(&paths);
            move || look_at_file(&paths)
        });
        drop(file);
        let new = Shared::new(Probe::new(2).0);
        assert!(add_file(&paths, new.peek(), &pin()));
        assert_eq!(look_at_file(&paths), Some(2));
        drop(new);
        reader.join().unwrap();
    });
}

#[test]
fn a_path_is_found_while_the_table_moves_to_a_new_block() {
    model(|| {
        let (paths, [dir, _file]) = filled();
        let reader = thread::spawn({
            let paths = Arc::clone(&paths);
            move || look_at_file(&paths)
        });
        assert!([b"/a/", b"/b/"].iter().all(|path| add_directory(
            &paths,
            *path,
            dir.peek(),
            &pin()
        )));
        assert_eq!((reader.join().unwrap(), look_at_file(&paths)), (Some(1), Some(1)));
    });
}

#[test]
fn whoever_sees_a_change_no_longer_finds_the_state_before_it() {
    model(|| {
        let (probe, state) = (Shared::new(Probe::new(0).0), Arc::new(AtomicU64::new(0)));
        // Two writers, as the second must not rely on the first having voided the record.
        let writers = [1, 2].map(|value| {
            let (probe, state) = (probe.clone(), Arc::clone(&state));
            thread::spawn(move || {
                let _change = probe.versioned.change();
                state.store(value, Release);
            })
        });
        // A mount of its own, so that the entry's watch is asked only once.
        let (paths, mount) = (Paths::new(), Shared::new(Probe::new(1).0));
        let found = CachedPath { entry: probe.peek(), mount: mount.peek(), terms: () };
        let key = PathKey::new(paths.scope([0; 3]), b"/");
        paths.add_directory(&key, &mut VersionSet::new(), found, |()| false, &pin());
        let (before, after) = (state.load(Acquire), state.load(Acquire));
        let is_found = || directory(&paths, &pin()).is_some();
        assert!(before == after || !is_found());
        writers.into_iter().for_each(|writer| writer.join().unwrap());
        assert!(before == state.load(Acquire) || !is_found());
    });
}
