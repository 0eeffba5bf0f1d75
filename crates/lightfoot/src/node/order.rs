//! The lock order, which debug builds check.
//!
//! Locks are taken in the order of [`Rank`]. A back end may itself call into lightfoot, on another
//! filesystem, so the order starts afresh inside each of its methods.

use std::ops::{Deref, DerefMut};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rank {
    /// Not a lock: the start of a back end's method.
    Backend,
    /// A filesystem's renames between directories. It keeps each directory's ancestors as they are.
    Rename,
    /// Directories' nodes, ancestor first. Waiting for a second that is unrelated needs `Rename`.
    Directory,
    /// One node that is no directory.
    File,
    /// The paths of a back end that reaches its nodes by path.
    Paths,
    /// A namespace's mounts; then those of a new copy of it.
    Namespace,
    /// Shards of a name cache, by ascending index.
    Shard,
    /// A name cache's map of directories, or a shard of the map of nodes or of mount points.
    Map,
}

/// A lock's guard, with its place in this thread's record.
pub(crate) struct Ranked<G> {
    guard: G,
    #[cfg(debug_assertions)]
    _record: record::Record,
}

/// Checks the order, then takes a lock with `take`.
#[inline]
pub(crate) fn lock<G>(_rank: Rank, take: impl FnOnce() -> G) -> Ranked<G> {
    Ranked {
        #[cfg(debug_assertions)]
        _record: record::Record::new(_rank),
        guard: take(),
    }
}

/// As [`lock`], for a `take` that may give up.
#[inline(always)]
pub(crate) fn try_lock<G>(_rank: Rank, take: impl FnOnce() -> Option<G>) -> Option<Ranked<G>> {
    Some(Ranked {
        #[cfg(debug_assertions)]
        _record: record::Record::new(_rank),
        guard: take()?,
    })
}

/// Starts the order afresh for as long as the result lives.
#[inline]
pub(super) fn enter_backend() -> Ranked<()> {
    lock(Rank::Backend, || ())
}

impl<G> Deref for Ranked<G> {
    type Target = G;

    fn deref(&self) -> &G {
        &self.guard
    }
}

impl<G> DerefMut for Ranked<G> {
    fn deref_mut(&mut self) -> &mut G {
        &mut self.guard
    }
}

#[cfg(debug_assertions)]
mod record {
    use std::cell::RefCell;

    use super::Rank;

    thread_local!(static HELD: RefCell<Vec<Rank>> = const { RefCell::new(Vec::new()) });

    pub(super) struct Record(Rank);

    impl Record {
        pub(super) fn new(rank: Rank) -> Record {
            let _ = HELD.try_with(|held| {
                let last = held.borrow().last().copied().unwrap_or(Rank::Backend);
                let may_repeat = matches!(rank, Rank::Directory | Rank::Namespace | Rank::Shard);
                let in_order = match rank {
                    // A back end may block, so no short lock is held across it.
                    Rank::Backend => last < Rank::Namespace,
                    _ => last < rank || last == rank && may_repeat,
                };
                assert!(in_order, "lock order: {rank:?} after {last:?}");
                held.borrow_mut().push(rank);
            });
            Record(rank)
        }
    }

    impl Drop for Record {
        fn drop(&mut self) {
            let _ = HELD.try_with(|held| {
                let mut held = held.borrow_mut();
                if let Some(position) = held.iter().rposition(|&rank| rank == self.0) {
                    held.remove(position);
                }
            });
        }
    }
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "lock order: Rename after Directory")]
    fn a_lock_out_of_order_is_caught() {
        let _directory = lock(Rank::Directory, || ());
        lock(Rank::Rename, || ());
    }
}
