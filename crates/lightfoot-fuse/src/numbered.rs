//! Open files and directories, by the numbers that the kernel knows them by. None has the number 0.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use lightfoot::{Errno, Result};
use parking_lot::Mutex;

const SHARDS: usize = 16;

pub(crate) struct Numbered<T> {
    last: AtomicU64,
    shards: [Mutex<HashMap<u64, Arc<T>>>; SHARDS],
}

impl<T> Default for Numbered<T> {
    fn default() -> Self {
        Numbered { last: AtomicU64::new(0), shards: Default::default() }
    }
}

impl<T> Numbered<T> {
    pub(crate) fn add(&self, thing: T) -> u64 {
        let number = self.last.fetch_add(1, Relaxed) + 1;
        self.shards[number as usize % SHARDS].lock().insert(number, Arc::new(thing));
        number
    }

    pub(crate) fn get(&self, number: u64) -> Result<Arc<T>> {
        Ok(self.shards[number as usize % SHARDS]
            .lock()
            .get(&number)
            .cloned()
            .ok_or(Errno::EBADF)?)
    }

    pub(crate) fn take(&self, number: u64) -> Option<Arc<T>> {
        self.shards[number as usize % SHARDS].lock().remove(&number)
    }

    pub(crate) fn matching(&self, test: impl Fn(&T) -> bool) -> Vec<Arc<T>> {
        let mut found = Vec::new();
        for shard in &self.shards {
            found.extend(shard.lock().values().filter(|thing| test(thing)).cloned());
        }
        found
    }

    pub(crate) fn into_all(self) -> impl Iterator<Item = Arc<T>> {
        self.shards.into_iter().flat_map(|shard| shard.into_inner().into_values())
    }
}
