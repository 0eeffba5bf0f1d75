//! Counted pointers to objects that readers may also see without counting.
//!
//! | pointer | counts | guarantees |
//! |---|---|---|
//! | [`Shared`] | yes | the object has a user |
//! | [`Anchor`] | yes | the same, and lets the count spread |
//! | [`Held`] | no | the object has a user while the borrow lasts |
//! | [`Ref`] | no | only that the memory is not freed, as for a pointer read under RCU |

use std::alloc::{self, Layout};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::NonNull;

use super::count::Count;
use super::deferred::{Deferred, Work};
use super::epoch::{Guard, outside_read_section, retire};
use super::field::Last;
use super::offset::Field;
use super::tail::{TailField, tail_size};
use super::versioned::Versioned;
use super::weak::WeakCount;

/// What a [`Shared`] can point to. Its `Drop` runs late, on any thread, and only frees memory.
pub(crate) trait Object: Send + Sync + 'static {
    /// Its version, if a [`PathTable`](super::PathTable) may point to it.
    const VERSIONED: Option<Field<Self, Versioned>> = None;
    /// Its count of [`Weak`](super::Weak) references, if it can have any.
    const WEAK_COUNT: Option<Field<Self, WeakCount>> = None;
    /// Its last field, if that is a [`Tail`](super::Tail).
    const TAIL: Option<TailField<Self>> = None;

    /// Runs at once when the last reference goes, while readers may still be looking. It takes
    /// every [`Edge`](super::Edge) and [`Private`](super::Private) field out through `last`.
    fn last_user_gone(&self, _last: &mut Last) {}

    /// The bytes that its `Drop` frees, if they are so many that they should not wait for a batch.
    fn owned_bytes(&self) -> usize {
        0
    }
}

pub(crate) const MAX_ALIGN: usize = size_of::<Count>();

/// An object with its count. Boxed, it can be coerced to an unsized `T`.
///
/// An object needs no more alignment than [`MAX_ALIGN`], so that reaching an unsized one takes no
/// look at its vtable.
#[repr(C)]
pub(crate) struct Counted<T: ?Sized> {
    count: Count,
    pub(super) value: T,
}

impl<T> Counted<T> {
    #[inline]
    pub(crate) fn boxed(value: T) -> Box<Counted<T>> {
        Box::new(Counted { count: Count::new(), value })
    }

    #[inline]
    pub(super) fn anchored(value: T) -> Counted<T> {
        Counted { count: Count::anchored(), value }
    }
}

/// The work of finalizing an object whose count is dead.
struct Finish;

impl<T: Object + ?Sized> Work<Counted<T>> for Finish {
    unsafe fn run(pointer: NonNull<Counted<T>>) -> Option<Deferred> {
        // SAFETY: the caller's promise is passed on.
        unsafe { finish(pointer, T::last_user_gone) }
    }
}

/// # Safety
/// The object's count is dead, and this is called once for it.
#[inline(always)]
unsafe fn finish<T: Object + ?Sized>(
    pointer: NonNull<Counted<T>>,
    last_user_gone: impl FnOnce(&T, &mut Last),
) -> Option<Deferred> {
    // SAFETY: the object is not retired until the end of this function.
    let object = unsafe { Ref::new(pointer) };
    let value = object.get();
    if let Some(versioned) = object.versioned() {
        versioned.close();
    }
    // SAFETY: the count is dead, which happens once.
    let mut last = unsafe { Last::of(value) };
    last_user_gone(value, &mut last);
    if object.weak_count().is_none_or(WeakCount::leave) {
        // SAFETY: the object has just been finalized, and no `Weak` is left.
        unsafe { retire_object(pointer) };
    }
    last.next
}

/// # Safety
/// The object has been finalized, and no `Weak` to it is left. This is called once for it.
#[inline(always)]
pub(super) unsafe fn retire_object<T: Object + ?Sized>(pointer: NonNull<Counted<T>>) {
    // SAFETY: a new reader can find an object only through a counted reference, and there is none, or
    // through the path table, whose records were invalidated when the object's `Versioned` was closed. So
    // only present read sections can reach the object.
    unsafe {
        let value = Ref::new(pointer).get();
        retire(Deferred::new::<Free, _>(pointer), allocated_size(value) + value.owned_bytes());
    }
}

#[inline(always)]
fn allocated_size<T: Object + ?Sized>(value: &T) -> usize {
    MAX_ALIGN + size_of_val(value).next_multiple_of(MAX_ALIGN) + tail_size(value)
}

/// The work of dropping a retired object and freeing its memory.
struct Free;

