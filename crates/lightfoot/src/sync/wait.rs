//! The wait queue: the one place where the library's threads sleep until another thread wakes them.
//!
//! As with a futex, a thread waits on an *address*, and the sleepers are kept in one table for the
//! whole process. So a thing that can be waited for needs no room for a queue, and a lock takes a byte.
//! A wait may name an [`Interrupt`], which ends it early. Such a wait can also be ended by its thread's
//! [`Signal`].

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Instant;

use super::primitive::{AtomicBool, Line, OneShot, global};
use super::{Signal, SpinLock};

const BUCKETS: usize = if cfg!(loom) { 1 } else { 64 };

global!(TABLE: [Line<SpinLock<VecDeque<Sleeper>>>; BUCKETS] = Line(SpinLock::new(VecDeque::new())));

/// A sleeping thread's place in the queue.
struct Sleeper {
    address: usize,
    /// The address of its [`Interrupt`], if it has one.
    interrupt: Option<usize>,
    /// Likewise, of the [`Signal`] that it listens to.
    signal: Option<usize>,
    /// How many sleeps of that signal's listeners came before this one.
    number: u64,
    is_starving: bool,
    wakeup: Arc<OneShot<Wakeup>>,
}

/// Why a wait has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wakeup {
    /// The thread should look again at what it is waiting for.
    Retry,
    /// The waker has passed its lock on to this thread.
    HandedOver,
    Interrupted,
}

/// The error of a wait whose [`Interrupt`] was raised, or that has taken a [`Signal`].
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Interrupted;

/// A flag that ends the waits which name it, both present and future.
pub(crate) struct Interrupt {
    is_raised: AtomicBool,
    /// Whether a signal ends those waits too. It does not where they are always short.
    admits_signals: bool,
}

fn address_of<T>(object: &T) -> usize {
    std::ptr::from_ref(object).addr()
}

fn bucket(address: usize) -> &'static SpinLock<VecDeque<Sleeper>> {
    &TABLE[((address as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % BUCKETS]
}

/// One thread's wait on the address of `object`.
pub(super) struct Wait<'a, T> {
    pub(super) object: &'a T,
    pub(super) interrupt: Option<&'a Interrupt>,
    /// The thread has waited long already, so it goes to the front of the queue.
    pub(super) is_starving: bool,
}

impl<T> Wait<'_, T> {
    /// Sleeps if `must_wait` says so. That runs with the queue locked, so no wake-up can fall between
    /// the test and the sleep. `held` is dropped once the thread is in the queue.
    pub(super) fn sleep<H>(self, held: H, must_wait: impl FnOnce() -> bool) -> Wakeup {
        self.sleep_until(None, held, must_wait)
    }

    /// As [`Wait::sleep`], but ends with [`Wakeup::Retry`] at `deadline`.
    pub(super) fn sleep_until<H>(
        self,
        deadline: Option<Instant>,
        held: H,
        must_wait: impl FnOnce() -> bool,
    ) -> Wakeup {
        let (address, wakeup) = (address_of(self.object), Arc::new(OneShot::new()));
        let signal =
            self.interrupt.filter(|own| own.admits_signals).and_then(|_| Signal::current());
        let mut queue = bucket(address).lock();
        let early = match self.interrupt {
            Some(interrupt) if interrupt.is_raised() => Some(Wakeup::Interrupted),
            _ if !must_wait() => Some(Wakeup::Retry),
            _ => signal.as_deref().is_some_and(Signal::take).then_some(Wakeup::Interrupted),
        };
        if early.is_none() {
            let (interrupt, is_starving) = (self.interrupt.map(address_of), self.is_starving);
            let number = signal.as_deref().map_or(0, Signal::count_sleep);
            let (signal, wakeup) = (signal.as_deref().map(address_of), Arc::clone(&wakeup));
            let sleeper = Sleeper { address, interrupt, signal, number, is_starving, wakeup };
            if is_starving { queue.push_front(sleeper) } else { queue.push_back(sleeper) }
        }
        // In this order, since unlocking `held` may itself need the queue.
        drop(queue);
        drop(held);
        early.or_else(|| wakeup.receive(deadline)).unwrap_or_else(|| {
            // Wake this thread, unless another has just done so. Either way it is sent one reason.
            wake_matching(bucket(address), Wakeup::Retry, |sleeper| {
                Arc::ptr_eq(&sleeper.wakeup, &wakeup)
            });
            wakeup.receive(None).expect("it has no deadline")
        })
    }
}

/// Who is waiting on an address, as [`wake_one`] finds them.
pub(super) struct Waiting {
    pub(super) first_is_starving: bool,
    pub(super) are_more: bool,
}

