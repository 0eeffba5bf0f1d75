//! A tree that is reached through a task.

use super::{DiskFile, Fd, Status, same_kind};
use crate::api::{File, Handle, Location, OpenOptions, Task};
use crate::types::{
    Access, Errno, FileFlags, FileType, Metadata, Permissions, RenameMode, Resolve, Result,
    SetTime, Statistics, UNSERVED_XATTRS, Whence, XattrMode,
};

pub(crate) struct TaskFile {
    task: Task,
    handle: Handle,
    file: Option<File>,
    disk: &'static str,
}

impl TaskFile {
    /// `disk` says where it is, for errors.
    pub(crate) fn root(task: &Task, handle: Handle, disk: &'static str) -> Fd {
        Box::new(TaskFile { task: task.clone(), handle, file: None, disk })
    }

    fn at<'a>(&'a self, name: &'a [u8]) -> Location<'a> {
        self.handle.at(name).follow(false).resolve(Resolve::NO_SYMLINKS | Resolve::NO_XDEV)
    }

    fn opened(&self, name: &[u8], options: &OpenOptions) -> Result<Fd> {
        let file = self.task.open_with(self.at(name), options)?;
        Ok(Box::new(TaskFile {
            task: self.task.clone(),
            handle: file.handle(),
            file: Some(file),
            ..*self
        }))
    }

    fn file(&self) -> Result<&File> {
        Ok(self.file.as_ref().ok_or(Errno::EBADF)?)
    }
}

fn status(metadata: Metadata) -> Status {
    Status { attributes: metadata.attributes(), mount: (metadata.dev(), u64::MAX) }
}

impl DiskFile for TaskFile {
    fn status(&self) -> Result<Status> {
        self.task.metadata(&self.handle).map(status)
    }

    fn status_of(&self, name: &[u8]) -> Result<Option<Status>> {
        match self.task.metadata(self.at(name)) {
            Err(error) if error == Errno::ENOENT => Ok(None),
            found => found.map(|found| Some(status(found))),
        }
    }

    fn reach(&self, name: &[u8]) -> Result<Fd> {
        Ok(TaskFile::root(&self.task, self.task.handle(self.at(name))?, self.disk))
    }

    fn open(&self, name: &[u8]) -> Result<Fd> {
        self.opened(name, OpenOptions::new().read(true))
    }

    fn create(&self, name: &[u8]) -> Result<Fd> {
        self.opened(name, OpenOptions::new().write(true).create_new(true).mode(0o600))
    }

    fn make(&self, name: &[u8], file_type: FileType, rdev: u64, target: &[u8]) -> Result<()> {
        match file_type {
            FileType::Directory => self.task.create_dir_with_mode(self.at(name), 0o700),
            FileType::Symlink => self.task.symlink(target, self.at(name)),
            other => self.task.make_node(self.at(name), other, 0o600, rdev),
        }
    }

    fn link(&self, name: &[u8], to: &dyn DiskFile, to_name: &[u8]) -> Result<()> {
        self.task.hard_link(self.at(name), same_kind::<TaskFile>(to)?.at(to_name))
    }

    fn rename(
        &self,
        name: &[u8],
        to: &dyn DiskFile,
        to_name: &[u8],
        how: RenameMode,
    ) -> Result<()> {
        self.task.rename_with(self.at(name), same_kind::<TaskFile>(to)?.at(to_name), how)
    }

    fn remove_file(&self, name: &[u8]) -> Result<()> {
        self.task.remove_file(self.at(name))
    }

    fn remove_dir(&self, name: &[u8]) -> Result<()> {
        self.task.remove_dir(self.at(name))
    }

    fn names(&self) -> Result<Vec<(Vec<u8>, FileType)>> {
        let entries = self.task.read_dir(&self.handle)?;
        entries.map(|entry| entry.map(|entry| (entry.name().to_vec(), entry.file_type()))).collect()
    }

    fn link_target(&self) -> Result<Vec<u8>> {
        Ok(self.task.read_link(&self.handle)?.into_os_string().into_encoded_bytes())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        self.file()?.read_at(buffer, offset)
    }

    fn write_at(&self, data: &[u8], offset: u64) -> Result<usize> {
        self.file()?.write_at(data, offset)
    }

    fn seek(&self, offset: u64, whence: Whence) -> Result<u64> {
        self.file()?.seek_to(offset as i64, whence)
    }

    fn set_len(&self, len: u64) -> Result<()> {
        self.file()?.set_len(len)
    }

    fn sync(&self) -> Result<()> {
        self.file.as_ref().map_or_else(|| self.task.open(&self.handle)?.sync_all(), File::sync_all)
    }

    fn chown(&self, uid: Option<u32>, gid: Option<u32>) -> Result<()> {
        self.task.chown(&self.handle, uid, gid)
    }

    fn chmod(&self, mode: u32) -> Result<()> {
        self.task.set_permissions(&self.handle, Permissions::from_mode(mode))
    }

    fn set_times(&self, accessed: SetTime, modified: SetTime) -> Result<()> {
        self.task.set_times(&self.handle, accessed, modified)
    }

    fn xattr_names(&self) -> Result<Vec<Vec<u8>>> {
        self.task.list_xattrs(&self.handle)
    }

    fn xattr(&self, name: &[u8]) -> Result<Vec<u8>> {
        match UNSERVED_XATTRS.contains(&name) {
            true => self.task.get_unserved_xattr(&self.handle, name),
            false => self.task.get_xattr(&self.handle, name),
        }
    }

    fn set_xattr(&self, name: &[u8], value: Option<&[u8]>) -> Result<()> {
        match value {
            _ if UNSERVED_XATTRS.contains(&name) => {
                self.task.set_unserved_xattr(&self.handle, name, value)
            }
            Some(value) => self.task.set_xattr(&self.handle, name, value, XattrMode::Set),
            None => self.task.remove_xattr(&self.handle, name),
        }
    }

    fn set_flags(&self, flags: FileFlags) -> Result<()> {
        self.task.set_file_flags(&self.handle, flags)
    }

    fn has_flags(&self) -> bool {
        self.handle.has_file_flags()
    }

    fn may_protect(&self) -> bool {
        self.task.may_protect_files()
    }

    fn check_writable(&self) -> Result<()> {
        self.task.access(&self.handle, Access::WRITE | Access::EXECUTE)
    }

    fn acts_as_owner(&self, uid: u32) -> bool {
        self.task.credentials().acts_as_owner(uid)
    }

    fn statistics(&self) -> Result<Statistics> {
        self.task.statfs(&self.handle)
    }

    fn disk(&self) -> String {
        self.disk.into()
    }
}
