//! One mounted filesystem, like Linux's `super_block`: its root, its back end, and what its entries share.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use super::cache::{Cache, CacheCounts};
use super::name::NameKeys;
use super::observers::{Event, Observers};
use super::table_lock::TableLock;
use super::{Entry, Name, Watched};
use crate::backend::{Backend, Found, Protocol};
use crate::contents::Quota;
use crate::node::order::{self, Rank, Ranked};
use crate::node::{MountedBackend, Node};
use crate::sync::{
    Anchor, Creator, Critical, Gate, Held, Last, Length, LongMutex, LongMutexGuard, Mutex, Object,
    Private, Shared,
};
use crate::types::{Errno, Error, Naming, Packed, Result, Unmount, anonymous_device};

/// The fields that mounting writes come first and those that walks read come last, so that no cache line
/// has both.
#[repr(C)]
pub(crate) struct Superblock {
    /// The number of [`ActiveSuperblock`](super::ActiveSuperblock)s: Linux's `s_active`.
    pub(super) uses: AtomicUsize,
    renames: LongMutex<()>,
    /// `None` once the filesystem is shut down.
    root: Mutex<Option<Anchor<Entry>>>,
    pub(crate) kind: &'static str,
    _gap: [u64; 4],
    mounted: Private<Anchor<MountedBackend>>,
    /// `None` if the back end is resident.
    pub(super) cache: Option<Box<Cache>>,
    pub(crate) keys: NameKeys,
    pub(crate) dev: u64,
    /// This field and the next two are copied from `mounted`, which an RCU walk cannot reach because it
    /// holds no reference.
    pub(crate) protocol: Protocol,
    pub(crate) creator: Creator,
    pub(crate) call_length: Length,
    /// Whether it is a tmpfs, in which only moving a directory needs the rename lock.
    pub(crate) is_in_memory: bool,
    /// The quota of a tmpfs that has the system's clock and Linux's names. Its names may be changed
    /// [directly](super::direct), and its directories may get stripes. A tmpfs with a user's own clock gets
    /// none, because stripes would not keep its timestamps in order.
    direct_quota: Option<Arc<Quota>>,
    pub(crate) watched: Watched,
    pub(crate) observers: Observers,
}

impl Object for Superblock {
    fn last_user_gone(&self, last: &mut Last) {
        last.take(&self.mounted);
    }
}

/// The lock that keeps each directory's ancestors as they are: Linux's `s_vfs_rename_mutex`.
pub(crate) struct RenameLock<'a> {
    _guard: Ranked<LongMutexGuard<'a, ()>>,
}

impl Superblock {
    /// A new filesystem, whose count of active references is one, and its root.
    pub(super) fn new(backend: impl Backend) -> (Shared<Superblock>, Shared<Entry>) {
        let dev = anonymous_device();
        let mounted = MountedBackend::new(backend, dev);
        let node = MountedBackend::driver(mounted.held()).root(mounted.held()).node;
        let root = Entry::root(node);
        let shared_root = root.clone();
        let traits = &mounted.traits;
        let invalidator = traits.invalidator.clone();
        let sb = Superblock {
            observers: Observers::default(),
            watched: Watched::default(),
            kind: traits.kind,
            keys: NameKeys::random(traits.protocol.naming.folds_case),
            dev,
            protocol: traits.protocol,
            creator: mounted.creator,
            call_length: mounted.call_length(),
            is_in_memory: traits.in_memory.is_some(),
            direct_quota: traits.quota.clone().filter(|_| {
                traits.in_memory.is_some()
                    && traits.clock.is_none()
                    && traits.protocol.naming == Naming::default()
            }),
            cache: (!traits.protocol.is_resident()).then(|| Cache::new(traits.cache_budget, &root)),
            mounted: Private::new(mounted),
            root: Mutex::new(Some(root)),
            renames: LongMutex::new(()),
            uses: AtomicUsize::new(1),
            _gap: [0; _],
        };
        let sb = Shared::new(sb);
        if let Some(invalidator) = invalidator {
            let sb = sb.clone();
            invalidator.bind(Some(Arc::new(move |path, subtree| {
                let names = path.split(|&byte| byte == b'/').filter(|name| !name.is_empty());
                Superblock::invalidate(sb.held(), names, subtree)
            })));
        }
        (sb, shared_root)
    }

    #[inline]
    pub(crate) fn is_resident(&self) -> bool {
        self.cache.is_none()
    }

