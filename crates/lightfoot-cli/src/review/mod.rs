//! The commands for sets of changes: `diff`, `apply`, `undo`, `log`, `list` and their kind.
//!
//! `lightfoot-sandbox` does the work. These modules parse the arguments, print the results, and
//! add the advice that names the command's own options.

pub mod apply;
mod colour;
pub mod diff;
pub mod history;
mod paths;
mod set;
pub mod sets;
mod stat;
pub mod status;
pub mod undo;

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub use colour::Colours;
pub use set::SetArgs;

/// Prints a message from lightfoot on standard error.
fn note(message: impl std::fmt::Display) -> io::Result<()> {
    writeln!(io::stderr(), "lightfoot: {message}")
}

fn quoted_path(path: &Path) -> String {
    lightfoot_sandbox::quote::quoted(path.as_os_str().as_bytes())
}

/// The count and the noun, which gets an `s` unless there is one.
fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
