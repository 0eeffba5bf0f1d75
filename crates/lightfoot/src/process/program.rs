//! What a process shows of the program that it runs.

use crate::sync::Object;

/// The arguments and the environment, each string followed by a NUL.
#[derive(Clone, Debug, Default)]
pub(crate) struct Image {
    pub(crate) command_line: Vec<u8>,
    pub(crate) environment: Vec<u8>,
}

impl Object for Image {}

/// At most 15 bytes, padded with NULs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ThreadName([u8; 16]);

impl ThreadName {
    /// As on Linux, `name` is cut at 15 bytes or a NUL.
    pub(crate) fn new(name: &[u8]) -> ThreadName {
        let mut bytes = [0; 16];
        let kept = name.iter().take_while(|&&byte| byte != 0).take(15);
        bytes.iter_mut().zip(kept).for_each(|(slot, &byte)| *slot = byte);
        ThreadName(bytes)
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.0[..16 - u128::from_le_bytes(self.0).leading_zeros() as usize / 8]
    }

    pub(super) fn to_words(self) -> [u64; 2] {
        let all = u128::from_le_bytes(self.0);
        [all as u64, (all >> 64) as u64]
    }

    pub(super) fn from_words([low, high]: [u64; 2]) -> ThreadName {
        ThreadName((u128::from(low) | u128::from(high) << 64).to_le_bytes())
    }
}
