//! What is left of a path. Following a link puts its text in front.

use std::cell::Cell;

use super::query::last_component;

/// A longer buffer is not kept for the next walk.
const KEPT_CAPACITY: usize = 16 << 10;

thread_local! {
    /// Lent to each walk that follows a link, so that a warm one allocates nothing.
    static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// How far a walk has got through its path. It borrows nothing, so that it can outlive a read
/// section; its methods take the path.
pub(super) struct Remaining {
    /// Empty until a symlink is followed. From then on it is used instead of the path.
    spliced: Vec<u8>,
    start: usize,
    /// The lengths of the last component with its trailing slashes, and without.
    tail: usize,
    last: usize,
}

impl Remaining {
    #[inline]
    pub(super) fn new(path: &[u8]) -> Remaining {
        let (start, end) = last_component(path);
        Remaining { spliced: Vec::new(), start: 0, tail: path.len() - start, last: end - start }
    }

    #[inline]
    fn bytes<'a>(&'a self, path: &'a [u8]) -> &'a [u8] {
        &(if self.spliced.is_empty() { path } else { &self.spliced })[self.start..]
    }

    /// The next component, unless it is the last.
    #[inline]
    pub(super) fn next_directory<'a>(&'a mut self, path: &'a [u8]) -> Option<&'a [u8]> {
        self.start += self.bytes(path).iter().take_while(|&&byte| byte == b'/').count();
        let bytes = self.bytes(path);
        let directories = &bytes[..bytes.len() - self.tail];
        Some(&directories[..directories.iter().position(|&byte| byte == b'/')?])
    }

    #[inline]
    pub(super) fn next<'a>(&'a self, path: &'a [u8], len: usize) -> &'a [u8] {
        &self.bytes(path)[..len]
    }

    /// The last component, once the walk is there, and whether a slash follows it.
    #[inline]
    pub(super) fn last<'a>(&'a self, path: &'a [u8]) -> (&'a [u8], bool) {
        (&self.bytes(path)[..self.last], self.tail > self.last)
    }

    /// The part of the path before its last component.
    #[inline]
    pub(super) fn directories<'a>(&self, path: &'a [u8]) -> &'a [u8] {
        &path[..path.len() - self.tail]
    }

    #[inline]
    pub(super) fn advance(&mut self, bytes: usize) {
        self.start += bytes;
    }

    /// Puts `text` in the place of the next `replaced` bytes.
    pub(super) fn splice(&mut self, path: &[u8], replaced: usize, text: &[u8]) {
        let consumed = self.start + replaced;
        if self.spliced.is_empty() {
            self.spliced = BUFFER.try_with(Cell::take).unwrap_or_default();
            self.spliced.extend_from_slice(text);
            self.spliced.extend_from_slice(&path[consumed..]);
        } else {
            self.spliced.splice(..consumed, text.iter().copied());
        }
        let (start, end) = last_component(&self.spliced);
        (self.start, self.tail, self.last) = (0, self.spliced.len() - start, end - start);
    }

    #[cold]
    fn return_buffer(&mut self) {
        let mut buffer = std::mem::take(&mut self.spliced);
        buffer.clear();
        if buffer.capacity() <= KEPT_CAPACITY {
            let _ = BUFFER.try_with(|kept| kept.set(buffer));
        }
    }
}

impl Drop for Remaining {
    #[inline]
    fn drop(&mut self) {
        if !self.spliced.is_empty() {
            self.return_buffer();
        }
    }
}
