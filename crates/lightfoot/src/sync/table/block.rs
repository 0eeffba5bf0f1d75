//! A table's storage: a header, an index and the items, in one allocation of fixed size.

use std::alloc::{self, Layout};
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::sync::deferred::{Deferred, Work};
use crate::sync::primitive::{AtomicU32, AtomicU64};
use crate::sync::shared::Counted;

pub(super) struct Header<T> {
    /// The index has `mask + 1` slots, a power of two and at least 4.
    pub(super) mask: u32,
    pub(super) capacity: u32,
    /// Items from here on are unused.
    pub(super) end: AtomicU32,
    /// The number of items that hold an object.
    pub(super) live: AtomicU32,
    /// The number of index slots that are not empty, tombstones included.
    pub(super) filled: AtomicU32,
    pub(super) last_serial: AtomicU64,
    _items: PhantomData<Item<T>>,
}

/// One position in the table. It holds the address of an object, whose anchor the table owns. Once the
/// object is removed it holds an odd number instead: twice the object's serial, plus one.
pub(super) struct Item<T>(AtomicU64, PhantomData<*mut T>);

impl<T> Item<T> {
    /// The object, or the serial of the one that was here.
    #[inline(always)]
    pub(super) fn get(&self) -> Result<NonNull<Counted<T>>, u64> {
        let word = self.0.load(Acquire);
        let object = NonNull::new(ptr::with_exposed_provenance_mut(word as usize));
        object.filter(|_| word.is_multiple_of(2)).ok_or(word / 2)
    }

    #[inline]
    pub(super) fn set(&self, object: *mut Counted<T>) {
        self.0.store(object.expose_provenance() as u64, Release);
    }

    #[inline]
    pub(super) fn clear(&self, serial: u64) {
        self.0.store(serial << 1 | 1, Release);
    }
}

/// A view of a block that is not freed during `'a`.
pub(super) struct Block<'a, T> {
    pub(super) header: &'a Header<T>,
    pub(super) index: &'a [AtomicU32],
    pub(super) items: &'a [Item<T>],
}

impl<T> Header<T> {
    /// Where the items start. Four slots or more keep them aligned.
    #[inline]
    fn items_offset(mask: u32) -> usize {
        size_of::<Self>() + (mask as usize + 1) * size_of::<AtomicU32>()
    }

    pub(super) fn layout(mask: u32, capacity: u32) -> Layout {
        let items = Layout::array::<Item<T>>(capacity as usize).expect("a table fits in memory");
        let size = Self::items_offset(mask) + items.size();
        Layout::from_size_align(size, align_of::<Self>()).expect("a table fits in memory")
    }

    /// An empty block, whose index is at most three quarters full at `capacity` items.
    pub(super) fn allocate(capacity: u32, last_serial: u64) -> NonNull<Header<T>> {
        let slots = (u64::from(capacity) * 4).div_ceil(3).next_power_of_two().max(4);
        let mask = u32::try_from(slots - 1).expect("a table has under three billion items");
        let layout = Self::layout(mask, capacity);
        // SAFETY: the layout is not empty, and each write is to a distinct, aligned place in it.
        unsafe {
            let Some(start) = NonNull::new(alloc::alloc(layout)) else {
                alloc::handle_alloc_error(layout)
            };
            start.cast().write(Header::<T> {
                mask,
                capacity,
                end: AtomicU32::new(0),
                live: AtomicU32::new(0),
                filled: AtomicU32::new(0),
                last_serial: AtomicU64::new(last_serial),
                _items: PhantomData,
            });
            let index = start.add(size_of::<Self>()).cast::<AtomicU32>();
            (0..=mask as usize).for_each(|slot| index.add(slot).write(AtomicU32::new(0)));
            let items = start.add(Self::items_offset(mask)).cast::<Item<T>>();
            for position in 0..capacity as usize {
                items.add(position).write(Item(AtomicU64::new(0), PhantomData));
            }
            start.cast()
        }
    }
}

/// Frees the block alone: its anchors have been moved out or dropped.
pub(super) struct FreeBlock;

impl<T> Work<Header<T>> for FreeBlock {
    unsafe fn run(this: NonNull<Header<T>>) -> Option<Deferred> {
        // SAFETY: `allocate` made it with this layout, and the caller promises that it is unused.
        unsafe {
            let layout = Header::<T>::layout(this.as_ref().mask, this.as_ref().capacity);
            alloc::dealloc(this.as_ptr().cast(), layout);
        }
        None
    }
}

impl<'a, T> Block<'a, T> {
    /// # Safety
    /// `start` came from [`Header::allocate`] and is not freed during `'a`.
    #[inline]
    pub(super) unsafe fn at(start: NonNull<Header<T>>) -> Block<'a, T> {
        // SAFETY: `allocate` initialised these three parts at these offsets.
        unsafe {
            let header = start.as_ref();
            let index = start.add(1).cast().as_ptr();
            let items = start.byte_add(Header::<T>::items_offset(header.mask)).cast().as_ptr();
            Block {
                header,
                index: slice::from_raw_parts(index, header.mask as usize + 1),
                items: slice::from_raw_parts(items, header.capacity as usize),
            }
        }
    }
}
