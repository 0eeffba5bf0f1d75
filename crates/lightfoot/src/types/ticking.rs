//! A clock for tests.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{Clock, Timestamp};

/// Tools that keep only milliseconds still see each tick.
const TICK_NANOS: i64 = 1_000_000;

/// A clock that moves on by a millisecond at each reading, and otherwise stands still. So it never gives one time
/// twice, and gives the same times on every run. Clones are the same clock.
///
/// ```
/// use lightfoot::{Task, TickingClock, Timestamp, Tmpfs};
///
/// let task = Task::new(Tmpfs::new().clock(TickingClock::starting_at(Timestamp::new(1_700_000_000, 0))));
/// task.write("/file", "one")?;
/// let before = task.metadata("/file")?.modified()?;
/// task.write("/file", "two")?;
/// assert!(task.metadata("/file")?.modified()? > before);
/// # Ok::<(), lightfoot::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct TickingClock(Arc<AtomicI64>);

impl TickingClock {
    /// Its first reading is `start`. It works between the years 1678 and 2262.
    pub fn starting_at(start: Timestamp) -> TickingClock {
        TickingClock(Arc::new(AtomicI64::new(start.to_nanos())))
    }

    /// Moves it on, so that a test need not sleep.
    pub fn advance(&self, by: Duration) {
        self.add(i64::try_from(by.as_nanos()).unwrap_or(i64::MAX));
    }

    /// Returns the time before.
    fn add(&self, nanos: i64) -> i64 {
        self.0.update(Relaxed, Relaxed, |time| time.saturating_add(nanos))
    }
}

impl Clock for TickingClock {
    fn now(&self) -> Timestamp {
        Timestamp::from_nanos(self.add(TICK_NANOS))
    }

    fn fork(&self) -> Option<Arc<dyn Clock>> {
        Some(Arc::new(TickingClock(Arc::new(AtomicI64::new(self.0.load(Relaxed))))))
    }
}
