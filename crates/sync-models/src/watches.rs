//! What is remembered is never recalled after it has changed or gone.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use loom::sync::atomic::AtomicU64;
use loom::thread;

use crate::probe::{Probe, model};
use crate::sync::{Shared, Stamp, Swap, pin};

#[test]
fn a_remembered_object_is_not_freed_under_whoever_recalls_it() {
    model(|| {
        let (probe, fate) = Probe::new(0);
        let cell = Arc::new(Swap::new(Some(Shared::new(probe))));
        let reader = thread::spawn({
            let cell = Arc::clone(&cell);
            move || {
                let remembered =
                    cell.load(&pin()).and_then(|probe| Stamp::default().remember(probe, probe));
                let guard = pin();
                if remembered.is_some_and(|remembered| remembered.recall(&guard).is_some()) {
                    fate.look();
                }
            }
        });
        cell.replace(None);
        reader.join().unwrap();
    });
}

#[test]
fn whoever_sees_a_change_no_longer_recalls_the_state_before_it() {
    model(|| {
        let (probe, state) = (Shared::new(Probe::new(0).0), Arc::new(AtomicU64::new(0)));
        // Two writers, as the second must not rely on the first having voided the stamp.
        let writers = [1, 2].map(|value| {
            let (probe, state) = (probe.clone(), Arc::clone(&state));
            thread::spawn(move || {
                let _change = probe.watch.change();
                state.store(value, Release);
            })
        });
        let remembered = Stamp::default().remember(probe.peek(), probe.peek());
        let (before, after) = (state.load(Acquire), state.load(Acquire));
        let is_recalled =
            || remembered.as_ref().is_some_and(|remembered| remembered.recall(&pin()).is_some());
        assert!(before == after || !is_recalled());
        writers.into_iter().for_each(|writer| writer.join().unwrap());
        assert!(before == state.load(Acquire) || !is_recalled());
    });
}
