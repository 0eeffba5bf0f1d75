//! The cache of inodes, directories and indirect blocks, and the order in which it is written.
//!
//! Crash safety rests on *levels*. Each change to a sector has a level, and a commit writes the
//! levels in ascending order with a flush between them. To put change B on the disk after change A,
//! give B a higher level than A's. Independent changes share levels, and so share flushes.
//!
//! Level 0 is for writes that bypass the cache: file data, new blocks and the allocation maps. A
//! sector's level never falls within a batch, and the cache keeps a copy of the sector for each of
//! its levels. So two sectors can each depend on the other without forming a cycle.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use lightfoot::Result;

use crate::format::{Geometry, SECTOR};
use crate::lock::RwLock;
use crate::split::split;
use crate::storage::Disk;

pub(crate) type Level = u32;

const SHARDS: usize = 64;
/// The memory that a page takes in its shard's map and queue.
const PAGE_OVERHEAD: usize = 96;
/// A commit is due when the highest level exceeds this, which bounds the flushes in one commit.
const MAX_LEVEL: Level = 64;

pub(crate) struct Cache {
    /// No larger than a fragment, so that a page belongs to one file.
    page: u64,
    pages_per_shard: usize,
    shards: Box<[Shard]>,
    max_level: AtomicU32,
    /// The memory taken by unwritten changes, in bytes.
    pending: AtomicUsize,
    budget: usize,
}

#[derive(Default)]
#[repr(align(128))]
struct Shard(RwLock<Pages>);

#[derive(Default)]
struct Pages {
    clean: HashMap<u64, Page>,
    /// The clean pages' numbers, oldest first. Some may no longer be in `clean`.
    queue: VecDeque<u64>,
    dirty: HashMap<u64, (Page, Vec<SectorVersion>)>,
    /// Incremented when the disk may have changed under these pages. A page that was read from the
    /// disk before an increment is not cached.
    epoch: u64,
}

struct Page {
    bytes: Box<[u8]>,
    is_used: AtomicBool,
}

/// A sector's contents as they are to be written at one level.
struct SectorVersion {
    sector: usize,
    level: Level,
    bytes: Box<[u8]>,
}

impl Pages {
    fn get(&self, number: u64) -> Option<&Page> {
        self.clean.get(&number).or_else(|| Some(&self.dirty.get(&number)?.0))
    }

    /// Adds a clean page, and evicts down to `limit` by second chance.
    fn keep(&mut self, number: u64, page: Page, limit: usize) {
        self.clean.insert(number, page);
        self.queue.push_back(number);
        while self.queue.len() > limit
            && let Some(oldest) = self.queue.pop_front()
        {
            if self.clean.get(&oldest).is_some_and(|page| page.is_used.swap(false, Relaxed)) {
                self.queue.push_back(oldest);
            } else {
                self.clean.remove(&oldest);
            }
        }
    }
}

impl Cache {
    /// Three quarters of `budget` are for clean pages, and the rest for changes.
    pub(crate) fn new(geometry: &Geometry, budget: usize) -> Cache {
        let page = geometry.fragment.min(4096);
        Cache {
            page,
            pages_per_shard: budget / 4 * 3 / SHARDS / (page as usize + PAGE_OVERHEAD),
            shards: (0..SHARDS).map(|_| Shard::default()).collect(),
            max_level: AtomicU32::new(0),
            pending: AtomicUsize::new(0),
            budget,
        }
    }

    fn shard(&self, number: u64) -> &RwLock<Pages> {
        &self.shards[(number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58) as usize % SHARDS].0
    }

    fn load(&self, disk: &Disk, number: u64) -> Result<Page> {
        let bytes = disk.read_vec(number * self.page, self.page as usize)?.into();
        Ok(Page { bytes, is_used: AtomicBool::new(false) })
    }

    /// Calls `look` with the bytes from `offset` to the end of their page, which includes the rest
    /// of the sector. On a miss, the disk is read with no lock held.
    #[inline]
    pub(crate) fn read<T>(
        &self,
        disk: &Disk,
        offset: u64,
        look: impl FnOnce(&[u8]) -> T,
    ) -> Result<T> {
        let (number, within) = (offset >> self.page.ilog2(), (offset & (self.page - 1)) as usize);
        let pages = self.shard(number).read();
        if let Some(page) = pages.get(number) {
            if !page.is_used.load(Relaxed) {
                page.is_used.store(true, Relaxed);
            }
            return Ok(look(&page.bytes[within..]));
        }
        let epoch = pages.epoch;
        drop(pages);
        // The caller has locked the inode that owns the bytes it looks at, so those are current
        // even if the rest of the page is stale.
        let page = self.load(disk, number)?;
        let seen = look(&page.bytes[within..]);
        let mut pages = self.shard(number).write();
        if pages.epoch == epoch && pages.get(number).is_none() {
            pages.keep(number, page, self.pages_per_shard);
        }
        Ok(seen)
    }

