//! Mounts: which filesystem shows at which entry, for the tasks of one namespace.
//!
//! A namespace holds one reference to each of its mounts, and an [`attachment`] joins each mount to its
//! parent without holding either. So a mount's reference count is one more than its number of users, and a
//! plain unmount need only check that the count is one. Crossing a mount takes no lock: it is a test of a
//! flag on the entry, and a lookup in the parent mount's own table.
//!
//! Guests share a [`template`] of the mounts that they are given, and [`inherit`] each on first use.
//! [`detach`] takes mounts out, and [`stack`] finds the top of several on one mount point. `docs/mounts.md`
//! has the whole design.

mod anonymous;
mod attachment;
mod budget;
mod copy;
mod detach;
mod inherit;
mod jump;
mod listing;
mod namespace;
mod options;
mod path_cache;
mod place;
mod points;
mod printed;
mod slab;
mod stack;
mod template;
mod trace;

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};

pub use budget::Limits;
pub(crate) use budget::{Budget, Charge, Resource};
pub(crate) use copy::{Copying, Subtree};
pub(crate) use detach::detach_mounts_on;
pub(crate) use jump::JumpCell;
pub use listing::MountInfo;
pub(crate) use namespace::{MountLock, MountPoints, Namespace, NewMount};
pub use options::{BindOptions, MountOptions};
pub(crate) use path_cache::{PathCache, PathTerms};
pub(crate) use place::{Place, PlaceRef, StoredPlace};
pub(crate) use printed::{Printed, print_lock_free, print_locked};
pub(crate) use trace::Trace;

use attachment::Attachment;
use namespace::MountTable;
use stack::Stack;

use crate::backend::{Call, Caller};
use crate::names::{ActiveCall, ActiveSuperblock, Entry, Superblock};
use crate::node::wake_extensions;
use crate::sync::{
    AlwaysShort, Edge, Field, FixedLength, Gate, Held, Last, Object, Pass, Ref, SpinLock, Swap,
    Table, Versioned, WeakCount, WriteAccess, WriterCount, field, unpark_all,
};
use crate::types::{Errno, Result, Unmount};

/// A filesystem, or a part of one, shown in a namespace: Linux's `struct mount`.
///
/// The counters come first and the fields that walks read come last, so that no cache line has both.
#[repr(C)]
pub(crate) struct Mount {
    /// Counts the calls that are in the back end through this mount. A forced unmount closes it.
    gate: Gate,
    weak_count: WeakCount,
    /// Changes in progress, and files that are open for writing. Shut if the mount is read-only.
    writers: WriterCount,
    /// Held while `children` is changed.
    children_lock: SpinLock<()>,
    _gap: [u64; 3],
    table: Arc<MountTable>,
    /// Unique within a namespace, and higher for a later mount.
    pub(crate) id: u64,
    /// Its index in the namespace's slab of mounts. Meaningless once it has left the namespace.
    pub(crate) slot: u32,
    /// The restrictions that cannot be lifted.
    pub(crate) fixed: MountOptions,
    /// Linux's `MNT_LOCKED`: it may not be unmounted or moved by itself, as that would uncover what it
    /// hides.
    is_locked: AtomicBool,
    /// `sb` still counts as an [`ActiveSuperblock`]. A plain or forced unmount clears this as it takes that
    /// over.
    is_active: AtomicBool,
    pub(crate) sb: Edge<Superblock>,
    pub(crate) root: Edge<Entry>,
    /// Empty for a namespace's root, and once it is disconnected.
    attachment: Swap<Attachment>,
    children: Table<Attachment>,
    /// Empty unless it shares its mount point with other mounts.
    stack: Swap<Stack>,
    /// Its counterpart in a guest's template, whose children it may have yet to inherit.
    template: Swap<Mount>,
    /// Incremented when a concurrent search for a child could wrongly miss, so that [`Mount::child`]
    /// searches again: while a pivot has two children on one mount point, and before `template` is dropped.
    shifts: AtomicU32,
    /// Invalidates the cached paths through the mount when it is moved, remounted or unmounted. It is
    /// closed once the mount has left its namespace.
    versioned: Versioned,
    /// The bits of its [`MountOptions`]. The read-only bit is not to be trusted: `writers` decides that.
    options: AtomicU8,
}

impl Object for Mount {
    const VERSIONED: Option<Field<Mount, Versioned>> = Some(field!(Mount, versioned));
    const WEAK_COUNT: Option<Field<Mount, WeakCount>> = Some(field!(Mount, weak_count));

    fn last_user_gone(&self, last: &mut Last) {
        detach::drop_children(self);
        if !self.stack.is_empty() {
            // The stack has a weak reference to its top mount. That cycle would keep the memory for ever.
            self.stack.replace(None);
        }
        if !self.template.is_empty() {
            // The template's mounts have no templates, so this recurses only once.
            self.template.replace(None);
        }
        drop(last.cut(&self.root));
        let sb = last.cut(&self.sb);
        if self.is_active.load(Acquire) {
            drop(ActiveSuperblock::resume(sb));
        }
    }
}

