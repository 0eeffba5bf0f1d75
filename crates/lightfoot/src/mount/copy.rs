//! Copying mounts, for a bind or a new namespace. The copies share their filesystems' caches.

use std::sync::Arc;

use super::attachment::ChildMount;
use super::namespace::NewMount;
use super::slab::USUAL_MOUNTS;
use super::{Mount, MountLock, Namespace, Place, PlaceRef};
use crate::names::{ActiveSuperblock, Entry};
use crate::sync::{Guard, Ref, Shared, pin};

/// The mounts that are to be copied, each listed after its parent. Their namespace must stay locked for as
/// long as this exists.
pub(crate) struct Subtree<'g>(Vec<Original<'g>>);

/// One mount of a [`Subtree`], and the entry that becomes the root of its copy.
struct Original<'g> {
    mount: Ref<'g, Mount>,
    root: Ref<'g, Entry>,
    /// The parent's index in the subtree, and the mount point in that parent. `None` for the first mount.
    point: Option<(usize, Ref<'g, Entry>)>,
}

/// How copies differ from their originals.
#[derive(Clone, Copy, Default)]
pub(crate) struct Copying {
    pub(crate) makes_read_only: bool,
    /// Each copy is locked to its parent, and its restrictions can no longer be lifted.
    pub(crate) locks: bool,
}

impl<'g> Subtree<'g> {
    /// Only the mount of `top`, with `top` as the root of the copy.
    pub(crate) fn alone(top: PlaceRef<'g>) -> Subtree<'g> {
        Subtree(vec![Original { mount: top.mount, root: top.entry, point: None }])
    }

    /// The children of `top`'s mount whose mount points are at or below `top`.
    pub(super) fn children_below(
        top: PlaceRef<'g>,
        guard: &'g Guard,
    ) -> impl Iterator<Item = ChildMount<'g>> {
        copyable(top.mount, guard).filter(move |child| child.point.is_within(&top.entry))
    }

    /// The mount of `top`, its children `first`, and all descendants of those children.
    fn gather(
        top: PlaceRef<'g>,
        first: impl Iterator<Item = ChildMount<'g>>,
        guard: &'g Guard,
    ) -> Subtree<'g> {
        let (mut all, mut pending) =
            (Vec::with_capacity(USUAL_MOUNTS), Vec::with_capacity(USUAL_MOUNTS));
        all.push(Original { mount: top.mount, root: top.entry, point: None });
        let mut children = Vec::with_capacity(USUAL_MOUNTS);
        children.extend(first);
        loop {
            // The oldest is taken first, which decides the copies' ids.
            children.sort_by_key(|child| child.order);
            pending.extend(children.drain(..).rev().map(|child| (all.len() - 1, child)));
            let Some((parent, ChildMount { mount, point, .. })) = pending.pop() else { break };
            all.push(Original { mount, root: mount.root(), point: Some((parent, point)) });
            children.extend(copyable(mount, guard));
        }
        Subtree(all)
    }

    /// The same mounts, but the first copy gets the root of its original instead of `top`.
    pub(super) fn widened(mut self) -> Subtree<'g> {
        self.0[0].root = self.0[0].mount.root();
        self
    }

    pub(super) fn points(&self) -> impl Iterator<Item = Ref<'g, Entry>> {
        self.0.iter().filter_map(|original| Some(original.point?.1))
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }
}

/// The children of `mount`, except those whose mount point was removed and that are about to be detached.
fn copyable<'g>(mount: Ref<'g, Mount>, guard: &'g Guard) -> impl Iterator<Item = ChildMount<'g>> {
    mount.get().attached(guard).filter(|child| !child.point.is_removed())
}

/// Takes a reference to a mount's root or mount point. That cannot fail while the namespace is locked,
/// because the mount keeps both entries alive.
pub(super) fn share(entry: Ref<'_, Entry>) -> Shared<Entry> {
    entry.try_share().expect("a mount holds its root and its point")
}

impl MountLock<'_> {
    /// The mount of `top`, from there down, and all that is mounted below `top`.
    pub(crate) fn subtree<'g>(&mut self, top: PlaceRef<'g>, guard: &'g Guard) -> Subtree<'g> {
        self.inherit_below(top.mount, guard);
        Subtree::gather(top, Subtree::children_below(top, guard), guard)
    }

    /// Whether a non-recursive bind of `top` would reveal a directory that a locked mount hides.
    pub(crate) fn would_uncover(&self, top: PlaceRef<'_>) -> bool {
        let guard = pin();
        let is_hiding =
            |child: ChildMount| child.mount.is_locked() && child.point.is_within(&top.entry);
        let mut parents = [Some(top.mount), top.mount.template.load(&guard)].into_iter().flatten();
        self.state.has_locks && parents.any(|parent| parent.get().attached(&guard).any(is_hiding))
    }

    /// Adds a copy of each mount, in order. The caller has to attach the first.
    pub(crate) fn add_copies(&mut self, subtree: &Subtree, how: Copying) -> Vec<Shared<Mount>> {
        let mut copies: Vec<Shared<Mount>> = Vec::with_capacity(subtree.len());
        self.state.mounts.reserve(subtree.len());
        for Original { mount, root, point } in &subtree.0 {
            let options = mount.options();
            let options = options.read_only(options.is_read_only() || how.makes_read_only);
            let fixed = if how.locks { options.fixable() } else { mount.fixed };
            let (sb, root) = (ActiveSuperblock::join(mount.sb_ref()), share(*root));
            let is_locked = how.locks || mount.is_locked();
            self.state.has_locks |= is_locked;
            let copy = self.add(NewMount { fixed, is_locked, ..NewMount::new(sb, root, options) });
            if let Some((parent, point)) = *point {
                self.attach(&copy, share(point), &copies[parent]);
            }
            copies.push(copy);
        }
        copies
    }
}

impl Namespace {
    /// A copy of the whole namespace. Each of `places` that is in this namespace is moved to the same place
    /// in the copy.
    pub(crate) fn copy(&self, places: [&mut Place; 2]) -> Namespace {
        let (mut lock, guard) = (self.lock(), pin());
        lock.inherit_all();
        let root = lock.state.root.and_then(|root| lock.state.mounts.get(root));
        let subtree = root.map_or(Subtree(Vec::new()), |root| {
            Subtree::gather(PlaceRef::root_of(root.peek()), copyable(root.peek(), &guard), &guard)
        });
        let (mut namespace, copies) = lock.copy_to_new(&subtree, Copying::default());
        places.into_iter().for_each(|place| subtree.carry(place, &copies));
        namespace.points.guarded.clone_from(&self.points.guarded);
        namespace.points.origins = self.points.origins;
        namespace
    }
}

impl MountLock<'_> {
    pub(super) fn copy_to_new(
        &self,
        subtree: &Subtree,
        how: Copying,
    ) -> (Namespace, Vec<Shared<Mount>>) {
        // A task can make any number of copies, so they share one budget.
        let namespace = Namespace::empty(self.state.limit, Arc::clone(&self.table.budget));
        let copies = namespace.lock().add_copies(subtree, how);
        (namespace, copies)
    }
}

impl Subtree<'_> {
    /// Moves `place` to the copy of its mount, if there is one.
    fn carry(&self, place: &mut Place, copies: &[Shared<Mount>]) {
        if let Some(at) = self.0.iter().position(|original| original.mount == place.mount.peek()) {
            place.mount = copies[at].clone();
        }
    }
}
