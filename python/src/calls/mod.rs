//! The functions of `os`, `fcntl` and `io`, as methods with the same parameters, results and exceptions.
//!
//! A `Calls` that a patch has made also knows what stays real. For that it raises `UseReal`.

mod attributes;
mod descriptors;
mod file_io;
mod files;
mod listing;
mod locks;
mod names;
mod target;

pub use descriptors::{is_in_memory, mark_inherited, owner_of};
pub use file_io::FileIO;
pub use listing::{DirEntry, ScandirIterator};
use std::path::PathBuf;

use pyo3::prelude::*;

use crate::routes::Routes;
use crate::tree::Tree;

#[pyclass(frozen, subclass, module = "lightfoot_fs._native")]
pub struct Calls {
    #[pyo3(get, name = "_tree")]
    tree: Py<Tree>,
    /// `None` unless it is a patch's.
    routes: Option<Routes>,
}

#[pymethods]
impl Calls {
    #[new]
    #[pyo3(signature = (tree, is_patched=false))]
    fn new(tree: Py<Tree>, is_patched: bool) -> Calls {
        Calls { tree, routes: is_patched.then(Routes::default) }
    }

    /// Says which directories are real.
    fn _set_real(&self, dirs: Vec<PathBuf>) {
        self.routes.as_ref().inspect(|routes| routes.set_real(dirs));
    }

    /// Says that the process's working directory is the task's too.
    fn _share_cwd(&self, cwd: PathBuf) {
        self.routes.as_ref().inspect(|routes| routes.set_cwd(Some(cwd), &self.tree().task));
    }
}

impl Calls {
    #[inline]
    fn tree(&self) -> &Tree {
        self.tree.get()
    }
}
