//! One mount's use of a tree. With the last of them the back end is shut down.

use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use super::{Entry, Tree};
use crate::backend::Backend;
use crate::sync::{Ref, Shared};
use crate::types::{Result, Unmount};

/// To be ended or dropped with no lock held.
pub(crate) struct TreeUse(Option<Shared<Tree>>);

impl TreeUse {
    /// The first use of a new tree, and its root.
    pub(crate) fn new(backend: impl Backend) -> (TreeUse, Shared<Entry>) {
        let (tree, root) = Tree::new(backend);
        (TreeUse(Some(tree)), root)
    }

    /// A further use of a tree that has one throughout this call.
    pub(crate) fn join(tree: Ref<'_, Tree>) -> TreeUse {
        let before = tree.uses.fetch_add(1, Relaxed);
        debug_assert_ne!(before, 0, "a tree that is shut down cannot be mounted");
        TreeUse(tree.try_share())
    }

    /// Makes it a plain reference, which is to be resumed once.
    pub(crate) fn suspend(mut self) -> Shared<Tree> {
        self.0.take().expect("only its end empties it")
    }

    pub(crate) fn resume(tree: Shared<Tree>) -> TreeUse {
        TreeUse(Some(tree))
    }

    /// Returns the back end's failure to shut down, if this was the last use.
    pub(crate) fn end(mut self, how: Unmount) -> Result<()> {
        self.leave(how)
    }

    fn leave(&mut self, how: Unmount) -> Result<()> {
        match self.0.take() {
            Some(tree) if tree.uses.fetch_sub(1, AcqRel) == 1 => Tree::shut_down(tree.held(), how),
            _ => Ok(()),
        }
    }
}

impl Drop for TreeUse {
    fn drop(&mut self) {
        // There is nobody left to tell of a failure.
        let _ = self.leave(Unmount::Lazy);
    }
}
