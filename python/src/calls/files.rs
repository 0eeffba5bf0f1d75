//! Opening files, and the calls on their descriptors.

use std::sync::atomic::Ordering::Relaxed;

use lightfoot::overlay::Faults;
use lightfoot::{Allocate, Errno, File, FileType, Location, OpenFlags, OpenOptions, Task, Whence};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::Calls;
use super::descriptors::{self, Descriptor, is_in_memory};
use super::locks::as_descriptor;
use crate::buffer::{with_bytes, with_bytes_mut};
use crate::error::{OrRaise, os_error};
use crate::routes::Use;
use crate::wait::Wait;

type Any<'py> = Bound<'py, PyAny>;

/// The most that one call moves on Linux.
const MAX_TRANSFER: u64 = 0x7fff_f000;
/// A read of a pipe, a device or a file of `/proc` gives at most this much.
const SMALL_READ: usize = 64 << 10;

/// lightfoot has the numbers of x86-64. These four differ on Arm.
const MOVED_FLAGS: [(i32, OpenFlags); 4] = [
    (libc::O_DIRECTORY, OpenFlags::DIRECTORY),
    (libc::O_NOFOLLOW, OpenFlags::NOFOLLOW),
    (libc::O_DIRECT, OpenFlags::DIRECT),
    (rustix::fs::OFlags::LARGEFILE.bits() as i32, OpenFlags::LARGEFILE),
];

pub fn from_native(flags: i32) -> OpenFlags {
    let rest = MOVED_FLAGS.iter().fold(flags, |flags, moved| flags & !moved.0);
    let moved = MOVED_FLAGS.iter().filter(|moved| flags & moved.0 != 0);
    moved.fold(OpenFlags::from_bits_truncate(rest as u32), |flags, moved| flags | moved.1)
}

pub fn to_native(flags: OpenFlags) -> i32 {
    let rest = MOVED_FLAGS.iter().fold(flags, |flags, moved| flags.difference(moved.1));
    MOVED_FLAGS
        .iter()
        .filter(|moved| flags.contains(moved.1))
        .fold(rest.bits() as i32, |flags, moved| flags | moved.0)
}

fn is_fifo(task: &Task, at: Location) -> bool {
    Faults::sparing(|| task.metadata(at)).is_ok_and(|found| found.file_type() == FileType::Fifo)
}

fn checked(py: Python, offset: i64) -> PyResult<u64> {
    u64::try_from(offset).map_err(|_| os_error(py, Errno::EINVAL, &[]))
}

pub fn grow(buffer: &mut Vec<u8>, more: usize) -> PyResult<()> {
    buffer.try_reserve_exact(more).map_err(|_| pyo3::exceptions::PyMemoryError::new_err(()))?;
    buffer.resize(buffer.len() + more, 0);
    Ok(())
}

impl Descriptor {
    /// How many bytes the file says that it has after `offset`, or else after its own.
    pub fn left(&self, py: Python, offset: Option<u64>) -> PyResult<u64> {
        self.run(py, |file| match file.metadata()?.len() {
            0 => Ok(0),
            len => {
                Ok(len.saturating_sub(offset.map_or_else(|| file.seek_to(0, Whence::Current), Ok)?))
            }
        })
    }

