//! The watches on one node, and which events each of them takes.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use super::Queue;
use crate::backend::Caller;
use crate::mount::{MountPoints, Place};
use crate::names::{ActiveCall, Entry, Superblock};
use crate::node::{Extension, Node, NodeUse, prune};
use crate::sync::{Gate, Shared, Signal, SpinLock, Woken};
use crate::types::{Access, Errno, Packed, Result, WatchEvent, WatchId, WatchMask};
use crate::walk::check_access;

/// Linux's `fsnotify_mark_connector`.
pub(super) struct Marks {
    /// The node's inode number and address.
    key: (u64, usize),
    is_dir: bool,
    /// This is no active reference, so a watch keeps nothing mounted.
    sb: Shared<Superblock>,
    state: SpinLock<State>,
}

#[derive(Default)]
struct State {
    /// By [`Queue::key`].
    marks: BTreeMap<u64, Mark>,
    /// Keeps a cached node from being evicted while it has marks. The next lookup of its name would
    /// otherwise make a new node, without them.
    cached_node: Option<NodeUse>,
}

/// One watcher's watch on one node.
struct Mark {
    queue: Arc<Queue>,
    id: WatchId,
    /// The kinds, `ONESHOT` and `EXCL_UNLINK`.
    mask: WatchMask,
    /// Only a watch on a subtree has one.
    viewer: Option<Arc<Viewer>>,
}

/// Who watches a subtree. The watch shows only what they could find by listing it.
pub(crate) struct Viewer {
    pub(crate) caller: Caller,
    pub(crate) mount_points: MountPoints,
}

/// An event, before it is known which watches take it.
#[derive(Clone, Copy)]
pub(super) struct Occurrence<'a> {
    pub(super) mask: WatchMask,
    pub(super) cookie: u32,
    pub(super) name: &'a [u8],
    /// It is I/O on a file that has lost its name.
    pub(super) is_unlinked: bool,
}

impl Viewer {
    /// Whether the viewer could list each of `dirs`. Their back end may be asked, inside `gate`.
    fn sees_into(&self, dirs: &[Shared<Entry>], sb: &Shared<Superblock>, gate: &Gate) -> bool {
        let Ok(op) = ActiveCall::new(sb.held(), gate, &self.caller) else { return false };
        let may_list =
            |dir| check_access(&op, dir, &op.rights(dir)?, Access::READ | Access::EXECUTE);
        // The change has been made, so it is too late for EINTR.
        Signal::masked(|| {
            dirs.iter().all(|dir| !self.mount_points.contains(dir) && may_list(dir).is_ok())
        })
    }
}

impl Mark {
    fn takes(&self, event: &Occurrence) -> bool {
        let is_excluded = event.is_unlinked && self.mask.contains(WatchMask::EXCL_UNLINK);
        event.mask.intersects(self.mask.intersection(WatchMask::ALL_EVENTS) | WatchMask::UNMOUNT)
            && !is_excluded
    }
}

/// Adds a watch on `place`, or changes the one that `queue` has there.
pub(crate) fn add_watch(
    queue: &Arc<Queue>,
    place: &Place,
    mask: WatchMask,
    viewer: Option<Viewer>,
) -> Result<WatchId> {
    let (node, sb) =
        (Entry::held_node(place.entry.held()), place.mount.sb.held(place.mount.held()));
    let key = (node.word(Packed::INO), node.address());
    let marks = Node::extend(node, || Marks {
        key,
        is_dir: place.entry.is_dir(),
        sb: sb.share(),
        state: SpinLock::default(),
    });
    let cached_node = (!node.is_resident()).then(|| NodeUse::new(node.share()));
    let added = marks.add(queue, mask, viewer.map(Arc::new), cached_node);
    drop(marks);
    prune(node.address());

    added
}

impl Marks {
    fn add(
        self: &Arc<Marks>,
        queue: &Arc<Queue>,
        options: WatchMask,
        viewer: Option<Arc<Viewer>>,
        cached_node: Option<NodeUse>,
    ) -> Result<WatchId> {
        let kept = WatchMask::ALL_EVENTS | WatchMask::ONESHOT | WatchMask::EXCL_UNLINK;
        let mut state = self.state.lock();
        let (id, mask, viewer) = match state.marks.get(&queue.key) {
            Some(_) if options.contains(WatchMask::MASK_CREATE) => return Err(Errno::EEXIST.into()),
            Some(old) if options.contains(WatchMask::MASK_ADD) => {
                (old.id, old.mask | options, viewer.or_else(|| old.viewer.clone()))
            }
            Some(old) => (old.id, options, viewer),
            None => (queue.enter(self)?, options, viewer),
        };
        if state.marks.is_empty() {
            self.sb.watched.add(self.key, Arc::downgrade(self) as Weak<dyn Extension>);
            state.cached_node = cached_node;
        }
        self.sb.watched.count_trees(viewer.is_some().into());
        let mark = Mark { queue: Arc::clone(queue), id, mask: mask.intersection(kept), viewer };
        let old = state.marks.insert(queue.key, mark);
        drop(state);
        self.sb.watched.count_trees(-isize::from(old.is_some_and(|old| old.viewer.is_some())));
        Ok(id)
    }

