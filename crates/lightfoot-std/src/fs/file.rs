//! An open file.

use std::fmt;
use std::fs::{Permissions, TryLockError};
use std::io::{self, IoSlice, IoSliceMut, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::SystemTime;

use lightfoot::{SetTime, Task};

use super::{Metadata, OpenOptions, Side, mode_of, retry};

/// As [`std::fs::File`]. It has no descriptor if it was opened in a task: see [`File::into_std`].
pub struct File(Side<std::fs::File, Box<InTask>>);

struct InTask {
    file: lightfoot::File,
    /// For the calls that change attributes.
    task: Task,
}

/// As [`std::fs::FileTimes`].
#[derive(Clone, Copy, Debug, Default)]
pub struct FileTimes {
    accessed: Option<SystemTime>,
    modified: Option<SystemTime>,
}

/// Evaluates `call` with `file` bound to either side's file.
macro_rules! either {
    ($this:expr, $file:pat => $call:expr) => {
        match &$this.0 {
            Side::Real(real) => {
                let $file = real;
                $call.map_err(Into::into)
            }
            Side::Task(own) => {
                let $file = &own.file;
                $call.map_err(Into::into)
            }
        }
    };
}

/// Methods that both sides have under the same name.
macro_rules! forward {
    ($($name:ident() -> $output:ty;)*) => {$(
        #[doc = concat!("As [`std::fs::File::", stringify!($name), "`].")]
        pub fn $name(&self) -> $output {
            either!(self, file => file.$name())
        }
    )*};
}

impl File {
    pub(super) fn in_task(file: lightfoot::File, task: &Task) -> File {
        File(Side::Task(Box::new(InTask { file, task: task.clone() })))
    }

    /// As [`std::fs::File::open`].
    #[inline(always)]
    pub fn open<P: AsRef<Path>>(path: P) -> io::Result<File> {
        OpenOptions::new().read(true).open(path)
    }

    /// As [`std::fs::File::create`].
    #[inline(always)]
    pub fn create<P: AsRef<Path>>(path: P) -> io::Result<File> {
        OpenOptions::new().write(true).create(true).truncate(true).open(path)
    }

    /// As [`std::fs::File::create_new`].
    #[inline(always)]
    pub fn create_new<P: AsRef<Path>>(path: P) -> io::Result<File> {
        OpenOptions::new().read(true).write(true).create_new(true).open(path)
    }

    /// As [`OpenOptions::new`].
    #[must_use]
    pub fn options() -> OpenOptions {
        OpenOptions::new()
    }

    /// As [`std::fs::File::sync_all`].
    pub fn sync_all(&self) -> io::Result<()> {
        either!(self, file => retry(|| file.sync_all()))
    }

    /// As [`std::fs::File::sync_data`].
    pub fn sync_data(&self) -> io::Result<()> {
        either!(self, file => retry(|| file.sync_data()))
    }

    /// As [`std::fs::File::set_len`].
    pub fn set_len(&self, size: u64) -> io::Result<()> {
        either!(self, file => retry(|| file.set_len(size)))
    }

    forward! {
        lock() -> io::Result<()>;
        lock_shared() -> io::Result<()>;
        try_lock() -> Result<(), TryLockError>;
        try_lock_shared() -> Result<(), TryLockError>;
        unlock() -> io::Result<()>;
    }

    /// As [`std::fs::File::metadata`].
    pub fn metadata(&self) -> io::Result<Metadata> {
        either!(self, file => file.metadata().map(Metadata::from))
    }

    /// As [`std::fs::File::try_clone`].
    pub fn try_clone(&self) -> io::Result<File> {
        Ok(match &self.0 {
            Side::Real(real) => real.try_clone()?.into(),
            Side::Task(own) => File::in_task(own.file.try_clone()?, &own.task),
        })
    }

    /// As [`std::fs::File::set_permissions`].
    pub fn set_permissions(&self, permissions: Permissions) -> io::Result<()> {
        match &self.0 {
            Side::Real(real) => real.set_permissions(permissions),
            Side::Task(own) => retry(|| own.task.set_permissions(&own.file, mode_of(&permissions))),
        }
    }

    /// As [`std::fs::File::set_times`].
    pub fn set_times(&self, FileTimes { accessed, modified }: FileTimes) -> io::Result<()> {
        match &self.0 {
            Side::Real(real) => {
                let times = accessed
                    .into_iter()
                    .fold(std::fs::FileTimes::new(), std::fs::FileTimes::set_accessed);
                real.set_times(modified.into_iter().fold(times, std::fs::FileTimes::set_modified))
            }
            Side::Task(own) => {
                let set = |time: Option<SystemTime>| {
                    time.map_or(SetTime::Keep, |time| SetTime::To(time.into()))
                };
                Ok(own.task.set_times(&own.file, set(accessed), set(modified))?)
            }
        }
    }

    /// As [`std::fs::File::set_modified`].
    pub fn set_modified(&self, time: SystemTime) -> io::Result<()> {
        self.set_times(FileTimes::new().set_modified(time))
    }

    pub(crate) fn chown(&self, uid: Option<u32>, gid: Option<u32>) -> io::Result<()> {
        match &self.0 {
            Side::Real(real) => std::os::unix::fs::fchown(real, uid, gid),
            Side::Task(own) => Ok(own.task.chown(&own.file, uid, gid)?),
        }
    }

    /// The real file, for code that needs a descriptor, such as `mmap` or a child's output.
    ///
    /// # Errors
    /// `Unsupported` if it was opened in a task.
    pub fn as_std(&self) -> io::Result<&std::fs::File> {
        if let Side::Real(real) = &self.0 { Ok(real) } else { Err(no_descriptor()) }
    }

    /// As [`File::as_std`], by value.
    pub fn into_std(self) -> io::Result<std::fs::File> {
        if let Side::Real(real) = self.0 { Ok(real) } else { Err(no_descriptor()) }
    }
}

fn no_descriptor() -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, "a file in a lightfoot task has no descriptor")
}

