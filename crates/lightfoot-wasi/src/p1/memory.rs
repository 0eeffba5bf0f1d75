//! A module's memory. As WASI requires, a pointer that leads outside it is a trap.

use std::ops::Range;

use wasmtime::format_err;

use super::failure::{Failure, Outcome};

pub(super) struct Memory<'a>(pub(super) &'a mut [u8]);

impl Memory<'_> {
    #[inline]
    pub(super) fn bytes(&self, at: u32, len: u32) -> Outcome<&[u8]> {
        Ok(&self.0[self.range(at, len)?])
    }

    #[inline]
    pub(super) fn bytes_mut(&mut self, at: u32, len: u32) -> Outcome<&mut [u8]> {
        let range = self.range(at, len)?;
        Ok(&mut self.0[range])
    }

    #[inline]
    pub(super) fn put<const N: usize>(&mut self, at: u32, value: [u8; N]) -> Outcome {
        self.bytes_mut(at, N as u32)?.copy_from_slice(&value);
        Ok(())
    }

    #[inline]
    fn range(&self, at: u32, len: u32) -> Outcome<Range<usize>> {
        match (at as usize).checked_add(len as usize) {
            Some(end) if end <= self.0.len() => Ok(at as usize..end),
            _ => Err(outside(at, len)),
        }
    }
}

#[cold]
fn outside(at: u32, len: u32) -> Failure {
    Failure::Trap(format_err!("the {len} bytes at {at:#x} are outside the guest's memory"))
}

/// The `N` bytes at `offset` in a record.
#[inline]
pub(super) fn field<const N: usize>(record: &[u8], offset: usize) -> [u8; N] {
    std::array::from_fn(|index| record[offset + index])
}

/// A record of `N` bytes that is laid out as whole little-endian words.
#[inline]
pub(super) fn record<const N: usize>(words: &[u64]) -> [u8; N] {
    let mut bytes = [0; N];
    for (place, word) in bytes.as_chunks_mut().0.iter_mut().zip(words) {
        *place = word.to_le_bytes();
    }
    bytes
}
