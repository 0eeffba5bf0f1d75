//! The pages of a file, and the memory behind each.
//!
//! A page has a [`Frame`] of its own, or is part of a [`Block`]. These rules keep a file from
//! taking much more memory than it is charged:
//!
//! - At most one of its blocks is partly filled.
//! - A block is begun only by a write that will fill it, or after a long run of consecutive pages.
//! - A block that would get a hole is split into frames.
//!
//! A block exists only after a block's worth of new pages was written, so splitting it costs no
//! more than that writing did.

use std::collections::BTreeMap;
use std::ops::Range;

use super::PAGE;
use super::block::{BLOCK_LEN, BLOCK_PAGES, Block};
use super::frame::{Frame, PAGE_LEN};
use super::page_map::PageMap;
use super::quota::{Amount, Quota};
use crate::types::Errno;

/// A file that has grown by this many pages in a row is expected to fill another block. If it does
/// not, it takes a sixteenth more than it is charged.
const LONG_RUN: u64 = if cfg!(test) { BLOCK_PAGES } else { 16 * BLOCK_PAGES };

/// A page that is charged for.
enum Page {
    /// Reserved by `fallocate`. It has no memory, and still counts as a hole.
    Reserved,
    /// Reserved a second time, which on Linux makes it count as data.
    Zeros,
    Frame(Frame),
    InBlock,
}

#[derive(Default)]
pub(super) struct Pages {
    map: PageMap<Page>,
    /// By the number of their first page, which is a multiple of their length.
    blocks: BTreeMap<u64, Block>,
    /// The block that is not yet full.
    partial: Option<PartialBlock>,
    /// The latest run of consecutive pages that were given memory. Freeing any page resets it.
    run: Range<u64>,
}

#[derive(Clone, Copy)]
struct PartialBlock {
    first: u64,
    filled: u64,
}

#[inline(always)]
fn block_start(number: u64) -> u64 {
    number - number % BLOCK_PAGES
}

impl Pages {
    /// Pages whose first starts with `bytes`, or none if that is empty. The caller has already been
    /// charged for that page.
    pub(super) fn starting_with(bytes: &[u8]) -> Pages {
        let mut pages = Pages::default();
        if !bytes.is_empty() {
            pages.map.set(0, Page::Frame(frame_with(None, 0, bytes)));
        }
        pages
    }

    /// How many are charged for.
    #[inline(always)]
    pub(super) fn len(&self) -> u64 {
        self.map.len()
    }

    /// `None` if the page reads as zeros.
    #[inline(always)]
    pub(super) fn bytes(&self, number: u64) -> Option<&[u8]> {
        match self.map.get(number)? {
            Page::Frame(frame) => Some(frame.bytes()),
            Page::InBlock => Some(self.blocks.get(&block_start(number))?.page(number)),
            Page::Reserved | Page::Zeros => None,
        }
    }

    #[inline(always)]
    pub(super) fn bytes_mut(&mut self, number: u64) -> Option<&mut [u8]> {
        match self.map.get_mut(number)? {
            Page::Frame(frame) => Some(frame.bytes_mut()),
            Page::InBlock => Some(self.blocks.get_mut(&block_start(number))?.page_mut(number)),
            Page::Reserved | Page::Zeros => None,
        }
    }

    /// Writes as much of `bytes` as fits in the page `number` from `within` on, and returns how much.
    #[inline(always)]
    pub(super) fn write(
        &mut self,
        number: u64,
        within: usize,
        bytes: &[u8],
        quota: &Quota,
    ) -> Result<usize, Errno> {
        let part = &bytes[..bytes.len().min(PAGE_LEN - within)];
        let spare = if self.map.get(number).is_none() {
            // A write that runs out of space will not fill the block that it began.
            quota.charge_page().inspect_err(|_| self.split_partial_block())?
        } else if let Some(page) = self.bytes_mut(number) {
            page[within..][..part.len()].copy_from_slice(part);
            return Ok(part.len());
        } else {
            None
        };
        self.run = if self.run.end == number { self.run.start } else { number }..number + 1;
        if number.is_multiple_of(BLOCK_PAGES)
            && (bytes.len() >= BLOCK_LEN || number - self.run.start >= LONG_RUN)
        {
            self.begin_block(number);
        }
        if self.partial.is_none() || !self.put_in_partial_block(number, within, part) {
            self.map.set(number, Page::Frame(frame_with(spare, within, part)));
        }
        Ok(part.len())
    }

