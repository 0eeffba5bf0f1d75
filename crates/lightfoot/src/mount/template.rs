//! The mounts that guests are given, copied once for all of them.
//!
//! A template is a locked copy of some mounts whose own namespace has ended. No task is ever in it,
//! and each of its mounts keeps those on it. So it holds its filesystems as any copy would, and
//! loses a mount whose point is removed. A guest starts with a copy of the template's root alone,
//! and [inherits](super::inherit) the other mounts as it comes to them.

use std::sync::Arc;

use super::copy::{Copying, Subtree, share};
use super::{Mount, MountLock, Namespace, Place, PlaceRef};
use crate::names::Entry;
use crate::sync::{Anchor, Guard, Shared, pin};
use crate::types::{Errno, Result};

/// How many templates a namespace keeps, for guests whose roots have different mounts below them.
const KEPT_TEMPLATES: usize = 8;

pub(super) struct Template {
    /// The id of the mount that `root` is a copy of.
    original: u64,
    /// It was copied from the root of that mount's filesystem, which no point can leave.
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
        // Each guest holds its own `top`. Held here, it would outlast its removal.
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

    /// Whether a copy from `top` down would have these mounts. No mount has changed since this one
    /// was made, but a rename may have carried a point into `top` or out of it.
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
    fn start_guest(&self, top: &Shared<Entry>, limit: usize) -> (Namespace, Place) {
        let mut namespace = Namespace::empty(limit);
        namespace.guarded = Some(Arc::clone(&self.guarded));
        let mount = namespace.lock().inherit_root(&self.root, top.clone(), self.len);
        (namespace, Place { entry: top.clone(), mount })
    }
}

impl Namespace {
    /// A namespace of what shows at `top` and below, locked as it is, and its root.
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
        let (mut guest, root) =
            lock.state.templates[position].start_guest(&top.entry, lock.limit());
        let origin = (self.table.id, lock.state.last_id);
        guest.origins = Some([origin, self.origins.map_or(origin, |[_, first]| first)]);
        Ok((guest, root))
    }
}

impl MountLock<'_> {
    /// To be called *before* each change. Until then the namespace's own mounts hold all that its
    /// templates do, so dropping those calls no back end and can be done under the lock. Dropped
    /// any later, a template could keep an unmount from shutting its back end down.
    pub(super) fn forget_templates(&mut self) {
        self.state.templates.clear();
    }
}
