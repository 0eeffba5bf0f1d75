//! A reader finds what stays in a table, whatever the writer does around it.

use std::sync::Arc;

use loom::thread;

use crate::probe::{Probe, model, only_writer};
use crate::sync::{Anchor, Table, pin};

/// All collide, so that each search passes the others.
const HASH: u64 = 0;

fn insert(table: &Table<Probe>, key: u64) {
    table.edit(only_writer(), |_| HASH).insert(HASH, Anchor::new(Probe::new(key).0));
}

fn remove(table: &Table<Probe>, key: u64, replacement: Option<Probe>) {
    let guard = pin();
    let old = table.find(HASH, &guard, |probe| probe.key == key).unwrap();
    let mut editor = table.edit(only_writer(), |_| HASH);
    match replacement {
        Some(new) => drop(editor.replace(HASH, old, Anchor::new(new))),
        None => drop(editor.remove_numbered(HASH, old, key)),
    }
}

/// Key 2 stays, while `write` runs.
fn race(write: fn(&Table<Probe>), read: fn(&Table<Probe>)) {
    model(move || {
        let table = Arc::new(Table::new());
        (1..=2).for_each(|key| insert(&table, key));
        let reader = thread::spawn({
            let table = Arc::clone(&table);
            move || read(&table)
        });
        write(&table);
        reader.join().unwrap();
    });
}

fn find(table: &Table<Probe>) {
    let guard = pin();
    let found = table.find(HASH, &guard, |probe| {
        probe.fate.look();
        probe.key == 2
    });
    found.expect("it was there throughout").fate.look();
}

fn list(table: &Table<Probe>) {
    let guard = pin();
    let all = table.iter_below(3, |probe| probe.key, &guard);
    assert_eq!(all.filter(|(probe, _)| probe.key == 2).count(), 1);
}

fn remove_and_grow(table: &Table<Probe>) {
    remove(table, 1, None);
    insert(table, 3);
}

#[test]
fn an_object_is_found_past_a_removal_and_through_a_rebuild() {
    race(remove_and_grow, find);
}

#[test]
fn an_object_is_listed_once_past_a_removal_and_through_a_rebuild() {
    race(remove_and_grow, list);
}

#[test]
fn a_key_whose_object_is_replaced_is_never_absent() {
    race(|table| remove(table, 2, Some(Probe::new(2).0)), find);
}
