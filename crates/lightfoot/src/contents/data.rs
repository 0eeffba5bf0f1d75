//! A file's data: its length, and either a few bytes or a sparse set of pages.

use std::hint::cold_path;
use std::ops::Range;

use super::PAGE;
use super::frame::PAGE_LEN;
use super::pages::Pages;
use super::quota::{Amount, Quota};
use crate::types::Errno;

/// A byte that is not stored reads as zero, and every stored byte past `size` is zero.
#[derive(Default)]
pub(crate) struct Data {
    size: u64,
    stored: Stored,
}

enum Stored {
    /// The start of page 0, and no other page. Unless it is empty, it is charged as a whole page.
    Short(Box<[u8]>),
    Paged(Box<Pages>),
}

impl Default for Stored {
    #[inline]
    fn default() -> Stored {
        Stored::Short(Box::default())
    }
}

impl Data {
    #[inline]
    pub(crate) fn hole(size: u64) -> Data {
        Data { size, stored: Stored::default() }
    }

    #[inline(always)]
    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    /// The bytes that are charged for.
    #[inline(always)]
    pub(crate) fn taken(&self) -> u64 {
        match &self.stored {
            Stored::Short(bytes) => u64::from(!bytes.is_empty()) * PAGE,
            Stored::Paged(pages) => pages.len() * PAGE,
        }
    }

    /// As `st_blocks`.
    #[inline(always)]
    pub(crate) fn blocks(&self) -> u64 {
        self.taken() / 512
    }

    #[inline(always)]
    pub(crate) fn read(&self, buffer: &mut [u8], offset: u64) -> usize {
        let len = self.size.saturating_sub(offset).min(buffer.len() as u64) as usize;
        let within = (offset % PAGE) as usize;
        // Many reads lie within one page, and for them this is all the code that runs.
        if let Stored::Paged(pages) = &self.stored
            && within + len <= PAGE_LEN
            && let Some(page) = pages.bytes(offset / PAGE)
        {
            buffer[..len].copy_from_slice(&page[within..][..len]);
        } else {
            self.fill(&mut buffer[..len], offset);
        }
        len
    }

    fn fill(&self, mut buffer: &mut [u8], mut offset: u64) {
        while !buffer.is_empty() {
            let within = (offset % PAGE) as usize;
            let part;
            (part, buffer) = buffer.split_at_mut(buffer.len().min(PAGE_LEN - within));
            let page = match &self.stored {
                Stored::Short(bytes) => (offset < PAGE).then_some(&**bytes),
                Stored::Paged(pages) => pages.bytes(offset / PAGE),
            };
            let stored = page.and_then(|page| page.get(within..)).unwrap_or_default();
            offset += part.len() as u64;
            let (copied, zeros) = part.split_at_mut(stored.len().min(part.len()));
            copied.copy_from_slice(&stored[..copied.len()]);
            if !zeros.is_empty() {
                zeros.fill(0);
            }
        }
    }

    /// Writes as much as there is room for. ENOSPC if that is nothing.
    #[inline(always)]
    pub(crate) fn write(
        &mut self,
        bytes: &[u8],
        offset: u64,
        quota: &Quota,
    ) -> Result<usize, Errno> {
        let within = (offset % PAGE) as usize;
        let written = match &mut self.stored {
            Stored::Paged(pages) if within + bytes.len() <= PAGE_LEN => {
                pages.write(offset / PAGE, within, bytes, quota)?
            }
            _ => {
                cold_path();
                self.write_anywhere(bytes, offset, quota)?
            }
        };
        self.size = self.size.max(offset + written as u64);
        Ok(written)
    }

    #[inline(never)]
    fn write_anywhere(&mut self, bytes: &[u8], offset: u64, quota: &Quota) -> Result<usize, Errno> {
        match &mut self.stored {
            Stored::Short(short) if offset + (bytes.len() as u64) < PAGE => {
                write_short(short, bytes, offset as usize, quota)
            }
            _ => self.with_pages(|pages| write_pages(pages, bytes, offset, quota)),
        }
    }

    /// Converts the data to pages and runs `change`. If no page is left, the page map is freed,
    /// since only pages are charged for its memory.
    #[inline]
    fn with_pages<T>(&mut self, change: impl FnOnce(&mut Pages) -> T) -> T {
        let mut pages = match std::mem::take(&mut self.stored) {
            Stored::Short(bytes) => Box::new(Pages::starting_with(&bytes)),
            Stored::Paged(pages) => pages,
        };
        let result = change(&mut pages);
        if pages.len() > 0 {
            self.stored = Stored::Paged(pages);
        }
        result
    }

