//! What the sandbox knows of git, so that the user can go on working in the real checkout.
//!
//! Most files in a git directory can be applied like any others, but refs cannot: either side may
//! have packed them, and overwriting `packed-refs` would silently move the user's branches. So:
//!
//! - `baseline` records each ref's value when a session starts;
//! - `changes` reads, from the overlay's files, which values the command has given to refs;
//! - `ref_merge` compares those two with the real refs, and decides what becomes of each;
//! - `updates` has git make those changes, and reverse them;
//! - `locks` keeps git away from the index and the like while they are written;
//! - `rules` ties these together, and says how every other file in a git directory is applied.
//!
//! In this module "real" is the user's side, and "theirs" is the command's, as in a merge. A `dir`
//! is a git directory's path from the tree's root.
//!
//! git is only ever run on the real repository, or on a scratch one that this crate makes, so it
//! never reads a configuration that a command has written until that is applied. If git is missing,
//! nothing counts as ignored, and all of `.git` is applied as files.

mod baseline;
mod changes;
mod checkout;
mod command;
mod filters;
mod groups;
mod index;
mod leftovers;
mod locks;
mod new_repository;
mod ref_change;
mod ref_merge;
mod reftable;
mod repository;
mod rules;
mod updates;

pub use baseline::{baseline_in, copy_baseline, update_baseline};
pub use checkout::{covered_dir, prefix, prefix_depth, root_outside, tracked_among, uses_sha256};
pub use filters::Filters;
pub use groups::{Group, Grouped, hooks_and_config};
pub use index::IndexFollower;
pub use leftovers::{drop_leftovers, is_left_lock, is_leftover, is_only_refreshed};
pub use locks::remove_abandoned_locks;
pub use ref_change::RefChange;
pub use reftable::{copy_up_all_tables, copy_up_tables};
pub use repository::is_in_git;
pub use rules::Rules;
pub use updates::Updates;

pub const DIRECTORY: &str = ".git";
