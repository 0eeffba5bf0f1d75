//! Remembering objects between read sections without holding references.
//!
//! Each object that can be remembered has a [`Watch`], tied to a generation counter. A reader
//! notes the generation in a [`Stamp`] and marks the watch. A writer that is about to change a
//! marked object advances the generation first, which voids every such stamp; changing an
//! unmarked object costs other threads nothing.
//!
//! The counters are static and only grow, so a stamp can be checked at any time, and two owners
//! that share a counter merely void each other's stamps.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::epoch::{Guard, thread_index};
use super::primitive::{AtomicBool, AtomicU16, AtomicU64, Padded, global};
use super::shared::{Counted, Object, Ref};

const COUNTERS: usize = if cfg!(loom) { 3 } else { 1024 };

global!(GENERATIONS: [Padded<AtomicU64>; COUNTERS] = Padded(AtomicU64::new(0)));
global!(OWNED: [Padded<AtomicBool>; COUNTERS] = Padded(AtomicBool::new(false)));

/// The use of a generation counter: alone, unless about a thousand are in use.
pub(crate) struct Generation {
    counter: u16,
    owns: bool,
}

impl Generation {
    /// The counter of all watches that have no owner to get one from.
    pub(crate) const COMMON: Generation = Generation { counter: 1, owns: false };

    /// `salt` differs from one caller to the next, and spreads those who have to share.
    pub(crate) fn new(salt: u64) -> Generation {
        // A thread tries the same few first, so that short-lived owners leave the others alone.
        let near = (0..4).map(|step| thread_index() * 4 + step);
        let far = (0..8).map(|step| (salt as usize).wrapping_mul(8).wrapping_add(step));
        let mut counter = 0;
        let owns = near.chain(far).any(|index| {
            counter = 2 + index % (COUNTERS - 2);
            !OWNED[counter].load(Relaxed) && !OWNED[counter].swap(true, Relaxed)
        });
        Generation { counter: counter as u16, owns }
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        if self.owns {
            OWNED[usize::from(self.counter)].store(false, Relaxed);
        }
    }
}

const COUNTER_MASK: u16 = (1 << 10) - 1;
const MARKED: u16 = 1 << 10;
const CLOSED: u16 = 1 << 11;
/// The top four bits count changes in progress. Each is made under one of a handful of locks.
const ONE_CHANGE: u16 = 1 << 12;

#[inline]
fn generation(counter: u16) -> &'static AtomicU64 {
    &GENERATIONS[usize::from(counter) % COUNTERS]
}

/// Whether anybody remembers an object.
pub(crate) struct Watch(AtomicU16);

/// A change in progress, during which the object cannot be stamped.
pub(crate) struct Change<'a>(&'a Watch);

impl Watch {
    #[inline]
    pub(crate) fn new(generation: &Generation) -> Watch {
        Watch(AtomicU16::new(generation.counter))
    }

    /// A new watch on the same counter.
    #[inline]
    pub(crate) fn sibling(&self) -> Watch {
        Watch(AtomicU16::new(self.0.load(Relaxed) & COUNTER_MASK))
    }

    /// Voids the stamps that include this watch.
    pub(crate) fn change(&self) -> Change<'_> {
        let before = self.0.fetch_add(ONE_CHANGE, AcqRel);
        if before & MARKED != 0 {
            generation(before & COUNTER_MASK).fetch_add(1, AcqRel);
            // Only now: a second writer that finds no mark relies on the stamps being void.
            self.0.fetch_and(!MARKED, AcqRel);
        }
        Change(self)
    }

    /// Keeps the object out of new stamps, but voids none. Also returns whether any may include it.
    pub(crate) fn hold_still(&self) -> (Change<'_>, bool) {
        (Change(self), self.0.fetch_add(ONE_CHANGE, AcqRel) & MARKED != 0)
    }

    /// Voids the stamps that include this watch, and refuses new ones for good.
    #[inline]
    pub(crate) fn close(&self) {
        let before = self.0.fetch_or(CLOSED, AcqRel);
        if before & MARKED != 0 {
            generation(before & COUNTER_MASK).fetch_add(1, AcqRel);
        }
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.0.load(Acquire) & CLOSED != 0
    }
}

impl Drop for Change<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(ONE_CHANGE, Release);
    }
}

/// The generations behind a set of watches, as they stood.
#[derive(Clone, Copy, Default)]
pub(crate) struct Stamp {
    /// As counters only grow, the sum is unchanged only if each is.
    sum: u64,
    /// Those that are unused are 0, a counter that never moves.
    counters: [u16; 7],
    len: u16,
}

impl Stamp {
    /// Returns false if the object is changing or gone, or the stamp is full. After true, any
    /// change that voids no stamp is already visible, so check the object's state *afterwards*.
    #[inline]
    pub(crate) fn include(&mut self, watch: &Watch) -> bool {
        let counter = watch.0.load(Relaxed) & COUNTER_MASK;
        let len = usize::from(self.len);
        if !self.counters[..len].contains(&counter) {
            let Some(free) = self.counters.get_mut(len) else { return false };
            *free = counter;
            self.len += 1;
            // Before the mark is read, so that a change which starts after that is not missed.
            self.sum += generation(counter).load(Acquire);
        }
        let mut state = watch.0.load(Acquire);
        if state & MARKED == 0 {
            state = watch.0.fetch_or(MARKED, AcqRel);
        }
        state < CLOSED
    }

    /// Remembers two objects for as long as this stamp holds.
    pub(crate) fn remember<A: Object, B: Object>(
        mut self,
        first: Ref<'_, A>,
        second: Ref<'_, B>,
    ) -> Option<Remembered<A, B>> {
        (self.include(first.watch()?) && self.include(second.watch()?)).then_some(Remembered {
            stamp: self,
            first: first.0,
            second: second.0,
        })
    }

    #[inline(always)]
    pub(super) fn holds(&self) -> bool {
        let sum = |counters: &[u16]| {
            counters.iter().map(|&counter| generation(counter).load(Acquire)).sum::<u64>()
        };
        let (usual, further) = self.counters.split_at(3);
        let mut total = sum(usual);
        if self.len > 3 {
            std::hint::cold_path();
            total += sum(further);
        }
        total == self.sum
    }
}

/// Two pointers that own nothing.
pub(crate) struct Remembered<A, B> {
    stamp: Stamp,
    first: NonNull<Counted<A>>,
    second: NonNull<Counted<B>>,
}

impl<A: Object, B: Object> Remembered<A, B> {
    /// Once false, it stays so.
    pub(crate) fn holds(&self) -> bool {
        self.stamp.holds()
    }

    /// `None` if anything in the stamp has changed.
    #[inline(always)]
    pub(crate) fn recall<'g>(&self, _guard: &'g Guard) -> Option<(Ref<'g, A>, Ref<'g, B>)> {
        // SAFETY: an object's watch is closed before it is retired. The stamp holds inside this
        // read section, so neither object was retired before the section began.
        self.stamp.holds().then(|| unsafe { (Ref::new(self.first), Ref::new(self.second)) })
    }
}