    #[cold]
    fn begin_block(&mut self, first: u64) {
        let has_memory = |(_, page): (_, &Page)| matches!(page, Page::Frame(_) | Page::InBlock);
        if !self.map.range(first..first + BLOCK_PAGES).any(has_memory) {
            self.split_partial_block();
            if let Some(block) = Block::zeroed() {
                self.blocks.insert(first, block);
                self.partial = Some(PartialBlock { first, filled: 0 });
            }
        }
    }

    /// Returns false if the page is not in the partial block.
    #[inline(never)]
    fn put_in_partial_block(&mut self, number: u64, within: usize, part: &[u8]) -> bool {
        let Some(partial) = self.partial.filter(|partial| partial.first == block_start(number))
        else {
            return false;
        };
        let Some(block) = self.blocks.get_mut(&partial.first) else { return false };
        block.page_mut(number)[within..][..part.len()].copy_from_slice(part);
        self.map.set(number, Page::InBlock);
        let filled = partial.filled + 1;
        self.partial = (filled < BLOCK_PAGES).then_some(PartialBlock { filled, ..partial });
        true
    }

    #[cold]
    fn split_partial_block(&mut self) {
        if let Some(partial) = self.partial.take() {
            self.split(partial.first);
        }
    }

    /// Moves what is left of the block at `first`, if there is one, into frames.
    fn split(&mut self, first: u64) {
        let Some(block) = self.blocks.remove(&first) else { return };
        for number in first..first + BLOCK_PAGES {
            if let Some(page @ Page::InBlock) = self.map.get_mut(number) {
                *page = Page::Frame(frame_with(None, 0, block.page(number)));
            }
        }
    }

    /// Reserves all of `numbers` or none.
    pub(super) fn reserve(&mut self, numbers: Range<u64>, quota: &Quota) -> Result<(), Errno> {
        let present = self.map.range(numbers.clone()).count() as u64;
        quota.charge(Amount::bytes((numbers.end - numbers.start - present) * PAGE))?;
        for number in numbers {
            match self.map.get_mut(number) {
                None => self.map.set(number, Page::Reserved),
                Some(page @ Page::Reserved) => *page = Page::Zeros,
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// Frees the pages among `numbers`, which is not empty.
    pub(super) fn free(&mut self, numbers: Range<u64>, quota: &Quota) {
        quota.refund_pages(|spares| {
            let before = self.len();
            self.map.remove(
                numbers.clone(),
                #[inline(always)]
                |page| match page {
                    Page::Frame(frame) if spares.len() < spares.capacity() => spares.push(frame),
                    _ => {}
                },
            );
            if self.len() < before {
                self.free_blocks(numbers);
            }
            before - self.len()
        });
    }

    /// Frees or splits the blocks that overlap `numbers`, after those pages have left the map.
    fn free_blocks(&mut self, numbers: Range<u64>) {
        self.run = 0..0;
        if !self.blocks.is_empty() {
            self.split_partial_block();
            // Split a block that the range covers only in part. Those that it covers wholly are
            // freed.
            for edge in [numbers.start, numbers.end] {
                if !edge.is_multiple_of(BLOCK_PAGES) {
                    self.split(block_start(edge));
                }
            }
            self.blocks.extract_if(numbers, |_, _| true).for_each(drop);
        }
        if self.blocks.is_empty() {
            // An emptied `BTreeMap` keeps one allocation, which the quota would not cover.
            self.blocks = BTreeMap::new();
        }
    }

    /// The numbers of the pages that count as data, from `first` on.
    pub(super) fn data_from(&self, first: u64) -> impl Iterator<Item = u64> {
        let pages = self.map.range(first..u64::MAX);
        pages.filter(|(_, page)| !matches!(page, Page::Reserved)).map(|(number, _)| number)
    }

    /// The bytes of its frames and blocks.
    #[cfg(test)]
    pub(super) fn memory(&self) -> u64 {
        let frames = self.map.range(0..u64::MAX).filter(|(_, page)| matches!(page, Page::Frame(_)));
        (frames.count() as u64 + self.blocks.len() as u64 * BLOCK_PAGES) * PAGE
    }
}

/// A frame with `part` at offset `within`, and zeros around it. A `spare` frame still holds another
/// file's data, so it is cleared.
#[inline(always)]
fn frame_with(spare: Option<Frame>, within: usize, part: &[u8]) -> Frame {
    let is_dirty = spare.is_some();
    let mut frame = spare.unwrap_or_else(Frame::zeroed);
    if is_dirty && part.len() < PAGE_LEN {
        frame.bytes_mut().fill(0);
    }
    frame.bytes_mut()[within..][..part.len()].copy_from_slice(part);
    frame
}
