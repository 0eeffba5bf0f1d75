//! What each object in a tmpfs is charged, so that a guest cannot take memory that the quota does
//! not count. Data and extended attributes are charged in `data`, `pages` and `xattrs`.

use super::Amount;
use crate::types::FileType;

/// An entry with a name of up to 16 bytes, and its place in its directory's table.
const NAME: u64 = 128;
const NODE: u64 = 128;
/// A directory's smallest table.
const TABLE: u64 = 256;
/// The allocations behind a long name or a link's target.
const OVERHEAD: u64 = 96;
/// The box that holds a node's data and extended attributes, once it has had either.
pub(crate) const CONTENTS: u64 = 80;

/// One name of a file. As on Linux, each name after the first (`is_extra`) counts as an inode.
#[inline]
pub(crate) fn name(name: &[u8], is_extra: bool) -> Amount {
    let long = if name.len() > 16 { OVERHEAD + name.len() as u64 } else { 0 };
    Amount { bytes: NAME + long, inodes: is_extra.into() }
}

/// A node without its data and names. `size` counts only for a symlink.
#[inline]
pub(crate) fn node(file_type: FileType, size: u64) -> Amount {
    let more = match file_type {
        FileType::Directory => TABLE,
        FileType::Symlink => OVERHEAD + size,
        _ => 0,
    };
    Amount { bytes: NODE + more, inodes: 1 }
}

/// A new node, with its `name` if it gets one.
#[inline]
pub(crate) fn new_node(file_type: FileType, size: u64, name: Option<&[u8]>) -> Amount {
    let Amount { bytes, inodes } = node(file_type, size);
    Amount { bytes: bytes + name.map_or(0, |name| self::name(name, false).bytes), inodes }
}
