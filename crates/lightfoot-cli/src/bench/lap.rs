//! One thread's part in one round: warm up, wait for the others, run until the common deadline.

use std::sync::{Barrier, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::interrupt;

/// Refills the processor's caches and lightfoot's per-thread memo after other cases have run.
const WARM_UP: Duration = Duration::from_millis(3);
/// A batch grows until it lasts this long, which hides the cost of reading the clock.
const BATCH_TIME: Duration = Duration::from_micros(20);

/// What the threads of one round share. None of it is touched inside a timed loop.
pub struct Round {
    length: Duration,
    warmed: Barrier,
    start: OnceLock<Instant>,
}

impl Round {
    pub fn new(threads: usize, length: Duration) -> Self {
        Self { length, warmed: Barrier::new(threads), start: OnceLock::new() }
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
    started: bool,
    tally: Tally,
}

impl<'a> Lap<'a> {
    pub fn new(round: &'a Round) -> Self {
        Self { round, started: false, tally: Tally::default() }
    }

    /// Repeats `operation` for the whole round. Call it once.
    pub fn repeat(&mut self, mut operation: impl FnMut() -> Result<()>) -> Result<()> {
        let mut batch = 1;
        run_until(Instant::now() + WARM_UP, &mut batch, &mut operation)?;

        self.started = true;
        self.round.warmed.wait();
        let start = *self.round.start.get_or_init(Instant::now);
        let (operations, end) = run_until(start + self.round.length, &mut batch, &mut operation)?;
        self.tally = Tally { operations, elapsed: end - start };
        Ok(())
    }

    pub fn finish(self) -> Tally {
        // A thread that failed early must not leave the others waiting.
        if !self.started {
            self.round.warmed.wait();
        }
        self.tally
    }
}

// Out of line, so that the warm-up runs the very code that is then timed.
#[inline(never)]
fn run_until(
    deadline: Instant,
    batch: &mut u64,
    operation: &mut impl FnMut() -> Result<()>,
) -> Result<(u64, Instant)> {
    let mut operations = 0;
    let mut before = Instant::now();
    loop {
        interrupt::check()?;
        for _ in 0..*batch {
            operation()?;
        }
        operations += *batch;
        let now = Instant::now();
        if now >= deadline {
            return Ok((operations, now));
        }
        if now - before < BATCH_TIME {
            *batch *= 2;
        }
        before = now;
    }
}