    /// `read`, or with an offset `pread`.
    pub fn read<'py>(
        &self,
        py: Python<'py>,
        len: usize,
        offset: Option<u64>,
    ) -> PyResult<Bound<'py, PyBytes>> {
        // Programs ask for far more than there is, and all of that would have to be cleared.
        let most = match len {
            0..=SMALL_READ => len,
            _ => self.left(py, offset)?.clamp(SMALL_READ as u64, MAX_TRANSFER) as usize,
        };
        let mut buffer = Vec::new();
        grow(&mut buffer, len.min(most))?;
        let count = self.read_into(py, &mut buffer, offset)?;
        Ok(PyBytes::new(py, &buffer[..count]))
    }

    #[inline]
    pub fn read_into(&self, py: Python, buffer: &mut [u8], offset: Option<u64>) -> PyResult<usize> {
        self.run(py, |file| match offset {
            Some(offset) => file.read_at(buffer, offset),
            None => file.read_next(buffer),
        })
    }

    /// `write`, or with an offset `pwrite`.
    #[inline]
    pub fn write(&self, data: &Any, offset: Option<u64>) -> PyResult<usize> {
        with_bytes(data, |bytes| {
            self.run(data.py(), |file| {
                self.admit(file, |len| {
                    let is_at_end = file.status_flags().contains(OpenFlags::APPEND);
                    let start = if is_at_end {
                        Ok(len)
                    } else {
                        offset.map_or_else(|| file.seek_to(0, Whence::Current), Ok)
                    };
                    Ok(start?.saturating_add(bytes.len() as u64))
                })?;
                offset.map_or_else(|| file.write_next(bytes), |offset| file.write_at(bytes, offset))
            })
        })
    }

    pub fn seek(&self, py: Python, position: i64, whence: i32) -> PyResult<u64> {
        let all = [Whence::Start, Whence::Current, Whence::End, Whence::Data, Whence::Hole];
        self.run(py, |file| file.seek_to(position, *all.get(whence as usize).ok_or(Errno::EINVAL)?))
    }

    pub fn set_len(&self, py: Python, len: i64) -> PyResult<()> {
        let len = checked(py, len)?;
        self.run(py, |file| self.admit(file, |_| Ok(len)).and_then(|()| file.set_len(len)))
    }

    /// ENOSPC if the tree has no room for the file to reach the length that `end` works out from its present one.
    #[inline]
    fn admit(
        &self,
        file: &File,
        end: impl FnOnce(u64) -> lightfoot::Result<u64>,
    ) -> lightfoot::Result<()> {
        let tree = self.owner.get().tree();
        tree.capacity.admit(&tree.task, || match file.metadata()? {
            found if found.is_file() => Ok(end(found.len())?.saturating_sub(found.len())),
            _ => Ok(0),
        })
    }
}

impl Calls {
    pub(super) fn open_file(
        &self,
        path: &Any,
        flags: i32,
        mode: i32,
        dir_fd: Option<i32>,
    ) -> PyResult<File> {
        let (py, flags, tree) = (path.py(), from_native(flags), self.tree());
        let changes = flags.writes() || flags.intersects(OpenFlags::CREAT | OpenFlags::TRUNC);
        let target =
            self.path("open", path, dir_fd, if changes { Use::Write } else { Use::Look })?;
        let (task, at, mut options) =
            (&tree.task, target.location(), OpenOptions::from_flags(flags));
        let options = options.mode(mode as u32);
        loop {
            // A FIFO waits for its other end.
            let at_once =
                tree.wait.run(py, || (!is_fifo(task, at)).then(|| task.open_with(at, options)))?;
            match at_once
                .map_or_else(|| Wait::Indefinitely.run(py, || task.open_with(at, options)), Ok)?
            {
                Err(error) if error == Errno::EINTR => py.check_signals()?,
                opened => return opened.map_err(|error| self.failed(&target, error)),
            }
        }
    }
}

#[pymethods]
impl Calls {
    #[pyo3(signature = (path, flags, mode=0o777, *, dir_fd=None))]
    fn open(
        this: &Bound<Self>,
        path: &Any,
        flags: i32,
        mode: i32,
        dir_fd: Option<i32>,
    ) -> PyResult<i32> {
        Ok(descriptors::insert(this, this.get().open_file(path, flags, mode, dir_fd)?, false, None))
    }

    fn close(&self, py: Python, fd: i32) -> PyResult<()> {
        if is_in_memory(fd.into()) { descriptors::close(py, fd) } else { Err(self.not_mine(py)) }
    }

    /// Closes the descriptors in memory that lie in the range.
    fn _close_range(&self, py: Python, low: i32, high: i32) {
        descriptors::numbers_in(low..high)
            .into_iter()
            .for_each(|fd| drop(descriptors::close(py, fd)));
    }

    /// Gives the file of `fd` another descriptor, with the number `to` or else a free one.
    fn _duplicate(
        this: &Bound<Self>,
        fd: i32,
        to: Option<i32>,
        is_inheritable: bool,
    ) -> PyResult<i32> {
        let (py, old) = (this.py(), this.get().descriptor(this.py(), fd)?);
        let file = old.file.try_clone().or_raise_bare(py)?;
        Ok(descriptors::insert(old.owner.bind(py), file, is_inheritable, to))
    }

