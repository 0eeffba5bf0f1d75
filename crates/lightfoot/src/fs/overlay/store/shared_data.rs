//! The data files of a fork, which its snapshots share.
//!
//! They have no names, and live for as long as any store has a handle on them. Those that existed at the last snapshot
//! are *shared*, and never change again: a write goes to a copy. A read never sets the access time, as it does
//! not for the fixture's files.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::maps::ByNumber;
use super::record::{DataId, Op, Record};
use super::state::State;
use super::{Limits, Store};
use crate::api::Handle;
use crate::sync::LongMutex;
use crate::types::{Allocate, Clock, Result, SetTime};

pub(super) struct SharedData {
    pub(super) handles: LongMutex<ByNumber<Handle>>,
    /// The numbers below this are those of shared files.
    first_own: AtomicU64,
}

impl Store {
    /// A store in memory that can be [copied](Store::copy).
    pub(in crate::fs::overlay) fn of_fork(
        state: State,
        limits: Limits,
        clock: Option<Arc<dyn Clock>>,
    ) -> Store {
        let handles = LongMutex::new(ByNumber::new(true));
        let (shared, next_id) = (Some(SharedData { handles, first_own: 0.into() }), 0.into());
        Store { shared, next_id, ..Store::in_memory(state, limits, clock) }
    }

    /// Another store with the same changes, in a time that does not depend on how many those are. It has these
    /// limits unless `limits` has others. `None` unless this is a fork's. No change may be under way.
    pub(in crate::fs::overlay) fn copy(
        &self,
        limits: Limits,
        clock: Option<Arc<dyn Clock>>,
    ) -> Option<Store> {
        let (own, next_id) = (self.shared.as_ref()?, self.next_id.load(Relaxed));
        own.first_own.store(next_id, Release);
        let handles = LongMutex::new(own.handles.lock().clone());
        let limits = Limits {
            bytes: limits.bytes.or(self.limits.bytes),
            inodes: limits.inodes.or(self.limits.inodes),
        };
        let copy = Store {
            shared: Some(SharedData { handles, first_own: next_id.into() }),
            next_id: next_id.into(),
            used: self.used.load(Relaxed).into(),
            ..Store::in_memory(self.state().clone(), limits, clock)
        };
        // The files that only an open file keeps alive are not open in the copy.
        for ino in self.state().unlinked() {
            let _ = copy.transaction().release(ino);
        }
        Some(copy)
    }

    #[inline]
    pub(crate) fn is_shared(&self, id: DataId) -> bool {
        #[cfg(target_os = "linux")]
        if self.is_checkpointed(id) {
            return true;
        }
        self.shared.as_ref().is_some_and(|shared| id < shared.first_own.load(Acquire))
    }

    /// Gives a record a copy of the first `kept` bytes of its shared data file.
    pub(crate) fn unshare(&self, ino: u64, shared: DataId, kept: u64) -> Result<()> {
        let (source, like) = (self.open(shared)?, self.examine(shared)?);
        let (id, copy) = self.create()?;
        // The copy takes the place of the shared file, so it needs no more room than that had.
        let charged = like.blocks as i64 * 512;
        self.settle(-charged);
        let filled = self.fill(&copy, Some(&source), kept, &like).and_then(|()| {
            // Space that is reserved looks like a hole, so it can be found only in a file that has no others.
            let (taken, has_no_hole) = (like.blocks * 512, like.blocks * 512 >= like.size);
            if kept < like.size || !has_no_hole || copy.metadata()?.blocks() >= like.blocks {
                return Ok(());
            }
            let copied = copy.metadata()?.blocks() as i64 * 512;
            self.settle(-copied);
            let reserved = self.allocate(&copy, Allocate::KeepSize, 0..taken);
            self.settle(copied);
            reserved.and_then(|()| {
                self.set_times(id, SetTime::To(like.accessed), SetTime::To(like.modified))
            })
        });
        self.settle(charged);
        let swap = || {
            let mut tx = self.transaction();
            let record = Record { data: Some(id), ..tx.state()[ino].clone() };
            tx.push(Op::Record(ino, Some(record)));
            tx.commit()
        };
        let swapped = filled.and_then(|()| swap());
        if swapped.is_ok() { self.retire(shared) } else { self.remove(id).and(swapped) }
    }
}
