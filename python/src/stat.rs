//! Making an `os.stat_result`.

#![expect(unsafe_code)]

use lightfoot::Metadata;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::{IntoPyObjectExt, ffi};

/// Ten that a tuple shows; the three times as floats and in nanoseconds; `st_blksize`, `st_blocks` and `st_rdev`.
const FIELDS: usize = 19;

fn class(py: Python<'_>) -> PyResult<&Py<PyAny>> {
    static CLASS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    CLASS.get_or_try_init(py, || {
        let class = py.import("posix")?.getattr("stat_result")?;
        if class.getattr("n_fields")?.extract::<usize>()? != FIELDS {
            return Err(PyRuntimeError::new_err(
                "lightfoot_fs does not know this Python's os.stat_result",
            ));
        }
        Ok(class.unbind())
    })
}

/// The class's own constructor would take several times as long as the lookup.
pub fn stat_result<'py>(py: Python<'py>, found: &Metadata) -> PyResult<Bound<'py, PyAny>> {
    // SAFETY: the thread is attached, and the class is a struct sequence.
    let result = unsafe {
        Bound::from_owned_ptr_or_err(py, ffi::PyStructSequence_New(class(py)?.as_ptr().cast()))?
    };
    // SAFETY: nobody else has the result yet. Each of its fields is set once, and takes over the reference.
    let set = |at: usize, value: Bound<PyAny>| unsafe {
        ffi::PyStructSequence_SetItem(result.as_ptr(), at as isize, value.into_ptr());
    };
    let (mode, uid, gid) = (found.mode().into(), found.uid().into(), found.gid().into());
    let (first, last) = (
        [mode, found.ino(), found.dev(), found.nlink(), uid, gid, found.len()],
        [found.blksize(), found.blocks(), found.rdev()],
    );
    for (at, number) in (0..).zip(first).chain((16..).zip(last)) {
        set(at, number.into_bound_py_any(py)?);
    }
    let times = [
        (found.atime(), found.atime_nsec()),
        (found.mtime(), found.mtime_nsec()),
        (found.ctime(), found.ctime_nsec()),
    ];
    for (at, (seconds, nanos)) in times.into_iter().enumerate() {
        let exact = i128::from(seconds) * 1_000_000_000 + i128::from(nanos);
        set(7 + at, seconds.into_bound_py_any(py)?);
        set(10 + at, (seconds as f64 + 1e-9 * nanos as f64).into_bound_py_any(py)?);
        set(
            13 + at,
            i64::try_from(exact).map_or_else(
                |_| exact.into_bound_py_any(py),
                |exact| exact.into_bound_py_any(py),
            )?,
        );
    }
    Ok(result)
}
