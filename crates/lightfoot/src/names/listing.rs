//! Reading a directory, a batch at a time.

use super::{ActiveCall, Entry, NameBuffer};
use crate::backend::Sink;
use crate::node::FileState;
use crate::sync::{Shared, pin};
use crate::types::{Errno, Error, FileType, NAME_MAX, Packed, Result, scramble};

/// The most entries in a batch.
const BATCH: usize = 256;

/// One name in a listing, like Linux's `dirent`.
pub(crate) struct Listed {
    pub(crate) name: NameBuffer,
    pub(crate) ino: u64,
    pub(crate) file_type: FileType,
    pub(crate) cookie: u64,
}

#[derive(Default)]
pub(crate) struct Batch {
    pub(crate) entries: Vec<Listed>,
    /// The cookie of the next batch; `None` at the end.
    pub(crate) next: Option<u64>,
    is_malformed: bool,
}

pub(crate) fn is_valid_name(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..")
        && name.len() <= NAME_MAX
        && !name.iter().any(|byte| matches!(byte, b'/' | 0))
}

impl Sink for Batch {
    fn add(&mut self, name: &[u8], ino: u64, file_type: FileType, cookie: u64) -> bool {
        self.next = Some(cookie);
        if is_valid_name(name) {
            self.entries.push(Listed {
                name: NameBuffer::from_slice(name),
                ino,
                file_type,
                cookie,
            });
        } else {
            self.is_malformed |= !matches!(name, b"." | b"..");
        }
        self.is_malformed |= cookie == 0 || cookie > i64::MAX as u64;
        self.entries.len() < BATCH && !self.is_malformed
    }
}

impl ActiveCall<'_> {
    /// The entries of `dir` that follow `cookie`, which is 0 at the start.
    pub(crate) fn list(&self, dir: &Shared<Entry>, file: &FileState, cookie: u64) -> Result<Batch> {
        if dir.is_removed() {
            return Ok(Batch::default());
        }
        let Some(cache) = &self.sb.cache else {
            let list = || match self.mounted.traits.seeds.listings {
                None => list_resident(dir, cookie),
                Some(seed) => {
                    list_shuffled(dir, cookie, scramble(seed) ^ dir.node().word(Packed::INO))
                }
            };
            if let Some(batch) = list() {
                return Ok(batch);
            }
            let _lock = self.lock_node(dir.node())?;
            return Ok(list().expect("no rename runs in a locked directory"));
        };
        let mut batch = Batch::default();
        cache.fill(self, dir, |target| {
            self.driver.read_dir(&self.call, target, file, cookie, &mut batch)
        })?;
        if batch.is_malformed || batch.next == Some(cookie) {
            return Err(Error::with_reason(Errno::EIO, "a listing has an invalid name or cookie"));
        }
        Ok(batch)
    }
}

/// Newest first, as on Linux's tmpfs, so that a listing never meets names made after it began.
/// `None` if a rename interfered.
fn list_resident(dir: &Entry, cookie: u64) -> Option<Batch> {
    let entries = by_serial(dir, (cookie != 0).then_some(cookie), BATCH)?;
    let next = entries.get(BATCH - 1).map(|last| last.cookie);
    Some(Batch { entries, next, is_malformed: false })
}

/// At most `count` entries whose serials are `below` that, each with its serial for its cookie.
#[inline(always)]
fn by_serial(dir: &Entry, below: Option<u64>, count: usize) -> Option<Vec<Listed>> {
    let guard = pin();
    dir.children().list(below, count, &guard, |(entry, cookie)| Listed {
        name: entry.name(&guard).to_buffer(),
        ino: entry.node().word(Packed::INO),
        file_type: entry.node().file_type(),
        cookie,
    })
}

/// All the entries that follow `cookie`, in the order of a hash of their serials. That hash is their cookie.
#[cold]
fn list_shuffled(dir: &Entry, cookie: u64, seed: u64) -> Option<Batch> {
    let mut entries = by_serial(dir, None, usize::MAX)?;
    entries.retain_mut(|listed| {
        listed.cookie = (scramble(scramble(seed) ^ listed.cookie) >> 3) + 1;
        listed.cookie > cookie
    });
    entries.sort_unstable_by_key(|listed| listed.cookie);
    Some(Batch { entries, next: None, is_malformed: false })
}
