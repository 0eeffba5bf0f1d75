//! Files and listings that the server keeps open itself, when the kernel does not say what is open.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

/// The last to be used, by inode id. At least half of `max` are kept.
pub(crate) struct Kept<T> {
    max: usize,
    /// Those used since the first map was last full, and those used before.
    maps: Mutex<[HashMap<u64, Arc<T>>; 2]>,
}

// Closing can be slow, so what is dropped outlives the lock.
impl<T> Kept<T> {
    pub(crate) fn new(max: usize) -> Kept<T> {
        Kept { max, maps: Mutex::default() }
    }

    pub(crate) fn get(&self, id: u64) -> Option<Arc<T>> {
        let maps = self.maps.lock();
        if let Some(young) = maps[0].get(&id) {
            return Some(Arc::clone(young));
        }
        let old = Arc::clone(maps[1].get(&id)?);
        drop(maps);
        Some(self.keep(id, old))
    }

    pub(crate) fn keep(&self, id: u64, thing: Arc<T>) -> Arc<T> {
        let mut maps = self.maps.lock();
        let [young, old] = &mut *maps;
        let oldest =
            (young.len() >= self.max / 2).then(|| std::mem::replace(old, std::mem::take(young)));
        let former = (old.remove(&id), young.insert(id, Arc::clone(&thing)));
        drop(maps);
        drop((oldest, former));
        thing
    }

    pub(crate) fn take(&self, id: u64) -> Option<Arc<T>> {
        let [young, old] = &mut *self.maps.lock();
        young.remove(&id).or_else(|| old.remove(&id))
    }

    pub(crate) fn into_all(self) -> impl Iterator<Item = Arc<T>> {
        self.maps.into_inner().into_iter().flat_map(HashMap::into_values)
    }
}
