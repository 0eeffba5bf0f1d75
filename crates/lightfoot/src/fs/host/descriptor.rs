//! `DiskFile` for a real file or directory: plain system calls, with no cache in between.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{
    Access, AtFlags, CWD, Mode, OFlags, RenameFlags, SeekFrom, Timestamps, XattrFlags,
};

use super::backend::timespec;
use super::create::{chmod, chown};
use super::reach::{ProcPath, open_o_path, reopen};
use super::status::{self, FileId, Status};
use super::{as_owner, flags, sys, xattrs};
use crate::fs::disk::{self, DiskFile, Fd, same_kind};
use crate::types::{
    Attributes, Errno, FileFlags, FileType, RenameMode, Result, SetTime, Statistics, Whence,
    os_string,
};

pub(crate) struct Descriptor {
    fd: OwnedFd,
    /// The descriptor is open for I/O and not `O_PATH`, so calls need not go through `/proc`.
    is_open: bool,
    /// Inode numbers are shown as a `Host` on this directory shows them.
    root: FileId,
}

impl Descriptor {
    pub(crate) fn root(dir: &Path) -> Result<Fd> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Descriptor::of(sys(|| rustix::fs::open(dir, flags, Mode::empty()))?)
    }

    /// Holds the directory of `fd`.
    pub(crate) fn of(fd: OwnedFd) -> Result<Fd> {
        Ok(Box::new(Descriptor { root: Status::of(&fd)?.identity, fd, is_open: false }))
    }

    fn child(&self, fd: OwnedFd, is_open: bool) -> Fd {
        Box::new(Descriptor { fd, is_open, root: self.root })
    }

    fn shown(&self, status: Status) -> disk::Status {
        let Status { identity, attributes, mount } = status;
        let attributes = Attributes { ino: identity.shown_ino(self.root), ..attributes };
        disk::Status { attributes, mount: (identity.dev, mount) }
    }

    fn open_dir(&self) -> Result<OwnedFd> {
        as_owner::retry(|| reopen(&self.fd, OFlags::RDONLY | OFlags::DIRECTORY))
    }
}

/// A phrase for error messages that says where the filesystem holding `path` is mounted.
pub(crate) fn disk_of(path: &Path) -> String {
    let mut found = path.ancestors().filter_map(|dir| Some((dir, dir.metadata().ok()?.dev())));
    let first = found.next().unwrap_or((path, 0));
    let top = found.take_while(|above| above.1 == first.1).last().unwrap_or(first);
    format!("on the disk mounted at {:?}", top.0)
}

impl DiskFile for Descriptor {
    fn status(&self) -> Result<disk::Status> {
        Ok(self.shown(Status::of(&self.fd)?))
    }

    fn status_of(&self, name: &[u8]) -> Result<Option<disk::Status>> {
        let found = match Status::at(&self.fd, name) {
            Err(error) if error == Errno::EACCES => self.reach(name).and_then(|file| file.status()),
            found => found.map(|found| self.shown(found)),
        };
        found.map(Some).or_else(|error| if error == Errno::ENOENT { Ok(None) } else { Err(error) })
    }

    fn reach(&self, name: &[u8]) -> Result<Fd> {
        Ok(self.child(as_owner::retry(|| open_o_path(&self.fd, name))?, false))
    }

    fn open(&self, name: &[u8]) -> Result<Fd> {
        // If a FIFO or a terminal has taken the name, do not block on it or make it the controlling
        // one.
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let open = || sys(|| rustix::fs::openat(&self.fd, name, flags, Mode::empty()));
        Ok(self.child(as_owner::retry(open)?, true))
    }

