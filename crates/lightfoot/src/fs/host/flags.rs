//! The flags that `chattr` sets on a host file. `statx` reports those that tasks see, but only an ioctl on an
//! open file sets them, or reads the others.

use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{IFlags, OFlags};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};

use super::reach::{Node, reopen};
use super::status::Status;
use super::{as_owner, sys};
use crate::backend::{Call, Inode};
use crate::fs::disk::PROTECTING;
use crate::types::{Errno, FileFlags, FileType, Metadata, Result};

/// The flags that tasks see.
const SERVED: u32 = FileFlags::from_bits_truncate(u32::MAX).bits();
/// The others that `chattr` sets: `sucSAmjtDTxCPF`.
pub(super) const UNSERVED: u32 = 0x6283_c48f;
/// The inode number of `/proc/self/ns/user` outside any container.
const FIRST_USER_NAMESPACE: u64 = 0xefff_fffd;

/// Opens the file, and reads its flags. ENOTTY if it can have none.
pub(super) fn read(fd: impl AsFd) -> Result<(OwnedFd, u32)> {
    if !matches!(Status::of(&fd)?.attributes.file_type, FileType::File | FileType::Directory) {
        return Err(Errno::ENOTTY.into());
    }
    let file = as_owner::retry(|| reopen(&fd, OFlags::RDONLY | OFlags::NONBLOCK))?;
    let flags = rustix::fs::ioctl_getflags(&file).map_err(|_| Errno::ENOTTY)?;
    Ok((file, flags.bits()))
}

pub(super) fn set(fd: impl AsFd, new: FileFlags) -> Result<()> {
    let (file, old) = read(fd)?;
    write(&file, old & !SERVED | new.bits())
}

pub(super) fn set_unserved(fd: impl AsFd, new: u32) -> Result<()> {
    let (file, old) = read(fd)?;
    if (old ^ new) & UNSERVED == 0 {
        Ok(())
    } else {
        write(&file, old & !UNSERVED | new & UNSERVED)
    }
}

fn write(file: &OwnedFd, flags: u32) -> Result<()> {
    sys(|| rustix::fs::ioctl_setflags(file, IFlags::from_bits_retain(flags)))
}

/// Whether this thread may make files immutable or append-only. Root in a container may not.
pub(super) fn may_protect() -> bool {
    let namespace = rustix::fs::stat("/proc/thread-self/ns/user");
    capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::LINUX_IMMUTABLE))
        && namespace.ok().is_none_or(|namespace| namespace.st_ino == FIRST_USER_NAMESPACE)
}

/// Runs `write`, which changes the data of `node`. The core clears the set-id bits beforehand, but nobody may `chmod`
/// a file that is append-only or immutable. The kernel then has to clear them, which it does only for a writer that
/// lacks `CAP_FSETID`. So this thread does without that meanwhile.
#[inline]
pub(super) fn clearing_set_id<T>(
    call: &Call,
    node: Inode<Node>,
    write: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let is_stuck =
        |file: Metadata| file.mode() & 0o6000 != 0 && file.flags().intersects(PROTECTING);
    if call.credentials().is_privileged() || !is_stuck(node.metadata()) {
        return write();
    }
    let all = sys(|| capabilities(None))?;
    let fewer = CapabilitySets { effective: all.effective - CapabilitySet::FSETID, ..all };
    sys(|| set_capabilities(None, fewer))?;
    let written = write();
    sys(|| set_capabilities(None, all)).and(written)
}
