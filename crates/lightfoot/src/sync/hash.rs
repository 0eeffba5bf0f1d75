//! The keyed hash of names and paths, which takes them 16 bytes at a time.

use std::hash::{BuildHasher, Hasher, RandomState};

#[cfg(not(loom))]
use once_cell::race::OnceBox;

/// 16 bytes, as little-endian words.
pub(crate) type Chunk = [u64; 2];

/// The secret of a hash function. Guests choose names, and must not be able to make them collide.
#[derive(Clone, Copy)]
pub(crate) struct Keys([u64; 3]);

/// Multiplies to 128 bits and folds the halves together.
#[inline]
fn mix(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    product as u64 ^ (product >> 64) as u64
}

#[inline(always)]
pub(crate) fn chunk(bytes: &[u8; 16]) -> Chunk {
    let whole = u128::from_le_bytes(*bytes);
    [whole as u64, (whole >> 64) as u64]
}

/// Up to 16 bytes, padded with zeros. Loads overlap, to spare a loop.
#[inline(always)]
pub(crate) fn padded_chunk(bytes: &[u8]) -> Chunk {
    let len = bytes.len();
    debug_assert!(len <= 16);
    if let (Some(low), Some(high)) = (bytes.first_chunk::<8>(), bytes.last_chunk::<8>()) {
        let high = u64::from_le_bytes(*high).checked_shr(128u32.wrapping_sub(len as u32 * 8));
        [u64::from_le_bytes(*low), high.unwrap_or(0)]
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

/// How many whole chunks come before the chunk that has the last of `len` bytes.
#[inline(always)]
pub(crate) fn leading_chunks(len: usize) -> usize {
    len.saturating_sub(1) / 16
}

impl Keys {
    /// Keys that no other caller gets.
    pub(crate) fn random() -> Keys {
        let source = RandomState::new();
        Keys([0, 1, 2].map(|index: u8| source.hash_one(index)))
    }

    /// The same keys for every caller, where making new ones would take too long.
    #[inline]
    pub(crate) fn of_process() -> Keys {
        // Not a `LazyLock`, on which the child of a fork could wait for a thread that it does not have.
        #[cfg(not(loom))]
        static KEYS: OnceBox<Keys> = OnceBox::new();
        #[cfg(not(loom))]
        return *KEYS.get_or_init(|| Box::new(Keys::random()));
        #[cfg(loom)]
        Keys([1, 2, 3])
    }

    #[inline(always)]
    fn absorb(&self, state: u64, [low, high]: Chunk) -> u64 {
        mix(low ^ self.0[0] ^ state, high ^ self.0[1])
    }

    /// The hash of `leading` followed by `last`.
    #[inline(always)]
    pub(crate) fn hash(&self, leading: impl Iterator<Item = Chunk>, last: Chunk) -> u64 {
        let state = leading.fold(0, |state, chunk| self.absorb(state, chunk));
        mix(self.absorb(state, last), self.0[2] | 1)
    }

    /// A seed for [`Keys::hash_seeded`], made so that no choice of the hashed bytes can cancel it out.
    #[inline(always)]
    pub(super) fn hash_seed(&self, words: Chunk) -> u64 {
        self.absorb(self.0[2], words)
    }

    #[inline(always)]
    pub(super) fn hash_seeded(&self, seed: u64, leading: &[[u8; 16]], last: Chunk) -> u64 {
        let state = leading.iter().fold(0, |state, bytes| self.absorb(state, chunk(bytes)));
        self.absorb(state ^ seed, last)
    }

    #[inline(always)]
    pub(crate) fn hash_address(&self, address: usize) -> u64 {
        self.hash(std::iter::empty(), [address as u64, 0])
    }
}

/// For maps whose keys are a few numbers, where `std`'s own hash would be most of an insertion's cost.
#[derive(Clone, Copy)]
pub(crate) struct NumberHash {
    keys: Keys,
    state: u64,
}

impl Default for NumberHash {
    fn default() -> NumberHash {
        NumberHash { keys: Keys::of_process(), state: 0 }
    }
}

impl BuildHasher for NumberHash {
    type Hasher = NumberHash;

    #[inline]
    fn build_hasher(&self) -> NumberHash {
        *self
    }
}

impl Hasher for NumberHash {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        for bytes in bytes.chunks(16) {
            self.state = self.keys.absorb(self.state, padded_chunk(bytes));
        }
    }

    #[inline]
    fn finish(&self) -> u64 {
        mix(self.state, self.keys.0[2] | 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_chunk_is_its_bytes_padded_with_zeros() {
        let bytes: Vec<u8> = (1..=16).collect();
        for len in 0..=16 {
            let mut expected = [0; 16];
            expected[..len].copy_from_slice(&bytes[..len]);
            assert_eq!(padded_chunk(&bytes[..len]), chunk(&expected));
        }
    }
}
