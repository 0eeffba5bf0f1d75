//! Where a link leads. What depends on the caller is data too, so the walk stays lock-free.

use std::any::Any;
use std::fmt;

use crate::sync::{Last, Object, Shared};

/// The target of a symbolic link. It is fixed for the life of its node.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Link {
    /// A path, as in an ordinary symlink: at least one byte and under 4,096, with no NUL.
    Text(Vec<u8>),
    /// A path that depends on who follows it, like `/proc/self`.
    Caller(CallerText),
    /// An object, whatever it is called by now, like `/proc/PID/cwd`.
    Jump(Jump),
}

/// A link text that comes from the calling task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CallerText {
    /// `PID`, in decimal.
    Process,
    /// `PID/task/TID`.
    Thread,
}

/// The target of a magic link, which its back end can move or clear at any time. Clones are the
/// same link.
#[derive(Clone)]
pub struct Jump(pub(crate) Shared<dyn JumpTarget>);

impl fmt::Debug for Jump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Jump").finish_non_exhaustive()
    }
}

/// Hides the layers above, which know what a place is.
pub(crate) trait JumpTarget: Any + Send + Sync {
    fn clear(&self);
}

impl Object for dyn JumpTarget {
    fn last_user_gone(&self, _: &mut Last) {
        self.clear();
    }
}
