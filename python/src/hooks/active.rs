//! Which tree, if any, a thread's patched calls go to.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use pyo3::prelude::*;

use crate::calls::Calls;

static ACTIVE: Mutex<Option<Py<Calls>>> = Mutex::new(None);
/// It grows each time that `ACTIVE` changes.
static GENERATION: AtomicU64 = AtomicU64::new(0);

type Active = Option<Rc<Py<Calls>>>;

thread_local! {
    /// The thread's own reference to `ACTIVE`, so that a call writes no shared memory.
    static CACHED: RefCell<(u64, Active)> = const { RefCell::new((0, None)) };
    static IS_BYPASSED: Cell<bool> = const { Cell::new(false) };
}

#[inline]
pub fn current(py: Python) -> Active {
    let generation = GENERATION.load(Acquire);
    let cached = CACHED.try_with(|cached| {
        let cached = cached.borrow();
        (cached.0 == generation).then(|| cached.1.clone())
    });
    cached.ok()?.unwrap_or_else(|| refresh(py, generation)).filter(|_| !IS_BYPASSED.get())
}

#[cold]
fn refresh(_: Python, generation: u64) -> Active {
    // A hook's thread is attached, but PyO3 has to be told so before a reference is dropped.
    Python::attach(|py| {
        let active = ACTIVE.lock().ok()?.as_ref().map(|calls| Rc::new(calls.clone_ref(py)));
        drop(CACHED.replace((generation, active.clone())));
        active
    })
}

/// Sends every thread's patched calls to `calls`, or with `None` to the real filesystem.
#[pyfunction]
pub fn activate(py: Python, calls: Option<Py<Calls>>) {
    let former = ACTIVE.lock().map(|mut active| std::mem::replace(&mut *active, calls));
    let generation = GENERATION.fetch_add(1, Release) + 1;
    drop((former, refresh(py, generation)));
}

/// Says whether this thread's calls are real whatever is active. Returns what held before.
#[pyfunction]
pub fn bypass(is_bypassed: bool) -> bool {
    IS_BYPASSED.replace(is_bypassed)
}
