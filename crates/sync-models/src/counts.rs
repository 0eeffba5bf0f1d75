//! An object ends once, after every user, whether its count is exact, spread or being folded.

use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::thread::{self, JoinHandle};

use crate::probe::{Fate, Probe, model, only_writer};
use crate::sync::{self, Anchor, Gate, Length, Shared, Swap, Table, WriterCount, pin, reclaim};

fn table_of(probe: Probe, spread: bool) -> Arc<Table<Probe>> {
    let (table, anchor) = (Table::new(), Anchor::new(probe));
    if spread {
        anchor.peek().spread();
    }
    table.edit(only_writer(), |_| 0).insert(0, anchor);
    Arc::new(table)
}

/// Finds the probe, and returns whether it got a reference to use.
fn spawn_user(table: &Arc<Table<Probe>>, fate: &Arc<Fate>) -> JoinHandle<bool> {
    let (table, fate) = (Arc::clone(table), Arc::clone(fate));
    thread::spawn(move || {
        let shared = table.find(0, &pin(), |_| true).and_then(|probe| probe.try_share());
        shared.inspect(|_| fate.use_it()).is_some()
    })
}

fn unlink(table: &Table<Probe>) -> Option<Anchor<Probe>> {
    let guard = pin();
    let probe = table.find(0, &guard, |_| true)?;
    table.edit(only_writer(), |_| 0).remove(0, probe)
}

#[test]
fn a_reader_takes_a_reference_while_the_anchor_lets_go() {
    for spread in [false, true] {
        model(move || {
            let (probe, fate) = Probe::new(0);
            let table = table_of(probe, spread);
            let user = spawn_user(&table, &fate);
            drop(unlink(&table));
            user.join().unwrap();
            reclaim();
            assert_eq!(fate.counts(), (1, 1));
        });
    }
}

#[test]
fn a_count_spreads_while_it_is_being_folded() {
    model(|| {
        let (probe, fate) = Probe::new(0);
        let anchor = Anchor::new(probe);
        let user = thread::spawn({
            let (first, fate) = (anchor.clone(), Arc::clone(&fate));
            move || {
                first.peek().spread();
                let second = first.clone();
                drop(first);
                fate.use_it();
                drop(second);
            }
        });
        drop(anchor);
        user.join().unwrap();
        assert_eq!(fate.counts().0, 1);
    });
}

#[test]
fn a_reference_is_taken_in_one_thread_s_cell_and_dropped_in_another_s() {
    model(|| {
        let (probe, fate) = Probe::new(0);
        let anchor = Anchor::new(probe);
        anchor.peek().spread();
        let shared = anchor.clone();
        let user = thread::spawn(move || shared.fate.use_it());
        drop(anchor);
        user.join().unwrap();
        assert_eq!(fate.counts().0, 1);
    });
}

#[test]
fn a_reader_revives_a_count_that_two_others_are_dropping() {
    model(|| {
        let (probe, fate) = Probe::new(0);
        let shared = Shared::new(probe);
        let cell = Arc::new(Swap::new(Some(shared.clone())));
        let reader = thread::spawn({
            let cell = Arc::clone(&cell);
            move || {
                let shared = cell.load(&pin()).and_then(|probe| probe.try_share());
                shared.inspect(|probe| probe.fate.use_it());
            }
        });
        let holder = thread::spawn(move || drop(shared));
        cell.replace(None);
        reader.join().unwrap();
        holder.join().unwrap();
        assert_eq!(fate.counts().0, 1);
    });
}

#[test]
fn only_an_unused_object_is_killed() {
    for spread in [false, true] {
        model(move || {
            let (probe, fate) = Probe::new(0);
            let table = table_of(probe, spread);
            let user = spawn_user(&table, &fate);
            let is_killed = table.find(0, &pin(), |_| true).unwrap().try_kill();
            if is_killed {
                drop(unlink(&table));
                assert_eq!(fate.counts().0, 1, "it had another user");
            }
            assert!(user.join().unwrap() || is_killed);
            drop(unlink(&table));
            assert_eq!(fate.counts().0, 1);
        });
    }
}

#[test]
fn nobody_is_inside_a_gate_that_is_closed_and_drained() {
    model(|| {
        let (gate, inside) = (Arc::new(Gate::new()), std::rc::Rc::new(UnsafeCell::new(())));
        let visitor = thread::spawn({
            let (gate, inside) = (Arc::clone(&gate), inside.clone());
            move || gate.enter(Length::Long).map(|_pass| inside.with(|_| ()))
        });
        gate.close();
        gate.drain();
        inside.with_mut(|_| ());
        assert!(gate.enter(Length::Long).is_none());
        visitor.join().unwrap();
    });
}

#[test]
fn a_writer_count_is_never_shut_on_somebody_inside() {
    model(|| {
        let (writers, inside) =
            (Arc::new(WriterCount::new(false)), std::rc::Rc::new(UnsafeCell::new(())));
        let visitor = thread::spawn({
            let (writers, inside) = (Arc::clone(&writers), inside.clone());
            move || writers.enter().map(|_stay| inside.with(|_| ())).is_some()
        });
        let is_shut = writers.shut();
        if is_shut {
            inside.with_mut(|_| ());
        }
        assert!(visitor.join().unwrap() || is_shut, "both were refused");
        assert_eq!(writers.enter().is_none(), is_shut);
    });
}

#[test]
fn a_weak_reference_keeps_the_memory_and_not_the_object() {
    model(|| {
        let (probe, fate) = Probe::new(0);
        let shared = Shared::new(probe);
        let reader = thread::spawn({
            let weak = shared.held().downgrade();
            move || {
                weak.upgrade().inspect(|probe| probe.fate.use_it());
                let guard = pin();
                let seen = weak.peek(&guard);
                drop(weak);
                seen.inspect(|probe| probe.fate.look());
            }
        });
        drop(shared);
        reclaim();
        reader.join().unwrap();
        reclaim();
        assert_eq!(fate.counts(), (1, 1));
    });
}

#[test]
fn an_arc_s_value_is_dropped_once_and_after_its_other_owner_has_used_it() {
    type Leave = fn(sync::Arc<Probe>);
    let ways: [Leave; 3] = [
        drop,
        |arc| _ = arc.with_last(|_| ()),
        |mut arc| arc.get_mut().into_iter().for_each(|probe| *probe = Probe::new(1).0),
    ];
    for leave in ways {
        model(move || {
            let (probe, fate) = Probe::new(0);
            let arc = sync::Arc::uninit().fill(probe);
            let other = arc.clone();
            let owner = thread::spawn(move || leave(other));
            arc.fate.look();
            drop(arc);
            owner.join().unwrap();
            assert_eq!(fate.counts().1, 1);
        });
    }
}
