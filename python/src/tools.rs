//! Telling the interpreter's and the test runner's own calls from those of the code under test.

#![expect(unsafe_code)]

use pyo3::prelude::*;
use pyo3::types::PyString;
use pyo3::{ffi, intern};

/// Who has made a call. That is the innermost module that is more than a way to the filesystem.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    Program,
    /// It reads source code, or a package's data. It sees the tree, and the real file where the tree has none.
    Reader,
    /// It keeps files of its own, which have to outlast the patch or be seen by other processes. Its changes are real.
    Keeper,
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
        (
            "importlib"
            | "_frozen_importlib_external"
            | "zipimport"
            | "pkgutil"
            | "linecache"
            | "inspect",
            _,
        )
        | (
            "pdb" | "bdb" | "debugpy" | "pydevd" | "_pydevd_bundle" | "pydevd_file_utils"
            | "sysconfig",
            _,
        )
        | ("_pytest", "assertion" | "_code") => Caller::Reader,
        ("coverage", _)
        | ("multiprocessing", "util" | "heap" | "connection" | "forkserver")
        | ("_pytest", "capture" | "cacheprovider") => Caller::Keeper,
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
