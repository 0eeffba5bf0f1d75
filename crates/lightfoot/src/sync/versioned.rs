//! Telling whether an object has changed since it was looked at, without touching the object.
//!
//! Each object that a cache may depend on has a [`Versioned`]. The first reader that depends on it gives it
//! a [version counter](super::versions), and records the version. A writer advances that counter before it
//! changes the object, which invalidates exactly those records. An object that no cache has ever depended
//! on has no counter, and changing it costs other threads nothing.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::primitive::AtomicU32;
use super::versions::{COUNTER_BITS, Counter, Role};

/// The object owns its counter, and gives it back when dropped. The bits below this one are the counter's
/// number.
const OWNS_COUNTER: u32 = 1 << 20;
const SEEN: u32 = 1 << 21;
const CLOSED: u32 = 1 << 22;
/// The top bits count changes in progress. Each is made under one of a handful of locks, so the count stays
/// small.
const ONE_CHANGE: u32 = 1 << 23;

/// The most objects that one [`VersionSet`] covers.
const MAX_VERSIONS: usize = 128;

/// An object's version: the number of its counter, some flags, and a count of the changes in progress.
pub(crate) struct Versioned(AtomicU32);

/// A change in progress, during which nothing can come to depend on the object.
pub(crate) struct Change<'a>(&'a Versioned);

impl Versioned {
    #[inline]
    pub(crate) fn new() -> Versioned {
        Versioned(AtomicU32::new(0))
    }

    /// Invalidates every record that depends on the object. Make the change while the returned guard lives.
    #[inline]
    pub(crate) fn change(&self) -> Change<'_> {
        let state = self.0.fetch_add(ONE_CHANGE, AcqRel);
        Counter::in_word(state).advance();
        if state & SEEN != 0 {
            self.0.fetch_and(!SEEN, Relaxed);
        }
        Change(self)
    }

    /// Invalidates every record that depends on the object, and lets none depend on it again.
    #[inline]
    pub(crate) fn close(&self) {
        // `fetch_or` would be a loop, as its result is used.
        let mut state = self.0.load(Acquire);
        while state & CLOSED == 0
            && let Err(now) = self.0.compare_exchange(state, state | CLOSED, AcqRel, Acquire)
        {
            state = now;
        }
        // Advance even if it was closed already: the thread that closed it may not have advanced the
        // counter yet.
        Counter::in_word(state).advance();
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.0.load(Acquire) & CLOSED != 0
    }

    /// Whether this method has been called before, since the object last changed. It writes only the first
    /// time.
    #[inline]
    pub(crate) fn was_seen(&self) -> bool {
        let was_seen = self.0.load(Relaxed) & SEEN != 0;
        if !was_seen {
            self.0.fetch_or(SEEN, Relaxed);
        }
        was_seen
    }

    /// The object's counter and its value, or `None` if the object is changing or closed. Each change
    /// either is visible already or will advance the counter past that value, so check the object's state
    /// *afterwards*.
    fn version(&self, role: Role) -> Option<(Counter, u64)> {
        let counter = self.counter(role)?;
        let version = counter.version();
        // A writer marks its change as in progress before it advances the counter. So if `version` includes
        // a change that has not finished, this load sees the mark.
        (self.0.load(Acquire) < CLOSED).then_some((counter, version))
    }

    fn counter(&self, role: Role) -> Option<Counter> {
        loop {
            let state = self.0.load(Acquire);
            match Counter::in_word(state) {
                _ if state >= CLOSED => return None,
                Counter::NONE => self.assign(state, role),
                counter => return Some(counter),
            }
        }
    }

    #[cold]
    fn assign(&self, state: u32, role: Role) {
        let own = Counter::take(role);
        let borrowed = || Counter::borrow(std::ptr::from_ref(self).addr()).number();
        let bits = own.map_or_else(borrowed, |own| own.number() | OWNS_COUNTER);
        if self.0.compare_exchange(state, state | bits, AcqRel, Relaxed).is_err() {
            own.inspect(|own| own.give_back());
        }
    }
}

impl Drop for Versioned {
    #[inline]
    fn drop(&mut self) {
        let state = self.0.load(Relaxed);
        if state & OWNS_COUNTER != 0 {
            Counter::in_word(state).give_back();
        }
    }
}

impl Drop for Change<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.0.fetch_sub(ONE_CHANGE, Release);
    }
}

/// One object's counter and its version, in a word. The version keeps 44 bits, which one change every 100
/// ns would take 20 days to wrap. Even then a stale tag would pass only if it were checked at that very
/// moment.
#[derive(Clone, Copy)]
pub(super) struct VersionTag(pub(super) u64);

impl VersionTag {
    /// A tag that never holds: it expects version 1 of [`Counter::NONE`], which stays 0.
    pub(super) const VOID: VersionTag = VersionTag(1 << COUNTER_BITS);

    /// As [`VersionSet::include`].
    pub(super) fn of(versioned: &Versioned) -> Option<VersionTag> {
        let (counter, version) = versioned.version(Role::Leaf)?;
        Some(VersionTag(version << COUNTER_BITS | u64::from(counter.number())))
    }

    #[inline(always)]
    pub(super) fn holds(self) -> bool {
        let version = Counter::in_word(self.0 as u32).version();
        (version << COUNTER_BITS ^ self.0) >> COUNTER_BITS == 0
    }
}

/// The versions of several objects, as they were when each was included.
pub(crate) struct VersionSet {
    /// As counters only grow, the sum is unchanged only if each is.
    pub(super) sum: u64,
    len: usize,
    counters: [Counter; MAX_VERSIONS],
}

impl VersionSet {
    pub(crate) fn new() -> VersionSet {
        VersionSet { sum: 0, len: 0, counters: [Counter::NONE; MAX_VERSIONS] }
    }

    /// Adds an object's version. Returns false if the object is changing or closed, or the set is full.
    /// After true, each change either is visible already or will invalidate the set, so check the object's
    /// state *afterwards*.
    pub(crate) fn include(&mut self, versioned: &Versioned) -> bool {
        let Some((counter, version)) = versioned.version(Role::Ancestor) else { return false };
        if !self.counters().contains(&counter) {
            let Some(free) = self.counters.get_mut(self.len) else { return false };
            (*free, self.len, self.sum) = (counter, self.len + 1, self.sum + version);
        }
        true
    }

    pub(super) fn counters(&self) -> &[Counter] {
        &self.counters[..self.len]
    }
}
