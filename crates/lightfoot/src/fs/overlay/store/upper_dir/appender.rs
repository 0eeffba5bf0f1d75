//! The journal of a directory of changes, open for writing.
//!
//! Spare room is allocated beyond its end. A change that takes space has to leave that room, while
//! one that frees space may use it up. So files can be removed even when the disk is full.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustix::fs::FallocateFlags;

use crate::fs::overlay::store::journal::{Extent, seal};

const ROOM: u64 = 64 << 10;

pub(super) struct Appender {
    file: File,
    pub(super) len: u64,
    /// The journal's length when it was opened.
    pub(super) opened_len: u64,
    /// Its length when it was written afresh.
    pub(super) fresh_len: u64,
    /// The journal's length after its last seal.
    sealed_len: u64,
    allocated_len: u64,
}

impl Appender {
    /// The first `len` bytes of `file` are whole frames.
    fn new(file: File, len: u64) -> io::Result<Appender> {
        if file.metadata()?.len() > len {
            file.set_len(len)?;
        }
        let mut journal = Appender {
            file,
            len,
            opened_len: len,
            fresh_len: len,
            sealed_len: len,
            allocated_len: 0,
        };
        let _ = journal.keep_room(len);
        Ok(journal)
    }

    /// Goes on with an old journal, whose end may not be on storage.
    pub(super) fn resume(file: File, extent: Extent) -> io::Result<Appender> {
        Ok(Appender {
            fresh_len: extent.fresh_len,
            sealed_len: 0,
            ..Appender::new(file, extent.len)?
        })
    }

    /// As [`Appender::new`], but fails if the spare room cannot be had. A journal must not replace
    /// another without it.
    pub(super) fn with_room(file: File, len: u64) -> io::Result<Appender> {
        let mut journal = Appender::new(file, len)?;
        journal.keep_room(len).map(|()| journal)
    }

    fn keep_room(&mut self, end: u64) -> io::Result<()> {
        if self.allocated_len < end + ROOM {
            let len = end + 2 * ROOM - self.len;
            match rustix::fs::fallocate(&self.file, FallocateFlags::KEEP_SIZE, self.len, len) {
                Err(full @ (rustix::io::Errno::NOSPC | rustix::io::Errno::DQUOT)) => {
                    return Err(full.into());
                }
                // Not every filesystem has `fallocate`.
                _ => self.allocated_len = self.len + len,
            }
        }
        Ok(())
    }

    pub(super) fn write(&mut self, frame: &[u8], may_use_room: bool) -> io::Result<()> {
        let kept = self.keep_room(self.len + frame.len() as u64);
        if !may_use_room {
            kept?;
        }
        self.file.write_all_at(frame, self.len).inspect_err(|_| {
            let _ = self.file.set_len(self.len);
            self.allocated_len = 0;
        })?;
        self.len += frame.len() as u64;
        Ok(())
    }

    pub(super) fn sync(&mut self) -> io::Result<()> {
        if self.len > self.sealed_len {
            self.file.sync_data()?;
            // The changes are on storage even if the seal cannot be written.
            let _ = self.write(&seal(), true);
            self.sealed_len = self.len;
        }
        Ok(())
    }
}
