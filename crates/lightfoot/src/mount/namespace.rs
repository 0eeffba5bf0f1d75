//! A mount namespace: a tree of mounts, and the lock on changing it.
//!
//! The lock is never held across a call into a back end, nor while waiting for a lock that may be held
//! across one. So a filesystem that hangs cannot hold up its own unmount.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};

use once_cell::race::OnceBox;
use smallvec::SmallVec;

use super::detach::Keep;
use super::slab::{Few, MountSlab};
use super::template::Template;
use super::{Attachment, Budget, Limits, Mount, MountOptions, PathCache, Place, points};
use crate::backend::{Attributes, Backend};
use crate::names::{ActiveSuperblock, Entry, Observers};
use crate::node::order::{self, Rank, Ranked};
use crate::sync::{
    Anchor, Edge, Gate, Mutex, MutexGuard, Ref, Shared, SpinLock, Swap, Table, Versioned,
    WeakCount, WriterCount,
};
use crate::types::{Errno, FileType, Result, unique};

/// As Linux's `fs.mount-max`.
const DEFAULT_LIMIT: usize = 100_000;

/// Linux's `mnt_namespace`. Tasks hold it, and when the last of them lets go every mount is detached.
pub(crate) struct Namespace {
    pub(super) table: Arc<MountTable>,
    pub(crate) points: MountPoints,
    place: OnceBox<Place>,
    pub(crate) observers: Observers,
    pub(crate) paths: Anchor<PathCache>,
}

/// Tells which entries are mount points for a namespace. A clone does not keep the namespace alive.
#[derive(Clone)]
pub(crate) struct MountPoints {
    /// That of its [`MountTable`].
    id: u64,
    /// The mount points of the mounts that a guest was given, sorted by address. The guest may not remove
    /// or rename them. They stay guarded in each copy of the namespace, whatever becomes of the mounts
    /// there.
    pub(super) guarded: Option<Arc<[Shared<Entry>]>>,
    /// For a guest, the namespace that it was copied from, and the first namespace in that line of copies.
    /// Each is given by its id and its highest mount id at the time of the copy. Their mount points are
    /// protected too, because a bind may show the guest the mount point of a mount that it was not given.
    pub(super) origins: Option<[(u64, u64); 2]>,
}

impl MountPoints {
    /// Whether `entry` is a mount point in this namespace, through any mount; has been one in an
    /// [origin](MountPoints::origins) since before the copy; or is guarded.
    #[inline]
    pub(crate) fn contains(&self, entry: &Shared<Entry>) -> bool {
        let address = |entry: &Shared<Entry>| entry.peek().address();
        let mut namespaces = self.origins.into_iter().flatten().chain([(self.id, u64::MAX)]);
        let guarded = self.guarded.as_deref().unwrap_or_default();
        entry.is_mounted_on() && namespaces.any(|one| points::is_covered_in(entry.peek(), one))
            || guarded.binary_search_by_key(&address(entry), address).is_ok()
    }
}

/// The part of a namespace that its mounts refer to. It lives as long as they do, which may be longer than
/// the [`Namespace`].
pub(super) struct MountTable {
    pub(super) id: u64,
    pub(super) budget: Arc<Budget>,
    state: Mutex<State>,
}

/// The data that the namespace's lock guards.
#[derive(Default)]
pub(super) struct State {
    pub(super) mounts: MountSlab,
    /// The slot of the mount that has no parent. `None` once that is detached.
    pub(super) root: Option<u32>,
    pub(super) last_id: u64,
    pub(super) limit: usize,
    /// Whether any mount may be locked to its parent.
    pub(super) has_locks: bool,
    /// At most this many mounts are yet to be inherited.
    pub(super) inheritable: usize,
    /// The templates that were made for guests since the mounts last changed, newest first.
    pub(super) templates: Vec<Template>,
}

/// The arguments for making a mount.
pub(crate) struct NewMount {
    pub(super) sb: ActiveSuperblock,
    pub(super) root: Shared<Entry>,
    pub(super) options: MountOptions,
    pub(super) fixed: MountOptions,
    pub(super) is_locked: bool,
    pub(super) template: Option<Shared<Mount>>,
}

impl NewMount {
    /// A mount that can be changed and unmounted freely.
    pub(crate) fn new(
        sb: ActiveSuperblock,
        root: Shared<Entry>,
        options: MountOptions,
    ) -> NewMount {
        let fixed = MountOptions::UNRESTRICTED;
        NewMount { sb, root, options, fixed, is_locked: false, template: None }
    }
}

/// A locked namespace, like Linux's `namespace_sem`. Every change to the tree of mounts needs one.
pub(crate) struct MountLock<'a> {
    pub(super) state: Ranked<MutexGuard<'a, State>>,
    pub(super) table: &'a Arc<MountTable>,
    /// Declared after `state` so that it is dropped after unlocking, since dropping it may call a back end.
    pub(super) released: Released,
}

/// The references that were given up under the lock, to be dropped after it.
#[derive(Default)]
pub(super) struct Released {
    /// Dropped before the mounts, so that no mount point's entry outlives its back end.
    pub(super) attachments: SmallVec<[Shared<Attachment>; 2]>,
    pub(super) mounts: Few<Anchor<Mount>>,
    /// Temporary references to mounts, and references to templates.
    pub(super) others: Vec<Shared<Mount>>,
}

