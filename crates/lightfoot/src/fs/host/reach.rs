//! The `Host`'s nodes, and how to get a descriptor for one without ever leaving the root.

use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};

use once_cell::race::OnceBox;
use rustix::fs::{Mode, OFlags, ResolveFlags};
use smallvec::SmallVec;

use super::status::{FileId, Status};
use super::watch::NodeWatch;
use super::{Host, sys, xattrs};
use crate::backend::{Acls, Call, Found, Inode, Lease, Link};
use crate::sync::{Creator, Inheritance, LongMutex};
use crate::types::{Attributes, CoarseClock, Errno, PATH_MAX, Result};

/// These flags open any file without side effects: no FIFO blocks, no device driver runs, and no
/// symlink is followed.
const O_PATH_FLAGS: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

pub struct Node {
    pub(super) identity: FileId,
    /// The birth time in nanoseconds, or 0. It tells this file from a later one with the same inode
    /// number.
    pub(super) birth: u64,
    /// The host's mount that it was first found on.
    pub(super) mount: u32,
    pub(super) watch: NodeWatch,
    /// Its open files, through which it can be reached when it has lost its name.
    open: OnceBox<LongMutex<SmallVec<[Weak<Open>; 2]>>>,
}

/// An open file of the host.
pub struct Open {
    pub(super) fd: OwnedFd,
    pub(super) is_writable: bool,
    /// Guards the descriptor's position, for the calls that use it.
    position: LongMutex<()>,
    pub(super) creator: Creator,
    /// Whether the descriptor itself has been lent to a holder of a `flock`, and to one of ranges.
    pub(super) is_lent: [AtomicBool; 2],
}

impl Open {
    /// Calls `work` with a descriptor for the file whose position nobody else uses meanwhile.
    pub(super) fn with_position<T>(&self, work: impl FnOnce(&OwnedFd) -> Result<T>) -> Result<T> {
        if self.creator.refusal().is_some() {
            // The child of a fork shares the position with its parent, but not the lock.
            let flags = sys(|| rustix::fs::fcntl_getfl(&self.fd))?;
            return work(&reopen(&self.fd, flags & (OFlags::RWMODE | OFlags::APPEND))?);
        }
        let _position = self.position.lock();
        work(&self.fd)
    }
}

impl Node {
    pub(super) fn add_open(&self, fd: OwnedFd, is_writable: bool) -> Arc<Open> {
        let creator = Creator::here(Inheritance::Never);
        let (position, is_lent) = Default::default();
        let open = Arc::new(Open { fd, is_writable, position, creator, is_lent });
        let mut all = self.open.get_or_init(Box::default).lock();
        if all.len() == all.capacity() {
            all.retain(|open| open.strong_count() > 0);
        }
        all.push(Arc::downgrade(&open));
        open
    }

    /// One of its open files: a writable one, if there is any.
    pub(super) fn any_open(&self) -> Option<Arc<Open>> {
        self.open.get()?.lock().iter().filter_map(Weak::upgrade).max_by_key(|open| open.is_writable)
    }
}

/// A descriptor for a node.
pub(super) enum NodeFd<'a> {
    Root(&'a OwnedFd),
    OPath(OwnedFd),
    Open(Arc<Open>),
}

impl AsFd for NodeFd<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            NodeFd::Root(fd) => fd.as_fd(),
            NodeFd::OPath(fd) => fd.as_fd(),
            NodeFd::Open(open) => open.fd.as_fd(),
        }
    }
}

/// The `/proc` path of a descriptor, for system calls that do not accept an `O_PATH` descriptor.
pub(super) struct ProcPath(SmallVec<[u8; 32]>);

impl ProcPath {
    pub(super) fn of(fd: impl AsFd) -> ProcPath {
        // Not `self`: this thread may have a descriptor table of its own.
        let mut path = SmallVec::from_slice(b"/proc/thread-self/fd/");
        path.extend_from_slice(itoa::Buffer::new().format(fd.as_fd().as_raw_fd()).as_bytes());
        ProcPath(path)
    }
}

