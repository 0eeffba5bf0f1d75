//! Timestamps, the coarse clock that they come from, and the deadlines of leases.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

const NANOS_PER_SECOND: u32 = 1_000_000_000;

/// A time since the Unix epoch, to the nanosecond.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp {
    seconds: i64,
    nanoseconds: u32,
}

impl Timestamp {
    /// Whole seconds in `nanoseconds` carry over.
    #[inline]
    pub const fn new(seconds: i64, nanoseconds: u32) -> Timestamp {
        if nanoseconds < NANOS_PER_SECOND {
            return Timestamp { seconds, nanoseconds };
        }
        Timestamp {
            seconds: seconds.saturating_add((nanoseconds / NANOS_PER_SECOND) as i64),
            nanoseconds: nanoseconds % NANOS_PER_SECOND,
        }
    }

    /// Whole seconds since the epoch, rounded down.
    #[inline]
    pub const fn seconds(self) -> i64 {
        self.seconds
    }

    /// The part of a second beyond [`Timestamp::seconds`].
    #[inline]
    pub const fn nanoseconds(self) -> u32 {
        self.nanoseconds
    }

    /// Exact for the years 1678 to 2262, and clamped outside them.
    #[inline]
    pub(crate) fn to_nanos(self) -> i64 {
        let whole = self.seconds.saturating_mul(NANOS_PER_SECOND.into());
        whole.saturating_add(self.nanoseconds.into())
    }

    #[inline]
    pub(crate) fn from_nanos(nanos: i64) -> Timestamp {
        let unit = i64::from(NANOS_PER_SECOND);
        Timestamp { seconds: nanos.div_euclid(unit), nanoseconds: nanos.rem_euclid(unit) as u32 }
    }

    /// `None` if the platform cannot represent it.
    pub(crate) fn to_system_time(self) -> Option<SystemTime> {
        let whole = Duration::from_secs(self.seconds.unsigned_abs());
        let second = match self.seconds {
            0.. => UNIX_EPOCH.checked_add(whole),
            _ => UNIX_EPOCH.checked_sub(whole),
        };
        second?.checked_add(Duration::from_nanos(self.nanoseconds.into()))
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Timestamp {
        match time.duration_since(UNIX_EPOCH) {
            Ok(after) => {
                Timestamp::new(0i64.saturating_add_unsigned(after.as_secs()), after.subsec_nanos())
            }
            Err(early) => {
                let before = early.duration();
                let seconds = (-1i64).saturating_sub_unsigned(before.as_secs());
                Timestamp::new(seconds, NANOS_PER_SECOND - before.subsec_nanos())
            }
        }
    }
}

/// A new value for one of a file's times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SetTime {
    /// Leave it as it is.
    #[default]
    Keep,
    /// The present time.
    Now,
    /// This time.
    To(Timestamp),
}

/// Where a filesystem's timestamps come from. Any `Fn() -> Timestamp` is one.
pub trait Clock: Send + Sync + 'static {
    /// The present time.
    fn now(&self) -> Timestamp;

    /// A clock that goes on from here by itself, for a [fork of a fixture](crate::overlay::Frozen::fork), so that tests
    /// do not move each other's time. With `None` they all share this one.
    fn fork(&self) -> Option<Arc<dyn Clock>> {
        None
    }
}

/// The clock for a fork of a filesystem that has `clock`.
pub(crate) fn fork_of(clock: &Arc<dyn Clock>) -> Arc<dyn Clock> {
    clock.fork().unwrap_or_else(|| Arc::clone(clock))
}

impl<F: Fn() -> Timestamp + Send + Sync + 'static> Clock for F {
    fn now(&self) -> Timestamp {
        self()
    }
}

/// The system's time of day, read as cheaply as the platform allows.
pub(crate) struct CoarseClock;

impl CoarseClock {
    /// The whole seconds of [`Clock::now`].
    #[inline]
    pub(crate) fn seconds() -> i64 {
        system::unix_seconds()
    }
}

impl Clock for CoarseClock {
    #[inline]
    fn now(&self) -> Timestamp {
        system::time_of_day()
    }
}

