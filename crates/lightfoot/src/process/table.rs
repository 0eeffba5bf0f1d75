//! The process table: every thread that descends from one `Task::new`, by id. It is like a pid namespace.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::Thread;
use crate::backend::{LazyToken, Lease};
use crate::mount::Place;
use crate::sync::{Mutex, pin};
use crate::types::{Clock, CoarseClock, Errno, Error, Result, Timestamp};

/// Every id is below this, Linux's highest `pid_max`.
const MAX_LIMIT: u32 = 1 << 22;

pub(crate) struct ProcessTable {
    pub(crate) started: (Instant, Timestamp),
    state: Mutex<State>,
}

struct State {
    threads: BTreeMap<u32, Arc<Thread>>,
    last_id: u32,
    limit: u32,
    ever_started: u64,
    /// Revoked when any id is taken, since /proc may have cached that id as absent.
    vacancies: LazyToken,
}

/// The table's figures at one moment.
pub(crate) struct ThreadCounts {
    pub(crate) threads: usize,
    pub(crate) last_id: u32,
    pub(crate) limit: u32,
    pub(crate) ever_started: u64,
}

pub(super) fn now() -> (Instant, Timestamp) {
    (Instant::now(), CoarseClock.now())
}

impl State {
    /// As on Linux, ids rise and then start again, so that one is reused as late as can be.
    fn next_id(&self) -> Option<u32> {
        let first_free = |from: u32| {
            let taken =
                self.threads.range(from..).zip(from..).take_while(|((id, _), at)| *id == at);
            Some(from + taken.count() as u32).filter(|&id| id < self.limit)
        };
        first_free(self.last_id + 1).or_else(|| first_free(2))
    }
}

impl ProcessTable {
    pub(crate) fn new() -> Arc<ProcessTable> {
        let (threads, vacancies) = (BTreeMap::new(), LazyToken::default());
        let state = State { threads, last_id: 0, limit: MAX_LIMIT, ever_started: 0, vacancies };
        Arc::new(ProcessTable { started: now(), state: Mutex::new(state) })
    }

    /// Adds the thread that `make` returns, under the id `wanted` or else the next free one.
    pub(super) fn add(
        &self,
        wanted: Option<u32>,
        make: impl FnOnce(u32) -> Arc<Thread>,
    ) -> Result<Arc<Thread>> {
        let mut state = self.state.lock();
        let id = match wanted {
            None => state.next_id().ok_or(Errno::EAGAIN)?,
            Some(id) if state.threads.contains_key(&id) => return Err(Errno::EEXIST.into()),
            Some(id) if (1..state.limit).contains(&id) => id,
            Some(_) => {
                return Err(Error::with_reason(Errno::EINVAL, "the id is 0 or past the limit"));
            }
        };
        state.vacancies.revoke();
        state.last_id = if wanted.is_none() { id } else { state.last_id };
        state.ever_started += 1;
        Ok(Arc::clone(state.threads.entry(id).or_insert(make(id))))
    }

    pub(super) fn remove(&self, id: u32) {
        self.state.lock().threads.remove(&id);
    }

    pub(crate) fn set_limit(&self, limit: u32) {
        self.state.lock().limit = limit.min(MAX_LIMIT);
    }

    /// The thread with `id`, which may be exiting; and a lease that is revoked when any id is next taken.
    pub(crate) fn find(&self, id: u32) -> (Option<Arc<Thread>>, Lease) {
        let mut state = self.state.lock();
        (state.threads.get(&id).cloned(), state.vacancies.cover(Lease::FOREVER))
    }

    /// The first threads of at most `count` processes, from the id `from` up.
    pub(crate) fn processes(&self, from: u32, count: usize) -> Vec<Arc<Thread>> {
        let state = self.state.lock();
        let all = state.threads.range(from..).map(|(_, thread)| thread);
        all.filter(|thread| thread.is_first()).take(count).cloned().collect()
    }

    /// Moves every root and working directory that is `old` to `new`.
    pub(crate) fn move_places(&self, old: &Place, new: &Place) {
        let is_affected = |first: &&Arc<Thread>| {
            let guard = pin();
            first
                .context
                .try_peek(&guard)
                .is_some_and(|now| [now.root(), now.cwd()].contains(&old.place_ref()))
        };
        for first in self.processes(0, usize::MAX).iter().filter(is_affected) {
            first.process.update(|settings| {
                for place in [&mut settings.root, &mut settings.cwd] {
                    if place.place_ref() == old.place_ref() {
                        *place = new.clone();
                    }
                }
            });
        }
    }

    pub(crate) fn census(&self) -> ThreadCounts {
        let State { ref threads, last_id, limit, ever_started, .. } = *self.state.lock();
        ThreadCounts { threads: threads.len(), last_id, limit, ever_started }
    }
}
