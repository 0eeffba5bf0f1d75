//! Reading and writing a tmpfs file without a call into its back end.
//!
//! The copy is so short that each lock around it is a measurable cost. So a direct call takes only the lock
//! on the file's contents.
//!
//! A direct write must still exclude the holders of the node's lock and of the offset's lock. It declines
//! if it finds either held. A thread that takes one of them then takes and releases the lock on the
//! contents, and so waits for any direct write that had already found them free.
//!
//! A forced unmount does not wait for a direct read or write. The call checks for the unmount while it
//! holds the lock on the contents, so any read that follows the unmount sees the final data.

use std::hint::cold_path;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::fence;

use crate::file::{OpenFile, tmpfs_contents};
use crate::names::Entry;
use crate::node::NodeLock;
use crate::ops::io::{appends, check_range, is_access_time_due, note_write, update_access_time};
use crate::ops::set_id::{SET_GID, SET_UID};
use crate::sync::{CopyLock, Shared};
use crate::types::{Clock, CoarseClock, OpenFlags};

/// A longer write gains nothing from being direct, and a forced unmount should wait for it.
const MAX_WRITE: usize = 64 << 10;

/// Waits for a direct write in progress. Call it after locking a node, before changing its data or
/// attributes.
#[inline]
pub(in crate::ops) fn wait_for_write(entry: &Shared<Entry>, _lock: &NodeLock) {
    drop(tmpfs_contents(entry).map(CopyLock::read));
}

#[inline(always)]
pub(in crate::ops) fn read(file: &OpenFile, buffer: &mut [u8], offset: u64) -> Option<usize> {
    let contents = file.direct_contents()?.read();
    if file.place.mount.is_aborted() {
        return None;
    }
    let count = contents.data.read(buffer, offset);
    drop(contents);
    // Most reads leave the access time alone, and reading only the clock's seconds is faster.
    if is_access_time_due(file, CoarseClock::seconds()) {
        update_access_time(file);
    }
    Some(count)
}

/// Writes at `offset`, or else at the file's own offset, which it then moves.
#[inline(always)]
pub(in crate::ops) fn write(
    file: &OpenFile,
    bytes: &[u8],
    offset: Option<u64>,
    flags: OpenFlags,
) -> Option<usize> {
    let is_allowed = match offset {
        Some(_) => file.flags().writes(),
        None => file.offset.allows_direct_writes(),
    };
    if !is_allowed || !(1..=MAX_WRITE).contains(&bytes.len()) {
        return None;
    }
    let (contents, node, sb) = (file.direct_contents()?, file.place.node(), file.place.sb());
    let quota = sb.direct_quota()?;
    let mut contents = contents.write();
    if node.is_locked()
        || offset.is_none() && file.offset.is_locked()
        || file.place.mount.is_aborted()
    {
        cold_path();
        return None;
    }
    // Synchronise with the last holders of those locks, so as to see the mode and offset that they left.
    fence(Acquire);
    if node.rights().mode() & (SET_UID | SET_GID) != 0 {
        cold_path();
        return None;
    }
    let given = offset.unwrap_or_else(|| file.offset.get());
    let start = if appends(file, flags) { contents.data.size() } else { given };
    check_range(start.max(given), bytes.len()).ok()?;
    let count = contents.data.write(bytes, start, quota).ok()?;
    let (end, blocks, now) = (start + count as u64, contents.data.blocks(), CoarseClock.now());
    node.update_in_order(
        #[inline(always)]
        |attributes| {
            note_write(attributes, end, now);
            attributes.set_blocks(blocks);
        },
    );
    if offset.is_none() {
        file.offset.set_directly(end);
    }
    sb.announce_change(node, contents);
    Some(count)
}
