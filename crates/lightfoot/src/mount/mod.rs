//! Mounts: which filesystem shows at which entry, for the tasks of one namespace.
//!
//! A namespace holds its mounts, and an [`attachment`] joins each to its parent without holding
//! either. So a mount's count is one more than its users, which is all that unmounting has to ask.
//! Crossing a mount is a flag test and a lookup in the parent's own table, with no lock.
//!
//! Guests share a [`template`] of the mounts that they are given, and [`inherit`] each on first use.

mod anonymous;
mod attachment;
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

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};

pub(crate) use copy::{Copying, Subtree};
pub(crate) use detach::detach_mounts_on;
pub(crate) use jump::JumpCell;
pub use listing::MountInfo;
pub(crate) use namespace::{MountLock, Namespace, NewMount};
pub use options::{BindOptions, MountOptions};
pub(crate) use path_cache::{PathCache, PathTerms};
pub(crate) use place::{Place, PlaceRef, StoredPlace};
pub(crate) use printed::{Printed, print_lock_free, print_locked};

use attachment::Attachment;
use namespace::MountTable;
use stack::Stack;

use crate::backend::{Call, Caller};
use crate::names::{ActiveCall, ActiveSuperblock, Entry, Superblock};
use crate::sync::{
    Edge, Field, Gate, Held, Last, Length, Object, Pass, Ref, SpinLock, Swap, Table, Versioned,
    WeakCount, WriteAccess, WriterCount, field,
};
use crate::types::{Errno, Result, Unmount};

/// The counts come first and what walks read last, so that no cache line has both.
#[repr(C)]
pub(crate) struct Mount {
    /// Around every call into the back end through this mount. A forced unmount closes it.
    gate: Gate,
    weak_count: WeakCount,
    /// Changes in progress, and files that are open for writing. Shut if the mount is read-only.
    writers: WriterCount,
    /// Held while `children` is changed.
    children_lock: SpinLock<()>,
    _gap: [u64; 3],
    table: Arc<MountTable>,
    /// Rises within a namespace.
    pub(crate) id: u64,
    /// Where its namespace keeps it, until it has left.
    pub(crate) slot: u32,
    /// The restrictions that cannot be lifted.
    pub(crate) fixed: MountOptions,
    /// It may not be taken off its parent, as that would uncover what it hides.
    is_locked: AtomicBool,
    /// Its use of the tree is yet to be ended.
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
    /// Advances when a search could miss a child: while a pivot has two of them on one point, and
    /// before the template is dropped.
    shifts: AtomicU32,
    /// Changes with its options, its place and the mounts on it. Closed once it has left its namespace.
    versioned: Versioned,
    /// Whether it is read-only is for `writers` to say.
    options: AtomicU8,
}

impl Object for Mount {
    const VERSIONED: Option<Field<Mount, Versioned>> = Some(field!(Mount, versioned));
    const WEAK_COUNT: Option<Field<Mount, WeakCount>> = Some(field!(Mount, weak_count));

    fn last_user_gone(&self, last: &mut Last) {
        detach::drop_children(self);
        if !self.stack.is_empty() {
            // The stack refers to its top, so it would keep that mount's memory for ever.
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
    /// Enters the filesystem on behalf of `caller`.
    #[inline(always)]
    pub(crate) fn begin_call<'a>(
        this: Held<'a, Mount>,
        caller: &'a Caller,
    ) -> Result<ActiveCall<'a>> {
        ActiveCall::new(this.get().sb.held(this), &this.get().gate, caller)
    }

    /// As [`Mount::begin_call`], even after a forced unmount, for as long as the back end runs.
    pub(crate) fn begin_close<'a>(
        this: Held<'a, Mount>,
        caller: &'a Caller,
    ) -> Result<ActiveCall<'a>> {
        Mount::begin_call(this, caller)
            .or_else(|_| ActiveCall::aborted(this.get().sb.held(this), &this.get().gate, caller))
    }

    /// The context for a stream's method, which no unmount waits for.
    pub(crate) fn call<'a>(&'a self, caller: &'a Caller) -> Result<Call<'a>, Errno> {
        if self.is_killed() {
            return Err(Errno::EIO);
        }
        Ok(Call { caller, gate: &self.gate, fresh: false, by_name: false })
    }

    /// Whether it was unmounted by force.
    #[inline]
    pub(crate) fn is_killed(&self) -> bool {
        // The first is in a cache line that calls do not write.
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

    /// All but whether it is read-only.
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

    /// Ends a [`WriteAccess`] that was extended.
    #[inline]
    pub(crate) fn end_write(&self) {
        self.writers.leave();
    }

    /// Takes over the mount's use of its tree, so as to learn how the back end ends.
    fn take_active(this: Held<'_, Mount>) -> Option<ActiveSuperblock> {
        let sb = this.get().sb.held(this);
        this.is_active.swap(false, AcqRel).then(|| ActiveSuperblock::resume(sb.share()))
    }

    /// Fails the calls that are in a mount which has left its namespace, and all later ones.
    pub(crate) fn kill(this: Held<'_, Mount>) -> Result<()> {
        this.gate.close();
        // The calls that an inherited filesystem counts as inside it may be the parent's, and never leave.
        if this.peek().sb().check_origin().is_ok() {
            Superblock::wake(this.get().sb.held(this));
            this.gate.drain();
        }
        Mount::take_active(this).map_or(Ok(()), |sb| sb.end(Unmount::Forced))
    }
}

impl<'a> Ref<'a, Mount> {
    #[inline(always)]
    fn sb_ref(self) -> Ref<'a, Superblock> {
        self.sb.peek(self)
    }

    #[inline(always)]
    pub(crate) fn sb(self) -> &'a Superblock {
        self.sb_ref().get()
    }

    #[inline(always)]
    pub(crate) fn root(self) -> Ref<'a, Entry> {
        self.root.peek(self)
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

    /// What an [`ActiveCall`] and `want_write` hold, for a direct change to a tmpfs, which needs neither.
    #[inline(always)]
    pub(crate) fn begin_change(self) -> Option<(Pass<'a>, WriteAccess<'a>)> {
        Some((self.get().gate.enter(Length::Short)?, self.want_write().ok()?))
    }
}
