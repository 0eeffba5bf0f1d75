//! The mounts that guests are given, copied once for all of them.
//!
//! A template is a copy of some mounts, each locked to its parent, whose own namespace has been dropped. No
//! task is ever in it, and each of its mounts owns its children. So, like any copy, it keeps its
//! filesystems active, and loses a mount whose mount point is removed. A guest starts with a copy of the
//! template's root alone, and [inherits](super::inherit) the other mounts as its walks reach them.

use std::sync::Arc;

use super::copy::{Copying, Subtree, share};
use super::{Budget, Mount, MountLock, Namespace, Place, PlaceRef};
use crate::names::Entry;
use crate::sync::{Anchor, Guard, Shared, pin};
use crate::types::{Errno, Result};

/// How many templates a namespace keeps, for guests whose roots have different mounts below them.
const KEPT_TEMPLATES: usize = 8;

/// One such copy, with what is needed to tell whether it suits a new guest.
pub(super) struct Template {
    /// The id of the mount that `root` is a copy of.
    original: u64,
    /// It was copied from the root of that mount's filesystem, so no rename can move a mount point out of
    /// it.
    is_whole: bool,
    root: Anchor<Mount>,
    len: usize,
    /// What each guest's namespace has as [`Namespace::guarded`].
    guarded: Arc<[Shared<Entry>]>,
}

impl Template {
    /// Copies the mounts at and below `top`, which is in the locked `namespace`.
    fn new(
        namespace: &Namespace,
        lock: &mut MountLock,
        top: PlaceRef<'_>,
        guard: &Guard,
    ) -> Template {
        // Widen the root, so that the template holds no reference to `top`. Each guest holds its own, and
        // one held here would keep the directory alive after its removal.
        let subtree = lock.subtree(top, guard).widened();
        let (own_namespace, copies) =
            lock.copy_to_new(&subtree, Copying { locks: true, ..Copying::default() });
        drop(own_namespace);

        let inherited = namespace.guarded().iter().cloned();
        let mut guarded: Vec<_> = subtree.points().map(share).chain(inherited).collect();
        guarded.sort_unstable_by_key(|point| point.peek().address());
        guarded.dedup_by_key(|point| point.peek().address());
        Template {
            original: top.mount.id,
            is_whole: top.entry.parent(guard).is_none(),
            root: copies[0].clone().into(),
            len: copies.len(),
            guarded: guarded.into(),
        }
    }

    /// Whether a fresh copy from `top` down would have the same mounts as this template. No mount has
    /// changed since the template was made, but a rename may have moved a mount point into `top` or out of
    /// it.
    fn fits(&self, top: PlaceRef<'_>, guard: &Guard) -> bool {
        if self.original != top.mount.id {
            return false;
        }
        if self.is_whole && top.entry.parent(guard).is_none() {
            return true;
        }
        let wanted = Subtree::children_below(top, guard).map(|child| child.point);
        wanted.eq(self.root.attached(guard).map(|child| child.point))
    }

    /// A new namespace, whose root mount shows `top`.
    fn start_guest(
        &self,
        top: &Shared<Entry>,
        limit: usize,
        budget: Arc<Budget>,
    ) -> (Namespace, Place) {
        let mut namespace = Namespace::empty(limit, budget);
        namespace.points.guarded = Some(Arc::clone(&self.guarded));
        let mount = namespace.lock().inherit_root(&self.root, top.clone(), self.len);
        (namespace, Place { entry: top.clone(), mount })
    }
}

impl Namespace {
    /// A guest's namespace, and its root. It has a locked copy of the mounts at and below `top`.
    pub(crate) fn copy_for_guest(&self, top: &Place) -> Result<(Namespace, Place)> {
        let above;
        let (mut lock, guard) = (self.lock(), pin());
        lock.inherit_all();
        above = lock.covering(top);
        let top = above.as_ref().unwrap_or(top);
        if !lock.contains(&top.mount) {
            return Err(Errno::EINVAL.into());
        }
        let known =
            lock.state.templates.iter().position(|known| known.fits(top.place_ref(), &guard));
        let position = known.unwrap_or_else(|| {
            let template = Template::new(self, &mut lock, top.place_ref(), &guard);
            let templates = &mut lock.state.templates;
            templates.truncate(KEPT_TEMPLATES - 1);
            templates.insert(0, template);
            0
        });
        // A guest has a budget of its own, but cannot get more by starting guests itself.
        let budget = match self.points.origins {
            None => Budget::new(self.budget().limits()),
            Some(_) => Arc::clone(self.budget()),
        };
        let (mut guest, root) =
            lock.state.templates[position].start_guest(&top.entry, lock.limit(), budget);
        let origin = (self.table.id, lock.state.last_id);
        guest.points.origins =
            Some([origin, self.points.origins.map_or(origin, |[_, first]| first)]);
        Ok((guest, root))
    }
}

impl MountLock<'_> {
    /// Call this *before* each change to the mounts. Until the change, the namespace's own mounts keep
    /// active every filesystem that its templates do. So dropping the templates calls no back end, and is
    /// safe under the lock. Dropped any later, a template could keep an unmount from shutting its back end
    /// down.
    pub(super) fn forget_templates(&mut self) {
        self.state.templates.clear();
    }
}
