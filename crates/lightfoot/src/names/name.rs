//! A name made ready for searching: its bytes as chunks, and its keyed hash.

use smallvec::SmallVec;

use crate::node::STRIPES;
use crate::sync::{Chunk, Keys, chunk, padded_chunk};
use crate::types::{Errno, NAME_MAX};

/// A name's bytes, on the stack unless it is long.
pub(crate) type NameBuffer = SmallVec<[u8; 32]>;

/// One component of a path, with no `/` or NUL.
#[derive(Clone, Copy)]
pub(crate) struct Name<'a> {
    pub(crate) bytes: &'a [u8],
    /// What follows the [leading](Name::leading) chunks, padded with zeros.
    pub(super) last: Chunk,
    pub(crate) hash: u64,
}

#[inline(always)]
fn leading(bytes: &[u8]) -> &[[u8; 16]] {
    bytes[..bytes.len().saturating_sub(1)].as_chunks().0
}

/// The stripe of a directory that a name with `hash` belongs to. A table uses other bits of the hash.
#[inline(always)]
pub(super) fn stripe_of(hash: u64) -> usize {
    (hash >> 26) as usize % STRIPES
}

impl<'a> Name<'a> {
    #[inline(always)]
    pub(crate) fn new(bytes: &'a [u8], keys: &Keys) -> Name<'a> {
        let leading = leading(bytes);
        let last = padded_chunk(&bytes[size_of_val(leading)..]);
        Name { bytes, last, hash: keys.hash(leading.iter().map(chunk), last) }
    }

    /// All of `path` from `start` on.
    #[inline(always)]
    pub(crate) fn ending(path: &'a [u8], start: usize, keys: &Keys) -> Name<'a> {
        let Name { bytes, last, .. } = Name::unhashed(path, start);
        Name { bytes, last, hash: keys.hash(leading(bytes).iter().map(chunk), last) }
    }

    /// As [`Name::ending`], but with no hash, for a name that is only compared.
    #[inline(always)]
    pub(super) fn unhashed(path: &'a [u8], start: usize) -> Name<'a> {
        let bytes = &path[start..];
        let last = match path.last_chunk() {
            // With no branch on the name's length, which would often be mispredicted.
            Some(&last) => {
                let padding = bytes.len().wrapping_neg() % 16;
                chunk(&(u128::from_le_bytes(last) >> (padding * 8)).to_le_bytes())
            }
            None => padded_chunk(bytes),
        };
        Name { bytes, last, hash: 0 }
    }

    #[inline(always)]
    pub(super) fn check_len(&self) -> Result<(), Errno> {
        if self.bytes.len() > NAME_MAX { Err(Errno::ENAMETOOLONG) } else { Ok(()) }
    }

    /// The name's whole chunks that come before the chunk with its last byte.
    #[inline(always)]
    pub(super) fn leading(&self) -> &'a [[u8; 16]] {
        leading(self.bytes)
    }

    #[inline(always)]
    pub(super) fn chunk(&self, index: usize) -> Chunk {
        self.leading().get(index).map_or(self.last, chunk)
    }

    #[inline(always)]
    pub(super) fn stripe(&self) -> usize {
        stripe_of(self.hash)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_byte_and_the_keys_count_in_the_hash() {
        let (keys, other_keys) = (Keys::random(), Keys::random());
        let mut seen = HashSet::new();
        for len in 1..70 {
            for position in 0..len {
                let mut name = vec![b'a'; len];
                name[position] = b'b';
                assert!(seen.insert(Name::new(&name, &keys).hash));
                assert!(seen.insert(Name::new(&name, &other_keys).hash));
            }
        }
    }
}
