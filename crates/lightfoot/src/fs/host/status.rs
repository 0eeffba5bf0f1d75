//! A host file's attributes and identity, from `statx`, or from `stat` on kernels without it.

use std::os::fd::AsFd;

use rustix::fs::{AtFlags, Stat, Statx, StatxFlags, StatxTimestamp};

use super::{from_host, sys};
use crate::types::{Attributes, Errno, FileFlags, FileType, Result, Statistics, Timestamp};

/// What tells one of the host's files from another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct FileId {
    pub(super) dev: u64,
    pub(super) ino: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Status {
    pub(super) identity: FileId,
    /// With the host's own inode number.
    pub(super) attributes: Attributes,
    /// The host's mount, or 0 if the kernel does not say.
    pub(super) mount: u64,
}

impl FileId {
    /// The inode number that tasks see. They see one device for the whole tree, so the numbers of a
    /// filesystem that is mounted inside it get different top bits.
    pub(super) fn shown_ino(self, root: FileId) -> u64 {
        self.ino ^ (self.dev ^ root.dev).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 41 << 40
    }
}

impl Status {
    pub(super) fn of(file: impl AsFd) -> Result<Status> {
        Status::at(file, b"")
    }

    /// Of `name` in `dir`, not followed; or of `dir` itself if `name` is empty.
    pub(super) fn at(dir: impl AsFd, name: &[u8]) -> Result<Status> {
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT | AtFlags::EMPTY_PATH;
        let wanted = StatxFlags::BASIC_STATS | StatxFlags::BTIME | StatxFlags::MNT_ID;
        // Not through `sys`, which would copy the large answer twice on every lookup.
        loop {
            return match &rustix::fs::statx(&dir, name, flags, wanted) {
                Ok(host) => Status::from_statx(host),
                Err(rustix::io::Errno::INTR) => continue,
                Err(rustix::io::Errno::NOSYS) => {
                    Status::from_stat(&sys(|| rustix::fs::statat(&dir, name, flags))?)
                }
                Err(errno) => Err(from_host(*errno)),
            };
        }
    }

    #[inline]
    fn from_statx(host: &Statx) -> Result<Status> {
        let time = |time: StatxTimestamp| Timestamp::new(time.tv_sec, time.tv_nsec);
        let has = |flag| StatxFlags::from_bits_retain(host.stx_mask).contains(flag);
        let attributes = Attributes {
            uid: host.stx_uid,
            gid: host.stx_gid,
            nlink: host.stx_nlink,
            size: host.stx_size,
            blocks: host.stx_blocks,
            rdev: rustix::fs::makedev(host.stx_rdev_major, host.stx_rdev_minor),
            accessed: time(host.stx_atime),
            modified: time(host.stx_mtime),
            changed: time(host.stx_ctime),
            created: has(StatxFlags::BTIME).then(|| time(host.stx_btime)),
            // `statx` numbers these flags as `chattr` does.
            flags: FileFlags::from_bits_truncate(host.stx_attributes.bits() as u32),
            block_size: host.stx_blksize,
            ..bare(host.stx_ino, host.stx_mode.into())?
        };
        let dev = rustix::fs::makedev(host.stx_dev_major, host.stx_dev_minor);
        let mount = if has(StatxFlags::MNT_ID) { host.stx_mnt_id } else { 0 };
        Ok(Status { identity: FileId { dev, ino: host.stx_ino }, attributes, mount })
    }

    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between architectures")]
    fn from_stat(host: &Stat) -> Result<Status> {
        let attributes = Attributes {
            uid: host.st_uid,
            gid: host.st_gid,
            nlink: host.st_nlink as u32,
            size: host.st_size as u64,
            blocks: host.st_blocks as u64,
            rdev: host.st_rdev as u64,
            accessed: Timestamp::new(host.st_atime as i64, host.st_atime_nsec as u32),
            modified: Timestamp::new(host.st_mtime as i64, host.st_mtime_nsec as u32),
            changed: Timestamp::new(host.st_ctime as i64, host.st_ctime_nsec as u32),
            block_size: host.st_blksize as u32,
            ..bare(host.st_ino as u64, host.st_mode)?
        };
        Ok(Status {
            identity: FileId { dev: host.st_dev as u64, ino: attributes.ino },
            attributes,
            mount: 0,
        })
    }
}

#[allow(clippy::unnecessary_cast, reason = "the fields' types differ between architectures")]
pub(super) fn statistics(file: impl AsFd) -> Result<Statistics> {
    let host = sys(|| rustix::fs::fstatfs(&file))?;
    Ok(Statistics {
        magic: u64::from(host.f_type as u32),
        block_size: if host.f_frsize == 0 { host.f_bsize as u64 } else { host.f_frsize as u64 },
        blocks: host.f_blocks as u64,
        free_blocks: host.f_bfree as u64,
        available_blocks: host.f_bavail as u64,
        inodes: host.f_files as u64,
        free_inodes: host.f_ffree as u64,
        name_max: (host.f_namelen as u64).min(Statistics::default().name_max),
        read_only: host.f_flags as u64 & rustix::fs::StatVfsMountFlags::RDONLY.bits() != 0,
    })
}

fn bare(ino: u64, mode: u32) -> Result<Attributes> {
    let file_type = FileType::from_mode(mode).ok_or(Errno::EIO)?;
    // Only another system call could tell that there is no ACL.
    Ok(Attributes {
        may_have_acl: !file_type.is_symlink(),
        ..Attributes::new(ino, file_type, mode)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fallback_for_old_kernels_agrees_with_statx() {
        let file = tempfile::tempfile().unwrap();
        file.set_len(77).unwrap();
        let new = Status::of(&file).unwrap();
        let old = Status::from_stat(&rustix::fs::fstat(&file).unwrap()).unwrap();
        assert!(old.identity == new.identity);
        assert_eq!(old.attributes, Attributes { created: None, ..new.attributes });
    }
}
