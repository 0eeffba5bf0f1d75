//! Fields that are dropped when their object's last user goes, which is before the object's memory is
//! freed.
//!
//! Such a field cannot be reached from `&self` alone, since an object also has `&self` while it is
//! finalized and while it is dropped. Each access takes a pointer to the owner as proof that the field is
//! still there, and checks that the field lies inside that owner. The optimiser removes those checks.
//!
//! A field that is never taken through [`Last`] is leaked.
//!
//! One misuse is not caught: moving a field out of an object, as its `Drop` could, after [`Last`] has
//! taken the field. The same goes for a [`Tail`](super::Tail), which is only valid inside its allocation.
//! So an object with such fields has no `Drop`, and does not keep them in a cell.

use std::cell::UnsafeCell;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::ptr::NonNull;

use super::deferred::Deferred;
use super::epoch::Guard;
use super::shared::{Counted, Held, Object, Ref, Shared};
use super::swap::Swap;

/// A counted reference from one object to another, such as an entry's to its node. Readers can follow it
/// even after the owner's last user has gone: the target is retired no earlier than that, so it outlasts
/// their read sections.
pub(crate) struct Edge<T: Object + ?Sized>(NonNull<Counted<T>>);

// SAFETY: it owns the reference of a `Shared<T>`, which is `Send` and `Sync`.
unsafe impl<T: Object + ?Sized> Send for Edge<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Object + ?Sized> Sync for Edge<T> {}

impl<T: Object + ?Sized> Edge<T> {
    #[inline]
    pub(crate) fn new(target: Shared<T>) -> Edge<T> {
        Edge(ManuallyDrop::new(target).0)
    }

    #[inline(always)]
    pub(crate) fn peek<'a>(&'a self, owner: Ref<'a, impl Object + ?Sized>) -> Ref<'a, T> {
        assert!(contains(extent(owner.get()), self));
        // SAFETY: the owner has a user during `'a`, so the edge is not cut; or it had one during a read
        // section that outlasts `'a`, so the target had one then too.
        unsafe { Ref::new(self.0) }
    }

    #[inline(always)]
    pub(crate) fn held<'a>(&'a self, owner: Held<'a, impl Object + ?Sized>) -> Held<'a, T> {
        Held(self.peek(owner.peek()))
    }

    /// The target's address, which needs no proof because it is not dereferenced.
    #[inline(always)]
    pub(crate) fn address(&self) -> usize {
        self.0.addr().get()
    }
}

/// A [`Swap`] that only its object's users can replace. So the last user can empty it with no locked
/// instruction.
pub(crate) struct EdgeCell<T: Object>(Swap<T>);

impl<T: Object> EdgeCell<T> {
    #[inline]
    pub(crate) fn new(value: Option<Shared<T>>) -> EdgeCell<T> {
        EdgeCell(Swap::new(value))
    }

    #[inline]
    pub(crate) fn load<'g>(&self, guard: &'g Guard) -> Option<Ref<'g, T>> {
        self.0.load(guard)
    }

    /// The address of what it points to just now, or 0.
    #[inline(always)]
    pub(crate) fn address(&self) -> usize {
        self.0.address()
    }

    #[inline]
    pub(crate) fn is(&self, object: Ref<'_, T>) -> bool {
        self.0.is(object)
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn replace(&self, owner: Held<impl Object>, value: Shared<T>) -> Option<Shared<T>> {
        assert!(contains(extent(owner.get()), self));
        self.0.replace(Some(value))
    }
}

/// A value that only its object's users can reach, so that it can be dropped with the last of them.
pub(crate) struct Private<T>(UnsafeCell<ManuallyDrop<T>>);

// SAFETY: users share the value, and the last one moves it out.
unsafe impl<T: Send + Sync> Sync for Private<T> {}

impl<T> Private<T> {
    #[inline]
    pub(crate) fn new(value: T) -> Private<T> {
        Private(UnsafeCell::new(ManuallyDrop::new(value)))
    }

    #[inline]
    pub(crate) fn get<'a>(&'a self, owner: Held<'a, impl Object + ?Sized>) -> &'a T {
        assert!(contains(extent(owner.get()), self));
        // SAFETY: the owner has a user during `'a`, so the value has not been taken.
        unsafe { &*self.0.get() }
    }
}

/// The right to take an object's fields, each once, when its last user has gone.
pub(crate) struct Last {
    object: Range<usize>,
    taken: [usize; Last::MAX_FIELDS],
    count: usize,
    pub(super) next: Option<Deferred>,
}

impl Last {
    const MAX_FIELDS: usize = 7;

    /// # Safety
    /// `object` has just lost its last user, and no other `Last` is made for it.
    #[inline]
    pub(super) unsafe fn of<T: ?Sized>(object: &T) -> Last {
        Last { object: extent(object), taken: [0; Last::MAX_FIELDS], count: 0, next: None }
    }

    /// Panics unless `field` lies in this object and has not been taken yet.
    #[inline]
    fn claim<F>(&mut self, field: &F) {
        assert!(contains(self.object.clone(), field));
        // A field of no size shares its address with a neighbour.
        let key = extent(field).start * 2 + usize::from(size_of::<F>() == 0);
        assert!(!self.taken[..self.count].contains(&key));
        self.taken[self.count] = key;
        self.count += 1;
    }

    /// Takes over the reference that `edge` holds. Readers that are in a read section can still follow the
    /// edge.
    #[inline]
    pub(crate) fn cut<T: Object + ?Sized>(&mut self, edge: &Edge<T>) -> Shared<T> {
        self.claim(edge);
        Shared(edge.0)
    }

    /// Empties a cell that readers may still be looking at.
    #[inline]
    pub(crate) fn empty<T: Object>(&mut self, cell: &EdgeCell<T>) -> Option<Shared<T>> {
        assert!(contains(self.object.clone(), cell));
        // SAFETY: only a user can replace it, and there is none.
        unsafe { cell.0.take_alone() }
    }

    /// Drops `next`. If that was its last reference, it is finalized after this object and not from inside
    /// it, so a long chain cannot overflow the stack. At most one finalization can be put off in this way.
    #[inline]
    pub(crate) fn drop_next<T: Object + ?Sized>(&mut self, next: Shared<T>) {
        assert!(self.next.is_none());
        self.next = next.release();
    }

    #[inline]
    pub(crate) fn take<T>(&mut self, field: &Private<T>) -> T {
        self.claim(field);
        // SAFETY: no user is left to borrow the value, and `claim` lets it be taken only once.
        ManuallyDrop::into_inner(unsafe { field.0.get().read() })
    }
}

#[inline]
fn extent<T: ?Sized>(value: &T) -> Range<usize> {
    let start = std::ptr::from_ref(value).addr();
    start..start.wrapping_add(size_of_val(value))
}

#[inline(always)]
fn contains<F>(object: Range<usize>, field: &F) -> bool {
    // In this form the addresses cancel out, and the compiler is left with constants.
    let offset = std::ptr::from_ref(field).addr().wrapping_sub(object.start);
    let size = object.end.wrapping_sub(object.start);
    offset <= size && size_of::<F>() <= size - offset
}
