//! [`std::env`](mod@std::env), with the working directory of the entered task.

#[doc(no_inline)]
pub use std::env::*;
use std::io;
use std::path::{Path, PathBuf};

use crate::entered::task;

/// As [`std::env::current_dir`].
pub fn current_dir() -> io::Result<PathBuf> {
    task().map_or_else(std::env::current_dir, |task| Ok(task.current_dir()?))
}

/// As [`std::env::set_current_dir`]. In a task, it affects no other test.
pub fn set_current_dir<P: AsRef<Path>>(path: P) -> io::Result<()> {
    match task() {
        None => std::env::set_current_dir(path),
        Some(task) => Ok(task.set_current_dir(path.as_ref())?),
    }
}