    pub(crate) fn read_into(&self, disk: &Disk, offset: u64, buffer: &mut [u8]) -> Result<()> {
        split(offset, buffer.len(), self.page).try_for_each(|(number, within, part)| {
            self.read(disk, number * self.page + within as u64, |bytes| {
                buffer[part.clone()].copy_from_slice(&bytes[..part.len()])
            })
        })
    }

    /// Changes bytes within one sector, and returns the level of the change: the highest of
    /// `level`, 1 and the sector's present level. No commit may be running.
    pub(crate) fn write(
        &self,
        disk: &Disk,
        offset: u64,
        data: &[u8],
        level: Level,
    ) -> Result<Level> {
        let (number, within) = (offset / self.page, (offset % self.page) as usize);
        let mut pages = self.shard(number).write();
        if !pages.dirty.contains_key(&number) {
            let page = match pages.clean.remove(&number) {
                Some(page) => page,
                None => {
                    drop(pages);
                    let page = self.load(disk, number)?;
                    pages = self.shard(number).write();
                    pages.clean.remove(&number);
                    page
                }
            };
            self.pending.fetch_add(self.page as usize + PAGE_OVERHEAD, Relaxed);
            pages.dirty.entry(number).or_insert((page, Vec::new()));
        }
        let (page, versions) = pages.dirty.get_mut(&number).expect("it was entered just now");
        page.bytes[within..][..data.len()].copy_from_slice(data);

        let sector = within / SECTOR as usize;
        let bytes = &page.bytes[sector * SECTOR as usize..][..SECTOR as usize];
        let level = level.max(1);
        if let Some(last) = versions
            .iter_mut()
            .rfind(|last| last.sector == sector)
            .filter(|last| last.level >= level)
        {
            last.bytes.copy_from_slice(bytes);
            return Ok(last.level);
        }
        versions.push(SectorVersion { sector, level, bytes: bytes.into() });
        self.pending.fetch_add(bytes.len() + size_of::<SectorVersion>(), Relaxed);
        self.max_level.fetch_max(level, Relaxed);
        Ok(level)
    }

    fn numbers(&self, offset: u64, len: u64) -> std::ops::Range<u64> {
        offset / self.page..(offset + len).div_ceil(self.page)
    }

    /// The level by which the range's present contents will be on the disk.
    pub(crate) fn level_of(&self, offset: u64, len: u64) -> Level {
        let level = |number| {
            self.shard(number)
                .read()
                .dirty
                .get(&number)?
                .1
                .iter()
                .map(|version| version.level)
                .max()
        };
        self.numbers(offset, len).filter_map(level).max().unwrap_or(0)
    }

    /// Drops the clean pages of a range that is about to be reused. It must have no unwritten
    /// change.
    pub(crate) fn discard(&self, offset: u64, len: u64) {
        for number in self.numbers(offset, len) {
            let mut pages = self.shard(number).write();
            pages.epoch += 1;
            pages.clean.remove(&number);
        }
    }

    /// Drops all clean pages.
    pub(crate) fn discard_all(&self) {
        for shard in &self.shards {
            let mut pages = shard.0.write();
            pages.epoch += 1;
            pages.clean.clear();
        }
    }

    pub(crate) fn max_level(&self) -> Level {
        self.max_level.load(Relaxed)
    }

    pub(crate) fn is_due(&self) -> bool {
        self.max_level() > MAX_LEVEL || self.pending.load(Relaxed) > self.budget / 4
    }

    /// Writes every change, with a flush before each level and after the last. No change may be
    /// running.
    pub(crate) fn write_out(&self, disk: &Disk) -> Result<()> {
        // Adjacent sectors of the same level are joined into one write.
        let mut runs = BTreeMap::<(Level, u64), Vec<u8>>::new();
        for shard in &self.shards {
            for (number, (_, versions)) in &shard.0.read().dirty {
                let place = |version: &SectorVersion| {
                    (version.level, number * self.page + version.sector as u64 * SECTOR)
                };
                runs.extend(
                    versions.iter().map(|version| (place(version), version.bytes.to_vec())),
                );
            }
        }
        let mut flushed = 0;
        while let Some(((level, offset), mut bytes)) = runs.pop_first() {
            while let Some(next) = runs.remove(&(level, offset + bytes.len() as u64)) {
                bytes.extend(next);
            }
            if std::mem::replace(&mut flushed, level) != level {
                disk.flush()?;
            }
            disk.write(offset, &bytes)?;
        }
        disk.flush()?;

        for shard in &self.shards {
            let mut pages = shard.0.write();
            pages.epoch += 1;
            for (number, (page, _)) in std::mem::take(&mut pages.dirty) {
                pages.keep(number, page, self.pages_per_shard);
            }
        }
        self.max_level.store(0, Relaxed);
        self.pending.store(0, Relaxed);
        Ok(())
    }
}
