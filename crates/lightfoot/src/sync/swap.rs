//! A counted pointer that can be replaced while readers follow it.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::epoch::Guard;
use super::primitive::AtomicPtr;
use super::shared::{Counted, Object, Ref, Shared};

/// An optional [`Shared`] in one atomic word.
pub(crate) struct Swap<T: Object>(AtomicPtr<Counted<T>>, PhantomData<Shared<T>>);

#[inline]
fn into_raw<T: Object>(value: Option<Shared<T>>) -> *mut Counted<T> {
    value.map_or(ptr::null_mut(), |shared| ManuallyDrop::new(shared).0.as_ptr())
}

impl<T: Object> Swap<T> {
    #[inline]
    pub(crate) fn new(value: Option<Shared<T>>) -> Swap<T> {
        Swap(AtomicPtr::new(into_raw(value)), PhantomData)
    }

    #[inline]
    pub(crate) fn load<'g>(&self, _guard: &'g Guard) -> Option<Ref<'g, T>> {
        // SAFETY: the cell held a reference during this read section, which outlasts `'g`.
        NonNull::new(self.0.load(Acquire)).map(|pointer| unsafe { Ref::new(pointer) })
    }

    /// The address of the object that it points to just now, or 0.
    #[inline(always)]
    pub(crate) fn address(&self) -> usize {
        self.0.load(Relaxed).addr()
    }

    /// Whether it points to `object` just now.
    #[inline]
    pub(crate) fn is(&self, object: Ref<'_, T>) -> bool {
        self.0.load(Acquire) == object.0.as_ptr()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.load(Acquire).is_null()
    }

    #[inline]
    pub(crate) fn replace(&self, value: Option<Shared<T>>) -> Option<Shared<T>> {
        NonNull::new(self.0.swap(into_raw(value), AcqRel)).map(Shared)
    }

    /// Empties it with no locked instruction.
    ///
    /// # Safety
    /// No other thread is replacing its value.
    #[inline]
    pub(super) unsafe fn take_alone(&self) -> Option<Shared<T>> {
        let taken = NonNull::new(self.0.load(Relaxed));
        self.0.store(ptr::null_mut(), Release);
        taken.map(Shared)
    }
}

impl<T: Object> Drop for Swap<T> {
    #[inline]
    fn drop(&mut self) {
        drop(NonNull::new(self.0.load(Relaxed)).map(Shared));
    }
}
