//! The calls that an apply makes on a tree, in the manner of `openat` and its family.
//!
//! A real directory takes them as system calls, which reach all its attributes and mounts, and cost the same
//! at any depth. Every other tree takes them through a task.

mod properties;
mod task;

use std::any::Any;

pub(crate) use properties::{
    FLAGS, PROTECTING, Properties, acl_with_mode, flags_from, flags_value, ignoring, is_same_value,
    merge_acls, unserved,
};
pub(crate) use task::TaskFile;

use crate::types::{
    Attributes, Errno, FileFlags, FileType, RenameMode, Result, SetTime, Statistics, Whence,
};

pub(crate) type Fd = Box<dyn DiskFile>;

#[derive(Clone, Copy)]
pub(crate) struct Status {
    pub(crate) attributes: Attributes,
    /// The numbers of the device and the mount. A rename or a link works only where both are the same.
    pub(crate) mount: (u64, u64),
}

/// A reference to a file or directory, like a file descriptor. No name that a method takes has a slash,
/// and no symlink is followed.
pub(crate) trait DiskFile: Any {
    fn status(&self) -> Result<Status>;
    /// `None` if the name is absent.
    fn status_of(&self, name: &[u8]) -> Result<Option<Status>>;
    /// Refers to whatever is at `name` without opening it, as `O_PATH` does.
    fn reach(&self, name: &[u8]) -> Result<Fd>;
    /// Opens a regular file for reading.
    fn open(&self, name: &[u8]) -> Result<Fd>;
    /// Opens a new regular file for writing. Only its owner can use it.
    fn create(&self, name: &[u8]) -> Result<Fd>;
    /// Makes a file of any other type. Only its owner can use it.
    fn make(&self, name: &[u8], file_type: FileType, rdev: u64, target: &[u8]) -> Result<()>;
    fn link(&self, name: &[u8], to: &dyn DiskFile, to_name: &[u8]) -> Result<()>;
    fn rename(&self, name: &[u8], to: &dyn DiskFile, to_name: &[u8], how: RenameMode)
    -> Result<()>;
    fn remove_file(&self, name: &[u8]) -> Result<()>;
    fn remove_dir(&self, name: &[u8]) -> Result<()>;
    fn names(&self) -> Result<Vec<(Vec<u8>, FileType)>>;
    fn link_target(&self) -> Result<Vec<u8>>;

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize>;
    fn write_at(&self, data: &[u8], offset: u64) -> Result<usize>;
    fn seek(&self, offset: u64, whence: Whence) -> Result<u64>;
    fn set_len(&self, len: u64) -> Result<()>;
    fn sync(&self) -> Result<()>;
    /// Whether [`DiskFile::sync_filesystem`] works.
    fn syncs_filesystem(&self) -> bool {
        false
    }
    fn sync_filesystem(&self) -> Result<()> {
        Err(Errno::EOPNOTSUPP.into())
    }

    fn chown(&self, uid: Option<u32>, gid: Option<u32>) -> Result<()>;
    fn chmod(&self, mode: u32) -> Result<()>;
    fn set_times(&self, accessed: SetTime, modified: SetTime) -> Result<()>;
    /// The list lacks the [unserved](crate::types::UNSERVED_XATTRS) attributes, but `xattr` and
    /// `set_xattr` do take those.
    fn xattr_names(&self) -> Result<Vec<Vec<u8>>>;
    fn xattr(&self, name: &[u8]) -> Result<Vec<u8>>;
    fn set_xattr(&self, name: &[u8], value: Option<&[u8]>) -> Result<()>;
    fn set_flags(&self, flags: FileFlags) -> Result<()>;
    /// Whether its filesystem keeps flags.
    fn has_flags(&self) -> bool;
    /// Whether we may set and clear the [`PROTECTING`] flags.
    fn may_protect(&self) -> bool;

    /// Whether names can be made and removed in this directory.
    fn check_writable(&self) -> Result<()>;
    fn acts_as_owner(&self, uid: u32) -> bool;
    fn statistics(&self) -> Result<Statistics>;
    /// Says where the file is, for an error message, as in `on the disk mounted at "/home"`.
    fn disk(&self) -> String;
}

/// The other directory of a rename or a link. EXDEV if it is of another kind.
pub(crate) fn same_kind<T: DiskFile>(other: &dyn DiskFile) -> Result<&T> {
    Ok((other as &dyn Any).downcast_ref().ok_or(Errno::EXDEV)?)
}

impl dyn DiskFile {
    pub(crate) fn write_all_at(&self, mut data: &[u8], mut offset: u64) -> Result<()> {
        while !data.is_empty() {
            let count = Some(self.write_at(data, offset)?).filter(|&count| count > 0);
            let count = count.ok_or(Errno::ENOSPC)?;
            (data, offset) = (&data[count..], offset + count as u64);
        }
        Ok(())
    }

    /// Removes a name with all that is below it. It recurses, so it is only for lightfoot's own
    /// directories, which are a few levels deep.
    pub(crate) fn remove_all(&self, name: &[u8]) -> Result<()> {
        match self.status_of(name)? {
            Some(found) if found.attributes.file_type.is_dir() => {
                let dir = self.reach(name)?;
                for (name, file_type) in dir.names()? {
                    if file_type.is_dir() {
                        dir.remove_all(&name)
                    } else {
                        dir.remove_file(&name)
                    }?;
                }
                self.remove_dir(name)
            }
            found => found.map_or(Ok(()), |_| self.remove_file(name)),
        }
    }

    /// As [`DiskFile::reach`], for a directory, which is made first if it is absent.
    pub(crate) fn reach_or_make(&self, name: &[u8]) -> Result<Fd> {
        match self.make(name, FileType::Directory, 0, b"") {
            Err(error) if error != Errno::EEXIST => Err(error),
            _ => self.reach(name),
        }
    }
}