    fn create(&self, name: &[u8]) -> Result<Fd> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mode = Mode::RUSR | Mode::WUSR;
        Ok(self.child(sys(|| rustix::fs::openat(&self.fd, name, flags, mode))?, true))
    }

    fn make(&self, name: &[u8], file_type: FileType, rdev: u64, target: &[u8]) -> Result<()> {
        sys(|| match file_type {
            FileType::Directory => rustix::fs::mkdirat(&self.fd, name, Mode::RWXU),
            FileType::Symlink => rustix::fs::symlinkat(target, &self.fd, name),
            other => {
                let file_type = rustix::fs::FileType::from_raw_mode(other.to_mode());
                rustix::fs::mknodat(&self.fd, name, file_type, Mode::RUSR | Mode::WUSR, rdev)
            }
        })
    }

    fn link(&self, name: &[u8], to: &dyn DiskFile, to_name: &[u8]) -> Result<()> {
        let to = same_kind::<Descriptor>(to)?;
        sys(|| rustix::fs::linkat(&self.fd, name, &to.fd, to_name, AtFlags::empty()))
    }

    fn rename(
        &self,
        name: &[u8],
        to: &dyn DiskFile,
        to_name: &[u8],
        how: RenameMode,
    ) -> Result<()> {
        let (from, to) = (&self.fd, &same_kind::<Descriptor>(to)?.fd);
        let flags = match how {
            RenameMode::Replace => return sys(|| rustix::fs::renameat(from, name, to, to_name)),
            RenameMode::NoReplace => RenameFlags::NOREPLACE,
            RenameMode::Exchange => RenameFlags::EXCHANGE,
        };
        sys(|| rustix::fs::renameat_with(from, name, to, to_name, flags))
    }

    fn remove_file(&self, name: &[u8]) -> Result<()> {
        sys(|| rustix::fs::unlinkat(&self.fd, name, AtFlags::empty()))
    }

    fn remove_dir(&self, name: &[u8]) -> Result<()> {
        sys(|| rustix::fs::unlinkat(&self.fd, name, AtFlags::REMOVEDIR))
    }

    fn names(&self) -> Result<Vec<(Vec<u8>, FileType)>> {
        let mut names = Vec::new();
        for entry in rustix::fs::Dir::new(self.open_dir()?).map_err(super::from_host)? {
            let entry = entry.map_err(super::from_host)?;
            let name = entry.file_name().to_bytes();
            let file_type = match FileType::from_mode(entry.file_type().as_raw_mode()) {
                _ if matches!(name, b"." | b"..") => None,
                None => self.status_of(name)?.map(|found| found.attributes.file_type),
                known => known,
            };
            names.extend(file_type.map(|file_type| (name.to_vec(), file_type)));
        }
        Ok(names)
    }

    fn link_target(&self) -> Result<Vec<u8>> {
        Ok(sys(|| rustix::fs::readlinkat(&self.fd, "", Vec::new()))?.into_bytes())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        sys(|| rustix::io::pread(&self.fd, &mut *buffer, offset))
    }

    fn write_at(&self, data: &[u8], offset: u64) -> Result<usize> {
        sys(|| rustix::io::pwrite(&self.fd, data, offset))
    }

    fn seek(&self, offset: u64, whence: Whence) -> Result<u64> {
        let to =
            if whence == Whence::Hole { SeekFrom::Hole(offset) } else { SeekFrom::Data(offset) };
        sys(|| rustix::fs::seek(&self.fd, to))
    }

    fn set_len(&self, len: u64) -> Result<()> {
        sys(|| rustix::fs::ftruncate(&self.fd, len))
    }

    fn sync(&self) -> Result<()> {
        let reopened = (!self.is_open).then(|| reopen(&self.fd, OFlags::RDONLY)).transpose()?;
        sys(|| rustix::fs::fsync(reopened.as_ref().unwrap_or(&self.fd)))
    }

    fn syncs_filesystem(&self) -> bool {
        true
    }

    fn sync_filesystem(&self) -> Result<()> {
        let dir = self.open_dir()?;
        sys(|| rustix::fs::syncfs(&dir))
    }

    fn chown(&self, uid: Option<u32>, gid: Option<u32>) -> Result<()> {
        chown(&self.fd, uid, gid)
    }

    fn chmod(&self, mode: u32) -> Result<()> {
        match self.is_open {
            true => sys(|| rustix::fs::fchmod(&self.fd, Mode::from_raw_mode(mode))),
            false => chmod(&self.fd, mode),
        }
    }

    fn set_times(&self, accessed: SetTime, modified: SetTime) -> Result<()> {
        let times =
            Timestamps { last_access: timespec(accessed), last_modification: timespec(modified) };
        sys(|| match self.is_open {
            true => rustix::fs::futimens(&self.fd, &times),
            false => rustix::fs::utimensat(CWD, &*ProcPath::of(&self.fd), &times, AtFlags::empty()),
        })
    }

    fn xattr_names(&self) -> Result<Vec<Vec<u8>>> {
        xattrs::list(&self.fd)
    }

    fn xattr(&self, name: &[u8]) -> Result<Vec<u8>> {
        as_owner::retry(|| xattrs::get(&self.fd, name))
    }

    fn set_xattr(&self, name: &[u8], value: Option<&[u8]>) -> Result<()> {
        xattrs::set(&self.fd, name, value, XattrFlags::empty())
    }

    fn set_flags(&self, new: FileFlags) -> Result<()> {
        flags::set(&self.fd, new)
    }

    fn has_flags(&self) -> bool {
        !flags::read(&self.fd).is_err_and(|error| error == Errno::ENOTTY)
    }

    fn may_protect(&self) -> bool {
        flags::may_protect()
    }

    fn check_writable(&self) -> Result<()> {
        let wanted = Access::WRITE_OK | Access::EXEC_OK;
        sys(|| rustix::fs::accessat(CWD, &*ProcPath::of(&self.fd), wanted, AtFlags::EACCESS))
    }

    fn acts_as_owner(&self, uid: u32) -> bool {
        [0, uid].contains(&rustix::process::geteuid().as_raw())
    }

    fn statistics(&self) -> Result<Statistics> {
        status::statistics(self.fd.as_fd())
    }

    fn disk(&self) -> String {
        match std::fs::read_link(os_string(ProcPath::of(&self.fd).to_vec())) {
            Ok(path) => disk_of(&path),
            Err(_) => "on the host".into(),
        }
    }
}
