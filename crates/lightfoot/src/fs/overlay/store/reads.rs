//! How each lower file was when the program last opened it. When the program later changes the
//! file, this becomes the fingerprint that conflicts are judged against.

use super::Store;
use super::fingerprint::Fingerprint;

#[derive(Clone, PartialEq)]
pub(crate) struct LastRead {
    pub(crate) fingerprint: Fingerprint,
    /// The file's path in the lower tree. It is empty if it is too long, or comes from format 1,
    /// which did not keep it.
    pub(crate) path: Vec<u8>,
    /// The file was opened before the changes were last reset. A later edit is then no conflict,
    /// and only gives a warning.
    pub(crate) predates_reset: bool,
}

/// A key with its new value, or with `None` to forget it.
pub(super) type ReadEntry = (u64, Option<LastRead>);

impl Store {
    /// The fingerprint under the first of `keys` that has one, and whether it predates a reset.
    pub(crate) fn find_read(
        &self,
        mut keys: impl Iterator<Item = u64>,
    ) -> Option<(Fingerprint, bool)> {
        let reads = self.reads.lock();
        keys.find_map(|key| reads.get(&key)).map(|read| (read.fingerprint, read.predates_reset))
    }

    /// Collects the results of `pick` for every read. Opens of lower files wait meanwhile.
    pub(crate) fn filter_map_reads<T>(&self, pick: impl Fn(u64, &LastRead) -> Option<T>) -> Vec<T> {
        self.reads.lock().iter().filter_map(|(&key, read)| pick(key, read)).collect()
    }

    pub(crate) fn set_reads(&self, entries: Vec<ReadEntry>) {
        self.set_reads_if(|| true, entries);
    }

    /// As [`Store::set_reads`], if `is_current` returns true. No other change to the reads comes
    /// between the test and the change.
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
