//! The client's two locks. Neither is poisoned by a panic.
//!
//! They are built on `std`'s, because `parking_lot`'s table of sleeping threads is not safe in the child
//! of a fork.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::{self, Condvar, MutexGuard, PoisonError};
use std::time::Duration;

/// For data that is held only briefly.
#[derive(Default)]
pub struct Mutex<T>(sync::Mutex<T>);

impl<T> Mutex<T> {
    pub fn new(value: T) -> Mutex<T> {
        Mutex(sync::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// For data that is held during calls to the server, which may never answer. So a waiter can give up. And
/// waiters get the lock in the order in which they came, or one busy thread could keep it for ever.
#[derive(Default)]
pub struct FairMutex<T> {
    queue: Mutex<Queue>,
    moved_on: Condvar,
    /// Only the first in the queue locks it, so it is never contended.
    value: Mutex<T>,
}

#[derive(Default)]
struct Queue {
    /// The holder's ticket, and then the waiters'.
    tickets: VecDeque<u64>,
    last: u64,
}

pub struct FairGuard<'a, T> {
    value: MutexGuard<'a, T>,
    _ticket: Ticket<'a, T>,
}

/// A place in the queue, which is given up on drop.
struct Ticket<'a, T> {
    mutex: &'a FairMutex<T>,
    number: u64,
}

impl<T> FairMutex<T> {
    pub fn new(value: T) -> FairMutex<T> {
        FairMutex { queue: Mutex::default(), moved_on: Condvar::new(), value: Mutex::new(value) }
    }

    /// Waits for the lock. After each `interval` it calls `check`, and gives up if that fails.
    pub fn lock_checking<E>(
        &self,
        interval: Duration,
        check: impl Fn() -> Result<(), E>,
    ) -> Result<FairGuard<'_, T>, E> {
        let ticket = self.join(&mut self.queue.lock());
        loop {
            let is_behind = |queue: &mut Queue| queue.tickets.front() != Some(&ticket.number);
            let waited = self.moved_on.wait_timeout_while(self.queue.lock(), interval, is_behind);
            if !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out() {
                return Ok(FairGuard { value: self.value.lock(), _ticket: ticket });
            }
            check()?;
        }
    }

    pub fn try_lock(&self) -> Option<FairGuard<'_, T>> {
        let mut queue = self.queue.lock();
        let ticket = queue.tickets.is_empty().then(|| self.join(&mut queue))?;
        drop(queue);
        Some(FairGuard { value: self.value.lock(), _ticket: ticket })
    }

    fn join(&self, queue: &mut Queue) -> Ticket<'_, T> {
        queue.last += 1;
        queue.tickets.push_back(queue.last);
        Ticket { mutex: self, number: queue.last }
    }
}

impl<T> Drop for Ticket<'_, T> {
    fn drop(&mut self) {
        let mut queue = self.mutex.queue.lock();
        queue.tickets.retain(|&number| number != self.number);
        // Notifying is a system call, even if nobody waits.
        if !queue.tickets.is_empty() {
            self.mutex.moved_on.notify_all();
        }
    }
}

impl<T> Deref for FairGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for FairGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}
