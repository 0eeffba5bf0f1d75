//! `lightfoot bench`: times lightfoot and the kernel at the same work on the same paths.
//!
//! The `peers` crate includes the harness by path, so its modules reach each other through `super`
//! and know nothing of this file, or of the workloads that are not on the synthetic tree.

mod chart;
mod crew;
mod embedded;
mod fxmark;
mod image;
mod kernel;
mod lap;
mod large_file;
mod layout;
mod locks_and_pipes;
mod mounts;
mod options;
mod overlay;
mod passes;
mod processes;
mod report;
mod schedule;
mod scratch;
mod synthetic;
mod system;
mod tree;
mod variant;
#[cfg(feature = "ablation")]
mod without;
mod workload;

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};

use crate::interrupt;
use crew::Subject;
use embedded::Embedded;
use fxmark::Fxmark;
use kernel::Kernel;
use locks_and_pipes::LocksAndPipes;
use mounts::{EmbeddedNamespace, KernelNamespace, Mounts};
use options::Options;
use processes::{Children, Processes, Tasks};
use report::Report;
use scratch::Scratch;
use synthetic::Synthetic;
use tree::Replay;
use variant::Variant;
use workload::{Group, Workload};

#[derive(clap::Args, Debug)]
pub struct Args {
    #[command(flatten)]
    options: Options,

    /// Check and time every path of a real directory tree, which is only read
    #[arg(long, value_name = "DIR")]
    tree: Option<PathBuf>,

    /// Check and time stat of each path in a file, one on each line, with a cold cache
    #[arg(long, value_name = "FILE")]
    paths: Option<PathBuf>,

    /// Also draw throughput against threads, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,

    /// Compare lightfoot with itself, less one of its ideas
    #[cfg(feature = "ablation")]
    #[arg(long, value_name = "IDEA", conflicts_with_all = ["tree", "paths", "workloads"])]
    without: Option<without::Idea>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    // The chart's file is created first, so that a mistake in its path is found before any time is
    // spent.
    let create = |path| File::create(path).with_context(|| format!("cannot write {path:?}"));
    let chart = args.chart.as_ref().map(create).transpose()?;
    let mut report = Report::default();
    if cfg!(debug_assertions) {
        report.facts.push("This is a debug build; measure with `cargo run --release`.".into());
    }

    if !measure(&args, &mut report)? {
        return Ok(ExitCode::FAILURE);
    }
    report.print(args.options.json)?;
    let draw = |mut file: File| file.write_all(chart::draw(&report.measurements).as_bytes());
    chart.map(draw).transpose().context("cannot write the chart")?;
    Ok(ExitCode::SUCCESS)
}

/// Returns whether lightfoot and the kernel agree.
fn measure(args: &Args, report: &mut Report) -> Result<bool> {
    let options = &args.options;
    #[cfg(feature = "ablation")]
    if let Some(idea) = args.without {
        return interrupt::after_cleanup(|| without::measure(idea, options, report)).map(|()| true);
    }
    let (mut on_tree, mut synthetic) = (Vec::new(), Vec::new());
    for workload in options.workloads() {
        match workload.group() {
            Group::Tree if args.tree.is_none() => bail!("the workload {workload} needs --tree DIR"),
            Group::Paths if args.paths.is_none() => {
                bail!("the workload {workload} needs --paths FILE")
            }
            Group::Copies => {
                bail!("the workload {workload} compares with other crates: run peers/")
            }
            Group::Tree => on_tree.push(workload),
            Group::Paths => {}
            _ => synthetic.push(workload),
        }
    }
    let replay = args.paths.as_deref().map(Replay::read).transpose()?;
    if let Some(directory) = &args.tree
        && !tree::measure(directory, &on_tree, options, report)?
    {
        return Ok(false);
    }
    if let Some(replay) = &replay
        && !replay.measure(report)?
    {
        return Ok(false);
    }
    if synthetic.is_empty() && args.tree.is_none() && replay.is_none() {
        let needs_input = |group| matches!(group, Group::Tree | Group::Paths | Group::Copies);
        synthetic = Workload::all().filter(|workload| !needs_input(workload.group())).collect();
    }
    if !synthetic.is_empty() {
        interrupt::after_cleanup(|| measure_synthetic(&synthetic, options, report))?;
    }
    Ok(true)
}

fn measure_synthetic(workloads: &[Workload], options: &Options, report: &mut Report) -> Result<()> {
    let scratch = Scratch::create()?;
    let layout = scratch.layout();
    let wants = |group| workloads.iter().any(|workload| workload.group() == group);
    let mut subjects: Vec<Box<dyn Subject>> = Vec::new();
    if [Group::Files, Group::Fxmark, Group::LargeFile, Group::LocksAndPipes].into_iter().any(wants)
    {
        report.facts.push(scratch.describe());
    }
    if wants(Group::Files) {
        subjects.push(Box::new(Synthetic::build(Embedded::in_memory(layout)?, layout, workloads)?));
        subjects.push(Box::new(Synthetic::build(Kernel, layout, workloads)?));
    }
    if wants(Group::Fxmark) {
        subjects.push(Box::new(Fxmark::build(Embedded::in_memory(layout)?, layout, options)?));
        subjects.push(Box::new(Fxmark::build(Kernel, layout, options)?));
    }
    if wants(Group::LocksAndPipes) {
        subjects.push(Box::new(LocksAndPipes { system: Embedded::in_memory(layout)?, layout }));
        subjects.push(Box::new(LocksAndPipes { system: Kernel, layout }));
    }
    if wants(Group::Mounts) {
        subjects.push(Box::new(Mounts::build(EmbeddedNamespace::empty())?));
        match KernelNamespace::empty(&layout.work) {
            Ok(empty) => subjects.push(Box::new(Mounts::build(empty)?)),
            Err(error) => report.facts.push(format!(
                "The kernel's side of the workloads on mounts needs root, so lightfoot's is shown \
                 alone: {error}."
            )),
        }
    }
    if wants(Group::Image) {
        let subject = Synthetic::build(Embedded::on(image::empty()?, layout)?, layout, &[])?;
        let repeats =
            &[(Workload::UfsLstat, Workload::Lstat), (Workload::UfsRealpath, Workload::Realpath)];
        subjects.push(Box::new(Variant { subject, repeats }));
    }
    if wants(Group::LargeDirectory) {
        subjects.push(Box::new(image::LargeDirectory::build()?));
    }
    if wants(Group::Overlay) {
        subjects.extend(overlay::over_the_tree(layout)?);
    }
    if wants(Group::Forks) {
        subjects.push(Box::new(overlay::Fixtures::build()?));
    }
    let children = wants(Group::Proc).then(Children::start).transpose()?;
    if let Some(children) = &children {
        subjects.push(Box::new(Processes::new(Tasks::like(children)?, children)?));
        subjects.push(Box::new(Processes::new(Kernel, children)?));
    }
    let subjects: Vec<_> = subjects.iter().map(|subject| &**subject).collect();
    report.measurements.extend(schedule::measure(&subjects, workloads, options)?);
    if wants(Group::LargeFile) {
        large_file::measure(layout, report)?;
    }
    Ok(())
}
