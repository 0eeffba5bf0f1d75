//! The client's state for one file on the server. There is one node for each file handle, however
//! many names lead to it.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock, Weak};

use lightfoot::Credentials;

use crate::freshness::Freshness;
use crate::lock::{FairMutex, Mutex};
use crate::wire::reply::FileHandle;
use crate::writeback::{WriteErrors, Writeback};

/// Locks are taken in the order of the fields. Only the first two are held during calls to the
/// server.
pub struct Node {
    pub(crate) open_state: FairMutex<OpenState>,
    pub(crate) writes: FairMutex<Option<Box<Writeback>>>,
    pub(crate) freshness: Mutex<Freshness>,
    pub(crate) write_errors: WriteErrors,
    /// The node is in the flusher's queue. This changes only under the lock of `writes`.
    pub(crate) is_scheduled: AtomicBool,
    pub(crate) handle: FileHandle,
    pub(crate) ino: OnceLock<u64>,
    /// A symlink's target, which never changes.
    pub(crate) target: OnceLock<Box<[u8]>>,
    table: Arc<Nodes>,
}

#[derive(Default)]
pub struct Nodes {
    by_handle: Mutex<HashMap<FileHandle, Weak<Node>>>,
    keys: RandomState,
}

impl Nodes {
    pub fn get(self: &Arc<Self>, handle: FileHandle) -> Arc<Node> {
        let mut table = self.by_handle.lock();
        if let Some(node) = table.get(&handle).and_then(Weak::upgrade) {
            return node;
        }
        let (open_state, writes, freshness, write_errors, target) = Default::default();
        let node = Arc::new(Node {
            open_state,
            writes,
            freshness,
            write_errors,
            is_scheduled: AtomicBool::new(false),
            handle,
            ino: OnceLock::new(),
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
    /// A hash of the handle, which tells this file from earlier ones with the same inode number.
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

/// Who has a file open. Its lock is held while one of the file's names is removed. So an open
/// either comes first, and the file gets a `.nfs` name, or comes second, and finds `may_be_stale`
/// set.
#[derive(Default)]
pub struct OpenState {
    pub count: usize,
    pub writers: Vec<Credentials>,
    /// The key of the file's `.nfs` name in `SillyNames`, if it has one.
    pub silly_name: Option<u64>,
    /// The file has lost a name, perhaps its last, which a concurrent lookup may still have found.
    /// The next open asks the server whether the file exists.
    pub may_be_stale: bool,
}
