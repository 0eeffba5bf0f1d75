//! A limit on the lengths of all files together, to the byte, which can change at any time. pyfakefs has one, where
//! lightfoot's own quotas count pages and names.

use std::collections::HashSet;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use lightfoot::overlay::Faults;
use lightfoot::{Errno, Result, Task};

const UNLIMITED: u64 = u64::MAX;

pub struct Capacity {
    total: AtomicU64,
    /// At least what is in use. Removals are not subtracted, so the tree is counted again when this reaches the total.
    estimate: AtomicU64,
}

impl Default for Capacity {
    fn default() -> Capacity {
        Capacity { total: UNLIMITED.into(), estimate: 0.into() }
    }
}

pub fn used(task: &Task) -> Result<u64> {
    let (mut pending, mut seen, mut sum) = (vec![task.handle("/")?], HashSet::new(), 0u64);
    while let Some(dir) = pending.pop() {
        // What the task may not read is left out.
        for entry in Faults::sparing(|| {
            task.read_dir(&dir).into_iter().flatten().flatten().collect::<Vec<_>>()
        }) {
            let at = dir.at(entry.name()).follow(false);
            match Faults::sparing(|| task.metadata(at)) {
                Ok(found) if found.is_dir() => pending.extend(task.handle(at)),
                Ok(found) if found.is_file() && seen.insert(found.ino()) => {
                    sum = sum.saturating_add(found.len())
                }
                _ => {}
            }
        }
    }
    Ok(sum)
}

impl Capacity {
    pub fn total(&self) -> Option<u64> {
        Some(self.total.load(Relaxed)).filter(|&total| total != UNLIMITED)
    }

    pub fn set_total(&self, total: Option<u64>) {
        self.estimate.store(UNLIMITED, Relaxed);
        self.total.store(total.unwrap_or(UNLIMITED), Relaxed);
    }

    /// ENOSPC unless files may grow by `growth` bytes. That is worked out only if there is a limit.
    #[inline]
    pub fn admit(&self, task: &Task, growth: impl FnOnce() -> Result<u64>) -> Result<()> {
        let Some(total) = self.total() else { return Ok(()) };
        let growth = growth()?;
        let mut after = self.estimate.load(Relaxed).saturating_add(growth);
        if growth > 0 && after > total {
            after = used(task)?.saturating_add(growth);
            (after <= total).then_some(()).ok_or(Errno::ENOSPC)?;
        }
        self.estimate.store(after, Relaxed);
        Ok(())
    }
}
