//! A copy of an entry's name.

use std::ops::Deref;

use super::NameBuffer;
use crate::sync::Chunk;

/// The most chunks of a name that an entry stores inline. An entry keeps its room when it is renamed, so
/// with more room it could take much more memory than a tmpfs charges for a short name.
pub(super) const MAX_CHUNKS: usize = 4;

pub(crate) struct StoredName<'g> {
    chunks: [[u8; 16]; MAX_CHUNKS],
    len: usize,
    /// A name that is not in the entry itself never changes, so it is only borrowed.
    apart: Option<&'g [u8]>,
}

impl<'g> StoredName<'g> {
    #[inline(always)]
    pub(super) fn of_chunks(from: impl Iterator<Item = Chunk>, len: usize) -> StoredName<'g> {
        let mut chunks = [[0; 16]; MAX_CHUNKS];
        for (to, [low, high]) in chunks.iter_mut().zip(from) {
            *to = (u128::from(low) | u128::from(high) << 64).to_le_bytes();
        }
        StoredName { chunks, len, apart: None }
    }

    pub(super) fn apart(name: &'g [u8]) -> StoredName<'g> {
        StoredName { chunks: [[0; 16]; MAX_CHUNKS], len: name.len(), apart: Some(name) }
    }

    #[inline]
    pub(crate) fn to_buffer(&self) -> NameBuffer {
        match self.chunks.as_flattened().first_chunk() {
            Some(&short) if self.len <= short.len() && self.apart.is_none() => {
                NameBuffer::from_buf_and_len(short, self.len)
            }
            _ => NameBuffer::from_slice(self),
        }
    }
}

impl Deref for StoredName<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.apart.unwrap_or_else(|| &self.chunks.as_flattened()[..self.len])
    }
}
