//! The references that keep a filesystem mounted, like Linux's `s_active`. When the last goes, the back end
//! is shut down.

use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use super::{Entry, Superblock};
use crate::backend::Backend;
use crate::sync::{Ref, Shared};
use crate::types::{Result, Unmount};

/// A mount's active reference to a [`Superblock`]. End or drop it with no lock held, since that may shut
/// the back end down.
pub(crate) struct ActiveSuperblock(Option<Shared<Superblock>>);

impl ActiveSuperblock {
    /// Makes a filesystem, and returns its first active reference and its root.
    pub(crate) fn new(backend: impl Backend) -> (ActiveSuperblock, Shared<Entry>) {
        let (sb, root) = Superblock::new(backend);
        (ActiveSuperblock(Some(sb)), root)
    }

    /// Takes another active reference. The filesystem must have one throughout this call.
    pub(crate) fn join(sb: Ref<'_, Superblock>) -> ActiveSuperblock {
        let before = sb.uses.fetch_add(1, Relaxed);
        debug_assert_ne!(before, 0, "a filesystem that is shut down cannot be mounted");
        ActiveSuperblock(sb.try_share())
    }

    /// Turns this into a plain reference that still counts as active. Pass that to
    /// [`ActiveSuperblock::resume`] exactly once.
    pub(crate) fn suspend(mut self) -> Shared<Superblock> {
        self.0.take().expect("only its end empties it")
    }

    pub(crate) fn resume(sb: Shared<Superblock>) -> ActiveSuperblock {
        ActiveSuperblock(Some(sb))
    }

    /// Drops the reference. If it was the last, shuts the back end down and returns the result.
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
