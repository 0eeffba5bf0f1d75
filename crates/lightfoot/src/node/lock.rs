//! Locking a node, or one name in a directory.
//!
//! A directory starts with one lock for everything. Once threads have often collided on it, it can be
//! given [stripes](super::stripes). Then a change to a name locks one stripe, and anything else takes
//! the node's lock and all of the stripes'.

use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::order::{self, Rank, Ranked};
use super::stripes::{STRIPES, Stripe, Stripes};
use super::{COLLISIONS, Node, ONE_COLLISION, STRIPED};
use crate::sync::{Gate, LockProof, LongMutexGuard, prefetch_to_write};

/// A node's lock, or a stripe's, held.
pub(crate) struct NodeLock<'a> {
    /// The stripe, if that is all that is locked.
    pub(crate) stripe: Option<Stripe<'a>>,
    all_stripes: ManuallyDrop<Option<Box<[LongMutexGuard<'a, ()>; STRIPES]>>>,
    guard: Ranked<LongMutexGuard<'a, ()>>,
}

impl NodeLock<'_> {
    /// Whether the names of `stripe` are locked.
    #[inline(always)]
    pub(crate) fn covers(&self, stripe: usize) -> bool {
        self.stripe.is_none_or(|own| own.index == stripe)
    }

    /// Proof of holding the one lock that guards the table with the names of `stripe`.
    #[inline(always)]
    pub(crate) fn proof(&self, stripe: usize) -> LockProof<'_> {
        self.all_stripes.as_ref().map_or(&*self.guard, |all| &all[stripe % STRIPES]).proof()
    }
}

impl Drop for NodeLock<'_> {
    /// The rare part is out of line, so that the rest is inlined.
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        #[inline(never)]
        fn unlock(_all: Box<[LongMutexGuard<'_, ()>; STRIPES]>) {}
        if let Some(all) = self.all_stripes.take() {
            unlock(all);
        }
    }
}

impl Node {
    #[inline]
    fn rank(&self) -> Rank {
        if self.file_type().is_dir() { Rank::Directory } else { Rank::File }
    }

    #[inline(always)]
    pub(crate) fn is_locked(&self) -> bool {
        self.small().lock.is_locked()
    }

    /// Waits uninterruptibly, for a caller that has come through no mount and so has no gate.
    pub(crate) fn lock(&self) -> NodeLock<'_> {
        self.lock_rest(order::lock(self.rank(), || self.small().lock.lock()))
    }

    /// `None` if the node's own lock is held. A striped directory's stripes are still waited for.
    #[inline(always)]
    pub(crate) fn try_lock(&self) -> Option<NodeLock<'_>> {
        Some(self.lock_rest(order::try_lock(self.rank(), || self.small().lock.try_lock())?))
    }

    /// Gives up once `gate` is closed: the holder may be stuck in the back end, in a call that came through
    /// another mount.
    #[inline(always)]
    pub(crate) fn lock_within(&self, gate: &Gate) -> Option<NodeLock<'_>> {
        let take = || self.small().lock.try_lock().or_else(|| self.lock_contended(gate));
        Some(self.lock_rest(order::try_lock(self.rank(), take)?))
    }

    #[inline(always)]
    fn lock_rest<'a>(&'a self, guard: Ranked<LongMutexGuard<'a, ()>>) -> NodeLock<'a> {
        let all = self.stripes().map(|stripes| self.lock_stripes(stripes));
        NodeLock { stripe: None, all_stripes: ManuallyDrop::new(all), guard }
    }

    /// Locks every stripe, and folds their changes into the node's own attributes, because the holder may
    /// go on to set those.
    #[cold]
    fn lock_stripes<'a>(&self, stripes: &'a Stripes) -> Box<[LongMutexGuard<'a, ()>; STRIPES]> {
        let all = stripes.lock_all();
        stripes.fold(|add| self.update(add));
        all
    }

    /// Locks what a change to a name of this `stripe` needs. It gives up as [`Node::lock_within`]
    /// does, or with no `gate` as soon as it would have to wait.
    #[inline(always)]
    pub(crate) fn lock_name(&self, stripe: usize, gate: Option<&Gate>) -> Option<NodeLock<'_>> {
        if !self.has(STRIPED) {
            let take = || self.small().lock.try_lock().or_else(|| self.collide(gate?));
            let guard = order::try_lock(Rank::Directory, take)?;
            if !self.has(STRIPED) {
                return Some(NodeLock {
                    stripe: None,
                    all_stripes: ManuallyDrop::new(None),
                    guard,
                });
            }
        }
        self.lock_stripe(stripe, gate.is_some())
    }

    /// Nobody holds a stripe for long, as only back ends that never block have them.
    #[inline(never)]
    fn lock_stripe(&self, index: usize, waits: bool) -> Option<NodeLock<'_>> {
        let stripe = self.stripes()?.get(index);
        prefetch_to_write(stripe.lock());
        let take = || if waits { Some(stripe.lock().lock()) } else { stripe.lock().try_lock() };
        let guard = order::try_lock(Rank::Directory, take)?;
        Some(NodeLock { stripe: Some(stripe), all_stripes: ManuallyDrop::new(None), guard })
    }

    #[cold]
    fn collide(&self, gate: &Gate) -> Option<LongMutexGuard<'_, ()>> {
        let guard = self.lock_contended(gate)?;
        if !self.is_crowded() {
            self.small().flags.fetch_add(ONE_COLLISION, Relaxed);
        }
        Some(guard)
    }

    /// Passing a node to another core moves a dozen cache lines, which takes longer than a change. So a
    /// waiter first spins for some microseconds without touching the lock, which lets the holder make
    /// several changes in a row.
    #[cold]
    fn lock_contended(&self, gate: &Gate) -> Option<LongMutexGuard<'_, ()>> {
        let lock = &self.small().lock;
        let spun = [256, 512, 512].into_iter().find_map(|spins| {
            (0..spins).for_each(|_| std::hint::spin_loop());
            lock.try_lock()
        });
        spun.or_else(|| lock.lock_interruptible(gate.interrupt()).ok())
    }

    /// Whether changes to its names have often had to wait for one another.
    #[inline]
    pub(crate) fn is_crowded(&self) -> bool {
        self.small().flags.load(Relaxed) & COLLISIONS == COLLISIONS
    }

    /// Gives a resident directory stripes, unless it has them or too many directories do. `lock` is the
    /// directory's. `prepare` runs just before the stripes are published.
    #[cold]
    pub(crate) fn add_stripes(&self, lock: NodeLock, prepare: impl FnOnce(&NodeLock)) {
        self.small().flags.fetch_and(!COLLISIONS, Relaxed);
        if !self.has(STRIPED)
            && let Some(cell) = self.body.stripes()
            && let Some(stripes) = Stripes::new()
        {
            prepare(&lock);
            cell.get_or_init(|| stripes);
            self.small().flags.fetch_or(STRIPED, Release);
        }
    }
}
