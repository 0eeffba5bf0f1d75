//! The on-disk structures. Each is kept as raw bytes, so that fields which lightfoot does not know
//! are preserved.
//!
//! An *address* counts fragments from the start of the filesystem, and address 0 is a hole.

pub(crate) mod entry;
mod flags;
mod geometry;
pub(crate) mod group;
mod inode;
pub(crate) mod superblock;
pub(crate) mod xattr;

use std::time::SystemTime;

pub(crate) use geometry::{DIRECT, Geometry};
pub(crate) use group::{Counts, Group};
pub(crate) use inode::{Dinode, MAX_LINKS, ROOT, Time};
use lightfoot::Timestamp;
pub(crate) use superblock::Superblock;

/// The unit that a disk writes atomically. No directory entry or inode crosses a sector boundary.
pub(crate) const SECTOR: u64 = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ByteOrder {
    Little,
    Big,
}

macro_rules! integers {
    ($($type:ident $put:ident),*) => {$(
        #[inline]
        pub(crate) fn $type(self, bytes: &[u8], at: usize) -> $type {
            let bytes = *bytes[at..].first_chunk().expect("the field lies within its structure");
            if self == ByteOrder::Little { $type::from_le_bytes(bytes) } else { $type::from_be_bytes(bytes) }
        }

        #[inline]
        pub(crate) fn $put(self, bytes: &mut [u8], at: usize, value: $type) {
            let value = if self == ByteOrder::Little { value.to_le_bytes() } else { value.to_be_bytes() };
            bytes[at..at + value.len()].copy_from_slice(&value);
        }
    )*};
}

impl ByteOrder {
    integers!(u16 put_u16, u32 put_u32, u64 put_u64);

    /// Whether the check-hash that `bytes` have at `at` is right.
    fn has_hash(self, bytes: &[u8], at: usize) -> bool {
        self.u32(bytes, at) == check_hash(bytes, at)
    }

    fn put_hash(self, bytes: &mut [u8], at: usize) {
        self.put_u32(bytes, at, check_hash(bytes, at));
    }
}

/// CRC32C without its final inversion, with the hash's own field taken as zero.
fn check_hash(bytes: &[u8], at: usize) -> u32 {
    !([&bytes[..at], &[0; 4], &bytes[at + 4..]].into_iter().fold(0, crc32c::crc32c_append))
}

pub(crate) fn now() -> Timestamp {
    SystemTime::now().into()
}
