//! A reader-writer lock that may be held across I/O. Like a [`LongMutex`], it is a long critical section.
//!
//! A writer first takes its turn among the writers, which keeps the value as it is but lets readers in. So
//! an [upgradable](RwLock::upgradable_read) guard can study the value for as long as it likes, and shut
//! readers out only while it changes the value.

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

pub(crate) struct RwLockUpgradableGuard<'a, T> {
    lock: &'a RwLock<T>,
    /// `None` only while it is upgraded.
    value: Option<sync::RwLockReadGuard<'a, T>>,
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

    /// `None` if a writer holds the lock or is waiting for it.
    pub(crate) fn try_read(&self) -> Option<RwLockReadGuard<'_, T>> {
        let section = Critical::enter(Length::Long);
        Some(RwLockReadGuard { value: self.value.try_read().ok()?, _section: section })
    }

    pub(crate) fn upgradable_read(&self) -> RwLockUpgradableGuard<'_, T> {
        let turn = self.writers.lock();
        let value = self.value.read().unwrap_or_else(PoisonError::into_inner);
        RwLockUpgradableGuard { lock: self, value: Some(value), _turn: turn }
    }
}

impl<T> RwLockUpgradableGuard<'_, T> {
    /// Runs `change` with readers shut out. No other writer can come in between, since this one has the turn.
    pub(crate) fn with_upgraded<R>(&mut self, change: impl FnOnce(&mut T) -> R) -> R {
        self.value = None;
        let mut value = self.lock.value.write().unwrap_or_else(PoisonError::into_inner);
        let result = change(&mut value);
        self.value = Some(sync::RwLockWriteGuard::downgrade(value));
        result
    }
}

impl<T> Deref for RwLockUpgradableGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("no change has panicked")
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
