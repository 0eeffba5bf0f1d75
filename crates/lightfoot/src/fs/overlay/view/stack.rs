//! Overlays on overlays, without running out of stack.
//!
//! A call on an overlay calls its lower tree, so each layer takes stack: about 65 KiB in a debug build.
//! The depth is therefore limited. Mounts below the lower directory do not count, because the overlay hides
//! them and never calls them. It does keep them alive, through its task, so chains of overlays that own each
//! other can have any length. Those are dropped in a loop.

use std::cell::RefCell;
use std::ops::Deref;

use super::{Lower, Overlay};
use crate::types::{Errno, Error, Result};

impl Lower {
    /// The depth of an overlay on this tree: 1, unless this tree is an overlay itself.
    pub(super) fn depth_of_overlay(&self) -> usize {
        self.root.overlay_depth() + 1
    }

    /// EINVAL, as on Linux, if an overlay on this tree would be too deep.
    pub(crate) fn check_depth(&self) -> Result<()> {
        if self.depth_of_overlay() <= Overlay::MAX_DEPTH {
            return Ok(());
        }
        let reason = format!("overlays can be stacked at most {} deep", Overlay::MAX_DEPTH);
        Err(Error::with_reason(Errno::EINVAL, reason))
    }
}

thread_local! {
    /// While this thread is dropping a lower tree: the other lower trees which that has released.
    static TO_DROP: RefCell<Option<Vec<Lower>>> = const { RefCell::new(None) };
}

/// An overlay's lower tree. If it is dropped during the drop of another, it waits for that one to end.
pub(super) struct OwnedLower(Option<Lower>);

impl From<Lower> for OwnedLower {
    fn from(lower: Lower) -> OwnedLower {
        OwnedLower(Some(lower))
    }
}

impl Deref for OwnedLower {
    type Target = Lower;

    fn deref(&self) -> &Lower {
        self.0.as_ref().expect("only `drop` takes it")
    }
}

impl Drop for OwnedLower {
    fn drop(&mut self) {
        // On a thread that is ending the list may have gone, and the field is then dropped as usual.
        let _ = TO_DROP.try_with(|to_drop| {
            let is_outermost = to_drop.borrow().is_none();
            to_drop.borrow_mut().get_or_insert_default().extend(self.0.take());
            if is_outermost {
                let _end = EndOfLoop(to_drop);
                let next = || to_drop.borrow_mut().as_mut()?.pop();
                std::iter::from_fn(next).for_each(drop);
            }
        });
    }
}

/// Ends the loop even if a back end panics, so that later drops are not queued for ever.
struct EndOfLoop<'a>(&'a RefCell<Option<Vec<Lower>>>);

impl Drop for EndOfLoop<'_> {
    fn drop(&mut self) {
        drop(self.0.take());
    }
}
