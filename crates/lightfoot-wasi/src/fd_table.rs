//! A preview 1 module's table of descriptor numbers. As in POSIX, each open takes the lowest free
//! number. Numbers 0 to 2 start out as Wasmtime's standard streams.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use lightfoot::Errno;
use wasmtime_wasi::p1::types::Fdflags;

use crate::cookies::CookieMap;
use crate::descriptor::Descriptor;

pub(crate) struct FdTable {
    entries: Vec<Option<Entry>>,
    free: BinaryHeap<Reverse<u32>>,
}

pub(crate) enum Entry {
    /// A standard stream, by the number that it keeps in Wasmtime's own table.
    Stdio(i32),
    OpenFile(OpenFile),
}

pub(crate) struct OpenFile {
    pub(crate) descriptor: Arc<Descriptor>,
    pub(crate) flags: Fdflags,
    /// The name by which the guest knows a pre-opened directory.
    pub(crate) name: Option<Box<str>>,
    pub(crate) cookies: CookieMap,
}

impl OpenFile {
    pub(crate) fn new(descriptor: Arc<Descriptor>, flags: Fdflags) -> OpenFile {
        OpenFile { descriptor, flags, name: None, cookies: CookieMap::default() }
    }
}

impl FdTable {
    pub(crate) fn new() -> FdTable {
        let entries = (0..3).map(|stream| Some(Entry::Stdio(stream))).collect();
        FdTable { entries, free: BinaryHeap::new() }
    }

    pub(crate) fn add_preopen(&mut self, descriptor: Arc<Descriptor>, name: &str) {
        self.add(OpenFile {
            name: Some(name.into()),
            ..OpenFile::new(descriptor, Fdflags::empty())
        });
    }

    pub(crate) fn add(&mut self, open: OpenFile) -> u32 {
        let Reverse(fd) = self.free.pop().unwrap_or_else(|| {
            self.entries.push(None);
            Reverse(self.entries.len() as u32 - 1)
        });
        self.entries[fd as usize] = Some(Entry::OpenFile(open));
        fd
    }

    #[inline]
    pub(crate) fn get(&mut self, fd: u32) -> Result<&mut Entry, Errno> {
        let entry = self.entries.get_mut(fd as usize).and_then(Option::as_mut);
        entry.ok_or(Errno::EBADF)
    }

    /// The file that `fd` refers to. Fails with `stdio_error` if `fd` is a standard stream.
    #[inline]
    pub(crate) fn open(&self, fd: u32, stdio_error: Errno) -> Result<&OpenFile, Errno> {
        match self.entries.get(fd as usize) {
            Some(Some(Entry::OpenFile(open))) => Ok(open),
            Some(Some(Entry::Stdio(_))) => Err(stdio_error),
            _ => Err(Errno::EBADF),
        }
    }

    #[inline]
    pub(crate) fn descriptor(&self, fd: u32) -> Result<&Arc<Descriptor>, Errno> {
        Ok(&self.open(fd, Errno::EBADF)?.descriptor)
    }

    pub(crate) fn remove(&mut self, fd: u32) -> Result<Entry, Errno> {
        let entry = self.entries.get_mut(fd as usize).and_then(Option::take).ok_or(Errno::EBADF)?;
        self.free.push(Reverse(fd));
        Ok(entry)
    }

    /// Moves `from` to the number `to`, and returns what had that number. Both must be open.
    pub(crate) fn renumber(&mut self, from: u32, to: u32) -> Result<Option<Entry>, Errno> {
        self.get(to)?;
        let moved = (from != to).then(|| self.remove(from)).transpose()?;
        Ok(moved.and_then(|moved| self.entries[to as usize].replace(moved)))
    }
}
