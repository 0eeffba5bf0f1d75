//! Measures lightfoot against `vfs`, `rsfs` and `virtual-fs`, in one interleaved run.
//!
//! The workloads and the harness are `lightfoot bench`'s own files, so the two cannot drift apart.

mod copy;
mod lookups;
mod names;
mod resident;
mod rsfs_mem;
mod vfs_memory;
mod virtual_fs_mem;

#[path = "../../crates/lightfoot-cli/src/bench/tree/answer.rs"]
#[expect(dead_code, reason = "the command uses the rest")]
mod answer;
#[path = "../../crates/lightfoot-cli/src/bench/crew.rs"]
mod crew;
#[path = "../../crates/lightfoot-cli/src/bench/embedded.rs"]
mod embedded;
#[path = "../../crates/lightfoot-cli/src/bench/fxmark.rs"]
mod fxmark;
#[path = "../../crates/lightfoot-cli/src/interrupt.rs"]
mod interrupt;
#[path = "../../crates/lightfoot-cli/src/bench/lap.rs"]
mod lap;
#[path = "../../crates/lightfoot-cli/src/bench/layout.rs"]
mod layout;
#[path = "../../crates/lightfoot-cli/src/bench/tree/listing.rs"]
#[expect(dead_code, reason = "the command uses the rest")]
mod listing;
#[path = "../../crates/lightfoot-cli/src/bench/options.rs"]
mod options;
#[path = "../../crates/lightfoot-cli/src/progress.rs"]
#[expect(dead_code, reason = "the command uses the rest")]
mod progress;
#[path = "../../crates/lightfoot-cli/src/bench/report.rs"]
mod report;
#[path = "../../crates/lightfoot-cli/src/bench/schedule.rs"]
mod schedule;
#[path = "../../crates/lightfoot-cli/src/signal_disposition.rs"]
mod signal_disposition;
#[path = "../../crates/lightfoot-cli/src/bench/synthetic.rs"]
mod synthetic;
#[path = "../../crates/lightfoot-cli/src/bench/system.rs"]
mod system;
#[path = "../../crates/lightfoot-cli/src/bench/workload.rs"]
mod workload;

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Parser;

use crew::Subject;
use embedded::Embedded;
use fxmark::Fxmark;
use layout::{Layout, NAMES};
use listing::Listing;
use names::Names;
use options::Options;
use report::{Measurement, Report};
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

    /// Copy the names of a real directory tree into memory, and measure those
    #[arg(long, value_name = "DIR")]
    tree: Option<PathBuf>,

    /// Be the child process that takes one of `memory`'s figures
    #[arg(long, hide = true)]
    probe: Option<resident::Probe>,
}

fn main() -> Result<()> {
    let Cli { options, tree, probe } = Cli::parse();
    if let Some(probe) = probe {
        return probe.run();
    }
    let workloads = choose(&options, tree.is_some())?;
    let mut report = Report::default();
    let listing = tree.as_deref().map(Listing::read).transpose()?;
    let names = listing.map(|listing| Names::of(&listing, &mut report.facts)).transpose()?;

    let (on_tree, synthetic): (Vec<_>, Vec<_>) = (workloads.iter())
        .filter(|&&workload| workload != Workload::Memory)
        .partition(|workload| lookups::WORKLOADS.contains(workload));
    interrupt::after_cleanup(|| {
        if let Some(names) = &names
            && !on_tree.is_empty()
        {
            report.measurements.extend(lookups::measure(names, &on_tree, &options)?);
        }
        if !synthetic.is_empty() {
            report.facts.push("A dash marks a case that the crate cannot run.".into());
            report.measurements.extend(measure_synthetic(&synthetic, &options)?);
        }
        Ok(())
    })?;
    report.print(options.json)?;
    if workloads.contains(&Workload::Memory) {
        resident::print(names.as_ref(), options.json)?;
    }
    Ok(())
}

fn choose(options: &Options, has_tree: bool) -> Result<Vec<Workload>> {
    let named = options.workloads();
    for workload in &named {
        if lookups::WORKLOADS.contains(workload) {
            if !has_tree {
                bail!("the workload {workload} needs --tree DIR");
            }
        } else if !is_synthetic(workload) && *workload != Workload::Memory {
            bail!("only `lightfoot bench` measures {workload}");
        }
    }
    Ok(if !named.is_empty() {
        named
    } else if has_tree {
        lookups::WORKLOADS.into_iter().chain([Workload::Memory]).collect()
    } else {
        Workload::all().filter(is_synthetic).collect()
    })
}

fn is_synthetic(workload: &Workload) -> bool {
    matches!(workload.group(), Group::Files | Group::Fxmark)
}

fn measure_synthetic(workloads: &[Workload], options: &Options) -> Result<Vec<Measurement>> {
    let layout = &Layout {
        base: BASE.into(),
        tops: NAMES.map(|name| format!("{BASE}/{name}")).into(),
        work: format!("{BASE}/w"),
    };
    let subjects: [&dyn Subject; _] = [
        &Synthetic::build(Embedded::in_memory(layout)?, layout, workloads)?,
        &Synthetic::build(with_tops::<Vfs>(layout)?, layout, workloads)?,
        &Synthetic::build(with_tops::<Rsfs>(layout)?, layout, workloads)?,
        &Synthetic::build(with_tops::<VirtualFs>(layout)?, layout, workloads)?,
        // Without virtual-fs, which scans a directory for each name: these directories are large.
        &Fxmark::build(Embedded::in_memory(layout)?, layout, options)?,
        &Fxmark::build(with_tops::<Vfs>(layout)?, layout, options)?,
        &Fxmark::build(with_tops::<Rsfs>(layout)?, layout, options)?,
    ];
    schedule::measure(&subjects, workloads, options)
}

fn with_tops<S: System + Default>(layout: &Layout) -> Result<S> {
    let system = S::default();
    for directory in [PARENT, BASE] {
        system.mkdir(&S::path(directory.as_bytes())?)?;
    }
    layout.make_tops(&system)?;
    Ok(system)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_workload_runs_on_lightfoot_and_on_some_other_crate() {
        let Cli { options, .. } = Cli::parse_from(["peers", "--seconds=0.01"]);
        let workloads = choose(&options, false).unwrap();
        let measurements = measure_synthetic(&workloads, &options).unwrap();
        for workload in workloads {
            let row: Vec<_> =
                measurements.iter().filter(|cell| cell.workload == workload).collect();
            assert!(row.len() >= 2 && row[0].system == "lightfoot", "{workload}");
        }
    }
}
