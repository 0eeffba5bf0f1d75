//! The calls on a path relative to a directory. Paths are read in place in the guest's memory.

#![expect(clippy::too_many_arguments, reason = "the signatures are WASI's")]

use std::sync::Arc;

use lightfoot::OpenFlags;
use wasmtime_wasi::p1::types::{Fdflags, Lookupflags, Oflags, Rights};

use super::abi::{self, decode};
use super::call::Call;
use super::failure::Outcome;
use crate::descriptor::access_mode;
use crate::fd_table::OpenFile;

#[inline]
fn follows(lookup: u32) -> Outcome<bool> {
    Ok(decode::<Lookupflags>(lookup)?.contains(Lookupflags::SYMLINK_FOLLOW))
}

impl Call<'_> {
    pub(super) async fn path_open(
        &mut self,
        fd: u32,
        lookup: u32,
        path: u32,
        len: u32,
        how: u32,
        rights: u64,
        _inheriting: u64,
        flags: u32,
        out: u32,
    ) -> Outcome {
        let (how, flags): (Oflags, Fdflags) = (decode(how)?, decode(flags)?);
        let rights = Rights::from_bits_truncate(rights);
        let mut linux =
            access_mode(rights.contains(Rights::FD_READ), rights.contains(Rights::FD_WRITE));
        // `O_APPEND` is left out because the guest can turn it off later. `fd_write` checks the
        // flag.
        for (is_asked, flag) in [
            (how.contains(Oflags::CREAT), OpenFlags::CREAT),
            (how.contains(Oflags::DIRECTORY), OpenFlags::DIRECTORY),
            (how.contains(Oflags::EXCL), OpenFlags::EXCL),
            (how.contains(Oflags::TRUNC), OpenFlags::TRUNC),
            (flags.contains(Fdflags::NONBLOCK), OpenFlags::NONBLOCK),
            (flags.contains(Fdflags::DSYNC), OpenFlags::DSYNC),
            (flags.intersects(Fdflags::SYNC | Fdflags::RSYNC), OpenFlags::SYNC),
        ] {
            if is_asked {
                linux |= flag;
            }
        }
        let (path, follows) = (self.memory.bytes(path, len)?, follows(lookup)?);
        let open = self.mode.start(self.table.descriptor(fd)?, [path], move |this, [path]| {
            let opened = this.open(path, follows, linux)?;
            // `NONBLOCK` has done its work for opening a FIFO. From here on the guest's own flag counts.
            if linux.contains(OpenFlags::NONBLOCK) && opened.is_pollable() {
                opened.file.set_status_flags(OpenFlags::empty())?;
            }
            Ok(Arc::new(opened))
        });
        let descriptor = open.finish().await?;
        self.memory.put(out, self.table.add(OpenFile::new(descriptor, flags)).to_le_bytes())
    }

    pub(super) async fn path_filestat_get(
        &mut self,
        fd: u32,
        lookup: u32,
        path: u32,
        len: u32,
        out: u32,
    ) -> Outcome {
        let (path, this) = (self.memory.bytes(path, len)?, self.table.descriptor(fd)?);
        let follows = follows(lookup)?;
        let stat =
            self.mode.start(this, [path], move |this, [path]| this.metadata_at(path, follows));
        self.memory.put(out, abi::filestat(&stat.finish().await?))
    }

    pub(super) async fn path_filestat_set_times(
        &mut self,
        fd: u32,
        lookup: u32,
        path: u32,
        len: u32,
        accessed: u64,
        modified: u64,
        which: u32,
    ) -> Outcome {
        let (path, times) = (self.memory.bytes(path, len)?, abi::times(accessed, modified, which)?);
        let (this, follows) = (self.table.descriptor(fd)?, follows(lookup)?);
        let set = self
            .mode
            .start(this, [path], move |this, [path]| this.set_times_at(path, follows, times));
        Ok(set.finish().await?)
    }

    pub(super) async fn path_create_directory(&mut self, fd: u32, path: u32, len: u32) -> Outcome {
        let (this, path) = (self.table.descriptor(fd)?, self.memory.bytes(path, len)?);
        Ok(self.mode.start(this, [path], |this, [path]| this.create_dir(path)).finish().await?)
    }

    pub(super) async fn path_remove_directory(&mut self, fd: u32, path: u32, len: u32) -> Outcome {
        let (this, path) = (self.table.descriptor(fd)?, self.memory.bytes(path, len)?);
        Ok(self.mode.start(this, [path], |this, [path]| this.remove_dir(path)).finish().await?)
    }

    pub(super) async fn path_unlink_file(&mut self, fd: u32, path: u32, len: u32) -> Outcome {
        let (this, path) = (self.table.descriptor(fd)?, self.memory.bytes(path, len)?);
        Ok(self.mode.start(this, [path], |this, [path]| this.remove_file(path)).finish().await?)
    }

    pub(super) async fn path_rename(
        &mut self,
        fd: u32,
        from: u32,
        from_len: u32,
        to_fd: u32,
        to: u32,
        to_len: u32,
    ) -> Outcome {
        let (from, to) = (self.memory.bytes(from, from_len)?, self.memory.bytes(to, to_len)?);
        let (this, dir) = (self.table.descriptor(fd)?, Arc::clone(self.table.descriptor(to_fd)?));
        let rename =
            self.mode.start(this, [from, to], move |this, [from, to]| this.rename(from, &dir, to));
        Ok(rename.finish().await?)
    }

    pub(super) async fn path_link(
        &mut self,
        fd: u32,
        lookup: u32,
        from: u32,
        from_len: u32,
        to_fd: u32,
        to: u32,
        to_len: u32,
    ) -> Outcome {
        let (from, to) = (self.memory.bytes(from, from_len)?, self.memory.bytes(to, to_len)?);
        let (this, dir) = (self.table.descriptor(fd)?, Arc::clone(self.table.descriptor(to_fd)?));
        let follows = follows(lookup)?;
        let link = self
            .mode
            .start(this, [from, to], move |this, [from, to]| this.link(from, follows, &dir, to));
        Ok(link.finish().await?)
    }

    pub(super) async fn path_symlink(
        &mut self,
        target: u32,
        target_len: u32,
        fd: u32,
        path: u32,
        len: u32,
    ) -> Outcome {
        let (target, path) =
            (self.memory.bytes(target, target_len)?, self.memory.bytes(path, len)?);
        let this = self.table.descriptor(fd)?;
        let link = self
            .mode
            .start(this, [target, path], |this, [target, path]| this.symlink(target, path));
        Ok(link.finish().await?)
    }

    pub(super) async fn path_readlink(
        &mut self,
        fd: u32,
        path: u32,
        len: u32,
        buffer: u32,
        buffer_len: u32,
        out: u32,
    ) -> Outcome {
        let (this, path) = (self.table.descriptor(fd)?, self.memory.bytes(path, len)?);
        let target =
            self.mode.start(this, [path], |this, [path]| this.read_link(path)).finish().await?;
        let count = target.len().min(buffer_len as usize);
        self.memory.bytes_mut(buffer, count as u32)?.copy_from_slice(&target[..count]);
        self.memory.put(out, (count as u32).to_le_bytes())
    }
}
