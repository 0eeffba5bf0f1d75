//! `listdir` and `scandir`.

use std::collections::VecDeque;
use std::os::unix::ffi::OsStrExt;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use lightfoot::{Errno, FileType, Location, Task};
use pyo3::exceptions::PyFileNotFoundError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyType};

use super::Calls;
use super::target::{decoded, encoded, truth};
use crate::routes::{Use, as_path};

type Any<'py> = Bound<'py, PyAny>;

/// A name, its inode number and its type.
type Listed = (Vec<u8>, u64, FileType);

fn list(task: &Task, dir: Location) -> lightfoot::Result<VecDeque<Listed>> {
    task.read_dir(dir)?
        .map(|entry| entry.map(|entry| (entry.name().to_vec(), entry.ino(), entry.file_type())))
        .collect()
}

impl Calls {
    fn in_order(&self, mut listed: VecDeque<Listed>) -> VecDeque<Listed> {
        if self.tree().lists_oldest_first.load(Relaxed) {
            listed.make_contiguous().sort_by_key(|(_, inode, _)| *inode);
        }
        listed
    }
}

#[pymethods]
impl Calls {
    #[pyo3(signature = (path=None))]
    fn listdir<'py>(&self, py: Python<'py>, path: Option<Any<'py>>) -> PyResult<Vec<Any<'py>>> {
        let path = path.unwrap_or_else(|| decoded(py, b".", false));
        let target = self.path_or_fd("listdir", &path, None, true, Use::Look)?;
        let mut names = Vec::from_iter(
            self.in_order(self.at(&target, list)?).into_iter().map(|listed| listed.0),
        );
        // The importer must find real modules in a directory that the tree has too.
        if !self.tree().is_machine && self.looks_at_real_next(&target, Errno::ENOENT) {
            let real =
                std::fs::read_dir(as_path(&encoded(&target.name)?)).into_iter().flatten().flatten();
            names.extend(real.map(|entry| entry.file_name().as_bytes().to_vec()));
            names.sort_unstable();
            names.dedup();
        }
        Ok(names.iter().map(|name| target.same_type(name)).collect())
    }

    #[pyo3(signature = (path=None))]
    fn scandir(this: &Bound<Self>, path: Option<Any>) -> PyResult<ScandirIterator> {
        let path = path.unwrap_or_else(|| decoded(this.py(), b".", false));
        let target = this.get().path_or_fd("scandir", &path, None, true, Use::Look)?;
        let (rest, dir_fd) =
            (this.get().in_order(this.get().at(&target, list)?), target.name.extract().ok());
        let mut prefix =
            if dir_fd.is_some() { Vec::new() } else { encoded(&target.name)?.into_owned() };
        prefix.extend(prefix.last().is_some_and(|&last| last != b'/').then_some(b'/'));
        let (calls, is_bytes) = (this.clone().unbind(), target.is_bytes());
        Ok(ScandirIterator { calls, rest: Mutex::new(rest), prefix, is_bytes, dir_fd })
    }
}

/// The names are read when it is made, so it holds nothing open.
#[pyclass(frozen, module = "lightfoot_fs._native")]
pub struct ScandirIterator {
    calls: Py<Calls>,
    rest: Mutex<VecDeque<Listed>>,
    prefix: Vec<u8>,
    is_bytes: bool,
    dir_fd: Option<i32>,
}

#[pymethods]
impl ScandirIterator {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python) -> Option<DirEntry> {
        let (name, inode, file_type) = self.rest.lock().ok()?.pop_front()?;
        Some(DirEntry {
            path: decoded(py, &[&self.prefix[..], &name].concat(), self.is_bytes).unbind(),
            name: decoded(py, &name, self.is_bytes).unbind(),
            calls: self.calls.clone_ref(py),
            dir_fd: self.dir_fd,
            inode,
            file_type,
            stats: [PyOnceLock::new(), PyOnceLock::new()],
        })
    }

    fn close(&self) {
        let _ = self.rest.lock().map(|mut rest| rest.clear());
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __exit__(&self, _class: Any, _exception: Any, _traceback: Any) {
        self.close();
    }
}

#[pyclass(frozen, module = "lightfoot_fs._native")]
pub struct DirEntry {
    #[pyo3(get)]
    name: Py<PyAny>,
    #[pyo3(get)]
    path: Py<PyAny>,
    calls: Py<Calls>,
    dir_fd: Option<i32>,
    inode: u64,
    file_type: FileType,
    /// The results of `lstat` and of `stat`.
    stats: [PyOnceLock<Py<PyAny>>; 2],
}

impl DirEntry {
    fn is(&self, py: Python, wanted: FileType, follow_symlinks: bool) -> PyResult<bool> {
        if !(follow_symlinks && self.is_symlink()) {
            return Ok(self.file_type == wanted);
        }
        match self.stat(py, true) {
            Err(error) if error.is_instance_of::<PyFileNotFoundError>(py) => Ok(false),
            found => {
                Ok(FileType::from_mode(found?.getattr(py, "st_mode")?.extract(py)?) == Some(wanted))
            }
        }
    }
}

#[pymethods]
impl DirEntry {
    fn inode(&self) -> u64 {
        self.inode
    }

    fn is_symlink(&self) -> bool {
        self.file_type == FileType::Symlink
    }

    fn is_junction(&self) -> bool {
        false
    }

    #[pyo3(signature = (*, follow_symlinks=true))]
    fn is_dir(
        &self,
        py: Python,
        #[pyo3(from_py_with = truth)] follow_symlinks: bool,
    ) -> PyResult<bool> {
        self.is(py, FileType::Directory, follow_symlinks)
    }

    #[pyo3(signature = (*, follow_symlinks=true))]
    fn is_file(
        &self,
        py: Python,
        #[pyo3(from_py_with = truth)] follow_symlinks: bool,
    ) -> PyResult<bool> {
        self.is(py, FileType::File, follow_symlinks)
    }

    #[pyo3(signature = (*, follow_symlinks=true))]
    fn stat(
        &self,
        py: Python,
        #[pyo3(from_py_with = truth)] follow_symlinks: bool,
    ) -> PyResult<Py<PyAny>> {
        let follows = follow_symlinks && self.is_symlink();
        let found = self.stats[usize::from(follows)].get_or_try_init(py, || {
            match self.calls.get().stat(self.path.bind(py), self.dir_fd, follows) {
                Err(error) if error.is_instance_of::<crate::error::UseReal>(py) => {
                    let options = PyDict::new(py);
                    options.set_item("follow_symlinks", follows)?;
                    py.import("posix")?.call_method("stat", (&self.path,), Some(&options))
                }
                found => found,
            }
            .map(Bound::unbind)
        });
        Ok(found?.clone_ref(py))
    }

    fn __fspath__(&self) -> &Py<PyAny> {
        &self.path
    }

    fn __repr__(&self, py: Python) -> PyResult<String> {
        Ok(format!("<DirEntry {}>", self.name.bind(py).repr()?))
    }

    /// So `isinstance` takes it for the real one, which cannot be subclassed.
    #[getter(__class__)]
    fn class<'py>(&self, py: Python<'py>) -> PyResult<&Bound<'py, PyType>> {
        static REAL: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        REAL.import(py, "posix", "DirEntry")
    }
}
