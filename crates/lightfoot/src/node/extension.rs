//! State that few nodes have: locks, watches, a pipe.
//!
//! It is kept in a table for the whole process, under the node's address. The node has only a flag that
//! says to look there, so a node without an extension is no larger and no slower.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use smallvec::SmallVec;

use super::{EXTENDED, Node};
use crate::sync::{Held, Line, SpinLock};

const SHARDS: usize = 64;

/// A node has at most one extension of each type. It is dropped with the node's last user, or earlier by
/// [`prune`]. The hooks run without the table's lock.
pub(crate) trait Extension: Any + Send + Sync {
    /// Whether it has to stay even if nothing but the table refers to it.
    fn stands_alone(&self) -> bool {
        false
    }

    /// The node has no names left, and the last user of one of them has gone.
    fn node_deleted(&self) {}

    /// The node's filesystem is shutting down. Only a node that is [watched](crate::names::Watched) is told.
    fn unmounted(&self) {}

    /// Some mount was unmounted by force. Whoever waits on this has to check whether it was theirs.
    fn wake_all(&self) {}
}

type Extensions = SmallVec<[Arc<dyn Extension>; 1]>;
type Shard = SpinLock<BTreeMap<usize, Extensions>>;

static TABLE: [Line<Shard>; SHARDS] = [const { Line(SpinLock::new(BTreeMap::new())) }; SHARDS];

fn shard(address: usize) -> &'static Shard {
    &TABLE[address / size_of::<Node<()>>() % SHARDS]
}

fn downcast<T: Extension>(extension: &Arc<dyn Extension>) -> Option<Arc<T>> {
    let is_wanted = (&**extension as &dyn Any).is::<T>();
    is_wanted.then(|| (Arc::clone(extension) as Arc<dyn Any + Send + Sync>).downcast().ok())?
}

/// Drops the extensions that nothing refers to, of the node at `address`. That node need not be alive.
pub(crate) fn prune(address: usize) {
    let mut shard = shard(address).lock();
    let Some(all) = shard.get_mut(&address) else { return };
    // New references are taken only under this lock, or from other references.
    let is_unused = |one: &Arc<dyn Extension>| Arc::strong_count(one) == 1 && !one.stands_alone();
    let (unused, kept): (Extensions, _) = std::mem::take(all).into_iter().partition(is_unused);
    *all = kept;
    if all.is_empty() {
        shard.remove(&address);
    }
    drop(shard);
    drop(unused);
}

/// Calls [`Extension::wake_all`] on every extension in the process.
pub(crate) fn wake_extensions() {
    for shard in &TABLE {
        let all: Vec<_> = shard.lock().values().flatten().cloned().collect();
        all.iter().for_each(|extension| extension.wake_all());
    }
}

impl Node {
    /// It can be true for a while after the last extension was pruned.
    #[inline(always)]
    pub(crate) fn has_extensions(&self) -> bool {
        self.has(EXTENDED)
    }

    fn with_extensions<T>(&self, read: impl FnOnce(&Extensions) -> Option<T>) -> Option<T> {
        let shard = self.has_extensions().then(|| shard(self.address()).lock())?;
        let Some(all) = shard.get(&self.address()) else {
            self.small().flags.fetch_and(!EXTENDED, Relaxed);
            return None;
        };
        read(all)
    }

    pub(crate) fn extension<T: Extension>(&self) -> Option<Arc<T>> {
        self.with_extensions(|all| all.iter().find_map(downcast))
    }

    /// The node's `T`. If it has none, it is given the one that `make` returns.
    pub(crate) fn extend<T: Extension>(this: Held<'_, Node>, make: impl FnOnce() -> T) -> Arc<T> {
        let mut shard = shard(this.address()).lock();
        let all = shard.entry(this.address()).or_default();
        all.iter().find_map(downcast).unwrap_or_else(|| {
            let new = Arc::new(make());
            all.push(Arc::clone(&new) as _);
            this.small().flags.fetch_or(EXTENDED, Release);
            new
        })
    }

    /// Call this when the last user of one of the node's entries goes, as Linux's `dentry_unlink_inode`.
    #[inline(always)]
    pub(crate) fn entry_released(&self) {
        #[cold]
        fn tell(node: &Node) {
            let all =
                node.with_extensions(|all| (node.summary().nlink() == 0).then(|| all.clone()));
            all.iter().flatten().for_each(|extension| extension.node_deleted());
        }
        if self.has_extensions() {
            tell(self);
        }
    }

    #[cold]
    pub(super) fn drop_extensions(&self) {
        let all = shard(self.address()).lock().remove(&self.address());
        drop(all);
    }
}
