//! Keeps descriptors of very deep directories, so that going through a deep tree does not take a walk from the root for
//! each call.
//!
//! A node is then opened by its name in its parent's descriptor. That follows the parent even if another process moves it,
//! so all the descriptors expire soon after the walk from the root that they go back to.

use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use super::reach::{Node, open_o_path};
use super::status::Status;
use super::{Cache, Host, recent};
use crate::backend::Inode;

/// Anything less deep is always reached from the root.
const MIN_DEPTH: u64 = 128;
/// For each level of a walk, its descriptors last this long. That keeps the walks to a fixed share of the time.
const NANOS_PER_LEVEL: u64 = 4000;
const SLOTS: usize = 4;

#[derive(Clone)]
struct DeepDir {
    /// The inode number that tasks see.
    ino: u64,
    fd: Arc<OwnedFd>,
    depth: u64,
    until: u64,
}

/// Nobody waits for the lock: a thread that finds it taken walks from the root.
#[derive(Default)]
pub(super) struct DeepDirs {
    /// When the last of them expires, or 0 once that has been noticed.
    until: AtomicU64,
    newest_first: Mutex<VecDeque<DeepDir>>,
}

impl DeepDirs {
    pub(super) fn are_any(&self) -> bool {
        let until = self.until.load(Relaxed);
        if until != 0 && recent::now() >= until {
            self.until.store(0, Relaxed);
            drop(self.newest_first.try_lock().map(|mut all| std::mem::take(&mut *all)));
            return false;
        }
        until != 0
    }

    fn find(&self, ino: u64) -> Option<DeepDir> {
        let (all, now) = (self.newest_first.try_lock().ok()?, recent::now());
        all.iter().find(|dir| dir.ino == ino && now < dir.until).cloned()
    }

    fn keep(&self, dir: DeepDir) {
        if let Ok(mut all) = self.newest_first.try_lock() {
            self.until.fetch_max(dir.until, Relaxed);
            all.retain(|other| other.ino != dir.ino);
            all.truncate(SLOTS - 1);
            all.push_front(dir);
        }
    }
}

impl Host {
    /// Call this when a walk from the root along `path` has just opened `node` as `fd`.
    #[inline]
    pub(super) fn keep_if_deep(&self, node: Inode<Node>, path: &[u8], fd: &OwnedFd) {
        if path.len() as u64 > 2 * MIN_DEPTH
            && self.cache != Cache::Never
            && node.metadata().is_dir()
        {
            let depth = path.split(|&byte| byte == b'/').count() as u64;
            let is_same = || Status::of(fd).is_ok_and(|status| self.is_same(node, &status));
            if depth > MIN_DEPTH
                && is_same()
                && let Ok(fd) = fd.try_clone()
            {
                let until = recent::now() + depth * NANOS_PER_LEVEL;
                self.deep.keep(DeepDir {
                    ino: node.metadata().ino(),
                    fd: Arc::new(fd),
                    depth,
                    until,
                });
            }
        }
    }

    /// `None` on any failure, since only a walk from the root can tell what has happened.
    #[cold]
    pub(super) fn reach_from_parent(&self, node: Inode<Node>) -> Option<(OwnedFd, Status)> {
        let ino = node.metadata().ino();
        let (parent, fd) = Inode::with_name(node, |parent, name| {
            let parent = self.deep.find(parent).or_else(|| self.climb(ino, parent))?;
            let fd = open_o_path(parent.fd.as_fd(), name).ok()?;
            Some((parent, fd))
        })?;
        let status = Status::of(&fd).ok().filter(|status| self.is_same(node, status))?;
        self.deep.keep(parent.clone());
        if status.attributes.file_type.is_dir() {
            self.deep.keep(DeepDir {
                ino,
                fd: Arc::new(fd.try_clone().ok()?),
                depth: parent.depth + 1,
                ..parent
            });
        }
        Some((fd, status))
    }

    /// The directory above `child`, if that is still `parent`.
    fn climb(&self, child: u64, parent: u64) -> Option<DeepDir> {
        let child = self.deep.find(child).filter(|child| child.depth > MIN_DEPTH)?;
        let fd = open_o_path(child.fd.as_fd(), b"..").ok()?;
        let is_parent = self.shown(&Status::of(&fd).ok()?).ino == parent;
        is_parent.then(|| DeepDir {
            ino: parent,
            fd: Arc::new(fd),
            depth: child.depth - 1,
            ..child
        })
    }
}