impl<T: Object + ?Sized> Work<Counted<T>> for Free {
    unsafe fn run(pointer: NonNull<Counted<T>>) -> Option<Deferred> {
        // SAFETY: a box or `Anchor::with_tail` allocated it with this layout, and nothing can reach it
        // any more.
        unsafe {
            let size = allocated_size(Ref::new(pointer).get());
            let layout = Layout::from_size_align_unchecked(size, align_of::<Count>());
            pointer.drop_in_place();
            alloc::dealloc(pointer.as_ptr().cast(), layout);
        }
        None
    }
}

/// A counted reference, like an `Arc` whose memory is freed only once no read section can see it.
pub(crate) struct Shared<T: Object + ?Sized>(pub(super) NonNull<Counted<T>>);

// SAFETY: an `Object` is `Send + Sync`, and the count is atomic.
unsafe impl<T: Object + ?Sized> Send for Shared<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Object + ?Sized> Sync for Shared<T> {}

impl<T: Object> Shared<T> {
    #[inline]
    pub(crate) fn new(value: T) -> Shared<T> {
        Counted::boxed(value).into()
    }
}

impl<T: Object + ?Sized> From<Box<Counted<T>>> for Shared<T> {
    #[inline]
    fn from(boxed: Box<Counted<T>>) -> Shared<T> {
        assert!(align_of_val(&boxed.value) <= MAX_ALIGN);
        Shared(NonNull::from(Box::leak(boxed)))
    }
}

impl<T: Object + ?Sized> Shared<T> {
    #[inline]
    pub(crate) fn peek(&self) -> Ref<'_, T> {
        Ref(self.0, PhantomData)
    }

    /// A borrowed pointer that lasts as long as the read section, even if this reference is dropped.
    #[inline]
    pub(crate) fn peek_in<'g>(&self, _guard: &'g Guard) -> Ref<'g, T> {
        Ref(self.0, PhantomData)
    }

    #[inline]
    pub(crate) fn held(&self) -> Held<'_, T> {
        Held(self.peek())
    }

    /// Whether this is the only reference just now.
    pub(crate) fn is_sole(&self) -> bool {
        self.peek().count().is_sole()
    }

    /// Drops the reference while another object is being finalized. If it is the last, `last_user_gone`
    /// runs instead of [`Object::last_user_gone`].
    #[inline(always)]
    pub(crate) fn drop_with(self, _ending: &Last, last_user_gone: impl FnOnce(&T, &mut Last)) {
        let this = ManuallyDrop::new(self);
        // SAFETY: this was the last reference. `_ending` shows that another object is being finalized,
        // which starts outside any read section.
        let next = this.peek().count().release().then(|| unsafe { finish(this.0, last_user_gone) });
        if let Some(next) = next.flatten() {
            next.run();
        }
    }

    /// Gives up the reference, and if it was the last, returns the work of finalizing the object.
    #[inline]
    pub(super) fn release(self) -> Option<Deferred> {
        let this = ManuallyDrop::new(self);
        // SAFETY: this was the last reference, and an `Object` may be finalized on any thread.
        this.peek().count().release().then(|| unsafe { Deferred::new::<Finish, _>(this.0) })
    }
}

impl<T: Object + ?Sized> Clone for Shared<T> {
    #[inline]
    fn clone(&self) -> Shared<T> {
        self.held().share()
    }
}

impl<T: Object + ?Sized> Deref for Shared<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.peek().get()
    }
}

impl<T: Object + ?Sized> Drop for Shared<T> {
    #[inline]
    fn drop(&mut self) {
        if self.peek().count().release() {
            // SAFETY: that was the last reference.
            unsafe { end(self.0) };
        }
    }
}

/// # Safety
/// The caller has just given up the object's last reference.
#[inline(never)]
unsafe fn end<T: Object + ?Sized>(pointer: NonNull<Counted<T>>) {
    // SAFETY: its count is dead, and an `Object` may be finalized on any thread.
    outside_read_section(|| unsafe { Deferred::new::<Finish, _>(pointer) });
}

/// The reference that is held by the table or list which an object is linked into. While it lasts the
/// count cannot reach zero, so the count may [spread](super::count).
pub(crate) struct Anchor<T: Object + ?Sized>(ManuallyDrop<Shared<T>>);

impl<T: Object> Anchor<T> {
    #[inline]
    pub(crate) fn new(value: T) -> Anchor<T> {
        Anchor(ManuallyDrop::new(Box::new(Counted::anchored(value)).into()))
    }

    #[inline]
    pub(super) fn into_raw(self) -> *mut Counted<T> {
        ManuallyDrop::new(self).peek().0.as_ptr()
    }

