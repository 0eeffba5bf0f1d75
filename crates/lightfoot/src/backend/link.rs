//! Where a link leads. Even a target that depends on the caller is described by data, not by a callback, so
//! the walk can follow it without locks.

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

/// The target of a [`Jump`], with its type erased: places are defined in `mount`, which this module cannot
/// depend on.
pub(crate) trait JumpTarget: Any + Send + Sync {
    fn clear(&self);
}

impl Object for dyn JumpTarget {
    fn last_user_gone(&self, _: &mut Last) {
        self.clear();
    }
}
