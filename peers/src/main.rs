//! Measures lightfoot against `vfs`, `rsfs` and `virtual-fs`, in one interleaved run.
//!
//! The workloads and the harness are `lightfoot bench`'s own files, so the two cannot drift apart.

mod rsfs_mem;
mod vfs_memory;
mod virtual_fs_mem;

#[path = "../../crates/lightfoot-cli/src/bench/crew.rs"]
mod crew;
#[path = "../../crates/lightfoot-cli/src/bench/embedded.rs"]
mod embedded;
#[path = "../../crates/lightfoot-cli/src/interrupt.rs"]
mod interrupt;
#[path = "../../crates/lightfoot-cli/src/bench/lap.rs"]
mod lap;
#[path = "../../crates/lightfoot-cli/src/bench/layout.rs"]
mod layout;
#[path = "../../crates/lightfoot-cli/src/bench/options.rs"]
mod options;
#[path = "../../crates/lightfoot-cli/src/progress.rs"]
#[expect(dead_code, reason = "the command uses the rest")]
mod progress;
#[path = "../../crates/lightfoot-cli/src/bench/report.rs"]
mod report;
#[path = "../../crates/lightfoot-cli/src/bench/schedule.rs"]
mod schedule;
#[path = "../../crates/lightfoot-cli/src/bench/synthetic.rs"]
mod synthetic;
#[path = "../../crates/lightfoot-cli/src/bench/system.rs"]
mod system;
#[path = "../../crates/lightfoot-cli/src/bench/workload.rs"]
mod workload;

use anyhow::{Result, ensure};
use clap::Parser;

use embedded::Embedded;
use layout::{Layout, NAMES};
use options::Options;
use report::Report;
use rsfs_mem::Rsfs;
use synthetic::Synthetic;
use system::System;
use vfs_memory::Vfs;
use virtual_fs_mem::VirtualFs;
use workload::{Group, Workload};

const PARENT: &str = "/srv";
const BASE: &str = "/srv/bench";

/// Measures lightfoot against other in-memory filesystem crates.
#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    options: Options,
}

fn main() -> Result<()> {
    let Cli { options } = Cli::parse();
    interrupt::after_cleanup(|| compare(&options))?.print(options.json)
}

fn compare(options: &Options) -> Result<Report> {
    let mut workloads = options.workloads();
    ensure!(
        workloads.iter().all(|workload| workload.group() == Group::Files),
        "only `lightfoot bench` measures a real tree, mounts or /proc"
    );
    if workloads.is_empty() {
        workloads = on_files();
    }
    let layout = Layout {
        base: BASE.into(),
        tops: NAMES.map(|name| format!("{BASE}/{name}")).into(),
        work: format!("{BASE}/w"),
    };

    let lightfoot = Synthetic::build(Embedded::in_memory(&layout)?, &layout, &workloads)?;
    let vfs = build::<Vfs>(&layout, &workloads)?;
    let rsfs = build::<Rsfs>(&layout, &workloads)?;
    let virtual_fs = build::<VirtualFs>(&layout, &workloads)?;
    Ok(Report {
        facts: vec!["A dash marks a case that the crate cannot run.".into()],
        measurements: schedule::measure(
            &[&lightfoot, &vfs, &rsfs, &virtual_fs],
            &workloads,
            options,
        )?,
    })
}

fn build<'a, S: System + Default>(
    layout: &'a Layout,
    workloads: &[Workload],
) -> Result<Synthetic<'a, S>> {
    let system = S::default();
    for directory in [PARENT, BASE] {
        system.mkdir(&S::path(directory.as_bytes())?)?;
    }
    layout.make_tops(&system)?;
    Synthetic::build(system, layout, workloads)
}

fn on_files() -> Vec<Workload> {
    Workload::all().filter(|workload| workload.group() == Group::Files).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_workload_runs_on_lightfoot_and_on_some_other_crate() {
        let Cli { options } = Cli::parse_from(["peers", "--seconds=0.01"]);
        let measurements = compare(&options).unwrap().measurements;
        for workload in on_files() {
            let row: Vec<_> =
                measurements.iter().filter(|cell| cell.workload == workload).collect();
            assert!(row.len() >= 2 && row[0].system == "lightfoot", "{workload}");
        }
    }
}
