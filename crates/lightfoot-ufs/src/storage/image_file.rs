//! A file or device of the host, locked against other writers.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::path::Path;

use lightfoot::{Errno, Error, Result};

use super::Storage;

/// A file or device. Until it is unmounted or dropped, no other lightfoot can write it; and if it was opened
/// for writing, no other can read it, nor can QEMU use it.
#[derive(Debug)]
pub struct ImageFile {
    file: File,
    size: u64,
    /// The id of the process that took the lock.
    locker: u32,
}

impl ImageFile {
    /// Opens and locks a file or device: for reading, and with `write` for writing too.
    ///
    /// # Errors
    /// Those of opening the file. EINVAL if it is no file or device. EBUSY if it is locked.
    pub fn open(path: impl AsRef<Path>, write: bool) -> Result<ImageFile> {
        let path = path.as_ref();
        let named = |error: io::Error| {
            Error::with_reason(Error::from(error).errno(), format!("cannot open {path:?}"))
        };
        // Opening a FIFO would wait for ever.
        let file_type = std::fs::metadata(path).map_err(named)?.file_type();
        if !file_type.is_file() && !is_device(file_type) {
            return Err(Error::with_reason(
                Errno::EINVAL,
                format!("{path:?} is no file or device"),
            ));
        }
        ImageFile::new(File::options().read(true).write(write).open(path).map_err(named)?, write)
    }

    /// As [`ImageFile::open`], for a file that is open already.
    pub fn new(mut file: File, write: bool) -> Result<ImageFile> {
        if !try_lock(&file, if write { Lock::Write } else { Lock::Read })? {
            let reason = "the image is in use by another program, such as QEMU or lightfoot; stop that first";
            return Err(Error::with_reason(Errno::EBUSY, reason));
        }
        Ok(ImageFile { size: file.seek(SeekFrom::End(0))?, file, locker: std::process::id() })
    }
}

/// The child of a fork shares the lock. So closing the descriptor would not release it, and the child
/// must not release it either.
impl Drop for ImageFile {
    fn drop(&mut self) {
        if self.locker == std::process::id() {
            self.close();
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Lock {
    None,
    Read,
    Write,
}

/// QEMU marks an image as in use with open-file-description locks on a few bytes from offset 100. A
/// writer locks every byte, so it and QEMU exclude each other. A reader locks only byte 0, which
/// excludes other lightfoot writers but not QEMU.
#[cfg(target_os = "linux")]
#[expect(unsafe_code)]
fn try_lock(file: &File, wanted: Lock) -> io::Result<bool> {
    use std::os::fd::AsRawFd;

    // SAFETY: it is a struct of integers, for which zeros are valid: here, the whole file.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    lock.l_type = [libc::F_UNLCK, libc::F_RDLCK, libc::F_WRLCK][wanted as usize] as _;
    lock.l_len = (wanted == Lock::Read).into();
    // SAFETY: the descriptor is open, and the call only reads `lock`.
    if unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &raw const lock) } == 0 {
        return Ok(true);
    }
    let error = io::Error::last_os_error();
    if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) {
        Ok(false)
    } else {
        Err(error)
    }
}

#[cfg(not(target_os = "linux"))]
fn try_lock(file: &File, wanted: Lock) -> io::Result<bool> {
    match match wanted {
        Lock::None => return file.unlock().map(|()| true),
        Lock::Read => file.try_lock_shared(),
        Lock::Write => file.try_lock(),
    } {
        Err(std::fs::TryLockError::WouldBlock) => Ok(false),
        result => result.map(|()| true).map_err(io::Error::from),
    }
}

#[cfg(unix)]
fn is_device(file_type: std::fs::FileType) -> bool {
    use std::os::unix::fs::FileTypeExt;
    file_type.is_block_device() || file_type.is_char_device()
}

#[cfg(not(unix))]
fn is_device(_: std::fs::FileType) -> bool {
    false
}

impl Storage for ImageFile {
    fn size(&self) -> u64 {
        self.size
    }

    #[cfg(unix)]
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        std::os::unix::fs::FileExt::read_exact_at(&self.file, buffer, offset)
    }

    #[cfg(unix)]
    fn write_at(&self, data: &[u8], offset: u64) -> io::Result<()> {
        std::os::unix::fs::FileExt::write_all_at(&self.file, data, offset)
    }

    #[cfg(windows)]
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let count = std::os::windows::fs::FileExt::seek_read(&self.file, buffer, offset)?;
        (count == buffer.len()).then_some(()).ok_or(io::ErrorKind::UnexpectedEof.into())
    }

    #[cfg(windows)]
    fn write_at(&self, data: &[u8], offset: u64) -> io::Result<()> {
        let count = std::os::windows::fs::FileExt::seek_write(&self.file, data, offset)?;
        (count == data.len()).then_some(()).ok_or(io::ErrorKind::WriteZero.into())
    }

    fn flush(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn close(&self) {
        // If this fails, closing the descriptor unlocks it.
        let _ = try_lock(&self.file, Lock::None);
    }
}
