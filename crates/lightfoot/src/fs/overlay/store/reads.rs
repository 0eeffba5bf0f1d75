//! Reads.

use super::Store;
use super::fingerprint::Fingerprint;

#[derive(Clone, PartialEq)]
pub(crate) struct LastRead {
    pub(crate) fingerprint: Fingerprint,
    /// In the lower tree. It is empty if it is too long, or format 1 did not keep it.
    pub(crate) path: Vec<u8>,
    /// It was before the changes were last reset, so it is no ground for a conflict.
    pub(crate) predates_reset: bool,
}

pub(super) type ReadEntry = (u64, Option<LastRead>);

impl Store {
    pub(crate) fn find_read(
        &self,
        mut keys: impl Iterator<Item = u64>,
    ) -> Option<(Fingerprint, bool)> {
        let reads = self.reads.lock();
        keys.find_map(|key| reads.get(&key)).map(|read| (read.fingerprint, read.predates_reset))
    }

    pub(crate) fn filter_map_reads<T>(&self, pick: impl Fn(u64, &LastRead) -> Option<T>) -> Vec<T> {
        self.reads.lock().iter().filter_map(|(&key, read)| pick(key, read)).collect()
    }

    pub(crate) fn set_reads(&self, entries: Vec<ReadEntry>) {
        self.set_reads_if(|| true, entries);
    }

    pub(crate) fn set_reads_if(&self, is_current: impl FnOnce() -> bool, entries: Vec<ReadEntry>) {
        let mut reads = self.reads.lock();
        if entries.is_empty() || !is_current() {
            return;
        }
        #[cfg(target_os = "linux")]
        self.directory.as_ref().inspect(|directory| directory.append_reads(&entries));
        for (key, entry) in entries {
            match entry {
                Some(entry) => reads.insert(key, entry),
                None => reads.remove(&key),
            };
        }
    }

    pub(crate) fn forget_reads(&self, pick: impl Fn(u64, &LastRead) -> bool) {
        self.set_reads(self.filter_map_reads(|key, read| pick(key, read).then_some((key, None))));
    }

    pub(crate) fn mark_reads_before_reset(&self) {
        self.set_reads(self.filter_map_reads(|key, read| {
            let marked = || (key, Some(LastRead { predates_reset: true, ..read.clone() }));
            (!read.predates_reset).then(marked)
        }));
    }
}
