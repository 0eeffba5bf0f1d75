//! Memory outlasts its readers, and no longer.

use std::sync::Arc;

use loom::thread;

use crate::probe::{Probe, model};
use crate::sync::{Shared, Swap, pin, reclaim};

#[test]
fn what_a_reader_has_seen_is_not_freed_under_it() {
    model(|| {
        let (probe, fate) = Probe::new(0);
        let cell = Arc::new(Swap::new(Some(Shared::new(probe))));
        let reader = thread::spawn({
            let (cell, fate) = (Arc::clone(&cell), Arc::clone(&fate));
            move || {
                for _ in 0..2 {
                    let guard = pin();
                    if cell.load(&guard).is_some() {
                        // An inner section must not end the outer one.
                        drop(pin());
                        fate.look();
                    }
                }
            }
        });
        cell.replace(None);
        assert_eq!(fate.counts().0, 1, "the last user's end does not wait for readers");
        reader.join().unwrap();
        reclaim();
        assert_eq!(fate.counts(), (1, 1));
    });
}

#[test]
fn an_object_does_not_end_inside_a_read_section() {
    model(|| {
        let (probe, fate) = Probe::new(0);
        let guard = pin();
        drop(Shared::new(probe));
        assert_eq!(fate.counts().0, 0);
        drop(guard);
        assert_eq!(fate.counts().0, 1);
    });
}
