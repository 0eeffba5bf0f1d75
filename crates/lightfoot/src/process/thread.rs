//! One thread of a process: Linux's `task_struct`. A `Task` is a handle on one.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::{Process, ThreadName};
use crate::sync::SeqCell;
use crate::types::unique;
use crate::walk::{ContextCell, Settings};

pub(crate) struct Thread {
    pub(crate) context: ContextCell,
    pub(crate) id: u32,
    /// Tells apart the threads that have had this id.
    pub(crate) serial: u64,
    pub(crate) process: Arc<Process>,
    name: SeqCell<2>,
    /// The number of clones of its `Task`. The thread exits when the last is dropped.
    holders: AtomicUsize,
}

impl Thread {
    /// A thread with one holder.
    pub(super) fn new(
        process: Arc<Process>,
        id: u32,
        name: ThreadName,
        mut settings: Settings,
    ) -> Thread {
        settings.caller.task = id;
        let (context, name) = (ContextCell::new(settings), SeqCell::new(name.to_words()));
        Thread { context, id, serial: unique(), process, name, holders: AtomicUsize::new(1) }
    }

    /// Counts one more clone of the `Task`. The caller has one already, so the count is not 0.
    pub(crate) fn add_holder(&self) {
        self.holders.fetch_add(1, Relaxed);
    }

    pub(crate) fn remove_holder(&self) {
        if self.holders.fetch_sub(1, AcqRel) == 1 {
            self.process.exit(self);
        }
    }

    pub(crate) fn has_exited(&self) -> bool {
        self.holders.load(Acquire) == 0
    }

    pub(crate) fn is_first(&self) -> bool {
        self.id == self.process.id
    }

    pub(crate) fn name(&self) -> ThreadName {
        ThreadName::from_words(self.name.read())
    }

    pub(crate) fn set_name(&self, name: ThreadName) {
        self.name.update(|words| *words = name.to_words());
    }
}
