//! Tar archives and container layers, read into and written out of any [`lightfoot`] filesystem.
//!
//! ```
//! use lightfoot::{Task, Tmpfs};
//! use lightfoot_tar::{Unpack, pack};
//!
//! let (from, to, mut archive) = (Task::new(Tmpfs::new()), Task::new(Tmpfs::new()), Vec::new());
//! from.write("/note", "hello")?;
//! pack(&from, "/", &mut archive)?;
//! Unpack::new().run(&archive[..], &to, "/copy")?;
//! assert_eq!(to.read_to_string("/copy/note")?, "hello");
//! # Ok::<(), lightfoot::Error>(())
//! ```
//!
//! The manual is in the repository's `docs/archives.md`.

#![warn(missing_docs)]

// member  what an archive says of one file, whatever its format
// pax     the extended headers that hold what the plain one cannot
// read    members from a stream, and `write` the reverse
// unpack  members into a task, and `pack` the reverse
mod member;
mod pack;
mod pax;
mod read;
mod unpack;
mod write;

use lightfoot::Error;
pub use pack::{pack, pack_changes};
pub use unpack::{Unpack, Unpacked};

/// The start of the name that removes another in a container layer.
const WHITEOUT: &[u8] = b".wh.";

fn at_path(what: &str, path: &[u8], error: Error) -> Error {
    let cause = error.reason().map(|reason| format!(": {reason}")).unwrap_or_default();
    let path = &path[..path.len().min(4096)];
    Error::with_reason(error.errno(), format!("cannot {what} \"{}\"{cause}", path.escape_ascii()))
}

/// The manual's examples are tests too.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/archives.md")]
struct Manual;
