//! The `Host`'s implementation of `Backend`. Each method gets a descriptor for its node from
//! `reach`, and makes the corresponding system call.

use std::io::IoSlice;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::fs::{
    AtFlags, CWD, FallocateFlags, OFlags, RenameFlags, SeekFrom, Timespec, Timestamps, UTIME_NOW,
    UTIME_OMIT, XattrFlags,
};
use rustix::io::ReadWriteFlags;

use super::create::{chmod, chown};
use super::flags::clearing_set_id;
use super::reach::{Node, NodeFd, Open, ProcPath, reopen};
use super::status::{Status, statistics};
use super::{Host, as_owner, flags, sys, xattrs};
use crate::backend::{
    Attributes, Backend, Call, Changes, Found, Inode, Lease, Listing, LockRequest, Lookup, NewNode,
    Rename, Traits,
};
use crate::types::{
    AclKind, Allocate, Errno, HeldLock, Metadata, OpenFlags, RenameMode, Result, SetTime,
    Statistics, Unmount, Whence, XattrMode,
};

pub(super) fn timespec(time: SetTime) -> Timespec {
    match time {
        SetTime::Keep => Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
        SetTime::Now => Timespec { tv_sec: 0, tv_nsec: UTIME_NOW },
        SetTime::To(time) => Timespec { tv_sec: time.seconds(), tv_nsec: time.nanoseconds() as _ },
    }
}

/// For a kernel or a file that lacks `RWF_APPEND`, as under gVisor. The core lets no other write use `fd` meanwhile.
fn append_by_flag(fd: &OwnedFd, data: &[u8]) -> Result<usize> {
    let flags = sys(|| rustix::fs::fcntl_getfl(fd))?;
    sys(|| rustix::fs::fcntl_setfl(fd, flags | OFlags::APPEND))?;
    let written = sys(|| rustix::io::write(fd, data));
    sys(|| rustix::fs::fcntl_setfl(fd, flags)).and(written)
}

impl Backend for Host {
    type Node = Node;
    type File = Arc<Open>;

    fn traits(&self) -> Traits {
        self.traits.clone()
    }

    fn root(&self) -> Found<Node> {
        // The attributes date from when the directory was opened, which may be long ago.
        self.found(&self.root_status, Lease::NEVER)
    }

    fn lookup(&self, call: &Call, dir: Inode<Node>, name: &[u8]) -> Result<Lookup<Node>> {
        if (self.is_ignored)(name) {
            return Ok(Lookup::Absent(Lease::FOREVER));
        }
        self.look_up(call, dir, name)
    }

    fn attributes(&self, call: &Call, node: Inode<Node>) -> Result<(Attributes, Lease)> {
        let mut offer = self.offer(node);
        let (reached, mut status) = self.reach(call, node)?;
        if self.start_watching(node, &reached, &mut offer) {
            status = Status::of(&reached)?;
        }
        Ok((
            self.shown_to(call, &reached, &status),
            offer.lease(&status, !matches!(reached, NodeFd::Open(_))),
        ))
    }

    fn read_dir(
        &self,
        _: &Call,
        dir: Inode<Node>,
        open: &Arc<Open>,
        cookie: u64,
        listing: &mut Listing<Node>,
    ) -> Result<()> {
        open.with_position(|fd| self.list(&dir, fd, cookie, listing))
    }

    fn open(&self, call: &Call, node: Inode<Node>, flags: OpenFlags) -> Result<Arc<Open>> {
        self.open_node(call, node, flags)
    }

    fn read(
        &self,
        _: &Call,
        _: Inode<Node>,
        open: &Arc<Open>,
        buffer: &mut [u8],
        offset: u64,
    ) -> Result<usize> {
        sys(|| rustix::io::pread(&open.fd, &mut *buffer, offset))
    }

    fn seek(
        &self,
        _: &Call,
        _: Inode<Node>,
        open: &Arc<Open>,
        offset: u64,
        whence: Whence,
    ) -> Result<u64> {
        let to =
            if whence == Whence::Hole { SeekFrom::Hole(offset) } else { SeekFrom::Data(offset) };
        open.with_position(|fd| sys(|| rustix::fs::seek(fd, to)))
    }

    fn write(
        &self,
        call: &Call,
        node: Inode<Node>,
        open: &Arc<Open>,
        data: &[u8],
        offset: u64,
    ) -> Result<usize> {
        clearing_set_id(call, node, || sys(|| rustix::io::pwrite(&open.fd, data, offset)))
    }

