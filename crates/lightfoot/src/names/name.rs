//! A name made ready for searching: its bytes as chunks, and its keyed hash.

use smallvec::SmallVec;

use crate::node::STRIPES;
use crate::sync::{Chunk, Keys, chunk, padded_chunk};
use crate::types::{Errno, NAME_MAX, fold};

/// A name's bytes, on the stack unless it is long.
pub(crate) type NameBuffer = SmallVec<[u8; 32]>;

/// One component of a path, with no `/` or NUL.
#[derive(Clone, Copy)]
pub(crate) struct Name<'a> {
    pub(crate) bytes: &'a [u8],
    /// What follows the [leading](Name::leading) chunks, padded with zeros.
    pub(super) last: Chunk,
    /// All spellings of a name have one hash.
    pub(crate) hash: u64,
    /// Its filesystem folds case.
    pub(super) folds: bool,
}

/// How a filesystem hashes names.
#[derive(Clone, Copy)]
pub(crate) struct NameKeys {
    pub(crate) secret: Keys,
    pub(super) folds: bool,
}

impl NameKeys {
    pub(super) fn random(folds: bool) -> NameKeys {
        NameKeys { secret: Keys::random(), folds }
    }

    /// `last` is what follows the leading chunks of `bytes`.
    #[inline(always)]
    fn hash(&self, bytes: &[u8], last: Chunk) -> u64 {
        if self.folds {
            std::hint::cold_path();
            return self.hash_folded(bytes, last[0], last[1]);
        }
        self.secret.hash(leading(bytes).iter().map(chunk), last)
    }

    /// The last chunk comes as two words, so that callers can keep it in registers.
    #[inline(never)]
    fn hash_folded(&self, bytes: &[u8], low: u64, high: u64) -> u64 {
        let (chunks, last) = (leading(bytes).iter().map(chunk), [low, high]);
        if chunks.clone().all(is_ascii) && is_ascii(last) {
            return self.secret.hash(chunks.map(lowercase), lowercase(last));
        }
        self.hash_unicode(bytes)
    }

    #[cold]
    fn hash_unicode(&self, bytes: &[u8]) -> u64 {
        Name::new(&fold(bytes), &NameKeys { folds: false, ..*self }).hash
    }
}

const EACH_BYTE: u64 = u64::MAX / 0xff;

#[inline(always)]
fn is_ascii([low, high]: Chunk) -> bool {
    (low | high) & (0x80 * EACH_BYTE) == 0
}

/// Lowers the ASCII capitals in a chunk, and leaves every other byte alone.
#[inline(always)]
pub(super) fn lowercase(chunk: Chunk) -> Chunk {
    chunk.map(|word| {
        // A byte's top bit is set in the sum if its other seven bits are at least `byte`.
        let at_least = |byte: u8| (word & (0x7f * EACH_BYTE)) + u64::from(0x80 - byte) * EACH_BYTE;
        let capitals = at_least(b'A') & !at_least(b'Z' + 1) & !word & (0x80 * EACH_BYTE);
        word | capitals >> 2
    })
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
    pub(crate) fn new(bytes: &'a [u8], keys: &NameKeys) -> Name<'a> {
        let leading = leading(bytes);
        let last = padded_chunk(&bytes[size_of_val(leading)..]);
        Name { bytes, last, hash: keys.hash(bytes, last), folds: keys.folds }
    }

    /// All of `path` from `start` on.
    #[inline(always)]
    pub(crate) fn ending(path: &'a [u8], start: usize, keys: &NameKeys) -> Name<'a> {
        let Name { bytes, last, .. } = Name::unhashed(path, start);
        Name { bytes, last, hash: keys.hash(bytes, last), folds: keys.folds }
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
        Name { bytes, last, hash: 0, folds: false }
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
    fn each_byte_of_a_chunk_is_lowered_as_ascii() {
        for (byte, beside) in (0..=255).flat_map(|byte| [0, b'Z', 0xff].map(|other| (byte, other)))
        {
            for at in 0..16 {
                let mut bytes = [beside; 16];
                bytes[at] = byte;
                assert_eq!(lowercase(chunk(&bytes)), chunk(&bytes.map(|b| b.to_ascii_lowercase())));
            }
        }
    }

    #[test]
    fn every_byte_and_the_keys_count_in_the_hash() {
        let (keys, other_keys) = (NameKeys::random(false), NameKeys::random(false));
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
