//! `fd_readdir`. Its cookies are the core's, so a listing misses nothing while names come and go.

use lightfoot::{Errno, FileType};

use super::abi;
use super::call::{Call, Outcome};
use super::memory::record;

/// They take the first cookies.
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
        let dir = self.table.descriptor(fd)?;
        if !dir.is_dir() {
            return Err(Errno::ENOTDIR.into());
        }
        let mut room = Room(self.memory.bytes_mut(buffer, len)?);
        let shift = DOTS.len() as u64;
        if cookie < shift {
            // The parent cannot be reached from this descriptor, so `..` shows it as a root.
            let ino = dir.file.metadata()?.ino();
            for (next, name) in (1..).zip(DOTS).skip(cookie as usize) {
                room.add(next, ino, FileType::Directory, name);
            }
        }
        let mut entries = dir.file.read_dir(cookie.saturating_sub(shift));
        // A buffer that is not full means the end, so an error cannot be put off to the next call.
        while !room.0.is_empty()
            && let Some(entry) = entries.next().transpose()?
        {
            room.add(entry.cookie() + shift, entry.ino(), entry.file_type(), entry.name());
        }
        let used = len - room.0.len() as u32;
        self.memory.put(out, used.to_le_bytes())
    }
}

/// What is left of the guest's buffer. The last entry is cut off where that ends.
struct Room<'a>(&'a mut [u8]);

impl Room<'_> {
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
