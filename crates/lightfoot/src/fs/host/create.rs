//! Making files on the host, with the owner and mode that the core has worked out.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use rustix::fs::{AtFlags, Gid, Mode, OFlags, Uid};

use super::reach::{Node, Open, ProcPath, open_o_path};
use super::status::Status;
use super::{Host, sys};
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

/// The mode to create a file with. Set-id bits are added only once the file has its owner.
fn first_mode(new: &NewNode) -> Mode {
    Mode::from_raw_mode(new.mode & 0o1777)
}

/// Gives a new file its owner and its full mode, which this process's umask may have reduced.
/// Failures are ignored: the file exists by now, and the filesystem may have no owners or modes.
fn finish(fd: &OwnedFd, new: &NewNode) -> Result<()> {
    let made = Status::of(fd)?.attributes;
    if made.file_type != new.file_type {
        // Another process has replaced it already.
        return Ok(());
    }
    let is_owned = (made.uid, made.gid) == (new.uid, new.gid)
        || chown(fd, Some(new.uid), Some(new.gid)).is_ok();
    // A guest must not make a program that runs as this process's user.
    let mode = if is_owned || new.file_type.is_dir() { new.mode } else { new.mode & 0o1777 };
    if made.mode != mode && !new.file_type.is_symlink() {
        let _ = chmod(fd, mode);
    }
    Ok(())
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
        let fd = sys(|| rustix::fs::openat(&dir, name.unwrap_or(b"."), how, first_mode(new)))?;
        finish(&fd, new)?;
        let found = self.examine(&fd, lease)?;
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
        sys(|| match new.file_type {
            FileType::Directory => rustix::fs::mkdirat(&dir, name, first_mode(new)),
            FileType::Symlink => rustix::fs::symlinkat(new.target, &dir, name),
            other => {
                let file_type = rustix::fs::FileType::from_raw_mode(other.to_mode());
                rustix::fs::mknodat(&dir, name, file_type, first_mode(new), new.rdev)
            }
        })?;
        let fd = open_o_path(&dir, name)
            .map_err(|error| if error == Errno::ENOENT { Errno::ESTALE.into() } else { error })?;
        finish(&fd, new)?;
        self.examine(&fd, lease)
    }
}
