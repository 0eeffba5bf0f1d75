//! Work on a pointer that is to run later, in three words and with no allocation.

use std::mem::MaybeUninit;
use std::ptr::NonNull;

/// A kind of work on a `T`.
pub(super) trait Work<T: ?Sized> {
    /// Returns any work that follows from it.
    ///
    /// # Safety
    /// As each implementation needs; it is run once for a pointer.
    unsafe fn run(pointer: NonNull<T>) -> Option<Deferred>;
}

pub(super) struct Deferred {
    /// A thin pointer or a wide one.
    pointer: MaybeUninit<[*mut (); 2]>,
    run: unsafe fn(&Deferred) -> Option<Deferred>,
}

// SAFETY: `new` demands that the work may run on any thread.
unsafe impl Send for Deferred {}

impl Deferred {
    /// # Safety
    /// Wherever the result is handed, running `W` on `pointer` is sound at the time, and on the
    /// thread, at which it will be run.
    #[inline]
    pub(super) unsafe fn new<W: Work<T>, T: ?Sized>(pointer: NonNull<T>) -> Deferred {
        unsafe fn run<W: Work<T>, T: ?Sized>(this: &Deferred) -> Option<Deferred> {
            // SAFETY: `new` wrote a `NonNull<T>` there, and its caller vouched for the work.
            unsafe { W::run(this.pointer.as_ptr().cast::<NonNull<T>>().read()) }
        }
        const { assert!(size_of::<NonNull<T>>() <= size_of::<[*mut (); 2]>()) };
        let mut this = Deferred { pointer: MaybeUninit::uninit(), run: run::<W, T> };
        // SAFETY: it fits, as asserted, and all pointers have one alignment.
        unsafe { this.pointer.as_mut_ptr().cast::<NonNull<T>>().write(pointer) };
        this
    }

    #[inline(always)]
    pub(super) fn run(self) {
        // SAFETY: vouched for in `new`, and each is consumed as it runs.
        let run = |work: &Deferred| unsafe { (work.run)(work) };
        let mut next = run(&self);
        while let Some(work) = &next {
            next = run(work);
        }
    }
}
