//! The workloads on overlays, forks and trees that fold case. The kernel has no side in these.

use std::hint::black_box;

use anyhow::Result;
use lightfoot::overlay::{Frozen, Options};
use lightfoot::{Task, Tmpfs};

use super::crew::{Seat, Subject};
use super::embedded::Embedded;
use super::lap::Lap;
use super::layout::{LEVELS, Layout};
use super::synthetic::Synthetic;
use super::variant::Variant;
use super::workload::{Group, Workload};

const FILES: usize = 100_000;

/// The synthetic tree below an overlay and a fork, and in two filesystems that fold case.
pub fn over_the_tree(layout: &Layout) -> Result<Vec<Box<dyn Subject + '_>>> {
    let built = |tmpfs: Tmpfs| -> Result<Task> {
        let task = Embedded::owner_of(tmpfs, layout)?;
        layout.make_tops(&Embedded::new(task.clone()))?;
        Synthetic::build(Embedded::new(task.clone()), layout, &[])?;
        Ok(task)
    };
    let (lower, respelled) = (built(Tmpfs::new())?, built(Tmpfs::new().casefold())?);
    for path in (1..=LEVELS).flat_map(|level| layout.level(level)) {
        let (dir, name) = path.rsplit_once('/').unwrap_or_default();
        respelled.rename(&path, format!("{dir}/{}", name.to_uppercase()))?;
    }
    let overlay = Options::new().over_dir(&lower, &layout.base)?;
    let fork = Frozen::new(&lower, &layout.base)?.fork();
    let tasks = [
        (Embedded::owner_of(overlay, layout)?, &[(Workload::OverlayLstat, Workload::Lstat)]),
        (Embedded::owner_of(fork, layout)?, &[(Workload::ForkLstat, Workload::Lstat)]),
        (built(Tmpfs::new().casefold())?, &[(Workload::FoldedLstat, Workload::Lstat)]),
        (respelled, &[(Workload::RespelledLstat, Workload::Lstat)]),
    ];
    let subjects = tasks.into_iter().map(|(task, repeats)| {
        let subject = Synthetic::existing(Embedded::new(task), layout)?;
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
