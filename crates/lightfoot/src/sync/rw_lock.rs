//! A reader-writer lock that may be held across I/O. Like a [`LongMutex`], it is a long critical section.
//!
//! It wraps `std`'s lock, and ignores poisoning. A writer first takes a [`LongMutex`], whose guard is also
//! the writer's critical section.

use std::ops::{Deref, DerefMut};
use std::sync::{self, PoisonError};

use super::critical::{Critical, Length};
use super::lock::{LongMutex, LongMutexGuard};

#[derive(Default)]
pub(crate) struct RwLock<T> {
    writers: LongMutex<()>,
    value: sync::RwLock<T>,
}

pub(crate) struct RwLockReadGuard<'a, T> {
    value: sync::RwLockReadGuard<'a, T>,
    _section: Critical,
}

pub(crate) struct RwLockWriteGuard<'a, T> {
    value: sync::RwLockWriteGuard<'a, T>,
    _turn: LongMutexGuard<'a, ()>,
}

impl<T> RwLock<T> {
    pub(crate) fn new(value: T) -> RwLock<T> {
        RwLock { writers: LongMutex::new(()), value: sync::RwLock::new(value) }
    }

    #[inline]
    pub(crate) fn read(&self) -> RwLockReadGuard<'_, T> {
        let section = Critical::enter(Length::Long);
        let value = self.value.read().unwrap_or_else(PoisonError::into_inner);
        RwLockReadGuard { value, _section: section }
    }

    pub(crate) fn write(&self) -> RwLockWriteGuard<'_, T> {
        let turn = self.writers.lock();
        let value = self.value.write().unwrap_or_else(PoisonError::into_inner);
        RwLockWriteGuard { value, _turn: turn }
    }
}

impl<T> Deref for RwLockReadGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> Deref for RwLockWriteGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for RwLockWriteGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}
