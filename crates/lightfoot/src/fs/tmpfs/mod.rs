//! A filesystem in memory. It is a *resident* back end: the core holds its tree and attributes, and
//! the back end holds only file data, extended attributes and the quota.

mod backend;

use std::fmt;
use std::sync::Arc;

use once_cell::race::OnceBox;

use crate::contents::{Amount, Quota};
use crate::types::Clock;

const ROOT_INO: u64 = 1;
/// Stands for no limit. It is half the range, so that adding to it cannot overflow.
const UNLIMITED: u64 = u64::MAX / 2;

/// A filesystem in memory, which behaves as Linux's tmpfs. Its root has mode 755 and owner 0:0.
///
/// ```
/// use lightfoot::{Errno, Task, Tmpfs};
///
/// let task = Task::new(Tmpfs::new().max_bytes(64 << 10));
/// assert_eq!(task.write("/big", [0; 100_000]).unwrap_err(), Errno::ENOSPC);
/// ```
pub struct Tmpfs {
    limit: Amount,
    quota: Arc<Quota>,
    clock: Option<Arc<dyn Clock>>,
}

impl Tmpfs {
    /// An empty filesystem. As on Linux it may take half of the machine's memory; 4 GiB where
    /// that is not known.
    pub fn new() -> Tmpfs {
        let limit = Amount { bytes: default_bytes(), inodes: UNLIMITED };
        Tmpfs { limit, quota: Arc::new(Quota::new(below_root(limit), ROOT_INO + 1)), clock: None }
    }

    /// Limits its memory; beyond that, calls fail with ENOSPC. Data counts in pages of 4 KiB, and
    /// holes are free. Names, link targets and extended attributes count too: an empty file as
    /// 256 bytes, a directory as 512.
    pub fn max_bytes(self, bytes: u64) -> Tmpfs {
        let limit = Amount { bytes: bytes.min(UNLIMITED), ..self.limit };
        self.with_limit(limit)
    }

    /// Limits the number of inodes. As on Linux the root is one, and so is each hard link.
    pub fn max_inodes(self, inodes: u64) -> Tmpfs {
        let limit = Amount { inodes: inodes.min(UNLIMITED), ..self.limit };
        self.with_limit(limit)
    }

    /// Takes timestamps from `clock`, for tests and for reproducible builds.
    pub fn clock(self, clock: impl Clock) -> Tmpfs {
        Tmpfs { clock: Some(Arc::new(clock)), ..self }
    }

    fn with_limit(self, limit: Amount) -> Tmpfs {
        self.quota.set_free(below_root(limit));
        Tmpfs { limit, ..self }
    }
}

fn below_root(limit: Amount) -> Amount {
    Amount { inodes: limit.inodes.saturating_sub(1), ..limit }
}

pub(super) fn default_bytes() -> u64 {
    static BYTES: OnceBox<u64> = OnceBox::new();
    *BYTES.get_or_init(|| Box::new(machine_memory().map_or(4 << 30, |all| all / 2)))
}

fn machine_memory() -> Option<u64> {
    let table = std::fs::read_to_string("/proc/meminfo").ok()?;
    let kib = table
        .lines()
        .find_map(|line| line.strip_prefix("MemTotal:")?.trim().strip_suffix(" kB"))?;
    kib.parse::<u64>().ok()?.checked_mul(1024)
}

impl Default for Tmpfs {
    fn default() -> Tmpfs {
        Tmpfs::new()
    }
}

impl fmt::Debug for Tmpfs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tmpfs").field("max_bytes", &self.limit.bytes).finish_non_exhaustive()
    }
}
