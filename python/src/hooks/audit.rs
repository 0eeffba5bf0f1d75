//! Passes on the audit events of calls that no tree can serve. A hook in Python would slow every other event down.

#![expect(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;

use pyo3::ffi::PyObject;
use pyo3::prelude::*;

use super::active;
use super::builtins::IS_SENT_ON;

type AuditHook = unsafe extern "C" fn(*const c_char, *mut PyObject, *mut c_void) -> c_int;

unsafe extern "C" {
    fn PySys_AddAuditHook(hook: AuditHook, data: *mut c_void) -> c_int;
}

static GUARD: OnceLock<(Vec<String>, Py<PyAny>)> = OnceLock::new();

unsafe extern "C" fn on_event(
    event: *const c_char,
    arguments: *mut PyObject,
    _: *mut c_void,
) -> c_int {
    // SAFETY: the interpreter passes a C string and a tuple, on a thread that is attached.
    let (py, event) = unsafe { (Python::assume_attached(), CStr::from_ptr(event).to_bytes()) };
    let Some((events, guard)) = GUARD.get() else { return 0 };
    let Some(event) = events.iter().find(|known| known.as_bytes() == event) else { return 0 };
    if event == "open" && IS_SENT_ON.get() || active::current(py).is_none() {
        return 0;
    }
    Python::attach(|py| {
        // SAFETY: as above.
        let outcome = guard.call1(py, (event, unsafe { Bound::from_borrowed_ptr(py, arguments) }));
        outcome.map_err(|error| error.restore(py)).map_or(-1, |_| 0)
    })
}

/// From now on, `guard` gets each of `events` with its arguments while a tree is active. It may raise.
#[pyfunction]
pub fn on_audit(py: Python, events: Vec<String>, guard: Py<PyAny>) -> PyResult<()> {
    GUARD.get_or_init(|| (events, guard));
    // SAFETY: the thread is attached, and the hook lives for as long as the process.
    if unsafe { PySys_AddAuditHook(on_event, std::ptr::null_mut()) } < 0 {
        Err(PyErr::fetch(py))
    } else {
        Ok(())
    }
}
