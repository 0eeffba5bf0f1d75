//! `flock`, and `fcntl`'s locks on ranges.

use std::fs::TryLockError;
use std::ops::Bound;

use lightfoot::{Errno, File, HeldLock, LockKind, LockOwner, OpenFlags, Result};

use super::blocking::Step;
use super::call::{LockRange, Locking};
use super::raw::unsigned;
use super::result::Value;
use super::tasks::Tasks;

pub fn start(locking: Locking, handle: &str, tasks: &Tasks) -> Result<Step> {
    let file = tasks.present().1.lend(handle, tasks.lock_owner())?;
    // Linux refuses such a file before it looks at the range.
    if file.flags().contains(OpenFlags::PATH) {
        return Err(Errno::EBADF.into());
    }
    Ok(match locking {
        Locking::Flock { kind, waits } => {
            Step::new(waits, move || flock(&file, kind, waits).map(Value::from))
        }
        Locking::Set { kind, range, owner, waits } => {
            let bytes = bytes(range)?;
            let set = move || match kind {
                Some(kind) if waits => file.lock_range(owner, kind, bytes),
                Some(kind) => file.try_lock_range(owner, kind, bytes),
                None => file.unlock_range(owner, bytes),
            };
            Step::new(waits, move || set().map(Value::from))
        }
        Locking::Get { kind, range, owner } => {
            let held = file.conflicting_lock(owner, kind.ok_or(Errno::EINVAL)?, bytes(range)?)?;
            Value::Text(held.map_or("UN".into(), |held| describe(held, tasks))).into()
        }
    })
}

fn flock(file: &File, kind: Option<LockKind>, waits: bool) -> Result<()> {
    let tried = match (kind, waits) {
        (None, _) => return file.unlock(),
        (Some(LockKind::Shared), true) => return file.lock_shared(),
        (Some(LockKind::Exclusive), true) => return file.lock(),
        (Some(LockKind::Shared), false) => file.try_lock_shared(),
        (Some(LockKind::Exclusive), false) => file.try_lock(),
    };
    tried.map_err(|error| match error {
        TryLockError::WouldBlock => Errno::EAGAIN.into(),
        TryLockError::Error(error) => error.into(),
    })
}

fn bytes(LockRange { start, length }: LockRange) -> Result<(Bound<u64>, Bound<u64>)> {
    let first = unsigned(start)?;
    let (first, end) = match length {
        0 => (first, Bound::Unbounded),
        1.. => (first, Bound::Excluded(first + length.unsigned_abs())),
        _ => (unsigned(start + length)?, Bound::Excluded(first)),
    };
    Ok((Bound::Included(first), end))
}

fn describe(held: HeldLock, tasks: &Tasks) -> String {
    let kind = if held.kind == LockKind::Shared { "RD" } else { "WR" };
    let length = held.end.map_or(0, |end| end - held.start);
    let owner = match held.process_id.and_then(|id| tasks.name_of_process(id)) {
        Some(name) => format!("process={name}"),
        None if held.owner == Some(LockOwner::OpenFile) => "OFD".into(),
        None => "outside".into(),
    };
    format!("{kind} {} {length} {owner}", held.start)
}
