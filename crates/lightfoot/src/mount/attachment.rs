//! What joins a mount to its mount point.
//!
//! It stands in the parent's table, and counts only while the child points back at it. So one store
//! attaches, moves or detaches a mount for every reader.

use parking_lot::Mutex;

use super::{Mount, MountLock, Place, Spot, points};
use crate::names::Entry;
use crate::sync::{Anchor, Edge, Exclusive, Guard, Held, Last, Object, Ref, Shared, Weak, pin};

pub(super) struct Attachment {
    pub(super) point: Edge<Entry>,
    pub(super) parent: Weak<Mount>,
    pub(super) child: Weak<Mount>,
    pub(super) namespace: u64,
    hash: u64,
    /// A child that has left its namespace along with its parent, and still covers its point.
    pub(super) kept: Mutex<Option<Anchor<Mount>>>,
}

impl Object for Attachment {
    fn last_user_gone(&self, last: &mut Last) {
        last.cut(&self.point);
    }
}

impl Attachment {
    /// The mount that it attaches, unless that is gone or attached otherwise.
    #[inline]
    pub(super) fn mount<'g>(&self, guard: &'g Guard) -> Option<Ref<'g, Mount>> {
        self.child.peek(guard).filter(|child| {
            child.attachment.load(guard).is_some_and(|own| std::ptr::eq(own.get(), self))
        })
    }
}

impl Mount {
    /// The mount directly on `point`, which is one of this mount's entries.
    #[inline]
    pub(super) fn child<'g>(
        &'g self,
        point: Ref<'_, Entry>,
        guard: &'g Guard,
    ) -> Option<Ref<'g, Mount>> {
        let mut child = None;
        self.children.find(self.tree.keys.hash_address(point.address()), guard, |attachment| {
            child = (attachment.point.peek() == point).then(|| attachment.mount(guard)).flatten();
            child.is_some()
        });
        child
    }

    /// Where it is mounted, if anywhere.
    #[inline]
    pub(crate) fn point<'g>(&self, guard: &'g Guard) -> Option<Spot<'g>> {
        let attachment = self.attachment.load(guard)?.get();
        Some(Spot { entry: attachment.point.peek(), mount: attachment.parent.peek(guard)? })
    }

    pub(crate) fn has_children(&self) -> bool {
        !self.children.is_empty(&pin())
    }

    /// Empties the table of a mount that nobody else can change.
    pub(super) fn take_children(&self, sole: &impl Exclusive, taken: &mut Vec<Anchor<Attachment>>) {
        self.children.edit(sole, |attachment| attachment.hash).drain_into(taken);
    }
}

impl MountLock<'_> {
    /// Puts `child` on `point`, or on nothing, and takes it off where it was.
    pub(crate) fn attach(&mut self, child: &Mount, point: Option<&Place>) {
        let guard = pin();
        let old_parent = child.point(&guard).map(|old| old.mount.get());
        let new_parent = point.map(|point| &*point.mount);
        let _changes = [old_parent, new_parent].map(|parent| Some(parent?.watch.change()));
        let new = point.zip(self.held(child)).map(|(point, child)| self.enter(child, point));
        if let Some(old) = child.attachment.replace(new) {
            points::remove(&old);
            if let Some(parent) = old_parent {
                parent.children.edit(self, |other| other.hash).remove(old.hash, old.peek());
            }
            self.released.attachments.push(old);
        }
    }

    fn enter(&self, child: Held<'_, Mount>, point: &Place) -> Shared<Attachment> {
        let hash = point.mount.tree.keys.hash_address(point.entry.peek().address());
        let attachment = Anchor::new(Attachment {
            point: Edge::new(point.entry.clone()),
            parent: point.mount.held().downgrade(),
            child: child.downgrade(),
            namespace: child.table.id,
            hash,
            kept: Mutex::new(None),
        });
        let shared = attachment.clone();
        points::add(&shared);
        point.mount.children.edit(self, |other| other.hash).insert(hash, attachment, None);
        shared
    }
}
