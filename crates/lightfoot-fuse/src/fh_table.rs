//! The table of open files or directories, keyed by the file handle (`fh`) that the kernel was
//! given in the reply to OPEN. Handles start at 1 and are never reused.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use lightfoot::{Errno, Result};
use parking_lot::Mutex;

/// The `fh` in requests on a file or directory that the kernel opened without an OPEN request.
pub(crate) const NO_FH: u64 = 0;

const SHARDS: usize = 16;

pub(crate) struct FhTable<T> {
    last: AtomicU64,
    shards: [Mutex<HashMap<u64, Arc<T>>>; SHARDS],
}

impl<T> Default for FhTable<T> {
    fn default() -> Self {
        FhTable { last: AtomicU64::new(0), shards: Default::default() }
    }
}

impl<T> FhTable<T> {
    pub(crate) fn add(&self, value: T) -> u64 {
        let fh = self.last.fetch_add(1, Relaxed) + 1;
        self.shards[fh as usize % SHARDS].lock().insert(fh, Arc::new(value));
        fh
    }

    pub(crate) fn get(&self, fh: u64) -> Result<Arc<T>> {
        Ok(self.shards[fh as usize % SHARDS].lock().get(&fh).cloned().ok_or(Errno::EBADF)?)
    }

    pub(crate) fn take(&self, fh: u64) -> Option<Arc<T>> {
        self.shards[fh as usize % SHARDS].lock().remove(&fh)
    }

    pub(crate) fn matching(&self, test: impl Fn(&T) -> bool) -> Vec<Arc<T>> {
        let mut found = Vec::new();
        for shard in &self.shards {
            found.extend(shard.lock().values().filter(|value| test(value)).cloned());
        }
        found
    }

    pub(crate) fn into_all(self) -> impl Iterator<Item = Arc<T>> {
        self.shards.into_iter().flat_map(|shard| shard.into_inner().into_values())
    }
}
