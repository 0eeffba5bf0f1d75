//! Taking mounts out of a namespace. Nothing here waits for a reader.

use std::sync::Arc;

use smallvec::SmallVec;

use super::slab::USUAL_MOUNTS;
use super::{Mount, MountLock, points};
use crate::names::{ActiveSuperblock, Entry};
use crate::sync::{Anchor, Guard, Shared, pin};
use crate::types::{Errno, Result};

/// Which of the mounts below a detached one go on covering their points, for those who are inside.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Keep {
    Locked,
    All,
}

impl MountLock<'_> {
    /// Takes out the mount in `slot`, if nobody uses it, and returns its use of its filesystem.
    pub(crate) fn unmount(&mut self, slot: u32) -> Result<Option<ActiveSuperblock>> {
        let guard = pin();
        let mount = self.state.mounts.get(slot).ok_or(Errno::EINVAL)?;
        if mount.has_children() {
            return Err(Errno::EBUSY.into());
        }
        // Condemning it is the unmount, as far as readers can tell, so no cached path may outlast that.
        let _change = mount.peek_in(&guard).get().versioned.change();
        if !mount.peek().try_kill() {
            return Err(Errno::EBUSY.into());
        }
        let sb = Mount::take_active(mount.held());
        self.detach(slot, Keep::Locked);
        Ok(sb)
    }

    /// Takes out `mount` and all below it. Each ends with its last user.
    pub(crate) fn unmount_lazily(&mut self, mount: &Mount) {
        self.detach(mount.slot, Keep::Locked);
    }

    pub(super) fn detach(&mut self, slot: u32, keep: Keep) {
        self.forget_templates();
        let guard = pin();
        self.state.root.take_if(|root| *root == slot);
        let mut leaving = SmallVec::<[_; USUAL_MOUNTS]>::new();
        leaving.extend(self.state.mounts.remove(slot));
        let mut next = 0;
        while let Some(mount) = leaving.get(next).map(|mount| mount.peek_in(&guard).get()) {
            // First, so that a reader which then finds no way up knows why.
            mount.versioned.close();
            let children = mount.attached(&guard);
            leaving.extend(children.filter_map(|child| self.state.mounts.remove(child.mount.slot)));
            next += 1;
        }
        // Children end first, as a filesystem may rest on the one that it is mounted in.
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

    /// Hands a mount that has left to its parent, if it still covers its point there.
    pub(super) fn keep_or_release(&mut self, mount: Anchor<Mount>, guard: &Guard) {
        match mount.attachment.load(guard) {
            Some(attachment) => *attachment.kept.lock() = Some(mount),
            None => self.released.mounts.push(mount),
        }
    }
}

/// Detaches whatever is mounted on `point`, which has lost its name, in every namespace. This
/// ends, because nothing is mounted on such an entry anew and copies leave its mounts out.
#[cold]
pub(crate) fn detach_mounts_on(point: &Shared<Entry>) {
    point.set_removed();
    while let Some(attachment) = points::any(point.peek()) {
        let table = attachment.child.peek(&pin()).map(|child| Arc::clone(&child.table));
        if let Some(table) = table {
            let mut lock = MountLock::new(&table);
            // If the parent has ended, that end does this work.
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

/// Lets go of the mounts that were kept on `mount`, whose last user has gone.
pub(super) fn drop_children(mount: &Mount) {
    let (mut pending, mut ending) = (Vec::new(), SmallVec::<[_; USUAL_MOUNTS]>::new());
    mount.take_children(&mut pending);
    while let Some(attachment) = pending.pop() {
        points::remove(&attachment);
        let Some(child) = attachment.kept.lock().take() else { continue };
        child.attachment.replace(None);
        // Its own end would do this, but by recursion.
        if child.peek().try_kill() {
            child.take_children(&mut pending);
        }
        ending.push(child);
    }
    while let Some(child) = ending.pop() {
        drop(child);
    }
}
