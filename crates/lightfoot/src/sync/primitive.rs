//! The atomics, locks and statics that `sync` is built on: the real ones, or loom's.

use std::ops::Deref;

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

#[cfg(not(loom))]
mod real {
    pub(crate) use std::sync::atomic::{
        AtomicBool, AtomicPtr, AtomicU16, AtomicU32, AtomicU64, fence,
    };
    pub(crate) use std::thread_local;

    pub(crate) use parking_lot::Mutex;

    pub(crate) use crate::sync::spin_lock::SpinLock;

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
        AtomicBool, AtomicPtr, AtomicU16, AtomicU32, AtomicU64, fence,
    };
    pub(crate) use loom::thread::yield_now as pause;
    pub(crate) use loom::thread_local;

    pub(crate) type SpinLock<T> = Mutex<T>;

    /// loom's mutex with the methods of `parking_lot`'s.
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