impl Namespace {
    /// A namespace of one mount, and its root.
    pub(crate) fn new(backend: impl Backend, options: MountOptions) -> (Namespace, Place) {
        let (namespace, (sb, root)) = (
            Namespace::empty(DEFAULT_LIMIT, Budget::new(Limits::default())),
            ActiveSuperblock::new(backend),
        );
        let mount = namespace.lock().add(NewMount::new(sb, root, options));
        (namespace, Place::root_of(mount.held()))
    }

    /// A namespace with no mounts. The first one that is added becomes its root.
    pub(super) fn empty(limit: usize, budget: Arc<Budget>) -> Namespace {
        let id = unique();
        let state = State { limit, ..State::default() };
        let table = MountTable { id, budget, state: Mutex::new(state) };
        Namespace {
            table: Arc::new(table),
            points: MountPoints { id, guarded: None, origins: None },
            place: OnceBox::new(),
            observers: Observers::default(),
            paths: Anchor::new(PathCache::new()),
        }
    }

    pub(crate) fn lock(&self) -> MountLock<'_> {
        MountLock::new(&self.table)
    }

    pub(crate) fn budget(&self) -> &Arc<Budget> {
        &self.table.budget
    }

    /// The anonymous place that `/proc/PID/ns/mnt` leads to.
    pub(crate) fn place(&self) -> &Place {
        self.place.get_or_init(|| {
            let id = self.table.id;
            let attributes = Attributes::new(id, FileType::File, 0o444);
            Box::new(Place::for_namespace(format!("mnt:[{id}]").as_bytes(), attributes, self))
        })
    }

    pub(super) fn guarded(&self) -> &[Shared<Entry>] {
        self.points.guarded.as_deref().unwrap_or_default()
    }

    pub(crate) fn has_guarded_points(&self) -> bool {
        !self.guarded().is_empty()
    }

    /// Whether removing or renaming `entry` is EBUSY here.
    #[inline]
    pub(crate) fn has_mount_on(&self, entry: &Shared<Entry>) -> bool {
        self.points.contains(entry)
    }

    /// Whether a guarded mount point lies in `dir`. Moving `dir` could then carry the mount point into a
    /// bind where no mount covers it.
    pub(crate) fn guards_below(&self, dir: &Entry) -> bool {
        self.guarded().iter().any(|point| !point.is_removed() && point.is_within(dir))
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let mut lock = self.lock();
        if let Some(root) = lock.state.root {
            lock.detach(root, Keep::Locked);
        }
    }
}

impl<'a> MountLock<'a> {
    pub(super) fn new(table: &'a Arc<MountTable>) -> MountLock<'a> {
        let state = order::lock(Rank::Namespace, || table.state.lock());
        MountLock { state, table, released: Released::default() }
    }

    pub(crate) fn contains(&self, mount: &Mount) -> bool {
        Arc::ptr_eq(&mount.table, self.table) && !mount.has_left()
    }

    /// Unlocks, and returns the [`Released`] references, so that the caller can choose when to drop them.
    pub(crate) fn unlock(self) -> impl Sized + use<> {
        self.released
    }

    pub(crate) fn mounts(&mut self) -> impl Iterator<Item = Ref<'_, Mount>> {
        self.inherit_all();
        self.state.mounts.iter().map(|mount| mount.peek())
    }

    pub(crate) fn limit(&self) -> usize {
        self.state.limit
    }

    pub(crate) fn set_limit(&mut self, limit: usize) {
        self.state.limit = limit;
    }

    /// ENOSPC unless `more` mounts can be added.
    pub(crate) fn check_room(&mut self, more: usize) -> Result<()> {
        if self.state.mounts.len() + self.state.inheritable + more > self.state.limit {
            // `inheritable` is only an upper bound. Inheriting the rest makes the count exact.
            self.inherit_all();
        }
        if self.state.mounts.len() + more > self.state.limit {
            return Err(Errno::ENOSPC.into());
        }
        Ok(())
    }

    /// Makes a mount, which the caller has to attach before it unlocks.
    pub(crate) fn add(&mut self, new: NewMount) -> Shared<Mount> {
        self.state.last_id += 1;
        let mount = self.insert(self.state.last_id, new);
        self.state.root.get_or_insert(mount.slot);
        mount
    }

    pub(super) fn insert(&mut self, id: u64, new: NewMount) -> Shared<Mount> {
        let NewMount { sb, root, options, fixed, is_locked, template } = new;
        let sb = sb.suspend();
        Shared::clone(self.state.mounts.insert(|slot| {
            Anchor::new(Mount {
                slot,
                gate: Gate::for_calls(sb.call_length),
                weak_count: WeakCount::new(),
                writers: WriterCount::new(options.is_read_only()),
                children_lock: SpinLock::new(()),
                _gap: [0; _],
                table: Arc::clone(self.table),
                id,
                fixed,
                is_locked: AtomicBool::new(is_locked),
                is_active: AtomicBool::new(true),
                sb: Edge::new(sb),
                root: Edge::new(root),
                attachment: Swap::new(None),
                children: Table::new(),
                stack: Swap::new(None),
                template: Swap::new(template),
                shifts: AtomicU32::new(0),
                versioned: Versioned::new(),
                options: AtomicU8::new(options.0),
            })
        }))
    }
}
