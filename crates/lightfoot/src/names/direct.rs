//! Changing a name of a tmpfs from inside a read section, with no [`ActiveCall`](super::ActiveCall) and no
//! call into its back end.
//!
//! Nothing here waits for a directory's lock. If one is held, or anything else is unusual, the caller falls
//! back to the general code.

use super::directory::count_resident;
use super::lock::is_due_to_split;
use super::{Entry, Event, Name, Superblock};
use crate::backend::NewNode;
use crate::contents::{ContentsCell, Quota, cost};
use crate::node::{NodeLock, NodeUse};
use crate::sync::{Anchor, Guard, Ref, Shared};
use crate::types::{Packed, Timestamp};

/// A filesystem whose names may be changed directly.
#[derive(Clone, Copy)]
pub(crate) struct DirectNames<'g> {
    sb: &'g Superblock,
    quota: &'g Quota,
}

/// One name in a directory, locked, and what it leads to.
pub(crate) struct DirectName<'g> {
    names: DirectNames<'g>,
    dir: Ref<'g, Entry>,
    name: &'g Name<'g>,
    lock: NodeLock<'g>,
    pub(crate) entry: Option<Ref<'g, Entry>>,
}

impl Superblock {
    /// `None` unless it is a tmpfs that would run no user's code: no clock, listener or watcher's waker.
    #[inline(always)]
    pub(crate) fn direct_names(&self) -> Option<DirectNames<'_>> {
        let quota =
            self.direct_quota().filter(|_| !self.observers.are_any() && !self.watched.are_any())?;
        Some(DirectNames { sb: self, quota })
    }

    /// Call this after a direct change, once its read section has ended. A listener that subscribed during
    /// the change is told that anything may have changed.
    #[inline(always)]
    pub(crate) fn announce_direct_change(&self) {
        self.observers.tell(|| Event::Everything);
    }
}

impl<'g> DirectNames<'g> {
    /// `None` if it would have to wait, or the directory is gone or due to be split.
    #[inline(always)]
    pub(crate) fn try_lock(
        self,
        dir: Ref<'g, Entry>,
        name: &'g Name,
        guard: &'g Guard,
    ) -> Option<DirectName<'g>> {
        let contended = dir.get().children().stripe_table(name.stripe());
        contended.inspect(|table| table.expect_change());
        let lock = dir.node().lock_name(name.stripe(), None)?;
        contended.inspect(|table| table.expect_insertion(guard));
        if dir.is_removed() || dir.is_shut_down() || is_due_to_split(dir) {
            return None;
        }
        Some(DirectName { names: self, dir, name, lock, entry: dir.get().child(name, guard) })
    }
}

impl DirectName<'_> {
    /// Gives the absent name a new file, unless there is no room. `parent` is the directory.
    #[inline(always)]
    pub(crate) fn add_file(self, parent: Shared<Entry>, new: &NewNode) -> Option<Shared<Entry>> {
        let DirectName { names: DirectNames { sb, quota }, dir, name, .. } = self;
        let ino = quota.charge_node(cost::new_node(new.file_type, 0, Some(name.bytes))).ok()?;
        let node = NodeUse::resident_file(ContentsCell::default(), &new.attributes(ino));
        let entry = Entry::build(Some(parent), name, Some(node), None);
        let shared = entry.clone();
        count_resident(dir.node(), &self.lock, 1, 0, new.now);
        dir.children().append(name, entry, self.lock.proof(name.stripe()), &sb.keys);
        Some(shared)
    }

    /// Removes the name, which leads to `entry`. That is no directory, and its node is locked as `_victim`.
    #[inline(always)]
    pub(crate) fn remove_file(
        self,
        entry: Ref<Entry>,
        _victim: NodeLock,
        now: Timestamp,
    ) -> Option<Anchor<Entry>> {
        let DirectName { names: DirectNames { sb, quota }, dir, name, .. } = self;
        let nlink = Packed([entry.node().word(Packed::SUMMARY)]).nlink();
        quota.refund(cost::name(name.bytes, nlink > 1));
        let taken =
            dir.children().detach(name.hash, entry, self.lock.proof(name.stripe()), &sb.keys);
        count_resident(dir.node(), &self.lock, -1, 0, now);
        entry.node().update_in_order(
            #[inline(always)]
            |attributes| {
                attributes.set_nlink(nlink.saturating_sub(1));
                attributes.set_changed(now);
            },
        );
        taken
    }
}
