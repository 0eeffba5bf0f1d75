//! Reading and writing a tmpfs file without a call into its back end.
//!
//! The copy is so short that each lock around it shows. So a direct call takes only the lock on the
//! file's contents.
//!
//! A direct write also stands in for the node's lock and the offset's. It declines if it finds either
//! held. Whoever takes one of them then passes through the lock on the contents, and so waits for a
//! direct write that has already looked.
//!
//! A forced unmount does not wait for a direct call. The call asks about the unmount while it holds
//! the contents, so any read that follows the unmount sees the data as it will stay.

use std::hint::cold_path;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::fence;

use crate::contents::{Contents, ContentsCell};
use crate::mount::Place;
use crate::names::{Entry, Superblock};
use crate::node::{MountedBackend, Node, NodeLock};
use crate::ops::file::{OpenFile, check_range, note_write};
use crate::ops::set_id::{SET_GID, SET_UID};
use crate::sync::{CopyLock, Shared};
use crate::types::{Clock, CoarseClock, OpenFlags};

/// A longer write gains nothing from being direct, and a forced unmount should wait for it.
const MAX_WRITE: usize = 64 << 10;

#[inline(always)]
pub(in crate::ops) fn mounted(place: &Place) -> &MountedBackend {
    Superblock::mounted(place.mount.sb.held(place.mount.held())).get()
}

#[inline]
fn contents(entry: &Shared<Entry>) -> Option<&CopyLock<Contents>> {
    Node::state::<ContentsCell>(Entry::held_node(entry.held()))?.0.get()
}

/// `None` unless the back end is a tmpfs itself, and the file has had data. A user's clock is not to
/// run under the lock on the contents.
fn direct_contents(place: &Place) -> Option<&CopyLock<Contents>> {
    let traits = &mounted(place).traits;
    traits.in_memory.filter(|_| traits.clock.is_none()).and_then(|_| contents(&place.entry))
}

/// Comes between locking a node and changing its data or attributes.
#[inline]
pub(in crate::ops) fn wait_for_write(entry: &Shared<Entry>, _lock: &NodeLock) {
    drop(contents(entry).map(CopyLock::read));
}

impl OpenFile {
    #[inline(always)]
    pub(in crate::ops) fn direct_contents(&self) -> Option<&CopyLock<Contents>> {
        self.place.part(direct_contents)
    }

    #[inline(always)]
    pub(in crate::ops) fn read_directly(&self, buffer: &mut [u8], offset: u64) -> Option<usize> {
        let contents = self.direct_contents()?.read();
        if self.place.mount.is_killed() {
            return None;
        }
        let count = contents.data.read(buffer, offset);
        drop(contents);
        // Most reads leave the access time, and the system tells its seconds faster than its time.
        if self.is_access_due(CoarseClock::seconds()) {
            self.note_access();
        }
        Some(count)
    }

    /// Writes at `offset`, or else at the file's own offset, which it then moves.
    #[inline(always)]
    pub(in crate::ops) fn write_directly(
        &self,
        bytes: &[u8],
        offset: Option<u64>,
        flags: OpenFlags,
    ) -> Option<usize> {
        let is_allowed = match offset {
            Some(_) => self.flags.writes(),
            None => self.writes_directly.load(Relaxed),
        };
        if !is_allowed || !(1..=MAX_WRITE).contains(&bytes.len()) {
            return None;
        }
        let (contents, node) = (self.direct_contents()?, self.place.node());
        let (mount, quota) = (&*self.place.mount, mounted(&self.place).traits.quota.as_deref()?);
        let mut contents = contents.write();
        if node.is_locked() || offset.is_none() && self.turn.is_locked() || mount.is_killed() {
            cold_path();
            return None;
        }
        // The mode and the offset are to be as the last holders of those locks left them.
        fence(Acquire);
        if node.rights().mode() & (SET_UID | SET_GID) != 0 {
            cold_path();
            return None;
        }
        let given = offset.unwrap_or_else(|| self.offset.load(Relaxed));
        let start = if self.appends(flags) { contents.data.size() } else { given };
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
            self.offset.store(end, Relaxed);
        }
        drop(contents);
        mount.sb.announce_change(node);
        Some(count)
    }
}
