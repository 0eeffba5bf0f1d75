//! How many locks, watches, events and pipe buffers a namespace's tasks may have, and how many they do.
//!
//! No filesystem's quota pays for these, so without a limit a guest could fill the embedder's memory.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// What the tasks of one namespace may have in all. See [`Task::set_limits`](crate::Task::set_limits).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Locked ranges and `flock`s, at about 300 bytes each, and 2 KiB more for each file. An
    /// owner that has locked a file counts as at
    /// least one until it closes the file. Past the limit, locking is ENOLCK. The default is 1,048,576.
    pub locks: usize,
    /// Watches and watchers, at about 1 KiB each. Past the limit, a new watch is ENOSPC and a new watcher
    /// EMFILE. The default is 262,144.
    pub watches: usize,
    /// The memory of events that have not been read, at 64 bytes each and their names. Past the limit, a
    /// queue overflows. The default is 64 MiB.
    pub event_bytes: usize,
    /// The capacity of all pipes and open FIFOs. Past the limit, a new one is ENFILE, and enlarging one is
    /// EPERM. The default is 256 MiB, or 4,096 pipes of the usual size.
    pub pipe_bytes: usize,
}

impl Default for Limits {
    fn default() -> Limits {
        Limits { locks: 1 << 20, watches: 1 << 18, event_bytes: 64 << 20, pipe_bytes: 256 << 20 }
    }
}

/// Names one of the [`Limits`].
#[derive(Clone, Copy)]
pub(crate) enum Resource {
    Locks,
    Watches,
    EventBytes,
    PipeBytes,
}

/// The limit on each [`Resource`], and how much of it is in use.
pub(crate) struct Budget {
    limits: [AtomicUsize; 4],
    used: [AtomicUsize; 4],
}

impl Limits {
    fn to_array(self) -> [usize; 4] {
        [self.locks, self.watches, self.event_bytes, self.pipe_bytes]
    }
}

impl Budget {
    pub(crate) fn new(limits: Limits) -> Arc<Budget> {
        Arc::new(Budget {
            limits: limits.to_array().map(AtomicUsize::new),
            used: Default::default(),
        })
    }

    pub(crate) fn limits(&self) -> Limits {
        let [locks, watches, event_bytes, pipe_bytes] =
            self.limits.each_ref().map(|limit| limit.load(Relaxed));
        Limits { locks, watches, event_bytes, pipe_bytes }
    }

    pub(crate) fn set_limits(&self, limits: Limits) {
        self.limits.iter().zip(limits.to_array()).for_each(|(own, new)| own.store(new, Relaxed));
    }
}

/// An amount that is taken from a [`Budget`], until it is dropped.
pub(crate) struct Charge {
    budget: Arc<Budget>,
    resource: Resource,
    amount: usize,
}

impl Charge {
    /// A charge of nothing.
    pub(crate) fn new(budget: &Arc<Budget>, resource: Resource) -> Charge {
        Charge { budget: Arc::clone(budget), resource, amount: 0 }
    }

    #[inline]
    pub(crate) fn amount(&self) -> usize {
        self.amount
    }

    /// Raises the charge by `more`. False, with nothing changed, if that would pass the limit.
    #[must_use]
    pub(crate) fn grow(&mut self, more: usize) -> bool {
        let limit = self.budget.limits[self.resource as usize].load(Relaxed);
        let add = |used: usize| used.checked_add(more).filter(|&used| used <= limit);
        let fits =
            self.budget.used[self.resource as usize].fetch_update(Relaxed, Relaxed, add).is_ok();
        self.amount += if fits { more } else { 0 };
        fits
    }

    pub(crate) fn shrink(&mut self, less: usize) {
        self.amount -= less;
        self.budget.used[self.resource as usize].fetch_sub(less, Relaxed);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.shrink(self.amount);
    }
}
