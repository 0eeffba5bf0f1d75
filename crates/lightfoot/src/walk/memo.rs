//! Each thread's memo from the directory part of a path to that directory.
//!
//! It is a shortcut in front of the walk: a hit stands for every step but the last, and for the
//! right to search the directory. A record owns no references. It holds while its stamp does, which
//! any change to a mount, directory or symlink on the way voids, and while the leases on the way do.
//! Files come and go without touching it.

use std::cell::Cell;
use std::hint::cold_path;
use std::mem::ManuallyDrop;

use super::notes::Notes;
use super::{Context, Query};
use crate::mount::{Mount, Spot};
use crate::names::{Entry, Keys, padded_words};
use crate::sync::{Guard, Hint, Remembered};
use crate::types::{Deadline, Moment, PATH_MAX};

/// The memo grows as it is used, to at most these sizes: about 3 MiB in all.
const MAX_RECORDS: usize = 16_384;
const MAX_CHUNKS: usize = (768 << 10) / size_of::<Chunk>();
/// A full memo keeps what it has, and starts afresh only after this many misses. Always making
/// room would leave nothing in it for long enough to be used, once the paths outnumber it.
const MISSES_BEFORE_RESET: usize = 16 * MAX_RECORDS;

thread_local! {
    // With no destructor of its own, this costs a single load.
    static MEMO: Cell<Option<ManuallyDrop<Box<Memo>>>> = const { Cell::new(None) };
    static OWNER: Owner = const { Owner };
}

/// Frees the memo when the thread ends.
struct Owner;

impl Drop for Owner {
    fn drop(&mut self) {
        MEMO.take().map(ManuallyDrop::into_inner);
    }
}

/// Everything that a walk to a directory depends on, but the state of the tree.
pub(super) struct Key<'a> {
    fixed: Fixed,
    /// What lies between the path's first 16 bytes and its last, which it may overlap.
    middle: &'a [Chunk],
}

type Chunk = [u8; 16];

/// How many chunks are in the middle of a path of this length.
#[inline(always)]
fn middle_chunks(len: usize) -> usize {
    len.saturating_sub(17) / 16
}

/// The part of a key that has a fixed size, which for most paths is all of it.
#[derive(Clone, Copy)]
struct Fixed {
    /// The context's id, the path's length and the resolve flags.
    who: u64,
    /// The addresses of a handle's entry and mount, or zeros. The stamp includes both, so they are
    /// not given to other objects while a record holds.
    start: [u64; 2],
    /// The path's first 16 bytes and its last, which may overlap.
    ends: [[u64; 2]; 2],
}

impl Fixed {
    fn middle_chunks(&self) -> usize {
        middle_chunks((self.who >> 5) as usize % PATH_MAX)
    }
}

impl<'a> Key<'a> {
    #[inline(always)]
    pub(super) fn new(context: &Context, query: &Query, path: &'a [u8]) -> Key<'a> {
        let start = query.start.map(|start| start.spot());
        let start = start
            .map_or([0, 0], |start| [start.entry.address() as u64, start.mount.address() as u64]);
        let who = context.id << 17 | (path.len() as u64) << 5 | u64::from(query.resolve.bits());
        let (ends, middle) = match path.split_first_chunk::<16>() {
            Some((first, rest)) => {
                let middle = &rest.as_chunks().0[..middle_chunks(path.len())];
                ([padded_words(first), padded_words(&path[path.len() - 16..])], middle)
            }
            None => ([padded_words(path), [0, 0]], &[][..]),
        };
        Key { fixed: Fixed { who, start, ends }, middle }
    }

    #[inline(always)]
    fn hash(&self, keys: &Keys) -> u64 {
        let Fixed { who, start, ends } = self.fixed;
        keys.hash_parts([who, start[0] ^ start[1].rotate_left(32)], ends, self.middle)
    }

    #[inline(always)]
    fn is(&self, record: &Record, middles: &[Chunk]) -> bool {
        let (own, other) = (&self.fixed, &record.fixed);
        let differing = |own: [u64; 2], other: [u64; 2]| own[0] ^ other[0] | own[1] ^ other[1];
        let ends = differing(own.ends[0], other.ends[0]) | differing(own.ends[1], other.ends[1]);
        own.who ^ other.who | differing(own.start, other.start) | ends == 0
            && (record.middle as usize..)
                .zip(self.middle)
                .all(|(at, chunk)| middles.get(at) == Some(chunk))
    }
}

#[repr(C, align(128))]
struct Record {
    fixed: Fixed,
    /// In the first cache line with the key, so that the directory's table is fetched meanwhile.
    hint: Hint,
    dir: Remembered<Entry, Mount>,
    deadline: Deadline,
    /// Where the key's middle starts in `Memo::middles`.
    middle: u32,
    links: u8,
    has_assumed: bool,
    is_canonical: bool,
}

/// What a record says.
pub(super) struct Recalled<'g> {
    pub(super) dir: Spot<'g>,
    pub(super) hint: Hint,
    /// How many were followed on the way.
    pub(super) links: u8,
    /// The path is the directory's real one, with a slash added.
    pub(super) is_canonical: bool,
}

