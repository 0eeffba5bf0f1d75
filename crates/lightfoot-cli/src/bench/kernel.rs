//! The kernel as a system under test: bare system calls on ready-made C strings, with no allocation.

use std::ffi::{CStr, CString, OsStr};
use std::hint::black_box;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{IntoRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::Once;

use anyhow::Result;
use rustix::fs::{self, FileType, Mode, OFlags, RawDir};
use rustix::io::Errno;

use super::report::note;
use super::system::System;

pub struct Kernel;

impl System for Kernel {
    const NAME: &'static str = "kernel";

    type Path = CString;
    type File = OwnedFd;

    fn path(bytes: &[u8]) -> Result<CString> {
        Ok(CString::new(bytes)?)
    }

    /// Gives the thread its own descriptor table, whose lock would otherwise serialise every open.
    #[expect(unsafe_code)]
    fn enter_thread(&self) {
        // SAFETY: a worker uses only descriptors that it opens itself, and passes none on.
        if unsafe { libc::unshare(libc::CLONE_FILES) } != 0 {
            static WARNED: Once = Once::new();
            let error = io::Error::last_os_error();
            WARNED.call_once(|| {
                note(&format!(
                    "note: the kernel's threads share a descriptor table (unshare: {error})"
                ));
            });
        }
    }

    fn lstat(&self, path: &CString) -> Result<bool> {
        let stat = fs::lstat(path.as_c_str())?;
        Ok(FileType::from_raw_mode(black_box(&stat).st_mode) == FileType::Directory)
    }

    fn is_missing(&self, path: &CString) -> Result<bool> {
        match black_box(fs::lstat(path.as_c_str())) {
            Ok(_) => Ok(false),
            Err(Errno::NOENT) => Ok(true),
            Err(error) => Err(error.into()),
        }
    }

    #[expect(unsafe_code)]
    fn realpath(&self, path: &CString) -> Result<bool> {
        let mut buffer = [MaybeUninit::<libc::c_char>::uninit(); libc::PATH_MAX as usize];
        // SAFETY: the path ends in NUL, and the buffer has the PATH_MAX bytes that realpath needs.
        let resolved = unsafe { libc::realpath(path.as_ptr(), buffer.as_mut_ptr().cast()) };
        if resolved.is_null() {
            return Err(io::Error::last_os_error().into());
        }
        // SAFETY: on success realpath returns the buffer, which now holds a NUL-terminated string.
        Ok(black_box(unsafe { CStr::from_ptr(resolved) }) == path.as_c_str())
    }

    fn list(&self, path: &CString) -> Result<usize> {
        let directory = open(path, OFlags::RDONLY | OFlags::DIRECTORY)?;
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut entries = RawDir::new(directory, &mut buffer);
        let mut count = 0;
        while let Some(entry) = entries.next() {
            let entry = entry?;
            let name = black_box(&entry).file_name();
            count += usize::from(name != c"." && name != c"..");
        }
        Ok(count)
    }

    #[expect(unsafe_code)]
    fn create(&self, path: &CString) -> Result<()> {
        let descriptor = open(path, OFlags::WRONLY | OFlags::CREATE)?.into_raw_fd();
        // SAFETY: the descriptor was just opened, and nothing else owns it.
        match unsafe { libc::close(descriptor) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error().into()),
        }
    }

    fn unlink(&self, path: &CString) -> Result<()> {
        Ok(fs::unlink(path.as_c_str())?)
    }

    fn mkdir(&self, path: &CString) -> Result<()> {
        Ok(fs::mkdir(path.as_c_str(), Mode::from_raw_mode(0o777))?)
    }

    fn rmdir(&self, path: &CString) -> Result<()> {
        Ok(fs::rmdir(path.as_c_str())?)
    }

    fn rename(&self, from: &CString, to: &CString) -> Result<()> {
        Ok(fs::rename(from.as_c_str(), to.as_c_str())?)
    }

    fn write(&self, path: &CString, contents: &[u8]) -> Result<()> {
        Ok(std::fs::write(OsStr::from_bytes(path.as_bytes()), contents)?)
    }

    fn open_to_read(&self, path: &CString) -> Result<OwnedFd> {
        open(path, OFlags::RDONLY)
    }

    fn open_to_append(&self, path: &CString) -> Result<OwnedFd> {
        open(path, OFlags::WRONLY | OFlags::APPEND)
    }

    fn pread(file: &mut OwnedFd, buffer: &mut [u8], offset: u64) -> Result<usize> {
        Ok(rustix::io::pread(file, buffer, offset)?)
    }

    fn append(file: &mut OwnedFd, data: &[u8]) -> Result<usize> {
        Ok(rustix::io::write(file, data)?)
    }

    fn truncate(file: &mut OwnedFd) -> Result<()> {
        Ok(fs::ftruncate(file, 0)?)
    }
}

fn open(path: &CStr, flags: OFlags) -> Result<OwnedFd> {
    Ok(fs::open(path, flags, Mode::from_raw_mode(0o666))?)
}
