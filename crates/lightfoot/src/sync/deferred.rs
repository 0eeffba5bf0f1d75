//! A function call on a pointer that is put off until later, like Linux's `rcu_head`. It takes three words
//! and no allocation.

use std::mem::MaybeUninit;
use std::ptr::NonNull;

/// A kind of work on a `T`.
pub(super) trait Work<T: ?Sized> {
    /// Returns any work that follows from it.
    ///
    /// # Safety
    /// `pointer` meets the implementation's own requirements, and the work is run only once for it.
    unsafe fn run(pointer: NonNull<T>) -> Option<Deferred>;
}

/// A [`Work`] and its pointer, with their types erased. Dropping it does not run it.
pub(super) struct Deferred {
    /// A thin pointer or a wide one.
    pointer: MaybeUninit<[*mut (); 2]>,
    run: unsafe fn(&Deferred) -> Option<Deferred>,
}

// SAFETY: `new` demands that the work may run on any thread.
unsafe impl Send for Deferred {}

impl Deferred {
    /// # Safety
    /// Running `W` on `pointer` must be sound at whatever time, and on whatever thread, the result is run.
    #[inline]
    pub(super) unsafe fn new<W: Work<T>, T: ?Sized>(pointer: NonNull<T>) -> Deferred {
        unsafe fn run<W: Work<T>, T: ?Sized>(this: &Deferred) -> Option<Deferred> {
            // SAFETY: `new` wrote a `NonNull<T>` there, and its caller promised that the work is sound.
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
        // SAFETY: the caller of `new` promised that the work is sound, and each `Deferred` runs only once.
        let run = |work: &Deferred| unsafe { (work.run)(work) };
        let mut next = run(&self);
        while let Some(work) = &next {
            next = run(work);
        }
    }
}
