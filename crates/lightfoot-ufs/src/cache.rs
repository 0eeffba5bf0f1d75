//! The cache of inodes, directories and indirect blocks, and the order in which it is written.
//!
//! Each change to a sector has a *level*, and reaches the disk only after everything of a lower
//! level has been flushed. Level 0 is what goes straight to the disk: data, new blocks, and the maps
//! of what is taken. A sector's levels never fall, and it keeps a copy for each, so there are no
//! cycles. Changes that do not depend on each other share levels, and so share flushes.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use lightfoot::Result;
use parking_lot::RwLock;

use crate::format::{Geometry, SECTOR, split};
use crate::storage::Disk;

pub(crate) type Level = u32;

const SHARDS: usize = 64;
/// A page's place in its shard's map and queue.
const PAGE_OVERHEAD: usize = 96;
/// More levels than this are written out, so that a commit's flushes stay few.
const MAX_LEVEL: Level = 64;

pub(crate) struct Cache {
    /// No larger than a fragment, so that a page belongs to one file.
    page: u64,
    pages_per_shard: usize,
    shards: Box<[Shard]>,
    top: AtomicU32,
    /// What unwritten changes keep in memory, in bytes.
    pending: AtomicUsize,
    budget: usize,
}

#[derive(Default)]
#[repr(align(128))]
struct Shard(RwLock<Pages>);

#[derive(Default)]
struct Pages {
    clean: HashMap<u64, Page>,
    /// The clean pages, oldest first. It may name some that have gone.
    queue: VecDeque<u64>,
    dirty: HashMap<u64, (Page, Vec<Version>)>,
    /// Advances when the disk changes under pages, so that a read from before is not kept.
    epoch: u64,
}

struct Page {
    bytes: Box<[u8]>,
    is_used: AtomicBool,
}

struct Version {
    sector: usize,
    level: Level,
    bytes: Box<[u8]>,
}

impl Pages {
    fn get(&self, number: u64) -> Option<&Page> {
        self.clean.get(&number).or_else(|| Some(&self.dirty.get(&number)?.0))
    }

    /// Evicts by second chance.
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
            top: AtomicU32::new(0),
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

    /// Shows `look` the bytes from `offset` to the end of their page, which is at least that of
    /// their sector. The disk is read with no lock held.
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
        // The caller has locked what it looks at, so that much is right even if the rest is stale.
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

    /// Changes bytes within one sector, at `level` or its sector's if that is higher, which is
    /// returned. No commit is running.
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
        versions.push(Version { sector, level, bytes: bytes.into() });
        self.pending.fetch_add(bytes.len() + size_of::<Version>(), Relaxed);
        self.top.fetch_max(level, Relaxed);
        Ok(level)
    }

    fn numbers(&self, offset: u64, len: u64) -> std::ops::Range<u64> {
        offset / self.page..(offset + len).div_ceil(self.page)
    }

    /// The level at which a range will be on the disk as it is now.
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

    /// Forgets a range that has no unwritten change, and is about to be put to another use.
    pub(crate) fn discard(&self, offset: u64, len: u64) {
        for number in self.numbers(offset, len) {
            let mut pages = self.shard(number).write();
            pages.epoch += 1;
            pages.clean.remove(&number);
        }
    }

    /// Forgets all that has no unwritten change.
    pub(crate) fn discard_all(&self) {
        for shard in &self.shards {
            let mut pages = shard.0.write();
            pages.epoch += 1;
            pages.clean.clear();
        }
    }

    pub(crate) fn top(&self) -> Level {
        self.top.load(Relaxed)
    }

    pub(crate) fn is_due(&self) -> bool {
        self.top() > MAX_LEVEL || self.pending.load(Relaxed) > self.budget / 4
    }

    /// Writes every change, with a flush before each level and after the last. Nobody else writes.
    pub(crate) fn write_out(&self, disk: &Disk) -> Result<()> {
        // Neighbours of one level are joined into one write.
        let mut runs = BTreeMap::<(Level, u64), Vec<u8>>::new();
        for shard in &self.shards {
            for (number, (_, versions)) in &shard.0.read().dirty {
                let place = |version: &Version| {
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
        self.top.store(0, Relaxed);
        self.pending.store(0, Relaxed);
        Ok(())
    }
}