/// A moment on the monotonic clock, as one word that can be stored atomically.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Deadline(pub(crate) u64);

impl Deadline {
    /// The deadline of an answer that may not be cached at all.
    pub(crate) const PAST: Deadline = Deadline(0);
    /// The deadline of an answer that has been invalidated.
    pub(crate) const VOID: Deadline = Deadline(1);
    pub(crate) const NONE: Deadline = Deadline(u64::MAX);

    /// A deadline at most `span` from now. The coarse clock may lag, so its largest lag is
    /// subtracted.
    pub(crate) fn after(span: Duration) -> Deadline {
        match u64::try_from(span.as_nanos()).map(|nanos| nanos.saturating_sub(system::LAG_NANOS)) {
            Ok(0) => Deadline::PAST,
            Ok(nanos) => Deadline(system::monotonic_nanos().saturating_add(nanos)),
            Err(_) => Deadline::NONE,
        }
    }

    pub(crate) fn remaining(self) -> Duration {
        match self {
            Deadline::NONE => Duration::MAX,
            Deadline(end) => Duration::from_nanos(end.saturating_sub(system::monotonic_nanos())),
        }
    }

    #[inline]
    pub(crate) fn has_passed(self) -> bool {
        let mut now = Moment::UNREAD;
        now.is_past(self)
    }
}

/// One reading of the monotonic clock, taken only when a deadline first needs it. A walk can then
/// check many deadlines for the price of at most one reading.
pub(crate) struct Moment(u64);

impl Moment {
    pub(crate) const UNREAD: Moment = Moment(0);

    /// In nanoseconds since some start.
    pub(crate) fn now() -> u64 {
        system::monotonic_nanos()
    }

    #[inline(always)]
    pub(crate) fn is_past(&mut self, deadline: Deadline) -> bool {
        if deadline == Deadline::NONE {
            return false;
        }
        if self.0 == 0 {
            self.0 = system::monotonic_nanos();
        }
        self.0 >= deadline.0
    }
}

#[cfg(target_os = "linux")]
mod system {
    use rustix::time::{ClockId, clock_gettime};

    use super::Timestamp;

    /// The kernel's slowest tick.
    pub(super) const LAG_NANOS: u64 = 10_000_000;

    #[inline]
    pub(super) fn time_of_day() -> Timestamp {
        let now = clock_gettime(ClockId::RealtimeCoarse);
        Timestamp::new(now.tv_sec, now.tv_nsec as u32)
    }

    #[inline]
    #[allow(unsafe_code)]
    pub(super) fn unix_seconds() -> i64 {
        // A `time_t` of 32 bits ends in 2038.
        if size_of::<libc::c_long>() < 8 {
            return time_of_day().seconds();
        }
        // SAFETY: given a null pointer, it writes nothing.
        unsafe { libc::time(std::ptr::null_mut()) as _ }
    }

    pub(super) fn monotonic_nanos() -> u64 {
        let now = clock_gettime(ClockId::MonotonicCoarse);
        now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use once_cell::race::OnceBox;
    use std::time::{Instant, SystemTime};

    use super::Timestamp;

    pub(super) const LAG_NANOS: u64 = 0;

    pub(super) fn time_of_day() -> Timestamp {
        SystemTime::now().into()
    }

    pub(super) fn unix_seconds() -> i64 {
        time_of_day().seconds()
    }

    pub(super) fn monotonic_nanos() -> u64 {
        static START: OnceBox<Instant> = OnceBox::new();
        // Start above zero, so that `Deadline::VOID` has passed at the first reading.
        1_000_000_000 + START.get_or_init(|| Box::new(Instant::now())).elapsed().as_nanos() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_before_and_after_the_epoch_survive_each_conversion() {
        for (seconds, nanos) in [(0, 0), (5, 7), (-1, 0), (-1, 999_999_999), (-90, 1)] {
            let time = Timestamp::new(seconds, nanos);
            assert_eq!(Timestamp::from_nanos(time.to_nanos()), time);
            assert_eq!(Timestamp::from(time.to_system_time().unwrap()), time);
        }
    }
}
