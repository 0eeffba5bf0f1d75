//! A value, and a remembered reference to something that the value keeps alive.

use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::{self, null_mut};
use std::sync::atomic::Ordering::{Acquire, Release};

use super::primitive::AtomicPtr;

/// An owner `O`, and a cached pointer to a `P` that the owner keeps alive outside itself. The owner is
/// never lent mutably, so a reference that it has once given out stays valid for as long as it lives.
pub(crate) struct WithPart<O, P> {
    owner: O,
    part: AtomicPtr<P>,
    _shared: PhantomData<std::sync::Arc<P>>,
}

impl<O, P> WithPart<O, P> {
    #[inline(always)]
    pub(crate) fn new(owner: O) -> WithPart<O, P> {
        WithPart { owner, part: AtomicPtr::new(null_mut()), _shared: PhantomData }
    }

    /// The part. Until `find` has found it, `find` is asked each time.
    #[inline(always)]
    pub(crate) fn part(&self, find: fn(&O) -> Option<&P>) -> Option<&P> {
        // SAFETY: the owner has lent the part, and has since been neither changed nor dropped. It
        // may have moved, but the part is not inside it.
        unsafe { self.part.load(Acquire).as_ref() }.or_else(|| self.remember(find))
    }

    #[cold]
    fn remember(&self, find: fn(&O) -> Option<&P>) -> Option<&P> {
        let part = find(&self.owner)?;
        let distance = ptr::from_ref(part).addr().wrapping_sub(ptr::from_ref(&self.owner).addr());
        assert!(distance >= size_of::<O>(), "the part would move with its owner");
        self.part.store(ptr::from_ref(part).cast_mut(), Release);
        Some(part)
    }
}

impl<O, P> Deref for WithPart<O, P> {
    type Target = O;

    #[inline(always)]
    fn deref(&self) -> &O {
        &self.owner
    }
}
