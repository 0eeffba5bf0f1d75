//! A guest's mounts, each copied from its [template](super::template) when it is first needed.
//!
//! An inherited mount points to its counterpart in the template. A child of that counterpart counts as a
//! child of the inherited mount too, whether or not it has been copied yet, so copying it changes nothing
//! that a task can see. The template cannot get out of date, because a guest can neither move nor unmount
//! the mounts that it was given, and removing a mount point detaches the template's mount as well. The one
//! exception is `pivot_root`, which therefore inherits everything first.

use std::sync::atomic::Ordering::AcqRel;

use super::copy::share;
use super::namespace::NewMount;
use super::{Mount, MountLock};
use crate::names::{ActiveSuperblock, Entry};
use crate::sync::{Guard, Ref, Shared, pin};

impl Mount {
    /// Inherits the template's mount on `point`, if it has one, and returns the copy. Another thread may
    /// have made the copy already.
    #[cold]
    pub(super) fn inherit_child<'g>(
        this: Ref<'g, Mount>,
        point: Ref<'_, Entry>,
        guard: &'g Guard,
    ) -> Option<Ref<'g, Mount>> {
        // Check before locking: the entry may be a mount point only in other namespaces.
        this.template.load(guard)?.attached_on(point, guard)?;
        let parent = this.try_share()?;
        let child = MountLock::new(&parent.table).inherit_on(&parent, point, guard)?;
        Some(child.peek_in(guard))
    }
}

impl MountLock<'_> {
    /// Gives an empty namespace its root: a copy of `template`, the first of `len` mounts.
    pub(super) fn inherit_root(
        &mut self,
        template: &Shared<Mount>,
        root: Shared<Entry>,
        len: usize,
    ) -> Shared<Mount> {
        let mount = self.add_inherited(template.clone(), root);
        let state = &mut self.state;
        // The template's mounts are numbered from 1, and their copies will have the same ids.
        (state.root, state.last_id) = (Some(mount.slot), len as u64);
        (state.inheritable, state.has_locks) = (len - 1, true);
        mount
    }

    /// Copies every mount that is yet to be inherited, for a caller that has to see them all.
    pub(super) fn inherit_all(&mut self) {
        if std::mem::take(&mut self.state.inheritable) > 0
            && let Some(root) = self.state.root.and_then(|root| self.state.mounts.get(root))
        {
            let guard = pin();
            self.inherit_below(root.peek_in(&guard), &guard);
        }
    }

    /// Inherits every mount below `top`, which is in this namespace, and drops the pointers to the
    /// template.
    pub(super) fn inherit_below<'g>(&mut self, top: Ref<'g, Mount>, guard: &'g Guard) {
        let (mut next, mut pending) = (Some(top), Vec::new());
        while let Some(mount) = next.take().or_else(|| pending.pop()) {
            // If a mount has no template, none of its descendants has one.
            let Some(template) = mount.template.load(guard) else { continue };
            let parent = mount.try_share().expect("a namespace holds its mounts");
            for original in template.get().attached(guard) {
                let child = self.inherit_on(&parent, original.point, guard);
                pending.extend(child.map(|child| child.peek_in(guard)));
            }
            // A reader may have searched the mount's table before the copies were added, and find the
            // template gone afterwards. This makes it search again.
            mount.shifts.fetch_add(1, AcqRel);
            self.released.others.extend(mount.template.replace(None));
        }
    }

    /// The mount on `point` in `parent`, copied from the template if need be.
    fn inherit_on(
        &mut self,
        parent: &Shared<Mount>,
        point: Ref<'_, Entry>,
        guard: &Guard,
    ) -> Option<Shared<Mount>> {
        if let Some(child) = parent.peek().attached_on(point, guard) {
            return child.try_share();
        }
        let template = parent.template.load(guard).filter(|_| !point.is_removed())?;
        // A thread that removes the mount point from here on waits for this lock to detach the original,
        // and afterwards finds the copy too.
        let _original_stays = MountLock::new(&template.table);
        let original = template.attached_on(point, guard)?.try_share()?;
        let root = share(original.peek().root());
        let child = self.add_inherited(original, root);
        // A handle may outlive its namespace, and a locked mount must still cover its mount point for that
        // handle. So the copy is made even then, as a mount that has left the namespace.
        let has_left = parent.has_left();
        if has_left {
            child.versioned.close();
        }
        self.join(&child, share(point), parent, child.id);
        if has_left && let Some(anchor) = self.state.mounts.remove(child.slot) {
            self.keep_or_release(anchor, guard);
        }
        Some(child)
    }

    fn add_inherited(&mut self, original: Shared<Mount>, root: Shared<Entry>) -> Shared<Mount> {
        let id = original.id;
        let new = NewMount {
            sb: ActiveSuperblock::join(original.peek().sb_ref()),
            root,
            options: original.options(),
            fixed: original.fixed,
            is_locked: true,
            template: original.has_children().then_some(original),
        };
        self.insert(id, new)
    }
}
