//! FxMark's workloads that open, only create, only unlink or only move (Min et al., USENIX ATC
//! 2016), written once for every system. Those that list and rename are in `synthetic`.
//!
//! A writer works through a stock of names that it set up itself, and undoes its changes after each
//! round. So memory is bounded, and every round starts from the same state.

use std::hint::black_box;

use anyhow::{Result, bail};

use super::crew::{Seat, Subject};
use super::lap::Lap;
use super::layout::{LEVELS, Layout, NAMES};
use super::options::Options;
use super::system::System;
use super::workload::{Group, Workload};

/// Using up this many names takes milliseconds at any likely speed, which hides the threads' uneven
/// start.
const STOCK_PER_THREAD: usize = 32_768;
const STOCK_IN_ALL: usize = 4 * STOCK_PER_THREAD;

pub struct Fxmark<'a, S: System> {
    system: S,
    layout: &'a Layout,
    /// How many names each writer has.
    stock: usize,
    /// The files that all threads open, `LEVELS` names below the workload's directory.
    files: Vec<S::Path>,
}

impl<'a, S: System> Fxmark<'a, S> {
    /// The layout's top directories must exist.
    pub fn build(system: S, layout: &'a Layout, options: &Options) -> Result<Self> {
        let threads = options.threads().into_iter().max().unwrap_or(1);
        let stock = STOCK_PER_THREAD.min(STOCK_IN_ALL / threads);
        let mut level = vec![layout.home(Workload::OpenAny)];
        for _ in 0..LEVELS {
            level.iter().try_for_each(|directory| system.mkdir(&path::<S>(directory)?))?;
            let children = |parent| NAMES.map(|name| format!("{parent}/{name}"));
            level = level.iter().flat_map(children).collect();
        }
        let files = level.iter().map(|file| path::<S>(file)).collect::<Result<Vec<_>>>()?;
        files.iter().try_for_each(|file| system.create(file))?;
        Ok(Self { system, layout, stock, files })
    }

    fn own_directory(&self, workload: Workload, thread: usize) -> String {
        format!("{}/{thread}", self.layout.home(workload))
    }

    /// The paths of the directories that lead to one thread's private file, and last the path of
    /// that file.
    fn own_way(&self, thread: usize) -> Result<Vec<S::Path>> {
        let top = self.own_directory(Workload::OpenApart, thread);
        (0..LEVELS).map(|depth| path::<S>(&(top.clone() + &"/a".repeat(depth)))).collect()
    }

    fn names(&self, directory: &str, thread: usize) -> Result<Vec<S::Path>> {
        (0..self.stock).map(|number| path::<S>(&format!("{directory}/{thread}-{number}"))).collect()
    }

    /// The names that a writer creates, unlinks or moves away.
    fn stock(&self, workload: Workload, thread: usize) -> Result<Vec<S::Path>> {
        match workload {
            Workload::Create | Workload::Unlink => self.names(&self.layout.home(workload), thread),
            _ => self.names(&self.own_directory(workload, thread), thread),
        }
    }

    fn open(&self, file: &S::Path) -> Result<()> {
        black_box(self.system.open_to_read(black_box(file))?);
        Ok(())
    }

    fn write(&self, workload: Workload, thread: usize, lap: &mut Lap) -> Result<()> {
        let (system, names) = (&self.system, self.stock(workload, thread)?);
        let create = |index: usize| system.create(&names[index]);
        let unlink = |index: usize| system.unlink(&names[index]);
        match workload {
            Workload::Create | Workload::CreateApart => lap.use_up(self.stock, create, unlink),
            Workload::Unlink | Workload::UnlinkApart => lap.use_up(self.stock, unlink, create),
            Workload::Move => {
                let moved = self.names(&(self.layout.home(workload) + "/shared"), thread)?;
                lap.use_up(
                    self.stock,
                    |index| system.rename(&names[index], &moved[index]),
                    |index| system.rename(&moved[index], &names[index]),
                )
            }
            _ => bail!("this workload is not one of FxMark's"),
        }
    }
}

impl<S: System> Subject for Fxmark<'_, S> {
    fn name(&self) -> &'static str {
        S::NAME
    }

    fn supports(&self, workload: Workload, _threads: usize) -> bool {
        workload.group() == Group::Fxmark && !S::UNSUPPORTED.contains(&workload)
    }

    fn enter_thread(&self) {
        self.system.enter_thread();
    }

    fn prepare(&self, workload: Workload, thread: usize) -> Result<()> {
        use Workload::*;
        if matches!(workload, OpenAny | OpenOne) {
            return Ok(());
        }
        let system = &self.system;
        let mkdir = |directory: String| system.mkdir(&path::<S>(&directory)?);
        if thread == 0 {
            mkdir(self.layout.home(workload))?;
            if workload == Move {
                mkdir(self.layout.home(workload) + "/shared")?;
            }
        }
        if workload == OpenApart {
            let way = self.own_way(thread)?;
            way[..LEVELS - 1].iter().try_for_each(|directory| system.mkdir(directory))?;
            system.create(&way[LEVELS - 1])?;
        }
        if matches!(workload, CreateApart | UnlinkApart | Move) {
            mkdir(self.own_directory(workload, thread))?;
        }
        if matches!(workload, Unlink | UnlinkApart | Move) {
            self.stock(workload, thread)?.iter().try_for_each(|file| system.create(file))?;
        }
        Ok(())
    }

    fn run(&self, workload: Workload, seat: Seat, lap: &mut Lap) -> Result<()> {
        let mut random = fastrand::Rng::with_seed(seat.seed);
        let files = &self.files;
        match workload {
            Workload::OpenApart => {
                let way = self.own_way(seat.thread)?;
                lap.repeat(|| self.open(&way[LEVELS - 1]))
            }
            Workload::OpenAny => lap.repeat(|| self.open(&files[random.usize(..files.len())])),
            Workload::OpenOne => lap.repeat(|| self.open(&files[files.len() / 2])),
            _ => self.write(workload, seat.thread, lap),
        }
    }
}

fn path<S: System>(text: &str) -> Result<S::Path> {
    S::path(text.as_bytes())
}
