//! The workloads on the synthetic tree, written once for every system.
//!
//! A thread makes its own files and paths and keeps its changing state on its stack, so the harness
//! adds no shared cache line to those of the system under test.

use std::hint::black_box;

use anyhow::{Context, Result, bail, ensure};

use super::crew::{Seat, Subject};
use super::lap::Lap;
use super::layout::{LEVELS, Layout};
use super::system::System;
use super::workload::{Group, Workload};

const LISTED_NAMES: usize = 64;
const BLOCK: usize = 4096;
const READ_BLOCKS: usize = 16;
/// `append` truncates its file after this many blocks, which bounds its memory.
const APPENDED_BLOCKS: usize = 64;

#[repr(align(64))]
struct Block([u8; BLOCK]);

pub struct Synthetic<'a, S: System> {
    system: S,
    layout: &'a Layout,
    leaves: Vec<S::Path>,
    missing: Vec<S::Path>,
    /// Two unused names beside each group of leaves.
    churned: Vec<[S::Path; 2]>,
}

impl<'a, S: System> Synthetic<'a, S> {
    /// Builds the tree below the layout's top directories, which must exist.
    pub fn build(system: S, layout: &'a Layout, workloads: &[Workload]) -> Result<Self> {
        let tree = (2..=LEVELS).flat_map(|level| layout.level(level));
        let on_files = workloads.iter().filter(|workload| workload.group() == Group::Files);
        for directory in tree.chain(on_files.map(|&workload| layout.home(workload))) {
            let made = system.mkdir(&S::path(directory.as_bytes())?);
            made.with_context(|| format!("{}: cannot make {directory:?}", S::NAME))?;
        }
        Self::existing(system, layout)
    }

    /// Uses a system in which the tree has been built already.
    pub fn existing(system: S, layout: &'a Layout) -> Result<Self> {
        let paths = |level, suffix| -> Result<Vec<_>> {
            layout.level(level).iter().map(|directory| join::<S>(directory, suffix)).collect()
        };
        let churned = paths(LEVELS - 1, "/new")?.into_iter().zip(paths(LEVELS - 1, "/moved")?);
        Ok(Self {
            system,
            layout,
            leaves: paths(LEVELS, "")?,
            missing: paths(LEVELS, "/missing")?,
            churned: churned.map(Into::into).collect(),
        })
    }

    /// The path of one thread's private file in the workload's directory.
    fn own(&self, workload: Workload, thread: usize) -> String {
        format!("{}/{thread}", self.layout.home(workload))
    }

    fn lstat(&self, leaf: &S::Path) -> Result<()> {
        ensure!(self.system.lstat(black_box(leaf))?, "a leaf is not a directory");
        Ok(())
    }

    fn create_unlink(&self, path: &S::Path, lap: &mut Lap) -> Result<()> {
        lap.repeat(|| {
            self.system.create(black_box(path))?;
            self.system.unlink(black_box(path))
        })
    }

    fn rename(&self, directory: &str, lap: &mut Lap) -> Result<()> {
        let names = [join::<S>(directory, "/0")?, join::<S>(directory, "/1")?];
        let mut at = 0;
        lap.repeat(|| {
            at ^= 1;
            self.system.rename(&names[at ^ 1], &names[at])
        })?;
        // The next round starts from the first name.
        if at == 1 { self.system.rename(&names[1], &names[0]) } else { Ok(()) }
    }

    fn pread(&self, path: &S::Path, mut random: fastrand::Rng, lap: &mut Lap) -> Result<()> {
        let mut file = self.system.open_to_read(path)?;
        let mut buffer = Block([0; BLOCK]);
        lap.repeat(|| {
            let block = random.usize(..READ_BLOCKS);
            let count = S::pread(&mut file, &mut buffer.0, (block * BLOCK) as u64)?;
            let last = black_box(&buffer).0[BLOCK - 1];
            ensure!(count == BLOCK && usize::from(last) == block, "a read gave the wrong data");
            Ok(())
        })
    }

    fn append(&self, path: &S::Path, lap: &mut Lap) -> Result<()> {
        let mut file = self.system.open_to_append(path)?;
        S::truncate(&mut file)?;
        let data = Block([0xa5; BLOCK]);
        let mut blocks = 0;
        lap.repeat(|| {
            ensure!(S::append(&mut file, black_box(&data.0))? == BLOCK, "a write was short");
            blocks = (blocks + 1) % APPENDED_BLOCKS;
            if blocks == 0 { S::truncate(&mut file) } else { Ok(()) }
        })
    }

