//! Places. A place is an entry as seen through a mount: Linux's `struct path`. This module has its three
//! forms (owned, borrowed and stored), and the steps across a mount point in both directions.

use super::{Mount, MountLock};
use crate::backend::Caller;
use crate::names::{ActiveCall, Entry, NameBuffer, Superblock};
use crate::node::{MountedBackend, Node};
use crate::sync::{Edge, Guard, Held, Last, Object, Ref, Shared, pin};
use crate::types::Result;

/// A place that owns a reference to each part. The entry is dropped first, because dropping the mount may
/// shut the back end down.
#[derive(Clone)]
pub(crate) struct Place {
    pub(crate) entry: Shared<Entry>,
    pub(crate) mount: Shared<Mount>,
}

/// A borrowed place. It holds no references, so it does not make its mount busy.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct PlaceRef<'g> {
    pub(crate) entry: Ref<'g, Entry>,
    pub(crate) mount: Ref<'g, Mount>,
}

/// A place that is owned by an object which lock-free readers may be reading, such as a context.
pub(crate) struct StoredPlace {
    entry: Edge<Entry>,
    mount: Edge<Mount>,
}

impl Place {
    /// As [`Entry::parent_and_name`], which waits for no lock. `None` too in the child of a fork that must not use the
    /// filesystem, where a rename may be half done for ever.
    pub(crate) fn parent_and_name(&self) -> Option<(Shared<Entry>, NameBuffer)> {
        self.sb().check_creator().ok().and_then(|()| self.entry.parent_and_name())
    }

    pub(super) fn root_of(mount: Held<'_, Mount>) -> Place {
        Place { entry: mount.get().root.held(mount).share(), mount: mount.share() }
    }

    #[inline]
    pub(crate) fn place_ref(&self) -> PlaceRef<'_> {
        PlaceRef { entry: self.entry.peek(), mount: self.mount.peek() }
    }

    #[inline(always)]
    pub(crate) fn node(&self) -> &Node {
        self.entry.node()
    }

    #[inline(always)]
    pub(crate) fn sb(&self) -> &Superblock {
        self.mount.peek().sb()
    }

    #[inline(always)]
    pub(crate) fn mounted_backend(&self) -> &MountedBackend {
        Superblock::mounted(self.mount.sb.held(self.mount.held())).get()
    }

    /// The root of the topmost mount on this place, if there is one.
    pub(crate) fn covering(&self) -> Option<Place> {
        self.topmost(|at, guard| at.covered_by(guard))
    }

    fn topmost(
        &self,
        step: impl for<'g> Fn(PlaceRef<'g>, &'g Guard) -> Option<PlaceRef<'g>>,
    ) -> Option<Place> {
        if !self.entry.is_mounted_on() {
            return None;
        }
        let (guard, mut top) = (pin(), None);
        let mut at = self.place_ref();
        while let Some(above) = step(at, &guard) {
            match above.try_hold() {
                Some(place) => (at, top) = (above, Some(place)),
                // It is being unmounted. The next step finds whatever it covered.
                None => std::thread::yield_now(),
            }
        }
        top
    }

    #[inline(always)]
    pub(crate) fn begin_call<'a>(&'a self, caller: &'a Caller) -> Result<ActiveCall<'a>> {
        Mount::begin_call(self.mount.held(), caller)
    }
}

impl MountLock<'_> {
    /// As [`Place::covering`], for a caller that holds the namespace's lock. This cannot inherit mounts,
    /// and skips those that are yet to be inherited. So call `Place::covering` before locking.
    pub(crate) fn covering(&self, place: &Place) -> Option<Place> {
        place.topmost(|at, guard| {
            Some(PlaceRef::root_of(at.mount.attached_on(at.entry, guard)?.top_of_stack(guard)))
        })
    }
}

impl<'g> PlaceRef<'g> {
    #[inline]
    pub(super) fn root_of(mount: Ref<'g, Mount>) -> PlaceRef<'g> {
        PlaceRef { entry: mount.root(), mount }
    }

    #[inline]
    pub(crate) fn node(self) -> &'g Node {
        self.entry.node()
    }

    #[inline(always)]
    pub(crate) fn sb(self) -> &'g Superblock {
        self.mount.sb()
    }

    #[inline(always)]
    pub(crate) fn addresses(self) -> [usize; 2] {
        [self.entry.address(), self.mount.address()]
    }

    /// Takes references, unless the last user of either part is gone.
    #[inline(always)]
    pub(crate) fn try_hold(self) -> Option<Place> {
        let mount = self.mount.try_share()?;
        Some(Place { entry: self.entry.try_share()?, mount })
    }

    #[inline]
    pub(crate) fn is_mount_root(self) -> bool {
        self.entry == self.mount.root()
    }

    /// The root of a mount that covers this place, if there is one. Where several are stacked there, it is
    /// usually the highest, but the caller has to ask again until there is none.
    #[inline]
    pub(crate) fn covered_by(self, guard: &'g Guard) -> Option<PlaceRef<'g>> {
        if !self.entry.is_mounted_on() {
            return None;
        }
        Some(PlaceRef::root_of(Mount::child(self.mount, self.entry, guard)?.top_of_stack(guard)))
    }

    /// Whether a child mount covered this place until a lazy unmount of this place's mount disconnected it.
    #[inline]
    pub(crate) fn was_covered(self, guard: &Guard) -> bool {
        self.entry.is_mounted_on() && self.mount.had_mount_on(self.entry, guard)
    }

    /// Where this place's mount is mounted, if anywhere.
    #[inline]
    pub(crate) fn mount_point(self, guard: &'g Guard) -> Option<PlaceRef<'g>> {
        self.mount.point(guard)
    }

    /// This place, then its mount's mount point, then that mount's mount point, and so on up.
    fn points(self, guard: &'g Guard) -> impl Iterator<Item = PlaceRef<'g>> {
        std::iter::successors(Some(self), |at| at.mount_point(guard))
    }

    pub(crate) fn is_in_or_under(self, mount: Ref<'_, Mount>, guard: &'g Guard) -> bool {
        self.points(guard).any(|at| at.mount == mount)
    }

    /// Whether going up from here arrives at `top`, or it is `top`.
    pub(crate) fn is_below(self, top: PlaceRef<'_>, guard: &'g Guard) -> bool {
        self.points(guard).any(|at| at.mount == top.mount && at.entry.is_within(&top.entry))
    }
}

impl StoredPlace {
    pub(crate) fn new(place: Place) -> StoredPlace {
        StoredPlace { entry: Edge::new(place.entry), mount: Edge::new(place.mount) }
    }

    #[inline(always)]
    pub(crate) fn peek<'a>(&'a self, owner: Ref<'a, impl Object>) -> PlaceRef<'a> {
        PlaceRef { entry: self.entry.peek(owner), mount: self.mount.peek(owner) }
    }

    pub(crate) fn share(&self, owner: Held<'_, impl Object>) -> Place {
        Place { entry: self.entry.held(owner).share(), mount: self.mount.held(owner).share() }
    }

    pub(crate) fn release(&self, last: &mut Last) {
        drop(Place { entry: last.cut(&self.entry), mount: last.cut(&self.mount) });
    }
}

impl Object for StoredPlace {
    fn last_user_gone(&self, last: &mut Last) {
        self.release(last);
    }
}