/// Wakes the first thread that waits on `object`, with the reason that `decide` gives. That runs with
/// the queue locked, even if nobody waits.
pub(super) fn wake_one<T>(object: &T, decide: impl FnOnce(Waiting) -> Wakeup) {
    let address = address_of(object);
    let mut queue = bucket(address).lock();
    let first = queue.iter().position(|sleeper| sleeper.address == address);
    let first = first.and_then(|position| queue.remove(position));
    let reason = decide(Waiting {
        first_is_starving: first.as_ref().is_some_and(|first| first.is_starving),
        are_more: queue.iter().any(|sleeper| sleeper.address == address),
    });
    drop(queue);
    first.inspect(|first| first.wakeup.send(reason));
}

/// Wakes every thread that waits on `object`.
#[cold]
pub(super) fn wake_all<T>(object: &T) {
    let address = address_of(object);
    wake_matching(bucket(address), Wakeup::Retry, |sleeper| sleeper.address == address);
}

/// Makes the threads that listen to `signal` try again, so that one of them takes it.
pub(super) fn wake_listeners(signal: &Signal) {
    let own = Some(address_of(signal));
    TABLE
        .iter()
        .for_each(|bucket| wake_matching(bucket, Wakeup::Retry, |sleeper| sleeper.signal == own));
}

/// The number of a sleep that names `interrupt`, of a thread that listens to `signal`.
pub(super) fn find_sleep(signal: &Signal, interrupt: &Interrupt) -> Option<u64> {
    let wanted = (Some(address_of(signal)), Some(address_of(interrupt)));
    let number = |sleeper: &Sleeper| {
        ((sleeper.signal, sleeper.interrupt) == wanted).then_some(sleeper.number)
    };
    TABLE.iter().find_map(|bucket| bucket.lock().iter().find_map(number))
}

fn wake_matching(
    bucket: &SpinLock<VecDeque<Sleeper>>,
    reason: Wakeup,
    matches: impl Fn(&Sleeper) -> bool,
) {
    let mut woken = Vec::new();
    bucket.lock().retain(|sleeper| {
        woken.extend(matches(sleeper).then(|| Arc::clone(&sleeper.wakeup)));
        !matches(sleeper)
    });
    // Waking is a system call, so it comes after the spin lock is released.
    woken.iter().for_each(|wakeup| wakeup.send(reason));
}

/// For the child of a fork, which has none of the threads that were asleep.
#[cfg(all(unix, not(loom), not(miri)))]
pub(super) fn forget_waiters() {
    TABLE.iter().for_each(|bucket| bucket.lock().clear());
}

impl Interrupt {
    #[cfg(not(loom))]
    pub(crate) const fn new(admits_signals: bool) -> Interrupt {
        Interrupt { is_raised: AtomicBool::new(false), admits_signals }
    }

    #[cfg(loom)]
    pub(crate) fn new(admits_signals: bool) -> Interrupt {
        Interrupt { is_raised: AtomicBool::new(false), admits_signals }
    }

    #[inline]
    pub(crate) fn is_raised(&self) -> bool {
        self.is_raised.load(Acquire)
    }

    /// Keeps new waits from starting. Call [`Interrupt::wake_waiters`] next, unless there can be none.
    pub(super) fn raise(&self) {
        self.is_raised.store(true, Release);
    }

    pub(super) fn wake_waiters(&self, reason: Wakeup) {
        let own = Some(address_of(self));
        for bucket in TABLE.iter() {
            wake_matching(bucket, reason, |sleeper| sleeper.interrupt == own);
        }
    }
}

/// Lets threads wait for a change to some data that a lock guards, as a condition variable does.
pub(crate) struct WaitQueue {
    /// Lets a waker skip the table if nobody waits. The data's lock orders it: a waiter sets it before
    /// unlocking.
    may_have_waiters: AtomicBool,
}

impl WaitQueue {
    /// Drops `guard`, the guard of the data's lock, and sleeps until [`WaitQueue::wake_all`] is next
    /// called.
    pub(crate) fn wait<G>(&self, guard: G, interrupt: &Interrupt) -> Result<(), Interrupted> {
        self.may_have_waiters.store(true, Relaxed);
        let wait = Wait { object: self, interrupt: Some(interrupt), is_starving: false };
        if wait.sleep(guard, || true) == Wakeup::Interrupted { Err(Interrupted) } else { Ok(()) }
    }

    /// To be called once the data has changed, with its lock still held.
    #[inline]
    pub(crate) fn wake_all(&self) {
        if self.may_have_waiters.load(Relaxed) {
            self.may_have_waiters.store(false, Relaxed);
            wake_all(self);
        }
    }
}

impl Default for WaitQueue {
    fn default() -> WaitQueue {
        WaitQueue { may_have_waiters: AtomicBool::new(false) }
    }
}

/// Makes each of loom's lazy statics.
#[cfg(loom)]
pub(super) fn touch() {
    let _ = TABLE.len();
}
