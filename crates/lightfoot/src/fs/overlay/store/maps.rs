//! The state's maps. Each is either one of `std`'s, or *persistent*: its clones take constant time, and share what
//! neither has changed since. Only a fork's are persistent, for its snapshots, since that takes a third more memory.

use std::collections::{BTreeMap, HashMap};

use archery::ArcTK;
use rpds::{HashTrieMap, RedBlackTreeMapSync};

use super::record::Name;
use crate::sync::NumberHash;

/// By inode number, or by the number of a data file.
#[derive(Clone)]
pub(super) enum ByNumber<V> {
    Plain(HashMap<u64, V, NumberHash>),
    /// `None` until it has had a value, because even an empty one allocates.
    Persistent(Option<HashTrieMap<u64, V, ArcTK, NumberHash>>),
}

/// Sorted by name.
#[derive(Clone)]
pub(super) enum ByName<V> {
    Plain(BTreeMap<Name, V>),
    Persistent(RedBlackTreeMapSync<Name, V>),
}

impl<V: Clone> ByNumber<V> {
    pub(super) fn new(is_persistent: bool) -> ByNumber<V> {
        if is_persistent { ByNumber::Persistent(None) } else { ByNumber::Plain(HashMap::default()) }
    }

    pub(super) fn is_persistent(&self) -> bool {
        matches!(self, ByNumber::Persistent(_))
    }

    pub(super) fn len(&self) -> usize {
        match self {
            ByNumber::Plain(map) => map.len(),
            ByNumber::Persistent(map) => map.as_ref().map_or(0, HashTrieMap::size),
        }
    }

    pub(super) fn get(&self, key: u64) -> Option<&V> {
        match self {
            ByNumber::Plain(map) => map.get(&key),
            ByNumber::Persistent(map) => map.as_ref()?.get(&key),
        }
    }

    pub(super) fn get_mut(&mut self, key: u64) -> Option<&mut V> {
        match self {
            ByNumber::Plain(map) => map.get_mut(&key),
            ByNumber::Persistent(map) => map.as_mut()?.get_mut(&key),
        }
    }

    pub(super) fn get_or_insert(&mut self, key: u64, new: impl FnOnce() -> V) -> &mut V {
        if self.get(key).is_none() {
            self.insert(key, new());
        }
        self.get_mut(key).expect("it is there now")
    }

    pub(super) fn insert(&mut self, key: u64, value: V) {
        match self {
            ByNumber::Plain(map) => drop(map.insert(key, value)),
            ByNumber::Persistent(map) => map.get_or_insert_default().insert_mut(key, value),
        }
    }

    pub(super) fn remove(&mut self, key: u64) {
        match self {
            ByNumber::Plain(map) => drop(map.remove(&key)),
            ByNumber::Persistent(map) => _ = map.as_mut().map(|map| map.remove_mut(&key)),
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (u64, &V)> {
        let (plain, persistent) = match self {
            ByNumber::Plain(map) => (Some(map), None),
            ByNumber::Persistent(map) => (None, map.as_ref()),
        };
        let all = plain.into_iter().flatten().chain(persistent.into_iter().flatten());
        all.map(|(&key, value)| (key, value))
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = u64> {
        self.iter().map(|(key, _)| key)
    }

    pub(super) fn retain(&mut self, stays: impl Fn(u64, &V) -> bool) {
        let gone = self.iter().filter(|&(key, value)| !stays(key, value));
        Vec::from_iter(gone.map(|(key, _)| key)).into_iter().for_each(|key| self.remove(key));
    }

    pub(super) fn change_each(&mut self, mut change: impl FnMut(&mut V)) {
        for key in Vec::from_iter(self.keys()) {
            self.get_mut(key).map(&mut change);
        }
    }
}

impl<V: Clone> ByName<V> {
    pub(super) fn new(is_persistent: bool) -> ByName<V> {
        match is_persistent {
            true => ByName::Persistent(RedBlackTreeMapSync::new_sync()),
            false => ByName::Plain(BTreeMap::new()),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        match self {
            ByName::Plain(map) => map.is_empty(),
            ByName::Persistent(map) => map.is_empty(),
        }
    }

    pub(super) fn get(&self, name: &[u8]) -> Option<&V> {
        match self {
            ByName::Plain(map) => map.get(name),
            ByName::Persistent(map) => map.get(name),
        }
    }

    /// Sets the value, or with `None` removes it.
    pub(super) fn put(&mut self, name: Name, value: Option<V>) {
        match (self, value) {
            (ByName::Plain(map), Some(value)) => drop(map.insert(name, value)),
            (ByName::Plain(map), None) => drop(map.remove(&name)),
            (ByName::Persistent(map), Some(value)) => map.insert_mut(name, value),
            (ByName::Persistent(map), None) => _ = map.remove_mut(&name),
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Name, &V)> {
        let (plain, persistent) = match self {
            ByName::Plain(map) => (Some(map), None),
            ByName::Persistent(map) => (None, Some(map)),
        };
        plain.into_iter().flatten().chain(persistent.into_iter().flatten())
    }

    /// Rebuilds a B-tree, which is half empty if it was filled in order.
    #[cfg(target_os = "linux")]
    pub(super) fn shrink_to_fit(&mut self) {
        if let ByName::Plain(map) = self {
            *map = std::mem::take(map).into_iter().collect();
        }
    }
}
