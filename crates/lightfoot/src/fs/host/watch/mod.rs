//! Learns of other processes' changes through inotify, and invalidates the cached answers.
//!
//! Nothing is watched until it is looked at, so starting reads nothing. A directory's leases are
//! ended by path: whenever one is given out, the watch records the directory's path in the name
//! cache. A file may have many names or none, so its leases end with a token instead.

mod events;
mod table;

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;

use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::inotify::{self, CreateFlags};
use rustix::fs::{IFlags, Mode, OFlags};

pub(super) use table::NodeWatch;
use table::WatchTable;

use super::reach::Node;
use crate::backend::{Inode, Invalidator, LazyToken, Lease};
use crate::sync::LongMutex;
use crate::types::FileType;

/// Filesystems that only this kernel changes: ext4, XFS, Btrfs, tmpfs, F2FS, ZFS, bcachefs and overlayfs.
const LOCAL: [u32; 8] = [
    0xef53,
    0x5846_5342,
    0x9123_683e,
    0x0102_1994,
    0xf2f5_2010,
    0x2fc1_2fc1,
    0xca45_1a4e,
    0x794c_7630,
];
const FS_CASEFOLD_FL: IFlags = IFlags::from_bits_retain(0x4000_0000);

/// Who caches the `Host`'s answers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Consumer {
    Mount,
    /// An overlay passes leases on to the kernel's FUSE client, which cannot check a token. So its
    /// files rely on their directory's watch, and a watch is kept after its node has left the
    /// cache.
    Overlay,
}

pub(super) struct Watcher {
    pub(super) consumer: Consumer,
    shared: Arc<Shared>,
}

/// What the thread shares with the `Host`.
struct Shared {
    inotify: OwnedFd,
    /// Two descriptors of `mountinfo`. A poll consumes the notification of a change, so the thread
    /// sleeps on the first, and the second is polled only under `event_lock`.
    mounts: [OwnedFd; 2],
    wake: OwnedFd,
    table: LongMutex<WatchTable>,
    /// Held from reading events until the affected leases have ended. Subscribers run after it is
    /// released, because they may call `catch_up` themselves.
    event_lock: LongMutex<()>,
    listeners: Vec<Invalidator>,
    /// The token for answers that no watch covers. `catch_up` revokes it.
    unwatched: LongMutex<LazyToken>,
    moved_at: AtomicU64,
    must_invalidate_all: AtomicBool,
    must_stop: AtomicBool,
}

