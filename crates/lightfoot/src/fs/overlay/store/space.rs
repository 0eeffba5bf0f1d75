//! Keeping the changes within their limits, and coping with a full disk. A write is first charged
//! the most that it could take, and the charge is corrected afterwards.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::state::State;
use super::{Store, is_full};
use crate::api::File;
use crate::types::{Allocate, Errno, Result, Statistics, Whence};

const PAGE: u64 = 4096;

fn pages_in(range: &Range<u64>) -> u64 {
    range.end.div_ceil(PAGE) - range.start / PAGE
}

impl Store {
    pub(super) fn charge(&self, bytes: u64) -> Result<(), Errno> {
        let Some(limit) = self.limits.bytes else { return Ok(()) };
        let more = |used: u64| used.checked_add(bytes).filter(|&used| used <= limit || bytes == 0);
        self.used.fetch_update(Relaxed, Relaxed, more).map(drop).map_err(|_| Errno::ENOSPC)
    }

    /// Adds `bytes` to the space in use, or refunds it if negative, whatever the limit.
    pub(super) fn settle(&self, bytes: i64) {
        // A host may come to count a file's blocks otherwise, so refunds can exceed charges.
        let _ = self
            .used
            .fetch_update(Relaxed, Relaxed, |used| Some(used.saturating_add_signed(bytes)));
    }

    /// Works out from scratch how much space `state` and its data take.
    pub(crate) fn recount(&self, state: &State) {
        if self.limits.bytes.is_some() {
            let empty = State::empty(state.settings.clone());
            let data = state.records().filter_map(|record| self.examine(record.1.data?).ok());
            let data: u64 = data.map(|data| data.blocks * 512).sum();
            let rest: i64 = state.to_ops().map(|op| empty.growth(&op)).sum();
            self.used.store(data.saturating_add_signed(rest), Relaxed);
        }
    }

    pub(crate) fn max_bytes(&self) -> u64 {
        self.limits.bytes.unwrap_or(u64::MAX)
    }

    pub(crate) fn check_inodes(&self, made: u64) -> Result<(), Errno> {
        if self.limits.inodes.is_some_and(|limit| made >= limit) {
            Err(Errno::ENOSPC)
        } else {
            Ok(())
        }
    }

    /// Runs `change` on `file`, for which `paid` bytes have been charged, and then corrects the
    /// charge to the space that it really took.
    fn metered<T>(&self, file: &File, paid: u64, change: impl Fn() -> Result<T>) -> Result<T> {
        if self.limits.bytes.is_none() {
            return self.with_room(change);
        }
        let taken = || file.metadata().map_or(0, |metadata| metadata.blocks() as i64 * 512);
        let (before, result) = (taken(), self.with_room(change));
        self.settle(taken() - before - paid as i64);
        result
    }

    pub(crate) fn write(&self, file: &File, data: &[u8], offset: u64) -> Result<usize> {
        let most = pages_in(&(offset..offset + data.len() as u64)) * PAGE;
        if self.charge(most).is_ok() {
            return self.metered(file, most, || file.write_at(data, offset));
        }
        // Near the limit, write page by page for as long as each page exists already or fits.
        let mut done = 0;
        while done < data.len() {
            let at = offset + done as u64;
            let (start, part) =
                (at - at % PAGE, &data[done..data.len().min(done + (PAGE - at % PAGE) as usize)]);
            let cost = if file.seek_to(start as i64, Whence::Data).is_ok_and(|data| data == start) {
                0
            } else {
                PAGE
            };
            let written = self
                .charge(cost)
                .map_err(Into::into)
                .and_then(|()| self.metered(file, cost, || file.write_at(part, at)));
            done += match written {
                Err(_) if done > 0 => break,
                written => written?,
            };
        }
        Ok(done)
    }

    pub(crate) fn allocate(&self, file: &File, mode: Allocate, range: Range<u64>) -> Result<()> {
        let most = if mode == Allocate::PunchHole { 0 } else { pages_in(&range) * PAGE };
        self.charge(most)?;
        self.metered(file, most, || file.allocate(mode, range.start, range.end - range.start))
    }

    pub(crate) fn resize(&self, file: &File, size: u64) -> Result<()> {
        self.metered(file, 0, || file.set_len(size))
    }

    pub(crate) fn statistics(&self, made: u64) -> Result<Statistics> {
        let mut statistics = match self.limits.bytes {
            None => {
                // The data of removed files has to show as free.
                self.make_room();
                self.files().statfs("/")?
            }
            Some(limit) => {
                let free_blocks = limit.saturating_sub(self.used.load(Relaxed)) / PAGE;
                Statistics {
                    blocks: limit / PAGE,
                    free_blocks,
                    available_blocks: free_blocks,
                    ..Statistics::default()
                }
            }
        };
        if let Some(limit) = self.limits.inodes {
            (statistics.inodes, statistics.free_inodes) = (limit, limit.saturating_sub(made));
        }
        Ok(statistics)
    }

    /// Holds disk space for a new journal that is `bytes` longer than the present one.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    pub(crate) fn reserve(&self, bytes: u64) -> Result<()> {
        #[cfg(target_os = "linux")]
        if let Some(directory) = &self.directory {
            return directory.reserve(bytes);
        }
        Ok(())
    }

    /// Frees the space that is held in reserve, for an apply that has found the disk full.
    pub(crate) fn give_up_reserve(&self) {
        self.make_room();
        #[cfg(target_os = "linux")]
        self.directory.as_ref().map(|directory| directory.give_up_reserve());
    }

    /// Deletes the retired data files, when the disk is full. Returns whether there were any.
    pub(super) fn make_room(&self) -> bool {
        let has_retired = !self.retired.lock().files.is_empty();
        has_retired && self.sync(None).is_ok()
    }

    /// Makes `call` again if it has run out of space and some can be freed.
    pub(super) fn with_room<T>(&self, call: impl Fn() -> Result<T>) -> Result<T> {
        match call() {
            Err(error) if is_full(&error) && self.make_room() => call(),
            result => result,
        }
    }
}
