//! The table of inotify watches, keyed by watch descriptor. Each records how to end the leases that
//! depend on it: by path for a directory, and by token for a file.

use std::collections::HashMap;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::inotify::{self, WatchFlags};
use smallvec::SmallVec;

use crate::backend::{LazyToken, Lease};
use crate::fs::host::reach::{Node, ProcPath};
use crate::types::{Clock, CoarseClock};

/// The events to watch for. A write through a mapping is reported only by the `CLOSE_WRITE` after
/// it.
const CHANGES: WatchFlags = WatchFlags::ATTRIB
    .union(WatchFlags::CLOSE_WRITE)
    .union(WatchFlags::CREATE)
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MODIFY)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::MOVE_SELF);

/// A node's watch descriptor, or 0. The watch may have ended since; only the table can tell.
#[derive(Default)]
pub(in crate::fs::host) struct NodeWatch(AtomicI32);

impl NodeWatch {
    /// Marks a node that cannot be watched. Real descriptors start at 1.
    const UNWATCHABLE: i32 = -1;

    pub(super) fn get(&self) -> Option<i32> {
        Some(self.0.load(Relaxed)).filter(|&watch| watch > 0)
    }

    pub(super) fn is_unwatchable(&self) -> bool {
        self.0.load(Relaxed) == NodeWatch::UNWATCHABLE
    }

    pub(super) fn mark_unwatchable(&self) {
        self.0.store(NodeWatch::UNWATCHABLE, Relaxed);
    }

    /// For an overlay's file, which relies on the watch of the directory that it was found in.
    pub(in crate::fs::host) fn borrow_from(&self, dir: &NodeWatch) {
        self.0.store(dir.0.load(Relaxed), Relaxed);
    }
}

pub(super) struct WatchTable {
    watches: HashMap<i32, Watch>,
    max: usize,
}

pub(super) struct Watch {
    /// How many nodes hold this watch's descriptor.
    users: usize,
    /// The directory's path in the name cache, for each of the host's mounts that shows it.
    paths: SmallVec<[(u32, Box<[u8]>); 1]>,
    /// The token for the leases on a file's attributes.
    pub(super) token: LazyToken,
    /// The directory's birth time is unknown or very recent. If it is removed, a new directory
    /// could get the same inode number and birth time, and be taken for this one although the watch
    /// has ended. So the end of this watch invalidates the whole subtree.
    pub(super) has_ambiguous_id: bool,
}

impl Watch {
    pub(super) fn paths(&self) -> impl Iterator<Item = &[u8]> {
        self.paths.iter().map(|(_, path)| &**path)
    }
}

impl WatchTable {
    pub(super) fn new(max: usize) -> WatchTable {
        WatchTable { watches: HashMap::new(), max }
    }

    /// Files may fill only half of the table. The rest is for directories, each of which covers
    /// many names.
    pub(super) fn has_room(&self, is_dir: bool) -> bool {
        self.watches.len() < if is_dir { self.max } else { self.max / 2 }
    }

    /// The table is locked from before the watch exists, so that its first event finds it here.
    pub(super) fn add(
        &mut self,
        inotify: &OwnedFd,
        node: &Node,
        fd: BorrowedFd,
        is_dir: bool,
    ) -> Option<()> {
        let number = inotify::add_watch(inotify, &*ProcPath::of(fd), CHANGES).ok()?;
        let age = (CoarseClock.now().to_nanos() as u64).saturating_sub(node.birth);
        let watch = self.watches.entry(number).or_insert_with(|| Watch {
            users: 0,
            paths: SmallVec::new(),
            token: LazyToken::default(),
            has_ambiguous_id: is_dir && (node.birth == 0 || age < 1_000_000_000),
        });
        watch.users += usize::from(node.watch.0.swap(number, Relaxed) != number);
        Some(())
    }

    pub(super) fn release(&mut self, inotify: &OwnedFd, number: i32) {
        let Some(watch) = self.watches.get_mut(&number) else { return };
        watch.users -= 1;
        if watch.users == 0 {
            // Somebody may have kept a copy of a lease.
            watch.token.revoke();
            self.watches.remove(&number);
            let _ = inotify::remove_watch(inotify, number);
        }
    }

    /// Removes every watch. After the event queue overflows, it is unknown which of them have
    /// ended.
    pub(super) fn clear(&mut self, inotify: &OwnedFd) {
        for (number, mut watch) in self.watches.drain() {
            watch.token.revoke();
            let _ = inotify::remove_watch(inotify, number);
        }
    }

    pub(super) fn has(&self, number: i32) -> bool {
        self.watches.contains_key(&number)
    }

    pub(super) fn get_mut(&mut self, number: i32) -> Option<&mut Watch> {
        self.watches.get_mut(&number)
    }

    /// For a watch that the kernel has ended.
    pub(super) fn forget(&mut self, number: i32) {
        self.watches.remove(&number);
    }

    /// Records a directory's path in the name cache. Returns false if its watch has ended.
    pub(super) fn set_dir_path(&mut self, number: i32, mount: u32, path: &[u8]) -> bool {
        let Some(watch) = self.watches.get_mut(&number) else { return false };
        match watch.paths.iter_mut().find(|known| known.0 == mount) {
            Some((_, known)) if **known == *path => {}
            Some((_, known)) => *known = path.into(),
            None => watch.paths.push((mount, path.into())),
        }
        true
    }

    /// Whether the watch is on the directory that holds the last name of `path`.
    pub(super) fn is_on_parent_of(&self, number: i32, path: &[u8]) -> bool {
        let dir = &path[..path.iter().rposition(|&byte| byte == b'/').unwrap_or(0)];
        self.watches.get(&number).is_some_and(|watch| watch.paths().any(|known| known == dir))
    }

    pub(super) fn file_lease(&mut self, number: i32) -> Option<Lease> {
        Some(self.watches.get_mut(&number)?.token.lease().clone())
    }
}