impl Watcher {
    /// Starts the thread. Each of `listeners` is told of every change, in order. `None` if `root`
    /// cannot be watched.
    pub(super) fn start(
        root: BorrowedFd,
        consumer: Consumer,
        listeners: Vec<Invalidator>,
    ) -> Option<Watcher> {
        if !reports_changes(root, true).ok()? {
            return None;
        }
        let limit = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches");
        // Take at most half of the user's watches, so that other programs still get some.
        let max = limit.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(8192) / 2;
        let mounts = || std::fs::File::open("/proc/thread-self/mountinfo").ok().map(OwnedFd::from);
        let shared = Arc::new(Shared {
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?,
            mounts: [mounts()?, mounts()?],
            wake: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).ok()?,
            table: LongMutex::new(WatchTable::new(max)),
            event_lock: LongMutex::new(()),
            listeners,
            unwatched: LongMutex::default(),
            moved_at: AtomicU64::new(0),
            must_invalidate_all: AtomicBool::new(false),
            must_stop: AtomicBool::new(false),
        });
        let own = Arc::clone(&shared);
        thread::Builder::new().name("lightfoot-watch".into()).spawn(move || own.listen()).ok()?;
        Some(Watcher { consumer, shared })
    }

    /// Makes [`Invalidator::catch_up`] on `invalidator` take in this watcher's events.
    pub(super) fn feed(&self, invalidator: &Invalidator) {
        let shared = Arc::downgrade(&self.shared);
        invalidator.on_catch_up(move || {
            if let Some(shared) = shared.upgrade() {
                shared.process_events();
                shared.unwatched.lock().revoke();
            }
        });
    }

    /// Makes the lease of an answer that no watch covers end at the next `catch_up`.
    pub(super) fn until_caught_up(&self, lease: Lease) -> Lease {
        match self.consumer {
            Consumer::Mount => lease.and(self.shared.unwatched.lock().lease()),
            Consumer::Overlay => lease,
        }
    }

    /// A lease that holds until `node` changes, if a watch covers it.
    pub(super) fn lease(&self, node: Inode<Node>) -> Option<Lease> {
        let (watch, table) = (node.watch.get()?, &self.shared.table);
        let is_covered = match (node.metadata().is_dir(), self.consumer) {
            (true, _) => {
                node.with_path(|path| Ok(table.lock().set_dir_path(watch, node.mount, path)))
            }
            (false, Consumer::Overlay) => {
                node.with_path(|path| Ok(table.lock().is_on_parent_of(watch, path)))
            }
            (false, Consumer::Mount) => return table.lock().file_lease(watch),
        };
        is_covered.ok()?.then_some(Lease::FOREVER)
    }

    /// Watches `node`, which `fd` leads to, if it can.
    pub(super) fn add(&self, node: Inode<Node>, fd: BorrowedFd) -> Option<()> {
        let is_dir = match node.metadata().file_type() {
            FileType::Directory => true,
            FileType::File | FileType::Symlink if self.consumer == Consumer::Mount => false,
            // Using a device or a FIFO changes its times, and not always with an event.
            _ => return None,
        };
        if node.watch.is_unwatchable() || !self.shared.table.lock().has_room(is_dir) {
            return None;
        }
        if !reports_changes(fd, is_dir).ok()? {
            node.watch.mark_unwatchable();
            return None;
        }
        self.shared.table.lock().add(&self.shared.inotify, &node, fd, is_dir)
    }

    /// Gives up the node's share of its watch, when the node leaves the cache.
    pub(super) fn release(&self, node: &Node) {
        if let (Consumer::Mount, Some(watch)) = (self.consumer, node.watch.get()) {
            self.shared.table.lock().release(&self.shared.inotify, watch);
        }
    }

    /// Called after lightfoot has moved a directory between `parents`. The names cached below it
    /// have moved too, but their watches still have the old paths. If both parents are watched,
    /// their events invalidate the subtree. Otherwise everything has to be invalidated.
    pub(super) fn note_move(&self, parents: [&Node; 2]) {
        let table = self.shared.table.lock();
        if !parents.iter().all(|dir| dir.watch.get().is_some_and(|watch| table.has(watch))) {
            self.shared.ask_thread(&self.shared.must_invalidate_all);
        }
    }

    /// When a directory was last heard to have moved, on the clock of `recent::now`.
    pub(super) fn moved_at(&self) -> u64 {
        // It is stored before an invalidation, whose locks order it before later lookups.
        self.shared.moved_at.load(Relaxed)
    }

    /// Asks the thread to end. It does not wait: the caller may be that thread, or one that a
    /// subscriber on that thread is waiting for.
    pub(super) fn stop(&self) {
        self.shared.ask_thread(&self.shared.must_stop);
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Whether inotify would report every change, and under the same name that the cache has.
fn reports_changes(fd: BorrowedFd, is_dir: bool) -> rustix::io::Result<bool> {
    let is_local = LOCAL.contains(&(rustix::fs::fstatfs(fd)?.f_type as u32));
    if !is_local || !is_dir {
        return Ok(is_local);
    }
    // Where case is ignored, an event has only one of a name's spellings.
    let dir = rustix::fs::openat(fd, c".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    Ok(!rustix::fs::ioctl_getflags(dir).is_ok_and(|flags| flags.contains(FS_CASEFOLD_FL)))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::time::{Duration, Instant};

    use super::*;
    use crate::{Cache, Host, Task};

    fn watching(dir: &tempfile::TempDir, max: usize) -> (Task, Arc<Shared>) {
        let host = Host::open(dir).unwrap().cache(Cache::Watch);
        let shared = Arc::clone(&host.watcher.as_ref().unwrap().shared);
        *shared.table.lock() = WatchTable::new(max);
        (Task::new(host), shared)
    }

    #[test]
    fn with_too_few_watches_every_change_still_shows() {
        for max in 0..10 {
            let dir = tempfile::tempdir_in("/dev/shm").unwrap();
            let at = |path| dir.path().join(path);
            fs::create_dir_all(at("a/b")).and(fs::create_dir(at("c"))).unwrap();
            let (task, _) = watching(&dir, max);
            let catch_up = || task.filesystem("/").unwrap().catch_up();
            for text in ["1", "22", "333"] {
                assert!(!task.exists("a/b/new").unwrap());
                fs::write(at("a/b/file"), text).unwrap();
                catch_up();
                assert_eq!(task.metadata("a/b/file").unwrap().len(), text.len() as u64);
            }
            // With three watches, this leaves a watched directory for one that is not.
            task.rename("a/b", "c/b").unwrap();
            fs::write(at("c/b/new"), "").unwrap();
            catch_up();
            assert!(task.exists("c/b/new").unwrap(), "with {max} watches");
        }
    }

    #[test]
    fn the_thread_ends_with_the_mount_though_its_filesystem_is_still_held() {
        let dir = tempfile::tempdir_in("/dev/shm").unwrap();
        let (task, shared) = watching(&dir, 10);
        let filesystem = task.filesystem("/").unwrap();
        drop(task);
        let deadline = Instant::now() + Duration::from_secs(60);
        // This test has one reference, and the `Host` another.
        while Arc::strong_count(&shared) > 2 {
            assert!(Instant::now() < deadline);
            thread::yield_now();
        }
        filesystem.catch_up();
        drop(filesystem);
        while Arc::strong_count(&shared) > 1 {
            assert!(Instant::now() < deadline);
            thread::yield_now();
        }
    }

    #[test]
    fn an_evicted_directory_gives_its_watch_back() {
        let dir = tempfile::tempdir_in("/dev/shm").unwrap();
        let host = Host::open(&dir).unwrap().cache(Cache::Watch).cache_budget(32 << 10);
        *host.watcher.as_ref().unwrap().shared.table.lock() = WatchTable::new(100);
        (0..1000).for_each(|name| fs::create_dir(dir.path().join(name.to_string())).unwrap());
        let task = Task::new(host);
        for name in 0..1000 {
            let dir = task.handle(name.to_string()).unwrap();
            assert!(!task.exists(dir.at("absent")).unwrap());
            assert!(dir.attribute_lease().remaining() == Duration::MAX, "{name} is not watched");
        }
    }
}
