#![doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
#![warn(missing_docs)]

mod apply;
mod change;
mod conflict;
mod error;
mod git;
mod history;
mod listing;
mod parts;
mod project;
pub mod quote;
mod review;
mod run;
mod sandbox;
mod selection;
mod sets;
mod state;
mod undo;
mod warning;

pub use apply::{Applied, ApplyEvent, ApplyOptions, ApplyOutcome};
pub use conflict::{Conflict, ConflictKind};
pub use error::{Error, ErrorKind, Result};
pub use git::{Group, RefChange};
pub use history::{Event, EventKind, Redone, Undone};
pub use parts::Area;
pub use project::Project;
pub use review::{
    Entry, Omitted, OmittedFile, PatchLine, Review, ReviewOptions, StatusLine, Summary, Unfinished,
};
pub use run::{Finished, RunOptions, RunOutcome, Server, Session, User};
pub use sandbox::{Builder, Sandbox};
pub use sets::SetInfo;
pub use undo::{DiscardEvent, DiscardOptions, Discarded, UndoApplyOptions, UndoneApply};
pub use warning::Warning;

// The types of `lightfoot` that this crate's signatures use, and the crate itself for the rest.
#[doc(no_inline)]
pub use lightfoot::overlay::{Change, ChangeKind, Tally, Version};
#[doc(no_inline)]
pub use lightfoot::{self, Errno, FileType};
