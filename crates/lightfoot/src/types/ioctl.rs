//! The ioctls that the core answers, with Linux's numbers for x86-64 and Arm. Each has one 32-bit argument.

use super::{Errno, Error, Result};

pub(crate) const FIONREAD: u32 = 0x541b;
pub(crate) const FIONBIO: u32 = 0x5421;
pub(crate) const FS_IOC_GETFLAGS: u32 = 0x8008_6601;
pub(crate) const FS_IOC_SETFLAGS: u32 = 0x4008_6602;

fn word(argument: &mut [u8]) -> Result<&mut [u8; 4]> {
    let too_short = || Error::with_reason(Errno::EINVAL, "the ioctl's argument needs four bytes");
    argument.first_chunk_mut().ok_or_else(too_short)
}

pub(crate) fn get(argument: &mut [u8]) -> Result<u32> {
    Ok(u32::from_le_bytes(*word(argument)?))
}

/// Stores the answer, and returns the ioctl's result.
pub(crate) fn put(argument: &mut [u8], value: u32) -> Result<u32> {
    *word(argument)? = value.to_le_bytes();
    Ok(0)
}
