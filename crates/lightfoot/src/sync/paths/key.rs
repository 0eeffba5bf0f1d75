//! The key of the path table: a path, split into chunks for hashing and comparing, and its scope.

use crate::sync::hash::{Chunk, Keys, chunk, padded_chunk};

/// All that a path's meaning depends on, besides its bytes and the state of the namespace.
#[derive(Clone, Copy)]
pub(crate) struct Scope {
    pub(super) words: [u64; 3],
    hash: u64,
}

impl Scope {
    #[inline]
    pub(super) fn new(words: [u64; 3], keys: &Keys) -> Scope {
        Scope { words, hash: keys.hash_seed([words[0], words[1] ^ words[2].rotate_left(32)]) }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct PathKey<'a> {
    pub(super) scope: Scope,
    pub(super) len: usize,
    /// The path's whole chunks that come before the chunk with its last byte.
    pub(super) leading: &'a [[u8; 16]],
    /// The path's last 16 bytes, which may overlap `leading`. A shorter path is padded with zeros.
    pub(super) last: Chunk,
}

impl<'a> PathKey<'a> {
    #[inline(always)]
    pub(crate) fn new(scope: Scope, path: &'a [u8]) -> PathKey<'a> {
        let (leading, last) = match path.last_chunk() {
            Some(last) => (path[..path.len() - 1].as_chunks().0, chunk(last)),
            None => (&[][..], padded_chunk(path)),
        };
        PathKey { scope, len: path.len(), leading, last }
    }

    #[inline(always)]
    pub(super) fn hash(&self, keys: &Keys) -> u64 {
        keys.hash_seeded(self.scope.hash.rotate_left(self.len as u32), self.leading, self.last)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_byte_of_the_path_and_every_word_of_the_scope_counts_in_the_hash() {
        let (keys, mut seen) = (Keys::random(), HashSet::new());
        for (len, bits) in (1..70).flat_map(|len| (0..8).map(move |bits| (len, bits))) {
            let scope = Scope::new(std::array::from_fn(|at| (bits >> at & 1) << 17), &keys);
            for position in 0..len {
                let mut path = vec![b'a'; len];
                path[position] = b'b';
                assert!(seen.insert(PathKey::new(scope, &path).hash(&keys)));
            }
        }
    }
}
