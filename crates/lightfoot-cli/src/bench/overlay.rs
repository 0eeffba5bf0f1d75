//! The workloads on overlays and forks. The kernel has no side in these.

use std::hint::black_box;

use anyhow::Result;
use lightfoot::overlay::{Frozen, Options};
use lightfoot::{Task, Tmpfs};

use super::crew::{Seat, Subject};
use super::embedded::Embedded;
use super::lap::Lap;
use super::layout::Layout;
use super::synthetic::Synthetic;
use super::variant::Variant;
use super::workload::{Group, Workload};

const FILES: usize = 100_000;

/// An overlay and a fork, each with the synthetic tree below it.
pub fn over_the_tree(layout: &Layout) -> Result<Vec<Box<dyn Subject + '_>>> {
    let lower = Embedded::owner_of(Tmpfs::new(), layout)?;
    layout.make_tops(&Embedded::new(lower.clone()))?;
    Synthetic::build(Embedded::new(lower.clone()), layout, &[])?;
    let overlays = [
        (
            Options::new().over_dir(&lower, &layout.base)?,
            &[(Workload::OverlayLstat, Workload::Lstat)],
        ),
        (Frozen::new(&lower, &layout.base)?.fork(), &[(Workload::ForkLstat, Workload::Lstat)]),
    ];
    let subjects = overlays.into_iter().map(|(overlay, repeats)| {
        let subject =
            Synthetic::existing(Embedded::new(Embedded::owner_of(overlay, layout)?), layout)?;
        Ok(Box::new(Variant { subject, repeats }) as _)
    });
    subjects.collect()
}

pub struct Fixtures {
    empty: Frozen,
    large: Frozen,
}

impl Fixtures {
    pub fn build() -> Result<Self> {
        let task = Task::new(Tmpfs::new());
        let empty = Frozen::new(&task, "/")?;
        (0..FILES).try_for_each(|number| task.write(number.to_string(), ""))?;
        Ok(Self { empty, large: Frozen::new(&task, "/")? })
    }
}

impl Subject for Fixtures {
    fn name(&self) -> &'static str {
        "lightfoot"
    }

    fn supports(&self, workload: Workload, _threads: usize) -> bool {
        workload.group() == Group::Forks
    }

    fn enter_thread(&self) {}

    fn run(&self, workload: Workload, _seat: Seat, lap: &mut Lap) -> Result<()> {
        let frozen = if workload == Workload::Fork { &self.large } else { &self.empty };
        lap.repeat(|| {
            black_box(Task::new(frozen.fork()));
            Ok(())
        })
    }
}
