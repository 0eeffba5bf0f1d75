//! Times work that cannot be cut into short rounds: whole passes on one thread, with lightfoot and
//! the kernel taking turns. Each side's best pass is kept.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::embedded::Embedded;
use super::kernel::Kernel;
use super::report::Measurement;
use super::system::System;
use super::workload::Workload;
use crate::{interrupt, progress};

pub struct Passes {
    pub workload: Workload,
    pub count: u32,
    /// How many operations one pass makes.
    pub operations: usize,
}

impl Passes {
    /// Each closure makes one pass and returns its time, so it can leave its set-up out.
    pub fn measure(
        self,
        mut lightfoot: impl FnMut() -> Result<Duration>,
        mut kernel: impl FnMut() -> Result<Duration>,
    ) -> Result<[Measurement; 2]> {
        let Self { workload, count, operations } = self;
        let failed = |system| format!("{workload} failed on {system}");
        let (mut ours, mut theirs) = (Duration::MAX, Duration::MAX);
        for _ in progress::bar("passes", count.into()).wrap_iter(0..count) {
            interrupt::check()?;
            ours = ours.min(lightfoot().with_context(|| failed(Embedded::NAME))?);
            // Otherwise the next pass would pay for freeing what this one dropped.
            lightfoot::reclaim();
            theirs = theirs.min(kernel().with_context(|| failed(Kernel::NAME))?);
        }
        Ok([(Embedded::NAME, ours), (Kernel::NAME, theirs)].map(|(system, best)| Measurement {
            workload,
            system,
            threads: 1,
            rounds: count,
            ops_per_sec: operations as f64 / best.as_secs_f64(),
        }))
    }
}

pub fn time(pass: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    pass()?;
    Ok(start.elapsed())
}
