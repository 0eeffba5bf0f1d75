//! The calls on an open descriptor, other than reads and writes.

use lightfoot::{Allocate, Errno, Whence};
use wasmtime_wasi::p1::types::{self, Advice, Fdflags, Rights};

use super::abi::{self, decode};
use super::call::Call;
use super::failure::Outcome;
use super::memory::record;
use crate::fd_table::Entry;

const FILE_ONLY: Rights = Rights::FD_READ
    .union(Rights::FD_WRITE)
    .union(Rights::FD_SEEK)
    .union(Rights::FD_TELL)
    .union(Rights::FD_ADVISE)
    .union(Rights::FD_ALLOCATE)
    .union(Rights::FD_FILESTAT_SET_SIZE)
    .union(Rights::PATH_FILESTAT_SET_SIZE);

impl Call<'_> {
    pub(super) async fn fd_seek(
        &mut self,
        fd: u32,
        distance: i64,
        whence: u32,
        out: u32,
    ) -> Outcome {
        let this = &self.table.open(fd, Errno::ESPIPE)?.descriptor;
        this.plain_file()?;
        let whence = match decode(whence)? {
            types::Whence::Set => Whence::Start,
            types::Whence::Cur => Whence::Current,
            types::Whence::End => Whence::End,
        };
        let seek = self.mode.start(this, [], move |this, []| this.file.seek_to(distance, whence));
        self.memory.put(out, seek.finish().await?.to_le_bytes())
    }

    pub(super) async fn fd_tell(&mut self, fd: u32, out: u32) -> Outcome {
        self.fd_seek(fd, 0, types::Whence::Cur as u32, out).await
    }

    /// Advice may be ignored, and no back end takes any.
    pub(super) fn fd_advise(&mut self, fd: u32, _offset: u64, _len: u64, advice: u32) -> Outcome {
        self.table.open(fd, Errno::ESPIPE)?.descriptor.plain_file()?;
        decode::<Advice>(advice).map(drop)
    }

    pub(super) async fn fd_allocate(&mut self, fd: u32, offset: u64, len: u64) -> Outcome {
        let allocate = self.mode.start(self.table.descriptor(fd)?, [], move |this, []| {
            this.file.allocate(Allocate::Extend, offset, len)
        });
        Ok(allocate.finish().await?)
    }

    pub(super) async fn fd_sync(&mut self, fd: u32) -> Outcome {
        let this = &self.table.open(fd, Errno::EINVAL)?.descriptor;
        Ok(self.mode.start(this, [], |this, []| this.file.sync_all()).finish().await?)
    }

    pub(super) async fn fd_datasync(&mut self, fd: u32) -> Outcome {
        let this = &self.table.open(fd, Errno::EINVAL)?.descriptor;
        Ok(self.mode.start(this, [], |this, []| this.file.sync_data()).finish().await?)
    }

    pub(super) async fn fd_close(&mut self, fd: u32) -> Outcome {
        let Entry::OpenFile(open) = self.table.remove(fd)? else { return Ok(()) };
        Ok(self.mode.close(open.descriptor).finish().await?)
    }

    /// As with `dup2`, an error in closing the file that had the number is lost.
    pub(super) async fn fd_renumber(&mut self, from: u32, to: u32) -> Outcome {
        if let Some(Entry::OpenFile(former)) = self.table.renumber(from, to)? {
            let _ = self.mode.close(former.descriptor).finish().await;
        }
        Ok(())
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

    pub(super) async fn fd_filestat_get(&mut self, fd: u32, out: u32) -> Outcome {
        match self.table.get(fd)? {
            &mut Entry::Stdio(stream) => self.stdio_filestat(stream, out),
            Entry::OpenFile(open) => {
                let stat = self.mode.start(&open.descriptor, [], |this, []| this.file.metadata());
                self.memory.put(out, abi::filestat(&stat.finish().await?))
            }
        }
    }

    pub(super) async fn fd_filestat_set_size(&mut self, fd: u32, size: u64) -> Outcome {
        let this = self.table.descriptor(fd)?;
        Ok(self.mode.start(this, [], move |this, []| this.file.set_len(size)).finish().await?)
    }

    pub(super) async fn fd_filestat_set_times(
        &mut self,
        fd: u32,
        accessed: u64,
        modified: u64,
        which: u32,
    ) -> Outcome {
        let (this, times) = (self.table.descriptor(fd)?, abi::times(accessed, modified, which)?);
        Ok(self.mode.start(this, [], move |this, []| this.set_times(times)).finish().await?)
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
