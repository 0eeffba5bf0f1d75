//! Each thread's memo from the directory part of a path to that directory.
//!
//! It is a shortcut in front of the walk: a hit stands for every step but the last, and for the
//! right to search the directory. A record owns no references. It holds while its stamp does, which
//! any change to a mount, directory or symlink on the way voids, and while the leases on the way do.
//! Files come and go without touching it.

use std::cell::RefCell;

use super::{Context, Query};
use crate::backend::Tokens;
use crate::mount::{Mount, Spot};
use crate::names::{Entry, Keys};
use crate::sync::{Guard, Object, Ref, Remembered, Stamp};
use crate::testing::{Stall, stall};
use crate::types::Deadline;

/// The memo grows as it is used, to at most these sizes: about 1 MiB in all.
const MAX_RECORDS: usize = 8192;
const MAX_PATH_BYTES: usize = 512 << 10;
/// A full memo keeps what it has, and starts afresh only after this many misses. Always making
/// room would leave nothing in it for long enough to be used, once the paths outnumber it.
const MISSES_BEFORE_RESET: usize = 16 * MAX_RECORDS;

thread_local!(static MEMO: RefCell<Option<Memo>> = const { RefCell::new(None) });

/// What a walk has relied on so far, while it can still be remembered.
pub(super) struct Notes(Option<Terms>);

struct Terms {
    stamp: Stamp,
    deadline: Deadline,
    has_assumed: bool,
}

impl Notes {
    #[inline]
    pub(super) fn none() -> Notes {
        Notes(None)
    }

    pub(super) fn start() -> Notes {
        Notes(Some(Terms { stamp: Stamp::default(), deadline: Deadline::NONE, has_assumed: false }))
    }

    pub(super) fn abandon(&mut self) {
        self.0 = None;
    }

    #[inline]
    fn require(&mut self, holds: impl FnOnce(&mut Terms) -> bool) {
        if self.0.as_mut().is_some_and(|terms| !holds(terms)) {
            self.0 = None;
        }
    }

    /// Anything about the entry that was read before this has to be validated after it.
    #[inline]
    pub(super) fn note_entry(&mut self, entry: Ref<'_, Entry>) {
        self.require(|terms| {
            stall(Stall::BeforeMark);
            entry.watch().is_some_and(|watch| terms.stamp.include(watch)) && !entry.is_detached()
        });
    }

    #[inline]
    pub(super) fn note_spot(&mut self, spot: Spot<'_>) {
        self.require(|terms| spot.mount.watch().is_some_and(|watch| terms.stamp.include(watch)));
        self.note_entry(spot.entry);
    }

    #[inline]
    pub(super) fn note_lease(&mut self, deadline: Deadline, tokens: Option<&Tokens>) {
        self.require(|terms| {
            terms.deadline = terms.deadline.min(deadline);
            tokens.is_none_or(|tokens| tokens.include_in(&mut terms.stamp))
        });
    }

    /// The way leads through a back end that reaches by path, so it does not serve an exact call.
    #[inline]
    pub(super) fn note_assumption(&mut self) {
        if let Some(terms) = &mut self.0 {
            terms.has_assumed = true;
        }
    }
}

/// Everything that a walk to a directory depends on, but the state of the tree.
pub(super) struct Key<'a> {
    /// The context's id and the resolve flags.
    who: u64,
    /// The addresses of a handle's entry and mount, or zeros. The stamp includes both, so they are
    /// not given to other objects while a record holds.
    start: [usize; 2],
    path: &'a [u8],
}

impl<'a> Key<'a> {
    #[inline]
    pub(super) fn new(
        context: &Context,
        query: &Query,
        start: Spot<'_>,
        path: &'a [u8],
    ) -> Key<'a> {
        let start = query.start.map_or([0, 0], |_| [start.entry.address(), start.mount.address()]);
        Key { who: context.id << 5 | u64::from(query.resolve.bits()), start, path }
    }

    #[inline]
    fn hash(&self, keys: &Keys) -> u64 {
        keys.hash_bytes(self.who ^ self.start[0] as u64, self.path)
    }
}

#[repr(align(64))]
struct Record {
    dir: Remembered<Entry, Mount>,
    who: u64,
    deadline: Deadline,
    /// Where the path is in `Memo::paths`. If `has_start`, the start stands before it.
    offset: u32,
    len: u16,
    links: u8,
    flags: u8,
}

const HAS_START: u8 = 1;
const HAS_ASSUMED: u8 = 2;
const START_BYTES: usize = size_of::<[usize; 2]>();

