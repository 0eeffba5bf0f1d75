//! The workloads on a UFS image in memory. The kernel has no side in these.

use std::hint::black_box;

use anyhow::{Result, ensure};
use lightfoot::Task;
use lightfoot_ufs::{Layout, Memory, Options, Ufs};

use super::crew::{Seat, Subject};
use super::lap::Lap;
use super::workload::Workload;

const NAMES: usize = 100_000;

fn formatted() -> Result<Memory> {
    let image = Memory::new(1 << 30);
    Layout::new().format(image.clone())?;
    Ok(image)
}

pub fn empty() -> Result<Ufs> {
    Ok(Options::new().write(true).open_storage(formatted()?)?)
}

/// One large directory, mounted with no name cache: with dirhash, and without.
pub struct LargeDirectory {
    hashed: Task,
    scanned: Task,
    names: Vec<String>,
}

impl LargeDirectory {
    pub fn build() -> Result<Self> {
        let (image, names) = (formatted()?, (0..NAMES).map(|number| format!("file-{number}")));
        let names: Vec<_> = names.collect();
        let open = |options: Options| options.open_storage(image.clone()).map(Task::new);
        let filler = open(Options::new().write(true))?;
        names.iter().try_for_each(|name| filler.write(name, ""))?;
        drop(filler);
        // The block cache has room for every inode, so that the storage's speed plays no part.
        let uncached = Options::new().cache_budget(0).block_cache(128 << 20);
        let (hashed, scanned) = (open(uncached.clone())?, open(uncached.dirhash(0))?);
        names.iter().try_for_each(|name| hashed.metadata(name).map(drop))?;
        Ok(Self { hashed, scanned, names })
    }
}

impl Subject for LargeDirectory {
    fn name(&self) -> &'static str {
        "lightfoot"
    }

    fn supports(&self, workload: Workload, _threads: usize) -> bool {
        matches!(workload, Workload::UfsLookup | Workload::UfsScan)
    }

    fn enter_thread(&self) {}

    fn run(&self, workload: Workload, seat: Seat, lap: &mut Lap) -> Result<()> {
        let task = if workload == Workload::UfsLookup { &self.hashed } else { &self.scanned };
        let mut random = fastrand::Rng::with_seed(seat.seed);
        lap.repeat(|| {
            let found = task.symlink_metadata(&self.names[random.usize(..NAMES)])?;
            ensure!(black_box(found).is_file(), "a name led to no file");
            Ok(())
        })
    }
}
