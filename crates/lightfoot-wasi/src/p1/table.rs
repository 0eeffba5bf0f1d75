//! A module's descriptor numbers. As in POSIX, each open takes the lowest that is free.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use lightfoot::Errno;
use wasmtime_wasi::p1::types::Fdflags;

use super::call::Outcome;
use super::listing::Trail;
use crate::descriptor::Descriptor;

pub(crate) struct Table {
    entries: Vec<Option<Entry>>,
    free: BinaryHeap<Reverse<u32>>,
}

pub(super) enum Entry {
    /// A standard stream, by the number that it keeps in Wasmtime's own table.
    Standard(i32),
    Open(Open),
}

pub(super) struct Open {
    pub(super) descriptor: Arc<Descriptor>,
    pub(super) flags: Fdflags,
    /// Of a pre-opened directory.
    pub(super) name: Option<Box<str>>,
    pub(super) trail: Trail,
}

impl Open {
    pub(super) fn new(descriptor: Arc<Descriptor>, flags: Fdflags) -> Open {
        Open { descriptor, flags, name: None, trail: Trail::default() }
    }
}

impl Table {
    pub(crate) fn new() -> Table {
        let entries = (0..3).map(|stream| Some(Entry::Standard(stream))).collect();
        Table { entries, free: BinaryHeap::new() }
    }

    pub(crate) fn add_preopen(&mut self, descriptor: Arc<Descriptor>, name: &str) {
        self.add(Open { name: Some(name.into()), ..Open::new(descriptor, Fdflags::empty()) });
    }

    pub(super) fn add(&mut self, open: Open) -> u32 {
        let Reverse(fd) = self.free.pop().unwrap_or_else(|| {
            self.entries.push(None);
            Reverse(self.entries.len() as u32 - 1)
        });
        self.entries[fd as usize] = Some(Entry::Open(open));
        fd
    }

    #[inline]
    pub(super) fn get(&mut self, fd: u32) -> Outcome<&mut Entry> {
        let entry = self.entries.get_mut(fd as usize).and_then(Option::as_mut);
        entry.ok_or_else(|| Errno::EBADF.into())
    }

    /// A standard stream is `otherwise`.
    #[inline]
    pub(super) fn open(&self, fd: u32, otherwise: Errno) -> Outcome<&Open> {
        match self.entries.get(fd as usize) {
            Some(Some(Entry::Open(open))) => Ok(open),
            Some(Some(Entry::Standard(_))) => Err(otherwise.into()),
            _ => Err(Errno::EBADF.into()),
        }
    }

    #[inline]
    pub(super) fn descriptor(&self, fd: u32) -> Outcome<&Descriptor> {
        Ok(&self.open(fd, Errno::EBADF)?.descriptor)
    }

    pub(super) fn remove(&mut self, fd: u32) -> Outcome<Entry> {
        let entry = self.entries.get_mut(fd as usize).and_then(Option::take).ok_or(Errno::EBADF)?;
        self.free.push(Reverse(fd));
        Ok(entry)
    }

    /// Both must be open. What `to` was is closed.
    pub(super) fn renumber(&mut self, from: u32, to: u32) -> Outcome {
        self.get(to)?;
        if from != to {
            *self.get(to)? = self.remove(from)?;
        }
        Ok(())
    }
}
