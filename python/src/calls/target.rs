//! A call's path argument: what it may be, where it starts, and whether it is for the tree.

use std::borrow::Cow;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::sync::Arc;

use lightfoot::{Errno, Location, Task, ToLocation};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyInt, PyString};

use super::Calls;
use super::descriptors::{self, Descriptor};
use crate::error::{UseReal, os_error, use_real};
use crate::routes::{Route, Use, as_path};
use crate::tools::{Caller, caller, is_kept_by_caller};

pub struct Target<'a, 'py> {
    /// As an exception shows it: a `str`, `bytes` or a descriptor.
    pub name: Cow<'a, Bound<'py, PyAny>>,
    /// `None` if it is a descriptor.
    path: Option<Cow<'a, [u8]>>,
    start: Option<Arc<Descriptor>>,
    usage: Use,
}

/// `os.fspath`. `function` is the name of the call, for the error.
pub fn fspath<'a, 'py>(
    function: &str,
    path: &'a Bound<'py, PyAny>,
) -> PyResult<Cow<'a, Bound<'py, PyAny>>> {
    static FSPATH: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    if path.is_instance_of::<PyString>() || path.is_instance_of::<PyBytes>() {
        return Ok(Cow::Borrowed(path));
    }
    if !path.get_type().hasattr(pyo3::intern!(path.py(), "__fspath__"))? {
        let class = path.get_type().name()?;
        return Err(PyTypeError::new_err(format!(
            "{function}: path should be string, bytes or os.PathLike, not {class}"
        )));
    }
    FSPATH.import(path.py(), "posix", "fspath")?.call1((path,)).map(Cow::Owned)
}

/// `os.fsencode` of a `str` or `bytes`.
#[inline]
pub fn encoded<'a>(name: &'a Bound<PyAny>) -> PyResult<Cow<'a, [u8]>> {
    let bytes = match name.cast::<PyString>() {
        Ok(text) => match text.to_str().ok().filter(|text| text.is_ascii()) {
            Some(text) => Cow::Borrowed(text.as_bytes()),
            None => Cow::Owned(text.extract::<std::ffi::OsString>()?.into_vec()),
        },
        Err(_) => Cow::Borrowed(name.cast::<PyBytes>()?.as_bytes()),
    };
    if bytes.contains(&0) { Err(PyValueError::new_err("embedded null byte")) } else { Ok(bytes) }
}

/// Python's flags take any object.
pub fn truth(object: &Bound<PyAny>) -> PyResult<bool> {
    object.is_truthy()
}

/// A path as `bytes`, or else as `os.fsdecode` gives it.
pub fn decoded<'py>(py: Python<'py>, bytes: &[u8], as_bytes: bool) -> Bound<'py, PyAny> {
    let Ok(text) = match str::from_utf8(bytes) {
        _ if as_bytes => return PyBytes::new(py, bytes).into_any(),
        Ok(text) if text.is_ascii() => text.into_pyobject(py),
        _ => std::ffi::OsStr::from_bytes(bytes).into_pyobject(py),
    };
    text.into_any()
}

/// The descriptor in memory that a path such as `/dev/fd/N` stands for.
fn named_descriptor(path: &[u8]) -> Option<i32> {
    let number = path.strip_prefix(b"/dev/fd/").or_else(|| path.strip_prefix(b"/proc/self/fd/"))?;
    str::from_utf8(number)
        .ok()?
        .parse()
        .ok()
        .filter(|&fd: &i32| descriptors::is_in_memory(fd.into()))
}

impl<'py> Target<'_, 'py> {
    #[inline]
    pub fn location(&self) -> Location<'_> {
        match (&self.start, &self.path) {
            (Some(start), Some(path)) => start.file.at(&**path),
            (Some(start), None) => start.file.to_location(),
            (None, path) => Location::new(path.as_deref().unwrap_or_default()),
        }
    }

    pub fn is_bytes(&self) -> bool {
        self.name.is_instance_of::<PyBytes>()
    }

    pub fn is_descriptor(&self) -> bool {
        self.path.is_none()
    }

    /// A path in the type that this one was given in.
    pub fn same_type(&self, path: &[u8]) -> Bound<'py, PyAny> {
        decoded(self.name.py(), path, self.is_bytes())
    }
}

impl Calls {
    #[inline]
    pub(super) fn path<'a, 'py>(
        &self,
        function: &str,
        path: &'a Bound<'py, PyAny>,
        dir_fd: Option<i32>,
        usage: Use,
    ) -> PyResult<Target<'a, 'py>> {
        let (py, name) = (path.py(), fspath(function, path)?);
        let mut path = match &name {
            Cow::Borrowed(name) => encoded(name)?,
            Cow::Owned(name) => Cow::Owned(encoded(name)?.into_owned()),
        };
        let named = |fd| self.descriptor(py, fd).map_err(|error| with_name(error, &name));
        if let Some(dir_fd) = dir_fd.filter(|&fd| !path.starts_with(b"/") && fd != libc::AT_FDCWD) {
            match self.real_dir(dir_fd, usage).filter(|_| !path.is_empty()) {
                Some(dir) => {
                    path = Cow::Owned(dir.join(as_path(&path)).into_os_string().into_vec())
                }
                None => {
                    return Ok(Target {
                        start: Some(named(dir_fd)?),
                        name,
                        path: Some(path),
                        usage,
                    });
                }
            }
        }
        if let Some(routes) = &self.routes {
            if let Some(fd) = named_descriptor(&path) {
                return Ok(Target { start: Some(named(fd)?), name, path: None, usage });
            }
            match routes.route(&path, usage, self.tree()) {
                Route::Real => return Err(use_real()),
                _ if usage != Use::Look && is_kept_by_caller(py, &path) => return Err(use_real()),
                Route::TreeAt(whole) => path = Cow::Owned(whole.into_os_string().into_vec()),
                Route::Tree => {}
            }
        }
        Ok(Target { name, path: Some(path), start: None, usage })
    }

