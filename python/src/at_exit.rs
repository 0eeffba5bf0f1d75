//! Shutting down the images and connections that are left when the interpreter ends.
//!
//! Python need not free what is alive then. This runs later than its `atexit`, so files are flushed first.

use std::sync::{Arc, Mutex, Once, Weak};

use lightfoot::{Result, Task, Unmount};

static LEFT: Mutex<Vec<Weak<Task>>> = Mutex::new(Vec::new());

/// Puts every change on storage, and unmounts the root.
pub fn shut_down(task: &Task) -> Result<()> {
    let task = task.spawn().credentials(task.credentials().with_privilege(true)).start()?;
    let synced = task.open("/").and_then(|root| root.sync_filesystem());
    // An interrupted sync can be repeated, where a forced unmount would give the data up.
    if synced.as_ref().is_err_and(|error| *error == lightfoot::Errno::EINTR) {
        return synced;
    }
    synced.and(task.unmount_with("/", Unmount::Forced))
}

extern "C" fn shut_down_all() {
    let left = LEFT.lock().map(|mut left| std::mem::take(&mut *left)).unwrap_or_default();
    left.iter().filter_map(Weak::upgrade).for_each(|task| drop(shut_down(&task)));
}

/// Shuts `task` down at the end, unless the result has been dropped by then.
#[expect(unsafe_code)]
pub fn register(_: pyo3::Python, task: &Task) -> Arc<Task> {
    static ONCE: Once = Once::new();
    // SAFETY: the thread is attached, and the function uses nothing of the interpreter's.
    ONCE.call_once(|| _ = unsafe { pyo3::ffi::Py_AtExit(Some(shut_down_all)) });
    let task = Arc::new(task.clone());
    if let Ok(mut left) = LEFT.lock() {
        left.retain(|task| task.strong_count() > 0);
        left.push(Arc::downgrade(&task));
    }
    task
}
