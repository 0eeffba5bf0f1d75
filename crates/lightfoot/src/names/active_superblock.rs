//! One mount's use of a tree. With the last of them the back end is shut down.

use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use super::{Entry, Superblock};
use crate::backend::Backend;
use crate::sync::{Ref, Shared};
use crate::types::{Result, Unmount};

/// To be ended or dropped with no lock held.
pub(crate) struct ActiveSuperblock(Option<Shared<Superblock>>);

impl ActiveSuperblock {
    /// The first use of a new tree, and its root.
    pub(crate) fn new(backend: impl Backend) -> (ActiveSuperblock, Shared<Entry>) {
        let (sb, root) = Superblock::new(backend);
        (ActiveSuperblock(Some(sb)), root)
    }

    /// A further use of a tree that has one throughout this call.
    pub(crate) fn join(sb: Ref<'_, Superblock>) -> ActiveSuperblock {
        let before = sb.uses.fetch_add(1, Relaxed);
        debug_assert_ne!(before, 0, "a tree that is shut down cannot be mounted");
        ActiveSuperblock(sb.try_share())
    }

    /// Makes it a plain reference, which is to be resumed once.
    pub(crate) fn suspend(mut self) -> Shared<Superblock> {
        self.0.take().expect("only its end empties it")
    }

    pub(crate) fn resume(sb: Shared<Superblock>) -> ActiveSuperblock {
        ActiveSuperblock(Some(sb))
    }

    /// Returns the back end's failure to shut down, if this was the last use.
    pub(crate) fn end(mut self, how: Unmount) -> Result<()> {
        self.leave(how)
    }

    fn leave(&mut self, how: Unmount) -> Result<()> {
        match self.0.take() {
            Some(sb) if sb.uses.fetch_sub(1, AcqRel) == 1 => Superblock::shut_down(sb.held(), how),
            _ => Ok(()),
        }
    }
}

impl Drop for ActiveSuperblock {
    fn drop(&mut self) {
        // There is nobody left to tell of a failure.
        let _ = self.leave(Unmount::Lazy);
    }
}
