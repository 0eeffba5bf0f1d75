//! Locking directories, whole or only as far as one name needs.

use super::{ActiveCall, Entry, Name};
use crate::node::NodeLock;
use crate::sync::{Ref, Shared, pin};
use crate::testing::{Stall, splits_directories, stall};
use crate::types::Errno;

/// A directory's lock, held: Linux's `i_rwsem`. It covers all of the directory's names, or only those of
/// one stripe.
pub(crate) struct DirLock<'a> {
    pub(super) op: &'a ActiveCall<'a>,
    pub(crate) dir: &'a Shared<Entry>,
    pub(super) lock: NodeLock<'a>,
}

/// A name, and the directory that it is in.
type Named<'a, 'n> = (&'a Shared<Entry>, &'n Name<'n>);

#[inline(always)]
pub(super) fn is_due_to_split(dir: Ref<Entry>) -> bool {
    dir.node().is_crowded() || splits_directories()
}

impl<'a> ActiveCall<'a> {
    /// Locks all of `dir`.
    #[inline(always)]
    pub(crate) fn lock(&'a self, dir: &'a Shared<Entry>) -> Result<DirLock<'a>, Errno> {
        stall(Stall::BeforeLock);
        Ok(DirLock { op: self, dir, lock: self.lock_node(dir.node())? })
    }

    /// Locks `dir` for a change to `name`. In a tmpfs, other names may then change meanwhile.
    #[inline(always)]
    pub(crate) fn lock_name(
        &'a self,
        dir: &'a Shared<Entry>,
        name: &Name,
    ) -> Result<DirLock<'a>, Errno> {
        stall(Stall::BeforeLock);
        if self.sb.direct_quota().is_some() && is_due_to_split(dir.peek()) {
            self.split(dir)?;
        }
        let lock = dir.node().lock_name(name.stripe(), Some(self.call.gate));
        let lock = lock.ok_or_else(|| self.call.interruption())?;
        Ok(DirLock { op: self, dir, lock })
    }

    #[cold]
    fn split(&self, dir: &Shared<Entry>) -> Result<(), Errno> {
        let lock = self.lock_node(dir.node())?;
        dir.node().add_stripes(lock, |lock| dir.children().split(lock, &self.sb.keys));
        Ok(())
    }

    /// Locks two names, with one lock if that covers both.
    ///
    /// It never waits while it holds a lock, so it needs no order between the directories, and therefore no
    /// rename lock.
    #[inline(always)]
    pub(crate) fn lock_names(
        &'a self,
        first: Named<'a, '_>,
        second: Named<'a, '_>,
    ) -> Result<(DirLock<'a>, Option<DirLock<'a>>), Errno> {
        let (mut waited_for, mut tried, mut is_swapped) = (first, second, false);
        loop {
            let held = self.lock_name(waited_for.0, waited_for.1)?;
            let (dir, stripe) = (tried.0, tried.1.stripe());
            if dir.peek() == held.dir.peek()
                && (held.lock.stripe.is_none() || stripe == waited_for.1.stripe())
            {
                return Ok((held, None));
            }
            if let Some(lock) = dir.node().lock_name(stripe, None) {
                let other = DirLock { op: self, dir, lock };
                return Ok(if is_swapped { (other, Some(held)) } else { (held, Some(other)) });
            }
            (waited_for, tried, is_swapped) = (tried, waited_for, !is_swapped);
        }
    }
}

impl<'a> DirLock<'a> {
    /// Locks all of another directory while this one is locked.
    pub(crate) fn then_lock(&self, other: &'a Shared<Entry>) -> Result<DirLock<'a>, Errno> {
        // Check only 64 ancestors, or removing a deep tree would be quadratic in debug builds.
        debug_assert!(
            !self.dir.ancestors(&pin()).take(64).any(|above| std::ptr::eq(above, &**other)),
            "lock order: a directory after one below it"
        );
        Ok(DirLock { op: self.op, dir: other, lock: self.op.lock_node(other.node())? })
    }
}
