//! The link between a mount and its mount point.
//!
//! An attachment is stored in the parent mount's table of children, but it is in effect only while the
//! child mount points back at it. So one store to that pointer attaches, moves or detaches a mount for
//! every reader at once.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use super::{Mount, MountLock, Place, PlaceRef, points};
use crate::names::Entry;
use crate::sync::{Anchor, Edge, Guard, Last, Object, Ref, Shared, SpinLock, Weak, pin};

/// Says that `child` is mounted on the entry `point` of `parent`: Linux's `mnt_parent` and
/// `mnt_mountpoint`. Both mounts are referred to weakly, so an attachment makes neither busy.
pub(super) struct Attachment {
    pub(super) point: Edge<Entry>,
    pub(super) parent: Weak<Mount>,
    pub(super) child: Weak<Mount>,
    pub(super) namespace: u64,
    hash: u64,
    /// The highest mount id that the namespace had given out when the mount was attached. The parent's
    /// table is in this order too, except for the mounts that were inherited late.
    pub(super) order: u64,
    /// Owns a child that has left its namespace along with its parent, and still covers its mount point.
    pub(super) kept: SpinLock<Option<Anchor<Mount>>>,
    /// The child was taken off its mount point when it and its parent left the namespace together. The
    /// attachment stays in the parent's table so that, as on Linux, only a privileged task can enter the
    /// directory that the child hid.
    pub(super) is_disconnected: AtomicBool,
}

/// A mount, as its parent's table shows it.
pub(super) struct ChildMount<'g> {
    pub(super) mount: Ref<'g, Mount>,
    pub(super) point: Ref<'g, Entry>,
    pub(super) order: u64,
}

impl Object for Attachment {
    fn last_user_gone(&self, last: &mut Last) {
        last.cut(&self.point);
    }
}

impl<'a> Ref<'a, Attachment> {
    #[inline]
    pub(super) fn point(self) -> Ref<'a, Entry> {
        self.get().point.peek(self)
    }
}

impl Attachment {
    /// The child mount. `None` if that mount is dead, or no longer points back at this attachment.
    #[inline]
    pub(super) fn mount<'g>(&self, guard: &'g Guard) -> Option<Ref<'g, Mount>> {
        self.child.peek(guard).filter(|child| {
            child.attachment.load(guard).is_some_and(|own| std::ptr::eq(own.get(), self))
        })
    }
}

impl Mount {
    /// The mount directly on `point`, which is one of this mount's entries: Linux's `__lookup_mnt`. The
    /// caller must not hold the namespace's lock, since inheriting the child takes that lock.
    #[inline]
    pub(super) fn child<'g>(
        this: Ref<'g, Mount>,
        point: Ref<'_, Entry>,
        guard: &'g Guard,
    ) -> Option<Ref<'g, Mount>> {
        loop {
            let shifts = this.shifts.load(Acquire);
            let mut child = this.attached_on(point, guard);
            if child.is_none() && !this.template.is_empty() {
                child = Mount::inherit_child(this, point, guard);
            }
            // A miss is trusted only if no pivot or dropping of the template overlapped the search.
            if child.is_some() || this.shifts.load(Acquire) == shifts {
                return child;
            }
        }
    }

    /// The children in this mount's own table, without those that it has yet to inherit.
    pub(super) fn attached<'g>(&'g self, guard: &'g Guard) -> impl Iterator<Item = ChildMount<'g>> {
        self.children.iter(guard).filter_map(|attachment| {
            Some(ChildMount {
                mount: attachment.mount(guard)?,
                point: attachment.point(),
                order: attachment.order,
            })
        })
    }

    /// This mount's mount point. `None` for a namespace's root, and for a disconnected mount.
    #[inline]
    pub(crate) fn point<'g>(&self, guard: &'g Guard) -> Option<PlaceRef<'g>> {
        let attachment = self.attachment.load(guard)?;
        Some(PlaceRef { entry: attachment.point(), mount: attachment.parent.peek(guard)? })
    }

    pub(crate) fn has_children(&self) -> bool {
        let guard = pin();
        // Look at the template first: it is dropped only after its children have been inherited.
        self.template.load(&guard).is_some_and(|template| !template.children.is_empty(&guard))
            || !self.children.is_empty(&guard)
    }

    /// Moves all attachments into `taken`. The mount has no user left, so it can gain no more children.
    pub(super) fn take_children(&self, taken: &mut Vec<Anchor<Attachment>>) {
        if self.children.has_storage() {
            let lock = self.children_lock.lock();
            self.children.edit(lock.proof(), |attachment| attachment.hash).drain_into(taken);
        }
    }
}