impl From<std::fs::File> for File {
    #[inline]
    fn from(real: std::fs::File) -> File {
        File(Side::Real(real))
    }
}

macro_rules! std_io {
    ($($type:ty),*) => {$(
        impl Read for $type {
            #[inline]
            fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
                either!(self, mut file => file.read(buffer))
            }

            fn read_vectored(&mut self, buffers: &mut [IoSliceMut]) -> io::Result<usize> {
                either!(self, mut file => file.read_vectored(buffers))
            }

            // A real file sizes the buffer beforehand in these two.
            fn read_to_end(&mut self, buffer: &mut Vec<u8>) -> io::Result<usize> {
                either!(self, mut file => file.read_to_end(buffer))
            }

            fn read_to_string(&mut self, buffer: &mut String) -> io::Result<usize> {
                either!(self, mut file => file.read_to_string(buffer))
            }
        }

        impl Write for $type {
            #[inline]
            fn write(&mut self, data: &[u8]) -> io::Result<usize> {
                either!(self, mut file => file.write(data))
            }

            fn write_vectored(&mut self, buffers: &[IoSlice]) -> io::Result<usize> {
                either!(self, mut file => file.write_vectored(buffers))
            }

            #[inline]
            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }

        impl Seek for $type {
            #[inline]
            fn seek(&mut self, from: SeekFrom) -> io::Result<u64> {
                either!(self, mut file => file.seek(from))
            }
        }
    )*};
}

std_io!(File, &File);

impl FileExt for File {
    #[inline]
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        either!(self, file => file.read_at(buffer, offset))
    }

    #[inline]
    fn write_at(&self, data: &[u8], offset: u64) -> io::Result<usize> {
        either!(self, file => file.write_at(data, offset))
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        either!(self, file => file.fmt(f))
    }
}

impl FileTimes {
    /// With neither time set.
    pub fn new() -> FileTimes {
        FileTimes::default()
    }

    /// Sets the access time.
    pub fn set_accessed(self, time: SystemTime) -> FileTimes {
        FileTimes { accessed: Some(time), ..self }
    }

    /// Sets the modification time.
    pub fn set_modified(self, time: SystemTime) -> FileTimes {
        FileTimes { modified: Some(time), ..self }
    }
}
