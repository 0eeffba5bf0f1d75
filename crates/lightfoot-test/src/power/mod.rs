//! Power cuts. `docs/power-cuts.md` has the model.
//!
//! A [`Disk`] is a tmpfs that writes each change in a [log]. A cut [chooses](choice) which of the changes that were
//! not synced have reached the disk, and [builds](rebuild) a new one from those.

mod choice;
mod disk;
mod log;
mod rebuild;
mod report;

use std::fmt;
use std::ops::{Bound, RangeBounds};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use disk::Disk;
use lightfoot::{Errno, Error, Result, Task, Tmpfs};
use log::Log;

/// How many seeds [`Recorder::try_each_step`] tries at each step.
const USUAL_SEEDS: u64 = 32;

/// The record of all that was done to a [`Disk`]. Each change and each sync is one *step*, and the power can be
/// cut after any number of them, as often as you like. That leaves the disk itself alone.
#[derive(Clone)]
pub struct Recorder {
    log: Arc<Mutex<Log>>,
    /// Only its settings are read, so no panic can leave it half changed.
    tmpfs: Arc<AssertUnwindSafe<Tmpfs>>,
    seeds: u64,
    /// The steps before it have only made the disk what a crash left.
    first_step: usize,
}

/// What a disk holds after a power cut. It prints as the step, the seed and what was lost.
pub struct Crash {
    task: Task,
    recorder: Recorder,
    step: usize,
    seed: u64,
    report: String,
    was_used: AtomicBool,
}

/// A [`Crash`] that failed its check. It prints as the cause and the crash, also through `unwrap`.
pub struct Failure {
    cause: String,
    crash: Option<Box<Crash>>,
}

impl Recorder {
    fn new(log: Log, tmpfs: Arc<AssertUnwindSafe<Tmpfs>>) -> Recorder {
        Recorder { log: Arc::new(Mutex::new(log)), tmpfs, seeds: USUAL_SEEDS, first_step: 0 }
    }

    fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How many steps have been taken.
    pub fn steps(&self) -> usize {
        self.log().steps.len()
    }

    /// Syncs everything, as after a test's set-up. Returns how many steps have been taken, with this one.
    pub fn sync(&self) -> usize {
        let mut log = self.log();
        log.sync_all();
        log.steps.len()
    }

    /// The same record, for which [`Recorder::try_each_step`] tries the seeds from 0 to just below `count`, and not
    /// 32 of them.
    #[must_use = "this returns a copy with the option set"]
    pub fn seeds(&self, count: u64) -> Recorder {
        Recorder { seeds: count.max(1), ..self.clone() }
    }

    /// Cuts the power after `step` steps. The same record, step and seed always give the same crash. Of what was not
    /// synced, seed 0 keeps nothing, 1 everything, 2 only the names, and 3 all but the names. Others choose at random.
    ///
    /// # Errors
    /// EINVAL if there is no such step.
    pub fn cut(&self, step: usize, seed: u64) -> Result<Crash> {
        let log = self.log();
        let all = self.first_step..=log.steps.len();
        if !all.contains(&step) {
            let reason = format!("there is no step {step}, only {all:?}");
            return Err(Error::with_reason(Errno::EINVAL, reason));
        }
        let fates = choice::choose(&log.steps[..step], seed);
        let (task, recorder) = match rebuild::rebuild(self.tmpfs.empty_copy(), &log, &fates) {
            // If a removal is lost and what then took its room is kept, the crash has more than the limit.
            Err(error) if error == Errno::ENOSPC => rebuild::rebuild(
                self.tmpfs.empty_copy().max_bytes(u64::MAX).max_inodes(u64::MAX),
                &log,
                &fates,
            )?,
            rebuilt => rebuilt?,
        };
        Ok(Crash {
            was_used: AtomicBool::new(false),
            task,
            recorder,
            step,
            seed,
            report: report::losses(&log, &fates),
        })
    }

    /// Cuts the power after each of `steps` in turn, with each seed, and gives each crash to `check`. It stops at
    /// the first for which that fails or panics. A range with no end goes up to the present. So that it cannot pass
    /// by accident, it also fails if nothing was recorded, or `check` never asks for a crash's task.
    pub fn try_each_step(
        &self,
        steps: impl RangeBounds<usize>,
        mut check: impl FnMut(&Crash) -> Result<(), Box<dyn std::error::Error>>,
    ) -> Result<(), Failure> {
        let last = match steps.end_bound() {
            Bound::Included(&last) => last,
            Bound::Excluded(&end) => end.saturating_sub(1),
            Bound::Unbounded => self.steps(),
        };
        let mut steps = (self.first_step..=last).filter(|step| steps.contains(step)).peekable();
        let refuse = |cause: &str| Err(Failure { cause: cause.into(), crash: None });
        if steps.peek().is_none() {
            return refuse("there is no step in the range");
        } else if self.steps() == 0 {
            return refuse("nothing has been done to the disk");
        }
        let mut has_looked = false;
        for step in steps {
            // With nothing to lose, every seed gives the same crash.
            let seeds = if self.log().has_unsynced(step) { self.seeds } else { 1 };
            for seed in 0..seeds {
                let crash = self
                    .cut(step, seed)
                    .map_err(|error| Failure { cause: error.to_string(), crash: None })?;
                let cause = match catch_unwind(AssertUnwindSafe(|| check(&crash))) {
                    Ok(Ok(())) => {
                        has_looked |= crash.was_used.load(Relaxed);
                        continue;
                    }
                    Ok(Err(error)) => error.to_string(),
                    Err(panic) => {
                        let text = panic.downcast_ref::<String>().map(String::as_str);
                        text.or(panic.downcast_ref().copied())
                            .unwrap_or("the check has panicked")
                            .into()
                    }
                };
                return Err(Failure { cause, crash: Some(Box::new(crash)) });
            }
        }
        if has_looked { Ok(()) } else { refuse("the check has never used `crash.task()`") }
    }
}

impl Crash {
    /// A privileged task, with the disk at its root.
    pub fn task(&self) -> &Task {
        self.was_used.store(true, Relaxed);
        &self.task
    }

    /// The new disk's record, to cut the power again during a recovery. All that it starts with is synced, and its
    /// steps do not start at 0.
    pub fn recorder(&self) -> &Recorder {
        &self.recorder
    }

    /// How many steps had been taken.
    pub fn step(&self) -> usize {
        self.step
    }

    /// The seed that chose what was lost.
    pub fn seed(&self) -> u64 {
        self.seed
    }
}

impl Failure {
    /// The crash, as the check has left it. `None` if none could be made.
    pub fn crash(&self) -> Option<&Crash> {
        self.crash.as_deref()
    }
}

impl fmt::Display for Crash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the power was cut after step {}, with seed {}{}",
            self.step, self.seed, self.report
        )
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        self.crash.as_ref().map_or(Ok(()), |crash| write!(f, "\n{crash}"))
    }
}

impl fmt::Debug for Crash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder").field("steps", &self.steps()).finish_non_exhaustive()
    }
}
