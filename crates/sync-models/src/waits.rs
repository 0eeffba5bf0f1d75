//! No wake-up is lost, and a sleeping lock has one holder. loom reports a thread that sleeps for ever.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicBool;
use loom::thread;

use crate::probe::model;
use crate::sync::{
    Gate, Interrupted, Length, Mutex, RawMutex, Signal, WaitQueue, Wakers, block_on, unpark_all,
};

/// Takes the lock unless `gate` is closed first, and writes what it guards.
fn write_under(
    lock: &RawMutex,
    data: &UnsafeCell<()>,
    gate: Option<&Gate>,
) -> Result<(), Interrupted> {
    if !lock.try_lock() {
        lock.lock_contended(gate.map(Gate::interrupt))?;
    }
    data.with_mut(|_| ());
    unlock(lock);
    Ok(())
}

#[allow(unsafe_code)]
fn unlock(lock: &RawMutex) {
    // SAFETY: each caller has just taken it.
    unsafe { lock.unlock() };
}

#[test]
fn each_thread_gets_the_lock_in_turn() {
    model(|| {
        let both = Rc::new((RawMutex::new(), UnsafeCell::new(())));
        let other = thread::spawn({
            let both = Rc::clone(&both);
            move || write_under(&both.0, &both.1, None)
        });
        // Twice, so that the other can lose the race after it is woken, and be handed the lock.
        (0..2).for_each(|_| write_under(&both.0, &both.1, None).unwrap());
        other.join().unwrap().unwrap();
    });
}

#[test]
fn closing_a_gate_interrupts_a_wait_for_a_lock_that_is_never_released() {
    model(|| {
        let all = Rc::new((RawMutex::new(), UnsafeCell::new(()), Gate::new()));
        assert!(all.0.try_lock());
        let waiter = thread::spawn({
            let all = Rc::clone(&all);
            move || {
                let pass = all.2.enter(Length::Long);
                pass.map(|_pass| write_under(&all.0, &all.1, Some(&all.2)))
            }
        });
        all.2.close();
        all.2.drain();
        assert_ne!(waiter.join().unwrap(), Some(Ok(())));
    });
}

#[test]
fn a_wait_queue_wakes_a_thread_that_saw_the_old_state() {
    model(|| {
        let all = Arc::new((Mutex::new(false), WaitQueue::default(), Gate::new()));
        let waiter = thread::spawn({
            let all = Arc::clone(&all);
            move || loop {
                let is_ready = all.0.lock();
                if *is_ready {
                    break;
                }
                all.1.wait(is_ready, all.2.interrupt()).unwrap();
            }
        });
        let mut is_ready = all.0.lock();
        *is_ready = true;
        all.1.wake_all();
        drop(is_ready);
        waiter.join().unwrap();
    });
}

#[test]
fn a_parked_thread_is_woken_by_a_change_that_it_has_not_seen() {
    model(|| {
        let state = Arc::new(Mutex::new((false, Wakers::default())));
        let waiter = thread::spawn({
            let state = Arc::clone(&state);
            move || {
                block_on(None, |waker| match &mut *state.lock() {
                    (true, _) => Poll::Ready(()),
                    (false, wakers) => {
                        drop(wakers.add(waker));
                        Poll::Pending
                    }
                })
            }
        });
        let mut locked = state.lock();
        locked.0 = true;
        let woken = locked.1.take();
        drop((locked, woken));
        assert_eq!(waiter.join().unwrap(), Ok(Some(())));
    });
}

#[test]
fn a_parked_thread_sees_what_came_before_all_were_unparked() {
    model(|| {
        let is_aborted = Arc::new(AtomicBool::new(false));
        let waiter = thread::spawn({
            let is_aborted = Arc::clone(&is_aborted);
            move || {
                block_on(None, |_| {
                    if is_aborted.load(Relaxed) { Poll::Ready(()) } else { Poll::Pending }
                })
            }
        });
        is_aborted.store(true, Relaxed);
        unpark_all();
        assert_eq!(waiter.join().unwrap(), Ok(Some(())));
    });
}

#[test]
fn a_signal_ends_a_wait_whether_it_comes_before_or_after() {
    model(|| {
        let signal = Arc::new(Signal::new());
        let waiter = thread::spawn({
            let signal = Arc::clone(&signal);
            move || Signal::listen(&signal, || block_on(None, |_| Poll::<()>::Pending))
        });
        signal.send();
        assert_eq!(waiter.join().unwrap(), Err(Interrupted));
        assert!(!signal.take());
    });
}