struct Memo {
    keys: Keys,
    /// Open-addressed, at most a quarter full. A slot is 0, or 16 bits of hash and a position
    /// plus one. The rare keys that meet with the same 16 bits displace one another.
    index: Vec<u32>,
    records: Vec<Record>,
    middles: Vec<Chunk>,
    /// How many of those belong to records that were displaced.
    abandoned: usize,
    misses_while_full: usize,
}

#[inline(always)]
pub(super) fn recall<'g>(
    key: &Key,
    is_exact: bool,
    now: &mut Moment,
    guard: &'g Guard,
) -> Option<Recalled<'g>> {
    let mut memo = MEMO.take()?;
    let found = memo.recall(key, is_exact, now, guard);
    MEMO.replace(Some(memo));
    found
}

pub(super) fn remember(key: &Key, notes: Notes, found: &Recalled) {
    let (Some(terms), &Recalled { dir, hint, links, is_canonical }) = (notes.0, found) else {
        return;
    };
    let Some(dir) = terms.stamp.remember(dir.entry, dir.mount) else { return };
    // A thread that is ending gets no new memo.
    let Ok(mut memo) =
        MEMO.take().map_or_else(|| OWNER.try_with(|_| ManuallyDrop::new(Memo::new())), Ok)
    else {
        return;
    };
    let (deadline, has_assumed) = (terms.deadline, terms.has_assumed);
    memo.store(
        key,
        Record {
            fixed: key.fixed,
            hint,
            dir,
            deadline,
            middle: 0,
            links,
            has_assumed,
            is_canonical,
        },
    );
    MEMO.set(Some(memo));
}

/// Whether [`remember`] may store `key`, so that a walk need take no notes if not.
pub(super) fn has_room_for(key: &Key) -> bool {
    let Some(mut memo) = MEMO.take() else { return true };
    let has_room =
        !memo.is_full() || memo.find(key.hash(&memo.keys)).is_ok() || memo.miss_while_full();
    MEMO.set(Some(memo));
    has_room
}

#[inline(always)]
fn tag(hash: u64) -> u32 {
    (hash >> 48 << 16) as u32
}

impl Memo {
    fn new() -> Box<Memo> {
        let (index, records) = (vec![0; 16], Vec::new());
        Box::new(Memo {
            keys: Keys::random(),
            index,
            records,
            middles: Vec::new(),
            abandoned: 0,
            misses_while_full: 0,
        })
    }

