//! An object that records its two ends, and the harness that the models run in.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use loom::cell::UnsafeCell;

use crate::sync::{Field, Last, LockProof, Object, Versioned, WeakCount, field, pin, reclaim};

/// What became of a probe. Its counts are not loom's, so they add no ordering to a model.
#[derive(Default)]
pub struct Fate {
    ends: AtomicUsize,
    frees: AtomicUsize,
    /// Written when the last user goes, and when the memory does. loom reports any read that is
    /// not ordered before that.
    users_part: Cell,
    memory: Cell,
}

#[derive(Default)]
struct Cell(UnsafeCell<()>);

#[allow(unsafe_code)]
// SAFETY: it holds nothing; loom merely tracks the accesses.
unsafe impl Sync for Cell {}

impl Fate {
    /// How often the last user has gone, and the memory has been freed.
    pub fn counts(&self) -> (usize, usize) {
        (self.ends.load(Relaxed), self.frees.load(Relaxed))
    }

    /// What a holder of a reference may do.
    pub fn use_it(&self) {
        assert_eq!(self.counts().0, 0, "used after its last user");
        self.users_part.0.with(|_| ());
    }

    /// What a reader may do.
    pub fn look(&self) {
        assert_eq!(self.counts().1, 0, "read after it was freed");
        self.memory.0.with(|_| ());
    }
}

pub struct Probe {
    pub key: u64,
    pub fate: Arc<Fate>,
    pub versioned: Versioned,
    weak_count: WeakCount,
}

impl Probe {
    pub fn new(key: u64) -> (Probe, Arc<Fate>) {
        let fate = Arc::<Fate>::default();
        (
            Probe {
                key,
                fate: Arc::clone(&fate),
                versioned: Versioned::new(),
                weak_count: WeakCount::new(),
            },
            fate,
        )
    }
}

impl Object for Probe {
    const VERSIONED: Option<Field<Probe, Versioned>> = Some(field!(Probe, versioned));
    const WEAK_COUNT: Option<Field<Probe, WeakCount>> = Some(field!(Probe, weak_count));

    fn last_user_gone(&self, _: &mut Last) {
        self.fate.users_part.0.with_mut(|_| ());
        self.fate.ends.fetch_add(1, Relaxed);
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        self.fate.memory.0.with_mut(|_| ());
        self.fate.frees.fetch_add(1, Relaxed);
    }
}

/// Stands for the lock of a model that has one writer.
#[allow(unsafe_code)]
pub fn only_writer() -> LockProof<'static> {
    static LOCK: u8 = 0;
    // SAFETY: no two threads of a model edit one table.
    unsafe { LockProof::new(&LOCK) }
}

pub fn model(run: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(3);
    builder.max_branches = 10_000;
    builder.check(move || {
        // loom's statics synchronise their first user with later ones, which would hide faults.
        drop(pin());
        crate::sync::touch_statics();
        run();
        reclaim();
    });
}
