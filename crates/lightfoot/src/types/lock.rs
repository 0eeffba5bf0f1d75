//! The vocabulary of file locks.

/// Whether others may lock the same bytes too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockKind {
    /// A read lock. It excludes only exclusive locks.
    Shared,
    /// A write lock. It excludes every other.
    Exclusive,
}

/// Whose a lock on a range is. One owner's locks never conflict: a later one replaces an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LockOwner {
    /// A POSIX lock, `F_SETLK`. It belongs to the process that uses the `File`, and so to all of its
    /// threads. It ends as soon as that process closes *any* `File` or descriptor for the same file.
    Process,
    /// An open file description lock, `F_OFD_SETLK`. It belongs to the `File` and its clones, and ends
    /// when the last of them is closed.
    OpenFile,
    /// A POSIX lock of a process that is no task, for a server that locks on behalf of its clients. The
    /// server unlocks when its client closes a descriptor. At the latest the locks end when the open file
    /// through which this owner last locked is closed.
    Client {
        /// Tells the client from all others, as FUSE's `lock_owner` does.
        id: u64,
        /// What [`HeldLock::process_id`] is to show.
        process_id: u32,
    },
}

/// A lock that stands in the way of another: the answer of `F_GETLK`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HeldLock {
    /// Its kind.
    pub kind: LockKind,
    /// Its first byte.
    pub start: u64,
    /// One past its last byte, or `None` if it covers the file however that grows.
    pub end: Option<u64>,
    /// The kind of its owner. `None` if it is held outside lightfoot.
    pub owner: Option<LockOwner>,
    /// The id of the process that holds it, unless the lock is an open file's. With no `owner` it is the id of
    /// a real process and not of a task, if the back end knows one.
    pub process_id: Option<u32>,
}

impl HeldLock {
    /// For a back end to report a lock that is held outside lightfoot.
    pub fn new(kind: LockKind, start: u64, end: Option<u64>) -> HeldLock {
        HeldLock { kind, start, end, owner: None, process_id: None }
    }
}
