//! A sparse file's contents, in pages.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;

use super::quota::{Amount, Quota};
use crate::types::Errno;

pub(super) const PAGE: u64 = 4096;

#[derive(Default)]
pub(super) struct Data {
    size: u64,
    /// Each page is charged whole, but holds only up to its last written byte; the rest reads as
    /// zeros. One that is empty was reserved, and counts as a hole.
    pages: BTreeMap<u64, Vec<u8>>,
}

/// The parts of `len` bytes from `offset`: a page, an offset in it, and a range of the bytes.
#[inline]
fn pieces(offset: u64, len: usize) -> impl Iterator<Item = (u64, usize, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let at = offset + done as u64;
        let within = (at % PAGE) as usize;
        let part = done..len.min(done + PAGE as usize - within);
        done = part.end;
        (!part.is_empty()).then_some((at / PAGE, within, part))
    })
}

impl Data {
    pub(super) fn hole(size: u64) -> Data {
        Data { size, pages: BTreeMap::new() }
    }

    pub(super) fn size(&self) -> u64 {
        self.size
    }

    /// The bytes that are charged for.
    pub(super) fn taken(&self) -> u64 {
        self.pages.len() as u64 * PAGE
    }

    pub(super) fn read(&self, buffer: &mut [u8], offset: u64) -> usize {
        let len = self.size.saturating_sub(offset).min(buffer.len() as u64) as usize;
        for (page, within, part) in pieces(offset, len) {
            let stored =
                self.pages.get(&page).and_then(|page| page.get(within..)).unwrap_or_default();
            let (filled, zeros) = buffer[part.clone()].split_at_mut(stored.len().min(part.len()));
            filled.copy_from_slice(&stored[..filled.len()]);
            zeros.fill(0);
        }
        len
    }

    /// Writes as much as there is room for. ENOSPC if that is nothing.
    pub(super) fn write(
        &mut self,
        data: &[u8],
        offset: u64,
        quota: &Quota,
    ) -> Result<usize, Errno> {
        let mut written = 0;
        for (page, within, part) in pieces(offset, data.len()) {
            let page = match self.pages.entry(page) {
                Entry::Occupied(page) => page.into_mut(),
                Entry::Vacant(page) => match quota.charge(Amount::bytes(PAGE)) {
                    Ok(()) => page.insert(Vec::new()),
                    Err(errno) if written == 0 => return Err(errno),
                    Err(_) => break,
                },
            };
            written = part.end;
            write_in_page(page, within, &data[part]);
        }
        self.size = self.size.max(offset + written as u64);
        Ok(written)
    }

    pub(super) fn resize(&mut self, size: u64, quota: &Quota) {
        // As on Linux, what was reserved past the end goes too, unless the file grows.
        if size <= self.size {
            self.punch(size..u64::MAX, quota);
        }
        self.size = size;
    }

    /// Reserves all of `range` or none of it, and grows the file to `size` if it is shorter.
    pub(super) fn reserve(
        &mut self,
        range: Range<u64>,
        size: u64,
        quota: &Quota,
    ) -> Result<(), Errno> {
        let pages = range.start / PAGE..range.end.div_ceil(PAGE);
        let missing = pages.end - pages.start - self.pages.range(pages.clone()).count() as u64;
        quota.charge(Amount::bytes(missing * PAGE))?;
        for page in pages {
            // On Linux a page that is reserved a second time counts as data.
            self.pages
                .entry(page)
                .and_modify(|page| page.resize(page.len().max(1), 0))
                .or_default();
        }
        self.size = self.size.max(size);
        Ok(())
    }

    pub(super) fn punch(&mut self, range: Range<u64>, quota: &Quota) {
        let whole = range.start.div_ceil(PAGE)..range.end / PAGE;
        if !whole.is_empty() {
            let freed = self.pages.extract_if(whole, |_, _| true).count();
            quota.refund(Amount::bytes(freed as u64 * PAGE));
            if self.pages.is_empty() {
                // An emptied map keeps a node, which nothing is charged for.
                self.pages = BTreeMap::new();
            }
        }
        for number in [range.start / PAGE, range.end / PAGE] {
            if let Some(page) = self.pages.get_mut(&number) {
                let within = |offset: u64| {
                    offset.saturating_sub(number * PAGE).min(page.len() as u64) as usize
                };
                let part = within(range.start)..within(range.end);
                page[part].fill(0);
            }
        }
    }

    pub(super) fn next_data(&self, offset: u64) -> Option<u64> {
        let (page, _) = self.pages.range(offset / PAGE..).find(|(_, page)| !page.is_empty())?;
        Some(offset.max(page * PAGE)).filter(|&found| found < self.size)
    }

    pub(super) fn next_hole(&self, offset: u64) -> Option<u64> {
        let first = offset / PAGE;
        let pages = self.pages.range(first..).zip(first..);
        let run = pages
            .take_while(|((number, page), expected)| *number == expected && !page.is_empty())
            .count();
        (offset < self.size).then(|| ((first + run as u64) * PAGE).clamp(offset, self.size))
    }
}

#[inline]
fn write_in_page(page: &mut Vec<u8>, within: usize, data: &[u8]) {
    let end = within + data.len();
    if end > page.capacity() {
        // By doubling, but never past a page.
        page.reserve_exact(end.max(page.capacity() * 2).min(PAGE as usize) - page.len());
    }
    if within > page.len() {
        page.resize(within, 0);
    }
    let (over, beyond) = data.split_at(data.len().min(page.len() - within));
    page[within..within + over.len()].copy_from_slice(over);
    page.extend_from_slice(beyond);
}