impl Mount {
    /// Begins a call into the filesystem on behalf of `caller`. EIO after a forced unmount.
    #[inline(always)]
    pub(crate) fn begin_call<'a>(
        this: Held<'a, Mount>,
        caller: &'a Caller,
    ) -> Result<ActiveCall<'a>> {
        ActiveCall::new(this.get().sb.held(this), &this.get().gate, caller)
    }

    /// As [`Mount::begin_call`], for closing a file. This works even after a forced unmount, until the back
    /// end is shut down.
    pub(crate) fn begin_close<'a>(
        this: Held<'a, Mount>,
        caller: &'a Caller,
    ) -> Result<ActiveCall<'a>> {
        Mount::begin_call(this, caller)
            .or_else(|_| ActiveCall::aborted(this.get().sb.held(this), &this.get().gate, caller))
    }

    /// The [`Call`] for a stream's method. It does not enter the gate, so a forced unmount does not wait
    /// for the method. EIO after a forced unmount.
    pub(crate) fn call<'a>(&'a self, caller: &'a Caller) -> Result<Call<'a>, Errno> {
        if self.is_aborted() {
            return Err(Errno::EIO);
        }
        Ok(Call { caller, gate: &self.gate, fresh: false, by_name: false })
    }

    #[inline(always)]
    pub(crate) fn gate(&self) -> &Gate {
        &self.gate
    }

    /// Whether it was unmounted by force.
    #[inline]
    pub(crate) fn is_aborted(&self) -> bool {
        // Test `has_left` first: calls write to the gate's cache line, but not to that one.
        self.has_left() && self.gate.is_closed()
    }

    /// Whether it is no longer in a namespace.
    #[inline]
    pub(crate) fn has_left(&self) -> bool {
        self.versioned.is_closed()
    }

    pub(crate) fn is_locked(&self) -> bool {
        self.is_locked.load(Relaxed)
    }

    pub(crate) fn set_locked(&self, is_locked: bool, _lock: &MountLock) {
        self.is_locked.store(is_locked, Relaxed);
    }

    pub(crate) fn options(&self) -> MountOptions {
        self.walk_options().read_only(self.writers.is_shut())
    }

    /// The mount's options, for a caller that does not ask whether it is read-only.
    #[inline]
    pub(crate) fn walk_options(&self) -> MountOptions {
        MountOptions(self.options.load(Acquire))
    }

    /// EBUSY if it is to become read-only and has a writer.
    pub(crate) fn set_options(&self, options: MountOptions, lock: &mut MountLock) -> Result<()> {
        lock.forget_templates();
        if !options.is_read_only() {
            self.writers.open();
        } else if !self.writers.shut() {
            return Err(Errno::EBUSY.into());
        }
        // A cached path may have followed a link here.
        let _change = self.versioned.change();
        self.options.store(options.0, Release);
        Ok(())
    }

    /// Ends a [`WriteAccess`] that was [extended](WriteAccess::extend) for a file that is open for writing.
    #[inline]
    pub(crate) fn end_write(&self) {
        self.writers.leave();
    }

    /// Takes over the mount's active reference to its filesystem, so that the caller can end it and get the
    /// back end's error from shutting down. `None` if it was taken already.
    fn take_active(this: Held<'_, Mount>) -> Option<ActiveSuperblock> {
        let sb = this.get().sb.held(this);
        this.is_active.swap(false, AcqRel).then(|| ActiveSuperblock::resume(sb.share()))
    }

    /// The second half of a forced unmount, for a mount that has left its namespace. It closes the gate,
    /// wakes the calls inside and waits for them to leave. Then it shuts the back end down, if no other
    /// mount uses it. The caller must not hold the namespace's lock.
    pub(crate) fn abort(this: Held<'_, Mount>) -> Result<()> {
        this.gate.close();
        // Those who wait for a lock, a pipe or a stream are not inside the gate.
        unpark_all();
        wake_extensions();
        // After a fork, the gate may count calls of the parent's threads, which never leave in this
        // process.
        if this.peek().sb().check_creator().is_ok() {
            Superblock::wake(this.get().sb.held(this));
            this.gate.drain();
        }
        Mount::take_active(this).map_or(Ok(()), |sb| sb.end(Unmount::Forced))
    }
}

impl<'a> Ref<'a, Mount> {
    #[inline(always)]
    fn sb_ref(self) -> Ref<'a, Superblock> {
        self.get().sb.peek(self)
    }

    #[inline(always)]
    pub(crate) fn sb(self) -> &'a Superblock {
        self.sb_ref().get()
    }

    #[inline(always)]
    pub(crate) fn root(self) -> Ref<'a, Entry> {
        self.get().root.peek(self)
    }

    #[inline]
    pub(crate) fn is_read_only(self) -> bool {
        self.writers.is_shut() || self.sb().protocol.is_read_only()
    }

    /// As Linux's `mnt_want_write`: EROFS unless changes are allowed. While the result lives, the mount
    /// cannot be made read-only.
    #[inline(always)]
    pub(crate) fn want_write(self) -> Result<WriteAccess<'a>, Errno> {
        let writers = Some(&self.get().writers).filter(|_| !self.sb().protocol.is_read_only());
        writers.and_then(WriterCount::enter).ok_or(Errno::EROFS)
    }

    /// Enters the gate and gets write access, for a direct change to a tmpfs, which makes no
    /// [`ActiveCall`]. `None` if the mount is read-only or was unmounted by force.
    #[inline(always)]
    pub(crate) fn begin_change(self) -> Option<(Pass<'a, AlwaysShort>, WriteAccess<'a>)> {
        Some((self.get().gate.enter(FixedLength)?, self.want_write().ok()?))
    }
}
