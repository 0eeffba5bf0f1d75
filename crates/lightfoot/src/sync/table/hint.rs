//! Where a table was, so that its cache lines can be fetched while its owner's still are.

use super::Table;
use crate::sync::{Guard, Object};

/// The address of a table's index, with the logarithm of its length in the top byte. It is never
/// read through, so one that is out of date only wastes a prefetch.
#[derive(Clone, Copy)]
pub(crate) struct Hint(u64);

impl<T: Object> Table<T> {
    pub(crate) fn hint(&self, guard: &Guard) -> Hint {
        self.block(guard).map_or(Hint::NONE, |block| {
            Hint(block.index.as_ptr().addr() as u64 | u64::from(block.index.len().ilog2()) << 56)
        })
    }
}

impl Hint {
    pub(crate) const NONE: Hint = Hint(0);

    /// Starts fetching the header, the slot of `hash` and the first items.
    #[inline(always)]
    pub(crate) fn prefetch(self, hash: u64) {
        if self.0 != 0 {
            let (index, slots) = (self.0 << 8 >> 8, 1u64 << ((self.0 >> 56) % 64));
            let items = index.wrapping_add(slots.wrapping_mul(4));
            for address in [
                index.wrapping_sub(32),
                index.wrapping_add((hash & (slots - 1)).wrapping_mul(4)),
                items,
                items.wrapping_add(64),
            ] {
                prefetch(address);
            }
        }
    }
}

#[inline(always)]
fn prefetch(_address: u64) {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: every x86-64 processor has the instruction, which faults on no address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::without_provenance(_address as usize));
    }
}