    fn append(
        &self,
        call: &Call,
        node: Inode<Node>,
        open: &Arc<Open>,
        data: &[u8],
    ) -> Result<(u64, usize)> {
        let append = |fd: &OwnedFd| {
            // An offset of -1 uses and updates the file position, which then tells where the data went.
            let (parts, flags) = ([IoSlice::new(data)], ReadWriteFlags::APPEND);

            let count = match sys(|| rustix::io::pwritev2(fd, &parts, u64::MAX, flags)) {
                Err(error) if error == Errno::EOPNOTSUPP || error == Errno::ENOSYS => {
                    append_by_flag(fd, data)?
                }

                count => count?,
            };
            Ok((sys(|| rustix::fs::tell(fd))?.saturating_sub(count as u64), count))
        };
        clearing_set_id(call, node, || open.with_position(append))
    }

    fn stop_appending(&self, _: &Call, _: Inode<Node>, open: &Arc<Open>) -> Result<()> {
        let flags = sys(|| rustix::fs::fcntl_getfl(&open.fd))?;
        sys(|| rustix::fs::fcntl_setfl(&open.fd, flags - OFlags::APPEND))
    }

    fn lock(
        &self,
        _: &Call,
        _: Inode<Node>,
        open: &Arc<Open>,
        request: &LockRequest,
    ) -> Result<Option<HeldLock>> {
        self.holders.serve(open, request)
    }

    fn allocate(
        &self,
        call: &Call,
        node: Inode<Node>,
        open: &Arc<Open>,
        mode: Allocate,
        range: Range<u64>,
    ) -> Result<()> {
        let flags = match mode {
            Allocate::Extend => FallocateFlags::empty(),
            Allocate::KeepSize => FallocateFlags::KEEP_SIZE,
            Allocate::PunchHole => FallocateFlags::KEEP_SIZE | FallocateFlags::PUNCH_HOLE,
        };
        let len = range.end - range.start;
        clearing_set_id(call, node, || {
            sys(|| rustix::fs::fallocate(&open.fd, flags, range.start, len))
        })
    }

    fn sync(&self, _: &Call, _: Inode<Node>, open: &Arc<Open>, data_only: bool) -> Result<()> {
        sys(
            || {
                if data_only {
                    rustix::fs::fdatasync(&open.fd)
                } else {
                    rustix::fs::fsync(&open.fd)
                }
            },
        )
    }

    fn sync_filesystem(&self, _: &Call, node: Inode<Node>) -> Result<()> {
        match node.any_open() {
            Some(open) => sys(|| rustix::fs::syncfs(&open.fd)),
            // A FIFO or a device is never opened on the host.
            None => {
                let root = as_owner::retry(|| reopen(&self.root, OFlags::RDONLY))?;
                sys(|| rustix::fs::syncfs(&root))
            }
        }
    }

    fn set_attributes(&self, call: &Call, node: Inode<Node>, changes: &Changes) -> Result<()> {
        let (reached, _) = self.reach(call, node)?;
        if let Some(new) = changes.flags {
            return flags::set(&reached, new);
        } else if let Some(size) = changes.size {
            match &reached {
                NodeFd::Open(open) if open.is_writable => {
                    sys(|| rustix::fs::ftruncate(&open.fd, size))?
                }
                _ => reopen(&reached, OFlags::WRONLY)
                    .and_then(|fd| sys(|| rustix::fs::ftruncate(&fd, size)))?,
            }
            // Truncating has set the times. It has also cleared the set-id bits, unless this
            // process is privileged, and then it has the right to clear them here.
            let _ = changes.mode.map(|mode| chmod(&reached, mode));
            return Ok(());
        }
        // Such a file gets a new mode only from `chown(-1, -1)`, which clears its set-id bits. `chmod` is EPERM.
        if changes.mode.is_some() && node.metadata().packed.is_fixed() {
            return clearing_set_id(call, node, || chown(&reached, None, None));
        }
        let sets_times = (changes.accessed, changes.modified) != (SetTime::Keep, SetTime::Keep);
        // A change that sets nothing is `chown(-1, -1)`, which still updates the change time.
        if changes.uid.is_some() || changes.gid.is_some() || changes.mode.is_none() && !sets_times {
            chown(&reached, changes.uid, changes.gid)?;
        }
        changes.mode.map(|mode| chmod(&reached, mode)).transpose()?;
        if sets_times {
            let times = Timestamps {
                last_access: timespec(changes.accessed),
                last_modification: timespec(changes.modified),
            };
            sys(|| rustix::fs::utimensat(CWD, &*ProcPath::of(&reached), &times, AtFlags::empty()))?;
        }
        Ok(())
    }

