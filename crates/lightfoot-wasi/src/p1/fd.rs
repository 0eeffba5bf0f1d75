//! The calls on an open descriptor.

use std::sync::Arc;

use lightfoot::{Allocate, Errno, Whence};
use wasmtime_wasi::p1::types::{self, Advice, Fdflags, Rights};

use super::abi::{self, decode};
use super::call::Call;
use super::failure::{Failure, Outcome};
use super::memory::{Memory, field, record};
use crate::fd_table::Entry;

/// Linux's `IOV_MAX`.
const MAX_BUFFERS: u32 = 1024;
/// The most bytes that one call transfers on Linux. It fits in a guest's `ssize_t`.
const MAX_TRANSFER: u32 = 0x7fff_f000;

/// An append of up to this many bytes from several buffers is joined into one write. C's stdio
/// sends one line as two buffers, and another process's append must not land between them.
const MAX_GATHERED: usize = 64 << 10;

const FILE_ONLY: Rights = Rights::FD_READ
    .union(Rights::FD_WRITE)
    .union(Rights::FD_SEEK)
    .union(Rights::FD_TELL)
    .union(Rights::FD_ADVISE)
    .union(Rights::FD_ALLOCATE)
    .union(Rights::FD_FILESTAT_SET_SIZE)
    .union(Rights::PATH_FILESTAT_SET_SIZE);

impl Call<'_> {
    pub(super) fn fd_read(&mut self, fd: u32, iovs: u32, len: u32, out: u32) -> Outcome {
        let file = &self.table.descriptor(fd)?.file;
        transfer(&mut self.memory, iovs, len, out, |buffer, _| file.read_next(buffer))
    }

    pub(super) fn fd_write(&mut self, fd: u32, iovs: u32, len: u32, out: u32) -> Outcome {
        let open = self.table.open(fd, Errno::EBADF)?;
        let (file, appends) = (&open.descriptor.file, open.flags.contains(Fdflags::APPEND));
        if appends && let Some(whole) = gathered(&self.memory, iovs, len)? {
            return self.memory.put(out, (file.append(&whole)? as u32).to_le_bytes());
        }
        transfer(&mut self.memory, iovs, len, out, |data, _| {
            if appends { file.append(data) } else { file.write_next(data) }
        })
    }

    pub(super) fn fd_pread(&mut self, fd: u32, iovs: u32, len: u32, at: u64, out: u32) -> Outcome {
        let file = &self.table.open(fd, Errno::ESPIPE)?.descriptor.file;
        transfer(&mut self.memory, iovs, len, out, |buffer, done| {
            file.read_at(buffer, at.saturating_add(done))
        })
    }

    pub(super) fn fd_pwrite(&mut self, fd: u32, iovs: u32, len: u32, at: u64, out: u32) -> Outcome {
        let file = &self.table.open(fd, Errno::ESPIPE)?.descriptor.file;
        transfer(&mut self.memory, iovs, len, out, |data, done| {
            file.write_at(data, at.saturating_add(done))
        })
    }

    pub(super) fn fd_seek(&mut self, fd: u32, distance: i64, whence: u32, out: u32) -> Outcome {
        let file = self.table.open(fd, Errno::ESPIPE)?.descriptor.plain_file()?;
        let whence = match decode(whence)? {
            types::Whence::Set => Whence::Start,
            types::Whence::Cur => Whence::Current,
            types::Whence::End => Whence::End,
        };
        self.memory.put(out, file.seek_to(distance, whence)?.to_le_bytes())
    }

    pub(super) fn fd_tell(&mut self, fd: u32, out: u32) -> Outcome {
        self.fd_seek(fd, 0, types::Whence::Cur as u32, out)
    }

    /// Advice may be ignored, and no back end takes any.
    pub(super) fn fd_advise(&mut self, fd: u32, _offset: u64, _len: u64, advice: u32) -> Outcome {
        self.table.open(fd, Errno::ESPIPE)?.descriptor.plain_file()?;
        decode::<Advice>(advice).map(drop)
    }

    pub(super) fn fd_allocate(&mut self, fd: u32, offset: u64, len: u64) -> Outcome {
        Ok(self.table.descriptor(fd)?.file.allocate(Allocate::Extend, offset, len)?)
    }

    pub(super) fn fd_sync(&mut self, fd: u32) -> Outcome {
        Ok(self.table.open(fd, Errno::EINVAL)?.descriptor.file.sync_all()?)
    }

    pub(super) fn fd_datasync(&mut self, fd: u32) -> Outcome {
        Ok(self.table.open(fd, Errno::EINVAL)?.descriptor.file.sync_data()?)
    }

    pub(super) fn fd_close(&mut self, fd: u32) -> Outcome {
        if let Entry::OpenFile(open) = self.table.remove(fd)?
            && let Some(descriptor) = Arc::into_inner(open.descriptor)
        {
            descriptor.file.close()?;
        }
        Ok(())
    }

    pub(super) fn fd_renumber(&mut self, from: u32, to: u32) -> Outcome {
        Ok(self.table.renumber(from, to)?)
    }

    pub(super) fn fd_fdstat_get(&mut self, fd: u32, out: u32) -> Outcome {
        let open = match self.table.get(fd)? {
            &mut Entry::Stdio(stream) => return self.stdio_fdstat(stream, out),
            Entry::OpenFile(open) => open,
        };
        let file = &open.descriptor.file;
        let file_type = file.file_type();
        let mut rights = Rights::all();
        if file_type.is_dir() {
            rights.remove(FILE_ONLY);
        } else {
            rights.remove(Rights::FD_READDIR);
            rights.set(Rights::FD_READ, file.flags().reads());
            rights.set(Rights::FD_WRITE, file.flags().writes());
        }
        // A C library masks the rights that it asks for with the inheritable ones. If a read-only
        // directory offered fewer, an open for writing would silently become an open for reading.
        let inheriting = if file_type.is_dir() { Rights::all() } else { rights };
        let head = abi::file_type(file_type) | u64::from(open.flags.bits()) << 16;
        self.memory.put::<24>(out, record(&[head, rights.bits(), inheriting.bits()]))
    }

    /// Like Linux's `F_SETFL`, this does not change the flags for synchronous writing.
    pub(super) fn fd_fdstat_set_flags(&mut self, fd: u32, flags: u32) -> Outcome {
        let Entry::OpenFile(open) = self.table.get(fd)? else {
            return Err(Errno::EBADF.into());
        };
        let changing = Fdflags::APPEND | Fdflags::NONBLOCK;
        open.flags = open.flags.difference(changing) | decode::<Fdflags>(flags)? & changing;
        Ok(())
    }

    /// Unsupported, as in Wasmtime: later versions of WASI have dropped rights.
    pub(super) fn fd_fdstat_set_rights(&mut self, fd: u32, _: u64, _: u64) -> Outcome {
        self.table.descriptor(fd)?;
        Err(Errno::EOPNOTSUPP.into())
    }

    pub(super) fn fd_filestat_get(&mut self, fd: u32, out: u32) -> Outcome {
        match self.table.get(fd)? {
            &mut Entry::Stdio(stream) => self.stdio_filestat(stream, out),
            Entry::OpenFile(open) => {
                self.memory.put(out, abi::filestat(&open.descriptor.file.metadata()?))
            }
        }
    }

    pub(super) fn fd_filestat_set_size(&mut self, fd: u32, size: u64) -> Outcome {
        Ok(self.table.descriptor(fd)?.file.set_len(size)?)
    }

    pub(super) fn fd_filestat_set_times(
        &mut self,
        fd: u32,
        accessed: u64,
        modified: u64,
        which: u32,
    ) -> Outcome {
        Ok(self.table.descriptor(fd)?.set_times(abi::times(accessed, modified, which)?)?)
    }

    pub(super) fn fd_prestat_get(&mut self, fd: u32, out: u32) -> Outcome {
        let name = self.table.open(fd, Errno::EBADF)?.name.as_ref().ok_or(Errno::EBADF)?;
        self.memory.put(out, ((name.len() as u64) << 32).to_le_bytes())
    }

    pub(super) fn fd_prestat_dir_name(&mut self, fd: u32, buffer: u32, len: u32) -> Outcome {
        let name = self.table.open(fd, Errno::ENOTDIR)?.name.as_ref().ok_or(Errno::ENOTDIR)?;
        if name.len() > len as usize {
            return Err(Errno::ENAMETOOLONG.into());
        }
        self.memory.bytes_mut(buffer, name.len() as u32)?.copy_from_slice(name.as_bytes());
        Ok(())
    }
}

