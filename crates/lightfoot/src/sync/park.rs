//! Blocking on things that notify a [`Waker`], such as pipes, file locks and watchers.
//!
//! Each of those is written once, for a waker. A thread that blocks passes one that ends its sleep in the
//! [wait queue](super::wait). It holds no lock and is inside no gate meanwhile, so it delays neither a
//! fork nor an unmount.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use std::task::{Poll, Wake, Waker};
use std::time::{Duration, Instant};

use super::Signal;
use super::primitive::{AtomicBool, AtomicU64, global, thread_local};
use super::wait::{Interrupt, Interrupted, Wait, Wakeup, find_sleep, wake_all};

global! {
    /// Never raised. Every parked thread names it, which lets signals end its wait, and lets [`unpark_all`]
    /// find it.
    PARKED: Interrupt = Interrupt::new(true)
}
global! {
    /// How often [`unpark_all`] has run.
    ROUNDS: AtomicU64 = AtomicU64::new(0)
}

/// A thread's waker. The flag says that it was woken since it last polled.
struct Parker(AtomicBool);

impl Wake for Parker {
    fn wake(self: Arc<Parker>) {
        if !self.0.swap(true, AcqRel) {
            wake_all(&*self);
        }
    }
}

thread_local! {
    /// A thread uses the same waker each time, so that a list of [`Wakers`] has it at most once.
    #[allow(clippy::missing_const_for_thread_local, reason = "loom's macro has no `const`")]
    static SPARE: Cell<Option<Arc<Parker>>> = Cell::new(None);
}

/// Calls `poll` until it is ready, sleeping in between until its waker is woken. `None` if `deadline` comes
/// first. It fails if the thread's [signal](super::Signal) is pending when it would sleep.
pub(crate) fn block_on<T>(
    deadline: Option<Instant>,
    mut poll: impl FnMut(&Waker) -> Poll<T>,
) -> Result<Option<T>, Interrupted> {
    // Take it out, in case `poll` blocks too.
    let parker = SPARE.try_with(Cell::take).ok().flatten();
    let parker = parker.unwrap_or_else(|| Arc::new(Parker(AtomicBool::new(false))));
    let waker = Waker::from(Arc::clone(&parker));
    let result = loop {
        parker.0.swap(false, AcqRel);
        let round = ROUNDS.load(Acquire);
        if let Poll::Ready(value) = poll(&waker) {
            break Ok(Some(value));
        }
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            break Ok(None);
        }
        let wait = Wait { object: &*parker, interrupt: Some(&PARKED), is_starving: false };
        let must_wait = || !parker.0.load(Acquire) && ROUNDS.load(Acquire) == round;
        if wait.sleep_until(deadline, (), must_wait) == Wakeup::Interrupted {
            break Err(Interrupted);
        }
    };
    let _ = SPARE.try_with(|spare| spare.set(Some(parker)));
    result
}

/// Makes every thread in [`block_on`] poll again. A forced unmount calls this, since nothing records which
/// mounts a thread is waiting on.
pub(crate) fn unpark_all() {
    ROUNDS.fetch_add(1, Release);
    PARKED.wake_waiters(Wakeup::Retry);
}

impl Signal {
    /// The number of the sleep, if a listener is asleep in [`block_on`] and has not been woken.
    pub(crate) fn parked(&self) -> Option<u64> {
        find_sleep(self, &PARKED)
    }
}

/// The wakers of those who wait for some data to change. Keep it under the data's lock.
#[derive(Default)]
pub(crate) struct Wakers {
    all: BTreeMap<[usize; 2], Waker>,
    last_cleared: Option<Instant>,
}

/// Nothing says when a waiter has given up, so a list that is this long is cleared by waking all. Those who
/// still wait come back. It happens at most once in [`CLEAR_EVERY`], or they would keep waking each other.
const LONG_LIST: usize = 64;
const CLEAR_EVERY: Duration = Duration::from_secs(1);

impl Wakers {
    /// Does nothing if the same waker is there already.
    pub(crate) fn add(&mut self, waker: &Waker) -> Woken {
        let is_due = |last: Instant| last.elapsed() >= CLEAR_EVERY;
        let mut woken = Woken::default();
        if self.all.len() >= LONG_LIST && self.last_cleared.is_none_or(is_due) {
            (woken, self.last_cleared) = (self.take(), Some(Instant::now()));
        }
        // The key is that of the clone, whose address cannot be reused while it is here.
        let waker = waker.clone();
        self.all
            .entry([waker.data().addr(), std::ptr::from_ref(waker.vtable()).addr()])
            .or_insert(waker);
        woken
    }

    /// As [`Wakers::add`], for a step that may have no waker.
    #[inline(always)]
    pub(crate) fn add_if(&mut self, waker: Option<&Waker>) -> Woken {
        waker.map_or_else(Woken::default, |waker| self.add(waker))
    }

    /// Takes the wakers out, to be woken after unlocking. A waker may be a user's code.
    #[inline(always)]
    pub(crate) fn take(&mut self) -> Woken {
        Woken((!self.all.is_empty()).then(|| std::mem::take(&mut self.all).into_values().collect()))
    }
}

/// Wakes its wakers when it is dropped. Declare it before the lock's guard, so that it is dropped after.
#[derive(Default)]
#[must_use = "dropping it at once wakes while the lock is held"]
pub(crate) struct Woken(Option<Vec<Waker>>);

impl Woken {
    pub(crate) fn push(&mut self, waker: Waker) {
        self.0.get_or_insert_default().push(waker);
    }

    #[inline(always)]
    pub(crate) fn append(&mut self, mut other: Woken) {
        if let Some(wakers) = other.0.take() {
            self.0.get_or_insert_default().extend(wakers);
        }
    }
}

impl Drop for Woken {
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        fn wake(wakers: Vec<Waker>) {
            wakers.into_iter().for_each(Waker::wake);
        }
        if let Some(wakers) = self.0.take() {
            wake(wakers);
        }
    }
}

/// Makes each of loom's lazy statics.
#[cfg(loom)]
pub(super) fn touch() {
    let _ = (PARKED.is_raised(), ROUNDS.load(Acquire));
}
