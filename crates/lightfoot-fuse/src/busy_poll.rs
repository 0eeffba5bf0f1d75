//! Decides which thread waits for the next request, and whether it polls or sleeps.
//!
//! Waking a thread costs several times as much as most requests do, and a program usually sends its
//! next request right after the last reply. So one thread, the leader, busy-polls `/dev/fuse` for a
//! moment before it sleeps in `read`. The other threads park on a condition variable, because the
//! kernel would wake them if they slept in `read`. They all return to `read` when requests queue
//! up, when the leader's poll finds nothing, or when one request keeps the leader for long.

use std::os::fd::OwnedFd;
use std::sync::OnceLock;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// How long the leader polls after each reply.
const POLL_TIME: Duration = Duration::from_micros(150);
/// If the leader sends no reply for this long, the parked threads are woken.
const SLOW_REQUEST: Duration = Duration::from_millis(2);
/// Polling backs off exponentially: after `n` polls in a row that find nothing, the next `2^n - 2`
/// replies are not followed by a poll. This is the cap on `n`.
const MAX_MISSES: u32 = 6;
/// The parked threads are woken once this many requests in a row have another queued behind them.
/// One is not enough: the queued request may be a RELEASE, for which no program waits.
const BACKLOG: u32 = 2;

#[derive(Default)]
pub(crate) struct BusyPoll {
    /// Unset on a machine with one core, where polling would only keep the program from running.
    pub(crate) device: OnceLock<OwnedFd>,
    state: Mutex<State>,
    wakeup: Condvar,
}

#[derive(Default)]
struct State {
    leader: Option<ThreadId>,
    /// Counts the leader's answers.
    answers: u64,
    /// How many requests in a row had another one queued behind them.
    queued: u32,
    /// How many polls in a row found no request.
    misses: u32,
    polls_to_skip: u32,
    /// One of the parked threads wakes every `SLOW_REQUEST` to check that the leader makes
    /// progress.
    has_watchdog: bool,
}

fn has_request(device: &OwnedFd) -> bool {
    poll(&mut [PollFd::new(device, PollFlags::IN)], Some(&Timespec::default())) != Ok(0)
}

impl BusyPoll {
    pub(crate) fn begin_request(&self) {
        let Some(device) = self.device.get().filter(|_| self.state.lock().has_watchdog) else {
            return;
        };
        let (is_queued, mut state) = (has_request(device), self.state.lock());
        state.queued = if is_queued { state.queued + 1 } else { 0 };
        if state.queued >= BACKLOG {
            self.wake_all(&mut state);
        }
    }

    /// Called after each reply. It polls or parks, and returns when this thread should read the
    /// device.
    pub(crate) fn end_request(&self) {
        let Some(device) = self.device.get() else { return };
        let (own, mut state) = (thread::current().id(), self.state.lock());
        if state.polls_to_skip > 0 {
            state.polls_to_skip -= 1;
        } else if *state.leader.get_or_insert(own) == own {
            state.answers += 1;
            let has_come = MutexGuard::unlocked(&mut state, || {
                let start = Instant::now();
                (0..).take_while(|_| start.elapsed() < POLL_TIME).any(|_: u64| has_request(device))
            });
            state.misses = if has_come { 0 } else { MAX_MISSES.min(state.misses + 1) };
            if !has_come {
                state.polls_to_skip = (1 << state.misses) - 2;
                self.wake_all(&mut state);
            }
        } else if !has_request(device) {
            self.park(&mut state);
        }
    }

    /// Parks a thread that is not the leader. The first thread to park becomes the watchdog.
    fn park(&self, state: &mut MutexGuard<State>) {
        if std::mem::replace(&mut state.has_watchdog, true) {
            return self.wakeup.wait(state);
        }
        loop {
            let before = state.answers;
            if !self.wakeup.wait_for(state, SLOW_REQUEST).timed_out() {
                return;
            } else if state.answers == before || state.leader.is_none() {
                return self.wake_all(state);
            }
        }
    }

    /// Ends the leader's role, and sends all parked threads back to reading the device.
    fn wake_all(&self, state: &mut State) {
        (state.leader, state.queued, state.has_watchdog) = (None, 0, false);
        self.wakeup.notify_all();
    }
}