    #[pyo3(signature = (fd, /))]
    fn get_inheritable(&self, py: Python, fd: i32) -> PyResult<bool> {
        Ok(self.descriptor(py, fd)?.is_inheritable.load(Relaxed))
    }

    #[pyo3(signature = (fd, inheritable, /))]
    fn set_inheritable(&self, py: Python, fd: i32, inheritable: i32) -> PyResult<()> {
        self.descriptor(py, fd)
            .map(|descriptor| descriptor.is_inheritable.store(inheritable != 0, Relaxed))
    }

    fn _get_flags(&self, py: Python, fd: i32) -> PyResult<i32> {
        Ok(to_native(self.descriptor(py, fd)?.file.status_flags()))
    }

    fn _set_flags(&self, py: Python, fd: i32, flags: i32) -> PyResult<()> {
        self.descriptor(py, fd)?.run(py, |file| file.set_status_flags(from_native(flags)))
    }

    fn _ioctl(&self, py: Python, fd: i32, request: u32, argument: &Any) -> PyResult<u32> {
        let descriptor = self.descriptor(py, fd)?;
        with_bytes_mut(argument, |argument| {
            descriptor.run(py, |file| file.ioctl(request, argument))
        })
    }

    #[pyo3(signature = (fd, length, /))]
    fn read<'py>(&self, py: Python<'py>, fd: i32, length: i64) -> PyResult<Bound<'py, PyBytes>> {
        self.descriptor(py, fd)?.read(py, checked(py, length)? as usize, None)
    }

    #[pyo3(signature = (fd, length, offset, /))]
    fn pread<'py>(
        &self,
        py: Python<'py>,
        fd: i32,
        length: i64,
        offset: i64,
    ) -> PyResult<Bound<'py, PyBytes>> {
        self.descriptor(py, fd)?.read(py, checked(py, length)? as usize, Some(checked(py, offset)?))
    }

    #[pyo3(signature = (fd, buffer, /))]
    fn readinto(&self, py: Python, fd: i32, buffer: &Any) -> PyResult<usize> {
        let descriptor = self.descriptor(py, fd)?;
        with_bytes_mut(buffer, |buffer| descriptor.read_into(py, buffer, None))
    }

    #[pyo3(signature = (fd, data, /))]
    fn write(&self, py: Python, fd: i32, data: &Any) -> PyResult<usize> {
        self.descriptor(py, fd)?.write(data, None)
    }

    #[pyo3(signature = (fd, data, offset, /))]
    fn pwrite(&self, py: Python, fd: i32, data: &Any, offset: i64) -> PyResult<usize> {
        self.descriptor(py, fd)?.write(data, Some(checked(py, offset)?))
    }

    #[pyo3(signature = (fd, position, whence, /))]
    fn lseek(&self, py: Python, fd: i32, position: i64, whence: i32) -> PyResult<u64> {
        self.descriptor(py, fd)?.seek(py, position, whence)
    }

    #[pyo3(signature = (fd, length, /))]
    pub(super) fn ftruncate(&self, py: Python, fd: i32, length: i64) -> PyResult<()> {
        self.descriptor(py, fd)?.set_len(py, length)
    }

    #[pyo3(signature = (fd, offset, length, /))]
    fn posix_fallocate(&self, py: Python, fd: i32, offset: i64, length: i64) -> PyResult<()> {
        let (descriptor, offset, length) =
            (self.descriptor(py, fd)?, checked(py, offset)?, checked(py, length)?);
        descriptor.run(py, |file| {
            descriptor.admit(file, |_| Ok(offset + length))?;
            file.allocate(Allocate::Extend, offset, length)
        })
    }

    fn fsync(&self, fd: &Any) -> PyResult<()> {
        self.descriptor(fd.py(), as_descriptor(fd)?)?.run(fd.py(), File::sync_all)
    }

    fn fdatasync(&self, fd: &Any) -> PyResult<()> {
        self.descriptor(fd.py(), as_descriptor(fd)?)?.run(fd.py(), File::sync_data)
    }
}
