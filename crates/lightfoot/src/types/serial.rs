//! Numbers that are never given twice.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// A thread takes this many at a time, so that threads do not contend for them.
const BATCH: u64 = 256;

/// A number above 0 that no other call in this process returns.
pub(crate) fn unique() -> u64 {
    static TAKEN: AtomicU64 = AtomicU64::new(0);
    thread_local!(static LAST: Cell<u64> = const { Cell::new(0) });
    let last = LAST.get();
    LAST.set(1 + if last.is_multiple_of(BATCH) { TAKEN.fetch_add(BATCH, Relaxed) } else { last });
    LAST.get()
}

/// A unique device number for a filesystem. Its major number is 0 until the minor numbers run out.
pub(crate) fn anonymous_device() -> u64 {
    let number = unique();
    super::device_number((number >> 32) as u32, number as u32)
}
