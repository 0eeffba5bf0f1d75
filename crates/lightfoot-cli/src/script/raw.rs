//! What Linux checks in the raw arguments of a system call, where the library's types cannot
//! express a bad one.

use lightfoot::{Errno, Result};

/// Linux refuses a negative size or offset before it looks at the path or descriptor.
pub fn unsigned(number: i64) -> Result<u64> {
    number.try_into().map_err(|_| Errno::EINVAL.into())
}

pub fn require(valid: bool) -> Result<()> {
    if valid { Ok(()) } else { Err(Errno::EINVAL.into()) }
}
