//! Checks and times reading a sample of a real tree's small files, each one whole.

use std::fs;
use std::hint::black_box;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use lightfoot::Task;

use super::listing::{Entry, Listing};
use super::mount;
use crate::bench::passes::{Passes, time};
use crate::bench::report::Measurement;
use crate::bench::workload::Workload;

const FILES: usize = 3000;
pub const MAX_BYTES: u64 = 16 << 10;
const PASSES: u32 = 10;

pub struct Sample<'a> {
    listing: &'a Listing,
    pub files: Vec<&'a Entry>,
}

impl<'a> Sample<'a> {
    /// Draws the sample. Each run over the same tree gets the same files, in the same random order.
    pub fn draw(listing: &'a Listing) -> Self {
        let is_small = |entry: &&Entry| entry.stored_len.is_some_and(|len| len <= MAX_BYTES);
        let mut files: Vec<_> = listing.entries.iter().filter(is_small).collect();
        fastrand::Rng::with_seed(0).shuffle(&mut files);
        let readable = files.into_iter().filter(|entry| fs::read(&entry.path).is_ok());
        Self { listing, files: readable.take(FILES).collect() }
    }

    /// A line for each unchanged file that `task` reads differently from the kernel.
    pub fn disagreements(&self, task: &Task) -> Vec<String> {
        let differs = |entry: &&&Entry| {
            task.read(&entry.path).ok() != fs::read(&entry.path).ok()
                && !self.listing.has_changed(entry)
        };
        let line = |entry: &&Entry| format!("{:?}: the contents differ", entry.path);
        self.files.iter().filter(differs).map(line).collect()
    }

    /// `task` must have looked up the files already.
    pub fn warm(&self, task: &Task) -> Result<[Measurement; 2]> {
        self.measure(Workload::TreeRead, || self.time_one_pass(|path| task.read(path)))
    }

    pub fn cold(&self) -> Result<[Measurement; 2]> {
        self.measure(Workload::TreeReadCold, || {
            let task = mount::fresh(self.listing)?;
            self.time_one_pass(|path| task.read(path))
        })
    }

    fn measure(
        &self,
        workload: Workload,
        lightfoot: impl FnMut() -> Result<Duration>,
    ) -> Result<[Measurement; 2]> {
        let passes = Passes { workload, count: PASSES, operations: self.files.len() };
        passes.measure(lightfoot, || self.time_one_pass(|path| fs::read(path)))
    }

    fn time_one_pass<E>(&self, read: impl Fn(&Path) -> Result<Vec<u8>, E>) -> Result<Duration>
    where
        E: std::error::Error + Send + Sync + 'static,
    {
        let read_one = |entry: &&Entry| match black_box(read(&entry.path)) {
            Err(error) if !self.listing.has_changed(entry) => {
                Err(error).with_context(|| format!("reading {:?}", entry.path))
            }
            _ => Ok(()),
        };
        time(|| self.files.iter().try_for_each(read_one))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_small_files_are_drawn_and_wrong_contents_are_reported() {
        let tree = tempfile::tempdir().unwrap();
        for len in [0, MAX_BYTES, MAX_BYTES + 1] {
            fs::write(tree.path().join(len.to_string()), vec![1; len as usize]).unwrap();
        }
        let listing = Listing::read(tree.path()).unwrap();
        let sample = Sample::draw(&listing);
        let [file] = sample.files[..] else { panic!("{} files were drawn", sample.files.len()) };
        assert!(file.path.ends_with(MAX_BYTES.to_string()));
        assert!(sample.disagreements(&mount::fresh(&listing).unwrap()).is_empty());

        let impostor = Task::new(lightfoot::Tmpfs::new());
        impostor.create_dir_all(listing.root()).unwrap();
        impostor.write(&file.path, vec![2; MAX_BYTES as usize]).unwrap();
        assert_eq!(sample.disagreements(&impostor).len(), 1);
    }
}
