//! Workloads of the synthetic tree, run under other names on another back end.

use anyhow::{Context, Result};

use super::crew::{Seat, Subject};
use super::lap::Lap;
use super::workload::Workload;

pub struct Variant<S> {
    pub subject: S,
    /// Each of the variant's workloads, with the synthetic workload that it repeats.
    pub repeats: &'static [(Workload, Workload)],
}

impl<S: Subject> Subject for Variant<S> {
    fn name(&self) -> &'static str {
        self.subject.name()
    }

    fn supports(&self, workload: Workload, _threads: usize) -> bool {
        self.repeats.iter().any(|pair| pair.0 == workload)
    }

    fn enter_thread(&self) {
        self.subject.enter_thread();
    }

    fn run(&self, workload: Workload, seat: Seat, lap: &mut Lap) -> Result<()> {
        let pair = self.repeats.iter().find(|pair| pair.0 == workload);
        self.subject.run(pair.context("this workload runs elsewhere")?.1, seat, lap)
    }
}
