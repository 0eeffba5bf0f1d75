//! Makes the interpreter's own functions go to a tree.
//!
//! A built-in function is changed in place, so every name that is bound to it follows, and no module has to be
//! searched. That is done once. Starting and ending a patch only says which tree is active, if any.

mod active;
mod audit;
mod builtins;

pub use active::{activate, bypass};
pub use audit::on_audit;
pub use builtins::{hook, hook_file_io};
use lightfoot::Metadata;
use pyo3::prelude::*;

/// The shortcuts for `os.path`. Each gives `None` unless the active tree has the answer.
macro_rules! tests {
    ($($name:ident: $is_wanted:expr;)*) => {$(
        #[pyfunction]
        pub fn $name(path: &Bound<PyAny>) -> Option<bool> {
            active::current(path.py())?.get().test(path, $is_wanted)
        }
    )*};
}

tests! {
    exists: |_| true;
    isdir: Metadata::is_dir;
    isfile: Metadata::is_file;
}

#[pyfunction]
pub fn realpath<'py>(path: &Bound<'py, PyAny>) -> Option<Bound<'py, PyAny>> {
    active::current(path.py())?.get().canonical(path)
}
