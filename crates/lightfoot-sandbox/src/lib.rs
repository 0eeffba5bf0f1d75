#![doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
#![warn(missing_docs)]

mod apply;
mod change;
mod conflict;
mod error;
mod git;
pub mod quote;
mod review;
mod run;
mod sandbox;
mod selection;
mod state;
mod undo;
mod warning;

pub use apply::{Applied, ApplyEvent, ApplyOptions, ApplyOutcome};
pub use conflict::{Conflict, ConflictKind};
pub use error::{Error, ErrorKind, Result};
pub use git::{Group, RefChange};
pub use review::{
    Entry, Omitted, PatchLine, Review, ReviewOptions, StatusLine, Summary, Unfinished,
};
pub use run::{Finished, RunOptions, Session};
pub use sandbox::{Builder, Sandbox};
pub use undo::{Discarded, UndoOptions, Undone};
pub use warning::Warning;
