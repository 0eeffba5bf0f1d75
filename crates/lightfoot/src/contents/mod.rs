//! A tmpfs node's data and extended attributes, and the quota that limits them.
//!
//! This module lies below the core so that reads and writes can reach the data without calling the
//! back end. It checks no permissions or flags: those rules are in `ops`.

mod block;
pub(crate) mod cost;
mod data;
mod frame;
#[cfg(test)]
mod model;
mod page_map;
mod pages;
mod quota;
mod xattrs;

use once_cell::race::OnceBox;

#[cfg(feature = "testing")]
pub use block::mapped_bytes;
pub(crate) use data::Data;
pub(crate) use quota::{Amount, Quota};
pub(crate) use xattrs::Xattrs;

use crate::sync::CopyLock;

/// The unit in which data is charged, and in which holes are found.
pub(crate) const PAGE: u64 = 4096;

/// A tmpfs's state for one node. It is one word until the node has data or extended attributes. The
/// box for those is made only under the node's lock.
#[derive(Default)]
pub struct ContentsCell(pub(crate) OnceBox<CopyLock<Contents>>);

/// This and its lock must fit in 40 bytes, so that a file of 100 bytes takes at most 400 in all.
#[derive(Default)]
pub(crate) struct Contents {
    pub(crate) data: Data,
    pub(crate) xattrs: Xattrs,
}

const _: () = assert!(size_of::<CopyLock<Contents>>() <= 40);