struct Memo {
    keys: Keys,
    /// Open-addressed, at most half full. A slot is 0, or 16 bits of hash and a position plus one.
    index: Vec<u32>,
    records: Vec<Record>,
    paths: Vec<u8>,
    misses_while_full: usize,
}

/// The directory for `key`, and the number of links on the way to it.
#[inline]
pub(super) fn recall<'g>(key: &Key, is_exact: bool, guard: &'g Guard) -> Option<(Spot<'g>, u8)> {
    let found = MEMO.try_with(|memo| {
        let memo = memo.try_borrow().ok()?;
        let memo = memo.as_ref()?;
        let record = &memo.records[memo.find(key, key.hash(&memo.keys)).ok()?];
        if is_exact && record.flags & HAS_ASSUMED != 0 || record.deadline.has_passed() {
            return None;
        }
        let (entry, mount) = record.dir.recall(guard)?;
        Some((Spot { entry, mount }, record.links))
    });
    found.ok().flatten()
}

pub(super) fn remember(key: &Key, notes: Notes, dir: Spot<'_>, links: u8) {
    let Some(terms) = notes.0 else { return };
    let Some(dir) = terms.stamp.remember(dir.entry, dir.mount) else { return };
    let flags =
        u8::from(key.start != [0, 0]) * HAS_START + u8::from(terms.has_assumed) * HAS_ASSUMED;
    let (deadline, len) = (terms.deadline, key.path.len() as u16);
    let record = Record { dir, who: key.who, deadline, offset: 0, len, links, flags };
    let _ =
        MEMO.try_with(|memo| memo.borrow_mut().get_or_insert_with(Memo::new).store(key, record));
}

fn slot_value(hash: u64, position: usize) -> u32 {
    (hash >> 48 << 16) as u32 | (position as u32 + 1)
}

impl Memo {
    fn new() -> Memo {
        let (records, paths) = (Vec::new(), Vec::new());
        Memo { keys: Keys::random(), index: vec![0; 16], records, paths, misses_while_full: 0 }
    }

    /// The position of `key`'s record, or the empty slot where its search ends.
    #[inline]
    fn find(&self, key: &Key, hash: u64) -> Result<usize, usize> {
        let mask = self.index.len() - 1;
        let mut slot = hash as usize & mask;
        loop {
            let value = self.index[slot];
            if value == 0 {
                return Err(slot);
            }
            let position = (value & 0xffff) as usize - 1;
            if value == slot_value(hash, position) && self.key_of(&self.records[position]).is(key) {
                return Ok(position);
            }
            slot = (slot + 1) & mask;
        }
    }

    #[inline]
    fn key_of(&self, record: &Record) -> Key<'_> {
        let (before, from) = self.paths.split_at(record.offset as usize);
        let mut start = [0, 0];
        if record.flags & HAS_START != 0 {
            let words = before[before.len() - START_BYTES..].as_chunks().0;
            start = [usize::from_ne_bytes(words[0]), usize::from_ne_bytes(words[1])];
        }
        Key { who: record.who, start, path: &from[..record.len.into()] }
    }

    fn store(&mut self, key: &Key, record: Record) {
        let hash = key.hash(&self.keys);
        let slot = match self.find(key, hash) {
            Ok(position) => {
                let known = &mut self.records[position];
                *known = Record { offset: known.offset, ..record };
                return;
            }
            Err(slot) => slot,
        };
        if self.records.len() == MAX_RECORDS || self.paths.len() > MAX_PATH_BYTES {
            return self.miss_while_full();
        }
        if record.flags & HAS_START != 0 {
            self.paths.extend(key.start.iter().flat_map(|address| address.to_ne_bytes()));
        }
        self.index[slot] = slot_value(hash, self.records.len());
        self.records.push(Record { offset: self.paths.len() as u32, ..record });
        self.paths.extend_from_slice(key.path);
        if self.records.len() * 2 > self.index.len() {
            self.grow_index();
        }
    }

    fn miss_while_full(&mut self) {
        self.misses_while_full += 1;
        if self.misses_while_full == MISSES_BEFORE_RESET {
            self.misses_while_full = 0;
            self.index.fill(0);
            self.records.clear();
            self.paths.clear();
        }
    }

    fn grow_index(&mut self) {
        self.index = vec![0; self.index.len() * 2];
        for position in 0..self.records.len() {
            let key = self.key_of(&self.records[position]);
            let hash = key.hash(&self.keys);
            if let Err(slot) = self.find(&key, hash) {
                self.index[slot] = slot_value(hash, position);
            }
        }
    }
}

impl Key<'_> {
    #[inline]
    fn is(&self, other: &Key) -> bool {
        self.who == other.who && self.start == other.start && self.path == other.path
    }
}