    /// Runs `visit` on the marks, and ends the watches of the watchers that it returns.
    fn visit(&self, visit: impl FnOnce(&BTreeMap<u64, Mark>, &mut Woken) -> Vec<u64>) {
        let mut woken = Woken::default();
        let mut state = self.state.lock();
        let ending = visit(&state.marks, &mut woken);
        let ended: Vec<_> = ending.iter().filter_map(|key| state.marks.remove(key)).collect();
        for mark in &ended {
            self.sb.watched.count_trees(-isize::from(mark.viewer.is_some()));
            woken.append(mark.queue.leave(mark.id));
        }
        let cached_node = (!ended.is_empty() && state.marks.is_empty()).then(|| {
            self.sb.watched.remove(self.key);
            state.cached_node.take()
        });
        drop(state);
        // Dropping these may call a back end.
        drop((ended, cached_node));
    }

    /// Ends one watch, unless it has ended already.
    pub(super) fn remove(self: Arc<Marks>, queue: u64, id: WatchId) {
        self.visit(|marks, _| {
            Vec::from_iter(marks.get(&queue).filter(|mark| mark.id == id).map(|_| queue))
        });
        self.let_go();
    }

    /// Drops this reference, and with it the extension if that has no marks left.
    pub(super) fn let_go(self: Arc<Marks>) {
        let (address, is_unused) = (self.key.1, self.state.lock().marks.is_empty());
        drop(self);
        if is_unused {
            prune(address);
        }
    }

    /// Gives an event to each watch that takes it, among those that `is_for` picks.
    fn send(&self, event: &Occurrence, is_for: impl Fn(u64) -> bool) {
        self.visit(|marks, woken| {
            let takers = marks.iter().filter(|&(&key, mark)| mark.takes(event) && is_for(key));
            let ending = takers.filter_map(|(&key, mark)| {
                let (id, name) = (mark.id, event.name.to_vec());
                woken.append(mark.queue.push(WatchEvent {
                    id,
                    mask: event.mask,
                    cookie: event.cookie,
                    name,
                }));
                mark.mask.contains(WatchMask::ONESHOT).then_some(key)
            });
            ending.collect()
        });
    }

    /// For an event on the node itself, or on one of its names.
    pub(super) fn deliver(&self, event: &Occurrence) {
        self.send(event, |_| true);
    }

    /// The watchers of this directory's subtree that would take `event` from further down, in the order of their keys.
    /// `between` are the directories on the way, and `gate` is that of the call which caused it.
    pub(super) fn viewers(
        &self,
        event: &Occurrence,
        between: &[Shared<Entry>],
        gate: &Gate,
    ) -> Vec<(u64, Arc<Viewer>)> {
        let state = self.state.lock();
        let takers = state.marks.iter().filter(|(_, mark)| mark.takes(event));
        let mut viewers: Vec<_> =
            takers.filter_map(|(&key, mark)| Some((key, mark.viewer.clone()?))).collect();
        // This may call the back end.
        drop(state);
        viewers.retain(|(_, viewer)| viewer.sees_into(between, &self.sb, gate));
        viewers
    }

    pub(super) fn deliver_to(&self, event: &Occurrence, viewers: &[(u64, Arc<Viewer>)]) {
        self.send(event, |key| viewers.binary_search_by_key(&key, |viewer| viewer.0).is_ok());
    }

    /// For an event from further down whose path cannot be reported.
    pub(super) fn lose(&self, event: &Occurrence) {
        self.visit(|marks, woken| {
            let takers = marks.values().filter(|mark| mark.viewer.is_some() && mark.takes(event));
            takers.for_each(|mark| woken.append(mark.queue.overflow()));
            Vec::new()
        });
    }

    /// Reports `mask`, and ends every watch.
    fn end(&self, mask: WatchMask) {
        self.deliver(&Occurrence { mask, cookie: 0, name: b"", is_unlinked: false });
        self.visit(|marks, _| marks.keys().copied().collect());
    }
}

impl Extension for Marks {
    fn node_deleted(&self) {
        self.end(WatchMask::DELETE_SELF);
    }

    fn unmounted(&self) {
        self.end(WatchMask::UNMOUNT | WatchMask::ISDIR.when(self.is_dir));
    }
}
