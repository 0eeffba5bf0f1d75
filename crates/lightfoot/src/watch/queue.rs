//! One watcher's events, in a queue of bounded length, and the list of its watches.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::Waker;

use super::marks::Marks;
use crate::mount::{Budget, Charge, Resource};
use crate::sync::{SpinLock, Wakers, Woken};
use crate::types::{Errno, Error, Result, WatchEvent, WatchId, WatchMask, unique};

/// As Linux's `fs.inotify.max_queued_events`.
const USUAL_CAPACITY: usize = 16384;
/// What an event is charged besides its name.
const EVENT_BYTES: usize = 64;
const OVERFLOW: WatchEvent =
    WatchEvent { id: WatchId(-1), mask: WatchMask::Q_OVERFLOW, cookie: 0, name: Vec::new() };

/// Linux's `fsnotify_group`.
pub(crate) struct Queue {
    /// Tells apart the watchers of one node.
    pub(super) key: u64,
    state: SpinLock<State>,
}

struct State {
    events: VecDeque<WatchEvent>,
    capacity: usize,
    /// [`OVERFLOW`] is among the events. It is there at most once, and is not charged.
    has_overflowed: bool,
    event_bytes: Charge,
    readers: Wakers,
    watches: BTreeMap<WatchId, Arc<Marks>>,
    last_id: i32,
    /// One for the watcher, and one for each watch.
    watch_count: Charge,
}

fn over_limit(errno: Errno) -> Error {
    Error::with_reason(errno, "the namespace has reached its limit of watches")
}

impl State {
    fn push(&mut self, event: WatchEvent) {
        let repeats = |last: &WatchEvent| {
            (last.id, last.mask, &last.name) == (event.id, event.mask, &event.name)
        };
        // As on Linux, a full queue overflows even with an event that would have been merged.
        let is_full = self.events.len() >= self.capacity;
        if !is_full && self.events.back().is_some_and(repeats) {
            return;
        }
        if !is_full && self.event_bytes.grow(EVENT_BYTES + event.name.len()) {
            self.events.push_back(event);
        } else {
            self.overflow();
        }
    }

    fn overflow(&mut self) {
        if !std::mem::replace(&mut self.has_overflowed, true) {
            self.events.push_back(OVERFLOW);
        }
    }
}

impl Queue {
    pub(crate) fn new(budget: &Arc<Budget>) -> Result<Arc<Queue>> {
        let mut watch_count = Charge::new(budget, Resource::Watches);
        if !watch_count.grow(1) {
            return Err(over_limit(Errno::EMFILE));
        }
        let state = State {
            events: VecDeque::new(),
            capacity: USUAL_CAPACITY,
            has_overflowed: false,
            event_bytes: Charge::new(budget, Resource::EventBytes),
            readers: Wakers::default(),
            watches: BTreeMap::new(),
            last_id: 0,
            watch_count,
        };
        Ok(Arc::new(Queue { key: unique(), state: SpinLock::new(state) }))
    }

    pub(crate) fn set_capacity(&self, events: usize) {
        self.state.lock().capacity = events;
    }

    /// Adds an event, unless it repeats the last one or there is no room.
    pub(super) fn push(&self, event: WatchEvent) -> Woken {
        let mut state = self.state.lock();
        state.push(event);
        state.readers.take()
    }

    /// Records that an event was lost.
    pub(super) fn overflow(&self) -> Woken {
        let mut state = self.state.lock();
        state.overflow();
        state.readers.take()
    }

    /// Takes out the oldest event if `accept` says so. `Some(None)` if it does not, and `None` if there is
    /// no event.
    pub(crate) fn pop_if(
        &self,
        accept: impl FnOnce(&WatchEvent) -> bool,
    ) -> Option<Option<WatchEvent>> {
        let mut state = self.state.lock();
        if !accept(state.events.front()?) {
            return Some(None);
        }
        let event = state.events.pop_front()?;
        if event == OVERFLOW {
            state.has_overflowed = false;
        } else {
            state.event_bytes.shrink(EVENT_BYTES + event.name.len());
        }
        // Memory that is no longer charged for has to be given back.
        if state.events.capacity() > 64.max(4 * state.events.len()) {
            let len = state.events.len();
            state.events.shrink_to(2 * len);
        }
        Some(Some(event))
    }

    /// Whether there is an event. If not, `waker` is woken when one comes.
    pub(crate) fn has_events(&self, waker: Option<&Waker>) -> bool {
        let mut state = self.state.lock();
        let has_events = !state.events.is_empty();
        let woken = state.readers.add_if(waker.filter(|_| !has_events));
        drop((state, woken));
        has_events
    }

    pub(super) fn sum_events(&self, size: impl Fn(&WatchEvent) -> usize) -> usize {
        self.state.lock().events.iter().map(size).sum()
    }

    /// Numbers a new watch, and pays for it.
    pub(super) fn enter(&self, marks: &Arc<Marks>) -> Result<WatchId> {
        let mut state = self.state.lock();
        if state.last_id == i32::MAX || !state.watch_count.grow(1) {
            return Err(over_limit(Errno::ENOSPC));
        }
        state.last_id += 1;
        let id = WatchId(state.last_id);
        state.watches.insert(id, Arc::clone(marks));
        Ok(id)
    }

    /// Records the end of a watch whose mark has been removed. The caller holds a reference to its marks.
    pub(super) fn leave(&self, id: WatchId) -> Woken {
        let mut state = self.state.lock();
        state.watches.remove(&id);
        state.watch_count.shrink(1);
        state.push(WatchEvent { id, mask: WatchMask::IGNORED, cookie: 0, name: Vec::new() });
        state.readers.take()
    }

    /// `inotify_rm_watch`.
    pub(crate) fn unwatch(&self, id: WatchId) -> Result<(), Errno> {
        let marks = self.state.lock().watches.get(&id).cloned().ok_or(Errno::EINVAL)?;
        marks.remove(self.key, id);
        Ok(())
    }

    /// Ends every watch. The marks refer to the queue, so it is never dropped before this.
    pub(super) fn close(&self) {
        let all: Vec<_> = self.state.lock().watches.keys().copied().collect();
        all.into_iter().for_each(|id| self.unwatch(id).unwrap_or(()));
    }
}
