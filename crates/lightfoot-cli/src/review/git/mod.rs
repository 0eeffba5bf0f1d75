//! What the command knows of git, since the user may go on working in the real checkout.
//!
//! git is only ever run on the real tree, never on a configuration that a guest could have written. If
//! it is missing, nothing counts as ignored and a refreshed index is a change like any other.

mod baseline;
mod fold;
mod index;
mod real;
mod rules;
mod snapshot;

pub use baseline::{remove_baseline, update_baseline};
pub use fold::Folded;
pub use index::IndexFollower;
pub use real::{directory_outside, tracked_among};
pub use rules::{Rules, drop_leftovers};

pub const DIRECTORY: &str = ".git";
