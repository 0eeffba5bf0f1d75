//! A *frame*: the memory for one page of a file, aligned to a cache line.

use super::PAGE;

pub(super) const PAGE_LEN: usize = PAGE as usize;
/// A copy is much faster between addresses that start cache lines.
const CACHE_LINE: usize = 64;

/// A page that starts a cache line.
pub(super) struct Frame(Box<Padded>);

/// An oversized allocation, within which the page is aligned by hand. For an alignment above 16,
/// glibc's allocator takes a slow path and does not reuse freed memory for the next request of the
/// same size.
#[repr(align(16))]
struct Padded([u8; PAGE_LEN + CACHE_LINE - 16]);

impl Frame {
    #[inline(never)]
    pub(super) fn zeroed() -> Frame {
        Frame(Box::new(Padded([0; _])))
    }

    #[inline(always)]
    fn start(&self) -> usize {
        self.0.0.as_ptr().addr().wrapping_neg() & (CACHE_LINE - 16)
    }

    #[inline(always)]
    pub(super) fn bytes(&self) -> &[u8] {
        &self.0.0[self.start()..][..PAGE_LEN]
    }

    #[inline(always)]
    pub(super) fn bytes_mut(&mut self) -> &mut [u8] {
        let start = self.start();
        &mut self.0.0[start..][..PAGE_LEN]
    }
}
