//! Interleaves short rounds of every case and keeps each case's best.
//!
//! A shared machine slows down for seconds at a time. Spread over the whole run, each case meets
//! some quiet moments, and its best round repeats far better than a median does.

use std::num::NonZero;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};

use super::crew::{Crew, Subject};
use super::options::Options;
use super::report::Measurement;
use super::workload::Workload;
use crate::progress;

const ROUND: Duration = Duration::from_millis(15);
/// About one time slice of the scheduler. A round lasts long enough for every thread to get one.
const TIME_SLICE: Duration = Duration::from_millis(4);
const MIN_ROUNDS: u32 = 3;

struct Case {
    crew: usize,
    length: Duration,
    best: Measurement,
}

pub fn measure(
    subjects: &[&dyn Subject],
    workloads: &[Workload],
    options: &Options,
) -> Result<Vec<Measurement>> {
    let mut cases = plan(subjects, workloads, options);
    let sweeps = cases.iter().map(|case| case.best.rounds).max().unwrap_or(0);
    let seats = |case: &Case| case.best.threads + usize::from(case.best.workload.has_bystander());
    let crew_size = cases.iter().map(seats).max().unwrap_or(0);
    let millis = |case: &Case| case.length.as_millis() as u64;
    let total = cases.iter().map(|case| millis(case) * u64::from(case.best.rounds)).sum();
    let bar = progress::bar("measuring", total);

    thread::scope(|scope| -> Result<()> {
        let crews = subjects.iter().map(|&subject| Crew::start(scope, subject, crew_size));
        let mut crews = crews.collect::<Result<Vec<_>>>()?;
        for sweep in 0..sweeps {
            for case in cases.iter_mut().filter(|case| is_due(case.best.rounds, sweep, sweeps)) {
                let Measurement { workload, system, threads, .. } = case.best;
                let rate = crews[case.crew]
                    .round(workload, threads, case.length, sweep)
                    .with_context(|| format!("{workload} failed on {system}"))?;
                case.best.ops_per_sec = case.best.ops_per_sec.max(rate);
                bar.inc(millis(case));
            }
        }
        Ok(())
    })?;
    Ok(cases.into_iter().map(|case| case.best).collect())
}

fn plan(subjects: &[&dyn Subject], workloads: &[Workload], options: &Options) -> Vec<Case> {
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    let mut cases = Vec::new();
    for &workload in workloads {
        for threads in options.threads() {
            let length = ROUND.max(TIME_SLICE * threads.div_ceil(cores) as u32);
            let rounds = MIN_ROUNDS.max(options.seconds.div_duration_f64(length) as u32);
            for (crew, subject) in subjects.iter().enumerate() {
                if subject.supports(workload, threads) {
                    let system = subject.name();
                    let best = Measurement { workload, system, threads, rounds, ops_per_sec: 0.0 };
                    cases.push(Case { crew, length, best });
                }
            }
        }
    }
    cases
}

/// Spreads a case's rounds evenly over the sweeps.
fn is_due(rounds: u32, sweep: u32, sweeps: u32) -> bool {
    u64::from(sweep) * u64::from(rounds) % u64::from(sweeps) < u64::from(rounds)
}

#[cfg(test)]
mod tests {
    use super::is_due;

    #[test]
    fn every_case_gets_exactly_its_rounds() {
        for sweeps in 1..50 {
            for rounds in 1..=sweeps {
                let due = (0..sweeps).filter(|&sweep| is_due(rounds, sweep, sweeps)).count();
                assert_eq!(due, rounds as usize, "over {sweeps} sweeps");
            }
        }
    }
}
