//! A pipe's data, in pages.
//!
//! When a pipe is full depends on how its data was written, not only on how much there is. Programs notice
//! that, so this follows Linux: the capacity is a number of pages, and a write adds to the last page only if
//! its odd part fits there.

use std::collections::VecDeque;

/// Also `PIPE_BUF`: a write of up to this size is never split.
pub(super) const PAGE: usize = 4096;

#[derive(Default)]
pub(super) struct Buffer {
    pages: VecDeque<Page>,
    /// The memory of the last page that was read to its end, for the next write.
    spare: Option<Box<[u8; PAGE]>>,
    /// In pages.
    pub(super) capacity: usize,
}

struct Page {
    bytes: Box<[u8; PAGE]>,
    start: usize,
    end: usize,
    /// Nothing is added to it, and one read takes all of it or drops the rest.
    is_packet: bool,
}

impl Buffer {
    pub(super) fn with_capacity(capacity: usize) -> Buffer {
        Buffer { capacity, ..Buffer::default() }
    }

    #[inline]
    pub(super) fn pages(&self) -> usize {
        self.pages.len()
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.pages.len() >= self.capacity
    }

    /// How many bytes are waiting to be read.
    pub(super) fn len(&self) -> usize {
        self.pages.iter().map(|page| page.end - page.start).sum()
    }

    /// The first step of a write, which needs no free page. Returns how much it has taken.
    #[inline]
    pub(super) fn top_up(&mut self, data: &[u8]) -> usize {
        let odd = data.len() % PAGE;
        match self.pages.back_mut() {
            Some(last) if !last.is_packet && last.end + odd <= PAGE => {
                last.bytes[last.end..][..odd].copy_from_slice(&data[..odd]);
                last.end += odd;
                odd
            }
            _ => 0,
        }
    }

    /// Puts as much of `data` as fits into new pages, and returns how much.
    #[inline]
    pub(super) fn add_pages(&mut self, data: &[u8], is_packet: bool) -> usize {
        let mut written = 0;
        while written < data.len() && !self.is_full() {
            let end = PAGE.min(data.len() - written);
            let mut bytes = self.spare.take().unwrap_or_else(|| Box::new([0; PAGE]));
            bytes[..end].copy_from_slice(&data[written..][..end]);
            self.pages.push_back(Page { bytes, start: 0, end, is_packet });
            written += end;
        }
        written
    }

    #[inline]
    pub(super) fn read(&mut self, buffer: &mut [u8]) -> usize {
        let mut read = 0;
        while read < buffer.len()
            && let Some(page) = self.pages.front_mut()
        {
            let (count, is_packet) =
                ((page.end - page.start).min(buffer.len() - read), page.is_packet);
            buffer[read..][..count].copy_from_slice(&page.bytes[page.start..][..count]);
            (page.start, read) = (page.start + count, read + count);
            if page.start == page.end || is_packet {
                self.spare = self.pages.pop_front().map(|page| page.bytes);
            }
            if is_packet {
                break;
            }
        }
        read
    }
}
