//! An open file.

use std::time::SystemTime;
use std::{fmt, io};

use super::{Handle, Location, OpenOptions, Task, ToLocation};
use crate::backend::Caller;
use crate::file::{FileRef, SharedFile};
use crate::ops;
use crate::ops::open::open;
use crate::ops::vectored::MAX_PARTS;
use crate::sync::pin;
use crate::types::{
    Allocate, AsBytes, Errno, Error, FileType, Metadata, OpenFlags, Permissions, Result, SetTime,
    Whence,
};

/// An open file or directory. It is closed when it and its clones have been dropped.
///
/// It acts with the credentials of the task that opened it, as they were then. Like a [`Handle`],
/// it can be given to a task's calls in the place of a path.
///
/// # Errors
/// Reading or writing is EBADF unless it was opened for that, and reading a directory is EISDIR. An
/// offset above `i64::MAX` is EINVAL. With [`OpenFlags::PATH`], all I/O is EBADF. After a
/// [forced unmount](crate::Unmount::Forced), all I/O is EIO. A back end may add any error of its own.
pub struct File {
    pub(super) open: FileRef,
    user: Option<Box<Caller>>,
}

impl Task {
    /// Opens a file or directory for reading.
    ///
    /// # Errors
    /// EACCES if the task may not read it. ENXIO for a socket, a device that is not
    /// [served](Task::add_device), or a FIFO on a mount that does not [allow them](crate::MountOptions::fifos).
    #[inline(always)]
    pub fn open(&self, path: impl ToLocation) -> Result<File> {
        self.open_flags(path.to_location(), OpenFlags::RDONLY, 0)
    }

    /// Opens a file for writing: emptied if it exists, and otherwise created.
    ///
    /// # Errors
    /// EACCES if the task may not write it. EISDIR for a directory. ENXIO as for [`Task::open`].
    #[inline(always)]
    pub fn create(&self, path: impl ToLocation) -> Result<File> {
        self.open_flags(
            path.to_location(),
            OpenFlags::WRONLY | OpenFlags::CREAT | OpenFlags::TRUNC,
            0o666,
        )
    }

    /// Creates a file, and opens it for reading and writing.
    ///
    /// # Errors
    /// EEXIST if the name exists, even as a symlink that leads nowhere.
    #[inline(always)]
    pub fn create_new(&self, path: impl ToLocation) -> Result<File> {
        self.open_flags(
            path.to_location(),
            OpenFlags::RDWR | OpenFlags::CREAT | OpenFlags::EXCL,
            0o666,
        )
    }

    /// Opens a file as `options` say.
    ///
    /// # Errors
    /// Those of [`Task::open`] and [`Task::create`]. EINVAL if the options contradict each other.
    /// EEXIST for `create_new` or `EXCL`, ELOOP for `NOFOLLOW`, ENOTDIR for `DIRECTORY` and EPERM
    /// for `NOATIME`, if what they ask for does not hold.
    #[inline(always)]
    pub fn open_with(&self, path: impl ToLocation, options: &OpenOptions) -> Result<File> {
        let location = path.to_location();
        self.open_flags(
            location,
            options.flags().map_err(|error| location.blame(error))?,
            options.mode,
        )
    }

    #[inline(always)]
    pub(super) fn open_flags(
        &self,
        location: Location,
        flags: OpenFlags,
        mode: u32,
    ) -> Result<File> {
        self.open_shared(location, flags, mode).map(File::from_open)
    }

    /// Returns a single pointer and not a `File`, so that the inlined caller can keep the file in
    /// registers.
    #[inline(never)]
    fn open_shared(&self, location: Location, flags: OpenFlags, mode: u32) -> Result<SharedFile> {
        open(self.context(), location.query(true), flags, mode)
            .map_err(|error| location.blame(error))
    }
}

impl File {
    /// A file that was opened just now. Dropping it closes it.
    #[inline(always)]
    pub(super) fn from_open(open: SharedFile) -> File {
        let process = open.opener.process_serial;
        File { open: FileRef::descriptor(open, process), user: None }
    }

