//! `fd_readdir`. Its cookies count entries, since a guest's `telldir` has only 32 bits. The core's cookie
//! for each is remembered, so a listing misses nothing while names come and go.

use std::collections::VecDeque;

use lightfoot::{Errno, FileType};

use super::abi;
use super::call::{Call, Outcome};
use super::memory::record;
use super::table::{Entry, Open};

/// They take the first cookies.
const DOTS: [&[u8]; 2] = [b".", b".."];

const MAX_TRAIL: usize = 4096;

/// The core's cookies for the last places in a listing. An earlier place is found by counting.
#[derive(Default)]
pub(super) struct Trail {
    first: u64,
    cookies: VecDeque<u64>,
}

impl Trail {
    /// Returns the core's cookie for `place`, or for the nearest that is known before it.
    fn go_back_to(&mut self, place: u64) -> u64 {
        if place < self.first || self.cookies.is_empty() {
            *self = Trail { first: 0, cookies: [0].into() };
        }
        self.cookies.truncate((place - self.first).min(MAX_TRAIL as u64) as usize + 1);
        self.cookies[self.cookies.len() - 1]
    }

    /// Returns the place after the entry that has `cookie`.
    fn pass(&mut self, cookie: u64) -> u64 {
        if self.cookies.len() == MAX_TRAIL {
            self.cookies.pop_front();
            self.first += 1;
        }
        self.cookies.push_back(cookie);
        self.first + self.cookies.len() as u64 - 1
    }
}

impl Call<'_> {
    pub(super) fn fd_readdir(
        &mut self,
        fd: u32,
        buffer: u32,
        len: u32,
        cookie: u64,
        out: u32,
    ) -> Outcome {
        let Entry::Open(Open { descriptor: dir, trail, .. }) = self.table.get(fd)? else {
            return Err(Errno::EBADF.into());
        };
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
        let start = cookie.saturating_sub(shift);
        let mut entries = dir.file.read_dir(trail.go_back_to(start));
        // A buffer that is not full means the end, so an error cannot be put off to the next call.
        while !room.0.is_empty()
            && let Some(entry) = entries.next().transpose()?
        {
            let next = trail.pass(entry.cookie());
            if next > start {
                room.add(next + shift, entry.ino(), entry.file_type(), entry.name());
            }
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
