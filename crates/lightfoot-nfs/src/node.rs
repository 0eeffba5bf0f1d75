//! One file of the server. All who have its handle share one node, however they came by it.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock, Weak};

use lightfoot::Error;
use parking_lot::Mutex;

use crate::data::Writes;
use crate::freshness::Freshness;
use crate::open::Users;
use crate::wire::reply::Handle;

/// The locks are taken in the order of the fields. Only the first two are held across calls.
pub struct Node {
    pub(crate) users: Mutex<Users>,
    pub(crate) writes: Mutex<Option<Box<Writes>>>,
    pub(crate) freshness: Mutex<Freshness>,
    /// How many writes have failed after they returned, and the last error.
    pub(crate) failures: Mutex<Option<(u64, Error)>>,
    /// The flusher will come by. It changes under the lock of `writes`.
    pub(crate) is_scheduled: AtomicBool,
    pub(crate) handle: Handle,
    /// A symlink's, which never changes.
    pub(crate) target: OnceLock<Box<[u8]>>,
    table: Arc<Nodes>,
}

#[derive(Default)]
pub struct Nodes {
    by_handle: Mutex<HashMap<Handle, Weak<Node>>>,
    keys: RandomState,
}

impl Nodes {
    pub fn get(self: &Arc<Self>, handle: Handle) -> Arc<Node> {
        let mut table = self.by_handle.lock();
        if let Some(node) = table.get(&handle).and_then(Weak::upgrade) {
            return node;
        }
        let (users, writes, freshness, failures, target) = Default::default();
        let node = Arc::new(Node {
            users,
            writes,
            freshness,
            failures,
            is_scheduled: AtomicBool::new(false),
            handle,
            target,
            table: Arc::clone(self),
        });
        table.insert(node.handle.clone(), Arc::downgrade(&node));
        node
    }

    pub fn all(&self) -> Vec<Arc<Node>> {
        self.by_handle.lock().values().filter_map(Weak::upgrade).collect()
    }
}

impl Node {
    pub(crate) fn failure_count(&self) -> u64 {
        self.failures.lock().as_ref().map_or(0, |(count, _)| *count)
    }

    /// Tells it from the files that had its inode number before.
    pub(crate) fn generation(&self) -> u64 {
        self.table.keys.hash_one(&self.handle)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let mut table = self.table.by_handle.lock();
        // A lookup may have put a new node in its place already.
        if table.get(&self.handle).is_some_and(|node| node.strong_count() == 0) {
            table.remove(&self.handle);
        }
    }
}
