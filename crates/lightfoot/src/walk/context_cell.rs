//! A task's present context, and replacing it while other threads read it.

use smallvec::SmallVec;

use super::{Context, Settings};
use crate::sync::{Anchor, Guard, Mutex, Ref, Shared, Swap, pin};

const IS_LIVE: &str = "a task that can make calls has a context";

/// Holds one thread's context. A reader takes no lock unless it meets a replacement in progress.
pub(crate) struct ContextCell {
    /// Empty after the task has exited, and while several threads' contexts are being replaced.
    present: Swap<Context>,
    /// Owns the same context. The lock is held while the context is replaced.
    anchor: Mutex<Option<Anchor<Context>>>,
}

impl ContextCell {
    pub(crate) fn new(settings: Settings) -> ContextCell {
        let anchor = Context::new(settings);
        ContextCell { present: Swap::new(Some(anchor.clone())), anchor: Mutex::new(Some(anchor)) }
    }

    #[inline(always)]
    pub(crate) fn peek<'g>(&self, guard: &'g Guard) -> Ref<'g, Context> {
        self.try_peek(guard).expect(IS_LIVE)
    }

    /// `None` once the task has exited.
    #[inline(always)]
    pub(crate) fn try_peek<'g>(&self, guard: &'g Guard) -> Option<Ref<'g, Context>> {
        match self.present.load(guard) {
            None => self.peek_after_change(guard),
            present => present,
        }
    }

    /// The context is being replaced, so this waits for the new one.
    #[cold]
    fn peek_after_change<'g>(&self, guard: &'g Guard) -> Option<Ref<'g, Context>> {
        Some(self.anchor.lock().as_ref()?.peek_in(guard))
    }

    pub(crate) fn hold(&self) -> Shared<Context> {
        self.try_hold().expect(IS_LIVE)
    }

    /// `None` once the task has exited.
    pub(crate) fn try_hold(&self) -> Option<Shared<Context>> {
        let present = self.present.load(&pin()).and_then(Ref::try_share);
        present.or_else(|| self.anchor.lock().as_deref().cloned())
    }

    /// Gives each thread, named by its cell and id, a context with `settings`. Once any thread has seen its
    /// new context, none sees its old one. Returns the old contexts, to be dropped with no lock held.
    pub(crate) fn replace_all<'a>(
        threads: impl Iterator<Item = (&'a ContextCell, u32)>,
        settings: &Settings,
    ) -> SmallVec<[Anchor<Context>; 1]> {
        let with_new = threads.map(|(cell, id)| {
            let mut settings = settings.clone();
            settings.caller.task = id;
            (cell, Context::new(settings))
        });
        let all: SmallVec<[_; 1]> = with_new.collect();
        let locks: SmallVec<[_; 1]> = all.iter().map(|(cell, _)| cell.anchor.lock()).collect();
        // Empty every cell but the first, so that their readers wait for the locks. The store to the first
        // cell is then the moment of the change for all threads.
        all.iter().skip(1).for_each(|(cell, _)| drop(cell.present.replace(None)));
        let replaced = all.into_iter().zip(locks).filter_map(|((cell, new), mut anchor)| {
            cell.present.replace(Some(new.clone()));
            anchor.replace(new)
        });
        replaced.collect()
    }

    pub(crate) fn clear(&self) {
        let old = self.anchor.lock().take();
        self.present.replace(None);
        drop(old);
    }
}
