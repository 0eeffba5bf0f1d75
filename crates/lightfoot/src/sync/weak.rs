//! References that keep an object's memory, but are not among its users.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use super::epoch::{Guard, pin};
use super::primitive::AtomicU64;
use super::shared::{Counted, Held, Object, Ref, Shared, retire_object};

/// The number of [`Weak`] references to an object, plus one for all of its users together, as in `std`'s
/// `Arc`.
pub(crate) struct WeakCount(AtomicU64);

impl WeakCount {
    pub(crate) fn new() -> WeakCount {
        WeakCount(AtomicU64::new(1))
    }

    /// Decrements the count, and returns whether it has reached zero.
    pub(super) fn leave(&self) -> bool {
        self.0.fetch_sub(1, AcqRel) == 1
    }
}

/// A reference that keeps an object's memory, but does not keep it from being finalized.
pub(crate) struct Weak<T: Object>(NonNull<Counted<T>>);

// SAFETY: an `Object` is `Send + Sync`, and both counts are atomic.
unsafe impl<T: Object> Send for Weak<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Object> Sync for Weak<T> {}

impl<T: Object> Held<'_, T> {
    /// # Panics
    /// If the object has no [`Object::WEAK_COUNT`].
    pub(crate) fn downgrade(self) -> Weak<T> {
        self.0.weak_count().expect("the object has a weak count").0.fetch_add(1, Relaxed);
        Weak(self.0.0)
    }
}

impl<T: Object> Ref<'_, T> {
    /// `None` if the object's last user is gone.
    pub(crate) fn downgrade(self) -> Option<Weak<T>> {
        Some(self.try_share()?.held().downgrade())
    }
}

impl<T: Object> Weak<T> {
    /// A pointer to the object, which may have been finalized. It must not leave this module, because the
    /// targets of a finalized object's edges may have been freed.
    #[inline]
    fn remains(&self) -> Ref<'_, T> {
        // SAFETY: this `Weak` keeps the memory from being freed.
        unsafe { Ref::new(self.0) }
    }

    /// `None` once the object's last user is gone, or its count was [killed](Ref::try_kill).
    #[inline]
    pub(crate) fn peek<'g>(&self, _guard: &'g Guard) -> Option<Ref<'g, T>> {
        // SAFETY: it had a user during this read section, so neither it nor what it leads to was
        // retired before the section began.
        (!self.remains().count().is_dead()).then(|| unsafe { Ref::new(self.0) })
    }

    pub(crate) fn is(&self, object: Ref<'_, T>) -> bool {
        self.0 == object.0
    }

    pub(crate) fn upgrade(&self) -> Option<Shared<T>> {
        self.peek(&pin())?.try_share()
    }
}

impl<T: Object> Drop for Weak<T> {
    fn drop(&mut self) {
        if self.remains().weak_count().is_some_and(WeakCount::leave) {
            // SAFETY: the weak count is zero, so the object has been finalized and this was its last
            // `Weak`.
            unsafe { retire_object(self.0) };
        }
    }
}
