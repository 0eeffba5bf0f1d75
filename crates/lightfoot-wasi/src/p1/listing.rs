//! `fd_readdir`. A module's cookies are counts of entries; `crate::cookies` maps them to
//! lightfoot's.

use std::io::Write;
use std::sync::Arc;

use lightfoot::{Errno, FileType, Result};

use super::abi;
use super::call::Call;
use super::failure::Outcome;
use super::memory::record;
use crate::cookies::CookieMap;
use crate::descriptor::Descriptor;
use crate::fd_table::{Entry, OpenFile};
use crate::wait::hop;

/// Lightfoot's listings leave these out, so they are added here as the first two entries.
const DOTS: [&[u8]; 2] = [b".", b".."];

impl Call<'_> {
    pub(super) async fn fd_readdir(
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
        let buffer = self.memory.bytes_mut(buffer, len)?;
        let used = if self.mode.hops(dir) {
            let (dir, mut taken) = (Arc::clone(dir), std::mem::take(cookies));
            let copy;
            (copy, *cookies) = hop(move || {
                let mut copy = Vec::new();
                (list(&dir, &mut taken, cookie, len as usize, &mut copy).map(|_| copy), taken)
            })
            .await;
            let copy = copy?;
            buffer[..copy.len()].copy_from_slice(&copy);
            copy.len()
        } else {
            list(dir, cookies, cookie, len as usize, buffer)?
        };
        self.memory.put(out, (used as u32).to_le_bytes())
    }
}

/// Writes up to `len` bytes of entries, and returns how many. As WASI requires, the last entry is cut off at that length.
fn list(
    dir: &Descriptor,
    cookies: &mut CookieMap,
    cookie: u64,
    len: usize,
    mut output: impl Write,
) -> Result<usize> {
    let mut room = len;
    let mut add = |next: u64, ino: u64, file_type: FileType, name: &[u8]| -> Result<bool> {
        let head: [u8; 24] =
            record(&[next, ino, name.len() as u64 | abi::file_type(file_type) << 32]);
        for part in [&head, name] {
            room -= output.write(&part[..part.len().min(room)])?;
        }
        Ok(room > 0)
    };
    let (shift, mut has_room) = (DOTS.len() as u64, len > 0);
    if cookie < shift {
        // The guest cannot reach the parent through this descriptor, so `..` has the
        // directory's own inode number, as in a root.
        let ino = dir.file.metadata()?.ino();
        for (next, name) in (1..).zip(DOTS).skip(cookie as usize) {
            has_room = add(next, ino, FileType::Directory, name)?;
        }
    }
    let start = cookie.saturating_sub(shift);
    let mut entries = dir.file.read_dir(cookies.rewind_to(start));
    // The guest takes a buffer that is not full for the end of the directory, so an error has
    // to be returned now and not by the next call.
    while has_room && let Some(entry) = entries.next().transpose()? {
        let next = cookies.advance(entry.cookie());
        if next > start {
            has_room = add(next + shift, entry.ino(), entry.file_type(), entry.name())?;
        }
    }
    Ok(len - room)
}
