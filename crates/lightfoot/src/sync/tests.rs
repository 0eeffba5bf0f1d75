//! Safe code that misuses this module gets a panic or an abort, and never freed memory.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, mpsc};
use std::thread;

use super::wait::{Interrupt, Interrupted};
use super::*;

#[derive(Default)]
struct Fate {
    has_ended: AtomicBool,
    is_freed: AtomicBool,
}

struct Probe(Arc<Fate>);

impl Object for Probe {
    fn last_user_gone(&self, _: &mut Last) {
        self.0.has_ended.store(true, SeqCst);
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        self.0.is_freed.store(true, SeqCst);
    }
}

fn probe() -> (Shared<Probe>, Arc<Fate>) {
    let fate = Arc::<Fate>::default();
    (Shared::new(Probe(Arc::clone(&fate))), fate)
}

#[test]
fn a_read_section_lasts_until_its_last_guard_in_whichever_order_they_are_dropped() {
    let ((shared, fate), outer, inner) = (probe(), pin(), pin());
    let seen = shared.peek_in(&inner);
    drop(outer);
    thread::spawn(move || drop(shared)).join().unwrap();
    reclaim();
    assert!(fate.has_ended.load(SeqCst) && !seen.get().0.is_freed.load(SeqCst));
    drop(inner);
    // Other tests' read sections may hold it up for a moment.
    while !fate.is_freed.load(SeqCst) {
        reclaim();
    }
}

/// Runs `late` on a thread that has already given its record back.
fn as_a_thread_ends(late: impl FnOnce() + Send + 'static) {
    struct AtExit(Option<Box<dyn FnOnce()>>);

    impl Drop for AtExit {
        fn drop(&mut self) {
            self.0.take().unwrap()();
        }
    }

    thread_local!(static LATE: std::cell::Cell<Option<AtExit>> = const { std::cell::Cell::new(None) });
    let run = || {
        // Thread-locals are destroyed in the reverse order of their first use.
        LATE.set(Some(AtExit(Some(Box::new(late)))));
        drop(pin());
    };
    thread::spawn(run).join().unwrap();
}

#[test]
fn an_object_does_not_end_inside_the_read_section_of_a_thread_that_is_ending() {
    let (send, receive) = mpsc::channel();
    as_a_thread_ends(move || {
        let ((shared, fate), guard) = (probe(), pin());
        drop(shared);
        let inside = fate.has_ended.load(SeqCst);
        drop(guard);
        send.send((inside, fate.has_ended.load(SeqCst))).unwrap();
    });
    assert_eq!(receive.recv(), Ok((false, true)));
}

#[test]
fn a_thread_that_is_ending_gives_back_each_record_that_it_borrows() {
    let (send, receive) = mpsc::channel();
    as_a_thread_ends(move || {
        let (lock, has_one) = (Mutex::new(()), || threads::ThreadRecord::own().is_some());
        let (guard, locked) = (pin(), lock.lock());
        drop(guard);
        let while_locked = has_one();
        drop(locked);
        let after_unlocking = has_one();
        drop((probe(), thread_index(), pin()));
        send.send([while_locked, after_unlocking, has_one()]).unwrap();
    });
    assert_eq!(receive.recv(), Ok([true, false, false]));
}

#[test]
#[should_panic(expected = "a lock that is not its own")]
fn a_table_refuses_the_guard_of_another_lock() {
    let (table, own, other) = (Table::<Probe>::new(), Mutex::new(()), Mutex::new(()));
    table.edit(own.lock().proof(), |_| 0).insert(0, probe().0.into());
    table.edit(other.lock().proof(), |_| 0).insert(0, probe().0.into());
}

#[test]
#[should_panic(expected = "twice at once")]
fn a_table_refuses_a_second_editor() {
    let (table, lock) = (Table::<Probe>::new(), Mutex::new(()));
    let guard = lock.lock();
    let _editors = [(); 2].map(|()| table.edit(guard.proof(), |_| 0));
}

struct Owner(Edge<Probe>);

impl Object for Owner {
    fn last_user_gone(&self, last: &mut Last) {
        last.cut(&self.0);
    }
}

#[test]
#[should_panic(expected = "contains")]
fn an_edge_cannot_be_followed_on_the_word_of_another_object() {
    let [one, other] = [(); 2].map(|()| Shared::new(Owner(Edge::new(probe().0))));
    one.peek().get().0.peek(other.peek());
}

#[test]
fn an_interrupt_ends_the_waits_that_name_it_and_no_others() {
    let (lock, raised, other) = (LongMutex::new(()), Interrupt::new(true), Interrupt::new(true));
    let (held, started) = (lock.lock(), AtomicUsize::new(0));
    thread::scope(|scope| {
        let (lock, started) = (&lock, &started);
        let [first, second] = [&raised, &other].map(|interrupt| {
            scope.spawn(move || {
                started.fetch_add(1, SeqCst);
                lock.lock_interruptible(interrupt).map(drop)
            })
        });
        while started.load(SeqCst) < 2 {
            thread::yield_now();
        }
        raised.raise();
        raised.wake_waiters(super::wait::Wakeup::Interrupted);
        assert_eq!(first.join().unwrap(), Err(Interrupted));
        drop(held);
        assert_eq!(second.join().unwrap(), Ok(()));
    });
}

#[test]
fn a_mutex_is_handed_to_a_waiter_that_a_busy_thread_would_starve() {
    let (lock, is_done) = (Mutex::new(0), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                let _held = lock.lock();
                thread::sleep(std::time::Duration::from_micros(200));
            }
        });
        (0..20).for_each(|_| *lock.lock() += 1);
        is_done.store(true, SeqCst);
    });
    assert_eq!(*lock.lock(), 20);
}
