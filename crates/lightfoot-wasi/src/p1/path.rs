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
    pub(super) fn path_open(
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
            (flags.contains(Fdflags::DSYNC), OpenFlags::DSYNC),
            (flags.intersects(Fdflags::SYNC | Fdflags::RSYNC), OpenFlags::SYNC),
        ] {
            if is_asked {
                linux |= flag;
            }
        }
        let path = self.memory.bytes(path, len)?;
        let descriptor =
            Arc::new(self.table.descriptor(fd)?.open(path, follows(lookup)?, linux)?);
        self.memory.put(out, self.table.add(OpenFile::new(descriptor, flags)).to_le_bytes())
    }

    pub(super) fn path_filestat_get(
        &mut self,
        fd: u32,
        lookup: u32,
        path: u32,
        len: u32,
        out: u32,
    ) -> Outcome {
        let path = self.memory.bytes(path, len)?;
        let metadata = self.table.descriptor(fd)?.metadata_at(path, follows(lookup)?)?;
        self.memory.put(out, abi::filestat(&metadata))
    }

    pub(super) fn path_filestat_set_times(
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
        Ok(self.table.descriptor(fd)?.set_times_at(path, follows(lookup)?, times)?)
    }

    pub(super) fn path_create_directory(&mut self, fd: u32, path: u32, len: u32) -> Outcome {
        Ok(self.table.descriptor(fd)?.create_dir(self.memory.bytes(path, len)?)?)
    }

    pub(super) fn path_remove_directory(&mut self, fd: u32, path: u32, len: u32) -> Outcome {
        Ok(self.table.descriptor(fd)?.remove_dir(self.memory.bytes(path, len)?)?)
    }

    pub(super) fn path_unlink_file(&mut self, fd: u32, path: u32, len: u32) -> Outcome {
        Ok(self.table.descriptor(fd)?.remove_file(self.memory.bytes(path, len)?)?)
    }

    pub(super) fn path_rename(
        &mut self,
        fd: u32,
        from: u32,
        from_len: u32,
        to_fd: u32,
        to: u32,
        to_len: u32,
    ) -> Outcome {
        let (from, to) = (self.memory.bytes(from, from_len)?, self.memory.bytes(to, to_len)?);
        Ok(self.table.descriptor(fd)?.rename(from, self.table.descriptor(to_fd)?, to)?)
    }

    pub(super) fn path_link(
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
        let (from_dir, to_dir) = (self.table.descriptor(fd)?, self.table.descriptor(to_fd)?);
        Ok(from_dir.link(from, follows(lookup)?, to_dir, to)?)
    }

    pub(super) fn path_symlink(
        &mut self,
        target: u32,
        target_len: u32,
        fd: u32,
        path: u32,
        len: u32,
    ) -> Outcome {
        let (target, path) =
            (self.memory.bytes(target, target_len)?, self.memory.bytes(path, len)?);
        Ok(self.table.descriptor(fd)?.symlink(target, path)?)
    }

    pub(super) fn path_readlink(
        &mut self,
        fd: u32,
        path: u32,
        len: u32,
        buffer: u32,
        buffer_len: u32,
        out: u32,
    ) -> Outcome {
        let target = self.table.descriptor(fd)?.read_link(self.memory.bytes(path, len)?)?;
        let count = target.len().min(buffer_len as usize);
        self.memory.bytes_mut(buffer, count as u32)?.copy_from_slice(&target[..count]);
        self.memory.put(out, (count as u32).to_le_bytes())
    }
}
