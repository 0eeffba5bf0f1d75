//! SQLite's locking protocol, on the same bytes as its own Unix VFS uses.
//!
//! | level | locks |
//! |---|---|
//! | shared | a shared lock on `SHARED` |
//! | reserved | that, and an exclusive lock on `RESERVED`, which only one writer can have |
//! | pending | also an exclusive lock on `PENDING`, which keeps new readers out |
//! | exclusive | an exclusive lock on `SHARED`, once the last reader has left |

use std::ops::Range;

use lightfoot::LockKind::{Exclusive, Shared};
use lightfoot::{File, LockOwner, Result};
use sqlite_plugin::flags::LockLevel;

const PENDING: Range<u64> = 0x4000_0000..0x4000_0001;
const RESERVED: Range<u64> = PENDING.end..PENDING.end + 1;
const SHARED: Range<u64> = RESERVED.end..RESERVED.end + 510;

/// With these locks, unlike a process's, two connections of one task exclude each other too.
const OWNER: LockOwner = LockOwner::OpenFile;

/// Raises the lock from `held` to `wanted`. EAGAIN if another connection is in the way.
pub fn raise(file: &File, held: &mut LockLevel, wanted: LockLevel) -> Result<()> {
    match wanted {
        _ if wanted <= *held => return Ok(()),
        LockLevel::Shared => {
            file.try_lock_range(OWNER, Shared, PENDING)?;
            let taken = file.try_lock_range(OWNER, Shared, SHARED);
            file.unlock_range(OWNER, PENDING).and(taken)?;
        }
        LockLevel::Reserved => file.try_lock_range(OWNER, Exclusive, RESERVED)?,
        _ => {
            // This stays if the next step fails, so that readers cannot starve the writer.
            file.try_lock_range(OWNER, Exclusive, PENDING)?;
            *held = LockLevel::Pending;
            file.try_lock_range(OWNER, Exclusive, SHARED)?;
        }
    }
    *held = wanted;
    Ok(())
}

/// Lowers the lock from `held` to `wanted`, which is shared or unlocked.
pub fn lower(file: &File, held: &mut LockLevel, wanted: LockLevel) -> Result<()> {
    match wanted {
        _ if wanted >= *held => return Ok(()),
        LockLevel::Shared => {
            file.try_lock_range(OWNER, Shared, SHARED)?;
            file.unlock_range(OWNER, PENDING.start..RESERVED.end)?;
        }
        _ => file.unlock_range(OWNER, ..)?,
    }
    *held = wanted;
    Ok(())
}

/// Whether any connection is writing. If none is, a journal that exists was left by a crash.
pub fn is_reserved(file: &File, held: LockLevel) -> Result<bool> {
    Ok(held > LockLevel::Shared || file.conflicting_lock(OWNER, Exclusive, RESERVED)?.is_some())
}
