//! Lets a request wait until the requests that the kernel sent before it have arrived.
//!
//! `close` does not wait for its RELEASE. So a program's next request for a lock can overtake the
//! RELEASE that ends the lock in its way: the kernel hands them out in order, but to two threads.
//! The kernel numbers requests consecutively, so a missing number shows that one is on its way.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread;
use std::time::{Duration, Instant};

use fuser::RequestId;

/// How many of the latest requests are remembered.
const WINDOW: u64 = 1024;
/// A request never arrives if its program was killed before the server read it. Each such gap is
/// waited for once, for this long.
const PATIENCE: Duration = Duration::from_millis(500);

pub(crate) struct Arrivals {
    /// The last request that arrived, for each remainder of its number by `WINDOW`.
    latest: Box<[AtomicU64]>,
    /// All requests with lower numbers have arrived, or have been given up on.
    complete_below: AtomicU64,
}

/// Ids go up in steps of two, since the lowest bit marks an INTERRUPT.
fn number(id: RequestId) -> u64 {
    id.0 / 2
}

impl Arrivals {
    pub(crate) fn new() -> Arrivals {
        Arrivals {
            latest: (0..WINDOW).map(|_| AtomicU64::new(0)).collect(),
            complete_below: AtomicU64::new(0),
        }
    }

    fn slot(&self, number: u64) -> &AtomicU64 {
        &self.latest[(number % WINDOW) as usize]
    }

    /// Records the first request of a connection.
    pub(crate) fn begin(&self, id: RequestId) {
        self.complete_below.store(number(id) + 1, Release);
    }

    /// Whoever waits for this request sees all that the thread has done so far.
    pub(crate) fn record(&self, id: RequestId) {
        self.slot(number(id)).fetch_max(number(id), Release);
    }

    pub(crate) fn wait_for_all_before(&self, id: RequestId) {
        let (end, deadline) = (number(id), Instant::now() + PATIENCE);
        for earlier in self.complete_below.load(Acquire).max(end.saturating_sub(WINDOW))..end {
            while self.slot(earlier).load(Acquire) < earlier && Instant::now() < deadline {
                thread::sleep(Duration::from_micros(20));
            }
        }
        self.complete_below.fetch_max(end, Release);
    }
}
