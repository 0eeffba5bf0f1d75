//! A namespace: a tree of mounts, and the lock on changing it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::{Mutex, MutexGuard};

use super::{Mount, MountOptions, Place, StoredPlace};
use crate::backend::Backend;
use crate::node::order::{self, Rank, Ranked};
use crate::sync::{Anchor, Exclusive, Generation, Shared, Watch, pin};
use crate::types::{Errno, Result};

pub(crate) struct Namespace {
    root: Mutex<Anchor<Mount>>,
    id: u64,
    generation: Generation,
}

struct NamespaceLock<'a> {
    _guard: Ranked<MutexGuard<'a, Anchor<Mount>>>,
}

impl Exclusive for NamespaceLock<'_> {}

impl Namespace {
    /// A namespace of one mount, and its root.
    pub(crate) fn new(backend: impl Backend, options: &MountOptions) -> (Namespace, Place) {
        static NAMESPACES: AtomicU64 = AtomicU64::new(0);
        let id = NAMESPACES.fetch_add(1, Relaxed);
        let generation = Generation::new(id);
        let mount = Mount::new(backend, options, id, Watch::new(&generation));
        let root = Place::root_of(mount.held());
        (Namespace { root: Mutex::new(mount), id, generation }, root)
    }

    fn lock(&self) -> NamespaceLock<'_> {
        NamespaceLock { _guard: order::lock(Rank::Namespace, || self.root.lock()) }
    }

    /// Mounts `backend` on the directory `point`, or on whatever is already mounted there.
    pub(crate) fn mount(
        &self,
        point: &Place,
        backend: impl Backend,
        options: &MountOptions,
    ) -> Result<()> {
        if point.mount.namespace != self.id {
            return Err(Errno::EINVAL.into());
        }
        let mount = Mount::new(backend, options, self.id, Watch::new(&self.generation));
        let lock = self.lock();
        let guard = pin();
        let top = std::iter::successors(Some(point.spot()), |spot| spot.covered_by(&guard)).last();
        let point = top.and_then(|top| top.try_hold()).ok_or(Errno::ENOENT)?;
        drop(guard);

        // With the directory locked, it is either removed already or seen to be a mount point.
        let _directory = point.node().lock();
        if point.entry.is_detached() {
            return Err(Errno::ENOENT.into());
        }
        let parent = &point.mount;
        let _change = parent.watch.change();
        mount.attachment.replace(Some(Shared::new(StoredPlace::new(point.clone()))));
        point.entry.set_mounted_on(true);
        let keys = &parent.tree.keys;
        let rehash = |child: &Mount| {
            child.attachment(&pin()).map_or(0, |at| keys.hash_address(at.entry.address()))
        };
        parent.children.edit(&lock, rehash).insert(
            keys.hash_address(point.entry.peek().address()),
            mount,
            None,
        );
        Ok(())
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let mut pending = vec![Anchor::from(self.root.get_mut().clone())];
        let lock = self.lock();
        let mut detached = Vec::new();
        while let Some(mount) = pending.pop() {
            mount.watch.close();
            mount.children.edit(&lock, |_| 0).drain_into(&mut pending);
            let attachment = mount.attachment.replace(None);
            attachment.iter().for_each(|point| point.spot().entry.set_mounted_on(false));
            detached.push((attachment, mount));
        }
        drop(lock);
        // Children first, as a filesystem may rest on the one that it is mounted in.
        detached.into_iter().rev().for_each(drop);
    }
}
