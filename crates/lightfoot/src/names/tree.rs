//! One mounted filesystem: its root, its back end, and what its entries share.

use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use parking_lot::{Mutex, MutexGuard};

use super::cache::Cache;
use super::edit::Edit;
use super::{Entry, Keys};
use crate::backend::Backend;
use crate::node::Store;
use crate::node::order::{self, Rank, Ranked};
use crate::sync::{Anchor, Generation, Held, Last, Object, Private, Shared, Watch};
use crate::types::Result;

pub(crate) struct Tree {
    pub(crate) keys: Keys,
    pub(crate) dev: u64,
    /// Copies of the back end's traits, for the walk.
    pub(crate) checks_access: bool,
    pub(crate) reaches_by_path: bool,
    pub(crate) read_only: bool,
    pub(crate) stateless_files: bool,
    /// `None` if the back end is resident.
    pub(super) cache: Option<Box<Cache>>,
    store: Private<Anchor<Store>>,
    /// `None` once the tree is shut down.
    root: Mutex<Option<Anchor<Entry>>>,
    renames: Mutex<()>,
    mounts: AtomicUsize,
    _generation: Generation,
}

impl Object for Tree {
    fn last_user_gone(&self, last: &mut Last) {
        last.take(&self.store);
    }
}

/// The lock that keeps each entry's ancestors as they are.
pub(crate) struct RenameLock<'a> {
    _guard: Ranked<MutexGuard<'a, ()>>,
}

impl Tree {
    /// A tree and its root, for its first mount, which ends with [`Tree::leave`].
    pub(crate) fn new(backend: impl Backend) -> (Shared<Tree>, Shared<Entry>) {
        static DEVICES: AtomicU64 = AtomicU64::new(1);
        let dev = DEVICES.fetch_add(1, Relaxed);
        let generation = Generation::new(dev);
        let store = Store::new(backend, dev);
        let node = Store::driver(store.held()).root(store.held()).node;
        let root = Entry::root(node, Watch::new(&generation));
        let shared_root = root.clone();
        let traits = &store.traits;
        let tree = Tree {
            keys: Keys::random(),
            dev,
            checks_access: traits.checks_access && !traits.resident,
            reaches_by_path: traits.reaches_by_path && !traits.resident,
            read_only: traits.read_only,
            stateless_files: traits.stateless_files,
            cache: (!traits.resident).then(|| Cache::new(traits.cache_budget, &root)),
            store: Private::new(store),
            root: Mutex::new(Some(root)),
            renames: Mutex::new(()),
            mounts: AtomicUsize::new(1),
            _generation: generation,
        };
        (Shared::new(tree), shared_root)
    }

    #[inline]
    pub(crate) fn is_resident(&self) -> bool {
        self.cache.is_none()
    }

    #[inline]
    pub(crate) fn store(this: Held<'_, Tree>) -> Held<'_, Store> {
        this.get().store.get(this).held()
    }

    pub(crate) fn cached_bytes(&self) -> usize {
        self.cache.as_ref().map_or(0, |cache| cache.bytes())
    }

    pub(super) fn root(&self) -> Option<Shared<Entry>> {
        self.root.lock().as_deref().cloned()
    }

    pub(crate) fn lock_renames(&self) -> RenameLock<'_> {
        RenameLock { _guard: order::lock(Rank::Rename, || self.renames.lock()) }
    }

    /// Ends one mount's use of the tree. The last drops the entries, and shuts the back end down.
    pub(crate) fn leave(this: Held<'_, Tree>) -> Result<()> {
        if this.mounts.fetch_sub(1, AcqRel) > 1 {
            return Ok(());
        }
        let mut pending: Vec<Anchor<Entry>> = this.root.lock().take().into_iter().collect();
        if let Some(cache) = &this.cache {
            pending.extend(cache.take_directories().map(Anchor::from));
        }
        // Parents and children hold each other, so each table is emptied by hand.
        while let Some(entry) = pending.pop() {
            if entry.is_dir() {
                let lock = entry.node().lock();
                Edit::of(&this, entry.peek(), &lock).drain(&entry, &mut pending);
            }
        }
        Store::shut_down(Tree::store(this))
    }
}
