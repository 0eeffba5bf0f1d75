//! Parts of varying size that follow an object in its own allocation, so that a thin pointer still
//! reaches them: some chunks of bytes, and perhaps a `D`.

use std::alloc::{self, Layout};
use std::marker::PhantomData;
use std::ptr::{self, NonNull};

use super::hash::Chunk;
use super::offset::Field;
use super::primitive::AtomicU64;
use super::shared::{Anchor, Counted, MAX_ALIGN, Object};

type Words = [AtomicU64; 2];

const HAS_PART: u8 = 1 << 7;

/// The last field of such an object. It is empty unless [`Anchor::with_tail`] has filled it, and
/// the object cannot move after that.
pub(crate) struct Tail<D> {
    /// The number of chunks, and `HAS_PART`.
    shape: u8,
    _part: PhantomData<D>,
}

/// Where an `O` has its [`Tail`], with the type of the tail's part erased.
pub(crate) struct TailField<O: ?Sized> {
    offset: usize,
    part_size: usize,
    _object: PhantomData<fn(&O)>,
}

impl<O> TailField<O> {
    pub(crate) const fn new<D>(field: Field<O, Tail<D>>) -> TailField<O> {
        TailField { offset: field.offset, part_size: size_of::<D>(), _object: PhantomData }
    }
}

#[inline(always)]
fn size_of_shape(shape: u8, part_size: usize) -> usize {
    let part = if shape & HAS_PART != 0 { part_size } else { 0 };
    usize::from(shape & !HAS_PART) * size_of::<Words>() + part
}

/// What an object's tail adds to the size of its allocation.
#[inline(always)]
pub(super) fn tail_size<O: Object + ?Sized>(object: &O) -> usize {
    O::TAIL.map_or(0, |tail| {
        // SAFETY: the object has a `Tail` there, whose one byte is its shape.
        let shape = unsafe { ptr::from_ref(object).cast::<u8>().add(tail.offset).read() };
        size_of_shape(shape, tail.part_size)
    })
}

impl<D> Tail<D> {
    #[inline]
    pub(crate) fn empty() -> Tail<D> {
        Tail { shape: 0, _part: PhantomData }
    }

    #[inline(always)]
    fn len(&self) -> usize {
        usize::from(self.shape & !HAS_PART)
    }

    /// The address just past the object. A pointer derived from `self` may not reach there, so this uses
    /// the allocation's provenance, which `with_tail` exposed.
    #[inline(always)]
    fn start(&self) -> *mut Words {
        ptr::with_exposed_provenance_mut((ptr::from_ref(self).addr() | (MAX_ALIGN - 1)) + 1)
    }

    #[inline(always)]
    pub(crate) fn chunks(&self) -> &[Words] {
        // SAFETY: `with_tail` wrote this many there. Even for none the pointer is aligned.
        unsafe { std::slice::from_raw_parts(self.start(), self.len()) }
    }

    #[inline(always)]
    fn part_pointer(&self) -> Option<*mut D> {
        (self.shape & HAS_PART != 0).then(|| self.start().wrapping_add(self.len()).cast())
    }

    #[inline(always)]
    pub(crate) fn part(&self) -> Option<&D> {
        // SAFETY: `with_tail` wrote it there, and only `drop` takes it.
        self.part_pointer().map(|part| unsafe { &*part })
    }
}

impl<D> Drop for Tail<D> {
    #[inline]
    fn drop(&mut self) {
        if let Some(part) = self.part_pointer() {
            // SAFETY: `with_tail` wrote it there, and its object is being dropped.
            unsafe { part.drop_in_place() };
        }
    }
}

impl<T: Object> Anchor<T> {
    /// `value`, with `count` chunks and `part` behind it. `tail` is the field that
    /// [`Object::TAIL`] names.
    #[inline(always)]
    pub(crate) fn with_tail<D>(
        value: T,
        tail: Field<T, Tail<D>>,
        count: u8,
        mut chunk: impl FnMut(usize) -> Chunk,
        part: Option<D>,
    ) -> Anchor<T> {
        const { assert!(align_of::<Counted<T>>() == MAX_ALIGN && align_of::<D>() <= MAX_ALIGN) };
        assert!(count < HAS_PART);
        let shape = count | if part.is_some() { HAS_PART } else { 0 };
        let is_last = tail.offset + 1 == size_of::<T>();
        assert!(is_last && T::TAIL.is_some_and(|own| own.offset == tail.offset));
        let more = size_of_shape(shape, size_of::<D>());
        let layout = Layout::from_size_align(size_of::<Counted<T>>() + more, MAX_ALIGN);
        let layout = layout.expect("a tail is short");
        // SAFETY: the layout is not empty, and each write is to a distinct, aligned place in it. The
        // tail says that it is filled only once it is.
        unsafe {
            let start = NonNull::new(alloc::alloc(layout).cast::<Counted<T>>());
            let start = start.unwrap_or_else(|| alloc::handle_alloc_error(layout));
            start.write(Counted::anchored(value));
            let chunks = start.add(1).cast::<Words>();
            for index in 0..usize::from(count) {
                chunks.add(index).write(chunk(index).map(AtomicU64::new));
            }
            if let Some(part) = part {
                chunks.add(count.into()).cast().write(part);
            }
            chunks.as_ptr().expose_provenance();
            chunks.cast::<u8>().sub(1).write(shape);
            Anchor::from_raw(start.as_ptr()).expect("it is not null")
        }
    }
}