    fn create(
        &self,
        _: &Call,
        dir: Inode<Node>,
        name: Option<&[u8]>,
        new: &NewNode,
        flags: OpenFlags,
    ) -> Result<(Found<Node>, Arc<Open>)> {
        self.create_file(dir, name, new, flags)
    }

    fn make(&self, _: &Call, dir: Inode<Node>, name: &[u8], new: &NewNode) -> Result<Found<Node>> {
        self.make_other(dir, name, new)
    }

    fn link(&self, call: &Call, dir: Inode<Node>, name: &[u8], node: Inode<Node>) -> Result<()> {
        let dir = self.reach_directory(dir)?;
        let (reached, _) = self.reach(call, node)?;
        // `SYMLINK_FOLLOW` follows only the link in /proc, which ends at the node even if that is a
        // symlink.
        let path = ProcPath::of(&reached);
        sys(|| rustix::fs::linkat(CWD, &*path, &dir, name, AtFlags::SYMLINK_FOLLOW))
    }

    fn remove(&self, _: &Call, dir: Inode<Node>, name: &[u8], node: Inode<Node>) -> Result<()> {
        let flags = if node.metadata().file_type().is_dir() {
            AtFlags::REMOVEDIR
        } else {
            AtFlags::empty()
        };
        let dir = self.reach_directory(dir)?;
        sys(|| rustix::fs::unlinkat(&dir, name, flags))
    }

    fn rename(&self, _: &Call, rename: &Rename<Node>) -> Result<()> {
        let (from, to) =
            (self.reach_directory(rename.from_dir)?, self.reach_directory(rename.to_dir)?);
        let flags = match rename.mode {
            RenameMode::Replace => None,
            RenameMode::NoReplace => Some(RenameFlags::NOREPLACE),
            RenameMode::Exchange => Some(RenameFlags::EXCHANGE),
        };
        let (old, new) = (rename.from_name, rename.to_name);
        sys(|| match flags {
            None => rustix::fs::renameat(&from, old, &to, new),
            Some(flags) => rustix::fs::renameat_with(&from, old, &to, new, flags),
        })?;
        let mut moved = [rename.node].into_iter().chain(rename.replaced);
        if let Some(watcher) = &self.watcher
            && moved.any(|node| node.metadata().is_dir())
        {
            watcher.note_move([&rename.from_dir, &rename.to_dir]);
        }
        Ok(())
    }

    fn get_xattr(&self, call: &Call, node: Inode<Node>, name: &[u8]) -> Result<Vec<u8>> {
        let (reached, _) = self.reach(call, node)?;
        match AclKind::from_xattr_name(name) {
            Some(_) => xattrs::get(&reached, name).map(xattrs::with_valid_ids),
            None => self.retry_as_owner(|| xattrs::get(&reached, name)),
        }
    }

    fn list_xattrs(&self, call: &Call, node: Inode<Node>) -> Result<Vec<Vec<u8>>> {
        xattrs::list(self.reach(call, node)?.0)
    }

    fn set_xattr(
        &self,
        call: &Call,
        node: Inode<Node>,
        name: &[u8],
        value: &[u8],
        mode: XattrMode,
    ) -> Result<()> {
        let flags = match mode {
            XattrMode::Set => XattrFlags::empty(),
            XattrMode::Create => XattrFlags::CREATE,
            XattrMode::Replace => XattrFlags::REPLACE,
        };
        xattrs::set(self.reach(call, node)?.0, name, Some(value), flags)
    }

    fn remove_xattr(&self, call: &Call, node: Inode<Node>, name: &[u8]) -> Result<()> {
        xattrs::set(self.reach(call, node)?.0, name, None, XattrFlags::empty())
    }

    fn statistics(&self, call: &Call, node: Inode<Node>) -> Result<Statistics> {
        statistics(self.reach(call, node)?.0)
    }

    fn release(&self, node: Node, _: &Metadata) {
        self.watcher.as_ref().inspect(|watcher| watcher.release(&node));
    }

    fn shutdown(&self, _: Unmount) -> Result<()> {
        self.holders.clear();
        // Stop the thread now: a `Filesystem` can keep this `Host` alive long after the unmount.
        self.watcher.as_ref().inspect(|watcher| watcher.stop());
        Ok(())
    }
}