    /// Where a real directory is, if a name in it is for the tree. The descriptor is real, but that must not let a
    /// program change the files below it.
    #[cold]
    fn real_dir(&self, fd: i32, usage: Use) -> Option<PathBuf> {
        let is_for_tree = self.routes.is_some() && (usage != Use::Look || self.tree().is_machine);
        let dir = (is_for_tree && !descriptors::is_in_memory(fd.into()))
            .then(|| format!("/proc/self/fd/{fd}"))?;
        std::fs::read_link(dir).ok().filter(|dir| dir.is_absolute())
    }

    /// As [`Calls::path`], for a call that also takes a descriptor.
    #[inline]
    pub(super) fn path_or_fd<'a, 'py>(
        &self,
        function: &str,
        path: &'a Bound<'py, PyAny>,
        dir_fd: Option<i32>,
        follow_symlinks: bool,
        usage: Use,
    ) -> PyResult<Target<'a, 'py>> {
        if path.is_instance_of::<PyString>() || !is_index(path)? {
            return self.path(function, path, dir_fd, usage);
        }
        let start =
            self.descriptor(path.py(), path.extract()?).map_err(|error| with_name(error, path))?;
        if dir_fd.is_some() {
            return Err(PyValueError::new_err(format!(
                "{function}: can't specify both dir_fd and fd"
            )));
        }
        if !follow_symlinks {
            return Err(PyValueError::new_err(format!(
                "{function}: cannot use fd and follow_symlinks together"
            )));
        }
        Ok(Target { name: Cow::Borrowed(path), path: None, start: Some(start), usage })
    }

    /// Makes a call on the tree, and raises its error with the target's name.
    #[inline]
    pub(super) fn at<T: Send>(
        &self,
        target: &Target,
        call: impl FnOnce(&Task, Location) -> lightfoot::Result<T> + Send,
    ) -> PyResult<T> {
        let (tree, location) = (self.tree(), target.location());
        tree.wait
            .run(target.name.py(), || call(&tree.task, location))?
            .map_err(|error| self.failed(target, error))
    }

    #[cold]
    pub(super) fn failed(&self, target: &Target, error: lightfoot::Error) -> PyErr {
        if self.looks_at_real_next(target, error.errno()) {
            use_real()
        } else {
            os_error(target.name.py(), error, &[&target.name])
        }
    }

    /// Whether a tool gets the real file where the tree has failed it with `errno`.
    pub(super) fn looks_at_real_next(&self, target: &Target, errno: Errno) -> bool {
        let is_lookup =
            self.routes.is_some() && target.usage == Use::Look && target.start.is_none();
        is_lookup
            && match caller(target.name.py()) {
                Caller::Program => false,
                Caller::Importer => {
                    errno == Errno::EACCES || errno == Errno::ENOENT && !self.tree().is_machine
                }
                _ => true,
            }
    }

    /// As [`Calls::at`], for a call with two paths. It is EXDEV if only one of them is real.
    pub(super) fn at_both(
        &self,
        function: &str,
        [(old, old_dir), (new, new_dir)]: [(&Bound<PyAny>, Option<i32>); 2],
        call: impl FnOnce(&Task, Location, Location) -> lightfoot::Result<()> + Send,
    ) -> PyResult<()> {
        let (py, tree) = (old.py(), self.tree());
        let (old, new) = (fspath(function, old)?, fspath(function, new)?);
        let unless_real = |path, dir_fd| match self.path(function, path, dir_fd, Use::Change) {
            Err(error) if error.is_instance_of::<UseReal>(py) => Ok(None),
            target => target.map(Some),
        };
        let done = match (unless_real(&old, old_dir)?, unless_real(&new, new_dir)?) {
            (Some(old), Some(new)) => {
                let (old, new) = (old.location(), new.location());
                tree.wait.run(py, || call(&tree.task, old, new))?
            }
            (None, None) => return Err(use_real()),
            _ => Err(Errno::EXDEV.into()),
        };
        done.map_err(|error| os_error(py, error, &[&old, &new]))
    }
}

fn is_index(object: &Bound<PyAny>) -> PyResult<bool> {
    Ok(object.is_instance_of::<PyInt>()
        || object.get_type().hasattr(pyo3::intern!(object.py(), "__index__"))?)
}

fn with_name(error: PyErr, name: &Bound<PyAny>) -> PyErr {
    if error.is_instance_of::<UseReal>(name.py()) {
        error
    } else {
        os_error(name.py(), Errno::EBADF, &[name])
    }
}
