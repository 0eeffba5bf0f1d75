//! State that few nodes have, such as the stream behind a pipe.
//!
//! It is kept in a table for the whole process, under the node's address. The node has only a flag that
//! says to look there, so a node without an extension is no larger and no slower.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use smallvec::SmallVec;

use super::{EXTENDED, Node};
use crate::sync::{Held, Line, SpinLock};

const SHARDS: usize = 64;

/// A node has at most one extension of each type. It is dropped with the node's last user.
///
/// The hooks run with no lock held. `file` tells apart the files that are open on the node.
pub(crate) trait Extension: Any + Send + Sync {
    /// `process` has closed one of its descriptors for `file`. This is Linux's `flush`.
    fn descriptor_closed(&self, _file: usize, _process: u32) {}

    /// Nothing refers to `file` any more. This is Linux's `release`.
    fn file_released(&self, _file: usize) {}
}

type Extensions = SmallVec<[Arc<dyn Extension>; 1]>;

static TABLE: [Line<SpinLock<BTreeMap<usize, Extensions>>>; SHARDS] =
    [const { Line(SpinLock::new(BTreeMap::new())) }; SHARDS];

fn downcast<T: Extension>(extension: &Arc<dyn Extension>) -> Option<Arc<T>> {
    (Arc::clone(extension) as Arc<dyn Any + Send + Sync>).downcast().ok()
}

impl Node {
    fn key(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    fn shard(&self) -> &'static SpinLock<BTreeMap<usize, Extensions>> {
        &TABLE[self.key() / size_of::<Node<()>>() % SHARDS]
    }

    #[inline(always)]
    pub(crate) fn has_extensions(&self) -> bool {
        self.has(EXTENDED)
    }

    pub(crate) fn extensions(&self) -> Extensions {
        let found = self.has_extensions().then(|| self.shard().lock().get(&self.key()).cloned());
        found.flatten().unwrap_or_default()
    }

    pub(crate) fn extension<T: Extension>(&self) -> Option<Arc<T>> {
        self.extensions().iter().find_map(downcast)
    }

    /// Gives the node `new`, unless it has a `T` already. Returns the one that it has now.
    pub(crate) fn extend<T: Extension>(this: Held<'_, Node>, new: T) -> Arc<T> {
        let new = Arc::new(new);
        let mut shard = this.get().shard().lock();
        let all = shard.entry(this.key()).or_default();
        all.iter().find_map(downcast).unwrap_or_else(|| {
            all.push(Arc::clone(&new) as _);
            this.small().flags.fetch_or(EXTENDED, Release);
            Arc::clone(&new)
        })
    }

    #[cold]
    pub(super) fn drop_extensions(&self) {
        let all = self.shard().lock().remove(&self.key());
        drop(all);
    }
}