    #[inline(always)]
    pub(crate) fn direct_quota(&self) -> Option<&Quota> {
        self.direct_quota.as_deref()
    }

    /// EIO if this process has inherited the filesystem through a fork, and must not use it.
    #[inline(always)]
    pub(crate) fn check_creator(&self) -> Result<()> {
        self.creator.refusal().map_or(Ok(()), |reason| Err(Error::with_reason(Errno::EIO, reason)))
    }

    #[inline]
    pub(crate) fn mounted(this: Held<'_, Superblock>) -> Held<'_, MountedBackend> {
        this.get().mounted.get(this).held()
    }

    /// Tells observers of a change to a file that was made without an [`ActiveCall`](super::ActiveCall).
    /// It releases `lock`, under which the change was made, before any listener runs.
    #[inline(always)]
    pub(crate) fn announce_change<L>(&self, node: &Node, lock: L) {
        if self.observers.are_any() {
            std::hint::cold_path();
            let notice = self.observers.notice();
            notice.add(|| self.file_event(node));
            return drop(lock);
        }
        // Only the check after the release is sure to see an observer that has just come.
        drop(lock);
        self.observers.tell(|| self.file_event(node));
    }

    pub(super) fn file_event(&self, node: &Node) -> Event {
        Event::File { dev: self.dev, ino: node.word(Packed::INO) }
    }

    pub(super) fn name_event(&self, dir: &Shared<Entry>, name: &[u8]) -> Event {
        Event::Name { dev: self.dev, dir: dir.node().word(Packed::INO), name: name.to_vec() }
    }

    pub(crate) fn pin_mount_points(&self) {
        if let Some(cache) = &self.cache {
            cache.pins_mount_points.store(true, std::sync::atomic::Ordering::Relaxed);
        }
    }

    /// `None` if the back end is resident.
    pub(crate) fn cache_counts(&self) -> Option<CacheCounts> {
        Some(self.cache.as_ref()?.counts())
    }

    /// An entry for a node that the core has made itself. `dir` does not list it.
    pub(crate) fn unlisted<N: Send + Sync + 'static>(
        this: Held<'_, Superblock>,
        dir: &Shared<Entry>,
        name: &[u8],
        found: Found<N>,
    ) -> Shared<Entry> {
        let node = MountedBackend::adopt(Superblock::mounted(this), found, 0, true).node;
        Entry::new(dir.held(), &Name::new(name, &this.keys), Some(node), None).clone()
    }

    pub(super) fn root(&self) -> Option<Shared<Entry>> {
        self.root.lock().as_deref().cloned()
    }

    /// Gives up once `gate` is closed.
    pub(super) fn lock_renames_within(&self, gate: &Gate) -> Option<RenameLock<'_>> {
        let take = || self.renames.lock_interruptible(gate.interrupt()).ok();
        Some(RenameLock { _guard: order::try_lock(Rank::Rename, take)? })
    }

    /// Waits uninterruptibly, for a caller that has come through no mount and so has no gate.
    pub(super) fn lock_renames(&self) -> RenameLock<'_> {
        RenameLock { _guard: order::lock(Rank::Rename, || self.renames.lock()) }
    }

    /// Has the back end wake the calls that wait in it.
    pub(crate) fn wake(this: Held<'_, Superblock>) {
        MountedBackend::driver(Superblock::mounted(this)).wake();
    }

    /// Drops the entries, and shuts the back end down.
    pub(super) fn shut_down(this: Held<'_, Superblock>, how: Unmount) -> Result<()> {
        this.watched.shut_down();
        if this.check_creator().is_err() {
            // The filesystem was inherited through a fork. Flushing it is the parent's job, and its locks
            // may be held for ever, so it is leaked.
            return Ok(());
        }
        Superblock::mounted(this)
            .traits
            .invalidator
            .as_ref()
            .inspect(|invalidator| invalidator.bind(None));
        let (mut next, mut pending) = (this.root.lock().take(), Vec::new());
        if let Some(cache) = &this.cache {
            pending.extend(cache.take_directories().map(Anchor::from));
        }
        // Parents and children hold each other, so each table is emptied by hand.
        while let Some(entry) = next.take().or_else(|| pending.pop()) {
            if entry.is_dir() {
                entry.set_shut_down();
                let _section = Critical::enter(this.call_length);
                let lock = entry.node().lock();
                TableLock::of(&this, entry.peek(), &lock).drain(&entry, &mut pending);
            }
        }
        MountedBackend::shut_down(Superblock::mounted(this), how)
    }
}