    /// A file that acts with the present credentials of `task`.
    #[inline]
    pub(super) fn for_task(open: FileRef, task: &Task) -> File {
        let guard = pin();
        let caller = &task.context().peek(&guard).get().caller;
        let user = (*caller != open.opener).then(|| Box::new(caller.clone()));
        File { open, user }
    }

    #[inline]
    pub(super) fn user(&self) -> &Caller {
        self.user.as_deref().unwrap_or(&self.open.opener)
    }

    /// `dup`: the same open file, with the same offset. It never fails; the signature is `std`'s.
    pub fn try_clone(&self) -> Result<File> {
        let open = FileRef::descriptor(SharedFile::clone(&self.open), self.user().process_serial);
        Ok(File { open, user: self.user.clone() })
    }

    /// Another reference to the file, whose drop does not count as closing a descriptor.
    pub(super) fn temporary(&self) -> File {
        File { open: FileRef::temporary(SharedFile::clone(&self.open)), user: self.user.clone() }
    }

    /// A clone that acts with the present credentials of `task`, as a descriptor does when it is
    /// passed to another process. They decide whether a write clears set-id bits. Its
    /// [POSIX locks](crate::LockOwner::Process) are those of the task's process.
    pub fn used_by(&self, task: &Task) -> File {
        let process = task.context().peek(&pin()).caller.process_serial;
        File::for_task(FileRef::descriptor(SharedFile::clone(&self.open), process), task)
    }

    /// The same file, but dropping it does not count as its process closing a descriptor, which ends
    /// [POSIX locks](crate::LockOwner::Process). They still end if the process last locked through this open
    /// file, and nothing else refers to it.
    #[must_use = "the result is the file"]
    pub fn keeping_process_locks(mut self) -> File {
        self.open.disown();
        self
    }

    /// The flags that it was opened with, as [`File::set_status_flags`] has changed them.
    pub fn flags(&self) -> OpenFlags {
        self.open.flags()
    }

    /// Its type, which never changes, so no back end is asked.
    pub fn file_type(&self) -> FileType {
        self.open.place.node().file_type()
    }

    /// A handle on its place.
    pub fn handle(&self) -> Handle {
        Handle(self.open.place.clone())
    }

    /// `path`, from this directory if it is relative.
    pub fn at<'a>(&'a self, path: &'a (impl AsBytes + ?Sized)) -> Location<'a> {
        Location::from_parts(Some(&self.open.place), Some(path.as_path_bytes()))
    }

    /// `fstat`.
    pub fn metadata(&self) -> Result<Metadata> {
        ops::io::metadata(&self.open, self.user())
    }

    /// `read`: [`io::Read::read`] with lightfoot's error.
    #[inline]
    pub fn read_next(&self, buffer: &mut [u8]) -> Result<usize> {
        ops::io::read(&self.open, self.user(), buffer)
    }

