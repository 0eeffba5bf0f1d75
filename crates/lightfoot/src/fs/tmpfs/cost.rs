//! What each thing in a tmpfs is charged, so that no route to memory is free.

use super::quota::Amount;
use crate::types::FileType;

/// An entry with a name of up to 16 bytes, and its place in its directory's table.
const NAME: u64 = 128;
const NODE: u64 = 128;
/// A directory's smallest table.
const TABLE: u64 = 256;
/// The allocations behind a long name, a link's target or an extended attribute.
const OVERHEAD: u64 = 96;
/// Where a node keeps its data and extended attributes, once it has had either.
pub(super) const CONTENTS: u64 = 80;
/// The smallest map of extended attributes.
pub(super) const FIRST_XATTR: u64 = 384;

/// One name of a file. As on Linux, each takes an inode, the first being the file's own.
#[inline]
pub(super) fn name(name: &[u8], is_extra: bool) -> Amount {
    let long = if name.len() > 16 { OVERHEAD + name.len() as u64 } else { 0 };
    Amount { bytes: NAME + long, inodes: is_extra.into() }
}

/// A node without its data and names. `size` counts only for a symlink.
#[inline]
pub(super) fn node(file_type: FileType, size: u64) -> Amount {
    let more = match file_type {
        FileType::Directory => TABLE,
        FileType::Symlink => OVERHEAD + size,
        _ => 0,
    };
    Amount { bytes: NODE + more, inodes: 1 }
}

pub(super) fn xattr(name: &[u8], value: &[u8]) -> u64 {
    OVERHEAD + (name.len() + value.len()) as u64
}
