//! The node that one call into a back end is about, and what the call does to its attributes.

use std::cell::Cell;

use super::{ActiveCall, Entry, path};
use crate::backend::{CoreInode, Lease, Reports};
use crate::node::{Node, NodeArg};
use crate::sync::Held;
use crate::types::{Attributes, Errno, Error, Metadata, Packed, Result};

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
        // With the oldest of tickets, a report that came even so would be thrown away.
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

    /// Ends a change that succeeded. `apply` is what Linux would do to the attributes: the truth
    /// if the back end is resident, and otherwise a stand-in for when it cannot be asked. It may
    /// meet attributes that already show the change, so it sets values and adds none.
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

    /// Passes on the result of a change. One that failed may have been made in part.
    #[inline(always)]
    pub(crate) fn attempt<T>(&self, result: Result<T>) -> Result<T> {
        if result.is_err() {
            self.op.note_change(self.node());
            self.op.mounted.expire(self.node());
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
}