    #[inline(always)]
    fn recall<'g>(
        &mut self,
        key: &Key,
        is_exact: bool,
        now: &mut Moment,
        guard: &'g Guard,
    ) -> Option<Recalled<'g>> {
        let position = self.find(key.hash(&self.keys)).ok()?;
        let record = self.records.get_mut(position)?;
        if !key.is(record, &self.middles)
            || is_exact && record.has_assumed
            || now.is_past(record.deadline)
        {
            cold_path();
            return None;
        }
        let (entry, mount) = record.dir.recall(guard)?;
        let Record { hint, links, is_canonical, .. } = *record;
        if !entry.is_at(hint) {
            cold_path();
            record.hint = entry.hint(guard);
        }
        Some(Recalled { dir: Spot { entry, mount }, hint, links, is_canonical })
    }

    /// The position of the one record that a key with `hash` may have, or else the empty slot
    /// where the search ends.
    #[inline(always)]
    fn find(&self, hash: u64) -> Result<usize, usize> {
        let mut slot = hash as usize;
        loop {
            slot &= self.index.len() - 1;
            let value = self.index[slot];
            // Another tag, or an empty slot, gives a position past the records.
            let position = (value ^ tag(hash)).wrapping_sub(1) as usize;
            if position < self.records.len() {
                return Ok(position);
            }
            if value == 0 {
                return Err(slot);
            }
            slot += 1;
        }
    }

    fn is_full(&self) -> bool {
        self.records.len() == MAX_RECORDS || self.middles.len() > MAX_CHUNKS
    }

    fn store(&mut self, key: &Key, record: Record) {
        let hash = key.hash(&self.keys);
        let found = self.find(hash);
        if let Ok(position) = found
            && key.is(&self.records[position], &self.middles)
        {
            let known = &mut self.records[position];
            *known = Record { middle: known.middle, ..record };
            return;
        }
        if self.is_full() {
            return;
        }
        let record = Record { middle: self.middles.len() as u32, ..record };
        self.middles.extend_from_slice(key.middle);
        match found {
            Ok(position) => {
                self.abandoned += self.records[position].fixed.middle_chunks();
                self.records[position] = record;
                if self.abandoned > self.records.len().max(self.middles.len() / 2) {
                    self.rebuild(false);
                }
            }
            Err(slot) => {
                self.records.push(record);
                self.index[slot] = tag(hash) | self.records.len() as u32;
                if self.records.len() * 4 > self.index.len() {
                    self.rebuild(true);
                }
            }
        }
    }

    /// Returns whether it has made room.
    fn miss_while_full(&mut self) -> bool {
        self.misses_while_full += 1;
        if self.misses_while_full < MISSES_BEFORE_RESET {
            return false;
        }
        (self.misses_while_full, self.abandoned) = (0, 0);
        self.middles.clear();
        self.index.fill(0);
        self.records.clear();
        true
    }

    /// Drops the records that are void, as those of a namespace that is gone are, and abandoned
    /// chunks. A crowded memo grows unless that has freed half.
    fn rebuild(&mut self, is_crowded: bool) {
        self.records.retain(|record| record.dir.holds());
        let grows = is_crowded && self.records.len() * 8 > self.index.len();
        self.index = vec![0; self.index.len() << usize::from(grows)];
        self.abandoned = 0;
        let old_middles = std::mem::take(&mut self.middles);
        for position in 0..self.records.len() {
            let record = &mut self.records[position];
            let len = record.fixed.middle_chunks();
            let key =
                Key { fixed: record.fixed, middle: &old_middles[record.middle as usize..][..len] };
            record.middle = self.middles.len() as u32;
            self.middles.extend_from_slice(key.middle);
            let hash = key.hash(&self.keys);
            if let Err(slot) = self.find(hash) {
                self.index[slot] = tag(hash) | (position as u32 + 1);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_key_cancels_another_in_its_hash() {
        let (keys, mut hashes) = (Keys::random(), std::collections::HashSet::new());
        for bits in 0..128 {
            let [who, entry, mount, a, b, c, d] = std::array::from_fn(|at| (bits >> at & 1) << 17);
            let fixed = Fixed { who, start: [entry, mount], ends: [[a, b], [c, d]] };
            assert!(hashes.insert(Key { fixed, middle: &[] }.hash(&keys)), "{bits:07b}");
        }
    }

    fn with_memo<T>(look: impl FnOnce(&Memo) -> T) -> T {
        let memo = MEMO.take().unwrap();
        let seen = look(&memo);
        MEMO.set(Some(memo));
        seen
    }

    #[test]
    fn keys_that_displace_one_another_get_their_own_answers_and_do_not_fill_the_memo() {
        let task = crate::Task::new(crate::Tmpfs::new());
        let dir = |number: u32| format!("/{:15}{number:16}{:15}/", "", "");
        let fill = |number| {
            task.create_dir(dir(number)).unwrap();
            task.write(dir(number) + "file", number.to_string()).unwrap();
        };
        fill(0);
        let rivals = with_memo(|memo| {
            let (fixed, mut seen) = (memo.records[0].fixed, std::collections::HashMap::new());
            (1..).find_map(|number| {
                let path = dir(number);
                let middle = &path.as_bytes()[16..32].as_chunks().0;
                let hash = Key { fixed, middle }.hash(&memo.keys);
                let rival = seen.insert((tag(hash), hash as usize % memo.index.len()), number);
                rival.map(|rival| [rival, number])
            })
        });
        let rivals = rivals.unwrap();
        rivals.into_iter().for_each(fill);
        for number in rivals.into_iter().cycle().take(1000) {
            assert_eq!(task.read_to_string(dir(number) + "file").unwrap(), number.to_string());
        }
        with_memo(|memo| assert!(memo.records.len() <= 2 && memo.middles.len() < 10));
    }
}
