//! Keeps descriptors of the directories that lookups have just used, so that each of a run of cache
//! misses in one directory takes one system call.
//!
//! A descriptor follows its directory even if that is moved out of the root. So it is reused for at
//! most a millisecond, and only for lookups: never to open or change anything.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::RwLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::time::{ClockId, clock_gettime};

use super::reach::Node;
use super::status::FileId;

const SLOTS: usize = 8;
const MAX_AGE_NANOS: u64 = 1_000_000;

/// Nanoseconds on the monotonic clock. The coarse clock would not do: its tick is longer than a
/// descriptor may be reused.
pub(super) fn now() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// Nobody waits for a slot: a thread that finds one busy does without it.
#[derive(Default)]
pub(super) struct RecentDirs {
    /// Each slot's inode number. It only says which slot to try; the slot itself is checked.
    hints: [AtomicU64; SLOTS],
    last_used: [AtomicU64; SLOTS],
    slots: [RwLock<Option<CachedDir>>; SLOTS],
}

struct CachedDir {
    /// The directory and the host's mount of it: two mounts of one directory can have different
    /// submounts.
    dir: (FileId, u32),
    fd: OwnedFd,
    /// A time no later than when the directory was last known to be inside the root.
    since: u64,
}

impl RecentDirs {
    /// Runs `look` on a descriptor for `dir`, if one was opened a moment ago and after `moved_at`.
    pub(super) fn with<T>(
        &self,
        dir: &Node,
        now: u64,
        moved_at: u64,
        look: impl FnOnce(BorrowedFd) -> T,
    ) -> Option<T> {
        let index = self.index_of(dir)?;
        let slot = self.slots[index].try_read().ok()?;
        let kept = slot.as_ref().filter(|kept| kept.dir == (dir.identity, dir.mount))?;
        if now >= kept.since + MAX_AGE_NANOS || kept.since <= moved_at {
            return None;
        }
        self.last_used[index].store(now, Relaxed);
        Some(look(kept.fd.as_fd()))
    }

    /// Caches `fd`, replacing an older descriptor for `dir` or else the least recently used one.
    pub(super) fn keep(&self, dir: &Node, fd: OwnedFd, since: u64) {
        let idlest = || (0..SLOTS).min_by_key(|&index| self.last_used[index].load(Relaxed));
        let Some(index) = self.index_of(dir).or_else(idlest) else { return };
        let Ok(mut slot) = self.slots[index].try_write() else { return };
        self.hints[index].store(dir.identity.ino, Relaxed);
        self.last_used[index].store(since, Relaxed);
        let closed_after_unlocking =
            slot.replace(CachedDir { dir: (dir.identity, dir.mount), fd, since });
        drop(slot);
        drop(closed_after_unlocking);
    }

    fn index_of(&self, dir: &Node) -> Option<usize> {
        self.hints.iter().position(|hint| hint.load(Relaxed) == dir.identity.ino)
    }
}
