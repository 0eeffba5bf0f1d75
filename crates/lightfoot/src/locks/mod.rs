//! Advisory file locks: `flock`, and POSIX and open file description locks on ranges.
//!
//! A node that is locked has a [`LockTable`] as an extension. That keeps `flock`s and ranges apart, since as on
//! Linux they never conflict with each other. `file::locks` joins a table to an open file and its back end.

mod deadlock;
mod set;
mod table;
mod tree;

pub(crate) use table::{Family, LockTable, Refusal, Request, Source, Waiting};

use crate::types::LockKind;

/// The end of a range that covers the file however that grows.
pub(crate) const END: u64 = 1 << 63;

/// Whose a lock is, among all the namespaces of the real process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Owner {
    /// A process, by its [serial](crate::backend::Caller::process_serial).
    Process(u64),
    /// An open file, by its address.
    File(u64),
    /// A [server's client](crate::LockOwner::Client).
    Client(u64),
}

/// A range of bytes that one owner holds or wants. It is not empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Lock {
    owner: Owner,
    kind: LockKind,
    start: u64,
    end: u64,
}

impl Lock {
    #[inline]
    fn conflicts_with(&self, other: &Lock) -> bool {
        self.owner != other.owner
            && self.start < other.end
            && other.start < self.end
            && (self.kind == LockKind::Exclusive || other.kind == LockKind::Exclusive)
    }
}
