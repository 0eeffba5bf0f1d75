//! A cache of open files or directories, for use with `Options::skip_opens`.
//!
//! In that mode the kernel sends neither OPEN nor RELEASE. The server opens a file when a request
//! needs it, and closes it when it is evicted from this cache or the kernel forgets its inode.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

/// The most recently used values, by node id. Eviction is by generation, so between `max / 2` and
/// `max` values stay cached once the cache has filled.
pub(crate) struct Lru<T> {
    max: usize,
    /// The young generation and the old one. When the young one is full, it replaces the old one.
    maps: Mutex<[HashMap<u64, Arc<T>>; 2]>,
}

// Dropping a value closes a file, which can be slow, so values are dropped after the lock is
// released.
impl<T> Lru<T> {
    pub(crate) fn new(max: usize) -> Lru<T> {
        Lru { max, maps: Mutex::default() }
    }

    pub(crate) fn get(&self, id: u64) -> Option<Arc<T>> {
        let maps = self.maps.lock();
        if let Some(young) = maps[0].get(&id) {
            return Some(Arc::clone(young));
        }
        let old = Arc::clone(maps[1].get(&id)?);
        drop(maps);
        Some(self.insert(id, old))
    }

    pub(crate) fn insert(&self, id: u64, value: Arc<T>) -> Arc<T> {
        let mut maps = self.maps.lock();
        let [young, old] = &mut *maps;
        let oldest =
            (young.len() >= self.max / 2).then(|| std::mem::replace(old, std::mem::take(young)));
        let former = (old.remove(&id), young.insert(id, Arc::clone(&value)));
        drop(maps);
        drop((oldest, former));
        value
    }

    pub(crate) fn take(&self, id: u64) -> Option<Arc<T>> {
        let [young, old] = &mut *self.maps.lock();
        young.remove(&id).or_else(|| old.remove(&id))
    }

    pub(crate) fn take_all(&self) -> [HashMap<u64, Arc<T>>; 2] {
        std::mem::take(&mut self.maps.lock())
    }

    pub(crate) fn into_all(self) -> impl Iterator<Item = Arc<T>> {
        self.maps.into_inner().into_iter().flat_map(HashMap::into_values)
    }
}
