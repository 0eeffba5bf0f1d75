//! lightfoot's errors as the `OSError`s that the real calls would raise.

use lightfoot::{Errno, Error};
use pyo3::exceptions::{PyBaseException, PyOSError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

pyo3::create_exception!(
    lightfoot_fs._native,
    UseReal,
    PyBaseException,
    "A patched call is for the real filesystem. Its hook catches this, and calls the real function."
);

pub fn use_real() -> PyErr {
    UseReal::new_err(())
}

/// `names` are the exception's `filename` and `filename2`, as far as it has them. A reason becomes a note.
#[cold]
pub fn os_error(py: Python, error: impl Into<Error>, names: &[&Bound<PyAny>]) -> PyErr {
    static STRERROR: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let error = error.into();
    let build = || -> PyResult<PyErr> {
        let (number, class) = (error.errno().raw(), py.get_type::<PyOSError>());
        let text = STRERROR.import(py, "posix", "strerror")?.call1((number,))?;
        // The constructor picks the subclass.
        let exception = match names {
            [] => class.call1((number, text))?,
            [name] => class.call1((number, text, name))?,
            [old, new, ..] => class.call1((number, text, old, py.None(), new))?,
        };
        error.reason().map(|reason| exception.call_method1("add_note", (reason,))).transpose()?;
        Ok(PyErr::from_value(exception))
    };
    build().unwrap_or_else(|failure| failure)
}

pub trait OrRaise<T> {
    /// Raises the error with the path that it has itself.
    fn or_raise(self, py: Python) -> PyResult<T>;

    /// Raises the error with no path, as calls on a descriptor do.
    fn or_raise_bare(self, py: Python) -> PyResult<T>;
}

impl<T, E: Into<Error>> OrRaise<T> for Result<T, E> {
    fn or_raise(self, py: Python) -> PyResult<T> {
        self.map_err(Into::into).or_else(|error: Error| {
            let name = error.path().map(|path| path.as_os_str().into_pyobject(py)).transpose()?;
            Err(os_error(py, error, name.as_deref().as_slice()))
        })
    }

    #[inline]
    fn or_raise_bare(self, py: Python) -> PyResult<T> {
        self.map_err(|error| os_error(py, error, &[]))
    }
}

pub fn bad_descriptor(py: Python) -> PyErr {
    os_error(py, Errno::EBADF, &[])
}
