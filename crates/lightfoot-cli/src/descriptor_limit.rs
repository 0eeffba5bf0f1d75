//! How many descriptors a FUSE server may open.

use std::io;
use std::os::fd::RawFd;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// More would only cost memory.
const MAX_WANTED: u64 = 1 << 18;
/// For all but the files that are kept open.
const RESERVED: u64 = 256;

/// Returns how many there are to spare.
pub fn raise() -> usize {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    let now = getrlimit(Resource::Nofile).current.unwrap_or(MAX_WANTED).min(MAX_WANTED);
    // Once there are threads, each doubling of the table waits for a grace period of the kernel's.
    drop(rustix::io::fcntl_dupfd_cloexec(io::stderr(), (now / 4) as RawFd));
    now.saturating_sub(RESERVED) as usize
}
