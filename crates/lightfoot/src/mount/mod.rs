//! Mounts: which filesystem shows at which entry, for the tasks of one namespace.
//!
//! A mount's table holds the mounts on its entries, and each of those holds its parent, as with
//! entries. Crossing one is a flag test and a lookup in that table, with no lock.

mod namespace;
mod options;
mod place;
mod printed;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Acquire;

pub(crate) use namespace::Namespace;
pub use options::MountOptions;
pub(crate) use place::{JumpCell, Place, Spot, StoredPlace};
pub(crate) use printed::{Printed, print_locked, print_pinned};

use crate::backend::{Backend, Caller};
use crate::names::{Entry, Tree, Visit};
use crate::sync::{Anchor, Edge, Gate, Guard, Held, Last, Object, Ref, Swap, Table, Watch};
use crate::types::{Errno, Result};

pub(crate) struct Mount {
    pub(crate) tree: Edge<Tree>,
    pub(crate) root: Edge<Entry>,
    /// Where it is mounted. Empty for a namespace's root, and once it is detached.
    attachment: Swap<StoredPlace>,
    children: Table<Mount>,
    /// Changes with the mounts on this one. Closed once it is in no namespace.
    watch: Watch,
    namespace: u64,
    read_only: AtomicBool,
    /// Around every call into the back end through this mount.
    gate: Gate,
}

impl Object for Mount {
    fn last_user_gone(&self, last: &mut Last) {
        self.gate.close();
        drop(last.cut(&self.root));
        // There is nobody left to tell of a failure.
        let _ = Tree::leave(last.cut(&self.tree).held());
    }

    #[inline]
    fn watch(&self) -> Option<&Watch> {
        Some(&self.watch)
    }
}

impl Mount {
    fn new(
        backend: impl Backend,
        options: &MountOptions,
        namespace: u64,
        watch: Watch,
    ) -> Anchor<Mount> {
        let (tree, root) = Tree::new(backend);
        Anchor::new(Mount {
            tree: Edge::new(tree),
            root: Edge::new(root),
            attachment: Swap::new(None),
            children: Table::new(),
            watch,
            namespace,
            read_only: AtomicBool::new(options.read_only),
            gate: Gate::new(),
        })
    }

    /// Enters the filesystem on behalf of `caller`.
    #[inline(always)]
    pub(crate) fn visit<'a>(this: Held<'a, Mount>, caller: &'a Caller) -> Result<Visit<'a>> {
        Visit::new(this.get().tree.held(this), &this.get().gate, caller)
    }

    #[inline]
    pub(crate) fn is_read_only(&self) -> bool {
        self.read_only.load(Acquire) || self.tree.read_only
    }

    /// EROFS unless changes are allowed.
    #[inline]
    pub(crate) fn want_write(&self) -> Result<()> {
        if self.is_read_only() { Err(Errno::EROFS.into()) } else { Ok(()) }
    }

    /// The mount directly on `point`, which is one of this mount's entries.
    #[inline]
    fn child<'g>(&'g self, point: Ref<'_, Entry>, guard: &'g Guard) -> Option<Ref<'g, Mount>> {
        let is_on_point =
            |child: &Mount| child.attachment(guard).is_some_and(|at| at.entry == point);
        Some(
            self.children.find(self.tree.keys.hash_address(point.address()), guard, is_on_point)?.0,
        )
    }

    #[inline]
    fn attachment<'g>(&self, guard: &'g Guard) -> Option<Spot<'g>> {
        Some(self.attachment.load(guard)?.get().spot())
    }
}
