//! [`std::fs`] under the same names and signatures. Calls go to the real filesystem, unless a test has
//! [entered](enter) a lightfoot [`Task`](lightfoot::Task) on the calling thread.
//!
//! ```
//! use lightfoot::{Task, Tmpfs};
//! use lightfoot_std::fs; // In place of `use std::fs;`.
//!
//! let task = Task::new(Tmpfs::new());
//! let _entered = lightfoot_std::enter(&task);
//! fs::write("/settings", "only in memory")?;
//! assert_eq!(task.read_to_string("/settings")?, "only in memory");
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! A task can be entered only on Unix. Elsewhere the modules are `std`'s own.

#![warn(missing_docs)]

#[cfg(unix)]
mod entered;
#[cfg(unix)]
pub mod env;
#[cfg(unix)]
pub mod fs;
#[cfg(unix)]
pub mod os;
mod path;
#[cfg(unix)]
pub mod thread;

#[cfg(not(unix))]
pub use std::{env, fs, os, thread};

#[cfg(unix)]
pub use entered::{Entered, current, enter, hand_over};
pub use path::PathExt;

/// The manual's examples are tests too.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/std.md")]
struct Manual;
