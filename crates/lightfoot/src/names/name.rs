//! A name made ready for searching: its first bytes as words, and its keyed hash.

use std::hash::{BuildHasher, RandomState};
use std::hint::cold_path;

use smallvec::SmallVec;

/// The bytes of a name that an entry keeps inline.
pub(super) const HEAD_BYTES: usize = 16;

/// A name's bytes, on the stack unless it is long.
pub(crate) type NameBuffer = SmallVec<[u8; 32]>;

/// The secret of a hash function. Guests choose names, and must not be able to make them collide.
#[derive(Clone, Copy)]
pub(crate) struct Keys([u64; 3]);

/// Multiplies to 128 bits and folds the halves together.
#[inline]
fn mix(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    product as u64 ^ (product >> 64) as u64
}

/// Up to 16 bytes as little-endian words, padded with zeros. Loads overlap, to spare a loop.
#[inline(always)]
pub(crate) fn padded_words(bytes: &[u8]) -> [u64; 2] {
    let len = bytes.len();
    if let Some(low) = bytes.first_chunk::<8>() {
        let end = len.min(HEAD_BYTES);
        let high = bytes[..end].last_chunk::<8>().map_or(0, |last| u64::from_le_bytes(*last));
        let shift = (HEAD_BYTES - end) as u32 * 8;
        [u64::from_le_bytes(*low), high.checked_shr(shift).unwrap_or(0)]
    } else if let (Some(low), Some(high)) = (bytes.first_chunk::<4>(), bytes.last_chunk::<4>()) {
        let (low, high) = (u32::from_le_bytes(*low), u32::from_le_bytes(*high));
        [u64::from(low) | u64::from(high) << ((len - 4) * 8), 0]
    } else if len > 0 {
        let byte = |at: usize| u64::from(bytes[at]) << (at * 8);
        [byte(0) | byte(len / 2) | byte(len - 1), 0]
    } else {
        [0, 0]
    }
}

impl Keys {
    pub(crate) fn random() -> Keys {
        let source = RandomState::new();
        Keys([0, 1, 2].map(|index: u8| source.hash_one(index)))
    }

    #[inline]
    fn absorb(&self, state: u64, [low, high]: [u64; 2]) -> u64 {
        mix(low ^ self.0[0] ^ state, high ^ self.0[1])
    }

    /// The hash of `head` followed by `tail`. Neither has a NUL but for padding.
    #[inline(always)]
    pub(super) fn hash(&self, head: [u64; 2], tail: &[u8]) -> u64 {
        let mut state = self.absorb(0, head);
        if !tail.is_empty() {
            cold_path();
            state = self.absorb_all(state, tail);
        }
        mix(state, self.0[2] | 1)
    }

    /// The hash of two numbers, a path's two ends and what lies between them.
    #[inline(always)]
    pub(crate) fn hash_parts(
        &self,
        seeds: [u64; 2],
        [first, last]: [[u64; 2]; 2],
        middle: &[[u8; 16]],
    ) -> u64 {
        // Neither product waits for the other.
        let mut state = self.absorb(self.0[2], seeds) ^ self.absorb(0, first);
        for chunk in middle {
            state = self.absorb(state, padded_words(chunk));
        }
        self.absorb(state, last)
    }

    #[inline(always)]
    pub(crate) fn hash_address(&self, address: usize) -> u64 {
        self.hash([address as u64, 0], &[])
    }

    #[inline(never)]
    fn absorb_all(&self, state: u64, bytes: &[u8]) -> u64 {
        bytes.chunks(HEAD_BYTES).fold(state, |state, chunk| self.absorb(state, padded_words(chunk)))
    }
}

/// One component of a path, with no `/` or NUL.
#[derive(Clone, Copy)]
pub(crate) struct Name<'a> {
    pub(crate) bytes: &'a [u8],
    /// As a name has no NUL, the padding also tells its length, if that is under 16.
    pub(super) head: [u64; 2],
    pub(crate) hash: u64,
}

impl<'a> Name<'a> {
    #[inline(always)]
    pub(crate) fn new(bytes: &'a [u8], keys: &Keys) -> Name<'a> {
        Name::with_head(bytes, padded_words(bytes), keys)
    }

    /// For a caller that has the [`padded_words`] of `bytes` at hand.
    #[inline(always)]
    pub(crate) fn with_head(bytes: &'a [u8], head: [u64; 2], keys: &Keys) -> Name<'a> {
        debug_assert_eq!(head, padded_words(bytes));
        Name { bytes, head, hash: keys.hash(head, bytes.get(HEAD_BYTES..).unwrap_or_default()) }
    }

    #[inline]
    pub(super) fn tail(&self) -> &'a [u8] {
        self.bytes.get(HEAD_BYTES..).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn words_are_the_bytes_padded_with_zeros() {
        let bytes: Vec<u8> = (1..=20).collect();
        for len in 0..=20 {
            let mut expected = [0; 16];
            expected[..len.min(16)].copy_from_slice(&bytes[..len.min(16)]);
            let words = padded_words(&bytes[..len]).map(u64::to_le_bytes);
            assert_eq!(words.as_flattened(), expected);
        }
    }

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
                if let (middle, []) = name.as_chunks() {
                    assert!(seen.insert(keys.hash_parts([7, 0], [[1, 2], [3, 4]], middle)));
                }
            }
        }
    }
}
