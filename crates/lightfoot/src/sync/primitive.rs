//! The atomics, locks and statics that `sync` is built on: the real ones, or loom's.

use std::ops::Deref;
use std::sync::PoisonError;
use std::time::Instant;

#[cfg(not(loom))]
pub(crate) use real::*;

#[cfg(loom)]
pub(crate) use model::*;

/// A value alone in its cache line, and in the neighbour that processors fetch along with it.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Padded<T>(pub(crate) T);

impl<T> Deref for Padded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// A value alone in its cache line, where there are too many for [`Padded`].
#[repr(align(64))]
pub(crate) struct Line<T>(pub(crate) T);

impl<T> Deref for Line<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// One value, sent to a thread that sleeps until it comes.
pub(super) struct OneShot<T>(SystemMutex<Option<T>>, Condvar);

impl<T> OneShot<T> {
    pub(super) fn new() -> OneShot<T> {
        OneShot(SystemMutex::new(None), Condvar::new())
    }

    pub(super) fn send(&self, value: T) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(value);
        self.1.notify_one();
    }

    /// `None` if `deadline` comes first.
    pub(super) fn receive(&self, deadline: Option<Instant>) -> Option<T> {
        let mut sent = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        while sent.is_none() {
            sent = match deadline {
                None => self.1.wait(sent).unwrap_or_else(PoisonError::into_inner),
                Some(deadline) => {
                    let left = deadline.checked_duration_since(Instant::now())?;
                    self.1.wait_timeout(sent, left).unwrap_or_else(PoisonError::into_inner).0
                }
            };
        }
        sent.take()
    }
}

#[cfg(not(loom))]
mod real {
    pub(crate) use std::sync::atomic::{
        AtomicBool, AtomicPtr, AtomicU8, AtomicU16, AtomicU32, AtomicU64, fence,
    };
    pub(super) use std::sync::{Condvar, Mutex as SystemMutex};
    pub(crate) use std::thread_local;

    /// Declares a static, or an array of them, that loom makes anew for each execution.
    macro_rules! global {
        ($(#[$doc:meta])* $name:ident: [$type:ty; $len:expr] = $value:expr) => {
            $(#[$doc])* static $name: [$type; $len] = [const { $value }; $len];
        };
        ($(#[$doc:meta])* $name:ident: $type:ty = $value:expr) => {
            $(#[$doc])* static $name: $type = $value;
        };
    }
    pub(crate) use global;

    pub(crate) fn pause() {
        std::thread::sleep(std::time::Duration::from_micros(50));
    }
}

#[cfg(loom)]
mod model {
    pub(crate) use loom::sync::atomic::{
        AtomicBool, AtomicPtr, AtomicU8, AtomicU16, AtomicU32, AtomicU64, fence,
    };
    pub(super) use loom::sync::{Condvar, Mutex as SystemMutex};
    pub(crate) use loom::thread::yield_now as pause;
    pub(crate) use loom::thread_local;

    pub(crate) type SpinLock<T> = Mutex<T>;

    /// loom's mutex with the methods of the library's own, which a separate model checks.
    pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub(crate) fn new(value: T) -> Self {
            Mutex(loom::sync::Mutex::new(value))
        }

        pub(crate) fn lock(&self) -> loom::sync::MutexGuard<'_, T> {
            self.0.lock().unwrap()
        }

        pub(crate) fn try_lock(&self) -> Option<loom::sync::MutexGuard<'_, T>> {
            self.0.try_lock().ok()
        }
    }

    macro_rules! global {
        ($(#[$doc:meta])* $name:ident: [$type:ty; $len:expr] = $value:expr) => {
            loom::lazy_static! { static ref $name: [$type; $len] = std::array::from_fn(|_| $value); }
        };
        ($(#[$doc:meta])* $name:ident: $type:ty = $value:expr) => {
            loom::lazy_static! { static ref $name: $type = $value; }
        };
    }
    pub(crate) use global;
}