/// Calls `step` on each of the `len` buffers in `iovs`, with the bytes transferred so far, until a
/// transfer is short. Writes the total to `out`.
#[inline]
fn transfer(
    memory: &mut Memory,
    iovs: u32,
    len: u32,
    out: u32,
    step: impl Fn(&mut [u8], u64) -> lightfoot::Result<usize>,
) -> Outcome {
    if len > MAX_BUFFERS {
        return Err(Errno::EINVAL.into());
    }
    let mut done = 0;
    for index in 0..len as usize {
        let item = &memory.bytes(iovs, len * 8)?[index * 8..];
        let [at, size] = [0, 4].map(|offset| u32::from_le_bytes(field(item, offset)));
        // An empty buffer's pointer may be anything.
        let buffer = if size == 0 { &mut [] } else { memory.bytes_mut(at, size)? };
        let allowed = size.min(MAX_TRANSFER - done) as usize;
        let count = match step(&mut buffer[..allowed], done.into()) {
            Ok(count) => count as u32,
            Err(error) if done == 0 => return Err(Failure::from(error)),
            // Report the bytes that were transferred. The next call meets the error again.
            Err(_) => break,
        };
        done += count;
        if count < size {
            break;
        }
    }
    memory.put(out, done.to_le_bytes())
}

/// The contents of the buffers joined, if there are several and they fit in `MAX_GATHERED`.
fn gathered(memory: &Memory, iovs: u32, len: u32) -> Outcome<Option<Vec<u8>>> {
    if !(2..=MAX_BUFFERS).contains(&len) {
        return Ok(None);
    }
    let mut whole = Vec::new();
    for item in memory.bytes(iovs, len * 8)?.chunks(8) {
        match [0, 4].map(|offset| u32::from_le_bytes(field(item, offset))) {
            [_, 0] => {}
            [_, size] if size as usize > MAX_GATHERED - whole.len() => return Ok(None),
            [at, size] => whole.extend_from_slice(memory.bytes(at, size)?),
        }
    }
    Ok(Some(whole))
}