impl Deref for ProcPath {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

pub(super) fn is_reopenable(fd: &OwnedFd, status: &Status) -> bool {
    let again = rustix::fs::open(&*ProcPath::of(fd), OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    again.is_ok_and(|again| Status::of(again).is_ok_and(|again| again.identity == status.identity))
}

/// Opens for I/O what `fd` leads to, which is known to be a regular file or a directory.
pub(super) fn reopen(fd: impl AsFd, flags: OFlags) -> Result<OwnedFd> {
    sys(|| rustix::fs::open(&*ProcPath::of(&fd), flags | OFlags::CLOEXEC, Mode::empty()))
}

pub(super) fn open_o_path(dir: impl AsFd, name: &[u8]) -> Result<OwnedFd> {
    sys(|| rustix::fs::openat(&dir, name, O_PATH_FLAGS, Mode::empty()))
}

/// Opens `path`, which has no `.` or `..`, following no symlink.
fn open_beneath(root: BorrowedFd, path: &[u8]) -> Result<OwnedFd> {
    if path.len() < PATH_MAX {
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        match sys(|| rustix::fs::openat2(root, path, O_PATH_FLAGS, Mode::empty(), resolve)) {
            // The kernel is older than 5.6, or a sandbox filters the call.
            Err(error) if error == Errno::ENOSYS || error == Errno::EPERM => {}
            result => return result,
        }
    }
    let mut names = path.split(|&byte| byte == b'/');
    let first = open_o_path(root, names.next().unwrap_or_default())?;
    names.try_fold(first, open_o_path)
}

impl Host {
    /// Reaches `node` by its path. ESTALE unless it is still there.
    pub(super) fn reach_by_path(&self, node: Inode<Node>) -> Result<(NodeFd<'_>, Status)> {
        if self.deep.are_any()
            && let Some((fd, status)) = self.reach_from_parent(node)
        {
            return Ok((NodeFd::OPath(fd), status));
        }
        let opened = node.with_path(|path| match path {
            [] => Ok(NodeFd::Root(&self.root)),
            _ => self
                .retry_as_owner(|| open_beneath(self.root.as_fd(), path))
                .inspect(|fd| self.keep_if_deep(node, path, fd))
                .map(NodeFd::OPath),
        });
        let reached = opened.map_err(|error| match error.errno() {
            Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP | Errno::EXDEV => Errno::ESTALE.into(),
            _ => error,
        })?;
        let status = Status::of(&reached)?;
        if !self.is_same(node, &status) {
            return Err(Errno::ESTALE.into());
        }
        Ok((reached, status))
    }

    pub(super) fn is_same(&self, node: Inode<Node>, status: &Status) -> bool {
        // An inode number can be given to a new file of another type.
        (status.identity, self.birth(status)) == (node.identity, node.birth)
            && status.attributes.file_type == node.metadata().file_type()
    }

    pub(super) fn reach_directory(&self, dir: Inode<Node>) -> Result<NodeFd<'_>> {
        if dir.identity == self.root_status.identity {
            return Ok(NodeFd::Root(&self.root));
        }
        Ok(self.reach_by_path(dir)?.0)
    }

    /// A descriptor for `node`. A call on an open file or a handle uses one of the node's open
    /// files if there is one, and so works after the node has lost its name. Other calls go by its
    /// path.
    pub(super) fn reach(&self, call: &Call, node: Inode<Node>) -> Result<(NodeFd<'_>, Status)> {
        match (!call.is_by_name()).then(|| node.any_open()).flatten() {
            Some(open) => Status::of(&open.fd).map(|status| (NodeFd::Open(open), status)),
            None => self.reach_by_path(node),
        }
    }

    fn birth(&self, status: &Status) -> u64 {
        let born = status.attributes.created.filter(|_| self.trusts_birth_times);
        born.map_or(0, |born| born.to_nanos() as u64)
    }

    pub(super) fn shown(&self, status: &Status) -> Attributes {
        Attributes {
            ino: status.identity.shown_ino(self.root_status.identity),
            ..status.attributes
        }
    }

    /// As [`Host::shown`], for the file of `fd`. The core forgets the ACL of a directory that has just changed, so
    /// a caller who needs it would ask again after every create. It is cheaper to look while `fd` is at hand.
    pub(super) fn shown_to(&self, call: &Call, fd: impl AsFd, status: &Status) -> Attributes {
        let shown = self.shown(status);
        let is_needed = shown.file_type.is_dir()
            && !call.credentials().acts_as_owner(shown.uid)
            && CoarseClock::seconds().saturating_sub(shown.changed.seconds())
                < Acls::SETTLED_SECONDS;
        Attributes {
            may_have_acl: shown.may_have_acl && !(is_needed && xattrs::has_no_acls(fd.as_fd())),
            ..shown
        }
    }

    #[inline]
    pub(super) fn found(&self, status: &Status, lease: Lease) -> Found<Node> {
        let (birth, (watch, open)) = (self.birth(status), Default::default());
        let node =
            Node { identity: status.identity, birth, mount: status.mount as u32, watch, open };
        // A directory that the host shows at two mount points is two directories here, as each
        // directory has one entry.
        let mount = if status.attributes.file_type.is_dir() { status.mount } else { 0 };
        let generation = node.birth ^ mount.rotate_right(24);
        Found::new(node, self.shown(status), lease).generation(generation)
    }

    /// What `fd`, from [`open_o_path`], leads to.
    pub(super) fn examine(&self, fd: &OwnedFd, lease: Lease) -> Result<Found<Node>> {
        Ok(self.found_with_link(fd, &Status::of(fd)?, lease))
    }

    pub(super) fn found_with_link(
        &self,
        fd: &OwnedFd,
        status: &Status,
        lease: Lease,
    ) -> Found<Node> {
        let found = self.found(status, lease);
        if !status.attributes.file_type.is_symlink() {
            return found;
        }
        // Some symlinks in the host's /proc allow `stat` but not `readlink`.
        match sys(|| rustix::fs::readlinkat(fd, "", Vec::new())) {
            Ok(text) => found.link(Link::Text(text.into_bytes())),
            Err(_) => found,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_too_long_for_one_call_is_opened_name_by_name_and_follows_no_link() {
        let scratch = tempfile::tempdir().unwrap();
        let root = rustix::fs::open(scratch.path(), OFlags::PATH, Mode::empty()).unwrap();
        let name = [b'd'; 250];
        let mut dir = root.try_clone().unwrap();
        for _ in 0..17 {
            rustix::fs::mkdirat(&dir, &name[..], Mode::RWXU).unwrap();
            dir = open_o_path(&dir, &name).unwrap();
        }
        rustix::fs::symlinkat("/", &dir, "out").unwrap();
        let path = [&name[..]; 17].join(&b'/');

        let deepest = open_beneath(root.as_fd(), &path).unwrap();
        assert!(Status::of(deepest).unwrap().identity == Status::of(dir).unwrap().identity);
        let escape = open_beneath(root.as_fd(), &[&path[..], b"/out/usr"].concat());
        assert_eq!(escape.unwrap_err(), Errno::ENOTDIR);
    }
}