    /// `pread`: reads at `offset`, and leaves the file's own offset alone.
    #[inline]
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        ops::io::read_at(&self.open, self.user(), buffer, offset)
    }

    /// `write`: [`io::Write::write`] with lightfoot's error.
    #[inline]
    pub fn write_next(&self, data: &[u8]) -> Result<usize> {
        ops::io::write(&self.open, self.user(), data, OpenFlags::empty())
            .map_err(|error| self.blame(error))
    }

    /// `RWF_APPEND`: one write as if the file had been opened for appending.
    #[inline]
    pub fn append(&self, data: &[u8]) -> Result<usize> {
        ops::io::write(&self.open, self.user(), data, OpenFlags::APPEND)
            .map_err(|error| self.blame(error))
    }

    /// `pwrite`. As on Linux, a file opened for appending is written at its end even so.
    #[inline]
    pub fn write_at(&self, data: &[u8], offset: u64) -> Result<usize> {
        ops::io::write_at(&self.open, self.user(), data, offset).map_err(|error| self.blame(error))
    }

    /// `lseek`: moves the offset, and returns it.
    ///
    /// # Errors
    /// EINVAL if the offset would be negative. ENXIO if there is no such data or hole. ESPIPE for a
    /// stream that has no position.
    pub fn seek_to(&self, offset: i64, whence: Whence) -> Result<u64> {
        ops::io::seek(&self.open, self.user(), offset, whence)
    }

    /// `ftruncate`.
    ///
    /// # Errors
    /// EINVAL unless it is a regular file that is open for writing.
    pub fn set_len(&self, len: u64) -> Result<()> {
        ops::io::set_len(&self.open, self.user(), len).map_err(|error| self.blame(error))
    }

    /// `fchmod`, with the errors of [`Task::set_permissions`].
    pub fn set_permissions(&self, permissions: Permissions) -> Result<()> {
        ops::attributes::chmod_open(&self.open, self.user(), permissions.mode())
            .map_err(|error| self.blame(error))
    }

    /// `futimens`, with the errors of [`Task::set_times`].
    pub fn set_times(&self, accessed: SetTime, modified: SetTime) -> Result<()> {
        ops::attributes::set_times_of_open(&self.open, self.user(), accessed, modified)
            .map_err(|error| self.blame(error))
    }

    /// Sets the modification time alone.
    pub fn set_modified(&self, time: SystemTime) -> Result<()> {
        self.set_times(SetTime::Keep, SetTime::To(time.into()))
    }

    /// Gives `error` the file's name. A program that polls meets EAGAIN too often to pay for that.
    #[cold]
    fn blame(&self, error: Error) -> Error {
        if error == Errno::EAGAIN { error } else { self.to_location().blame(error) }
    }

    /// `fallocate`: reserves or frees `len` bytes from `offset`.
    ///
    /// # Errors
    /// EINVAL if `len` is 0. EFBIG if the range ends above `i64::MAX`. EOPNOTSUPP if the back end
    /// lacks the mode.
    pub fn allocate(&self, mode: Allocate, offset: u64, len: u64) -> Result<()> {
        ops::io::allocate(&self.open, self.user(), mode, offset, len)
            .map_err(|error| self.blame(error))
    }

    /// `fsync`.
    pub fn sync_all(&self) -> Result<()> {
        ops::io::sync(&self.open, self.user(), false).map_err(|error| self.blame(error))
    }

    /// `fdatasync`.
    pub fn sync_data(&self) -> Result<()> {
        ops::io::sync(&self.open, self.user(), true).map_err(|error| self.blame(error))
    }

    /// Drops the file, and if it has no clone returns the error of closing it.
    #[inline(always)]
    pub fn close(self) -> Result<()> {
        self.open.close()
    }
}

impl ToLocation for File {
    fn to_location(&self) -> Location<'_> {
        Location::from_parts(Some(&self.open.place), None)
    }
}

macro_rules! std_io {
    ($($type:ty),*) => {$(
        impl io::Read for $type {
            fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
                Ok(self.read_next(buffer)?)
            }

            fn read_vectored(&mut self, buffers: &mut [io::IoSliceMut]) -> io::Result<usize> {
                let most = buffers.len().min(MAX_PARTS);
                Ok(self.read_vectored_next(&mut buffers[..most])?)
            }
        }

        impl io::Write for $type {
            fn write(&mut self, data: &[u8]) -> io::Result<usize> {
                Ok(self.write_next(data)?)
            }

            fn write_vectored(&mut self, buffers: &[io::IoSlice]) -> io::Result<usize> {
                Ok(self.write_vectored_next(&buffers[..buffers.len().min(MAX_PARTS)])?)
            }

            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }

        impl io::Seek for $type {
            fn seek(&mut self, from: io::SeekFrom) -> io::Result<u64> {
                let (offset, whence) = seek_arguments(from)?;
                Ok(self.seek_to(offset, whence)?)
            }
        }
    )*};
}

std_io!(File, &File);

fn seek_arguments(from: io::SeekFrom) -> Result<(i64, Whence)> {
    Ok(match from {
        io::SeekFrom::Start(offset) => {
            (offset.try_into().map_err(|_| Errno::EINVAL)?, Whence::Start)
        }
        io::SeekFrom::Current(offset) => (offset, Whence::Current),
        io::SeekFrom::End(offset) => (offset, Whence::End),
    })
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("File").field("at", &self.handle()).field("flags", &self.flags()).finish()
    }
}
