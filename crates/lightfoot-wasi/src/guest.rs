//! The state that a guest's descriptors share.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, RwLock};

use lightfoot::{Errno, Error, Handle, Result, Task};

type Callback = Box<dyn Fn(&Error) + Send + Sync>;

/// Each open descriptor holds one `Arc` of it, and [`Files`](crate::Files) holds one more. The limit
/// is checked against the reference count, which is right however a descriptor is dropped.
pub(crate) struct Guest {
    pub(crate) task: Task,
    pub(crate) max_descriptors: AtomicUsize,
    pub(crate) allows_absolute_symlinks: AtomicBool,
    /// The pre-opened directories, in which absolute symlinks resolve.
    pub(crate) roots: RwLock<Vec<Handle>>,
    pub(crate) on_limit: RwLock<Option<Callback>>,
}

// The callback is only called, and nothing here depends on what it does.
impl UnwindSafe for Guest {}
impl RefUnwindSafe for Guest {}

impl Guest {
    pub(crate) fn new(task: Task) -> Guest {
        Guest {
            task,
            max_descriptors: AtomicUsize::new(1024),
            allows_absolute_symlinks: AtomicBool::new(false),
            roots: RwLock::default(),
            on_limit: RwLock::default(),
        }
    }

    /// Counts one more descriptor, until the result is dropped. EMFILE at the limit.
    pub(crate) fn reserve(self: &Arc<Guest>) -> Result<Arc<Guest>> {
        if Arc::strong_count(self) > self.max_descriptors.load(Relaxed) {
            return Err(Errno::EMFILE.into());
        }
        Ok(Arc::clone(self))
    }

    /// Passes on the result of a call, and tells the embedder if that has reached a limit.
    #[inline(always)]
    pub(crate) fn report<R>(&self, result: Result<R>) -> Result<R> {
        result.inspect_err(|error| self.report_error(error))
    }

    #[cold]
    fn report_error(&self, error: &Error) {
        if matches!(error.errno(), Errno::ENOSPC | Errno::EDQUOT | Errno::EMFILE)
            && let Ok(on_limit) = self.on_limit.read()
            && let Some(tell) = &*on_limit
        {
            tell(error);
        }
    }
}