    /// # Safety
    /// `pointer` is null or came from [`Anchor::into_raw`], and is taken back only once.
    #[inline]
    pub(super) unsafe fn from_raw(pointer: *mut Counted<T>) -> Option<Anchor<T>> {
        NonNull::new(pointer).map(|pointer| Anchor(ManuallyDrop::new(Shared(pointer))))
    }
}

impl<T: Object + ?Sized> From<Shared<T>> for Anchor<T> {
    fn from(shared: Shared<T>) -> Anchor<T> {
        shared.peek().count().anchor();
        Anchor(ManuallyDrop::new(shared))
    }
}

impl<T: Object + ?Sized> Deref for Anchor<T> {
    type Target = Shared<T>;

    #[inline]
    fn deref(&self) -> &Shared<T> {
        &self.0
    }
}

impl<T: Object + ?Sized> Drop for Anchor<T> {
    #[inline]
    fn drop(&mut self) {
        if self.peek().count().release_anchor() {
            // SAFETY: that was the last reference.
            unsafe { end(self.peek().0) };
        }
    }
}

/// A borrowed pointer to an object. During `'a` the object's memory lasts, and so does that of
/// everything that its [edges](super::Edge) lead to. Its last user may be gone.
pub(crate) struct Ref<'a, T: ?Sized>(pub(super) NonNull<Counted<T>>, PhantomData<&'a T>);

impl<'a, T: Object + ?Sized> Ref<'a, T> {
    /// # Safety
    /// The memory is not freed during `'a`. Unless the result stays inside `sync`, the object had a user
    /// throughout `'a`, or at some time in a read section that outlasts `'a`.
    #[inline]
    pub(super) unsafe fn new(pointer: NonNull<Counted<T>>) -> Ref<'a, T> {
        Ref(pointer, PhantomData)
    }

    #[inline]
    pub(super) fn count(self) -> &'a Count {
        // SAFETY: the type's invariant.
        unsafe { &self.0.as_ref().count }
    }

    #[inline]
    pub(crate) fn get(self) -> &'a T {
        // SAFETY: the memory lasts, and `Shared::from` has checked that no padding follows the count.
        unsafe { &*(self.0.as_ptr().byte_add(MAX_ALIGN) as *const T) }
    }

    #[inline(always)]
    pub(crate) fn versioned(self) -> Option<&'a Versioned> {
        T::VERSIONED.map(|field| field.of(self.get()))
    }

    #[inline(always)]
    pub(super) fn weak_count(self) -> Option<&'a WeakCount> {
        T::WEAK_COUNT.map(|field| field.of(self.get()))
    }

    /// Takes a reference, unless the last user is gone.
    #[inline(always)]
    pub(crate) fn try_share(self) -> Option<Shared<T>> {
        self.count().try_acquire().then(|| Shared(self.0))
    }

    /// If the anchor is the object's only user, marks the count dead, so that no reference can be taken
    /// again. Returns whether it has.
    pub(crate) fn try_kill(self) -> bool {
        self.count().try_kill()
    }

    #[inline]
    pub(crate) fn address(self) -> usize {
        self.0.addr().get()
    }

    /// One of `shards`, a power of two, picked by the address.
    #[inline]
    pub(crate) fn shard(self, shards: usize) -> usize {
        ((self.address() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - shards.ilog2()))
            as usize
    }

    /// Spreads the count as contention would, which a model cannot wait for.
    #[cfg(loom)]
    pub(crate) fn spread(self) {
        self.count().spread();
    }
}

impl<T: ?Sized> Clone for Ref<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for Ref<'_, T> {}

/// Whether both are one object.
impl<T: Object + ?Sized> PartialEq for Ref<'_, T> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.address() == other.address()
    }
}

impl<T: Object + ?Sized> Deref for Ref<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.get()
    }
}

/// A borrowed pointer to an object that has a user throughout `'a`, so a reference can always be taken.
pub(crate) struct Held<'a, T: ?Sized>(pub(super) Ref<'a, T>);

impl<'a, T: Object + ?Sized> Held<'a, T> {
    #[inline]
    pub(crate) fn peek(self) -> Ref<'a, T> {
        self.0
    }

    #[inline]
    pub(crate) fn get(self) -> &'a T {
        self.0.get()
    }

    #[inline]
    pub(crate) fn share(self) -> Shared<T> {
        self.0.try_share().expect("a killed object's anchor is dropped, not shared")
    }
}

impl<T: ?Sized> Clone for Held<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for Held<'_, T> {}

impl<T: Object + ?Sized> Deref for Held<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.get()
    }
}
