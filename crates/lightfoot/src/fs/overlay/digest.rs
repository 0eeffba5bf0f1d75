//! Digests that are the same in every process and release, because they are stored. They guard
//! against accidents, not against an opponent. `docs/overlay-format.md` defines them.

use crate::types::{Result, Timestamp};

/// How much of a file is read at a time. It must be a whole number of 64-bit words.
const DIGESTED_AT_ONCE: u64 = 128 << 10;

/// The digest of `bytes`. A path's digest is made name by name, with its directory's as the `seed`.
pub(super) fn digest(seed: u64, bytes: &[u8]) -> u64 {
    mix_words(mix(seed, bytes.len() as u64), bytes)
}

fn mix_words(sum: u64, bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let last = rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
    let sum = words.iter().map(|word| u64::from_le_bytes(*word)).fold(sum, mix);
    if rest.is_empty() { sum } else { mix(sum, last) }
}

/// The [`digest`] of a file's first `len` bytes. `None` if they cannot be read.
pub(super) fn digest_file(
    len: u64,
    read_at: impl Fn(&mut [u8], u64) -> Result<usize>,
) -> Option<u64> {
    let (mut buffer, mut sum) = (vec![0; len.min(DIGESTED_AT_ONCE) as usize], mix(0, len));
    for start in (0..len).step_by(DIGESTED_AT_ONCE as usize) {
        let (part, mut filled) = (&mut buffer[..(len - start).min(DIGESTED_AT_ONCE) as usize], 0);
        while filled < part.len() {
            let count = read_at(&mut part[filled..], start + filled as u64);
            filled += count.ok().filter(|&count| count > 0)?;
        }
        sum = mix_words(sum, part);
    }
    Some(sum)
}

pub(super) fn time_digest(time: Timestamp) -> u64 {
    mix_time(0, time)
}

/// Adds one word to a digest.
pub(super) fn mix(sum: u64, word: u64) -> u64 {
    let product = u128::from(sum ^ word ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}

pub(super) fn mix_time(sum: u64, time: Timestamp) -> u64 {
    mix(mix(sum, time.seconds().cast_unsigned()), time.nanoseconds().into())
}
