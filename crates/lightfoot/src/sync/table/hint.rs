//! Where a table was, so that its cache lines can be fetched while its owner's still are.

use std::sync::atomic::Ordering::Relaxed;

use super::Table;
use super::block::Header;
use crate::sync::{Guard, Object};

/// The address of a table's block, moved up by a byte that holds the logarithm of its index's
/// length. It is never read through, so one that is out of date only wastes a prefetch.
#[derive(Clone, Copy)]
pub(crate) struct Hint(u64);

impl<T: Object> Table<T> {
    pub(crate) fn hint(&self, guard: &Guard) -> Hint {
        self.block(guard).map_or(Hint::NONE, |block| {
            let address = std::ptr::from_ref(block.header).addr() as u64;
            Hint(address << 8 | u64::from(block.index.len().ilog2()))
        })
    }

    #[inline(always)]
    pub(crate) fn is_at(&self, hint: Hint) -> bool {
        (self.0.load(Relaxed).addr() as u64) << 8 == hint.0 & !0xff
    }
}

impl Hint {
    pub(crate) const NONE: Hint = Hint(0);

    /// Starts fetching the header, the slot of `hash` and the first items.
    #[inline(always)]
    pub(crate) fn prefetch(self, hash: u64) {
        if self.0 != 0 {
            let (header, slots) = (self.0 >> 8, 1u64 << (self.0 % 64));
            let index = header + size_of::<Header<()>>() as u64;
            let items = index.wrapping_add(slots.wrapping_mul(4));
            prefetch(header);
            prefetch(index.wrapping_add((hash & (slots - 1)).wrapping_mul(4)));
            prefetch(items);
            prefetch(items.wrapping_add(64));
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
