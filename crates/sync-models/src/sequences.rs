//! A read that validates saw one state.

use std::sync::Arc;

use loom::thread;

use crate::probe::model;
use crate::sync::SeqCell;

#[test]
fn a_reader_sees_all_of_an_update_or_none() {
    model(|| {
        let cell = Arc::new(SeqCell::new([0, 0]));
        let writer = thread::spawn({
            let cell = Arc::clone(&cell);
            move || (1..=2).for_each(|value| cell.update(|words| *words = [value; 2]))
        });
        let first = cell.try_read().unwrap_or([0, 0]);
        let second = cell.read();
        assert!(first[0] == first[1] && second[0] == second[1] && first[0] <= second[0]);
        writer.join().unwrap();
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
