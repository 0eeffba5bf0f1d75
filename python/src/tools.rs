//! Telling the interpreter's and the test runner's own calls from those of the code under test.

#![expect(unsafe_code)]

use pyo3::prelude::*;
use pyo3::types::PyString;
use pyo3::{ffi, intern};

/// Who has made a call. That is the innermost module that is more than a way to the filesystem.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    Program,
    /// It loads modules or their data. A tree that starts empty lacks those, and another user may not read them.
    Importer,
    /// It shows source code. It gets the real file whenever the tree fails it.
    Viewer,
    /// As a viewer, and it keeps files of its own that have to outlast the patch. Its changes are real.
    Keeper,
    /// `multiprocessing`. It also runs the program's functions, so only its own files are real.
    Pool,
}

/// `None` for a module that makes calls on its caller's behalf.
fn role(module: &str) -> Option<Caller> {
    let (package, rest) = module.split_once('.').unwrap_or((module, ""));
    Some(match (package, rest.split('.').next().unwrap_or(rest)) {
        (
            "os" | "posixpath" | "genericpath" | "io" | "pathlib" | "glob" | "tempfile" | "shutil",
            _,
        )
        | ("tokenize" | "codecs" | "lightfoot_fs", _) => return None,
        ("importlib" | "_frozen_importlib_external" | "zipimport" | "pkgutil" | "sysconfig", _)
        | ("_pytest", "assertion") => Caller::Importer,
        (
            "linecache" | "inspect" | "pdb" | "bdb" | "debugpy" | "pydevd" | "_pydevd_bundle"
            | "pydevd_file_utils",
            _,
        )
        | ("_pytest", "_code") => Caller::Viewer,
        ("coverage", module) if !module.is_empty() => Caller::Keeper,
        ("_pytest", "capture" | "cacheprovider") => Caller::Keeper,
        ("multiprocessing", "util" | "heap" | "connection" | "forkserver") => Caller::Pool,
        _ => Caller::Program,
    })
}

pub fn caller(py: Python) -> Caller {
    // SAFETY: the thread is attached. The first result is borrowed, and the others are new references or null.
    unsafe {
        let mut next = Bound::from_borrowed_ptr_or_opt(py, ffi::PyEval_GetFrame().cast());
        while let Some(frame) = next {
            let globals = Bound::from_owned_ptr(py, ffi::PyFrame_GetGlobals(frame.as_ptr().cast()));
            let name = globals.get_item(intern!(py, "__name__")).ok();
            let name = name.as_ref().and_then(|name| name.cast::<PyString>().ok()?.to_str().ok());
            if let Some(caller) = role(name.unwrap_or_default()) {
                return caller;
            }
            next = Bound::from_owned_ptr_or_opt(
                py,
                ffi::PyFrame_GetBack(frame.as_ptr().cast()).cast(),
            );
        }
    }
    Caller::Program
}

/// Whether a change at `path` is to a tool's own file.
pub fn is_kept_by_caller(py: Python, path: &[u8]) -> bool {
    match caller(py) {
        Caller::Pool => path
            .split(|&byte| byte == b'/')
            .any(|name| name.starts_with(b"pymp-") || name.starts_with(b"pym-")),
        caller => caller == Caller::Keeper,
    }
}
