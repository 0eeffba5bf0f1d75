//! Making random calls on several threads, and reading the tree that they leave.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use fastrand::Rng;
use lightfoot::{OpenOptions, Task};

use crate::model::{Call, Outcome, Path, ROOT, Tag, Tree, is_dir};
use crate::search::Record;

/// Few, so that calls meet.
const PATHS: [Path; 10] = ["a", "b", "aa", "ab", "ba", "bb", "aa", "ba", "aaa", "baa"];

/// `serial` is below 255, and another for each call on one tree.
pub fn random_call(random: &mut Rng, serial: Tag) -> Call {
    let [path, other] = [(); 2].map(|()| PATHS[random.usize(..PATHS.len())]);
    match random.u8(..20) {
        0..6 => Call::Stat(path),
        6..9 if path.len() > 1 => {
            Call::Create { path, tag: 2 * serial, is_exclusive: random.bool() }
        }
        6..11 => Call::Mkdir(path, 2 * serial + 1),
        11..13 => Call::Link(path, other),
        13..15 => Call::Unlink(path),
        15..16 => Call::Rmdir(path),
        _ => Call::Rename(path, other),
    }
}

fn spelt(path: Path) -> String {
    path.chars().flat_map(|name| ['/', name]).collect()
}

pub fn make(task: &Task, call: Call) -> Outcome {
    let tag_of = |found: lightfoot::Metadata| Some(found.permissions().mode() as Tag);
    let outcome = match call {
        Call::Stat(path) => task.metadata(spelt(path)).map(tag_of),
        Call::Create { path, tag, is_exclusive } => {
            let mut options = OpenOptions::new();
            options.write(true).create(true).create_new(is_exclusive).mode(tag.into());
            task.open_with(spelt(path), &options).and_then(|file| file.metadata()).map(tag_of)
        }
        Call::Mkdir(path, tag) => task.create_dir_with_mode(spelt(path), tag.into()).map(|()| None),
        Call::Link(from, to) => task.hard_link(spelt(from), spelt(to)).map(|()| None),
        Call::Unlink(path) => task.remove_file(spelt(path)).map(|()| None),
        Call::Rmdir(path) => task.remove_dir(spelt(path)).map(|()| None),
        Call::Rename(from, to) => task.rename(spelt(from), spelt(to)).map(|()| None),
    };
    outcome.map_err(|error| error.errno())
}

pub fn timed(task: &Task, call: Call, clock: &AtomicU64) -> Record {
    let (start, outcome) = (clock.fetch_add(1, SeqCst), make(task, call));
    Record { call, outcome, start, end: clock.fetch_add(1, SeqCst) }
}

/// At rest, listings and link counts must agree with the names too.
pub fn read_tree(task: &Task) -> Tree {
    let (mut tree, mut counts) = (Tree::default(), Vec::new());
    let mut pending = vec![(String::from("/"), ROOT)];
    while let Some((dir, dir_tag)) = pending.pop() {
        let mut names = Vec::new();
        for name in ['a', 'b'] {
            let path = format!("{dir}{name}");
            if task.exists(&path).unwrap() {
                let found = task.metadata(&path).unwrap();
                let tag = found.permissions().mode() as Tag;
                tree.0.insert((dir_tag, name as u8), tag);
                counts.push((tag, found.nlink() as usize));
                names.push(name as u8);
                pending.extend(found.is_dir().then(|| (path + "/", tag)));
            }
        }
        let listed = task.read_dir(&dir).unwrap().map(|entry| entry.unwrap().name().to_vec());
        let mut listed: Vec<_> = listed.filter(|name| name.len() == 1).flatten().collect();
        listed.sort_unstable();
        assert_eq!(listed, names, "the listing of {dir}");
    }
    for (tag, count) in counts {
        let subdirs = tree.0.iter().filter(|&(key, &child)| key.0 == tag && is_dir(child)).count();
        let expected = if is_dir(tag) { 2 + subdirs } else { tree.names_of(tag) };
        assert_eq!(count, expected, "the link count of {tag} in {tree:?}");
    }
    tree
}
