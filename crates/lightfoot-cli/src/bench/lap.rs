//! One thread's part in one round: warm up, wait for the others, run until the common deadline.

use std::sync::{Barrier, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::interrupt;

/// An untimed warm-up of this length refills the processor's caches after other cases have run.
const WARM_UP: Duration = Duration::from_millis(3);
/// A batch grows until it lasts this long, which hides the cost of reading the clock.
const BATCH_TIME: Duration = Duration::from_micros(20);
/// The threads wait at the barrier twice: before the timed part, and after it.
const MEETINGS: u32 = 2;

/// What the threads of one round share. None of it is touched inside a timed loop.
pub struct Round {
    length: Duration,
    /// Every thread waits here `MEETINGS` times.
    meeting: Barrier,
    start: OnceLock<Instant>,
}

impl Round {
    pub fn new(threads: usize, length: Duration) -> Self {
        Self { length, meeting: Barrier::new(threads), start: OnceLock::new() }
    }
}

/// A thread's operations, all done within `elapsed` of the round's start.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub operations: u64,
    pub elapsed: Duration,
}

pub struct Lap<'a> {
    round: &'a Round,
    meetings: u32,
    tally: Tally,
}

impl<'a> Lap<'a> {
    pub fn new(round: &'a Round) -> Self {
        Self { round, meetings: 0, tally: Tally::default() }
    }

    /// Repeats `operation` for the whole round. Call it once.
    pub fn repeat(&mut self, mut operation: impl FnMut() -> Result<()>) -> Result<()> {
        let mut batch = 1;
        run_until(Instant::now() + WARM_UP, u64::MAX, &mut batch, &mut operation)?;
        self.time(u64::MAX, batch, &mut operation)
    }

    /// Use this instead of `repeat` for an operation that cannot be done twice on one item. The
    /// operation gets each index below `stock` in turn, until the indexes run out or the round
    /// ends. `undo` is not timed.
    pub fn use_up(
        &mut self,
        stock: usize,
        operation: impl Fn(usize) -> Result<()>,
        undo: impl Fn(usize) -> Result<()>,
    ) -> Result<()> {
        let (mut batch, mut index) = (1, 0);
        run_until(Instant::now() + WARM_UP, u64::MAX, &mut batch, &mut || {
            index = (index + 1) % stock;
            operation(index).and_then(|()| undo(index))
        })?;

        let mut used = 0;
        self.time(stock as u64, batch, &mut || {
            used += 1;
            operation(used - 1)
        })?;
        // Undoing must not disturb a thread that is still being timed.
        self.meet();
        (0..used).try_for_each(undo)
    }

    fn time(
        &mut self,
        limit: u64,
        mut batch: u64,
        operation: &mut impl FnMut() -> Result<()>,
    ) -> Result<()> {
        self.meet();
        let start = *self.round.start.get_or_init(Instant::now);
        let (operations, end) = run_until(start + self.round.length, limit, &mut batch, operation)?;
        self.tally = Tally { operations, elapsed: end - start };
        Ok(())
    }

    fn meet(&mut self) {
        self.meetings += 1;
        self.round.meeting.wait();
    }

    pub fn finish(mut self) -> Tally {
        // A thread that failed early must not leave the others waiting.
        while self.meetings < MEETINGS {
            self.meet();
        }
        self.tally
    }
}

// This is not inlined, so that the warm-up runs the very machine code that is then timed.
#[inline(never)]
fn run_until(
    deadline: Instant,
    limit: u64,
    batch: &mut u64,
    operation: &mut impl FnMut() -> Result<()>,
) -> Result<(u64, Instant)> {
    let mut operations = 0;
    let mut before = Instant::now();
    loop {
        interrupt::check()?;
        let count = (limit - operations).min(*batch);
        for _ in 0..count {
            operation()?;
        }
        operations += count;
        let now = Instant::now();
        if now >= deadline || operations == limit {
            return Ok((operations, now));
        }
        if now - before < BATCH_TIME {
            *batch *= 2;
        }
        before = now;
    }
}