impl<'g> Ref<'g, Mount> {
    /// The child on `point` in this mount's own table. Unlike [`Mount::child`], this inherits nothing.
    #[inline(always)]
    pub(super) fn attached_on(
        self,
        point: Ref<'_, Entry>,
        guard: &'g Guard,
    ) -> Option<Ref<'g, Mount>> {
        let mut child = None;
        self.get().children.find(self.hash(point), guard, |attachment| {
            let is_there = attachment.point.address() == point.address();
            child = is_there.then(|| attachment.mount(guard)).flatten();
            child.is_some()
        });
        child
    }

    /// Whether a [disconnected](Attachment::is_disconnected) attachment is on `point`.
    #[cold]
    pub(super) fn had_mount_on(self, point: Ref<'_, Entry>, guard: &Guard) -> bool {
        let found = self.children.find(self.hash(point), guard, |attachment| {
            attachment.point.address() == point.address()
                && attachment.is_disconnected.load(Acquire)
        });
        found.is_some()
    }

    #[inline(always)]
    fn hash(self, point: Ref<'_, Entry>) -> u64 {
        self.sb().keys.secret.hash_address(point.address())
    }
}

impl MountLock<'_> {
    /// Attaches the new mount `child` on `point`. Unless `parent` is new too, the caller has begun a
    /// [change](Entry::change) of `point`, so that no cached path misses the new mount.
    pub(crate) fn attach(
        &mut self,
        child: &Shared<Mount>,
        point: Shared<Entry>,
        parent: &Shared<Mount>,
    ) {
        self.forget_templates();
        self.join(child, point, parent, self.state.last_id);
    }

    /// As [`MountLock::attach`], but keeps the templates and takes an explicit `order`. An inherited mount
    /// needs both, because it counts as having been there all along.
    pub(super) fn join(
        &self,
        child: &Shared<Mount>,
        point: Shared<Entry>,
        parent: &Shared<Mount>,
        order: u64,
    ) {
        let is_stacked = point.peek() == parent.peek().root();
        child.attachment.replace(Some(self.enter(child, point, parent, order)));
        if is_stacked {
            self.push_on_stack(child.peek());
        }
    }

    /// Moves `child` to `point`. With `None` it gets no mount point, as befits a namespace's root.
    pub(crate) fn reattach(&mut self, child: &Shared<Mount>, point: Option<&Place>) {
        self.forget_templates();
        let (_change, order) = (child.versioned.change(), self.state.last_id);
        let new = point.map(|point| self.enter(child, point.entry.clone(), &point.mount, order));
        self.pop_from_stack(child.peek());
        self.retract(child.attachment.replace(new));
        self.push_on_stack(child.peek());
    }

    /// Puts `new` on the mount point of `old`, and moves `old` to `point`. No reader sees that mount point
    /// uncovered in between.
    pub(crate) fn pivot(&mut self, old: &Shared<Mount>, new: &Shared<Mount>, point: &Place) {
        // The old root can be unmounted after this, which must release the filesystems below it. A template
        // would go on holding them, so inherit every mount and drop the templates first.
        self.inherit_all();
        let top = old.point(&pin()).and_then(PlaceRef::try_hold);
        self.reattach(new, top.as_ref());
        top.inspect(|top| _ = top.mount.shifts.fetch_add(1, AcqRel));
        self.reattach(old, Some(point));
        if self.state.root == Some(old.slot) {
            self.state.root = Some(new.slot);
        }
    }

    /// Takes a mount that has left the namespace off its mount point, and removes the attachment.
    pub(super) fn disconnect(&mut self, child: Ref<'_, Mount>) {
        self.pop_from_stack(child);
        self.retract(child.attachment.replace(None));
    }

    /// As [`MountLock::disconnect`], for a child whose parent has left too. The attachment stays in the
    /// parent's table, marked as disconnected.
    pub(super) fn leave_disconnected(&mut self, child: Ref<'_, Mount>) {
        self.pop_from_stack(child);
        child.attachment.load(&pin()).inspect(|own| own.is_disconnected.store(true, Release));
        self.released.attachments.extend(child.attachment.replace(None));
    }

    /// Makes an attachment and adds it to the parent's table and to [`points`]. It takes effect only once
    /// `child` points at it.
    fn enter(
        &self,
        child: &Shared<Mount>,
        point: Shared<Entry>,
        parent: &Shared<Mount>,
        order: u64,
    ) -> Shared<Attachment> {
        let hash = parent.peek().hash(point.peek());
        let attachment = Anchor::new(Attachment {
            point: Edge::new(point),
            parent: parent.held().downgrade(),
            child: child.held().downgrade(),
            namespace: child.table.id,
            hash,
            order,
            kept: SpinLock::new(None),
            is_disconnected: AtomicBool::new(false),
        });
        let shared = attachment.clone();
        points::add(&shared);
        let lock = parent.children_lock.lock();
        parent.children.edit(lock.proof(), |other| other.hash).insert(hash, attachment);
        shared
    }

    /// Undoes [`MountLock::enter`] for an attachment that its child no longer points at.
    fn retract(&mut self, old: Option<Shared<Attachment>>) {
        let Some(old) = old else { return };
        points::remove(&old);
        if let Some(parent) = old.parent.peek(&pin()) {
            let lock = parent.children_lock.lock();
            parent.children.edit(lock.proof(), |other| other.hash).remove(old.hash, old.peek());
        }
        self.released.attachments.push(old);
    }
}
