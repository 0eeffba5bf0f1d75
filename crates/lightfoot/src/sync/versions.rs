//! Version counters, which outlast the objects that they count changes to.
//!
//! They are static and only grow, so one can be read at any time, even after its object is freed
//! and another has taken it over. Pages of them that are never used cost nothing.

use std::cell::Cell;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::primitive::{AtomicU64, global};
use super::threads::thread_index;

pub(super) const COUNTER_BITS: u32 = if cfg!(loom) { 3 } else { 20 };
const COUNTERS: usize = 1 << COUNTER_BITS;
const PER_GROUP: usize = if cfg!(loom) { COUNTERS } else { 64 };
const GROUPS: usize = COUNTERS / PER_GROUP;
/// From one thread's first group to the next thread's. It is odd, so repeating it visits them all.
const STRIDE: usize = 6257;

global!(VERSIONS: [AtomicU64; COUNTERS] = AtomicU64::new(0));
global! {
    /// A bit for each counter that an object owns.
    OWNED: [AtomicU64; GROUPS] = AtomicU64::new(0)
}

std::thread_local! {
    /// The group that this thread takes each kind of counter from. That way objects that are used together
    /// get neighbouring counters, and those of other threads lie in other cache lines.
    static GROUPS_IN_USE: [Cell<Option<usize>>; 2] = const { [Cell::new(None), Cell::new(None)] };
}

/// Whether an object first needed a counter as a step on the way to others, or as the end of a path. There
/// are far fewer ancestors than leaves, and their counters stay in the processor's caches if they lie
/// together.
#[derive(Clone, Copy)]
pub(super) enum Role {
    Ancestor,
    Leaf,
}

/// One counter. Number 0 is nobody's, and never advances.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct Counter(u32);

impl Counter {
    pub(super) const NONE: Counter = Counter(0);

    /// The counter whose number is in the low bits of `word`.
    #[inline(always)]
    pub(super) fn in_word(word: u32) -> Counter {
        Counter(word % COUNTERS as u32)
    }

    #[inline]
    pub(super) fn number(self) -> u32 {
        self.0
    }

    /// A counter that no other object owns, unless nearly all are owned.
    pub(super) fn take(role: Role) -> Option<Counter> {
        let first = || (thread_index() * 2 + role as usize) * STRIDE % GROUPS;
        let mut group = GROUPS_IN_USE.with(|own| own[role as usize].get()).unwrap_or_else(first);
        for tries in 0..32 {
            let reserved = u64::from(group == 0);
            let free = (OWNED[group].load(Relaxed) | reserved).trailing_ones() as usize;
            if free >= PER_GROUP {
                group = (group + if tries == 0 { 1 } else { STRIDE }) % GROUPS;
                GROUPS_IN_USE.with(|own| own[role as usize].set(Some(group)));
            } else if OWNED[group].fetch_or(1 << free, Relaxed) & 1 << free == 0 {
                return Some(Counter((group * PER_GROUP + free) as u32));
            }
        }
        None
    }

    /// A counter to share with its owner, for when none is free. Each of the two objects then seems to
    /// change when the other does, which only invalidates records early.
    pub(super) fn borrow(address: usize) -> Counter {
        Counter(1 + (address / 16 % (COUNTERS - 1)) as u32)
    }

    pub(super) fn give_back(self) {
        let number = self.0 as usize;
        OWNED[number / PER_GROUP].fetch_and(!(1 << (number % PER_GROUP)), Relaxed);
    }

    #[inline(always)]
    fn cell(self) -> &'static AtomicU64 {
        // SAFETY: each way of making a `Counter` keeps it below `COUNTERS`.
        unsafe { VERSIONS.get_unchecked(self.0 as usize) }
    }

    #[inline(always)]
    pub(super) fn version(self) -> u64 {
        self.cell().load(Acquire)
    }

    #[inline]
    pub(super) fn advance(self) {
        if self != Counter::NONE {
            self.cell().fetch_add(1, AcqRel);
        }
    }
}

/// Makes each of loom's lazy statics.
#[cfg(loom)]
pub(super) fn touch() {
    let _ = (VERSIONS.len(), OWNED.len());
}
