//! `fd_readdir`. A module's cookies are counts of entries; `crate::cookies` maps them to
//! lightfoot's.

use lightfoot::{Errno, FileType};

use super::abi;
use super::call::Call;
use super::failure::Outcome;
use super::memory::record;
use crate::fd_table::{Entry, OpenFile};

/// Lightfoot's listings leave these out, so they are added here as the first two entries.
const DOTS: [&[u8]; 2] = [b".", b".."];

impl Call<'_> {
    pub(super) fn fd_readdir(
        &mut self,
        fd: u32,
        buffer: u32,
        len: u32,
        cookie: u64,
        out: u32,
    ) -> Outcome {
        let Entry::OpenFile(OpenFile { descriptor: dir, cookies, .. }) = self.table.get(fd)? else {
            return Err(Errno::EBADF.into());
        };
        if !dir.is_dir() {
            return Err(Errno::ENOTDIR.into());
        }
        let mut dirents = DirentWriter(self.memory.bytes_mut(buffer, len)?);
        let shift = DOTS.len() as u64;
        if cookie < shift {
            // The guest cannot reach the parent through this descriptor, so `..` has the
            // directory's own inode number, as in a root.
            let ino = dir.file.metadata()?.ino();
            for (next, name) in (1..).zip(DOTS).skip(cookie as usize) {
                dirents.add(next, ino, FileType::Directory, name);
            }
        }
        let start = cookie.saturating_sub(shift);
        let mut entries = dir.file.read_dir(cookies.rewind_to(start));
        // The guest takes a buffer that is not full for the end of the directory, so an error has
        // to be returned now and not by the next call.
        while !dirents.0.is_empty()
            && let Some(entry) = entries.next().transpose()?
        {
            let next = cookies.advance(entry.cookie());
            if next > start {
                dirents.add(next + shift, entry.ino(), entry.file_type(), entry.name());
            }
        }
        let used = len - dirents.0.len() as u32;
        self.memory.put(out, used.to_le_bytes())
    }
}

/// The unused part of the guest's buffer. As WASI requires, the last entry is cut off at its end.
struct DirentWriter<'a>(&'a mut [u8]);

impl DirentWriter<'_> {
    fn add(&mut self, next: u64, ino: u64, file_type: FileType, name: &[u8]) {
        let head: [u8; 24] =
            record(&[next, ino, name.len() as u64 | abi::file_type(file_type) << 32]);
        for part in [&head, name] {
            let count = part.len().min(self.0.len());
            let (filled, rest) = std::mem::take(&mut self.0).split_at_mut(count);
            filled.copy_from_slice(&part[..count]);
            self.0 = rest;
        }
    }
}
