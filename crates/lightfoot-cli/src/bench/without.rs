//! `--without`: lightfoot against itself, less one of its ideas.

use std::hint::black_box;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Instant;

use anyhow::Result;
use lightfoot::ablation::{self, switch_off};
use lightfoot::{Task, Tmpfs};

use super::crew::{Seat, Subject};
use super::embedded::Embedded;
use super::lap::Lap;
use super::options::Options;
use super::processes::{Children, Processes, Tasks};
use super::report::Report;
use super::schedule;
use super::scratch::Scratch;
use super::synthetic::Synthetic;
use super::workload::Workload;
use crate::interrupt;

/// At least so many unmounts are timed on each side.
const MIN_UNMOUNTS: usize = 300;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Idea {
    /// Lock-free and shared lookups; on realpath and lstat
    SharedLookups,
    /// Looking first on O_CREAT; on creat-existing and create-unlink
    LookingFirst,
    /// Spread-out reference counts; on open-same
    SpreadCounts,
    /// /proc in the lock-free walk; on ps and proc-stat
    LockFreeProc,
    /// Deferred freeing at unmount; on its latency, with --threads busy readers
    DeferredFreeing,
}

struct Without<S>(S, ablation::Idea);

impl<S: Subject> Subject for Without<S> {
    fn name(&self) -> &'static str {
        "without"
    }

    fn enter_thread(&self) {
        switch_off(Some(self.1));
        self.0.enter_thread();
    }

    fn prepare(&self, workload: Workload, thread: usize) -> Result<()> {
        self.0.prepare(workload, thread)
    }

    fn run(&self, workload: Workload, seat: Seat, lap: &mut Lap) -> Result<()> {
        self.0.run(workload, seat, lap)
    }
}

pub fn measure(idea: Idea, options: &Options, report: &mut Report) -> Result<()> {
    use Workload::*;
    let (idea, workloads): (_, &[_]) = match idea {
        Idea::SharedLookups => (ablation::Idea::SharedLookups, &[Realpath, Lstat]),
        Idea::LookingFirst => (ablation::Idea::LookingFirst, &[CreatExisting, CreateUnlink]),
        Idea::SpreadCounts => (ablation::Idea::SpreadCounts, &[OpenSame]),
        Idea::LockFreeProc => (ablation::Idea::LockFreeProc, &[Ps, ProcStat]),
        Idea::DeferredFreeing => {
            return options
                .threads()
                .into_iter()
                .try_for_each(|readers| time_unmounts(readers, options, report));
        }
    };
    report.measurements = if idea == ablation::Idea::LockFreeProc {
        let children = Children::start()?;
        let build = || Processes::new(Tasks::like(&children)?, &children);
        schedule::measure(&[&build()?, &Without(build()?, idea)], workloads, options)?
    } else {
        let scratch = Scratch::create()?;
        let build = || {
            Synthetic::build(Embedded::in_memory(scratch.layout())?, scratch.layout(), workloads)
        };
        schedule::measure(&[&build()?, &Without(build()?, idea)], workloads, options)?
    };
    Ok(())
}

fn time_unmounts(readers: usize, options: &Options, report: &mut Report) -> Result<()> {
    let (task, is_over) = (Task::new(Tmpfs::new()), AtomicBool::new(false));
    task.create_dir_all("/a/b/c").and_then(|()| task.create_dir("/point"))?;
    let (mut times, began) = ([Vec::new(), Vec::new()], Instant::now());
    let mut time_both = || -> Result<()> {
        while times[0].len() < MIN_UNMOUNTS || began.elapsed() < options.seconds {
            interrupt::check()?;
            for (times, off) in times.iter_mut().zip([None, Some(ablation::Idea::DeferredFreeing)])
            {
                task.mount("/point", Tmpfs::new())?;
                switch_off(off);
                let start = Instant::now();
                task.unmount("/point")?;
                times.push(start.elapsed());
            }
        }
        Ok(())
    };
    thread::scope(|scope| {
        let read = || {
            while !is_over.load(Relaxed) {
                drop(black_box(task.metadata("/a/b/c")))
            }
        };
        let started = (0..readers)
            .try_for_each(|_| thread::Builder::new().spawn_scoped(scope, read).map(drop));
        let timed = started.map_err(Into::into).and_then(|()| time_both());
        is_over.store(true, Relaxed);
        timed
    })?;
    let [with, without] = times.map(|mut times| {
        times.sort_unstable();
        let [median, tail] =
            [50, 99].map(|share| times[times.len() * share / 100].as_secs_f64() * 1e6);
        format!("{median:.1} µs at the median and {tail:.1} µs at the 99th percentile")
    });
    report.facts.push(format!(
        "Beside busy readers ({readers}), an unmount takes {with}; without, {without}."
    ));
    Ok(())
}
