//! Splitting a range of bytes at the boundaries of blocks or pages.

use std::ops::Range;

/// Cuts `len` bytes from `offset` at multiples of `unit`. Each part comes as the number of its
/// unit, its offset within that, and its range within the whole.
pub(crate) fn split(
    offset: u64,
    len: usize,
    unit: u64,
) -> impl Iterator<Item = (u64, usize, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let (at, start) = (offset + done as u64, done);
        done += (len - done).min((unit - at % unit) as usize);
        (start < len).then_some((at / unit, (at % unit) as usize, start..done))
    })
}
