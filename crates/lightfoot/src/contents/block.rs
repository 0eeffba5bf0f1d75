//! A *block*: the memory for 512 consecutive pages of a large file, obtained from Linux in one
//! step.
//!
//! Fresh memory from the allocator costs a page fault for every 4 KiB, which takes longer than
//! copying the data. A block is one huge page where the kernel has those, and is otherwise faulted
//! in by one `madvise`. It comes straight from `mmap`, so adjacent blocks count as one mapping
//! against the process's limit, and a freed block goes back to the system at once.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::frame::PAGE_LEN;

pub(super) const BLOCK_PAGES: u64 = 512;
pub(super) const BLOCK_LEN: usize = BLOCK_PAGES as usize * PAGE_LEN;

/// The bytes in all blocks. Counted only for tests, whose counting allocator does not see them.
static MAPPED: AtomicUsize = AtomicUsize::new(0);

/// The bytes that tmpfs files have mapped directly, and not taken from the allocator.
#[cfg(feature = "testing")]
pub fn mapped_bytes() -> usize {
    MAPPED.load(Relaxed)
}

pub(super) struct Block(system::Mapping);

impl Block {
    /// `None` if the mapping fails, or on a platform without blocks.
    pub(super) fn zeroed() -> Option<Block> {
        let block = Block(system::Mapping::new()?);
        if cfg!(feature = "testing") {
            MAPPED.fetch_add(BLOCK_LEN, Relaxed);
        }
        Some(block)
    }

    /// The file's page `number`, which is one of this block's.
    #[inline]
    pub(super) fn page(&self, number: u64) -> &[u8] {
        &self.0.bytes()[(number % BLOCK_PAGES) as usize * PAGE_LEN..][..PAGE_LEN]
    }

    #[inline]
    pub(super) fn page_mut(&mut self, number: u64) -> &mut [u8] {
        &mut self.0.bytes_mut()[(number % BLOCK_PAGES) as usize * PAGE_LEN..][..PAGE_LEN]
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if cfg!(feature = "testing") {
            MAPPED.fetch_sub(BLOCK_LEN, Relaxed);
        }
    }
}

/// The calls go through the C library, so that sanitizers see when an address is mapped again.
#[cfg(all(target_os = "linux", not(miri)))]
#[allow(unsafe_code)]
mod system {
    use std::ptr::null_mut;

    use super::BLOCK_LEN;

    pub(super) struct Mapping(*mut [u8; BLOCK_LEN]);

    // SAFETY: it owns plain bytes, as a box would.
    unsafe impl Send for Mapping {}
    // SAFETY: as for `Send`.
    unsafe impl Sync for Mapping {}

    impl Mapping {
        pub(super) fn new() -> Option<Mapping> {
            let access = libc::PROT_READ | libc::PROT_WRITE;
            let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            // A huge page must be aligned, so map twice its length and trim the ends.
            // SAFETY: a new mapping at an address of the kernel's choice touches nothing in use.
            let wide = unsafe { libc::mmap(null_mut(), 2 * BLOCK_LEN, access, kind, -1, 0) };
            if wide == libc::MAP_FAILED {
                return None;
            }
            // Linux places each mapping below the last, so the highest aligned address adjoins the
            // previous block.
            let lead = BLOCK_LEN - wide.addr() % BLOCK_LEN;
            let start = wide.wrapping_byte_add(lead);
            // SAFETY: each range lies in the new mapping, to which nothing refers yet. Should a call
            // fail, as the last does before Linux 5.14, the block is still mapped and zeroed.
            unsafe {
                libc::munmap(wide, lead);
                if lead < BLOCK_LEN {
                    libc::munmap(start.byte_add(BLOCK_LEN), BLOCK_LEN - lead);
                }
                libc::madvise(start, BLOCK_LEN, libc::MADV_HUGEPAGE);
                libc::madvise(start, BLOCK_LEN, libc::MADV_POPULATE_WRITE);
            }
            Some(Mapping(start.cast()))
        }

        #[inline]
        pub(super) fn bytes(&self) -> &[u8; BLOCK_LEN] {
            // SAFETY: the bytes are mapped and initialised, and are reached only through `self`.
            unsafe { &*self.0 }
        }

        #[inline]
        pub(super) fn bytes_mut(&mut self) -> &mut [u8; BLOCK_LEN] {
            // SAFETY: as for `bytes`.
            unsafe { &mut *self.0 }
        }
    }

    impl Drop for Mapping {
        fn drop(&mut self) {
            // SAFETY: the range is this mapping's own, and no borrow of it is left.
            unsafe { libc::munmap(self.0.cast(), BLOCK_LEN) };
        }
    }
}

#[cfg(not(all(target_os = "linux", not(miri))))]
mod system {
    use super::BLOCK_LEN;

    /// This platform has no blocks, so every page gets a frame.
    pub(super) enum Mapping {}

    impl Mapping {
        pub(super) fn new() -> Option<Mapping> {
            None
        }

        pub(super) fn bytes(&self) -> &[u8; BLOCK_LEN] {
            match *self {}
        }

        pub(super) fn bytes_mut(&mut self) -> &mut [u8; BLOCK_LEN] {
            match *self {}
        }
    }
}
