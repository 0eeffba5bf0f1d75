//! An `Arc` with no weak references. An only owner can then tell that it is one with a plain load, and
//! drops the value with no locked instruction, where `std`'s takes two.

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

/// The memory for a [`Arc`]. Getting it first lets the value be built in place.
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
        // SAFETY: it has an owner.
        unsafe { self.0.as_ref() }
    }

    /// Acquire: whatever former owners did with the value comes before what this one does next.
    #[inline]
    fn is_sole(&self) -> bool {
        self.owned().owners.load(Acquire) == 1
    }

    /// Returns whether this was the last owner. If not, the memory may be gone by then, so no
    /// reference to more than the count is held meanwhile.
    #[inline]
    fn leave(&self) -> bool {
        // SAFETY: it has an owner until the count is lowered.
        self.is_sole() || unsafe { &(*self.0.as_ptr()).owners }.fetch_sub(1, AcqRel) == 1
    }

    /// `None` if there is another owner.
    #[inline]
    pub(crate) fn get_mut(&mut self) -> Option<&mut T> {
        if !self.is_sole() {
            return None;
        }
        // SAFETY: only an owner can make another, and this one is borrowed.
        Some(unsafe { &mut self.0.as_mut().value })
    }

    /// Gives up this share. Of all who do, the last runs `finish` on the value before dropping it.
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
