//! The structures on the disk. Each is kept as its bytes, so fields that are unknown here survive.
//!
//! Addresses count fragments from the start of the filesystem, and 0 is a hole.

pub(crate) mod entry;
mod geometry;
pub(crate) mod group;
mod inode;
pub(crate) mod superblock;
pub(crate) mod xattr;

use std::fmt::Display;
use std::ops::Range;
use std::time::SystemTime;

pub(crate) use geometry::Geometry;
pub(crate) use group::{Counts, Group};
pub(crate) use inode::{DIRECT, Dinode, MAX_LINKS, ROOT, Time};
use lightfoot::{Errno, Error, Timestamp};
pub(crate) use superblock::Superblock;

/// What a disk writes whole or not at all. No directory entry or inode crosses one.
pub(crate) const SECTOR: u64 = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    Little,
    Big,
}

macro_rules! integers {
    ($($type:ident $put:ident),*) => {$(
        #[inline]
        pub(crate) fn $type(self, bytes: &[u8], at: usize) -> $type {
            let bytes = *bytes[at..].first_chunk().expect("the field lies within its structure");
            if self == Order::Little { $type::from_le_bytes(bytes) } else { $type::from_be_bytes(bytes) }
        }

        #[inline]
        pub(crate) fn $put(self, bytes: &mut [u8], at: usize, value: $type) {
            let value = if self == Order::Little { value.to_le_bytes() } else { value.to_be_bytes() };
            bytes[at..at + value.len()].copy_from_slice(&value);
        }
    )*};
}

impl Order {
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

pub(crate) fn damaged(structure: impl Display, how: impl Display) -> Error {
    Error::with_reason(Errno::EUCLEAN, format!("{structure} is damaged: {how}"))
}

pub(crate) fn now() -> Timestamp {
    SystemTime::now().into()
}

/// Cuts `len` bytes from `offset` at multiples of `unit`. Each part comes as the number of its
/// unit, its offset within that, and its range within the whole.
pub(crate) fn split(
    offset: u64,
    len: usize,
    unit: u64,
) -> impl Iterator<Item = (u64, usize, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let (at, start) = (offset + done as u64, done);
        done += (len - done).min((unit - at % unit) as usize);
        (start < len).then_some((at / unit, (at % unit) as usize, start..done))
    })
}
