//! The paths of the synthetic tree, which are the same strings for every system in a run.

use anyhow::Result;

use super::system::System;
use super::workload::Workload;

pub const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];
pub const LEVELS: usize = 5;

pub struct Layout {
    /// The prefix of every path. It usually has two names, as `/dev/shm` does.
    pub base: String,
    /// The tree's first level, directly under `base`.
    pub tops: Vec<String>,
    /// A directory beside `tops`, for the workloads that need files.
    pub work: String,
}

impl Layout {
    /// The directories of one level, from 1 to `LEVELS`.
    pub fn level(&self, level: usize) -> Vec<String> {
        (1..level).fold(self.tops.clone(), |parents, _| {
            parents.iter().flat_map(|parent| NAMES.map(|name| format!("{parent}/{name}"))).collect()
        })
    }

    pub fn home(&self, workload: Workload) -> String {
        format!("{}/{workload}", self.work)
    }

    /// Makes the directories directly under `base`, which must exist.
    pub fn make_tops<S: System>(&self, system: &S) -> Result<()> {
        let mut directories = self.tops.iter().chain([&self.work]);
        directories.try_for_each(|path| system.mkdir(&S::path(path.as_bytes())?))
    }
}
