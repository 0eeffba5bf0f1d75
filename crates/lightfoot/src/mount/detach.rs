//! Taking mounts out of a namespace: by an unmount, when the namespace is dropped, or when a mount point is
//! removed. `docs/mounts.md` goes through the three kinds of unmount.
//!
//! Nothing here waits for a lock-free reader. Nor is a back end shut down under the namespace's lock: the
//! references that are taken out go to `MountLock::released`, which is dropped after unlocking.

use std::sync::Arc;

use smallvec::SmallVec;

use super::slab::USUAL_MOUNTS;
use super::{Mount, MountLock, points};
use crate::names::{ActiveSuperblock, Entry};
use crate::sync::{Anchor, Guard, Shared, pin};
use crate::types::{Errno, Result};

/// Which descendants of a detached mount stay on their mount points, for the tasks that are still inside
/// it. The others are disconnected from their parents.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Keep {
    Locked,
    All,
}

impl MountLock<'_> {
    /// A plain unmount of the mount in `slot`. EBUSY if it has a child or a user; the caller must have
    /// dropped its own references. Returns the mount's active reference to its filesystem, which the caller
    /// ends after unlocking.
    pub(crate) fn unmount(&mut self, slot: u32) -> Result<Option<ActiveSuperblock>> {
        let guard = pin();
        let mount = self.state.mounts.get(slot).ok_or(Errno::EINVAL)?;
        if mount.has_children() {
            return Err(Errno::EBUSY.into());
        }
        // Readers see the mount as gone as soon as `try_kill` succeeds, so the cached paths through it must
        // be invalidated first. `try_kill` succeeds only if the namespace holds the sole reference.
        let _change = mount.peek_in(&guard).get().versioned.change();
        if !mount.peek().try_kill() {
            return Err(Errno::EBUSY.into());
        }
        let sb = Mount::take_active(mount.held());
        self.detach(slot, Keep::Locked);
        Ok(sb)
    }

    /// A lazy unmount: takes `mount` and all its descendants out of the namespace, in use or not. Each is
    /// released when its last user goes.
    pub(crate) fn unmount_lazily(&mut self, mount: &Mount) {
        self.detach(mount.slot, Keep::Locked);
    }

    /// Takes the mount in `slot` and its descendants out of the namespace, like Linux's `umount_tree`.
    pub(super) fn detach(&mut self, slot: u32, keep: Keep) {
        self.forget_templates();
        let guard = pin();
        self.state.root.take_if(|root| *root == slot);
        let mut leaving = SmallVec::<[_; USUAL_MOUNTS]>::new();
        leaving.extend(self.state.mounts.remove(slot));
        let mut next = 0;
        while let Some(mount) = leaving.get(next).map(|mount| mount.peek_in(&guard).get()) {
            // Mark the mount as having left before disconnecting it. A reader that then finds no mount
            // point sees the mark, and starts again.
            mount.versioned.close();
            let children = mount.attached(&guard);
            leaving.extend(children.filter_map(|child| self.state.mounts.remove(child.mount.slot)));
            next += 1;
        }
        // Release children first, as a child's back end may depend on the filesystem that it is mounted in.
        leaving.reverse();
        for mount in &leaving {
            if mount.slot == slot {
                self.disconnect(mount.peek());
            } else if keep == Keep::Locked && !mount.is_locked() {
                self.leave_disconnected(mount.peek());
            }
        }
        leaving.drain(..).for_each(|mount| self.keep_or_release(mount, &guard));
    }

    /// Disposes of the namespace's reference to a mount that has left. If the mount is still attached, its
    /// attachment takes the reference. Otherwise the reference is dropped after unlocking.
    pub(super) fn keep_or_release(&mut self, mount: Anchor<Mount>, guard: &Guard) {
        match mount.attachment.load(guard) {
            Some(attachment) => *attachment.kept.lock() = Some(mount),
            None => self.released.mounts.push(mount),
        }
    }
}

/// Detaches every mount on `point`, an entry that was removed, in every namespace: Linux's `detach_mounts`.
/// The loop terminates because nothing new can be mounted on a removed entry, and a copy of a namespace
/// leaves out the mounts on one.
#[cold]
pub(crate) fn detach_mounts_on(point: &Shared<Entry>) {
    point.set_removed();
    while let Some(attachment) = points::any(point.peek()) {
        let table = attachment.child.peek(&pin()).map(|child| Arc::clone(&child.table));
        if let Some(table) = table {
            let mut lock = MountLock::new(&table);
            // If the parent has lost its last user, `drop_children` releases the child instead.
            if let Some(parent) = attachment.parent.upgrade() {
                lock.released.others.push(parent);
                let guard = pin();
                match attachment.mount(&guard) {
                    Some(child) if child.has_left() => {
                        lock.disconnect(child);
                        lock.released.mounts.extend(attachment.kept.lock().take());
                    }
                    Some(child) => lock.detach(child.slot, Keep::All),
                    None => {}
                }
            }
        }
        points::remove(&attachment);
    }
}

/// Releases the children that stayed attached to `mount`, whose last user has gone.
pub(super) fn drop_children(mount: &Mount) {
    let (mut pending, mut ending) = (Vec::new(), SmallVec::<[_; USUAL_MOUNTS]>::new());
    mount.take_children(&mut pending);
    while let Some(attachment) = pending.pop() {
        points::remove(&attachment);
        let Some(child) = attachment.kept.lock().take() else { continue };
        child.attachment.replace(None);
        // Dropping the child would release its children too, but by recursion, which could overflow the
        // stack.
        if child.peek().try_kill() {
            child.take_children(&mut pending);
        }
        ending.push(child);
    }
    while let Some(child) = ending.pop() {
        drop(child);
    }
}