    fn churn(&self, [new, moved]: &[S::Path; 2]) -> Result<()> {
        self.system.create(new)?;
        self.system.rename(new, moved)?;
        self.system.unlink(moved)?;
        self.system.mkdir(new)?;
        self.system.rename(new, moved)?;
        self.system.rmdir(moved)
    }
}

impl<S: System> Subject for Synthetic<'_, S> {
    fn name(&self) -> &'static str {
        S::NAME
    }

    fn supports(&self, workload: Workload, threads: usize) -> bool {
        workload.group() == Group::Files
            && !S::UNSUPPORTED.contains(&workload)
            && (threads == 1 || !S::ONE_THREAD_ONLY.contains(&workload))
    }

    fn enter_thread(&self) {
        self.system.enter_thread();
    }

    fn prepare(&self, workload: Workload, thread: usize) -> Result<()> {
        let own = self.own(workload, thread);
        let path = join::<S>(&own, "")?;
        let directory_of = |files| {
            self.system.mkdir(&path)?;
            (0..files)
                .try_for_each(|file| self.system.create(&join::<S>(&own, &format!("/{file}"))?))
        };
        match workload {
            Workload::CreatExisting | Workload::Append => self.system.create(&path),
            Workload::OpenSame if thread == 0 => self.system.create(&path),
            Workload::CreateUnlinkApart => directory_of(0),
            Workload::Rename => directory_of(1),
            Workload::Readdir => directory_of(LISTED_NAMES),
            Workload::ReaddirShared if thread == 0 => directory_of(LISTED_NAMES),
            Workload::Pread => {
                let numbered: Vec<_> = (0..READ_BLOCKS).map(|block| [block as u8; BLOCK]).collect();
                self.system.write(&path, numbered.as_flattened())
            }
            _ => Ok(()),
        }
    }

    fn run(&self, workload: Workload, seat: Seat, lap: &mut Lap) -> Result<()> {
        let system = &self.system;
        let mut random = fastrand::Rng::with_seed(seat.seed);
        let is_shared = matches!(workload, Workload::OpenSame | Workload::ReaddirShared);
        let own = self.own(workload, if is_shared { 0 } else { seat.thread });
        let path = join::<S>(&own, "")?;
        match workload {
            Workload::LstatChurn if seat.is_bystander => {
                lap.repeat(|| self.churn(pick(&self.churned, &mut random)))
            }
            Workload::Lstat | Workload::LstatChurn => {
                lap.repeat(|| self.lstat(pick(&self.leaves, &mut random)))
            }
            Workload::LstatSame => {
                let leaf = &self.leaves[self.leaves.len() / 2];
                lap.repeat(|| self.lstat(leaf))
            }
            Workload::Enoent => lap.repeat(|| {
                let path = pick(&self.missing, &mut random);
                ensure!(system.is_missing(path)?, "a missing name was found");
                Ok(())
            }),
            Workload::Realpath => lap.repeat(|| {
                let leaf = pick(&self.leaves, &mut random);
                ensure!(system.realpath(leaf)?, "a leaf resolved to another path");
                Ok(())
            }),
            Workload::CreatExisting | Workload::OpenSame => {
                lap.repeat(|| system.create(black_box(&path)))
            }
            Workload::CreateUnlink => self.create_unlink(&path, lap),
            Workload::CreateUnlinkApart => self.create_unlink(&join::<S>(&own, "/0")?, lap),
            Workload::Rename => self.rename(&own, lap),
            Workload::Readdir | Workload::ReaddirShared => lap.repeat(|| {
                let count = system.list(black_box(&path))?;
                ensure!(count == LISTED_NAMES, "listed {count} names of {LISTED_NAMES}");
                Ok(())
            }),
            Workload::Pread => self.pread(&path, random, lap),
            Workload::Append => self.append(&path, lap),
            _ => bail!("this workload does not run on the synthetic tree"),
        }
    }
}

fn join<S: System>(directory: &str, suffix: &str) -> Result<S::Path> {
    S::path([directory, suffix].concat().as_bytes())
}

#[inline]
fn pick<'a, T>(items: &'a [T], random: &mut fastrand::Rng) -> &'a T {
    &items[random.usize(..items.len())]
}
