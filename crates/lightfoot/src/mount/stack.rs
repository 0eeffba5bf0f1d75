//! A shortcut to the top of a stack of mounts.
//!
//! A second mount on a mount point is attached to the root of the first, a third to the root of the
//! second, and so on. Climbing that chain for each new mount would take quadratic time. So the mounts of
//! a chain share a [`Stack`], which points to the highest of them.
//!
//! Mounting on the top and unmounting the top keep the pointer up to date. Any other change to the chain
//! clears it for good: walks then climb one mount at a time, until the next mount makes a new `Stack`.
//! All changes are made under the namespace's lock.

use super::{Mount, MountLock};
use crate::sync::{Guard, Object, Ref, Shared, Swap, Weak, pin};

/// The pointer to the highest mount of a chain, which the chain's mounts share. Empty once it is cleared.
pub(super) struct Stack {
    top: Swap<Top>,
}

/// The highest mount. The reference is weak, so that it does not make the mount busy.
struct Top(Weak<Mount>);

impl Object for Stack {}

impl Object for Top {}

impl Stack {
    fn top<'g>(&self, guard: &'g Guard) -> Option<Ref<'g, Mount>> {
        self.top.load(guard)?.0.peek(guard)
    }

    fn set_top(&self, mount: Ref<'_, Mount>) {
        self.top.replace(mount.downgrade().map(|weak| Shared::new(Top(weak))));
    }
}

impl<'g> Ref<'g, Mount> {
    /// The highest mount that is known to be stacked on this one, or else this one. There may be higher.
    #[inline]
    pub(super) fn top_of_stack(self, guard: &'g Guard) -> Ref<'g, Mount> {
        self.stack.load(guard).and_then(|stack| stack.top(guard)).unwrap_or(self)
    }

    /// The mount whose root this one covers, if that is where it is mounted.
    fn below_in_stack(self, guard: &'g Guard) -> Option<Ref<'g, Mount>> {
        self.point(guard).filter(|point| point.is_mount_root()).map(|point| point.mount)
    }
}

impl MountLock<'_> {
    /// Call this after attaching `mount`. If it covers another mount's root, it becomes the top of that
    /// stack.
    pub(super) fn push_on_stack(&self, mount: Ref<'_, Mount>) {
        let guard = pin();
        let Some(below) = mount.below_in_stack(&guard) else { return };
        let stack = below.stack.load(&guard).filter(|stack| stack.top(&guard) == Some(below));
        let stack = stack.and_then(Ref::try_share).unwrap_or_else(|| {
            let new = Shared::new(Stack { top: Swap::new(None) });
            for member in std::iter::successors(Some(below), |above| above.below_in_stack(&guard)) {
                member.stack.replace(Some(new.clone())).inspect(|old| clear(old, &guard));
            }
            new
        });
        stack.set_top(mount);
        mount.stack.replace(Some(stack)).inspect(|old| clear(old, &guard));
    }

    /// Call this before taking `mount` off its mount point. If it is the top, the mount below becomes the
    /// top. Otherwise the shortcut is cleared.
    pub(super) fn pop_from_stack(&self, mount: Ref<'_, Mount>) {
        if mount.stack.is_empty() {
            return;
        }
        let guard = pin();
        let Some(stack) = mount.stack.replace(None) else { return };
        // A plain unmount has killed the mount's count already, so `Stack::top` would not find it.
        let is_top = stack.top.load(&guard).is_some_and(|top| top.0.is(mount));
        match mount.below_in_stack(&guard) {
            Some(below) if is_top && below.stack.is(stack.peek()) => stack.set_top(below),
            _ => clear(&stack, &guard),
        }
    }
}

fn clear(stack: &Stack, guard: &Guard) {
    // A cached path that took the shortcut depends on the top mount, but not on the mounts that it skipped.
    // So invalidate it through the top.
    if let Some(top) = stack.top.replace(None).and_then(|top| top.0.peek(guard)) {
        top.versioned.change();
    }
}
