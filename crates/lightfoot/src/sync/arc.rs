//! An `Arc` with no weak references. Without them, a plain load tells an owner that it is the only one, so
//! it drops the value with no locked instruction, where `std`'s `Arc` takes two.

use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::primitive::AtomicU64;

pub(crate) struct Arc<T>(NonNull<Owned<T>>);

struct Owned<T> {
    /// Even leaked clones cannot make 64 bits overflow.
    owners: AtomicU64,
    value: T,
}

// SAFETY: owners share the value, and any of them may drop it.
unsafe impl<T: Send + Sync> Send for Arc<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Send + Sync> Sync for Arc<T> {}

/// The allocation for an [`Arc`]. Allocating first lets the value be built in place.
pub(crate) struct Uninit<T>(Box<MaybeUninit<Owned<T>>>);

impl<T> Uninit<T> {
    #[inline(always)]
    pub(crate) fn fill(self, value: T) -> Arc<T> {
        let owned = Box::write(self.0, Owned { owners: AtomicU64::new(1), value });
        Arc(NonNull::from(Box::leak(owned)))
    }
}

impl<T> Arc<T> {
    #[inline(always)]
    pub(crate) fn uninit() -> Uninit<T> {
        Uninit(Box::new_uninit())
    }

    #[inline]
    fn owned(&self) -> &Owned<T> {
        // SAFETY: `self` is an owner, which keeps the allocation alive.
        unsafe { self.0.as_ref() }
    }

    /// Acquire: whatever former owners did with the value comes before what this one does next.
    #[inline]
    fn is_sole(&self) -> bool {
        self.owned().owners.load(Acquire) == 1
    }

    /// Decrements the count, and returns whether this was the last owner. If it was not, another owner may
    /// free the memory at once, so only the count is borrowed during the decrement.
    #[inline]
    fn leave(&self) -> bool {
        // SAFETY: `self` keeps the allocation alive until the count is lowered.
        self.is_sole() || unsafe { &(*self.0.as_ptr()).owners }.fetch_sub(1, AcqRel) == 1
    }

    /// `None` if there is another owner.
    #[inline]
    pub(crate) fn get_mut(&mut self) -> Option<&mut T> {
        if !self.is_sole() {
            return None;
        }
        // SAFETY: this is the only owner, and it cannot be cloned while it is mutably borrowed.
        Some(unsafe { &mut self.0.as_mut().value })
    }

    /// Drops this reference. If it is the last, runs `finish` on the value before dropping the value.
    pub(crate) fn with_last<R>(self, finish: impl FnOnce(&mut T) -> R) -> Option<R> {
        let this = ManuallyDrop::new(self);
        // SAFETY: it came from a box, and has no other owner.
        this.leave().then(|| finish(&mut unsafe { Box::from_raw(this.0.as_ptr()) }.value))
    }
}

impl<T> Clone for Arc<T> {
    #[inline]
    fn clone(&self) -> Arc<T> {
        self.owned().owners.fetch_add(1, Relaxed);
        Arc(self.0)
    }
}

impl<T> Deref for Arc<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.owned().value
    }
}

impl<T> Drop for Arc<T> {
    #[inline]
    fn drop(&mut self) {
        if self.leave() {
            // SAFETY: it came from a box, and has no other owner.
            drop(unsafe { Box::from_raw(self.0.as_ptr()) });
        }
    }
}
