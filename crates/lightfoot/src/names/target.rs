//! The node that one call into a back end is about, and what the call does to its attributes.

use std::cell::Cell;

use super::{ActiveCall, Entry, path};
use crate::backend::{CoreInode, Lease, Reports};
use crate::node::{Node, NodeArg};
use crate::sync::Held;
use crate::types::{Attributes, Errno, Error, Metadata, Packed, Result};

/// The core's side of an [`Inode`](crate::backend::Inode) during one call. Its ticket is taken before the
/// call, to order the attributes that the back end reports against other answers and changes.
pub(crate) struct CallTarget<'a> {
    op: &'a ActiveCall<'a>,
    entry: Held<'a, Entry>,
    ticket: u64,
    reported: Cell<bool>,
    /// The caller is a rename, which has locked the paths itself.
    pub(super) paths_are_locked: bool,
}

impl<'a> CallTarget<'a> {
    #[inline(always)]
    pub(super) fn new(op: &'a ActiveCall<'a>, entry: Held<'a, Entry>) -> CallTarget<'a> {
        let ticket = op.mounted.ticket();
        CallTarget { op, entry, ticket, reported: Cell::new(false), paths_are_locked: false }
    }

    /// For `open`, `read` or `close`.
    #[inline(always)]
    pub(super) fn for_reading(op: &'a ActiveCall<'a>, entry: Held<'a, Entry>) -> CallTarget<'a> {
        // Ticket 0 is older than any other, so if the back end reports despite its promise, the report is
        // ignored.
        let ticket = if op.sb.protocol.reports == Reports::Never { 0 } else { op.mounted.ticket() };
        CallTarget { op, entry, ticket, reported: Cell::new(false), paths_are_locked: false }
    }

    #[inline(always)]
    pub(crate) fn arg(&self) -> NodeArg<'_> {
        let node = Entry::held_node(self.entry);
        NodeArg { node, mounted: self.op.mounted, core: self, ticket: self.ticket }
    }

    #[inline]
    fn node(&self) -> &Node {
        self.entry.peek().node()
    }

    pub(super) fn refresh(&self, attributes: &Attributes, lease: Lease) {
        let Some(leased) = self.node().leased() else { return };
        let outcome = leased.refresh(self.node(), Packed::new(attributes), lease, self.ticket);
        self.reported.set(outcome.kept);
        if outcome.rights_changed {
            self.entry.change();
        }
    }

    /// Records a change that succeeded. `apply` does to the attributes what Linux would. For a resident
    /// back end the result is the truth; for a cached one it is a guess, used only if the back end can no
    /// longer be asked. The attributes may already show the change, so `apply` must set values and never
    /// add to them.
    #[inline(always)]
    pub(crate) fn changed(&self, apply: impl FnOnce(&mut Packed)) {
        let node = self.node();
        self.op.note_change(self.node());
        match node.leased() {
            None if self.op.mounted.traits.clock.is_none() => node.update_in_order(apply),
            None => node.update(apply),
            Some(leased) => {
                let reported = self.reported.get().then_some(self.ticket);
                leased.settle(node, reported, self.op.mounted.ticket(), apply);
            }
        }
    }

    /// Passes on the result of a change. One that failed may have been made in part, so it ends the lease
    /// of the attributes and is announced all the same.
    #[inline(always)]
    pub(crate) fn attempt<T>(&self, result: Result<T>) -> Result<T> {
        if let Err(error) = &result {
            self.op.expire(self.node());
            if *error == Errno::ESTALE {
                self.op.expire_name_of(&self.entry.share());
            }
        }
        result
    }
}

impl CoreInode for CallTarget<'_> {
    fn metadata(&self) -> Metadata {
        Metadata { packed: self.node().attributes(), dev: self.op.sb.dev }
    }

    fn report(&self, attributes: &Attributes, lease: Lease) {
        self.refresh(attributes, lease);
    }

    fn set_extent(&self, size: u64, blocks: u64) {
        self.node().update(|attributes| {
            attributes.set_size(size);
            attributes.set_blocks(blocks);
        });
    }

    fn with_path(&self, use_path: &mut dyn FnMut(&[u8])) -> Result<()> {
        let sb = self.op.sb;
        let Some(cache) = sb.cache.as_ref().filter(|_| sb.protocol.reaches_by_path()) else {
            return Err(Error::with_reason(Errno::EINVAL, "the back end does not reach by path"));
        };
        let _paths = (!self.paths_are_locked).then(|| cache.read_paths());
        use_path(&path::from_root(self.entry.peek()).ok_or(Errno::ESTALE)?);
        Ok(())
    }

    #[cfg(target_os = "linux")]
    fn with_name(&self, use_name: &mut dyn FnMut(u64, &[u8])) {
        let _paths = self
            .op
            .sb
            .cache
            .as_ref()
            .filter(|_| !self.paths_are_locked)
            .map(|cache| cache.read_paths());
        let (entry, guard) = (self.entry.peek(), crate::sync::pin());
        let Some(parent) = entry.parent(&guard).filter(|_| !entry.is_detached()) else { return };
        let (parent, name) =
            (parent.node().attributes().unpack().ino, entry.name(&guard).to_buffer());
        drop(guard);
        use_name(parent, &name);
    }
}
