//! Naming one field of an object by its offset.
//!
//! The reclaimer relies on finding the *same* field of an object each time. A method could return a
//! different one, or another object's. A constant offset cannot.

use std::marker::PhantomData;

/// A field of type `F` in an `O`. Make one with [`field!`].
pub(crate) struct Field<O: ?Sized, F> {
    pub(super) offset: usize,
    _types: PhantomData<fn(&O) -> &F>,
}

impl<O, F> Field<O, F> {
    /// # Safety
    /// `_pick` returns a pointer to the field that lies at `offset`, and that field is aligned.
    pub(crate) const unsafe fn new(offset: usize, _pick: fn(&O) -> *const F) -> Field<O, F> {
        Field { offset, _types: PhantomData }
    }
}

impl<O: ?Sized, F> Field<O, F> {
    #[inline(always)]
    pub(super) fn of(self, object: &O) -> &F {
        // SAFETY: every `O` has an `F` there.
        unsafe { &*std::ptr::from_ref(object).byte_add(self.offset).cast() }
    }
}

/// The [`Field`] of this type and name.
macro_rules! field {
    ($type:ty, $name:ident) => {{
        // The reference does not compile for a packed field, and its type is exactly the field's.
        let pick = |object: &$type| std::ptr::from_ref(&object.$name);
        #[allow(unsafe_code)]
        // SAFETY: both arguments name the same field.
        unsafe {
            $crate::sync::Field::new(std::mem::offset_of!($type, $name), pick)
        }
    }};
}
pub(crate) use field;
