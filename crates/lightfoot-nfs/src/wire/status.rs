//! The statuses of NFS and MOUNT, as Linux's errors.

use lightfoot::{Errno, Error, Result};

/// The server is busy, and the call is to be made again later.
pub const JUKEBOX: u32 = 10008;
/// A listing's cookie or verifier is out of date.
pub const BAD_COOKIE: u32 = 10003;

pub fn check(status: u32) -> Result<()> {
    let explained = |reason: &str| Err(Error::with_reason(Errno::EIO, reason));
    let errno = match status {
        0 => return Ok(()),
        // These have the same numbers on Linux.
        1 | 2 | 5 | 6 | 13 | 17..=22 | 27 | 28 | 30 | 31 => Errno::from_raw(status as i32),
        63 => Errno::ENAMETOOLONG,
        66 => Errno::ENOTEMPTY,
        69 => Errno::EDQUOT,
        70 | 10001 => Errno::ESTALE,
        10004 | 10007 => Errno::EOPNOTSUPP,
        BAD_COOKIE => return explained("the directory has changed too much to go on listing it"),
        10006 => return explained("the NFS server has had a fault"),
        other => return explained(&format!("the NFS server answered with status {other}")),
    };
    Err(errno.into())
}
