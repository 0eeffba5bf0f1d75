//! The commonest calls on a tmpfs, made without a call into its back end.
//!
//! A direct call decides nothing. It goes ahead only where every rule lets it pass and no lock is
//! held by another. Anywhere else it declines, having changed nothing, and the call is made in the
//! general way, which waits and knows which error comes first.

mod data;
mod names;

pub(super) use data::{read, wait_for_write, write};
pub(super) use names::{create, unlink};
