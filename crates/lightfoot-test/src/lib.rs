//! What tests need beside [`lightfoot`] itself: [trees as literals](tree!) whose comparison reads like a diff, and
//! a [`Disk`] whose power can be cut. The manual is in the repository's `docs/fixtures.md` and
//! `docs/power-cuts.md`.

#![warn(missing_docs)]

mod power;
mod tree;

pub use power::{Crash, Disk, Failure, Recorder};
pub use tree::Tree;

/// A name or a path, escaped so that it stays data in a terminal.
fn quoted(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) => format!("{text:?}"),
        Err(_) => format!("\"{}\"", bytes.escape_ascii()),
    }
}

/// The manual's examples are tests too.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/fixtures.md")]
#[doc = include_str!("../../../docs/power-cuts.md")]
struct Manual;