    pub(crate) fn resize(&mut self, size: u64, quota: &Quota) {
        // As on Linux, pages that were reserved past the end are freed too, unless the file grows.
        if size <= self.size {
            self.punch(size..u64::MAX, quota);
        }
        self.size = size;
    }

    /// Reserves all of `range` or none of it, and grows the file to `size` if it is shorter.
    pub(crate) fn reserve(
        &mut self,
        range: Range<u64>,
        size: u64,
        quota: &Quota,
    ) -> Result<(), Errno> {
        let numbers = range.start / PAGE..range.end.div_ceil(PAGE);
        self.with_pages(|pages| pages.reserve(numbers, quota))?;
        self.size = self.size.max(size);
        Ok(())
    }

    pub(crate) fn punch(&mut self, range: Range<u64>, quota: &Quota) {
        let whole = range.start.div_ceil(PAGE)..range.end / PAGE;
        match &self.stored {
            Stored::Paged(_) if !whole.is_empty() => {
                self.with_pages(|pages| pages.free(whole, quota));
            }
            Stored::Short(_) if whole.contains(&0) => {
                let freed = self.taken();
                self.stored = Stored::default();
                quota.refund(Amount::bytes(freed));
            }
            _ => {}
        }
        for number in [range.start / PAGE, range.end / PAGE] {
            let page = match &mut self.stored {
                Stored::Short(bytes) => (number == 0).then_some(&mut **bytes),
                Stored::Paged(pages) => pages.bytes_mut(number),
            };
            if let Some(page) = page {
                let [start, end] = [range.start, range.end]
                    .map(|at| at.saturating_sub(number * PAGE).min(page.len() as u64) as usize);
                page[start..end].fill(0);
            }
        }
    }

    /// The numbers of the pages that count as data, from `first` on.
    fn data_from(&self, first: u64) -> impl Iterator<Item = u64> {
        let (short, pages) = match &self.stored {
            Stored::Short(bytes) => ((first == 0 && !bytes.is_empty()).then_some(0), None),
            Stored::Paged(pages) => (None, Some(pages.data_from(first))),
        };
        short.into_iter().chain(pages.into_iter().flatten())
    }

    pub(crate) fn next_data(&self, offset: u64) -> Option<u64> {
        let number = self.data_from(offset / PAGE).next()?;
        Some(offset.max(number * PAGE)).filter(|&found| found < self.size)
    }

    pub(crate) fn next_hole(&self, offset: u64) -> Option<u64> {
        let first = offset / PAGE;
        let numbers = self.data_from(first).zip(first..);
        let run = numbers.take_while(|(number, expected)| number == expected).count();
        (offset < self.size).then(|| ((first + run as u64) * PAGE).clamp(offset, self.size))
    }

    /// The bytes of memory that hold the data.
    #[cfg(test)]
    pub(super) fn memory(&self) -> u64 {
        match &self.stored {
            Stored::Short(bytes) => bytes.len() as u64,
            Stored::Paged(pages) => pages.memory(),
        }
    }
}

fn write_pages(
    pages: &mut Pages,
    bytes: &[u8],
    offset: u64,
    quota: &Quota,
) -> Result<usize, Errno> {
    let mut written = 0;
    while written < bytes.len() {
        let at = offset + written as u64;
        match pages.write(at / PAGE, (at % PAGE) as usize, &bytes[written..], quota) {
            Ok(count) => written += count,
            Err(errno) if written == 0 => return Err(errno),
            Err(_) => break,
        }
    }
    Ok(written)
}

/// Writes to a short file. The write must end within page 0.
fn write_short(
    short: &mut Box<[u8]>,
    bytes: &[u8],
    offset: usize,
    quota: &Quota,
) -> Result<usize, Errno> {
    let end = offset + bytes.len();
    if end > short.len() {
        if short.is_empty() {
            quota.charge(Amount::bytes(PAGE))?;
        }
        // A file that is written at once gets its exact length. One that grows doubles.
        let len = end.max(2 * short.len()).min(PAGE_LEN);
        let mut grown = Vec::with_capacity(len);
        grown.extend_from_slice(short);
        grown.resize(len, 0);
        *short = grown.into();
    }
    short[offset..end].copy_from_slice(bytes);
    Ok(bytes.len())
}
