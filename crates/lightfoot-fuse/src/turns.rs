//! Which thread waits for the next request, and how.
//!
//! Waking a thread costs several times what most requests do, and a program's next request follows its
//! last at once. So one thread, the leader, watches the device for a moment before it sleeps in `read`.
//! The others stay out of `read` meanwhile, where the kernel would wake them. They go back when requests
//! queue up, when the leader finds none, or when it is slow over one.

use std::os::fd::OwnedFd;
use std::sync::OnceLock;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

const WATCH: Duration = Duration::from_micros(150);
const SLOW: Duration = Duration::from_millis(2);
/// After watches that find nothing, up to 2 to this power requests go without one.
const MAX_MISSES: u32 = 6;
/// One request behind another may be a release, which nobody waits for.
const BACKLOG: u32 = 2;

#[derive(Default)]
pub(crate) struct Turns {
    /// Unset on a machine with one core, where watching would only keep the program from running.
    pub(crate) device: OnceLock<OwnedFd>,
    state: Mutex<State>,
    needed: Condvar,
}

#[derive(Default)]
struct State {
    leader: Option<ThreadId>,
    /// Counts the leader's answers.
    answers: u64,
    /// How many of its requests in a row had another behind them.
    queued: u32,
    misses: u32,
    unwatched: u32,
    /// A resting thread is timing the leader.
    is_timed: bool,
}

fn has_request(device: &OwnedFd) -> bool {
    poll(&mut [PollFd::new(device, PollFlags::IN)], Some(&Timespec::default())) != Ok(0)
}

impl Turns {
    pub(crate) fn begin_request(&self) {
        let Some(device) = self.device.get().filter(|_| self.state.lock().is_timed) else { return };
        let (is_queued, mut state) = (has_request(device), self.state.lock());
        state.queued = if is_queued { state.queued + 1 } else { 0 };
        if state.queued >= BACKLOG {
            self.dismiss(&mut state);
        }
    }

    /// Returns when this thread is to read the device again.
    pub(crate) fn end_request(&self) {
        let Some(device) = self.device.get() else { return };
        let (own, mut state) = (thread::current().id(), self.state.lock());
        if state.unwatched > 0 {
            state.unwatched -= 1;
        } else if *state.leader.get_or_insert(own) == own {
            state.answers += 1;
            let has_come = MutexGuard::unlocked(&mut state, || {
                let start = Instant::now();
                (0..).take_while(|_| start.elapsed() < WATCH).any(|_: u64| has_request(device))
            });
            state.misses = if has_come { 0 } else { MAX_MISSES.min(state.misses + 1) };
            if !has_come {
                state.unwatched = (1 << state.misses) - 2;
                self.dismiss(&mut state);
            }
        } else if !has_request(device) {
            self.rest(&mut state);
        }
    }

    fn rest(&self, state: &mut MutexGuard<State>) {
        if std::mem::replace(&mut state.is_timed, true) {
            return self.needed.wait(state);
        }
        loop {
            let before = state.answers;
            if !self.needed.wait_for(state, SLOW).timed_out() {
                return;
            } else if state.answers == before || state.leader.is_none() {
                return self.dismiss(state);
            }
        }
    }

    /// Sends all threads back to the device.
    fn dismiss(&self, state: &mut State) {
        (state.leader, state.queued, state.is_timed) = (None, 0, false);
        self.needed.notify_all();
    }
}
