//! A read that validates saw one state.

use std::sync::Arc;

use loom::thread;

use crate::probe::model;
use crate::sync::SeqCell;

#[test]
fn a_reader_sees_all_of_an_update_or_none() {
    model(|| {
        let cell = Arc::new(SeqCell::new([0, 0]));
        // The writer has to run first. loom compares a store with the last access alone, so the
        // writer's own load of each word would hide an earlier reader's, and no race be tried.
        let reader = thread::spawn({
            let cell = Arc::clone(&cell);
            move || [cell.try_read().unwrap_or([0, 0]), cell.read()]
        });
        (1..=2).for_each(|value| cell.update(|words| *words = [value; 2]));
        let [first, second] = reader.join().unwrap();
        assert!(first[0] == first[1] && second[0] == second[1] && first[0] <= second[0]);
    });
}

#[test]
fn no_update_is_lost() {
    model(|| {
        let cell = Arc::new(SeqCell::new([0, 0]));
        let writer = thread::spawn({
            let cell = Arc::clone(&cell);
            move || cell.update(|words| words[0] += 1)
        });
        cell.update(|words| words[1] += 1);
        writer.join().unwrap();
        assert_eq!(cell.read(), [1, 1]);
    });
}
