//! Switches that take out one of the ideas behind lightfoot's speed, for the calling thread alone, so
//! that its worth can be measured. Without the `ablation` feature they compile to nothing.

/// An optimisation that can be switched off. Each is one that a kernel once did without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Idea {
    /// Without it, a walk holds and locks each directory of a tmpfs in turn.
    SharedLookups,
    /// Without it, `O_CREAT` locks the directory even if the file exists.
    LookingFirst,
    /// Without it, a reference count stays one word.
    SpreadCounts,
    /// Without it, a walk takes references from `/proc` on.
    LockFreeProc,
    /// Without it, an unmount waits until every read section has ended.
    DeferredFreeing,
}

#[cfg(feature = "ablation")]
std::thread_local! {
    static OFF: std::cell::Cell<Option<Idea>> = const { std::cell::Cell::new(None) };
}

/// Takes out one idea, or with `None` has them all again.
#[cfg(feature = "ablation")]
pub fn switch_off(idea: Option<Idea>) {
    OFF.set(idea);
}

impl Idea {
    #[inline(always)]
    pub(crate) fn is_off(self) -> bool {
        #[cfg(feature = "ablation")]
        return OFF.get() == Some(self);
        #[cfg(not(feature = "ablation"))]
        false
    }
}
