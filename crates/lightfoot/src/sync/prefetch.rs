//! Hints to the processor, so that cache misses overlap.

/// Starts fetching the cache lines at these offsets from `address`, which need not be valid.
#[inline(always)]
pub(super) fn prefetch<const N: usize>(_address: usize, _offsets: [usize; N]) {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    for offset in _offsets {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        let line = std::ptr::without_provenance(_address.wrapping_add(offset));
        // SAFETY: every x86-64 processor has the instruction, which faults on no address.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(line) };
    }
}

/// Starts taking a cache line from whoever wrote it last. Reading it first and then writing it would
/// wait for that core twice.
#[inline(always)]
pub(crate) fn prefetch_to_write<T>(_place: *const T) {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: it changes nothing and faults on no address. Processors that lack it skip it.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _place.addr(), options(nostack, preserves_flags));
    }
}
