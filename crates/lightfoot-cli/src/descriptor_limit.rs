//! Raising the descriptor limit for a FUSE server, which keeps many files open.

use std::io;
use std::os::fd::RawFd;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Keeping more files open than this would only cost memory.
const MAX_WANTED: u64 = 1 << 18;
/// The descriptors that are set aside for everything other than the kept files.
const RESERVED: u64 = 256;

/// Raises the soft limit to the hard one. Returns how many descriptors there are to spare for kept
/// files.
pub fn raise() -> usize {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    let now = getrlimit(Resource::Nofile).current.unwrap_or(MAX_WANTED).min(MAX_WANTED);
    // Duplicating to a high number grows the descriptor table now. Once the process has threads,
    // each doubling of the table would wait for an RCU grace period in the kernel.
    drop(rustix::io::fcntl_dupfd_cloexec(io::stderr(), (now / 4) as RawFd));
    now.saturating_sub(RESERVED) as usize
}
