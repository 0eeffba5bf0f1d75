//! Making files on the host, with the owner and mode that the core has worked out. The kernel passes a
//! directory's default ACL and flags on to them.

use std::cell::OnceCell;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::fs::{AtFlags, Gid, Mode, OFlags, Uid};

use super::reach::{Node, Open, ProcPath, open_o_path};
use super::status::Status;
use super::{Host, sys, xattrs};
use crate::backend::{Found, Inode, NewNode};
use crate::types::{Errno, FileType, OpenFlags, Result};

/// The open flags that are passed on to the host.
pub(super) fn host_flags(flags: OpenFlags) -> OFlags {
    let access = match (flags.reads(), flags.writes()) {
        (true, true) => OFlags::RDWR,
        (false, true) => OFlags::WRONLY,
        (_, false) => OFlags::RDONLY,
    };
    let passed = [(OpenFlags::APPEND, OFlags::APPEND), (OpenFlags::NOATIME, OFlags::NOATIME)];
    passed
        .into_iter()
        .filter(|(ours, _)| flags.contains(*ours))
        .fold(access, |all, (_, flag)| all | flag)
}

pub(super) fn chown(fd: impl AsFd, uid: Option<u32>, gid: Option<u32>) -> Result<()> {
    let (uid, gid) = (uid.map(Uid::from_raw_unchecked), gid.map(Gid::from_raw_unchecked));
    sys(|| rustix::fs::chownat(&fd, "", uid, gid, AtFlags::EMPTY_PATH))
}

pub(super) fn chmod(fd: impl AsFd, mode: u32) -> Result<()> {
    sys(|| rustix::fs::chmod(&*ProcPath::of(&fd), Mode::from_raw_mode(mode)))
}

/// A file that is about to be made in `dir`.
struct Making<'a> {
    new: &'a NewNode<'a>,
    dir: BorrowedFd<'a>,
    has_default_acl: OnceCell<bool>,
}

impl<'a> Making<'a> {
    fn new(new: &'a NewNode<'a>, dir: &'a impl AsFd) -> Making<'a> {
        Making { new, dir: dir.as_fd(), has_default_acl: OnceCell::new() }
    }

    fn inherits_acl(&self) -> bool {
        *self.has_default_acl.get_or_init(|| xattrs::has_default_acl(self.dir))
    }

    /// The mode to create it with. A default ACL takes the place of the task's umask. Set-id bits are added only
    /// once the file has its owner.
    fn first_mode(&self) -> Mode {
        let NewNode { mode, umasked, .. } = *self.new;
        let restored = if umasked != 0 && self.inherits_acl() { umasked } else { 0 };
        Mode::from_raw_mode((mode | restored) & 0o1777)
    }

    /// Gives the file its owner and its full mode, which this process's umask may have reduced, and returns its
    /// status. Failures are ignored: the file exists by now, and the filesystem may have no owners or modes.
    fn finish(&self, fd: &OwnedFd) -> Result<Status> {
        let (new, status) = (self.new, Status::of(fd)?);
        let made = &status.attributes;
        if made.file_type != new.file_type {
            // Another process has replaced it already.
            return Ok(status);
        }
        let had_owner = (made.uid, made.gid) == (new.uid, new.gid);
        let is_owned = had_owner || chown(fd, Some(new.uid), Some(new.gid)).is_ok();
        // A guest must not make a program that runs as this process's user.
        let mut mode =
            if is_owned || new.file_type.is_dir() { new.mode } else { new.mode & 0o1777 };
        if new.file_type.is_symlink() {
            mode = made.mode;
        } else if (made.mode ^ mode) & 0o777 != 0 && self.inherits_acl() {
            mode = mode & !0o777 | made.mode & 0o777;
        }
        if made.mode != mode {
            let _ = chmod(fd, mode);
        } else if had_owner || !is_owned {
            return Ok(status);
        }
        Status::of(fd)
    }
}

impl Host {
    pub(super) fn create_file(
        &self,
        dir: Inode<Node>,
        name: Option<&[u8]>,
        new: &NewNode,
        flags: OpenFlags,
    ) -> Result<(Found<Node>, Arc<Open>)> {
        let (lease, dir) = (self.lease(), self.reach_directory(dir)?);
        let how = match name {
            // With EXCL nothing that exists is opened, and no symlink is followed.
            Some(_) => OFlags::CREATE | OFlags::EXCL,
            None => OFlags::TMPFILE,
        };
        let how = how | host_flags(flags) | OFlags::CLOEXEC;
        let making = Making::new(new, &dir);
        let fd = sys(|| rustix::fs::openat(&dir, name.unwrap_or(b"."), how, making.first_mode()))?;
        let found = self.found(&making.finish(&fd)?, lease);
        let open = found.node.add_open(fd, flags.writes());
        Ok((found, open))
    }

    pub(super) fn make_other(
        &self,
        dir: Inode<Node>,
        name: &[u8],
        new: &NewNode,
    ) -> Result<Found<Node>> {
        let (lease, dir) = (self.lease(), self.reach_directory(dir)?);
        let making = Making::new(new, &dir);
        sys(|| match new.file_type {
            FileType::Directory => rustix::fs::mkdirat(&dir, name, making.first_mode()),
            FileType::Symlink => rustix::fs::symlinkat(new.target, &dir, name),
            other => {
                let file_type = rustix::fs::FileType::from_raw_mode(other.to_mode());
                rustix::fs::mknodat(&dir, name, file_type, making.first_mode(), new.rdev)
            }
        })?;
        let fd = open_o_path(&dir, name)
            .map_err(|error| if error == Errno::ENOENT { Errno::ESTALE.into() } else { error })?;
        Ok(self.found_with_link(&fd, &making.finish(&fd)?, lease))
    }
}
