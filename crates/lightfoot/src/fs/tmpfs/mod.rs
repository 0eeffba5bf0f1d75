//! A filesystem in memory. It is a *resident* back end: the core holds its tree and attributes, and
//! the back end holds only file data, extended attributes and the quota.

mod backend;

use std::fmt;
use std::sync::Arc;

use once_cell::race::OnceBox;

use crate::contents::{Amount, Quota};
use crate::types::{Clock, Naming, Seeds, fork_of, scramble};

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
    naming: Naming,
    seeds: Seeds,
}

impl Tmpfs {
    /// An empty filesystem. As on Linux it may take half of the machine's memory; 4 GiB where
    /// that is not known.
    pub fn new() -> Tmpfs {
        let limit = Amount { bytes: default_bytes(), inodes: UNLIMITED };
        let quota = Arc::new(Quota::new(below_root(limit), ROOT_INO + 1));
        Tmpfs { limit, quota, clock: None, naming: Naming::default(), seeds: Seeds::default() }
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

    /// Makes inode numbers, times and listings the same on every run that makes the same calls in the same order,
    /// from any threads. Each seed gives other inode numbers. Unless it is given a [clock](Tmpfs::clock), it gets a
    /// [`TickingClock`](crate::TickingClock) that starts at the beginning of 2020.
    pub fn seed(self, seed: u64) -> Tmpfs {
        let first_ino = ROOT_INO + 1 + scramble(seed) % (1 << 24);
        Tmpfs {
            quota: Arc::new(Quota::new(below_root(self.limit), first_ino).unsharded()),
            clock: self.clock.or_else(|| Some(Arc::new(Seeds::clock()))),
            seeds: Seeds { numbers: Some(seed), ..self.seeds },
            ..self
        }
    }

    /// Lists each directory in an order that `seed` picks, and not newest first, to catch code that relies on one.
    /// Each call that lists then reads the whole directory.
    pub fn shuffle(self, seed: u64) -> Tmpfs {
        Tmpfs { seeds: Seeds { listings: Some(seed), ..self.seeds }, ..self }
    }

    /// Takes names that differ only in case or in Unicode's normal form for one name, as macOS does. A name keeps
    /// the spelling that it was made with, until it is renamed to another.
    ///
    /// ```
    /// use lightfoot::{Task, Tmpfs};
    ///
    /// let task = Task::new(Tmpfs::new().casefold());
    /// task.write("/Straße", "")?;
    /// assert_eq!(task.canonicalize("/STRASSE")?.to_str(), Some("/Straße"));
    /// # Ok::<(), lightfoot::Error>(())
    /// ```
    pub fn casefold(self) -> Tmpfs {
        Tmpfs { naming: Naming { folds_case: true, ..self.naming }, ..self }
    }

    /// Refuses, with EINVAL, to make a name that Windows would refuse or alter: one that has a control character or
    /// any of `<>:"\|?*`, ends in a dot or a space, is not UTF-8, or names a device, as `nul` and `COM1.txt` do.
    /// Windows also [folds case](Tmpfs::casefold).
    pub fn windows_names(self) -> Tmpfs {
        Tmpfs { naming: Naming { is_windows: true, ..self.naming }, ..self }
    }

    /// Another empty filesystem with the same limits, names and seeds, and a [fork](Clock::fork) of the clock.
    pub fn empty_copy(&self) -> Tmpfs {
        let clock = self.clock.as_ref().map(fork_of);
        Tmpfs { clock, ..Tmpfs::new().with_limit(self.limit) }.like(self.naming, self.seeds)
    }

    /// With the names and seeds of another filesystem.
    pub(super) fn like(self, naming: Naming, seeds: Seeds) -> Tmpfs {
        Tmpfs { naming, seeds, ..seeds.numbers.into_iter().fold(self, Tmpfs::seed) }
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
